//! A search by labels, through the index as far as that reaches, and then through the blocks.

use std::{ops::Range, sync::Arc};

use super::{ENTRIES_PER_BLOCK, History, label_index::find_blocks, run::Run};
use crate::{
    error::Result,
    labels::{Labels, Search},
    live::Live,
};

/// Some neighbouring positions that a search has come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Searched {
    /// The positions.
    pub span: Range<u64>,
    /// Whether any may be wanted. If not, it only shows that the search has had to read them.
    pub may_match: bool,
}

enum Part {
    Indexed(Arc<Run>, Range<u64>),
    Unindexed(u64),
}

impl History {
    pub(crate) fn search<'a>(
        &'a self,
        search: &'a Search,
        span: Range<u64>,
        live: &'a Live,
    ) -> impl Iterator<Item = Result<Searched>> + use<'a> {
        let blocks = match span.is_empty() {
            true => 0..0,
            false => span.start / ENTRIES_PER_BLOCK..span.end.div_ceil(ENTRIES_PER_BLOCK),
        };
        let runs = self.labels.as_ref().map(|labels| labels.runs()).unwrap_or_default();
        let first_block = |epoch| self.epochs.blocks(epoch).start;
        let unindexed = first_block(runs.last().map_or(0, |run| run.epochs.end)).max(blocks.start);
        let indexed = Vec::from_iter(runs.into_iter().filter_map(|run| {
            let start = first_block(run.epochs.start).max(blocks.start);
            let end = first_block(run.epochs.end).min(blocks.end);
            (start < end).then_some(Part::Indexed(run, start..end))
        }));
        let mut parts = indexed.into_iter().chain((unindexed..blocks.end).map(Part::Unindexed));
        let in_order = std::iter::from_fn(move || match search.is_newest_first {
            true => parts.next_back(),
            false => parts.next(),
        });
        in_order.flat_map(move |part| match self.search_part(search, part, live) {
            Ok(blocks) => Vec::from_iter(blocks.into_iter().map(|(block, may_match)| {
                let start = (block * ENTRIES_PER_BLOCK).max(span.start);
                let end = ((block + 1) * ENTRIES_PER_BLOCK).min(span.end);
                Ok(Searched { span: start..end, may_match })
            })),
            Err(cause) => vec![Err(cause)],
        })
    }

    fn search_part(&self, search: &Search, part: Part, live: &Live) -> Result<Vec<(u64, bool)>> {
        match part {
            Part::Indexed(run, blocks) => {
                let mut found = find_blocks(&run, search, blocks, self.epochs.blocks(0).end)?;
                if search.is_newest_first {
                    found.reverse();
                }
                Ok(found.into_iter().map(|block| (block, true)).collect())
            }
            Part::Unindexed(block) => Ok(vec![(block, self.may_have(search, block, live)?)]),
        }
    }

    /// Every search passes the tail, so the labels of its whole blocks are cached.
    fn may_have(&self, search: &Search, block: u64, live: &Live) -> Result<bool> {
        let is_selective = !search.labels.is_empty() || search.times != Search::default().times;
        let Some(index) = self.labels.as_ref().filter(|_| is_selective) else { return Ok(true) };
        if let Some(labels) = self.block_labels.get(&block) {
            return Ok(labels.may_have(search));
        }
        let entries = self.blocks.get(&block).map_or_else(|| self.read_block(block, live), Ok)?;
        let labels = Arc::new(Labels::of(&entries, index.labeller));
        if entries.len() as u64 == ENTRIES_PER_BLOCK && !labels.is_incomplete {
            self.block_labels.insert(block, Arc::clone(&labels));
        }
        Ok(labels.may_have(search))
    }
}
