//! What is stored about kept bodies.

use agtp_core::rows::Table;
use agtp_model::{AgentId, Digest, Timestamp};
use agtp_wire::signed::Event;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// By Audit-ID: what is kept of that record.
pub(super) const KEPT: Table<Digest, Kept> = Table::shared(b"evidence/");
/// By Audit-ID and side: the bytes that the record has the hash of.
pub(super) const BODIES: Table<(Digest, u8), Bytes> = Table::shared(b"evidence-body/");
/// By an agent's id or a principal's hash, and Audit-ID: nothing.
pub(super) const BY_PARTY: Table<(Digest, Digest), ()> = Table::shared(b"evidence-party/");
/// By account: the weight of all that it keeps.
pub(super) const BYTES: Table<AgentId, u64> = Table::shared(b"evidence-bytes/");
/// What principals are hashed with.
pub(super) const PRINCIPAL_SALT: Table<(), Digest> = Table::shared(b"principal-salt");
/// By its number: the event of an erasure that a restored backup lacks.
pub const LOST_BODY_ERASURES: Table<i64, Event> = Table::single_writer(b"lost-body-erasure/");

#[derive(Serialize, Deserialize)]
pub(super) struct Kept {
    pub(super) until: Timestamp,
    /// The agent that answered, or its tenant.
    pub(super) account: AgentId,
    pub(super) parties: Vec<Digest>,
    pub(super) bytes: u64,
}
