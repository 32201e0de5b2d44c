//! What is stored about used idempotency keys.

use agtp_core::{
    request::CallerKey,
    rows::{Expiring, Table},
};
use agtp_model::{AgentId, AuditId, Digest, SideEffects, Timestamp};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// By a key's id: the request that used it, and its reply.
pub(super) const KEYS: Table<Digest, Expiring<KeyedRow>> = Table::shared(b"keyed/");
/// How much each caller has kept.
pub(super) const TOTALS: Table<(AgentId, bool), KeptTotals> = Table::shared(b"kept-totals/");
/// By caller, time and key: the body of a large reply. So a caller's oldest comes first.
pub(super) const BODIES: Table<((AgentId, bool), Timestamp, Digest), Bytes> =
    Table::shared(b"kept-body/");

/// Whose limits a kept reply counts against. One who only states an agent's id cannot use up that agent's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Account {
    agent: AgentId,
    is_proven: bool,
}

impl Account {
    pub(crate) fn of(caller: &CallerKey) -> Self {
        Self { agent: caller.agent, is_proven: caller.is_proven }
    }

    pub(crate) fn key(self) -> (AgentId, bool) {
        (self.agent, self.is_proven)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct KeptTotals {
    pub(crate) keys: usize,
    /// Of the bodies that are kept apart.
    pub(crate) body_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KeyedRow {
    /// The hash of the request that used the key.
    pub(crate) request: Digest,
    /// `None` from when a call beyond the host begins until its outcome is known.
    pub(crate) reply: Option<KeptReply>,
    /// With no reply: what the request is known to have done.
    #[serde(default)]
    pub(crate) side_effects: SideEffects,
    #[serde(default)]
    pub(crate) account: Option<Account>,
}

impl KeyedRow {
    pub(crate) fn unanswered(request: Digest, side_effects: SideEffects) -> Self {
        Self { request, reply: None, side_effects, account: None }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KeptReply {
    pub(crate) status: u16,
    pub(crate) body: Bytes,
    /// The key of a large body, which is then not here.
    #[serde(default)]
    pub(crate) body_at: Option<Bytes>,
    pub(crate) media_type: String,
    /// The `Session-ID` that it issued.
    pub(crate) session_id: Option<String>,
    pub(crate) record: (AgentId, AuditId),
    pub(crate) side_effects: SideEffects,
}
