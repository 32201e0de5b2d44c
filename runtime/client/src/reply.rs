//! A response whose receipt has been verified.

use agtp_model::{Failure, Invalid};
use agtp_wire::{
    Request, Response, Uri,
    body::Format,
    header, is_success,
    signed::{Jws, KeySet, Record, StreamHash, Verified},
};
use serde_json::Value;

use crate::Error;

/// A reply may wrap a body that was as deep as its host allows.
const DEPTH_MAX: usize = 126;

/// A response, and the proof that the host gave it to this very request.
#[derive(Clone, Debug)]
pub struct Reply {
    response: Response,
    record: Verified<Record>,
}

impl Reply {
    /// Checks a response's receipt against the request and the host's keys.
    pub fn verify(request: &Request, response: Response, keys: &KeySet) -> Result<Self, Error> {
        Self::verify_stream(request, &StreamHash::default(), response, keys)
    }

    pub(crate) fn verify_stream(
        request: &Request,
        chunks: &StreamHash,
        response: Response,
        keys: &KeySet,
    ) -> Result<Self, Error> {
        let record = Record::verify_receipt(request, (chunks, &response), keys)
            .map_err(|cause| Error::Rejected("receipt", cause))?;
        Ok(Self { response, record })
    }

    /// Its status, headers and body.
    pub fn response(&self) -> &Response {
        &self.response
    }

    /// Its receipt.
    pub fn record(&self) -> &Verified<Record> {
        &self.record
    }

    /// Which of these keys signed its receipt.
    pub fn signer(&self, keys: &KeySet) -> Option<agtp_model::PublicKey> {
        let receipt = Jws::parse(self.response().headers.get(header::ATTRIBUTION_RECORD)?).ok()?;
        keys.with_id(receipt.key_id()?).copied()
    }

    /// Where a 301 sends a request that was for `asked`.
    pub fn moved_to(&self, asked: &Uri) -> Option<Uri> {
        let response = Some(self.response()).filter(|response| response.status == 301)?;
        let location = response.headers.get(header::LOCATION)?;
        if location.starts_with('/') {
            asked.with_target(location).ok()
        } else {
            location.parse().ok()
        }
    }

    /// Its body, from JSON or YAML. An empty one is null.
    pub fn json(&self) -> Result<Value, Error> {
        decode(&self.response)
    }

    /// What it says, if it is not a success. A 262 is not.
    pub fn failure(&self) -> Option<Failure> {
        let status = self.response.status;
        let stated = || serde_json::from_value(self.json().ok()?).ok();
        (!is_success(status)).then(|| {
            stated()
                .unwrap_or_else(|| Failure::new(status, "unexplained", self.response.status_text()))
        })
    }

    /// Itself, or as [`Error::Refused`] what it says.
    pub fn success(self) -> Result<Self, Error> {
        self.failure().map_or(Ok(self), |failure| Err(failure.into()))
    }
}

pub(crate) fn decode(response: &Response) -> Result<Value, Error> {
    if response.body.is_empty() {
        return Ok(Value::Null);
    }
    let format = Format::of(response.headers.get(header::CONTENT_TYPE))
        .map_err(|failure| Invalid::new(failure.explanation));
    format
        .and_then(|format| format.decode(&response.body, DEPTH_MAX))
        .map_err(|cause| Error::Rejected("body", cause))
}
