//! What the console's pages ask for. These shapes are the console's own, and are no promise.

use std::{collections::HashMap, str::FromStr};

use agtp_model::Failure;
use agtp_wire::body::query_pairs;
use serde_json::{Value, json};

use super::{agents, records};
use crate::{
    error::{internal, invalid},
    escalations,
    floor::missing,
    host::Host,
    rows,
};

const ESCALATIONS_SHOWN_MAX: usize = 200;

pub(super) struct Query(HashMap<String, String>);

impl Query {
    pub(super) fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let given = self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
        given
            .map(|value| {
                value.parse().map_err(|_| invalid(format!("{name} is malformed; check the link")))
            })
            .transpose()
    }

    pub(super) fn require<T: FromStr>(&self, name: &str) -> Result<T, Failure> {
        self.get(name)?.ok_or_else(|| missing(name))
    }
}

pub(super) fn read(host: &Host, path: &str, query: &str) -> Result<Value, Failure> {
    let query = Query(query_pairs(query).flatten().collect());
    match path {
        "/api/host" => Ok(json!({
            "server_id": host.server_id, "agent_id": host.agent_id,  "awake": host.registry.awake_count(), "replies": host.meter.reading(),
        })),
        "/api/agents" => agents::list(host, &query),
        "/api/agent" => agents::card(host, query.require("id")?),
        "/api/chain" => records::chain(host, &query),
        "/api/tree" => records::tree(host, &query.require::<String>("id")?),
        "/api/escalations" => waiting_escalations(host),
        _ => Err(Failure::new(404, "not-found", "the console has no such page; go to /")),
    }
}

fn waiting_escalations(host: &Host) -> Result<Value, Failure> {
    let (mut places, mut shown) = (host.store.scan(rows::PENDING, None), Vec::new());
    for place in places.by_ref().take(ESCALATIONS_SHOWN_MAX) {
        if let Some(row) = escalations::at_place(&host.store, &place.map_err(internal)?.0)? {
            let mut escalation = row.to_json();
            escalation["escalator"] = agents::name_of(host, row.escalator.agent)?.into();
            shown.push(escalation);
        }
    }
    Ok(json!({"escalations": shown, "has_more": places.next().is_some()}))
}
