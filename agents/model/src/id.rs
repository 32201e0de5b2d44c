//! SHA-256 values, and the two kinds of id that are made of one.

use std::{borrow::Cow, fmt, marker::PhantomData, str::FromStr};

use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest as _, Sha256};

use crate::{Invalid, quote};

macro_rules! sha256_type {
    ($(#[$doc:meta])* $name:ident, $noun:literal) => {
        $(#[$doc])*
        ///
        /// As text it is 64 lowercase hex digits.
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; 32]);

        impl $name {
            /// Hashes bytes.
            pub fn of(bytes: impl AsRef<[u8]>) -> Self {
                Self(Sha256::digest(bytes).into())
            }

            /// Like `parse`, for a caller that has no use for the error.
            pub fn from_hex(text: &str) -> Option<Self> {
                parse_hex(text).map(Self)
            }
        }

        impl AsRef<[u8]> for $name {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                Self::from_hex(text).ok_or_else(|| {
                    Invalid(format!("{} is not {}; give 64 lowercase hex digits", quote(text), $noun))
                })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(HexBuffer::new().format(&self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(HexBuffer::new().format(&self.0))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Parsed(PhantomData))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> schemars::Schema {
                json_schema!({"type": "string", "pattern": "^[0-9a-f]{64}$"})
            }
        }
    };
}

sha256_type! {
    /// An agent's canonical id: the hash of its Genesis.
    AgentId, "an Agent-ID"
}

sha256_type! {
    /// The hash of a signed record or event. The default, all zeros, stands before the first.
    AuditId, "an Audit-ID"
}

sha256_type! {
    /// The hash of a request, a body or a key.
    Digest, "a SHA-256 digest"
}

impl Digest {
    /// Hashes several pieces as if they were one.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        Self(parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into())
    }
}

type HexBuffer = const_hex::Buffer<32>;

/// The library would also take capitals, and a `0x` before the digits.
fn parse_hex(text: &str) -> Option<[u8; 32]> {
    let bytes = const_hex::decode_to_array(text).ok()?;
    (*HexBuffer::new().format(&bytes) == *text).then_some(bytes)
}

/// Parses a text where it lies, with no copy.
struct Parsed<T>(PhantomData<T>);

impl<T: FromStr<Err = Invalid>> de::Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_has_one_spelling() {
        let text = "ab".repeat(32);
        assert_eq!(text.parse::<AgentId>().unwrap().to_string(), text);
        for other in [text.to_uppercase(), format!("0x{text}"), format!("0x{}", &text[2..])] {
            assert_eq!(AgentId::from_hex(&other), None, "{other}");
        }
    }
}
