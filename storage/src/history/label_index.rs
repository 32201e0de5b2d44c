//! Finds the blocks of sealed epochs that have some labels.
//!
//! It holds nothing of its own, and may lag: epochs that it lacks are read instead. Its runs are like
//! those of the other index, but point at blocks.

use std::{
    collections::BTreeSet,
    fs,
    ops::{Range, RangeInclusive},
    path::PathBuf,
    sync::Arc,
};

use super::{
    epoch::Epochs,
    index::Index,
    run::{Pointer, Run},
};
use crate::{
    error::Result,
    files,
    labels::{Labeller, Labels, Search},
};

/// A search reads a pointer for each block of a run that has one of its labels.
const ENTRIES_PER_RUN_MAX: u64 = 4 * 1024 * 1024;

/// The key of each block with an entry that could not be read.
const INCOMPLETE: u64 = 0;
/// Plus an epoch's earliest or latest time, the key of its first block.
const EARLIEST: u64 = 1 << 32;
const LATEST: u64 = 2 << 32;
/// The key of each epoch's first block. It sorts last, so a file that was cut short lacks it.
const END: u64 = u64::MAX;

pub(super) struct LabelIndex {
    index: Index,
    pub(super) labeller: Labeller,
}

impl LabelIndex {
    /// Keeps the whole runs that follow one another from the first epoch on, and removes all else.
    pub(super) fn open(
        folder: PathBuf,
        labeller: Labeller,
        (epochs, sealed_epochs): (&Epochs, u64),
        entries_per_epoch: u64,
    ) -> Result<Self> {
        fs::create_dir_all(&folder)?;
        let mut found = Vec::new();
        for file in fs::read_dir(&folder)? {
            let path = file?.path();
            let is_whole = |run: &Run| {
                let end = Pointer { key: END, position: epochs.blocks(run.epochs.end - 1).start };
                run.epochs.end <= sealed_epochs && run.last().is_ok_and(|last| last == Some(end))
            };
            match Run::open(&path)?.filter(is_whole) {
                Some(run) => found.push(run),
                None => files::remove(&path)?,
            }
        }
        found.sort_by_key(|run| (run.epochs.start, u64::MAX - run.epochs.end));
        let mut runs = Vec::<Arc<Run>>::new();
        for run in found {
            match run.epochs.start == runs.last().map_or(0, |last| last.epochs.end) {
                true => runs.push(Arc::new(run)),
                false => run.remove()?,
            }
        }
        let index = Index::of_runs(folder, runs, ENTRIES_PER_RUN_MAX / entries_per_epoch);
        Ok(Self { index, labeller })
    }

    /// Oldest first, with no gap.
    pub(super) fn runs(&self) -> Vec<Arc<Run>> {
        self.index.runs()
    }

    pub(super) fn next_epoch(&self) -> u64 {
        self.runs().last().map_or(0, |run| run.epochs.end)
    }

    /// Only one thread may call this. `before_each_block` can stop it.
    pub(super) fn add_next_epoch(
        &self,
        epochs: &Epochs,
        mut before_each_block: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let epoch = self.next_epoch();
        let first = epochs.blocks(epoch).start;
        let mut pointers = vec![Pointer { key: END, position: first }];
        let mut of_epoch = Labels::default();
        for block in epochs.blocks(epoch) {
            before_each_block()?;
            let entries = epochs.read_block(block);
            let labels = Labels::of(entries.as_deref().unwrap_or_default(), self.labeller);
            // A search then meets the damage, and reports it.
            let incomplete = (labels.is_incomplete || entries.is_err()).then_some(INCOMPLETE);
            let keys = labels.all.iter().map(|label| label.0).chain(incomplete);
            pointers.extend(keys.map(|key| Pointer { key, position: block }));
            let times = labels.times.into_iter().flat_map(<[u32; 2]>::from);
            times.for_each(|time| of_epoch.add_time(time));
        }
        let (earliest, latest) = of_epoch.times.unwrap_or((0, u32::MAX));
        let keys = [EARLIEST + u64::from(earliest), LATEST + u64::from(latest)];
        pointers.extend(keys.map(|key| Pointer { key, position: first }));
        self.index.add(epoch, pointers)?;
        self.index.merge()
    }
}

/// Those of a run's `blocks` that may have what is searched for, in order.
pub(super) fn find_blocks(
    run: &Run,
    search: &Search,
    blocks: Range<u64>,
    blocks_per_epoch: u64,
) -> Result<Vec<u64>> {
    let with_key = |key| {
        run.between(Pointer { key, position: blocks.start }, Pointer { key, position: blocks.end })
    };
    let epochs_with = |base: u64, times: RangeInclusive<u32>| -> Result<BTreeSet<u64>> {
        let first = Pointer { key: base + u64::from(*times.start()), position: 0 };
        let end = Pointer { key: base + u64::from(*times.end()), position: u64::MAX };
        Ok(run.between(first, end)?.into_iter().map(|block| block / blocks_per_epoch).collect())
    };
    let mut found = None::<Vec<u64>>;
    for label in &search.labels {
        match &mut found {
            None => found = Some(with_key(label.0)?),
            Some(found) if found.is_empty() => break,
            Some(found) => {
                let others = with_key(label.0)?;
                found.retain(|block| others.binary_search(block).is_ok());
            }
        }
    }
    let mut found = found.unwrap_or_else(|| blocks.clone().collect());
    let in_time = &epochs_with(LATEST, *search.times.start()..=u32::MAX)?
        & &epochs_with(EARLIEST, 0..=*search.times.end())?;
    found.retain(|block| in_time.contains(&(block / blocks_per_epoch)));
    found.extend(with_key(INCOMPLETE)?);
    found.sort_unstable();
    found.dedup();
    Ok(found)
}
