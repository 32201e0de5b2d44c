//! What is stored about escalations, the tasks that they pause, and attestations.

use agtp_core::{
    request::CallerKey,
    rows::{Expiring, RowKey, Table},
    shard::BackgroundWork,
};
use agtp_model::{AgentId, Digest, EscalationReason, Priority, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Every escalation, by id, until a while after its decision.
pub(super) const ESCALATIONS: Table<String, EscalationRow> = Table::shared(b"escalation/");
/// By mailbox, priority and id: nothing. It orders what waits for each recipient.
pub(super) const PENDING: Table<(AgentId, u8, String), ()> = Table::shared(b"pending/");
/// By the hash of what was escalated: the escalation's id.
pub(super) const BY_FINGERPRINT: Table<Digest, String> = Table::shared(b"escalated/");
/// How many escalations each mailbox has raised that are still pending.
pub(super) const COUNTS: Table<AgentId, usize> = Table::shared(b"count/escalations/");
/// The same for bare ids, so that those cannot use up an agent's own room.
pub(super) const UNPROVEN_COUNTS: Table<AgentId, usize> =
    Table::shared(b"count/unproven-escalations/");
/// By the hash of a caller and a task: the pauses on that task.
const PAUSES: Table<Digest, Vec<Pause>> = Table::shared(b"paused/");
/// By the hash of a confirmer and a target: the receipt that CONFIRM gave.
const ATTESTATIONS: Table<Digest, Expiring<Value>> = Table::shared(b"attestation/");

pub(crate) fn pending_key(row: &EscalationRow) -> RowKey<()> {
    PENDING.key(row.place_in_line())
}

pub(crate) fn pauses_key(caller: AgentId, task_id: &str) -> RowKey<Vec<Pause>> {
    PAUSES.key(Digest::of_parts(&[&caller.0, task_id.as_bytes()]))
}

pub(crate) fn attestation_key(confirmer: AgentId, target: &str) -> RowKey<Expiring<Value>> {
    ATTESTATIONS.key(Digest::of_parts(&[&confirmer.0, target.as_bytes()]))
}

/// An escalation as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct EscalationRow {
    /// Its id.
    pub id: String,
    /// Who raised it.
    pub escalator: CallerKey,
    /// Its name with its host, if that is another host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub foreign_name: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_by_a_stranger: bool,
    /// Whether that is a client of the HTTP gateway.
    #[serde(default)]
    pub(crate) is_over_http: bool,
    /// Who decides it.
    pub recipient: AgentId,
    /// Present if that is a client of the HTTP gateway.
    #[serde(default)]
    pub recipient_principal: Option<String>,
    pub(crate) recipient_name: String,
    pub(crate) task_id: Option<String>,
    /// Under whom its task's pause is kept.
    pub(crate) pauses: Option<AgentId>,
    pub(crate) reason: EscalationReason,
    pub(crate) priority: Priority,
    pub(crate) context: Value,
    pub(crate) fingerprint: Option<Digest>,
    /// The run that waits for it.
    pub(crate) run: Option<String>,
    /// The work that has been set aside until it is decided.
    #[serde(default)]
    pub(crate) set_aside: Option<BackgroundWork>,
    pub(crate) created_at: Timestamp,
    pub(crate) deadline: Timestamp,
    pub(crate) decision: Option<Decision>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub(crate) verdict: Verdict,
    pub(crate) reason: Option<String>,
    pub(crate) attestation: Option<String>,
    pub(crate) decided_at: Timestamp,
    /// The id and the name of the administrator that decided in the recipient's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) administrator: Option<(AgentId, String)>,
    /// The person who had signed in to the console.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) person: Option<String>,
}

impl Decision {
    pub(crate) fn new(verdict: Verdict, decided_at: Timestamp) -> Self {
        Self {
            verdict,
            reason: None,
            attestation: None,
            decided_at,
            administrator: None,
            person: None,
        }
    }
}

/// How an escalation ended.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Its recipient accepted it.
    Accepted,
    /// Its recipient rejected it.
    Rejected,
    /// Nobody decided by its deadline.
    Expired,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pause {
    pub(crate) escalation: String,
    pub(crate) deadline: Timestamp,
    /// A bare id cannot pause the agent that has the key.
    pub(crate) holds_the_proven: bool,
    /// A handler can pause only the requests to its own agent.
    pub(crate) only_at: Option<AgentId>,
    /// Present once its escalation is rejected or has expired. It then has no end, and no timer.
    #[serde(default)]
    pub(crate) refusal: Option<Refusal>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) at: Timestamp,
    /// The mailbox of the escalation's recipient.
    pub(crate) by: AgentId,
}
