//! The live keys and values. A group of writes is durable once it is in the journal. It then waits
//! in memory, and only what is still current a while later is saved to sled.

mod database;
mod journal;

use std::{
    collections::BTreeMap,
    ops::Bound,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard, RwLock};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::{
    database::Database,
    journal::{Journal, Mark},
};
use crate::{Durability, Error, error::Result};

/// The journal's mark. Every database that we made has it, so one which sled reset is noticed.
const BIRTHMARK: &[u8] = b"Mborn";
/// Two serial numbers: up to the first the journal need not go back, and up to the second it must go on.
const SAVED: &[u8] = b"Msaved";
/// sled holds its readers up while it applies a batch, so ours are small.
const KEYS_PER_SAVE: usize = 256;
const BYTES_PER_SAVE: usize = 1024 * 1024;
/// With this many in memory, the journal turns early.
const KEYS_WAITING_MAX: usize = 32_768;
/// A scan steps over each removal that waits, so few may.
const REMOVALS_WAITING_MAX: usize = 128;

/// The first byte of a key says what it holds. `M` is for the store's own few keys.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Space {
    Heads = b'H',
    Blocks = b'L',
    Pieces = b'P',
    Values = b'V',
}

impl Space {
    pub(crate) fn key(self, rest: &[u8]) -> Vec<u8> {
        [&[self as u8], rest].concat()
    }
}

/// Keys with their new values; `None` removes.
pub(crate) type Writes = BTreeMap<Vec<u8>, Option<Bytes>>;

pub(crate) struct Live {
    folder: PathBuf,
    database: Database,
    /// Read before the database, since a write leaves here only after it is there.
    unsaved: RwLock<BTreeMap<Vec<u8>, Unsaved>>,
    /// With the keys that have been removed since removals were last saved.
    journal: Mutex<(Journal, Vec<Vec<u8>>)>,
    /// Held from choosing writes until they are in the database, so that none overtakes another.
    /// It has the newest serial number that the database vouches for.
    saving: Mutex<u64>,
    /// The journal's files, if commits do not sync them. The database must never be ahead of those.
    unsynced: Vec<std::fs::File>,
    durability: Durability,
    committed: AtomicU64,
    saved: AtomicU64,
    /// What `saved` must reach before the journal can turn again.
    due: AtomicU64,
}

#[derive(Clone)]
struct Unsaved {
    value: Option<Bytes>,
    serial: u64,
}

impl Live {
    pub(crate) fn create(path: &Path) -> Result<()> {
        let mark = Bytes::copy_from_slice(&rand::random::<Mark>());
        Database::create(path)?.apply(&Writes::from([(BIRTHMARK.to_vec(), Some(mark))]))?;
        Journal::create(path)?;
        crate::files::sync(path)
    }

    pub(crate) fn open(
        path: &Path,
        durability: Durability,
        entries_per_epoch: u64,
    ) -> Result<Self> {
        let database = Database::open(path)?;
        let mark = database.get(BIRTHMARK)?.and_then(|mark| Mark::try_from(&mark[..]).ok());
        let mark = mark.ok_or_else(|| Error::damaged("its live database reads as empty"))?;
        let (saved, reached) = database.get(SAVED)?.map_or(Ok((0, 0)), |saved| decode(&saved))?;
        let mut unsaved = BTreeMap::new();
        let journal =
            Journal::open(path, mark, entries_per_epoch, (saved, reached), |serial, writes| {
                unsaved.extend(
                    writes.into_iter().map(|(key, value)| (key, Unsaved { value, serial })),
                );
            })?;
        let removed = unsaved
            .iter()
            .filter(|(_, write)| write.value.is_none())
            .map(|(key, _)| key.clone())
            .collect();
        Ok(Self {
            folder: path.to_owned(),
            database,
            unsaved: unsaved.into(),
            saving: Mutex::new(reached),
            unsynced: if durability == Durability::Synced {
                Vec::new()
            } else {
                journal.handles()?.into()
            },
            durability,
            committed: journal.serial.into(),
            saved: saved.into(),
            due: saved.into(),
            journal: Mutex::new((journal, removed)),
        })
    }

    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let unsaved = self.unsaved.read().get(key).map(|write| write.value.clone());
        unsaved.map_or_else(|| self.database.get(key), Ok)
    }

    pub(crate) fn get_decoded<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// The first key within `from` that begins with `prefix`, and its value.
    pub(crate) fn next(
        &self,
        prefix: &[u8],
        from: Bound<&[u8]>,
    ) -> Result<Option<(Vec<u8>, Bytes)>> {
        let mut from = from.map(<[u8]>::to_vec);
        loop {
            let bound = from.as_ref().map(Vec::as_slice);
            let unsaved = self
                .unsaved
                .read()
                .range::<[u8], _>((bound, Bound::Unbounded))
                .next()
                .map(|(key, _)| key.clone());
            let first = unsaved.into_iter().chain(self.database.next_key(bound)?).min();
            let Some(key) = first.filter(|key| key.starts_with(prefix)) else { return Ok(None) };
            match self.get(&key)? {
                Some(value) => return Ok(Some((key, value))),
                None => from = Bound::Excluded(key),
            }
        }
    }

    /// Makes all of the writes durable or none. Only the writer thread calls this.
    pub(crate) fn commit(&self, writes: Writes) -> Result<()> {
        let (journal, removed) = &mut *self.journal.lock();
        let serial = journal.append(&writes, self.durability)?;
        self.committed.store(serial, SeqCst);
        removed
            .extend(writes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key.clone()));
        self.unsaved
            .write()
            .extend(writes.into_iter().map(|(key, value)| (key, Unsaved { value, serial })));
        Ok(())
    }

    /// The writer's work between two groups. Returns whether there is a new pass to [`save`](Self::save).
    /// A pass is saved only when its file is wanted, since by then most of it is out of date.
    pub(crate) fn tidy(&self) -> Result<bool> {
        let (journal, removed) = &mut *self.journal.lock();
        if removed.len() >= REMOVALS_WAITING_MAX {
            for keys in std::mem::take(removed).chunks(KEYS_PER_SAVE) {
                self.save_some(|unsaved| {
                    let removal = |key: &Vec<u8>| {
                        Some((
                            key.clone(),
                            unsaved.get(key).filter(|write| write.value.is_none())?.clone(),
                        ))
                    };
                    keys.iter().filter_map(removal).collect()
                })?;
            }
        }
        if !journal.is_full() && self.unsaved.read().len() < KEYS_WAITING_MAX {
            return Ok(false);
        }
        let is_news = self.due.swap(journal.earlier_pass(), SeqCst) < journal.earlier_pass();
        if journal.is_overfull() {
            self.save()?;
        }
        if self.saved.load(SeqCst) >= journal.earlier_pass() {
            journal.turn()?;
        }
        Ok(is_news)
    }

    /// Frees the journal's earlier file. A key that has been written since needs no saving, since
    /// the later file has it. Any crash in here is mended by the journal, which is still whole.
    ///
    /// It also notes how far the journal has come, so that a lost end cannot pass for a torn write.
    pub(crate) fn save(&self) -> Result<()> {
        let (due, mut from) = (self.due.load(SeqCst), Some(Bound::Unbounded));

        while self.saved.load(SeqCst) < due
            && let Some(bound) = from.take()
        {
            self.save_some(|unsaved| {
                let (mut chosen, mut bytes) = (Vec::new(), 0);
                for (key, write) in unsaved
                    .range::<Vec<u8>, _>((bound, Bound::Unbounded))
                    .filter(|(_, write)| write.serial <= due)
                {
                    if chosen.len() == KEYS_PER_SAVE || bytes >= BYTES_PER_SAVE {
                        from = Some(Bound::Included(key.clone()));
                        break;
                    }
                    bytes += write.value.as_ref().map_or(0, Bytes::len);
                    chosen.push((key.clone(), write.clone()));
                }
                chosen
            })?;
        }
        let mut reached = self.saving.lock();
        let (saved, committed) = (self.saved.load(SeqCst), self.committed.load(SeqCst));
        if saved < due || (*reached < committed && crate::files::has_room(&self.folder, 0)) {
            self.apply(&Writes::from([(
                SAVED.to_vec(),
                Some(encode(&(saved.max(due), committed))?.into()),
            )]))?;
            self.saved.fetch_max(due, SeqCst);
            *reached = committed;
        }
        Ok(())
    }

    fn apply(&self, writes: &Writes) -> Result<()> {
        self.unsynced.iter().try_for_each(std::fs::File::sync_data)?;
        self.database.apply(writes)
    }

    fn save_some(
        &self,
        choose: impl FnOnce(&BTreeMap<Vec<u8>, Unsaved>) -> Vec<(Vec<u8>, Unsaved)>,
    ) -> Result<()> {
        let saving = self.saving.lock();
        let chosen = choose(&self.unsaved.read());
        self.apply(
            &chosen.iter().map(|(key, write)| (key.clone(), write.value.clone())).collect(),
        )?;
        let mut unsaved = self.unsaved.write();
        for (key, write) in chosen {
            if unsaved.get(&key).is_some_and(|now| now.serial == write.serial) {
                unsaved.remove(&key);
            }
        }
        MutexGuard::unlock_fair(saving);
        Ok(())
    }
}

pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    rmp_serde::to_vec(value).map_err(Error::damaged)
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(Error::damaged)
}
