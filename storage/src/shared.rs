//! What an open store shares with its threads and its dumps.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use crate::{
    Batch, Commit, Error, Statistics,
    error::Result,
    folder::Folder,
    frozen::Frozen,
    history::{Heads, History},
    live::{Depth, Live},
    queue::Queue,
    replica::Replica,
};

pub(crate) struct Shared {
    pub(crate) live: Live,
    pub(crate) history: History,
    pub(crate) queue: Mutex<Queue>,
    /// Wakes the writer.
    pub(crate) work: Condvar,
    /// Wakes those who wait for room in the queue.
    pub(crate) room: Condvar,
    /// The queue knows this too, but a compaction asks too often to take its lock.
    is_ending: AtomicBool,
    /// Held while the values and the log are not as of the same batch.
    pub(crate) writing: Mutex<()>,
    pub(crate) frozen: Frozen,
    pub(crate) replica: Replica,
    pub(crate) statistics: Mutex<Statistics>,
    /// Settles when the store closes or fails.
    pub(crate) ended: Commit,
    /// Last, so that the lock outlives the files.
    _folder: Folder,
}

impl Shared {
    pub(crate) fn new(folder: Folder, live: Live, history: History, heads: Heads) -> Result<Self> {
        let queue = Mutex::new(Queue::new(history.len(), heads));
        Ok(Self {
            replica: Replica::new(&live)?,
            live,
            history,
            queue,
            work: Condvar::new(),
            room: Condvar::new(),
            is_ending: AtomicBool::new(false),
            writing: Mutex::default(),
            frozen: Frozen::default(),
            statistics: Mutex::default(),
            ended: Commit::default(),
            _folder: folder,
        })
    }

    pub(crate) fn commit(&self, batch: Batch) -> Result<Commit> {
        let mut queue = self.queue.lock();
        self.room.wait_while(&mut queue, |queue| queue.is_full());
        let commit = queue.push(batch, &self.live)?;
        let has_enough = queue.has_enough();
        drop(queue);
        if has_enough {
            self.work.notify_one();
        }
        Ok(commit)
    }

    pub(crate) fn compact(&self, depth: Depth) -> Result<()> {
        self.live.compact(depth, || !self.is_ending())?;
        if depth == Depth::Whole {
            self.statistics.lock().compactions += 1;
            tracing::info!(live_bytes = self.live.size().live_bytes, "compacted the store");
        }
        Ok(())
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.is_ending.load(Relaxed)
    }

    pub(crate) fn fail(&self, error: Error) {
        self.queue.lock().fail(&error);
        self.announce_end();
        self.ended.settle(Err(error));
    }

    pub(crate) fn announce_end(&self) {
        self.is_ending.store(true, Relaxed);
        self.work.notify_one();
        self.room.notify_all();
    }
}
