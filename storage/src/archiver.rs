//! The thread that moves full epochs out of the live database, so that it stays small.
//!
//! Each step can be repeated, so a crash between any two loses nothing.

use std::{
    collections::HashMap,
    sync::mpsc::{Receiver, SyncSender},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;

use crate::{
    Batch, Head, Stream,
    error::Result,
    history::SEALED_EPOCHS_KEY,
    live::{Space, encode},
    shared::Shared,
};

/// Housekeeping shares the writer with requests, so it comes in small helpings.
const WRITES_PER_BATCH: usize = 128;
/// It shares the cores with them too, so unless it has fallen behind it works in short spells.
const SPELL: Duration = Duration::from_micros(200);
const REST: Duration = Duration::from_micros(500);

/// Splits background work into short spells.
pub(crate) struct Pace {
    rested: Instant,
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self { rested: Instant::now() }
    }

    pub(crate) fn rest_if_due(&mut self) {
        if self.rested.elapsed() >= SPELL {
            thread::sleep(REST);
            self.rested = Instant::now();
        }
    }
}

/// Runs until the writer stops. `sealed` is told of each new epoch.
pub(crate) fn run(shared: &Shared, signals: &Receiver<()>, sealed: &SyncSender<()>) -> Result<()> {
    loop {
        drop_sealed_blocks(shared)?;
        shared.history.merge_index()?;
        while !shared.history.can_seal() {
            if signals.recv().is_err() {
                return Ok(());
            }
        }
        seal_epoch(shared)?;
        // One signal that waits is enough.
        let _ = sealed.try_send(());
    }
}

fn seal_epoch(shared: &Shared) -> Result<()> {
    let mut pace = Pace::new();
    let (sealed_epochs, heads) = shared.history.write_epoch(&shared.live, || {
        if shared.history.full_epochs() == 1 {
            pace.rest_if_due();
        }
    })?;
    save_heads(shared, &heads)?;
    write(shared, vec![(SEALED_EPOCHS_KEY.to_vec(), Some(encode(&sealed_epochs)?.into()))])?;
    shared.history.forget_tail_before(sealed_epochs);
    shared.queue.lock().forget_heads(&heads);
    Ok(())
}

fn save_heads(shared: &Shared, heads: &HashMap<Stream, Head>) -> Result<()> {
    let mut writes = Vec::with_capacity(heads.len());
    for (stream, head) in heads {
        writes.push((Space::Heads.key(&stream.to_bytes()), Some(encode(head)?.into())));
    }
    writes.sort();
    write(shared, writes)
}

fn drop_sealed_blocks(shared: &Shared) -> Result<()> {
    let keys = shared.history.sealed_block_keys(&shared.live)?;
    write(shared, keys.into_iter().map(|key| (key, None)).collect())
}

fn write(shared: &Shared, writes: Vec<(Vec<u8>, Option<Bytes>)>) -> Result<()> {
    writes.chunks(WRITES_PER_BATCH).try_for_each(|writes| {
        shared.commit(Batch { entries: Vec::new(), writes: writes.to_vec() })?.wait()
    })
}
