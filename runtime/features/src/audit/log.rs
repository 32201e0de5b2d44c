//! The transparency log: its checkpoint, its proofs, and its entries in the order of commit.

use std::time::Duration;

use agtp_core::{
    failures::missing,
    request::{Cursor, Reply},
    rows::{event_stream, record_stream},
    shard::{Log, Shard, entry_line, entry_payload},
};
use agtp_model::Failure;
use agtp_storage::Entry;
use agtp_wire::{
    header,
    log::{Facts, Filter, Kind},
};
use serde_json::{Value, json};

use super::{Audit, Input};

/// How many entries one page looks through for those that its filter lets pass.
const ENTRIES_READ_MAX: u64 = 16_384;
const PAGE_BYTES_MAX: usize = 2 * 1024 * 1024;
/// A follower costs nothing between looks, and waits five seconds in all.
const LOOKS_MAX: u32 = 50;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(100);

pub(super) fn checkpoint(shard: &Shard) -> Result<Reply, Failure> {
    let checkpoint = shard.log().checkpoint()?;
    Ok(Reply::result(json!({
        "origin": checkpoint.origin(), "size": checkpoint.size(), "root": checkpoint.root(),
        "checkpoint": checkpoint, "key_rotations": shard.keyring().rotations,
    })))
}

pub(super) fn inclusion(log: Log<'_>, position: u64, input: &Input) -> Result<Reply, Failure> {
    let size = input.size.unwrap_or_else(|| log.size());
    let proof = log.tree(size)?.inclusion(position)?;
    Ok(Reply::result(
        json!({"audit_id": input.audit_id, "position": position, "size": size, "proof": proof}),
    ))
}

pub(super) fn consistency(log: Log<'_>, input: &Input) -> Result<Reply, Failure> {
    let from = input.from.ok_or_else(|| missing("from"))?;
    let size = input.size.unwrap_or_else(|| log.size());
    Ok(Reply::result(
        json!({"from": from, "size": size, "proof": log.tree(size)?.consistency(from)?}),
    ))
}

/// Entries that are picked out of a tree of a stated size come with their proofs.
pub(super) fn entries(log: Log<'_>, input: &Input, cursor: &Cursor) -> Result<Reply, Failure> {
    let filter = input.filter();
    let size = input.size.unwrap_or_else(|| log.size());
    let tree = log.tree(size)?;
    let mut next = cursor.parse()?.or(input.from).unwrap_or(0);
    let mut entries = Vec::new();
    let mut bytes = 0;
    let mut archived = 0;
    for found in log.entries(next..size.min(next.saturating_add(ENTRIES_READ_MAX))) {
        let (position, entry) = found?;
        next = position + 1;
        archived += u64::from(entry.bytes().is_none() && is_on_a_chosen_chain(&filter, &entry));
        if passes(&filter, &entry)? {
            let line = if entry.bytes().is_some() {
                entry_line(&entry)?
            } else {
                log.archive_marker(&entry)
            };
            bytes += line.len();
            let mut shown = json!({"position": position, "entry": line});
            if input.size.is_some() && !filter.is_empty() {
                shown["proof"] = json!(tree.inclusion(position)?);
            }
            entries.push(shown);
        }
        if entries.len() as u64 == input.limit() || bytes > PAGE_BYTES_MAX {
            break;
        }
    }
    let mut page = json!({"next": next, "size": size, "archived": archived});
    page["entries"] = Value::Array(entries);
    Ok(Reply::result(page).with_header(header::CONTINUATION_TOKEN, (next < size).then_some(next)))
}

impl Audit {
    /// The record of an INSPECT is no news, or followers would wake each other without end.
    pub(super) async fn wait_for_news(
        &self,
        input: &Input,
        is_proven: bool,
    ) -> Result<(), Failure> {
        let first = input.from.unwrap_or(0);
        let mut seen = first;
        for _ in 0..LOOKS_MAX {
            let filter = input.filter();
            let span = seen..self.shard.log().size();
            seen = seen.max(span.end);
            let has_news = move |shard: &Shard| {
                for found in shard.log().entries(span) {
                    let (_, entry) = found?;
                    if entry.bytes().is_some()
                        && passes(&filter, &entry)?
                        && entry_payload::<Facts>(&entry)?.method.as_deref() != Some("INSPECT")
                    {
                        return Ok(true);
                    }
                }
                Ok(false)
            };
            if seen - first >= input.limit()
                || self.node.run_blocking(is_proven, &self.shard, has_news).await?
            {
                break;
            }
            self.shard.clock().sleep(PAUSE_BETWEEN_LOOKS).await;
        }
        Ok(())
    }
}

fn passes(filter: &Filter, entry: &Entry) -> Result<bool, Failure> {
    Ok(is_on_a_chosen_chain(filter, entry)
        && (filter.keeps_chains_whole()
            || (entry.bytes().is_some() && filter.matches(&entry_payload(entry)?))))
}

/// An entry's stream tells its agent and its kind, so most filters need read no payload.
fn is_on_a_chosen_chain(filter: &Filter, entry: &Entry) -> bool {
    let owner = agtp_model::AgentId(entry.stream.owner);
    let kind = match entry.stream {
        stream if stream == record_stream(owner) => Kind::Record,
        stream if stream == event_stream(owner) => Kind::Event,
        _ => Kind::Rotation,
    };
    filter.agent_id.is_none_or(|agent| agent == owner)
        && filter.kind.is_none_or(|wanted| wanted == kind)
}

impl Input {
    pub(super) fn times(&self) -> Filter {
        let mut filter = Filter::default();
        filter.since = self.since;
        filter.until = self.until;
        filter
    }

    pub(super) fn filter(&self) -> Filter {
        let mut filter = self.times();
        filter.agent_id = self.agent_id;
        filter.kind = self.kind;
        filter.caller_agent_id = self.caller_agent_id;
        filter.method = self.method.clone();
        filter.status = self.status_as().unwrap_or_default();
        filter.task = self.task.clone();
        filter
    }
}
