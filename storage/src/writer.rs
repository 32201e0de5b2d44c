//! The one thread that writes: whatever gathered during a sync shares the next one.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, SyncSender},
    },
    time::{Duration, Instant},
};

use crate::{
    error::Result,
    history::{self, Packer},
    queue::Group,
    shared::Shared,
};

const SAVE_PERIOD: Duration = Duration::from_secs(1);
/// Removals may be too small to fill the journal, and would then never count as dead.
const UNSAVED_TIME_MAX: Duration = Duration::from_secs(5);
/// A sync costs as much processor time as several requests. So after a group this large, the next
/// may take until `GATHERING_MAX` after that one began to grow as large. A few callers never wait.
const CROWD: u64 = 4;
const GATHERING_MAX: Duration = Duration::from_micros(1500);

/// Runs until the store is closed and drained, or a write fails.
/// The other threads end when it drops their senders.
pub(crate) fn run(
    shared: &Shared,
    [archiver, saver, _compactor]: &[SyncSender<()>; 3],
) -> Result<()> {
    let mut packer = Packer::quick()?;
    while let Some(group) = next_group(shared) {
        let began = Instant::now();
        let mut writes = group.writes.clone();
        shared.replica.publish(&group, &mut writes)?;
        let writing = shared.writing.lock();
        shared.frozen.preserve(&group.writes, &shared.live)?;
        history::pack_tail(&mut packer, group.first_position, &group.entries, &mut writes)?;
        if !writes.is_empty() {
            shared.live.commit(writes)?;
        }
        shared.history.extend(&group.entries);
        parking_lot::MutexGuard::unlock_fair(writing);
        group.commit.settle(Ok(()));
        let mut statistics = shared.statistics.lock();
        statistics.batches += group.batches;
        statistics.syncs += 1;
        statistics.sync_time += began.elapsed();
        drop(statistics);
        // A full channel means that its thread already knows.
        if shared.history.full_epochs() > 0 {
            let _ = archiver.try_send(());
        }
        if shared.live.tidy()? {
            let _ = saver.try_send(());
        }
        if group.batches >= CROWD {
            gather(shared, group.batches, began + GATHERING_MAX);
        }
    }
    Ok(())
}

/// The thread that saves: when the journal is full, and when writes have waited for a while.
pub(crate) fn save(shared: &Shared, turns: &Receiver<()>) -> Result<()> {
    let live = &shared.live;
    let mut last_save = Instant::now();
    let mut synced = live.committed();
    loop {
        let woken = turns.recv_timeout(SAVE_PERIOD);
        live.save()?;
        if woken.is_ok() {
            last_save = Instant::now();
        } else if last_save.elapsed() >= UNSAVED_TIME_MAX {
            live.save_early()?;
            last_save = Instant::now();
        }
        let committed = live.committed();
        if committed > synced {
            live.sync_progress()?;
            synced = committed;
        }
        if woken == Err(RecvTimeoutError::Disconnected) {
            return Ok(());
        }
    }
}

fn gather(shared: &Shared, batches: u64, until: Instant) {
    let mut queue = shared.queue.lock();
    queue.wanted = batches;
    shared.work.wait_while_until(
        &mut queue,
        |queue| !queue.has_enough() && !queue.is_closed(),
        until,
    );
    queue.wanted = 0;
}

fn next_group(shared: &Shared) -> Option<Arc<Group>> {
    let mut queue = shared.queue.lock();
    loop {
        match queue.take() {
            Some(group) => {
                shared.room.notify_all();
                return Some(group);
            }
            None if queue.is_closed() => return None,
            None => shared.work.wait(&mut queue),
        }
    }
}
