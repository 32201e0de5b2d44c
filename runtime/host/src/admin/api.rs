//! The JSON that the console's pages fetch. It is not a public API, and may change.

use std::{collections::HashMap, str::FromStr};

use agtp_core::failures::{invalid, missing};
use agtp_features::escalations;
use agtp_model::Failure;
use agtp_wire::body::query_pairs;
use serde_json::{Value, json};

use super::{Admin, agents, records};

const ESCALATIONS_SHOWN_MAX: usize = 200;

pub(crate) struct Query(HashMap<String, String>);

impl Query {
    pub(crate) fn parse(query: &str) -> Self {
        Self(query_pairs(query).flatten().collect())
    }

    /// As it was sent, with any spaces at its ends.
    pub(crate) fn exact(&self, name: &str) -> Option<&String> {
        self.0.get(name)
    }

    pub(crate) fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let given = self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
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
        "/api/host" => Ok(json!({
            "server_id": admin.node.server_id(), "agent_id": admin.shard.host_id(),  "awake": admin.pipeline.agents().awake_count(), "replies": admin.node.meter().reading(),
        })),
        "/api/agents" => agents::list(admin, query),
        "/api/agent" => agents::card(admin, query.require("id")?),
        "/api/chain" => records::chain(admin, query),
        "/api/tree" => records::tree(admin, &query.require::<String>("id")?),
        "/api/runs" => super::runs::list(admin, query),
        "/api/run" => super::runs::one(admin, &query.require::<String>("id")?),
        "/api/escalations" => waiting_escalations(admin),
        _ => Err(Failure::new(404, "not-found", "the console has no such page; go to /")),
    }
}

fn waiting_escalations(admin: &Admin) -> Result<Value, Failure> {
    let (pending, has_more) = escalations::all_pending(admin.shard.rows(), ESCALATIONS_SHOWN_MAX)?;
    let mut shown = Vec::new();
    for row in pending {
        let mut escalation = row.to_json();
        escalation["escalator"] = agents::name_of(admin, row.escalator.agent)?.into();
        shown.push(escalation);
    }
    Ok(json!({"escalations": shown, "has_more": has_more}))
}
