//! One agent's two chains: its records, and its lifecycle events.

use agtp_model::{AgentId, AuditId, Failure};
use agtp_wire::{header, log::Facts};
use serde_json::json;

use super::Input;
use crate::{
    error::internal,
    floor::page::Cursor,
    history::{payload, present},
    host::Host,
    pipeline::Reply,
    rows,
};

/// How many events one page looks through for those that its time filters let pass.
const EVENTS_READ_MAX: usize = 4000;

pub(super) fn head(host: &Host, agent: AgentId) -> Result<Reply, Failure> {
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

/// Oldest first.
pub(super) fn records(
    host: &Host,
    agent: AgentId,
    input: &Input,
    cursor: &Cursor,
) -> Result<Reply, Failure> {
    let (stream, first) =
        (rows::records(agent), cursor.parse()?.or(input.from).unwrap_or(1).max(1));
    let length = host.length(stream)?;
    let last = first.saturating_add(input.limit() - 1).min(length);
    let mut page = json!({"agent_id": agent});
    page["records"] = (first..=last)
        .map(|sequence| present(host.link(stream, sequence)?))
        .collect::<Result<_, _>>()?;
    Ok(Reply::result(page).with(header::CONTINUATION_TOKEN, (last < length).then(|| last + 1)))
}

/// Newest first. Clocks can step back, so each event's time is looked at.
pub(super) fn events(
    host: &Host,
    agent: AgentId,
    input: &Input,
    cursor: &Cursor,
) -> Result<Reply, Failure> {
    let (stream, mut events) = (rows::events(agent), Vec::new());
    let (filter, mut next) =
        (input.times(), cursor.parse()?.unwrap_or(u64::MAX).min(host.length(stream)?));
    for _ in 0..EVENTS_READ_MAX {
        if next == 0 || events.len() as u64 == input.limit() {
            break;
        }
        let found = host.link(stream, next)?;
        if filter.is_empty() || filter.matches(&payload::<Facts>(&found.1)?) {
            events.push(present(found)?);
        }
        next -= 1;
    }
    let mut page = json!({"agent_id": agent});
    page["events"] = events.into();
    Ok(Reply::result(page).with(header::CONTINUATION_TOKEN, (next > 0).then_some(next)))
}
