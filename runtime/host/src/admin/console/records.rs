//! Records for the console, along a chain or down `prior_actions`. Each is verified as it is read.

use agtp_core::{
    failures::internal,
    rows::record_stream,
    shard::{entry_line, entry_payload, show_entry},
};
use agtp_features::runs;
use agtp_model::{AgentId, AuditId, Failure};
use agtp_storage::Entry;
use agtp_wire::{
    log::{Checkpoint, Facts},
    signed::SignedEntry,
};
use serde_json::{Value, json};

use super::{Admin, agents::name_of, api::Query};

const RECORDS_PER_PAGE: usize = 50;
const NODES_MAX: usize = 300;
const DEPTH_MAX: usize = 32;

/// Newest first.
pub(crate) fn chain(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let agent = query.agent(admin)?;
    let name = &agent.profile.name;
    let stream = record_stream(agent.id());
    let length = admin.shard.log().length(stream)?;
    let newest = query.get("from")?.unwrap_or(length).min(length);
    let found = (1..=newest)
        .rev()
        .take(RECORDS_PER_PAGE)
        .map(|sequence| admin.shard.log().entry(stream, sequence));
    let mut found = found.collect::<Result<Vec<_>, _>>()?;
    let checkpoint = admin.shard.log().checkpoint()?;
    let older = newest - found.len() as u64;
    let asked = found.len();
    found.retain(|(_, entry)| entry.bytes().is_some());
    let archived = asked - found.len();
    let records = found
        .into_iter()
        .map(|found| checked(admin, found, &checkpoint))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(
        json!({"name": name, "length": length, "records": records, "older": older, "archived": archived, "log_size": checkpoint.size()}),
    )
}

/// The record with an Audit-ID, or the last of a run, and below it all that it builds on.
pub(crate) fn tree(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let id = &query.require::<String>("id")?;
    let of_run = || {
        let unknown = || {
            Failure::new(
                404,
                "not-found",
                "this is no Audit-ID, and no run that has ended; check it",
            )
        };
        runs::last_record(admin.shard.rows(), id)?.ok_or_else(unknown)
    };
    let root = id.parse().or_else(|_| of_run())?;
    admin.shard.barrier().wait().map_err(internal)?;
    node(admin, query, root, &admin.shard.log().checkpoint()?, 0, &mut { NODES_MAX })
}

fn node(
    admin: &Admin,
    query: &Query,
    id: AuditId,
    checkpoint: &Checkpoint,
    depth: usize,
    room: &mut usize,
) -> Result<Value, Failure> {
    let Some(found) = admin.shard.log().find(id)?.filter(|(_, entry)| entry.bytes().is_some())
    else {
        return Ok(json!({"audit_id": id}));
    };
    let facts = entry_payload::<Facts>(&found.1)?;
    let is_visible = |id: AgentId| {
        admin
            .shard
            .view()
            .agent(id)
            .is_ok_and(|agent| agent.is_some_and(|agent| query.may_see(&agent)))
    };
    if query.tenant().is_some()
        && ![facts.agent_id].into_iter().chain(facts.caller_agent_id).any(is_visible)
    {
        return Ok(json!({"audit_id": id}));
    }
    let mut children = Vec::new();
    for prior in &facts.prior_actions {
        if depth < DEPTH_MAX && *room > 0 {
            *room -= 1;
            children.push(node(admin, query, prior.audit_id, checkpoint, depth + 1, room)?);
        }
    }
    let mut shown = checked(admin, found, checkpoint)?;
    shown["left_out"] = (facts.prior_actions.len() - children.len()).into();
    shown["children"] = children.into();
    Ok(shown)
}

fn checked(
    admin: &Admin,
    (position, entry): (u64, Entry),
    checkpoint: &Checkpoint,
) -> Result<Value, Failure> {
    let facts: Facts = entry_payload(&entry)?;
    let previous = match entry.sequence {
        0 | 1 => AuditId::default(),
        sequence => AuditId(admin.shard.log().entry(entry.stream, sequence - 1)?.1.id()),
    };
    let proof = admin.shard.log().tree(checkpoint.size())?.inclusion(position).unwrap_or_default();
    let checks = json!({
        "signature": SignedEntry::parse(&entry_line(&entry)?).is_ok_and(|signed| signed.check(&admin.shard.keyring().all).is_ok()),
        "link": facts.previous_audit_id == Some(previous) && facts.sequence == Some(entry.sequence),
        "log": checkpoint.includes((position, AuditId(entry.id())), &proof),
    });
    let mut shown = show_entry((position, entry))?;
    shown["checks"] = checks;
    shown["agent"] = name_of(admin, facts.agent_id)?.into();
    shown["caller"] =
        facts.caller_agent_id.map_or(Ok(None), |caller| name_of(admin, caller))?.into();
    Ok(shown)
}
