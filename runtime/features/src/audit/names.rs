//! The names of the agents that entries mention, since an entry has only their ids.

use std::collections::{BTreeMap, BTreeSet};

use agtp_core::shard::{Shard, try_payload};
use agtp_model::{AgentId, Failure};
use agtp_storage::Entry;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mentions {
    caller_agent_id: Option<AgentId>,
    target_agent_id: Option<AgentId>,
    subject_agent_id: Option<AgentId>,
    tenant_id: Option<AgentId>,
    via_agent_ids: Vec<AgentId>,
    delegation_agent_ids: Vec<AgentId>,
    authorized_by: String,
}

/// The present names of those that this host knows, and that `may_name` allows.
pub fn names_in<'a>(
    shard: &Shard,
    entries: impl IntoIterator<Item = &'a Entry>,
    may_name: impl Fn(AgentId) -> bool,
) -> Result<BTreeMap<AgentId, String>, Failure> {
    let mut ids = BTreeSet::new();
    for entry in entries {
        let all: Mentions = try_payload(entry).unwrap_or_default();
        let single =
            [all.caller_agent_id, all.target_agent_id, all.subject_agent_id, all.tenant_id];
        ids.insert(AgentId(entry.stream.owner));
        ids.extend(single.into_iter().flatten());
        ids.extend(
            all.authorized_by.strip_prefix("agent:").and_then(|id| id.parse::<AgentId>().ok()),
        );
        ids.extend(all.via_agent_ids.into_iter().chain(all.delegation_agent_ids));
    }
    let mut names = BTreeMap::new();
    for id in ids.into_iter().filter(|id| may_name(*id)) {
        names.extend(shard.view().caller(id)?.map(|agent| (id, agent.shown_name())));
    }
    Ok(names)
}
