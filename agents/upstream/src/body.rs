//! A request's body: JSON, a form, a multipart form, or a file as it is.

use agtp_model::{Digest, Failure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use serde_json::{Map, Value};

use crate::{
    declaration::{Declaration, Encoding},
    request::refuse,
    style::{FieldFormat, plain},
};

const JSON: &str = "application/json";
const BYTES: &str = "application/octet-stream";

/// A file in an input: plain text, or an object with `text` or `base64`.
struct File<'a> {
    bytes: Vec<u8>,
    name: Option<&'a str>,
    media_type: Option<&'a str>,
}

impl Declaration {
    /// The body's media type and bytes.
    pub(crate) fn write_body(&self, body: &Value) -> Result<(HeaderValue, Vec<u8>), Failure> {
        let declared = self.content_type.as_deref();
        let (media_type, bytes) = match (self.encoding, body) {
            (Encoding::Form, Value::Object(fields)) => {
                let pairs =
                    fields.iter().flat_map(|(name, value)| self.part(name).pairs(name, value));
                let media_type = declared.unwrap_or("application/x-www-form-urlencoded");
                (media_type.to_owned(), Vec::from_iter(pairs).join("&").into())
            }
            (Encoding::Multipart, Value::Object(fields)) => self.multipart(fields)?,
            (Encoding::Raw, _) => {
                let file = File::read("the body", body)?;
                (declared.or(file.media_type).unwrap_or(BYTES).to_owned(), file.bytes)
            }
            _ => (declared.unwrap_or(JSON).to_owned(), body.to_string().into()),
        };
        Ok((header_value("content_type", &media_type)?, bytes))
    }

    fn part(&self, name: &str) -> FieldFormat {
        self.parts.get(name).cloned().unwrap_or_default()
    }

    fn multipart(&self, fields: &Map<String, Value>) -> Result<(String, Vec<u8>), Failure> {
        let mut parts = Vec::new();
        for (name, value) in fields {
            let format = self.part(name);
            let is_one_json_part = format.content_type.as_deref() == Some(JSON) && !format.file;
            let each = value.as_array().filter(|_| !is_one_json_part);
            for value in each.map_or(std::slice::from_ref(value), Vec::as_slice) {
                parts.extend(
                    (!value.is_null()).then(|| write_part(name, value, &format)).transpose()?,
                );
            }
        }
        // No part can hold the digest of all of them.
        let boundary = Digest::of(parts.concat()).to_string();
        let mut body = Vec::new();
        for part in parts {
            body.extend([format!("--{boundary}\r\n").as_bytes(), &part, b"\r\n"].concat());
        }
        body.extend(format!("--{boundary}--\r\n").as_bytes());
        let media_type = self.content_type.as_deref().unwrap_or("multipart/form-data");
        Ok((format!("{media_type}; boundary={boundary}"), body))
    }
}

fn write_part(name: &str, value: &Value, format: &FieldFormat) -> Result<Vec<u8>, Failure> {
    // As browsers escape these.
    let quoted = |text: &str| {
        text.replace('"', "%22").replace('\\', "%5C").replace('\r', "%0D").replace('\n', "%0A")
    };
    let declared = format.content_type.as_deref();
    let mut head = format!("Content-Disposition: form-data; name=\"{}\"", quoted(name));
    let (media_type, bytes) = if format.file {
        let file = File::read(name, value)?;
        head += &format!("; filename=\"{}\"", quoted(file.name.unwrap_or(name)));
        (file.media_type.or(declared).or(Some(BYTES)), file.bytes)
    } else if value.is_object() || value.is_array() {
        (declared.or(Some(JSON)), value.to_string().into())
    } else {
        (declared, plain(value).into())
    };
    if let Some(media_type) = media_type {
        header_value(name, media_type)?;
        head += &format!("\r\nContent-Type: {media_type}");
    }
    Ok([head.as_bytes(), b"\r\n\r\n", &bytes].concat())
}

fn header_value(field: &str, media_type: &str) -> Result<HeaderValue, Failure> {
    media_type.parse().map_err(|_| refuse(field, "has a control character in its media type"))
}

impl<'a> File<'a> {
    fn read(field: &str, value: &'a Value) -> Result<Self, Failure> {
        let bytes = match (value.as_str().or(value["text"].as_str()), value["base64"].as_str()) {
            (Some(text), None) => text.into(),
            (None, Some(encoded)) => BASE64_STANDARD
                .decode(encoded.split_ascii_whitespace().collect::<String>())
                .map_err(|_| refuse(field, "has a base64 that is not standard, padded base64"))?,
            _ => return Err(refuse(field, "is a file, and needs one of text and base64")),
        };
        Ok(Self {
            bytes,
            name: value["filename"].as_str(),
            media_type: value["content_type"].as_str(),
        })
    }
}
