//! The session root, by which both sides agree on all that a session has carried.

use agtp_model::{AuditId, Digest};
use serde::{Deserialize, Serialize};

/// A hash of the Audit-IDs of a session's responses so far, in the order of their emission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionRoot(Digest);

impl SessionRoot {
    /// The root before any response. An id of 64 hex digits counts as its 32 bytes.
    pub fn new(session_id: &str) -> Self {
        let raw = session_id.parse::<Digest>().ok();
        let id = raw.as_ref().map_or(session_id.as_bytes(), |raw| &raw.0);
        Self(Digest::of_parts(&[b"agtp-session-root", id]))
    }

    /// Adds the next response.
    pub fn add(&mut self, response: AuditId) {
        self.0 = Digest::of_parts(&[&self.0.0, &response.0]);
    }

    /// The hash.
    pub fn digest(self) -> Digest {
        self.0
    }
}

/// How a session ended, as its last record says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SessionEnd {
    /// Such as `completed`, `ttl-expired` or `revoked`.
    pub reason: String,
    /// The root over every response before this one.
    pub session_root: SessionRoot,
}

impl SessionEnd {
    /// Names an ending.
    pub fn new(reason: String, session_root: SessionRoot) -> Self {
        Self { reason, session_root }
    }
}
