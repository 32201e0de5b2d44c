//! Which entries an auditor wants.

use agtp_model::{AgentId, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Facts, Kind};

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
    /// Its verb.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Its status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Its task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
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

        meets(&self.agent_id, &Some(facts.agent_id))
            && meets(&self.kind, &Some(facts.kind()))
            && meets(&self.caller_agent_id, &facts.caller_agent_id)
            && meets(&self.method, &facts.method)
            && meets(&self.status, &facts.status)
            && meets(&self.task, &facts.task_id)
            && self.since.is_none_or(|since| facts.issued_at >= since)
            && self.until.is_none_or(|until| facts.issued_at < until)
    }
}
