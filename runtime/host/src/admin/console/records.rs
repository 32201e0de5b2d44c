//! Entries for the console: along a chain, or one with its links and all that it builds on. Each is
//! verified as it is read.

use agtp_core::{
    failures::internal,
    rows::{kind_of, record_stream},
    shard::{entry_line, try_payload},
};
use agtp_features::{
    audit::{Related, names_in, resolve},
    runs,
};
use agtp_model::{AgentId, AuditId, Failure};
use agtp_storage::Entry;
use agtp_wire::{
    log::{Checkpoint, Facts},
    signed::SignedEntry,
};
use serde_json::{Value, json};

use super::{Admin, Query, exact_json};

pub(super) const ENTRIES_PER_PAGE: usize = 50;
const NODES_MAX: usize = 300;
const DEPTH_MAX: usize = 32;

/// An entry and its position.
type Found = (u64, Entry);

/// Newest first.
pub(super) fn chain(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let agent = query.agent(admin)?;
    let stream = record_stream(agent.id());
    let length = admin.shard.log().length(stream)?;
    let newest = query.get("from")?.unwrap_or(length).min(length);
    let found = (1..=newest)
        .rev()
        .take(ENTRIES_PER_PAGE)
        .map(|sequence| admin.shard.log().entry(stream, sequence));
    let found = found.collect::<Result<Vec<_>, _>>()?;
    let checkpoint = checkpoint(admin)?;
    let whole = found.iter().filter(|(_, entry)| entry.bytes().is_some());
    let records =
        whole.map(|found| checked(admin, found, &checkpoint)).collect::<Result<Vec<_>, _>>()?;
    Ok(json!({
        "name": agent.profile.name, "length": length, "log_size": checkpoint.size(),
        "older": newest - found.len() as u64, "archived": found.len() - records.len(),
        "records": records,
    }))
}

/// The entry that an id names, its neighbours and causes, and below it all that it builds on.
pub(super) fn one(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let checkpoint = checkpoint(admin)?;
    let log = admin.shard.log();
    let may_read = |entry: &Entry| query.may_read(entry);
    let id = query.require::<String>("id")?;
    let mut found = resolve(log, &id, &may_read)?;
    // A run's last record has the whole tree below it.
    if let Some(run_id) = run_ending_in(&found.1, &id)
        && let Some(last) = runs::last_record(admin.shard.rows(), &run_id)?
    {
        found = log.find(last)?.filter(|(_, entry)| may_read(entry)).unwrap_or(found);
    }
    let Entry { stream, sequence, .. } = found.1;
    let length = log.length(stream)?;
    let neighbour = |sequence: u64| -> Result<Option<Value>, Failure> {
        let found = (1..=length).contains(&sequence).then(|| log.entry(stream, sequence));
        let entry = found.transpose()?.map(|(_, entry)| entry).filter(may_read);
        entry.map(|entry| show(admin, &entry)).transpose()
    };
    let show_all = |list: &[Found]| {
        list.iter().map(|(_, entry)| show(admin, entry)).collect::<Result<Vec<_>, _>>()
    };
    let related = Related::of(log, &found, &may_read)?;
    Ok(json!({
        "previous": neighbour(sequence.saturating_sub(1))?,
        "next": neighbour(sequence + 1)?,
        "causes": show_all(&related.causes)?,
        "approvals": show_all(&related.approvals)?,
        "task_approvals": show_all(&related.task_approvals)?,
        "setups": show_all(&related.setups)?,
        "root": node(admin, query, &found, &checkpoint, 0, &mut { NODES_MAX })?,
    }))
}

/// The id of an entry's run, if it is or ends with `end`.
pub(super) fn run_ending_in(entry: &Entry, end: &str) -> Option<String> {
    try_payload::<Facts>(entry)?.run_ids().find(|id| id.ends_with(end)).cloned()
}

fn node(
    admin: &Admin,
    query: &Query,
    found: &Found,
    checkpoint: &Checkpoint,
    depth: usize,
    room: &mut usize,
) -> Result<Value, Failure> {
    let priors = try_payload::<Facts>(&found.1).map(|it| it.prior_actions).unwrap_or_default();
    let mut children = Vec::new();
    for prior in &priors {
        if depth == DEPTH_MAX || *room == 0 {
            break;
        }
        *room -= 1;
        let child = admin.shard.log().find(prior.audit_id)?;
        children.push(match child.filter(|(_, entry)| query.may_read(entry)) {
            Some(child) => node(admin, query, &child, checkpoint, depth + 1, room)?,
            None => json!({"audit_id": prior.audit_id}),
        });
    }
    let mut shown = checked(admin, found, checkpoint)?;
    shown["text"] = exact_json(&shown["payload"]);
    shown["left_out"] = (priors.len() - children.len()).into();
    shown["children"] = children.into();
    Ok(shown)
}

/// One that covers all that has been committed.
pub(super) fn checkpoint(admin: &Admin) -> Result<Checkpoint, Failure> {
    admin.shard.barrier().wait().map_err(internal)?;
    admin.shard.log().checkpoint()
}

/// An entry that is archived, or too damaged to read, has no payload.
pub(super) fn show(admin: &Admin, entry: &Entry) -> Result<Value, Failure> {
    let payload = try_payload::<Facts>(entry).and_then(|_| try_payload::<Value>(entry));
    Ok(json!({
        "audit_id": AuditId(entry.id()),
        "agent_id": AgentId(entry.stream.owner),
        "kind": kind_of(entry.stream),
        "sequence": entry.sequence,
        "is_archived": entry.bytes().is_none(),
        "payload": payload,
        "names": names_in(&admin.shard, [entry], |_| true)?,
    }))
}

pub(super) fn checked(
    admin: &Admin,
    (position, entry): &Found,
    checkpoint: &Checkpoint,
) -> Result<Value, Failure> {
    let mut shown = show(admin, entry)?;
    let Ok(line) = entry_line(entry) else { return Ok(shown) };
    let log = admin.shard.log();
    let previous = match entry.sequence {
        0 | 1 => AuditId::default(),
        sequence => AuditId(log.entry(entry.stream, sequence - 1)?.1.id()),
    };
    let is_linked = |facts: Facts| {
        facts.previous_audit_id == Some(previous) && facts.sequence == Some(entry.sequence)
    };
    let is_signed = |signed: SignedEntry| signed.check(&admin.shard.keyring().all).is_ok();
    let proof = log.tree(checkpoint.size())?.inclusion(*position).unwrap_or_default();
    shown["checks"] = json!({
        "signature": SignedEntry::parse(&line).is_ok_and(is_signed),
        "link": try_payload(entry).is_some_and(is_linked),
        "log": checkpoint.includes((*position, AuditId(entry.id())), &proof),
    });
    Ok(shown)
}
