//! The live keys and values. A group of writes is durable once it is in the journal. It then waits
//! in memory, and only what is still current a while later is saved to the layers.

mod changes;
mod compaction;
mod database;
mod extent;
mod format_1;
mod gaps;
mod journal;
mod layers;
mod manifest;
mod opening;
mod reached;
mod saving;
mod table;

use std::{
    collections::BTreeMap,
    fs::File,
    ops::{Bound, Range},
    path::PathBuf,
    sync::{Arc, OnceLock, atomic::AtomicU64},
};

use bytes::Bytes;
pub(crate) use compaction::{Depth, ERASURE};
pub(crate) use database::scratch_folder;
pub(crate) use extent::Value;
pub(crate) use format_1::convert as convert_format_1;
pub(crate) use opening::Access;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::{
    gaps::{Gaps, after},
    journal::Journal,
    layers::Layers,
    manifest::Manifest,
    reached::Reached,
    table::BlockCache,
};
use crate::{Durability, Error, error::Result};

/// A scan that steps over this many removals remembers where they were.
const REMOVALS_WORTH_A_GAP: usize = 16;

/// The first byte of a key says what it holds. `M` is for the store's own few keys.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Space {
    Heads = b'H',
    Blocks = b'L',
    Values = b'V',
}

impl Space {
    pub(crate) fn key(self, rest: &[u8]) -> Vec<u8> {
        [&[self as u8], rest].concat()
    }
}

/// Keys with their new values; `None` removes.
pub(crate) type Writes = BTreeMap<Vec<u8>, Option<Bytes>>;

/// Its locks are taken in the order of its fields.
pub(crate) struct Live {
    folder: PathBuf,
    durability: Durability,
    /// Held through a whole compaction.
    compacting: Mutex<()>,
    journal: Mutex<Journal>,
    /// What is to be published next. Whoever changes the layers holds it.
    manifest: Mutex<Manifest>,
    /// Read before the layers, since a write leaves here only after it is there.
    unsaved: RwLock<Unsaved>,
    layers: RwLock<Layers>,
    cache: Arc<BlockCache>,
    /// Set once the store has opened for writing.
    reached: OnceLock<Reached>,
    /// The journal's files, if commits do not sync them.
    unsynced: Vec<File>,
    /// The `saved` of the manifest that is on disk.
    saved: AtomicU64,
    /// What `saved` must reach before the journal can turn again.
    due: AtomicU64,
    /// The system reports a failed sync only once, so a second try would seem to work.
    failure: OnceLock<Error>,
}

#[derive(Default)]
struct Unsaved {
    writes: BTreeMap<Vec<u8>, Write>,
    /// The serial number of the newest commit.
    committed: u64,
    /// No write of a later commit has moved to the layers.
    newest_moved: u64,
    gaps: Gaps,
}

#[derive(Clone)]
struct Write {
    value: Option<Bytes>,
    serial: u64,
}

impl Unsaved {
    fn add(&mut self, serial: u64, writes: Writes) {
        self.committed = serial;
        for (key, value) in writes {
            if value.is_some() {
                self.gaps.fill(&key);
            }
            self.writes.insert(key, Write { value, serial });
        }
    }
}

impl Live {
    pub(crate) fn find(&self, key: &[u8]) -> Result<Option<Value>> {
        let unsaved = self.unsaved.read().writes.get(key).map(|write| write.value.clone());
        unsaved.map_or_else(|| self.layers.read().get(key), |value| Ok(value.map(Value::from)))
    }

    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.find(key)?.map(Value::read).transpose()
    }

    pub(crate) fn get_decoded<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// The first key within `from` that begins with `prefix`, and its value.
    pub(crate) fn next(
        &self,
        prefix: &[u8],
        from: Bound<&[u8]>,
    ) -> Result<Option<(Vec<u8>, Value)>> {
        let mut at = match from {
            Bound::Included(key) => key.to_vec(),
            Bound::Excluded(key) => after(key),
            Bound::Unbounded => prefix.to_vec(),
        };
        let began = self.unsaved.read().committed;
        let mut emptied = Vec::<Range<Vec<u8>>>::new();
        let mut removals = 0;
        let found = loop {
            let unsaved = self.unsaved.read();
            at = unsaved.gaps.end_of(&at).cloned().unwrap_or(at);
            let waiting = unsaved.writes.range::<Vec<u8>, _>(&at..).next().map(|(key, write)| {
                (Bytes::copy_from_slice(key), write.value.clone().map(Value::from))
            });
            drop(unsaved);
            let saved = self.layers.read().next(&at)?;
            let first = waiting.into_iter().chain(saved).min_by(|a, b| a.0.cmp(&b.0));
            match first.filter(|(key, _)| key.starts_with(prefix)) {
                None => break None,
                Some((key, Some(value))) => break Some((key.into(), value)),
                Some((key, None)) => {
                    let start = emptied.pop_if(|last| last.end == at).map_or(at, |last| last.start);
                    at = after(&key);
                    emptied.push(start..at.clone());
                    removals += 1;
                }
            }
        };
        if removals >= REMOVALS_WORTH_A_GAP {
            self.remember_gaps(emptied, began);
        }
        Ok(found)
    }

    /// Makes all of the writes durable or none. Only the writer thread calls this.
    pub(crate) fn commit(&self, writes: Writes) -> Result<()> {
        let mut journal = self.journal.lock();
        let serial = journal.append(&writes, self.durability)?;
        if let Some(reached) = self.reached.get().filter(|_| self.durability == Durability::Synced)
        {
            reached.write(serial)?;
        }
        self.unsaved.write().add(serial, writes);
        Ok(())
    }

    /// A commit after `began` may have put a value behind the scan that found these empty.
    fn remember_gaps(&self, emptied: Vec<Range<Vec<u8>>>, began: u64) {
        let mut unsaved = self.unsaved.write();
        for range in emptied {
            let mut since = unsaved.writes.range::<Vec<u8>, _>(&range.start..&range.end);
            if unsaved.newest_moved <= began && since.all(|(_, write)| write.value.is_none()) {
                unsaved.gaps.add(range);
            }
        }
    }
}

pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    rmp_serde::to_vec(value).map_err(Error::damaged)
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(Error::damaged)
}
