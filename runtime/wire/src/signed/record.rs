//! The Attribution-Record: the receipt on every response.

use agtp_model::{AgentId, AuditId, Cost, Digest, Invalid, Proof, ScopeSet, Timestamp};
use serde::{Deserialize, Serialize};

use super::{KeptSignature, KeySet, SessionEnd, Signer, StreamHash, Verified};
use crate::{Request, Response, header};

/// The payload of an Attribution-Record. It holds no body and no credential.
///
/// What other implementations leave out is optional here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The endpoint that an EXECUTE ran, as `METHOD /path` below its agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// Names a change of state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action_id: Option<String>,
    /// The agent that answered, on whose chain this is.
    pub agent_id: AgentId,
    audit_record_version: Version,
    /// For how long the host keeps its bodies, if its endpoint asks for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bodies_kept_seconds: Option<u64>,
    /// The budget that it ran under: its own `Budget-Limit`, or that of the request which made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_limit: Option<Cost>,
    /// How much of that all the requests under it had spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_spent: Option<Cost>,
    /// The agent that the caller named. `caller_proof` says whether to believe it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_agent_id: Option<AgentId>,
    /// The fingerprint of the caller's Agent Certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_certificate: Option<Digest>,
    /// The fingerprint of the certificate key by which a registrar or a listed auditor was known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_key: Option<Digest>,
    /// The owner of a caller that was admitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_owner_id: Option<String>,
    /// How the caller was proven.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_proof: Option<Proof>,
    /// The caller's tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_tenant_id: Option<AgentId>,
    /// How many chunks were streamed before the response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chunks: Option<u64>,
    /// The hash of the context of the escalation that it raised or decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_hash: Option<Digest>,
    /// The hash of the contract that it ran under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contract_hash: Option<Digest>,
    /// Its endpoint's price, and what its own handler reported.
    #[serde(default, skip_serializing_if = "Cost::is_empty")]
    pub cost: Cost,
    /// What a CONFIRM said of its target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    /// The hash of the request's `Delegation-Chain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegation_sequence_digest: Option<Digest>,
    /// The agents of that chain, once it is verified: its originator first, and its last delegate last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub delegation_agent_ids: Vec<AgentId>,
    /// The escalation that it raised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escalation_id: Option<String>,
    /// Those that the same turn raised after that one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub further_escalations: Vec<RaisedEscalation>,
    /// The `jti` of the Governance Token that it used up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub governance_token_jti: Option<String>,
    /// The host's own setup, where `setup_digest` is a tenant's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_setup_digest: Option<Digest>,
    /// The `jti` of the Intent Assertion that it used up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent_assertion_jti: Option<String>,
    /// When it was signed.
    pub issued_at: Timestamp,
    /// For a PURCHASE: the fingerprint of the merchant's Identity Document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merchant_fingerprint: Option<String>,
    /// For a PURCHASE: the merchant, once it is verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merchant_id: Option<AgentId>,
    /// The request's verb. A request that could not be read has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// How that contract came about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub negotiation_origin: Option<String>,
    /// The notification that this turn was handed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notification_id: Option<String>,
    /// For a handler's call as itself, within one tenant: the principal of the work that led to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub originating_principal_id: Option<String>,
    /// The owner of the agent that answered.
    pub owner_id: String,
    /// The response of the turn that made this request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_response_id: Option<String>,
    /// The request's path, without its query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The other host that the request was sent on to. `prior_actions` has that host's receipts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// The record before this one on the chain.
    pub previous_audit_id: AuditId,
    /// Whom the caller acted for, as an OAuth token proved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal_id: Option<String>,
    /// The records of the calls that this turn made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prior_actions: Vec<PriorAction>,
    /// The reminder that made the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reminder: Option<ReminderNote>,
    /// The record of the response that this one repeats, for a request with a used key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat_of: Option<AuditId>,
    /// See [`Request::hash`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_hash: Option<Digest>,
    /// The request's `Request-ID`, or empty.
    pub request_id: String,
    /// The caller's own signature over the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_signature: Option<KeptSignature>,
    /// The verb as it was sent, if an alias or a redirect made `method` another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_method: Option<String>,
    /// The path as it was sent, if `path` is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_path: Option<String>,
    /// The response's `Response-ID`.
    pub response_id: String,
    /// The hash of the response's body, or of a whole stream: see [`StreamHash`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_hash: Option<Digest>,
    /// The run that this request began, acted on, or is a step record of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    /// On the last record of a durable handler's run: how many step records lead up to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_records: Option<u64>,
    /// The scope that the caller claimed, or inherited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<ScopeSet>,
    /// Its number on the chain, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
    /// The host that signed it.
    pub server_id: String,
    /// Present if this is a session's last record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_end: Option<SessionEnd>,
    /// The request's session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    /// The code and configuration that answered: the host's, or a version of a tenant's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup_digest: Option<Digest>,
    /// Whom a PURCHASE was for, where no OAuth token proved it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stated_principal_id: Option<String>,
    /// The response's status.
    pub status: u16,
    /// The step of a run that made this request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<StepNote>,
    /// The contract that it ran under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synthesis_id: Option<String>,
    /// The agent that the request was for, when the host answered in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_agent_id: Option<AgentId>,
    /// What a CONFIRM was about: an escalation, a notification or a record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_id: Option<String>,
    /// The request's task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// The tenant of the agent that answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant_id: Option<AgentId>,
    /// The agents that made this request on the caller's behalf, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via_agent_ids: Vec<AgentId>,
    /// The zone that it had to stay within.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone_id: Option<String>,
}

/// What a CONFIRM says of its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// It is approved, or acknowledged.
    Accepted,
    /// It is refused.
    Rejected,
    /// It is left for later.
    Deferred,
}

impl std::fmt::Display for Decision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// An escalation, and what it asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RaisedEscalation {
    /// Its id.
    pub escalation_id: String,
    /// The hash of its context.
    pub context_hash: Digest,
}

/// An escalation's `context_hash`: of compact JSON with sorted keys. RFC 8785 would round large integers, and
/// so give two amounts one hash.
pub fn hash_of_context(context: &serde_json::Value) -> Digest {
    let mut context = context.clone();
    context.sort_all_objects();
    Digest::of(context.to_string())
}

/// A record on which another builds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PriorAction {
    /// The agent on whose chain it is.
    pub agent_id: AgentId,
    /// Its id.
    pub audit_id: AuditId,
}

impl PriorAction {
    /// Names a record.
    pub fn new(agent_id: AgentId, audit_id: AuditId) -> Self {
        Self { agent_id, audit_id }
    }
}

/// A step of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepNote {
    /// The run.
    pub run_id: String,
    /// The step, from 1.
    pub number: usize,
    /// Whether it takes a step back. Such a call is made even for an agent that is out of service.
    pub undo: bool,
    /// Present on a step record: one that a durable handler's run puts on its own agent's chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<StepKind>,
    /// On a step record: the name of the step or the signal, or the method and path of the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// What a step record is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StepKind {
    /// A function whose result is stored.
    Step,
    /// A call to an agent.
    Call,
    /// A wait for a time.
    Sleep,
    /// A wait for a decision.
    Approval,
    /// A wait for a signal.
    Signal,
    /// The writes, messages and costs of the code that ran between two operations.
    Writes,
}

impl std::fmt::Display for StepKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl StepNote {
    /// Names a step.
    pub fn new(run_id: String, number: usize, undo: bool) -> Self {
        Self { run_id, number, undo, kind: None, name: None }
    }

    /// For a step record.
    pub fn of_kind(run_id: String, number: usize, kind: StepKind, name: Option<String>) -> Self {
        Self { run_id, number, undo: false, kind: Some(kind), name }
    }
}

/// A reminder that fired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReminderNote {
    /// Its name.
    pub name: String,
    /// How many more times it had fallen due.
    pub missed: u64,
}

impl ReminderNote {
    /// Names a reminder.
    pub fn new(name: String, missed: u64) -> Self {
        Self { name, missed }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Version {
    #[default]
    #[serde(rename = "1")]
    One,
}

impl Record {
    /// Signs it as a compact JWS.
    pub fn sign(&self, signer: &Signer) -> String {
        signer.sign_json(self)
    }

    /// The verb and the path as the caller sent them.
    pub fn as_requested(&self) -> (&str, &str) {
        let method = self.requested_method.as_ref().or(self.method.as_ref());
        let path = self.requested_path.as_ref().or(self.path.as_ref());
        (method.map_or("", String::as_str), path.map_or("", String::as_str))
    }

    /// Checks that a response carries a record, signed by one of `keys`, of exactly this
    /// request and this response, after these chunks.
    pub fn verify_receipt(
        request: &Request,
        (chunks, response): (&StreamHash, &Response),
        keys: &KeySet,
    ) -> Result<Verified<Self>, Invalid> {
        let jws = response.headers.get(header::ATTRIBUTION_RECORD);
        let record = keys.verify::<Self>(jws.ok_or_else(|| Invalid::new("it is missing"))?)?;
        let got = |name| response.headers.get(name);
        let sent = |name| request.headers.get(name);
        // A host that refuses a frame has not read the request, and cannot speak of it.
        let unread = record.method.is_none() && response.status >= 400;
        let caller = sent(header::AGENT_ID).and_then(|id| id.parse().ok());
        let refused_as_malformed = response.status == 400 && record.request_id.is_empty();
        let checks = [
            (
                "Audit-ID",
                got(header::AUDIT_ID).and_then(|id| id.parse().ok()) == Some(record.audit_id()),
            ),
            ("Response-ID", got(header::RESPONSE_ID) == Some(&record.response_id)),
            ("status", record.status == response.status),
            (
                "response body",
                record.result_hash == Some(chunks.result_hash(&response.body))
                    && record.chunks == chunks.count(),
            ),
            ("request", unread || record.request_hash == Some(request.hash())),
            ("caller", unread || record.caller_agent_id == caller),
            (
                "Request-ID",
                unread
                    || refused_as_malformed
                    || record.request_id == sent(header::REQUEST_ID).unwrap_or_default(),
            ),
        ];
        match checks.iter().find(|(_, holds)| !holds) {
            Some((what, _)) => Err(Invalid::new(format!("it does not match the {what}"))),
            None => Ok(record),
        }
    }
}
