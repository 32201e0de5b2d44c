//! What agents leave with the host as they work together. Each row has a timer that ends it.

use agtp_model::{
    AgentId, AuditId, Digest, EscalationReason, Notification, Priority, Proof, ScopeSet,
    SideEffects, Timestamp, Urgency,
};
use agtp_wire::signed::{Delegation, SessionRoot};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Before a time and another row's key: nothing. That row is looked at then.
pub(crate) const TIMERS: &[u8] = b"timer/";
/// Before the hash of a session's id: a [`SessionRow`].
pub(crate) const SESSIONS: &[u8] = b"session/";
/// Before an agent and the hash of a session that it takes part in: nothing.
pub(crate) const SESSIONS_OF: &[u8] = b"sessions-of/";
/// Before the hash of a session's id, an agent and a key: one value of that agent's state in the session.
pub(crate) const SESSION_STATE: &[u8] = b"session-state/";
/// Before a key's id: an [`Expiring`] [`KeyedRow`].
pub(crate) const KEYED: &[u8] = b"keyed/";
/// Before an agent and a notification's id: a [`NoticeRow`].
pub(crate) const NOTICES: &[u8] = b"notice/";
/// Before an agent, an urgency and an id: nothing. It orders those that can be delivered now.
pub(crate) const INBOXES: &[u8] = b"inbox/";
/// Before a number: an [`Expiring`] [`FailedDelivery`].
pub(crate) const FAILED: &[u8] = b"failed/";
/// The number of the newest of those.
pub(crate) const FAILED_LAST: &[u8] = b"failed-last";
/// Before an id: an [`EscalationRow`].
pub(crate) const ESCALATIONS: &[u8] = b"escalation/";
/// Before an id: a [`DelegationRow`] that has a callback and has not ended.
pub(crate) const DELEGATIONS: &[u8] = b"delegation/";

pub(crate) fn timer(time: Timestamp, row: &[u8]) -> Vec<u8> {
    [TIMERS, &time.unix_micros().max(0).to_be_bytes(), row].concat()
}

pub(crate) fn read_timer(key: &[u8]) -> Option<(Timestamp, &[u8])> {
    let (time, row) = key.strip_prefix(TIMERS)?.split_first_chunk()?;
    Some((Timestamp::from_unix_micros(i64::from_be_bytes(*time)), row))
}

/// How many of something an agent has.
pub(crate) fn count(what: &str, agent: AgentId) -> Vec<u8> {
    [b"count/", what.as_bytes(), b"/", &agent.0].concat()
}

pub(crate) fn keyed(key: Digest) -> Vec<u8> {
    [KEYED, &key.0[..]].concat()
}

/// A caller's [`KeptTotals`].
pub(crate) fn kept_totals(Account { agent, is_proven }: Account) -> Vec<u8> {
    [b"kept-totals/", &agent.0[..], &[is_proven.into()]].concat()
}

/// Before a time and a key's id: the body of a large kept reply. So the oldest comes first.
pub(crate) fn kept_bodies(Account { agent, is_proven }: Account) -> Vec<u8> {
    [b"kept-body/", &agent.0[..], &[is_proven.into()]].concat()
}

pub(crate) fn kept_body(account: Account, time: Timestamp, key: Digest) -> Vec<u8> {
    [&kept_bodies(account)[..], &time.unix_micros().max(0).to_be_bytes(), &key.0].concat()
}

/// The content of a notification that several agents have.
pub(crate) fn shared_content(id: &str) -> Vec<u8> {
    [b"shared-content/", id.as_bytes()].concat()
}

/// How many inboxes and failed deliveries have that.
pub(crate) fn shared_content_holders(id: &str) -> Vec<u8> {
    [b"shared-content-holders/", id.as_bytes()].concat()
}

pub(crate) fn session(session: Digest) -> Vec<u8> {
    [SESSIONS, &session.0].concat()
}

pub(crate) fn sessions_of(agent: AgentId, session: &[u8]) -> Vec<u8> {
    [SESSIONS_OF, &agent.0, session].concat()
}

pub(crate) fn session_state(session: &[u8]) -> Vec<u8> {
    [SESSION_STATE, session].concat()
}

/// A suspended session's checkpoint.
pub(crate) fn checkpoint(session: Digest) -> Vec<u8> {
    [b"checkpoint/", &session.0[..]].concat()
}

/// By the hash of a nonce: the hash of the session's id.
pub(crate) fn resumption(nonce: Digest) -> Vec<u8> {
    [b"resumption/", &nonce.0[..]].concat()
}

pub(crate) fn notice(agent: AgentId, id: &str) -> Vec<u8> {
    [NOTICES, &agent.0, id.as_bytes()].concat()
}

pub(crate) fn inbox(agent: AgentId) -> Vec<u8> {
    [INBOXES, &agent.0].concat()
}

pub(crate) fn inbox_place(agent: AgentId, urgency: Urgency, id: &str) -> Vec<u8> {
    [&inbox(agent), &[b'0' + urgency as u8][..], id.as_bytes()].concat()
}

pub(crate) fn failed(number: u64) -> Vec<u8> {
    [FAILED, format!("{number:020}").as_bytes()].concat()
}

pub(crate) fn escalation(id: &str) -> Vec<u8> {
    [ESCALATIONS, id.as_bytes()].concat()
}

pub(crate) const PENDING: &[u8] = b"pending/";

/// Before a priority and an id: nothing. It orders what waits for this recipient.
pub(crate) fn pending(recipient: AgentId) -> Vec<u8> {
    [PENDING, &recipient.0[..]].concat()
}

pub(crate) fn pending_place(recipient: AgentId, priority: Priority, id: &str) -> Vec<u8> {
    [&pending(recipient), &[b'0' + priority as u8][..], id.as_bytes()].concat()
}

/// By the hash of what was escalated: the escalation's id.
pub(crate) fn escalated(fingerprint: Digest) -> Vec<u8> {
    [b"escalated/", &fingerprint.0[..]].concat()
}

/// The [`Pause`]s on one caller's task.
pub(crate) fn pauses(caller: AgentId, task_id: &str) -> Vec<u8> {
    [b"paused/", &Digest::of_parts(&[&caller.0, task_id.as_bytes()]).0[..]].concat()
}

/// An [`Expiring`] receipt of CONFIRM.
pub(crate) fn attestation(confirmer: AgentId, target: &str) -> Vec<u8> {
    [b"attestation/", &Digest::of_parts(&[&confirmer.0, target.as_bytes()]).0[..]].concat()
}

pub(crate) fn delegation(id: &str) -> Vec<u8> {
    [DELEGATIONS, id.as_bytes()].concat()
}

/// A row that is simply removed when its time is up.
#[derive(Serialize, Deserialize)]
pub(crate) struct Expiring<T> {
    pub(crate) until: Timestamp,
    pub(crate) value: T,
}

/// Whose a session, a key or a run is. A bare id, an agent acting for the caller, and the caller
/// acting for another principal, are each someone else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) agent: AgentId,
    pub(crate) is_proven: bool,
    pub(crate) via: Vec<AgentId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) principal: Option<String>,
}

impl Owner {
    pub(crate) fn in_person(agent: AgentId) -> Self {
        Self { agent, is_proven: true, via: Vec::new(), principal: None }
    }

    pub(crate) fn account(&self) -> Account {
        Account { agent: self.agent, is_proven: self.is_proven }
    }

    /// As a lifecycle event names who acted.
    pub(crate) fn label(&self) -> String {
        if self.is_proven { format!("agent:{}", self.agent) } else { "unproven".to_owned() }
    }
}

/// Whose limits a kept reply counts against. One who only states an agent's id cannot use up that agent's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Account {
    agent: AgentId,
    is_proven: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct KeptTotals {
    pub(crate) keys: usize,
    /// Of the bodies that are kept apart.
    pub(crate) body_bytes: u64,
}

/// What makes a request happen once, and how long that must be remembered.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) id: Digest,
    pub(crate) until: Timestamp,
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

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SessionRow {
    pub(crate) id: String,
    pub(crate) owner: Owner,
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
    pub(crate) ended: Option<(String, Timestamp)>,
    pub(crate) timer: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NoticeRow {
    pub(crate) notification: Notification,
    /// Whether its content is under [`shared_content`], and not here.
    #[serde(default)]
    pub(crate) is_shared: bool,
    /// How much memory its content takes once it is read.
    #[serde(default)]
    pub(crate) weight: usize,
    pub(crate) failures: u32,
    /// While it waits for this, it has no place in the inbox's order.
    pub(crate) next_try: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FailedDelivery {
    pub(crate) recipient: AgentId,
    pub(crate) cause: String,
    pub(crate) attempts: u32,
    pub(crate) failed_at: Timestamp,
    /// As in [`NoticeRow`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_shared: bool,
    pub(crate) notification: Notification,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct EscalationRow {
    pub(crate) id: String,
    pub(crate) escalator: Owner,
    /// Whether that is a client of the HTTP gateway.
    #[serde(default)]
    pub(crate) is_over_http: bool,
    pub(crate) recipient: AgentId,
    #[serde(default)]
    pub(crate) recipient_principal: Option<String>,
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
    pub(crate) set_aside: Option<crate::set_aside::Work>,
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
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    Accepted,
    Rejected,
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

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DelegationRow {
    pub(crate) id: String,
    /// Up to and with the target.
    pub(crate) chain: Delegation,
    pub(crate) delegator: AgentId,
    pub(crate) proof: Proof,
    pub(crate) via: Vec<AgentId>,
    pub(crate) scope: ScopeSet,
    /// The peer that hosts the target.
    pub(crate) peer: Option<String>,
    pub(crate) steps: Vec<TaskStep>,
    pub(crate) task_id: Option<String>,
    pub(crate) parent_response_id: String,
    pub(crate) deadline: Timestamp,
    pub(crate) key: Option<Key>,
    pub(crate) callback: Vec<AgentId>,
    pub(crate) inherited: super::InheritedRow,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TaskStep {
    pub(crate) method: String,
    /// Below the target.
    pub(crate) path: String,
    pub(crate) parameters: Value,
}
