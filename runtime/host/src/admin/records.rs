//! Records for the console, each checked afresh: along a chain, or down `prior_actions`.

use agtp_model::{AgentId, AuditId, Failure};
use agtp_storage::Entry;
use agtp_wire::{
    log::{Checkpoint, Facts},
    signed::SignedEntry,
};
use serde_json::{Value, json};

use super::{agents::name_of, api::Query};
use crate::{
    error::internal,
    history,
    host::Host,
    rows::{self, Expiring, RunSummary},
};

const RECORDS_PER_PAGE: usize = 50;
const NODES_MAX: usize = 300;
const DEPTH_MAX: usize = 32;

/// Newest first.
pub(super) fn chain(host: &Host, query: &Query) -> Result<Value, Failure> {
    let agent: AgentId = query.require("id")?;
    let (name, stream) =
        (host.directory.view().known(agent)?.profile.name.clone(), rows::records(agent));
    let length = host.length(stream)?;
    let newest = query.get("from")?.unwrap_or(length).min(length);
    let found =
        (1..=newest).rev().take(RECORDS_PER_PAGE).map(|sequence| host.link(stream, sequence));
    let (mut found, checkpoint) = (found.collect::<Result<Vec<_>, _>>()?, host.checkpoint()?);
    let (older, asked) = (newest - found.len() as u64, found.len());
    found.retain(|(_, entry)| entry.bytes().is_some());
    let archived = asked - found.len();
    let records = found
        .into_iter()
        .map(|found| checked(host, found, &checkpoint))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(
        json!({"name": name, "length": length, "records": records, "older": older, "archived": archived, "log_size": checkpoint.size()}),
    )
}

/// The record with an Audit-ID, or the last of a run, and below it all that it builds on.
pub(super) fn tree(host: &Host, id: &str) -> Result<Value, Failure> {
    let of_run = || {
        let run: Option<Expiring<RunSummary>> =
            rows::get(&host.store, &rows::run(id)).map_err(internal)?;
        let unknown = || {
            Failure::new(
                404,
                "not-found",
                "this is no Audit-ID, and no run that has ended; check it",
            )
        };
        run.and_then(|run| Some(run.value.end?.1)).ok_or_else(unknown)
    };
    let root = id.parse().or_else(|_| of_run())?;
    host.store.barrier().wait().map_err(internal)?;
    node(host, root, &host.checkpoint()?, (0, &mut { NODES_MAX }))
}

fn node(
    host: &Host,
    id: AuditId,
    checkpoint: &Checkpoint,
    (depth, room): (usize, &mut usize),
) -> Result<Value, Failure> {
    let Some(found) =
        host.store.find(&id.0).map_err(internal)?.filter(|(_, entry)| entry.bytes().is_some())
    else {
        return Ok(json!({"audit_id": id}));
    };
    let (facts, mut children) = (history::payload::<Facts>(&found.1)?, Vec::new());
    for prior in &facts.prior_actions {
        if depth < DEPTH_MAX && *room > 0 {
            *room -= 1;
            children.push(node(host, prior.audit_id, checkpoint, (depth + 1, room))?);
        }
    }
    let mut shown = checked(host, found, checkpoint)?;
    (shown["left_out"], shown["children"]) =
        ((facts.prior_actions.len() - children.len()).into(), children.into());
    Ok(shown)
}

fn checked(
    host: &Host,
    (position, entry): (u64, Entry),
    checkpoint: &Checkpoint,
) -> Result<Value, Failure> {
    let facts: Facts = history::payload(&entry)?;
    let previous = match entry.sequence {
        0 | 1 => AuditId::default(),
        sequence => AuditId(host.link(entry.stream, sequence - 1)?.1.id()),
    };
    let proof =
        history::proof(host.tree(checkpoint.size())?.inclusion(position)).unwrap_or_default();
    let checks = json!({
        "signature": SignedEntry::parse(&history::line(&entry)?).is_ok_and(|signed| signed.check(&host.keys().all).is_ok()),
        "link": facts.previous_audit_id == Some(previous) && facts.sequence == Some(entry.sequence),
        "log": checkpoint.includes((position, AuditId(entry.id())), &proof),
    });
    let mut shown = history::present((position, entry))?;
    (shown["checks"], shown["agent"]) = (checks, name_of(host, facts.agent_id)?.into());
    shown["caller"] =
        facts.caller_agent_id.map_or(Ok(None), |caller| name_of(host, caller))?.into();
    Ok(shown)
}
