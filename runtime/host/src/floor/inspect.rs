//! INSPECT: the auditor's reads of records, chains and lifecycle events.

use agtp_model::{AgentId, AuditId, Failure};
use agtp_storage::{Entry, Stream};
use agtp_wire::{header, signed::Jws};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    inspect_synthesis::{self, Viewer},
    missing,
    page::Cursor,
};
use crate::{error::internal, host::Host, pipeline::Reply, rows};

/// Each entry is about 2 KB, with its payload twice.
const ENTRIES_PER_PAGE_MAX: u64 = 1000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    target: Target,
    /// For `audit`: the record or event.
    #[schemars(with = "Option<String>")]
    audit_id: Option<AuditId>,
    /// For the other targets: the agent, unless the path names it.
    #[schemars(with = "Option<String>")]
    pub(super) agent_id: Option<AgentId>,
    /// The most entries in one page.
    #[schemars(range(min = 1))]
    limit: Option<u64>,
    /// For `chain`: the sequence number to begin at.
    #[schemars(range(min = 1))]
    from: Option<u64>,
    /// For `run`: the run. Without it, the caller's runs are listed.
    #[schemars(length(max = 256))]
    run_id: Option<String>,
    /// For `contract`: the contract.
    #[schemars(length(max = 256))]
    synthesis_id: Option<String>,
    /// For `rcns-attempt`: the value of RCNS-Attempt-Id.
    #[schemars(length(max = 256))]
    attempt_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Target {
    Audit,
    ChainHead,
    Lifecycle,
    Chain,
    Run,
    Contract,
    #[serde(rename = "rcns-attempt")]
    Attempt,
}

impl Input {
    pub(super) fn needs_agent(&self) -> bool {
        matches!(self.target, Target::ChainHead | Target::Lifecycle | Target::Chain)
    }
}

pub(super) fn reply(
    host: &Host,
    input: &Input,
    (agent, viewer): (Option<AgentId>, &Viewer),
    cursor: &Cursor,
) -> Result<Reply, Failure> {
    let limit = input.limit.map_or(ENTRIES_PER_PAGE_MAX, |limit| limit.min(ENTRIES_PER_PAGE_MAX));
    match (input.target, agent) {
        (Target::ChainHead, Some(agent)) => chain_head(host, agent),
        (Target::Chain, Some(agent)) => {
            chain(host, agent, cursor.parse()?.or(input.from).unwrap_or(1).max(1), limit)
        }
        (Target::Lifecycle, Some(agent)) => {
            lifecycle(host, agent, cursor.parse()?.unwrap_or(u64::MAX), limit)
        }
        (Target::Run, _) => match &input.run_id {
            Some(id) => inspect_synthesis::run(host, id, viewer),
            None => inspect_synthesis::runs(host, viewer, (limit as usize, cursor)),
        },
        (Target::Contract, _) => inspect_synthesis::contract(
            host,
            input.synthesis_id.as_ref().ok_or_else(|| missing("synthesis_id"))?,
            viewer,
        ),
        (Target::Attempt, _) => inspect_synthesis::attempt(
            host,
            input.attempt_id.as_ref().ok_or_else(|| missing("attempt_id"))?,
        ),
        _ => audit(host, input.audit_id.ok_or_else(|| missing("audit_id"))?),
    }
}

/// The payload of a stream's newest entry.
pub(super) fn newest(host: &Host, stream: Stream) -> Result<Option<Value>, Failure> {
    let head = host.store.head(stream).map_err(internal)?;
    head.map(|head| Ok(read(host, stream, head.sequence)?["payload"].take())).transpose()
}

fn audit(host: &Host, id: AuditId) -> Result<Reply, Failure> {
    let (_, entry) = host.store.find(&id.0).map_err(internal)?.ok_or_else(|| {
        Failure::new(
            404,
            "audit-record-not-found",
            "this host has no record or event with that Audit-ID; check it, and the host",
        )
    })?;
    present(&entry).map(Reply::result)
}

fn chain_head(host: &Host, agent: AgentId) -> Result<Reply, Failure> {
    let head = host.store.head(rows::records(agent)).map_err(internal)?;
    let head = head.ok_or_else(|| {
        Failure::new(
            404,
            "chain-head-not-found",
            "this agent has answered no request yet, so its chain is empty",
        )
    })?;
    Ok(Reply::result(
        json!({"agent_id": agent, "audit_id": AuditId(head.id), "sequence": head.sequence}),
    ))
}

/// Oldest first, from the sequence number `first`.
fn chain(host: &Host, agent: AgentId, first: u64, limit: u64) -> Result<Reply, Failure> {
    let stream = rows::records(agent);
    let length = length(host, stream)?;
    let last = first.saturating_add(limit - 1).min(length);
    let mut page = json!({"agent_id": agent});
    page["records"] =
        (first..=last).map(|sequence| read(host, stream, sequence)).collect::<Result<_, _>>()?;
    Ok(Reply::result(page).with(header::CONTINUATION_TOKEN, (last < length).then(|| last + 1)))
}

/// Newest first, from the sequence number `newest`.
fn lifecycle(host: &Host, agent: AgentId, newest: u64, limit: u64) -> Result<Reply, Failure> {
    let stream = rows::events(agent);
    let newest = newest.min(length(host, stream)?);
    let older = newest.saturating_sub(limit);
    let mut page = json!({"agent_id": agent});
    page["events"] = (older + 1..=newest)
        .rev()
        .map(|sequence| read(host, stream, sequence))
        .collect::<Result<_, _>>()?;
    Ok(Reply::result(page).with(header::CONTINUATION_TOKEN, (older > 0).then_some(older)))
}

fn length(host: &Host, stream: Stream) -> Result<u64, Failure> {
    Ok(host.store.head(stream).map_err(internal)?.map_or(0, |head| head.sequence))
}

/// An entry at or before its stream's head. The newest may not be durable yet, so this waits.
fn read(host: &Host, stream: Stream, sequence: u64) -> Result<Value, Failure> {
    let find = || host.store.entry(stream, sequence).map_err(internal);
    let mut found = find()?;
    if found.is_none() {
        host.store.barrier().wait().map_err(internal)?;
        found = find()?;
    }
    present(&found.ok_or_else(|| internal(format!("entry {sequence} of a stream is missing")))?.1)
}

fn present(entry: &Entry) -> Result<Value, Failure> {
    let jws = str::from_utf8(&entry.bytes).map_err(internal)?;
    let mut shown = json!({"format": "jws", "audit_id": AuditId(entry.id()), "jws": jws});
    shown["payload"] =
        Jws::parse(jws).and_then(|jws| jws.unverified_payload()).map_err(internal)?;
    Ok(shown)
}
