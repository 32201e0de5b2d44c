//! What a page asks for, and who is looking at it.

use std::{collections::HashMap, fmt::Display, str::FromStr, sync::Arc};

use agtp_core::{
    directory::Agent,
    failures::{agent_not_found, invalid, missing},
    shard::try_payload,
};
use agtp_model::{AgentId, Failure};
use agtp_storage::Entry;
use agtp_wire::{body::query_pairs, log::Facts};

use super::{Admin, Viewer};

pub(super) struct Query {
    fields: HashMap<String, String>,
    pub(super) viewer: Viewer,
}

impl Query {
    pub(super) fn parse(query: &str, viewer: Viewer) -> Self {
        Self { fields: query_pairs(query).flatten().collect(), viewer }
    }

    /// The one tenant that the viewer may see.
    pub(super) fn tenant(&self) -> Option<AgentId> {
        self.viewer.agent.as_ref()?.tenant_id
    }

    pub(super) fn may_see(&self, agent: &Agent) -> bool {
        self.tenant().is_none_or(|own| agent.tenant_id == Some(own))
    }

    /// A tenant reads what its agents answered or called, and the events about it.
    pub(super) fn may_read(&self, entry: &Entry) -> bool {
        let is_about = |own, facts: Facts| [facts.tenant_id, facts.caller_tenant_id].contains(&own);
        self.tenant().is_none()
            || try_payload(entry).is_some_and(|facts| is_about(self.tenant(), facts))
    }

    /// The agent that `id` names. One that the viewer may not see is not found.
    pub(super) fn agent(&self, admin: &Admin) -> Result<Arc<Agent>, Failure> {
        let found = admin.shard.view().agent(self.require("id")?)?;
        found.filter(|agent| self.may_see(agent)).ok_or_else(agent_not_found)
    }

    /// As it was sent, with any spaces at its ends.
    pub(super) fn exact(&self, name: &str) -> Option<&String> {
        self.fields.get(name)
    }

    /// Without the spaces and the ellipsis that come along when a short id is copied.
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        let given = self.fields.get(name)?.trim().trim_matches('…');
        (!given.is_empty()).then_some(given)
    }

    pub(super) fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Failure> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|cause| invalid(format!("{name} cannot be read: {cause}")))
    }

    pub(super) fn require<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Failure> {
        self.get(name)?.ok_or_else(|| missing(name))
    }
}
