//! Finds the entries of the log that pass a filter.

use std::ops::{ControlFlow, Range};

use agtp_model::{AgentId, Failure};
use agtp_storage::{Entry, Search, Searched};
use agtp_wire::log::{Facts, Filter};

use super::{
    history::{Log, entry_payload},
    labels::{response_label, search_for},
};
use crate::{error::StoreError, rows::kind_of};

/// How many entries one search looks through for those that its filter lets pass.
const ENTRIES_READ_MAX: u64 = 16_384;

/// A search of the log that can be taken up again.
pub struct LogSearch<'a> {
    log: Log<'a>,
    filter: &'a Filter,
    search: Search,
    /// The positions that are yet to be searched.
    pub rest: Range<u64>,
    /// How many archived records it has met that may pass the filter.
    pub archived: u64,
}

impl<'a> Log<'a> {
    /// A search of some positions, oldest first.
    pub fn search(self, filter: &'a Filter, span: Range<u64>) -> LogSearch<'a> {
        LogSearch { log: self, filter, search: search_for(filter), rest: span, archived: 0 }
    }
}

impl LogSearch<'_> {
    /// Has it begin at the end.
    #[must_use]
    pub fn newest_first(mut self) -> Self {
        self.search.is_newest_first = true;
        self
    }

    /// Has it pass over most records that do not have this `response_id`, and all that made no call.
    #[must_use]
    pub fn near_response(mut self, response_id: &str) -> Self {
        self.search.labels.insert(0, response_label(response_id));
        self
    }

    /// Gives `each` what passes, until that breaks or enough has been read for one request.
    pub fn read_page(
        &mut self,
        mut each: impl FnMut(u64, Entry) -> Result<ControlFlow<()>, Failure>,
    ) -> Result<(), Failure> {
        let Self { log, filter, search, rest, archived } = self;
        let whole = rest.clone();
        let mut pass = |span: Range<u64>| match search.is_newest_first {
            true => rest.end = span.start,
            false => rest.start = span.end,
        };
        let mut read = 0;
        for searched in log.store().search(search, whole.clone()) {
            let Searched { span, may_match } = searched.map_err(StoreError)?;
            let mut entries = match may_match {
                true => log.entries(span.clone()).collect::<Result<Vec<_>, _>>()?,
                false => Vec::new(),
            };
            // An archived entry is only an id, and costs little to pass.
            let is_light = may_match && entries.iter().all(|(_, entry)| entry.bytes().is_none());
            if search.is_newest_first {
                entries.reverse();
            }
            for (position, entry) in entries {
                pass(position..position + 1);
                let is_chosen = is_on_a_chosen_chain(filter, &entry);
                *archived += u64::from(is_chosen && entry.bytes().is_none());
                if is_chosen && passes(filter, &entry)? && each(position, entry)?.is_break() {
                    return Ok(());
                }
            }
            read += if is_light { 1 } else { span.end - span.start };
            pass(span);
            if read >= ENTRIES_READ_MAX {
                return Ok(());
            }
        }
        pass(whole);
        Ok(())
    }
}

fn passes(filter: &Filter, entry: &Entry) -> Result<bool, Failure> {
    Ok(filter.keeps_chains_whole()
        || (entry.bytes().is_some() && filter.matches(&entry_payload::<Facts>(entry)?)))
}

/// An entry's stream tells its agent and its kind, so some filters need read no payload.
fn is_on_a_chosen_chain(filter: &Filter, entry: &Entry) -> bool {
    filter.agent_id.is_none_or(|agent| agent == AgentId(entry.stream.owner))
        && filter.kind.is_none_or(|kind| kind == kind_of(entry.stream))
}
