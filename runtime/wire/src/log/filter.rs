//! Which entries an auditor wants.

use agtp_model::{AgentId, Digest, EventType, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Facts, Kind};

/// So many bytes from its end make the short form of a run's id.
pub const SHORT_RUN_ID_BYTES: usize = 12;

/// An entry must meet every condition that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Filter {
    /// The agent on whose chain it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<AgentId>,
    /// What it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// The caller that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller_agent_id: Option<AgentId>,
    /// The principal that its caller acted for, or says that it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal_id: Option<String>,
    /// The tenant of its agent, or of its caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant_id: Option<AgentId>,
    /// Its verb.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Its status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Its task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The run that it belongs to, or is a step of. The end of the run's id will do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    /// The escalation that it raised or decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escalation_id: Option<String>,
    /// The setup that answered it, or that it put into service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup_digest: Option<Digest>,
    /// What kind of event it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_type: Option<EventType>,
    /// It was signed then or later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// It was signed before then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Filter {
    /// Whether it lets everything through.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it takes a chain whole or not at all.
    pub fn keeps_chains_whole(&self) -> bool {
        Self { agent_id: None, kind: None, ..self.clone() }.is_empty()
    }

    /// Whether it lets an entry through.
    pub fn matches(&self, facts: &Facts) -> bool {
        fn meets<T: PartialEq>(wanted: &Option<T>, found: &Option<T>) -> bool {
            wanted.is_none() || wanted == found
        }

        let is_the_run = |wanted: &String| {
            let is_short = wanted.len() == SHORT_RUN_ID_BYTES;
            facts.run_ids().any(|id| id == wanted || (is_short && id.ends_with(wanted)))
        };
        let is_the_escalation =
            |wanted: &String| facts.escalation_ids().chain(&facts.target_id).any(|id| id == wanted);
        meets(&self.agent_id, &Some(facts.agent_id))
            && meets(&self.kind, &Some(facts.kind()))
            && meets(&self.caller_agent_id, &facts.caller_agent_id)
            && (meets(&self.principal_id, &facts.principal_id)
                || self.principal_id == facts.stated_principal_id
                || self.principal_id == facts.originating_principal_id)
            && (meets(&self.tenant_id, &facts.tenant_id)
                || self.tenant_id == facts.caller_tenant_id)
            && self.run_id.as_ref().is_none_or(is_the_run)
            && self.escalation_id.as_ref().is_none_or(is_the_escalation)
            && meets(&self.setup_digest, &facts.setup_digest)
            && meets(&self.event_type, &facts.event_type)
            && meets(&self.method, &facts.method)
            && meets(&self.status, &facts.status)
            && meets(&self.task, &facts.task_id)
            && self.since.is_none_or(|since| facts.issued_at >= since)
            && self.until.is_none_or(|until| facts.issued_at < until)
    }
}
