//! The chunks that a run has streamed. They are rows, so that a follower can go on from any of them.

use std::collections::HashMap;

use agtp_core::{
    error::StoreError,
    failures::invalid,
    request::ChunkStream,
    rows::{Rows, Table},
    shard::{Shard, Transaction},
};
use agtp_model::{AgentId, Failure};
use serde_json::{Value, json};

use super::rows::RunKey;

/// By run, number and [`Origin`].
const CHUNKS: Table<(RunKey, u32, (u8, u32)), Value> = Table::single_writer(b"run-chunks/");
/// The only field of the chunk that tells a follower to drop earlier ones.
const DISCARD: &str = "agtp/discard";
/// What a chunk's key counts as against `run_bytes`.
const KEY_BYTES: usize = 64;

/// The code that sent a chunk. If that code runs again, the chunk is discarded.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// The step with this number.
    Step(u32),
    /// The stretch that began when the journal had so many entries.
    Stretch(u32),
    Host,
}

/// Adds to one run's chunks.
pub(super) struct ChunkWriter {
    run: RunKey,
    agent: AgentId,
    last: u32,
    pub(super) bytes: usize,
    numbers_by_origin: HashMap<(u8, u32), Vec<u32>>,
}

impl Origin {
    fn key(self) -> (u8, u32) {
        match self {
            Self::Step(number) => (b's', number),
            Self::Stretch(entries) => (b't', entries),
            Self::Host => (b'h', 0),
        }
    }
}

impl ChunkWriter {
    pub(super) fn open(rows: &Rows, run: RunKey, agent: AgentId) -> Result<Self, StoreError> {
        let mut this = Self { run, agent, last: 0, bytes: 0, numbers_by_origin: HashMap::new() };
        for row in rows.sizes(CHUNKS.under(run)) {
            let ((_, number, origin), bytes) = row?;
            this.note(number, origin, bytes);
        }
        Ok(this)
    }

    /// Stores a chunk. Nothing waits for the disk here.
    pub(super) fn add(
        &mut self,
        shard: &Shard,
        origin: Origin,
        chunk: &Value,
    ) -> Result<(), Failure> {
        if chunk.get(DISCARD).is_some() {
            return Err(invalid(format!(
                "the field {DISCARD} is the host's; give the chunk's field another name"
            )));
        }
        shard.transaction(|tx| self.put(tx, origin, chunk))
    }

    /// Removes the chunks of code that is about to run again, and tells followers to drop them.
    pub(super) fn discard(&mut self, shard: &Shard, origin: Origin) -> Result<(), Failure> {
        let Some(numbers) = self.numbers_by_origin.remove(&origin.key()) else { return Ok(()) };
        let step = if let Origin::Step(number) = origin { Some(number) } else { None };
        shard.transaction(|tx| {
            numbers
                .iter()
                .for_each(|number| tx.delete(&CHUNKS.key((self.run, *number, origin.key()))));
            self.put(tx, Origin::Host, &json!({DISCARD: {"step": step, "chunks": numbers}}))
        })
    }

    fn put(
        &mut self,
        tx: &mut Transaction<'_>,
        origin: Origin,
        chunk: &Value,
    ) -> Result<(), Failure> {
        super::status::check_not_retired(tx, self.agent)?;
        let key = CHUNKS.key((self.run, self.last + 1, origin.key()));
        tx.put(&key, chunk);
        self.note(self.last + 1, origin.key(), tx.value_bytes(&key)?.unwrap_or(0));
        Ok(())
    }

    fn note(&mut self, number: u32, origin: (u8, u32), bytes: usize) {
        self.last = number;
        self.bytes += KEY_BYTES + bytes;
        self.numbers_by_origin.entry(origin).or_default().push(number);
    }
}

/// Sends a run's chunks that come after `sent`, and moves that on. Returns whether the caller still
/// listens. It loses nothing if it is dropped.
pub(super) async fn send_stored(
    rows: &Rows,
    run: RunKey,
    sent: &mut u32,
    stream: &ChunkStream,
    check: impl Fn() -> Result<(), Failure>,
) -> Result<bool, Failure> {
    loop {
        let range = CHUNKS.under(run).after(Some((run, *sent, (u8::MAX, 0))));
        let Some(((_, number, _), chunk)) = rows.scan(range).next().transpose()? else {
            return Ok(true);
        };
        if !stream.send(Some(number.into()), &chunk, &check).await? {
            return Ok(false);
        }
        *sent = number;
    }
}

/// A run's latest chunk, and its number.
pub(super) fn last(rows: &Rows, run: RunKey) -> Result<Option<(u32, Value)>, StoreError> {
    let Some(key) = rows.keys(CHUNKS.under(run)).last().transpose()? else { return Ok(None) };
    Ok(rows.get(&CHUNKS.key(key))?.map(|chunk| (key.1, chunk)))
}

/// Removes up to `most` of a run's chunks, and returns how many.
pub(super) fn forget(
    tx: &mut Transaction<'_>,
    run: RunKey,
    most: usize,
) -> Result<usize, StoreError> {
    let keys = tx.keys(CHUNKS.under(run), most)?;
    keys.iter().for_each(|key| tx.delete(&CHUNKS.key(*key)));
    Ok(keys.len())
}
