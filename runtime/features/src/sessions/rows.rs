//! What is stored about sessions. Each is known by the hash of its id.

use std::fmt;

use agtp_core::{request::CallerKey, rows::Table};
use agtp_model::{AgentId, Digest, ScopeSet, Timestamp};
use agtp_wire::signed::SessionRoot;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Every session, until a day after its end.
pub(super) const SESSIONS: Table<Digest, SessionRow> = Table::shared(b"session/");
/// By an agent and a session that it takes part in: nothing.
pub(super) const SESSIONS_OF: Table<(AgentId, Vec<u8>), ()> = Table::shared(b"sessions-of/");
/// What SUSPEND was given to keep.
pub(super) const CHECKPOINTS: Table<Digest, Value> = Table::shared(b"checkpoint/");
/// By the hash of a resumption nonce: its session.
pub(super) const RESUMPTIONS: Table<Digest, Digest> = Table::shared(b"resumption/");
/// How many sessions each proven caller has open.
pub(super) const COUNTS: Table<AgentId, usize> = Table::shared(b"count/sessions/");
/// The same for bare ids, so that those cannot use up an agent's own room.
pub(super) const UNPROVEN_COUNTS: Table<AgentId, usize> =
    Table::shared(b"count/unproven-sessions/");
/// The same for A2A's conversations, which no client ever ends.
pub(super) const CONVERSATION_COUNTS: Table<AgentId, usize> =
    Table::shared(b"count/conversations/");

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SessionRow {
    pub(crate) id: String,
    pub(crate) owner: CallerKey,
    /// The one agent that it is with, if ESTABLISH named one.
    pub(crate) responder: Option<AgentId>,
    pub(crate) scopes: Option<ScopeSet>,
    pub(crate) ends_by: Timestamp,
    pub(crate) resume_window_seconds: u64,
    pub(crate) last_used: Timestamp,
    pub(crate) last_response_id: Option<String>,
    pub(crate) root: SessionRoot,
    /// The hash of its nonce, and until when that works.
    pub(crate) suspension: Option<(Digest, Timestamp)>,
    /// Why and when it ended. The row stays for a time, so that its id is not used again.
    pub(crate) ended: Option<(EndReason, Timestamp)>,
    pub(crate) timer: Timestamp,
    /// Whether an A2A message opened it.
    #[serde(default)]
    pub(crate) is_a_conversation: bool,
}

/// The part of a [`SessionRow`] that each request looks at again before it runs and commits.
#[derive(Deserialize)]
pub(super) struct Ending {
    pub(super) ended: Option<(EndReason, Timestamp)>,
}

/// Why a session ended.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum EndReason {
    Completed,
    TtlExpired,
    ScopeViolation,
    Revoked,
    Operator,
    InitiatorRequest,
}

impl fmt::Display for EndReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
