//! The exact bytes that are hashed and signed.

use std::fmt::Write;

use serde::Serialize;
use serde_json::{Map, Value};

/// RFC 8785 canonical JSON.
pub fn to_bytes(value: &Value) -> Vec<u8> {
    rfc8785(value)
}

/// The two ways in which signed documents are written out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Rfc8785,
    /// The reference implementation's: keys by code point, and ASCII only.
    Reference,
}

impl Dialect {
    pub(crate) fn bytes_without(self, document: &Map<String, Value>, left_out: &[&str]) -> Vec<u8> {
        let mut document = document.clone();
        document.retain(|key, _| !left_out.contains(&key.as_str()));
        let mut document = Value::Object(document);
        match self {
            Self::Rfc8785 => rfc8785(&document),
            Self::Reference => {
                document.sort_all_objects();
                escape_to_ascii(&document.to_string()).into_bytes()
            }
        }
    }
}

fn rfc8785(value: &impl Serialize) -> Vec<u8> {
    serde_json_canonicalizer::to_vec(value).expect("a JSON value has text keys and finite numbers")
}

fn escape_to_ascii(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}").expect("a string takes any text"),
        }
    }
    ascii
}
