//! Finds entries of sealed epochs, by id or by stream and sequence.
//!
//! Each epoch adds a sorted run, and equal runs merge, so a look-up asks few of them. The index
//! holds nothing of its own: a missing run is made again from its epochs.

use std::{fs, ops::Range, path::PathBuf, sync::Arc};

use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use super::{
    ENTRIES_PER_BLOCK,
    epoch::Epochs,
    identify,
    run::{Pointer, Run},
};
use crate::{Entry, EntryId, Stream, error::Result};

const RUNS_PER_MERGE: usize = 4;
/// Bounds the time for which one merge holds the archiver up.
const EPOCHS_PER_RUN_MAX: u64 = 4096;

pub(super) struct Index {
    folder: PathBuf,
    /// Oldest first.
    runs: RwLock<Vec<Arc<Run>>>,
    epochs_per_run_max: u64,
}

impl Index {
    pub(super) fn open(folder: PathBuf, epochs: &Epochs, sealed_epochs: u64) -> Result<Self> {
        fs::create_dir_all(&folder)?;
        let mut found = Vec::new();
        for file in fs::read_dir(&folder)? {
            let path = file?.path();
            let entries = |span: &Range<u64>| {
                (epochs.blocks(span.end).start - epochs.blocks(span.start).start)
                    * ENTRIES_PER_BLOCK
            };
            match Run::open(&path)? {
                Some(run)
                    if run.epochs.end <= sealed_epochs && run.len == 2 * entries(&run.epochs) =>
                {
                    found.push(run);
                }
                _ => fs::remove_file(path)?,
            }
        }
        // Widest first, so that what a merge had yet to remove is the part left over.
        found.sort_by_key(|run| (run.epochs.start, u64::MAX - run.epochs.end));
        let index = Self::of_runs(folder, Vec::new(), EPOCHS_PER_RUN_MAX);
        let mut covered = 0;
        for run in found {
            if run.epochs.start < covered {
                run.remove()?;
                continue;
            }
            index.rebuild(epochs, covered..run.epochs.start)?;
            covered = run.epochs.end;
            index.runs.write().push(Arc::new(run));
        }
        index.rebuild(epochs, covered..sealed_epochs)?;
        Ok(index)
    }

    pub(super) fn of_runs(folder: PathBuf, runs: Vec<Arc<Run>>, epochs_per_run_max: u64) -> Self {
        Self { folder, runs: runs.into(), epochs_per_run_max }
    }

    pub(super) fn runs(&self) -> Vec<Arc<Run>> {
        self.runs.read().clone()
    }

    pub(super) fn add(&self, epoch: u64, mut pointers: Vec<Pointer>) -> Result<()> {
        pointers.sort_unstable();
        let run = Run::write(&self.folder, epoch..epoch + 1, pointers.into_iter().map(Ok))?;
        self.runs.write().push(Arc::new(run));
        Ok(())
    }

    /// Adds to `positions` every position filed under `key`.
    pub(super) fn find(&self, key: u64, positions: &mut Vec<u64>) -> Result<()> {
        self.runs().iter().try_for_each(|run| run.find(key, positions))
    }

    /// Only the thread that adds runs may call this.
    pub(super) fn merge(&self) -> Result<()> {
        loop {
            let runs = self.runs();
            let should_merge = |parts: &_| should_merge(parts, self.epochs_per_run_max);
            let Some(first) = runs.windows(RUNS_PER_MERGE).position(should_merge) else {
                return Ok(());
            };
            let parts = &runs[first..first + RUNS_PER_MERGE];
            if !crate::files::has_room(&self.folder, parts.iter().map(|run| run.bytes()).sum()) {
                return Ok(());
            }
            let merged = Arc::new(Run::merge(&self.folder, parts)?);
            self.runs.write().splice(first..first + RUNS_PER_MERGE, [merged]);
            parts.iter().try_for_each(|run| run.remove())?;
        }
    }

    fn rebuild(&self, epochs: &Epochs, missing: Range<u64>) -> Result<()> {
        for epoch in missing {
            let mut all = Vec::new();
            for number in epochs.blocks(epoch) {
                let entries: Vec<_> =
                    epochs.read_block(number)?.into_iter().map(identify).collect();
                all.extend(pointers(number * ENTRIES_PER_BLOCK, &entries));
            }
            self.add(epoch, all)?;
            self.merge()?;
        }
        Ok(())
    }
}

fn should_merge(runs: &[Arc<Run>], epochs_per_run_max: u64) -> bool {
    let width = |run: &Run| run.epochs.end - run.epochs.start;
    runs.iter().all(|run| width(run) == width(&runs[0]) && width(run) < epochs_per_run_max)
}

/// Two pointers for each entry: one for each way of asking.
pub(super) fn pointers(first: u64, entries: &[(Entry, EntryId)]) -> impl Iterator<Item = Pointer> {
    entries.iter().zip(first..).flat_map(|((entry, id), position)| {
        [id_key(id), sequence_key(entry.stream, entry.sequence)]
            .map(|key| Pointer { key, position })
    })
}

pub(super) fn id_key(id: &EntryId) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|byte| id[byte]))
}

pub(super) fn sequence_key(stream: Stream, sequence: u64) -> u64 {
    let hash = Sha256::new().chain_update(stream.to_bytes()).chain_update(sequence.to_be_bytes());
    id_key(&hash.finalize().into())
}
