//! The thread that decides when to compact.

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use crate::{Error, error::Result, live::Depth, store::Shared};

const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// Each rewrites all the state, so erasures that come close together share one.
const ERASURES_APART: Duration = Duration::from_secs(300);

/// Runs until the writer stops.
pub(crate) fn run(shared: &Shared, writer: &Receiver<()>) -> Result<()> {
    let live = &shared.live;
    let mut last_for_erasure: Option<Instant> = None;
    while writer.recv_timeout(LOOK_PERIOD) != Err(RecvTimeoutError::Disconnected) {
        let is_for_erasure = last_for_erasure.is_none_or(|last| last.elapsed() >= ERASURES_APART)
            && live.has_erasure_to_finish()?;
        let began = Instant::now();
        if (is_for_erasure || live.is_mostly_dead()) && compact_if_room(shared, Depth::Whole)? {
            last_for_erasure = is_for_erasure.then_some(began).or(last_for_erasure);
        } else if live.has_too_many_changes() {
            compact_if_room(shared, Depth::Recent)?;
        }
    }
    Ok(())
}

/// Without room it waits for the next look.
fn compact_if_room(shared: &Shared, depth: Depth) -> Result<bool> {
    match shared.compact(depth) {
        Err(Error::NoRoomToCompact(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
