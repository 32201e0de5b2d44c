//! The thread that decides when to compact.

use std::{
    mem,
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
        let is_wanted = is_for_erasure || live.is_mostly_dead();
        let is_done = is_wanted && compact_if_room(shared, Depth::Whole)?;
        report_room(shared, is_wanted && !is_done);
        if is_done {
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

fn report_room(shared: &Shared, lacks_room: bool) {
    let lacked = mem::replace(&mut shared.statistics.lock().lacks_room_to_compact, lacks_room);
    if lacks_room && !lacked {
        let cause = Error::NoRoomToCompact(shared.live.size().live_bytes);
        tracing::warn!(%cause, "a compaction waits, so erased and removed bytes stay on disk");
    }
}
