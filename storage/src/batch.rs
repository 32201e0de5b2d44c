//! A unit of change, and the promise that it will be kept.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use tokio::sync::Notify;

use crate::{
    Entry, EntryId, Error,
    error::Result,
    live::{ERASURE, Space},
};

/// The longest key. A block of a table must hold several.
pub const KEY_BYTES_MAX: usize = 1200;
const BYTES_PER_ITEM: usize = 128;

/// Appends and writes that survive together or not at all.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) entries: Vec<(Entry, EntryId)>,
    pub(crate) writes: Vec<(Vec<u8>, Option<Bytes>)>,
}

impl Batch {
    /// Adds an entry and returns its id. The commit is refused unless the entry's sequence is
    /// the next of its stream.
    pub fn append(&mut self, entry: Entry) -> EntryId {
        let id = entry.id();
        self.entries.push((entry, id));
        id
    }

    /// Sets a key.
    pub fn put(&mut self, key: &[u8], value: impl Into<Bytes>) {
        self.writes.push((Space::Values.key(key), Some(value.into())));
    }

    /// Removes a key, if it is there.
    pub fn delete(&mut self, key: &[u8]) {
        self.writes.push((Space::Values.key(key), None));
    }

    /// Has the store compact itself soon, even after a restart, so that nothing which was removed
    /// up to this batch stays readable in its files.
    pub fn finish_erasure(&mut self) {
        let token = rand::random::<[u8; 16]>();
        self.writes.push((ERASURE.to_vec(), Some(Bytes::copy_from_slice(&token))));
    }

    /// Whether it would change nothing.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.writes.is_empty()
    }

    /// About how much memory it takes while it waits.
    pub(crate) fn bytes(&self) -> usize {
        let length = |bytes: Option<&Bytes>| BYTES_PER_ITEM + bytes.map_or(0, Bytes::len);
        let entries = self.entries.iter().map(|(entry, _)| length(entry.bytes()));
        entries
            .chain(self.writes.iter().map(|(key, value)| key.len() + length(value.as_ref())))
            .sum()
    }

    pub(crate) fn check_keys(&self) -> Result<()> {
        let mut lengths = self.writes.iter().map(|(key, _)| key.len() - 1);
        lengths.find(|&length| length > KEY_BYTES_MAX).map_or(Ok(()), |n| Err(Error::KeyTooLong(n)))
    }
}

/// A batch's place in the commit order. Once it is durable, so is every earlier batch.
#[derive(Clone, Debug, Default)]
pub struct Commit(Arc<Signal>);

#[derive(Debug, Default)]
struct Signal {
    outcome: OnceLock<Result<()>>,
    settled: Notify,
}

impl Commit {
    /// Waits until the batch would survive what the store's [`Durability`](crate::Durability)
    /// names. After an error, the batch may or may not be there at the next start.
    pub async fn durable(&self) -> Result<()> {
        loop {
            let settled = self.0.settled.notified();
            if let Some(outcome) = self.0.outcome.get() {
                return outcome.clone();
            }
            settled.await;
        }
    }

    /// Like [`durable`](Self::durable), but blocks the thread.
    pub fn wait(&self) -> Result<()> {
        self.0.outcome.wait().clone()
    }

    /// The first outcome stands.
    pub(crate) fn settle(&self, outcome: Result<()>) {
        self.0.outcome.get_or_init(|| outcome);
        self.0.settled.notify_waiters();
    }
}
