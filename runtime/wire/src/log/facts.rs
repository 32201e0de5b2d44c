//! What an auditor reads from any entry, whichever implementation wrote it.

use agtp_model::{AgentId, AuditId, Digest, EventType, Proof, PublicKey, Status, Timestamp};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::signed::{Decision, PriorAction, RaisedEscalation, Restore, StepNote};

/// What an entry of the log is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// The Attribution-Record of a response.
    Record,
    /// A lifecycle event.
    Event,
    /// A change of the host's signing key.
    Rotation,
}

/// The fields of an entry's payload that are checked or filtered on.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Facts {
    /// The agent on whose chain it is.
    pub agent_id: AgentId,
    /// When it was signed.
    pub issued_at: Timestamp,
    /// The link before it.
    pub previous_audit_id: Option<AuditId>,
    /// Its number on its chain.
    pub sequence: Option<u64>,
    /// A record's caller.
    pub caller_agent_id: Option<AgentId>,
    /// How that caller was proven.
    pub caller_proof: Option<Proof>,
    /// Present if the record keeps that caller's signature.
    pub request_signature: Option<IgnoredAny>,
    /// Whom that caller acted for.
    pub principal_id: Option<String>,
    /// Whom a PURCHASE says that it is for, where nothing proved that.
    pub stated_principal_id: Option<String>,
    /// The principal of the work that led to a handler's call as itself.
    pub originating_principal_id: Option<String>,
    /// What a CONFIRM said.
    pub decision: Option<Decision>,
    /// The tenant of its agent.
    pub tenant_id: Option<AgentId>,
    /// The tenant of a record's caller.
    pub caller_tenant_id: Option<AgentId>,
    /// The setup that answered, or that an event put into service.
    pub setup_digest: Option<Digest>,
    /// What a CONFIRM was about.
    pub target_id: Option<String>,
    escalation_id: Option<String>,
    #[serde(default)]
    further_escalations: Vec<RaisedEscalation>,
    /// A record's verb.
    pub method: Option<String>,
    /// A record's status.
    pub status: Option<u16>,
    /// A record's task.
    pub task_id: Option<String>,
    /// The records that a record builds on.
    #[serde(default)]
    pub prior_actions: Vec<PriorAction>,
    /// The run that a record is about.
    pub run_id: Option<String>,
    /// The step that a record is for.
    pub step: Option<StepNote>,
    /// On a run's last record: how many step records lead up to it.
    pub run_records: Option<u64>,
    /// An event's type.
    pub event_type: Option<EventType>,
    /// Present if the entry only stands in for this record, which its host has archived.
    pub archived_audit_id: Option<AuditId>,
    /// What the host was restored from, if the event says that it was.
    pub restore: Option<Restore>,
    /// The key that a rotation hands over to.
    pub next_key: Option<PublicKey>,
    previous_status: Option<Status>,
    new_status: Option<Status>,
    extra: Option<Extra>,
}

/// Where the reference implementation puts what an event says.
#[derive(Clone, Debug, Deserialize)]
struct Extra {
    previous_status: Option<Status>,
    new_status: Option<Status>,
}

impl Facts {
    /// What the entry is.
    pub fn kind(&self) -> Kind {
        match (self.next_key, self.change_of_status()) {
            (Some(_), _) => Kind::Rotation,
            (_, Some(_)) => Kind::Event,
            _ => Kind::Record,
        }
    }

    /// The run that a record is about, and the run whose step it is.
    pub fn run_ids(&self) -> impl Iterator<Item = &String> {
        self.run_id.iter().chain(self.step.as_ref().map(|step| &step.run_id))
    }

    /// The escalations that a record raised.
    pub fn escalation_ids(&self) -> impl Iterator<Item = &String> {
        let further = self.further_escalations.iter().map(|each| &each.escalation_id);
        self.escalation_id.iter().chain(further)
    }

    /// The status before an event, if there was one, and after it.
    pub fn change_of_status(&self) -> Option<(Option<Status>, Status)> {
        let in_extra = || {
            self.extra.as_ref().and_then(|extra| Some((extra.previous_status, extra.new_status?)))
        };
        self.new_status.map(|new| (self.previous_status, new)).or_else(in_extra)
    }
}
