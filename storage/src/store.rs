//! The store as its users see it.

use std::{
    io,
    ops::Bound,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use serde::Deserialize;

use crate::{
    Batch, Commit, Dump, Entry, EntryId, Error, Head, Snapshot, Statistics, Stream, archiver,
    dump::Frozen,
    error::Result,
    folder::Folder,
    history::History,
    live::{Live, Space},
    queue::Queue,
    writer,
};

/// What a durable batch survives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Durability {
    /// A loss of power.
    #[default]
    Synced,
    /// The death of the process, but not of the machine.
    Process,
}

/// How to open a store.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What a durable batch survives.
    pub durability: Durability,
    /// How many entries make an epoch. A store keeps the value that it was created with.
    pub entries_per_epoch: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { durability: Durability::default(), entries_per_epoch: 16_384 }
    }
}

/// An append-only log and a key-value map that change together.
pub struct Store {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

pub(crate) struct Shared {
    pub(crate) live: Live,
    pub(crate) history: History,
    pub(crate) queue: Mutex<Queue>,
    pub(crate) work: Condvar,
    /// Held while the values and the log are not as of the same batch.
    pub(crate) writing: Mutex<()>,
    pub(crate) frozen: Frozen,
    pub(crate) statistics: Mutex<Statistics>,
    /// Settles when the store closes or fails.
    ended: Commit,
    /// Last, so that the lock outlives the database.
    _folder: Folder,
}

impl Store {
    /// Opens the store in a folder, or creates one if the folder holds no part of any.
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        let folder = Folder::lock(path)?;
        let (live, entries_per_epoch) = folder.open(options)?;
        let (history, heads) = History::recover(&folder, &live, entries_per_epoch)?;
        let queue = Mutex::new(Queue::new(history.len(), heads));
        let (work, writing, frozen, statistics, ended) = Default::default();
        let shared = Arc::new(Shared {
            live,
            history,
            queue,
            work,
            writing,
            frozen,
            statistics,
            ended,
            _folder: folder,
        });
        let store = Self { shared, threads: Mutex::default() };
        let [(archiver, epochs), (saver, passes)] = [(); 2].map(|()| mpsc::sync_channel(1));
        store.spawn("store-writer", move |shared| writer::run(shared, &[archiver, saver]))?;
        store.spawn("store-archiver", move |shared| archiver::run(shared, &epochs))?;
        store.spawn("store-saver", move |shared| writer::save(shared, &passes))?;
        Ok(store)
    }

    /// Whether a store was ever created in the folder.
    pub fn exists(path: &Path) -> bool {
        Folder::holds_store(path)
    }

    /// Whether some process has the store open.
    pub fn is_in_use(path: &Path) -> bool {
        Folder::is_locked(path)
    }

    /// Gives the batch its place in the order, without waiting for the disk.
    ///
    /// [`get`](Self::get), [`scan`](Self::scan) and [`head`](Self::head) see it at once. Its
    /// entries can be read once it is durable.
    pub fn commit(&self, batch: Batch) -> Result<Commit> {
        batch.check_keys()?;
        self.shared.commit(batch)
    }

    /// A commit that is durable once every batch so far is. It causes no sync of its own.
    pub fn barrier(&self) -> Commit {
        self.shared.queue.lock().newest().unwrap_or_else(|| {
            let settled = Commit::default();
            settled.settle(Ok(()));
            settled
        })
    }

    /// The value of a key.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let key = Space::Values.key(key);
        let waiting = self.shared.queue.lock().get(&key);
        waiting.map_or_else(|| self.shared.live.get(&key), Ok)
    }

    /// The keys that begin with `prefix` and come after `after`, in order, with their values.
    /// It is no snapshot: each step sees the batches committed before it.
    pub fn scan(
        &self,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Bytes)>> + use<'_> {
        let mut from = match after.filter(|after| *after >= prefix) {
            Some(after) => Bound::Excluded(Space::Values.key(after)),
            None => Bound::Included(Space::Values.key(prefix)),
        };
        let prefix = Space::Values.key(prefix);
        std::iter::from_fn(move || self.next_value(&prefix, &mut from).transpose())
    }

    /// The newest entry of a stream.
    pub fn head(&self, stream: Stream) -> Result<Option<Head>> {
        self.shared.queue.lock().head(stream, &self.shared.live)
    }

    /// The durable entry with this id, and its position in the log, from 0.
    pub fn find(&self, id: &EntryId) -> Result<Option<(u64, Entry)>> {
        self.shared.history.find(id, &self.shared.live)
    }

    /// The durable entry with this number in a stream, and its position in the log.
    pub fn entry(&self, stream: Stream, sequence: u64) -> Result<Option<(u64, Entry)>> {
        self.shared.history.entry(stream, sequence, &self.shared.live)
    }

    /// How many entries are durable.
    pub fn size(&self) -> u64 {
        self.shared.history.len()
    }

    /// The durable entries among these positions, in order, each with its position.
    pub fn entries(
        &self,
        span: std::ops::Range<u64>,
    ) -> impl Iterator<Item = Result<(u64, Entry)>> + use<'_> {
        self.shared.history.entries(span.start..span.end.min(self.size()), &self.shared.live)
    }

    /// The Merkle tree over the first `size` entries, which must be durable.
    pub fn snapshot(&self, size: u64) -> Result<Snapshot<'_>> {
        Snapshot::new(&self.shared.history, &self.shared.live, size)
    }

    /// Begins a copy of the store, as of its newest durable batch.
    pub fn dump(&self) -> Result<Dump> {
        Dump::begin(Arc::clone(&self.shared))
    }

    /// What its writer has done.
    pub fn statistics(&self) -> Statistics {
        *self.shared.statistics.lock()
    }

    pub(crate) fn is_sealing(&self) -> bool {
        self.shared.history.can_seal() && self.is_open()
    }

    /// Waits until the store fails or is closed. A failed store refuses every batch.
    pub async fn ended(&self) -> Result<()> {
        self.shared.ended.durable().await
    }

    /// Whether the store still takes batches.
    pub fn is_open(&self) -> bool {
        !self.shared.queue.lock().is_closed()
    }

    /// Writes what is waiting, and takes no more.
    pub fn close(&self) -> Result<()> {
        self.shared.queue.lock().close();
        self.shared.work.notify_one();
        for thread in self.threads.lock().drain(..) {
            // The threads catch their own panics.
            let _ = thread.join();
        }
        self.shared.ended.settle(Ok(()));
        self.shared.ended.wait()
    }

    fn next_value(
        &self,
        prefix: &[u8],
        from: &mut Bound<Vec<u8>>,
    ) -> Result<Option<(Vec<u8>, Bytes)>> {
        loop {
            // The queue comes first: a write leaves it only after it is in the database.
            let bound = from.as_ref().map(Vec::as_slice);
            let waiting = self.shared.queue.lock().next(bound);
            let waiting = waiting.filter(|(key, _)| key.starts_with(prefix));
            let applied =
                self.shared.live.next(prefix, bound)?.map(|(key, value)| (key, Some(value)));
            let first = waiting.into_iter().chain(applied).min_by(|a, b| a.0.cmp(&b.0));
            let Some((key, value)) = first else { return Ok(None) };
            let found = value.map(|value| (key[1..].to_vec(), value));
            *from = Bound::Excluded(key);
            if found.is_some() {
                return Ok(found);
            }
        }
    }

    fn spawn(
        &self,
        name: &str,
        run: impl FnOnce(&Shared) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let shared = Arc::clone(&self.shared);
        let thread =
            thread::Builder::new().name(name.to_owned()).spawn(move || {
                match catch_unwind(AssertUnwindSafe(|| run(&shared))) {
                    Ok(Ok(()) | Err(Error::Closed)) => {}
                    Ok(Err(error)) => shared.fail(error),
                    Err(_) => shared.fail(io::Error::other("a storage thread panicked").into()),
                }
            })?;
        self.threads.lock().push(thread);
        Ok(())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Whoever cares for the outcome has called `close`.
        let _ = self.close();
    }
}

impl Shared {
    pub(crate) fn commit(&self, batch: Batch) -> Result<Commit> {
        let mut queue = self.queue.lock();
        let (commit, has_enough) = (queue.push(batch, &self.live)?, queue.has_enough());
        drop(queue);
        if has_enough {
            self.work.notify_one();
        }
        Ok(commit)
    }

    fn fail(&self, error: Error) {
        self.queue.lock().fail(&error);
        self.work.notify_one();
        self.ended.settle(Err(error));
    }
}
