//! The JSON that the console's pages fetch. It is not a public API, and may change.

use std::{collections::HashMap, str::FromStr, sync::Arc};

use agtp_core::{
    directory::Agent,
    failures::{agent_not_found, invalid, missing},
};
use agtp_features::escalations;
use agtp_model::{AgentId, Failure};
use agtp_wire::body::query_pairs;
use serde_json::{Value, json};

use super::{Admin, agents, records};

const ESCALATIONS_SHOWN_MAX: usize = 200;

/// What a page asks for, and who is looking at it.
pub(crate) struct Query {
    fields: HashMap<String, String>,
    /// The administrator whose link it is.
    pub(crate) viewer: Option<Arc<Agent>>,
}

impl Query {
    pub(crate) fn parse(query: &str, viewer: Option<Arc<Agent>>) -> Self {
        Self { fields: query_pairs(query).flatten().collect(), viewer }
    }

    /// The one tenant that the viewer may see.
    pub(crate) fn tenant(&self) -> Option<AgentId> {
        self.viewer.as_ref()?.tenant_id
    }

    pub(crate) fn may_see(&self, agent: &Agent) -> bool {
        self.tenant().is_none_or(|own| agent.tenant_id == Some(own))
    }

    /// The agent that `id` names. One that the viewer may not see is not found.
    pub(crate) fn agent(&self, admin: &Admin) -> Result<Arc<Agent>, Failure> {
        let found = admin.shard.view().agent(self.require("id")?)?;
        found.filter(|agent| self.may_see(agent)).ok_or_else(agent_not_found)
    }

    /// As it was sent, with any spaces at its ends.
    pub(crate) fn exact(&self, name: &str) -> Option<&String> {
        self.fields.get(name)
    }

    pub(crate) fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let given =
            self.fields.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
        given
            .map(|value| {
                value.parse().map_err(|_| invalid(format!("{name} is malformed; check the link")))
            })
            .transpose()
    }

    pub(crate) fn require<T: FromStr>(&self, name: &str) -> Result<T, Failure> {
        self.get(name)?.ok_or_else(|| missing(name))
    }
}

pub(crate) fn read(admin: &Admin, path: &str, query: &Query) -> Result<Value, Failure> {
    match path {
        "/api/host" => host(admin, query),
        "/api/agents" => agents::list(admin, query),
        "/api/agent" => agents::card(admin, &*query.agent(admin)?),
        "/api/chain" => records::chain(admin, query),
        "/api/tree" => records::tree(admin, query),
        "/api/runs" => super::runs::list(admin, query),
        "/api/run" => super::runs::one(admin, query),
        "/api/escalations" => waiting_escalations(admin, query),
        _ => Err(Failure::new(404, "not-found", "the console has no such page; go to /")),
    }
}

/// A tenant is shown what it uses, in place of the whole host's traffic.
fn host(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let mut shown = json!({"server_id": admin.node.server_id()});
    if query.tenant().is_none() {
        shown["agent_id"] = json!(admin.shard.host_id());
        shown["awake"] = admin.pipeline.agents().awake_count().into();
        shown["replies"] = json!(admin.node.meter().reading());
    } else if let Some(tenant) = query.viewer.as_ref().and_then(|viewer| viewer.tenant.as_ref()) {
        shown["agent_id"] = json!(tenant.row.id);
        shown["tenant"] = json!(admin.hosting.report(tenant)?);
    }
    Ok(shown)
}

fn waiting_escalations(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let (pending, has_more) =
        escalations::all_pending(admin.shard.rows(), query.tenant(), ESCALATIONS_SHOWN_MAX)?;
    let mut shown = Vec::new();
    for row in pending {
        let mut escalation = row.to_json();
        escalation["escalator"] = agents::name_of(admin, row.escalator.agent)?.into();
        shown.push(escalation);
    }
    Ok(json!({"escalations": shown, "has_more": has_more}))
}
