//! A store as a series of chunks that owe nothing to its files.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Entry, Snapshot, TreeHash,
    error::Result,
    frozen::ITEM_BYTES,
    history::Packer,
    live::encode,
    replica::{self, Progress},
    shared::Shared,
};

pub(crate) const VERSION: u32 = 1;
const CHUNK_BYTES: usize = 4 * 1024 * 1024;

/// Each is MessagePack in a checksummed zstd frame.
#[derive(Serialize, Deserialize)]
pub(crate) enum Chunk {
    Begin { version: u32, entries_per_epoch: u64 },
    Values(Vec<(Bytes, Bytes)>),
    Entries(Vec<Entry>),
    End { values: u64, size: u64, root: TreeHash },
}

/// The chunks of a store as it was at one commit. The store goes on taking batches meanwhile.
pub struct Dump {
    shared: Arc<Shared>,
    size: u64,
    values: u64,
    first_entry: u64,
    progress: Option<Progress>,
    stage: Stage,
}

/// Which part of a store a chunk has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DumpPart {
    /// The dump's beginning, or values.
    State,
    /// Entries.
    Log,
    /// The dump's end.
    End,
}

enum Stage {
    Begin,
    Values,
    Entries(u64),
    Done,
}

impl Dump {
    pub(crate) fn begin(shared: Arc<Shared>) -> Result<Self> {
        let (size, progress) = {
            let _between_groups = shared.writing.lock();
            let progress = replica::progress_of(&shared.live)?;
            shared.frozen.begin()?;
            (shared.history.len(), progress)
        };
        Ok(Self { shared, size, values: 0, first_entry: 0, progress, stage: Stage::Begin })
    }

    /// Leaves out the entries that an earlier dump has. A loader needs that one's in their place.
    #[must_use]
    pub fn starting_at(mut self, first_entry: u64) -> Self {
        self.first_entry = first_entry;
        self
    }

    /// How many entries the log has, as of this dump.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// How much of a cluster's journal it has.
    pub fn progress(&self) -> Option<Progress> {
        self.progress
    }

    /// The next chunk, and what it has.
    pub fn next_part(&mut self) -> Result<Option<(DumpPart, Vec<u8>)>> {
        let Some(chunk) = self.next_chunk().inspect_err(|_| self.stage = Stage::Done)? else {
            return Ok(None);
        };
        let part = match chunk {
            Chunk::Begin { .. } | Chunk::Values(_) => DumpPart::State,
            Chunk::Entries(_) => DumpPart::Log,
            Chunk::End { .. } => DumpPart::End,
        };
        Ok(Some((part, Packer::new()?.compress(&encode(&chunk)?)?)))
    }

    /// Values come first, so that the writer need not keep old ones for long.
    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let Shared { history, live, frozen, .. } = &*self.shared;
        let mut bytes = 0;
        Ok(Some(match self.stage {
            Stage::Begin => {
                self.stage = Stage::Values;
                Chunk::Begin { version: VERSION, entries_per_epoch: history.entries_per_epoch() }
            }
            Stage::Values => {
                let mut values = Vec::new();
                while bytes < CHUNK_BYTES {
                    let Some((key, value)) = frozen.next(live)? else {
                        self.stage = Stage::Entries(self.first_entry);
                        break;
                    };
                    bytes += ITEM_BYTES + key.len() + value.len();
                    values.push((Bytes::from(key).slice(1..), value));
                }
                self.values += values.len() as u64;
                Chunk::Values(values)
            }
            Stage::Entries(first) if first < self.size => {
                let mut entries = Vec::new();
                for found in history.entries(first..self.size, live) {
                    let (_, entry) = found?;
                    bytes += ITEM_BYTES + entry.bytes().map_or(0, Bytes::len);
                    entries.push(entry);
                    if bytes >= CHUNK_BYTES {
                        break;
                    }
                }
                self.stage = Stage::Entries(first + entries.len() as u64);
                Chunk::Entries(entries)
            }
            Stage::Entries(_) => {
                self.stage = Stage::Done;
                let root = Snapshot::new(history, live, self.size)?.root()?;
                Chunk::End { values: self.values, size: self.size, root }
            }
            Stage::Done => return Ok(None),
        }))
    }
}

impl Iterator for Dump {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_part().map(|part| part.map(|(_, chunk)| chunk)).transpose()
    }
}

impl Drop for Dump {
    fn drop(&mut self) {
        self.shared.frozen.end();
    }
}
