//! An upstream's body as a value: unpacked, and then JSON, text or bytes.

use std::io::Read;

use agtp_model::json;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, header};
use mime::Mime;
use serde_json::{Value, json};

/// Words in the subtypes that are text, though their type is not `text`.
const TEXT_SUBTYPES: [&str; 8] =
    ["json", "xml", "yaml", "csv", "javascript", "urlencoded", "diff", "patch"];

/// A body as it came.
pub(crate) struct Answer {
    bytes: Bytes,
    coding: String,
    media_type: Option<Mime>,
}

impl Answer {
    pub(crate) fn new(headers: &HeaderMap, bytes: Bytes) -> Self {
        let text =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let coding = text(header::CONTENT_ENCODING).trim().to_ascii_lowercase();
        Self { bytes, coding, media_type: text(header::CONTENT_TYPE).parse().ok() }
    }

    /// Whether reading it may take longer than a thread that others share should.
    pub(crate) fn is_slow(&self) -> bool {
        self.bytes.len() > if self.coding.is_empty() { 64 * 1024 } else { 256 }
    }

    /// An error continues a sentence about the upstream.
    pub(crate) fn unpack(self, bytes_max: usize) -> Result<Self, &'static str> {
        let packed = &self.bytes[..];
        let reader: Box<dyn Read> = match self.coding.as_str() {
            _ if packed.is_empty() => return Ok(self),
            "" | "identity" => return Ok(self),
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(packed)),
            "deflate" => Box::new(ZlibDecoder::new(packed)),
            _ => return Err("packed its answer in a way that the host did not ask for"),
        };
        let mut bytes = Vec::new();
        let read = reader.take(bytes_max as u64 + 1).read_to_end(&mut bytes);
        match read {
            Err(_) => Err("sent an answer that cannot be unpacked"),
            Ok(length) if length > bytes_max => Err("sent more than this host accepts"),
            Ok(_) => Ok(Self { bytes: bytes.into(), coding: String::new(), ..self }),
        }
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    pub(crate) fn says_json(&self) -> bool {
        self.media_type.as_ref().is_some_and(|media_type| {
            media_type.subtype() == mime::JSON || media_type.suffix() == Some(mime::JSON)
        })
    }

    /// With whatever is not text replaced.
    pub(crate) fn text(&self) -> String {
        self.charset().decode(&self.bytes).0.into_owned()
    }

    pub(crate) fn json(&self) -> Result<Value, agtp_model::Invalid> {
        json::parse_mending(self.text().as_bytes(), json::DEPTH_DEFAULT)
    }

    /// `content_type`, with `text`; or with `base64`, if text would not keep every byte.
    pub(crate) fn file(&self) -> Value {
        let is_text = self.media_type.as_ref().is_none_or(|media_type| {
            let words = media_type.essence_str().split(['/', '+', '-', '.']);
            media_type.type_() == mime::TEXT
                || words.skip(1).any(|word| TEXT_SUBTYPES.iter().any(|text| word.ends_with(text)))
        });
        let content_type =
            self.media_type.as_ref().map_or("application/octet-stream", Mime::as_ref);
        match is_text.then(|| self.charset().decode(&self.bytes)) {
            Some((text, _, false)) => json!({"content_type": content_type, "text": text}),
            _ => {
                json!({"content_type": content_type, "base64": BASE64_STANDARD.encode(&self.bytes)})
            }
        }
    }

    /// JSON is UTF-8 whatever its header says.
    fn charset(&self) -> &'static Encoding {
        let media_type = self.media_type.as_ref().filter(|_| !self.says_json());
        let label = media_type.and_then(|media_type| media_type.get_param(mime::CHARSET));
        label.and_then(|label| Encoding::for_label(label.as_str().as_bytes())).unwrap_or(UTF_8)
    }
}
