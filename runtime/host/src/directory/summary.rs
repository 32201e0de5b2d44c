//! An agent in one line, for lists: from a running host, or from a folder whose host is down.

use std::{collections::BTreeMap, sync::Arc};

use agtp_agent::Kind;
use agtp_model::{AgentId, AgentName, ScopeSet, Status, Trust};
use agtp_storage::{Options, Store};
use serde::{Deserialize, Serialize};

use super::{Agent, Directory};
use crate::{Deployment, Error, rows::Standing};

/// An entry of `DISCOVER /agents`.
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
    pub methods_count: usize,
    /// Who answers for it.
    pub owner_id: String,
    /// Its trust posture.
    #[serde(flatten)]
    pub trust: Trust,
    /// Its kind. Only operators are told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Its grant. Only operators are told here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<ScopeSet>,
}

impl Agent {
    pub(crate) fn summary(&self, for_operator: bool) -> AgentSummary {
        AgentSummary {
            agent_id: self.id(),
            name: self.profile.name.clone(),
            status: self.standing.status,
            skills_summary: self.profile.description.clone(),
            methods_count: self.kind.as_ref().map_or(0, |kind| kind.router().routes().len()),
            owner_id: self.profile.owner_id.clone(),
            trust: self.trust.clone(),
            kind: self.kind_name.clone().filter(|_| for_operator),
            scope: for_operator.then(|| self.profile.grant.clone()),
        }
    }
}

impl Deployment {
    /// The agents that its host will have at its next start, by name. While a host is running,
    /// this fails: ask the host.
    pub fn agents_at_rest(&self, kinds: &[Arc<Kind>]) -> Result<Vec<AgentSummary>, Error> {
        let issuers = self.config()?.trust.issuers;
        let mut agents = BTreeMap::new();
        for agent in self.stored_agents(kinds, "", usize::MAX)? {
            agents.insert(agent.profile.name.clone(), agent);
        }
        for name in self.agent_names()? {
            let files = self.agent(&name)?;
            let first = Standing {
                status: files.document.status(),
                ..Standing::new(files.profile.issued_at)
            };
            let standing = agents.get(&name).map_or(first, |stored| stored.standing.clone());
            let row = crate::rows::AgentRow { profile: files.profile, kind: files.kind, standing };
            agents.insert(name, Agent::new(row, kinds, &issuers));
        }
        Ok(agents.values().map(|agent| agent.summary(true)).collect())
    }

    /// Whether the store of a host that is not running has an agent of this name.
    pub fn has_stored_agent(&self, name: &AgentName) -> Result<bool, Error> {
        Ok(self
            .stored_agents(&[], name.as_str(), 1)?
            .iter()
            .any(|agent| agent.profile.name == *name))
    }

    fn stored_agents(
        &self,
        kinds: &[Arc<Kind>],
        first: &str,
        count: usize,
    ) -> Result<Vec<Agent>, Error> {
        if !Store::exists(&self.data()) {
            return Ok(Vec::new());
        }
        let store = Arc::new(Store::open(&self.data(), Options::default())?);
        let directory = Directory::open(store, kinds.to_vec(), self.config()?.trust.issuers)?;
        Ok(directory.list(first).take(count).collect::<Result<_, _>>()?)
    }
}
