//! Batches that are ordered but not yet in the journal.

use std::{collections::HashMap, mem, ops::Bound, sync::Arc};

use bytes::Bytes;

use crate::{
    Batch, Commit, Entry, EntryId, Error, Head, Stream,
    error::Result,
    live::{Live, Space, Writes},
};

/// Once so much is waiting, a commit waits for the writer to take it.
const GATHERED_BYTES_MAX: usize = 16 * 1024 * 1024;

/// The batches that will share one sync.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) first_position: u64,
    pub(crate) entries: Vec<(Entry, EntryId)>,
    pub(crate) writes: Writes,
    pub(crate) commit: Commit,
    pub(crate) batches: u64,
    bytes: usize,
}

/// It holds the group that is being written, and the one that is gathering.
pub(crate) struct Queue {
    gathering: Group,
    awaited: bool,
    writing: Option<Arc<Group>>,
    /// Heads that no epoch holds yet. They reach the database once per epoch, not per batch.
    recent_heads: HashMap<Stream, Head>,
    refusal: Option<Error>,
    /// Fewer batches than this do not wake the writer.
    pub(crate) wanted: u64,
}

impl Queue {
    pub(crate) fn new(next_position: u64, recent_heads: HashMap<Stream, Head>) -> Self {
        let gathering = Group { first_position: next_position, ..Group::default() };
        Self { gathering, awaited: false, writing: None, recent_heads, refusal: None, wanted: 0 }
    }

    pub(crate) fn push(&mut self, batch: Batch, live: &Live) -> Result<Commit> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        self.check_sequences(&batch, live)?;
        for (entry, id) in &batch.entries {
            self.recent_heads.insert(entry.stream, Head { sequence: entry.sequence, id: *id });
        }
        self.gathering.bytes += batch.bytes();
        self.gathering.entries.extend(batch.entries);
        self.gathering.writes.extend(batch.writes);
        self.gathering.batches += 1;
        self.awaited = true;
        Ok(self.gathering.commit.clone())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.gathering.bytes >= GATHERED_BYTES_MAX && !self.is_closed()
    }

    pub(crate) fn has_enough(&self) -> bool {
        self.gathering.batches >= self.wanted || self.is_full()
    }

    /// Hands the gathered batches to the writer. Reads go on seeing them here.
    pub(crate) fn take(&mut self) -> Option<Arc<Group>> {
        if !mem::take(&mut self.awaited) {
            self.writing = None;
            return None;
        }
        let first_position = self.gathering.first_position + self.gathering.entries.len() as u64;
        let next = Group { first_position, ..Group::default() };
        self.writing = Some(Arc::new(mem::replace(&mut self.gathering, next)));
        self.writing.clone()
    }

    /// The outer `None` means that no waiting batch touches the key.
    pub(crate) fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.newest_first().find_map(|group| group.writes.get(key)).cloned()
    }

    /// The first key within `from` that a waiting batch touches.
    pub(crate) fn next(&self, from: Bound<&[u8]>) -> Option<(Vec<u8>, Option<Bytes>)> {
        self.newest_first()
            .filter_map(|group| group.writes.range::<[u8], _>((from, Bound::Unbounded)).next())
            .min_by_key(|(key, _)| *key)
            .map(|(key, value)| (key.clone(), value.clone()))
    }

    pub(crate) fn head(&self, stream: Stream, live: &Live) -> Result<Option<Head>> {
        match self.recent_heads.get(&stream) {
            Some(head) => Ok(Some(*head)),
            None => live.get_decoded(&Space::Heads.key(&stream.to_bytes())),
        }
    }

    /// Forgets the heads that the database now holds, unless their streams have moved on.
    pub(crate) fn forget_heads(&mut self, saved: &HashMap<Stream, Head>) {
        self.recent_heads.retain(|stream, head| saved.get(stream) != Some(head));
    }

    /// The commit of the newest batch that may not be durable yet.
    pub(crate) fn newest(&self) -> Option<Commit> {
        let writing = self.writing.as_ref().map(|group| group.commit.clone());
        self.awaited.then(|| self.gathering.commit.clone()).or(writing)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.refusal.is_some()
    }

    /// Takes no more batches; those already here are still written.
    pub(crate) fn close(&mut self) {
        self.refusal.get_or_insert(Error::Closed);
    }

    /// Takes no more batches, and fails those already here.
    pub(crate) fn fail(&mut self, error: &Error) {
        self.refusal = Some(error.clone());
        self.awaited = false;
        self.newest_first().for_each(|group| group.commit.settle(Err(error.clone())));
    }

    fn newest_first(&self) -> impl Iterator<Item = &Group> {
        std::iter::once(&self.gathering).chain(self.writing.as_deref())
    }

    fn check_sequences(&self, batch: &Batch, live: &Live) -> Result<()> {
        let mut within_batch = HashMap::new();
        for (entry, _) in &batch.entries {
            let last = match within_batch.insert(entry.stream, entry.sequence) {
                Some(sequence) => sequence,
                None => self.head(entry.stream, live)?.map_or(0, |head| head.sequence),
            };
            if entry.sequence != last + 1 {
                return Err(Error::OutOfSequence { named: entry.sequence, next: last + 1 });
            }
        }
        Ok(())
    }
}
