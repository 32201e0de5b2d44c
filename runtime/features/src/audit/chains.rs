//! One agent's two chains: its records, and its lifecycle events.

use agtp_core::{
    request::{Cursor, Reply},
    rows::{event_stream, record_stream},
    shard::{Log, entry_payload, show_entry},
};
use agtp_model::{AgentId, AuditId, Failure};
use agtp_wire::{
    header,
    log::{Facts, Filter},
};
use serde_json::json;

use super::Input;

/// How many events one page looks through for those that its time filters let pass.
const EVENTS_READ_MAX: usize = 4000;

pub(super) fn head(log: Log<'_>, agent: AgentId) -> Result<Reply, Failure> {
    let head = log.head(record_stream(agent))?;
    let head = head.ok_or_else(|| {
        Failure::new(
            404,
            agtp_model::Reason::ChainHeadNotFound,
            "this agent has answered no request yet, so its chain is empty",
        )
    })?;
    Ok(Reply::result(
        json!({"agent_id": agent, "audit_id": AuditId(head.id), "sequence": head.sequence}),
    ))
}

/// Oldest first.
pub(super) fn records(
    log: Log<'_>,
    agent: AgentId,
    input: &Input,
    cursor: &Cursor,
) -> Result<Reply, Failure> {
    let stream = record_stream(agent);
    let first = cursor.parse()?.or(input.from).unwrap_or(1).max(1);
    let length = log.length(stream)?;
    let last = first.saturating_add(input.limit() - 1).min(length);
    let mut page = json!({"agent_id": agent});
    page["records"] = (first..=last)
        .map(|sequence| show_entry(log.entry(stream, sequence)?))
        .collect::<Result<_, _>>()?;
    Ok(Reply::result(page)
        .with_header(header::CONTINUATION_TOKEN, (last < length).then(|| last + 1)))
}

/// Newest first. Clocks can step back, so each event's time is looked at.
pub(super) fn events(
    log: Log<'_>,
    agent: AgentId,
    filter: &Filter,
    input: &Input,
    cursor: &Cursor,
) -> Result<Reply, Failure> {
    let stream = event_stream(agent);
    let mut events = Vec::new();
    let mut next = cursor.parse()?.unwrap_or(u64::MAX).min(log.length(stream)?);
    for _ in 0..EVENTS_READ_MAX {
        if next == 0 || events.len() as u64 == input.limit() {
            break;
        }
        let found = log.entry(stream, next)?;
        if filter.is_empty() || filter.matches(&entry_payload::<Facts>(&found.1)?) {
            events.push(show_entry(found)?);
        }
        next -= 1;
    }
    let mut page = json!({"agent_id": agent});
    page["events"] = events.into();
    Ok(Reply::result(page).with_header(header::CONTINUATION_TOKEN, (next > 0).then_some(next)))
}
