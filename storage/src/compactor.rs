//! The thread that decides when to compact.

use std::{
    mem,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use crate::{Error, error::Result, live::Depth, shared::Shared};

const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// Each compaction rewrites all the state, so one for an erasure is followed by a rest of this many
/// times its length. Erasures that come meanwhile share the next.
const REST_RATIO: u32 = 10;
const REST_MAX: Duration = Duration::from_secs(300);

/// After so many looks with no commit, the store is idle.
const IDLE_LOOKS: u32 = 3;

/// Runs until the writer stops.
pub(crate) fn run(shared: &Shared, writer: &Receiver<()>) -> Result<()> {
    let live = &shared.live;
    let mut rests_until = Instant::now();
    let mut committed = live.committed();
    let mut quiet_looks = 0;
    while writer.recv_timeout(LOOK_PERIOD) != Err(RecvTimeoutError::Disconnected) {
        let began = Instant::now();
        let is_quiet = mem::replace(&mut committed, live.committed()) == committed;
        quiet_looks = if is_quiet { IDLE_LOOKS.min(quiet_looks + 1) } else { 0 };
        let is_for_erasure = began >= rests_until && live.has_erasure_to_finish()?;
        let is_wanted = is_for_erasure || live.is_mostly_dead();
        let is_done = is_wanted && compact_if_room(shared, Depth::Whole)?;
        report_room(shared, is_wanted && !is_done);
        if is_done && is_for_erasure {
            rests_until = Instant::now() + (began.elapsed() * REST_RATIO).min(REST_MAX);
        } else if !is_done && live.has_too_many_changes() {
            compact_if_room(shared, Depth::Recent)?;
        } else if !is_wanted && quiet_looks == IDLE_LOOKS && live.is_worth_settling() {
            // So that a burst of writes costs no memory afterwards, and the next start no time.
            compact_if_room(shared, Depth::RecentAndJournal)?;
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
