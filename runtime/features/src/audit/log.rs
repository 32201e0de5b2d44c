//! The transparency log: its checkpoint, its proofs, and its entries in the order of commit.

use std::{sync::Arc, time::Duration};

use agtp_model::Failure;
use agtp_storage::Entry;
use agtp_wire::{
    header,
    log::{Facts, Filter, Kind},
};
use serde_json::{Value, json};

use super::Input;
use crate::{
    error::internal,
    floor::{missing, page::Cursor},
    history::{line, payload, proof},
    host::Host,
    pipeline::Reply,
    rows,
};

/// How many entries one page looks through for those that its filter lets pass.
const ENTRIES_READ_MAX: u64 = 16_384;
const PAGE_BYTES_MAX: usize = 2 * 1024 * 1024;
/// A follower costs nothing between looks, and waits five seconds in all.
const LOOKS_MAX: u32 = 50;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(100);

pub(super) fn checkpoint(host: &Host) -> Result<Reply, Failure> {
    let checkpoint = host.checkpoint()?;
    Ok(Reply::result(json!({
        "origin": checkpoint.origin(), "size": checkpoint.size(), "root": checkpoint.root(),
        "checkpoint": checkpoint, "key_rotations": host.keys().rotations,
    })))
}

pub(super) fn inclusion(host: &Host, position: u64, input: &Input) -> Result<Reply, Failure> {
    let size = input.size.unwrap_or_else(|| host.store.size());
    let proof = proof(host.tree(size)?.inclusion(position))?;
    Ok(Reply::result(
        json!({"audit_id": input.audit_id, "position": position, "size": size, "proof": proof}),
    ))
}

pub(super) fn consistency(host: &Host, input: &Input) -> Result<Reply, Failure> {
    let (from, size) = (
        input.from.ok_or_else(|| missing("from"))?,
        input.size.unwrap_or_else(|| host.store.size()),
    );
    Ok(Reply::result(
        json!({"from": from, "size": size, "proof": proof(host.tree(size)?.consistency(from))?}),
    ))
}

/// Entries that are picked out of a tree of a stated size come with their proofs.
pub(super) fn entries(host: &Host, input: &Input, cursor: &Cursor) -> Result<Reply, Failure> {
    let (filter, size) = (input.filter(), input.size.unwrap_or_else(|| host.store.size()));
    let (tree, mut next) = (host.tree(size)?, cursor.parse()?.or(input.from).unwrap_or(0));
    let (mut entries, mut bytes, mut archived) = (Vec::new(), 0, 0);
    for found in host.store.entries(next..size.min(next.saturating_add(ENTRIES_READ_MAX))) {
        let (position, entry) = found.map_err(internal)?;
        next = position + 1;
        archived += u64::from(entry.bytes().is_none() && is_on_a_chosen_chain(&filter, &entry));
        if passes(&filter, &entry)? {
            let line = if entry.bytes().is_some() { line(&entry)? } else { host.stand_in(&entry) };
            bytes += line.len();
            let mut shown = json!({"position": position, "entry": line});
            if input.size.is_some() && !filter.is_empty() {
                shown["proof"] = json!(proof(tree.inclusion(position))?);
            }
            entries.push(shown);
        }
        if entries.len() as u64 == input.limit() || bytes > PAGE_BYTES_MAX {
            break;
        }
    }
    let mut page = json!({"next": next, "size": size, "archived": archived});
    page["entries"] = Value::Array(entries);
    Ok(Reply::result(page).with(header::CONTINUATION_TOKEN, (next < size).then_some(next)))
}

/// The record of an INSPECT is no news, or followers would wake each other without end.
pub(super) async fn wait_for_news(
    host: &Arc<Host>,
    input: &Input,
    is_proven: bool,
) -> Result<(), Failure> {
    let first = input.from.unwrap_or(0);
    let mut seen = first;
    for _ in 0..LOOKS_MAX {
        let (filter, span) = (input.filter(), seen..host.store.size());
        seen = seen.max(span.end);
        let has_news = move |host: &Host| {
            for found in host.store.entries(span) {
                let (_, entry) = found.map_err(internal)?;
                if entry.bytes().is_some()
                    && passes(&filter, &entry)?
                    && payload::<Facts>(&entry)?.method.as_deref() != Some("INSPECT")
                {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        if seen - first >= input.limit() || host.work_slowly(is_proven, has_news).await? {
            break;
        }
        tokio::time::sleep(PAUSE_BETWEEN_LOOKS).await;
    }
    Ok(())
}

fn passes(filter: &Filter, entry: &Entry) -> Result<bool, Failure> {
    Ok(is_on_a_chosen_chain(filter, entry)
        && (filter.keeps_chains_whole()
            || (entry.bytes().is_some() && filter.matches(&payload(entry)?))))
}

/// An entry's stream tells its agent and its kind, so most filters need read no payload.
fn is_on_a_chosen_chain(filter: &Filter, entry: &Entry) -> bool {
    let owner = agtp_model::AgentId(entry.stream.owner);
    let kind = match entry.stream {
        stream if stream == rows::records(owner) => Kind::Record,
        stream if stream == rows::events(owner) => Kind::Event,
        _ => Kind::Rotation,
    };
    filter.agent_id.is_none_or(|agent| agent == owner)
        && filter.kind.is_none_or(|wanted| wanted == kind)
}

impl Input {
    pub(super) fn times(&self) -> Filter {
        let mut filter = Filter::default();
        (filter.since, filter.until) = (self.since, self.until);
        filter
    }

    pub(super) fn filter(&self) -> Filter {
        let mut filter = self.times();
        (filter.agent_id, filter.kind, filter.caller_agent_id) =
            (self.agent_id, self.kind, self.caller_agent_id);
        (filter.method, filter.status, filter.task) =
            (self.method.clone(), self.status, self.task.clone());
        filter
    }
}
