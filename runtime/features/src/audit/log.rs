//! The transparency log: its checkpoint, its proofs, and its entries in the order of commit.

use std::{ops::ControlFlow, time::Duration};

use agtp_core::{
    failures::missing,
    request::{Cursor, Reply, Viewer},
    shard::{Log, Shard, entry_line, entry_payload},
};
use agtp_model::Failure;
use agtp_wire::{
    header,
    log::{Checkpoint, Facts},
};
use serde_json::{Value, json};

use super::{Audit, Input, names::names_in};

const PAGE_BYTES_MAX: usize = 2 * 1024 * 1024;
/// A follower costs nothing between looks, and waits five seconds in all.
const LOOKS_MAX: u32 = 50;
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_millis(100);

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

impl Audit {
    pub(super) fn show_checkpoint(&self, checkpoint: &Checkpoint) -> Result<Reply, Failure> {
        Ok(Reply::result(json!({
            "origin": checkpoint.origin(), "size": checkpoint.size(), "root": checkpoint.root(),
            "checkpoint": checkpoint, "key_rotations": self.shard.keyring().rotations,
            "vkey": self.shard.log_identity().verifier_key(),
            "cosigned_checkpoint": self.witnesses.cosigned()?,
        })))
    }

    /// Entries that are picked out of a tree of a stated size come with their proofs.
    pub(super) fn entries(
        &self,
        input: &Input,
        viewer: &Viewer,
        cursor: &Cursor,
    ) -> Result<Reply, Failure> {
        let log = self.shard.log();
        let filter = input.filter(&self.node)?;
        let size = input.size.unwrap_or_else(|| log.size());
        let tree = log.tree(size)?;
        let resumed = cursor.parse()?;
        let mut search = match input.before {
            Some(before) => {
                let end = resumed.unwrap_or(before).min(size);
                log.search(&filter, input.from.unwrap_or(0).min(end)..end).newest_first()
            }
            None => {
                let from = resumed.or(input.from).unwrap_or(0);
                log.search(&filter, from..size.max(from))
            }
        };
        let mut entries = Vec::new();
        let mut to_name = Vec::new();
        let mut bytes = 0;
        search.read_page(|position, entry| {
            let line = match entry.bytes() {
                Some(_) => entry_line(&entry)?,
                None => log.archive_marker(&entry),
            };
            bytes += line.len();
            let mut shown = json!({"position": position, "entry": line});
            if input.size.is_some() && !filter.is_empty() {
                shown["proof"] = json!(tree.inclusion(position)?);
            }
            entries.push(shown);
            to_name.extend(input.names.then_some(entry));
            let is_full = entries.len() as u64 == input.limit() || bytes > PAGE_BYTES_MAX;
            Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let next = if input.before.is_some() { search.rest.end } else { search.rest.start };
        let mut page = json!({"next": next, "size": size, "archived": search.archived});
        page["entries"] = Value::Array(entries);
        if input.names {
            page["names"] = json!(names_in(&self.shard, &to_name, |id| viewer.may_name(id))?);
        }
        let token = (!search.rest.is_empty()).then_some(next);
        Ok(Reply::result(page).with_header(header::CONTINUATION_TOKEN, token))
    }

    /// The record of an INSPECT is no news, or followers would wake each other without end.
    pub(super) async fn wait_for_news(
        &self,
        input: &Input,
        is_proven: bool,
    ) -> Result<(), Failure> {
        let first = input.from.unwrap_or(0);
        let mut seen = first;
        for _ in 0..LOOKS_MAX {
            let filter = input.filter(&self.node)?;
            let span = seen..self.shard.log().size();
            seen = seen.max(span.end);
            let has_news = move |shard: &Shard| {
                let mut is_news = false;
                shard.log().search(&filter, span).read_page(|_, entry| {
                    is_news = entry.bytes().is_some()
                        && entry_payload::<Facts>(&entry)?.method.as_deref() != Some("INSPECT");
                    Ok(if is_news { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
                })?;
                Ok(is_news)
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
