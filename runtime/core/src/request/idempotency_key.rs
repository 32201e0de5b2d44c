//! The key that makes a request take effect once.

use agtp_model::{Digest, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::caller::CallerKey;

/// A key, and how long its use must be remembered.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IdempotencyKey {
    /// A hash of the key and of whose it is.
    pub id: Digest,
    /// When it may be forgotten.
    pub until: Timestamp,
}

impl IdempotencyKey {
    /// A key that a caller chose. No other caller, and nothing that the host derives, can have it.
    pub fn chosen(caller: &CallerKey, text: &str, until: Timestamp) -> Self {
        Self { id: Digest::of(json!([caller, text]).to_string()), until }
    }

    /// A key that is kept until whoever made it removes it.
    pub fn lasting(id: Digest) -> Self {
        Self { id, until: Timestamp::NEVER }
    }

    /// The same key, for work whose keys nobody will remove. A lasting one then ends at `until`.
    #[must_use]
    pub fn or_until(self, until: Timestamp) -> Self {
        if self.until == Timestamp::NEVER { Self { until, ..self } } else { self }
    }

    /// The key of one part of this key's work.
    #[must_use]
    pub fn derive(&self, part: &[&[u8]]) -> Self {
        Self { id: Digest::of_parts(&[&[b"derived", &self.id.0[..]], part].concat()), ..*self }
    }
}
