//! An agent in one line, for lists.

use agtp_model::{AgentId, AgentName, ScopeSet, Status, Trust};
use serde::{Deserialize, Serialize};

use super::agent::Agent;

/// An entry of `DISCOVER /agents`. The optional fields are told only to operators.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AgentSummary {
    /// Its canonical id.
    pub agent_id: AgentId,
    /// Its name on this host.
    pub name: AgentName,
    /// Where it stands.
    pub status: Status,
    /// What it does.
    pub skills_summary: String,
    /// How many endpoints it has.
    pub(crate) methods_count: usize,
    /// Who answers for it.
    pub owner_id: String,
    /// Its trust posture.
    #[serde(flatten)]
    pub trust: Trust,
    /// Its kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Its grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<ScopeSet>,
    /// Whether its actor is running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awake: Option<bool>,
    /// Whether it has crashed too often to be run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked: Option<bool>,
    /// How many reminders it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reminders: Option<usize>,
    /// How much state it has, as `state_bytes_per_agent` counts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_bytes: Option<u64>,
    /// Its tenant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<AgentName>,
    /// Whether it is an administrator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub admin: bool,
    /// Whom it serves beside its own owner's agents. Only administrators are told this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callers: Option<Vec<String>>,
}

impl Agent {
    /// What anyone may be told of it.
    pub fn summary(&self) -> AgentSummary {
        AgentSummary {
            agent_id: self.id(),
            name: self.profile.name.clone(),
            status: self.standing.status,
            skills_summary: self.profile.description.clone(),
            methods_count: self.kind.as_ref().map_or(0, |kind| kind.public().count()),
            owner_id: self.profile.owner_id.clone(),
            trust: self.trust.clone(),
            kind: None,
            scope: None,
            awake: None,
            parked: None,
            reminders: None,
            state_bytes: None,
            tenant: None,
            admin: false,
            callers: None,
        }
    }

    /// With the fields that only operators are told.
    pub fn operators_summary(
        &self,
        reminders: usize,
        state_bytes: u64,
        is_awake: bool,
    ) -> AgentSummary {
        AgentSummary {
            kind: self.kind_name.clone(),
            scope: Some(self.profile.grant.clone()),
            awake: Some(is_awake),
            parked: Some(self.standing.is_parked),
            reminders: Some(reminders),
            state_bytes: Some(state_bytes),
            tenant: self.tenant.as_ref().map(|tenant| tenant.row.name.clone()),
            admin: self.is_admin,
            ..self.summary()
        }
    }
}
