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
use parking_lot::Mutex;

use crate::{
    Batch, Commit, Dump, Entry, EntryId, Error, Head, Options, Search, Searched, Snapshot,
    StateSize, Statistics, Stream, archiver, compactor,
    error::Result,
    folder::Folder,
    indexer,
    live::{Depth, Space, Value},
    replica::{self, Journal, Progress},
    shared::Shared,
    startup, writer,
};

/// An append-only log and a key-value map that change together.
pub struct Store {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Store {
    /// Opens the store in a folder, or creates one if the folder holds no part of any.
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        let folder = Folder::lock(path)?;
        let (live, history, heads) = startup::open(&folder, options)?;
        let shared = Arc::new(Shared::new(folder, live, history, heads)?);
        let store = Self { shared, threads: Mutex::default() };
        let (archiver, epochs) = mpsc::sync_channel(1);
        let (saver, passes) = mpsc::sync_channel(1);
        let (compactor, writer) = mpsc::sync_channel(1);
        let others = [archiver, saver, compactor];
        store.spawn("store-writer", move |shared| writer::run(shared, &others))?;
        store.spawn("store-compactor", move |shared| compactor::run(shared, &writer))?;
        let (indexer, sealed) = mpsc::sync_channel(1);
        store.spawn("store-archiver", move |shared| archiver::run(shared, &epochs, &indexer))?;
        store.spawn("store-indexer", move |shared| indexer::run(shared, &sealed))?;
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

    /// Gives the batch its place in the order. It waits for the disk only while 16 MiB of earlier
    /// batches are waiting already, and then until the writer has taken those.
    ///
    /// [`get`](Self::get), [`scan`](Self::scan) and [`head`](Self::head) see it at once. Its
    /// entries can be read once it is durable.
    pub fn commit(&self, batch: Batch) -> Result<Commit> {
        batch.check_keys()?;
        self.shared.replica.check_may_write()?;
        self.shared.commit(batch)
    }

    /// A commit that is durable once every batch so far is. It causes no sync of its own. On a
    /// cluster's leader, it also fails unless the store still leads after this call.
    pub fn barrier(&self) -> Commit {
        let settled = |outcome| {
            let commit = Commit::default();
            commit.settle(outcome);
            commit
        };
        if self.shared.replica.is_leader() {
            return self
                .shared
                .commit(Batch::default())
                .unwrap_or_else(|cause| settled(Err(cause)));
        }
        self.shared.queue.lock().newest().unwrap_or_else(|| settled(Ok(())))
    }

    /// How much of a cluster's journal it has durably. `None` if it is in no cluster.
    pub fn progress(&self) -> Result<Option<Progress>> {
        replica::progress_of(&self.shared.live)
    }

    /// Puts it into a cluster at some point of that one's journal, or with `None` takes it out.
    pub fn set_progress(&self, progress: Option<Progress>) -> Result<()> {
        self.shared.commit(self.shared.replica.set_progress(progress)?)?.wait()
    }

    /// Applies the next group of its cluster's journal.
    pub fn apply(&self, group: &[u8]) -> Result<Commit> {
        self.shared.commit(replica::batch_of(group)?)
    }

    /// Has it take batches, and put them in this journal first, until it closes. It must have all that the
    /// journal does. `stamp` is this leader's own.
    pub fn lead(&self, journal: Box<dyn Journal>, stamp: i64) -> Result<()> {
        self.barrier().wait()?;
        let progress = self.progress()?.ok_or(Error::InACluster)?;
        self.shared.replica.lead(journal, Progress { stamp, ..progress })
    }

    /// On a leader: fails all that is waiting, and takes no more.
    pub fn depose(&self, cause: String) {
        if self.shared.replica.is_leader() {
            self.shared.fail(Error::Deposed(cause));
        }
    }

    /// Removes the store in a folder, and leaves any other files.
    pub fn remove(path: &Path) -> Result<()> {
        Folder::lock(path)?.remove_store()
    }

    /// The value of a key.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.find_value(key)?.map(Value::read).transpose()
    }

    /// The length of a key's value, which is not read.
    pub fn value_bytes(&self, key: &[u8]) -> Result<Option<usize>> {
        Ok(self.find_value(key)?.map(|value| value.len()))
    }

    /// The keys that begin with `prefix` and come after `after`, in order, with their values.
    /// It is no snapshot: each step sees the batches committed before it.
    pub fn scan(
        &self,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Bytes)>> + use<'_> {
        let read = |(key, value): (_, Value)| Ok((key, value.read()?));
        self.scan_values(prefix, after).map(move |found| found.and_then(read))
    }

    /// Like [`scan`](Self::scan), but with each value's length in place of the value.
    pub fn scan_keys(
        &self,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, usize)>> + use<'_> {
        self.scan_values(prefix, after).map(|found| found.map(|(key, value)| (key, value.len())))
    }

    /// The newest entry of a stream.
    pub fn head(&self, stream: Stream) -> Result<Option<Head>> {
        self.shared.queue.lock().head(stream, &self.shared.live)
    }

    /// The durable entry with this id, and its position in the log, from 0.
    pub fn find(&self, id: &EntryId) -> Result<Option<(u64, Entry)>> {
        self.shared.history.find(id, &self.shared.live)
    }

    /// Up to `most` of the durable entries whose ids lie between these two. It reads a pointer for
    /// each that does, so keep them close.
    pub fn find_between(&self, ids: [&EntryId; 2], most: usize) -> Result<Vec<(u64, Entry)>> {
        self.shared.history.find_between(ids, most, &self.shared.live)
    }

    /// Where among these positions the durable entries with some labels may be. It leaves none out.
    pub fn search<'a>(
        &'a self,
        search: &'a Search,
        span: std::ops::Range<u64>,
    ) -> impl Iterator<Item = Result<Searched>> + use<'a> {
        self.shared.history.search(search, span.start..span.end.min(self.size()), &self.shared.live)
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

    /// Rewrites the state, so that no file holds anything that was replaced or removed before this
    /// call. Commits go on meanwhile.
    pub fn compact(&self) -> Result<()> {
        self.barrier().wait()?;
        self.shared.compact(Depth::Whole).inspect_err(|error| {
            if !matches!(error, Error::Closed | Error::NoRoomToCompact(_)) {
                self.shared.fail(error.clone());
            }
        })
    }

    /// How large its state is, but for the last few seconds' writes.
    pub fn state_size(&self) -> StateSize {
        self.shared.live.size()
    }

    /// What its writer has done.
    pub fn statistics(&self) -> Statistics {
        let history = &self.shared.history;
        let unindexed_entries = history.unlabelled_epochs() * history.entries_per_epoch();
        Statistics { unindexed_entries, ..*self.shared.statistics.lock() }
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
        self.shared.announce_end();
        for thread in self.threads.lock().drain(..) {
            // The threads catch their own panics.
            let _ = thread.join();
        }
        self.shared.ended.settle(Ok(()));
        self.shared.ended.wait()
    }

    fn find_value(&self, key: &[u8]) -> Result<Option<Value>> {
        let key = Space::Values.key(key);
        let waiting = self.shared.queue.lock().get(&key);
        waiting.map_or_else(|| self.shared.live.find(&key), |value| Ok(value.map(Value::from)))
    }

    fn scan_values(
        &self,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Value)>> + use<'_> {
        let mut from = match after.filter(|after| *after >= prefix) {
            Some(after) => Bound::Excluded(Space::Values.key(after)),
            None => Bound::Included(Space::Values.key(prefix)),
        };
        let prefix = Space::Values.key(prefix);
        let mut has_failed = false;
        std::iter::from_fn(move || {
            let found = (!has_failed).then(|| self.next_value(&prefix, &mut from))?;
            has_failed = found.is_err();
            found.transpose()
        })
    }

    fn next_value(
        &self,
        prefix: &[u8],
        from: &mut Bound<Vec<u8>>,
    ) -> Result<Option<(Vec<u8>, Value)>> {
        loop {
            // The queue comes first: a write leaves it only after it is live.
            let bound = from.as_ref().map(Vec::as_slice);
            let waiting = self.shared.queue.lock().next(bound);
            let waiting = waiting.filter(|(key, _)| key.starts_with(prefix));
            let waiting = waiting.map(|(key, value)| (key, value.map(Value::from)));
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

/// For tests, which need layers of each kind without the writes that would bring them about.
#[cfg(test)]
impl Store {
    pub(crate) fn save_everything(&self) {
        self.barrier().wait().unwrap();
        self.shared.live.wipe_journal().unwrap();
    }

    pub(crate) fn compact_recent(&self) {
        self.barrier().wait().unwrap();
        self.shared.live.save_early().unwrap();
        self.shared.compact(Depth::Recent).unwrap();
    }

    pub(crate) fn has_erasure_to_finish(&self) -> bool {
        self.shared.live.has_erasure_to_finish().unwrap()
    }
}
