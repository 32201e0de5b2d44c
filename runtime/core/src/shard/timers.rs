//! Durable timers. Each names a row, and the row's feature looks at it when the time comes. Only the
//! front of the index is read, so timers that are not due cost no memory.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use agtp_model::{Failure, Timestamp};
use serde::de::IgnoredAny;
use tokio::sync::Notify;

use super::{Shard, transaction::Transaction};
use crate::rows::{Expiring, Table};

/// By time and the whole key of another row: nothing.
pub const TIMERS: Table<(Timestamp, Vec<u8>), ()> = Table::shared(b"timer/");
/// For a row of any table, by its whole key.
const ANY_ROW: Table<Vec<u8>, Expiring<IgnoredAny>> = Table::any();

/// Others wait for the lock on shared rows meanwhile.
const FIRED_AT_ONCE_MAX: usize = 64;
/// The system's time may be set, so no sleep trusts it for longer.
const SLEEP_MAX: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Timers {
    /// When the loop will look anyway, in microseconds.
    wakes_at: AtomicI64,
    set: Notify,
    looked: Notify,
}

impl Timers {
    pub(super) fn wake_by(&self, time: Timestamp) {
        if time.unix_micros() < self.wakes_at.load(SeqCst) {
            self.set.notify_one();
        }
    }
}

impl Shard {
    /// Fires timers from now on, until the shard closes.
    pub fn start_timers(self: &Arc<Self>) {
        self.spawn_here(Arc::clone(self).run_timers());
    }

    /// Waits until no timer is set for `time` or earlier.
    pub async fn timers_caught_up(&self, time: Timestamp) {
        loop {
            let looked = self.timers.looked.notified();
            if self.first_timer().is_none_or(|first| first > time) {
                return;
            }
            looked.await;
        }
    }

    async fn run_timers(self: Arc<Self>) {
        let clock = self.clock();
        loop {
            self.node.disk().wait_for_room().await;
            if self.clock_watch.is_set_back(clock.now()) {
                let shard = Arc::clone(&self);
                // A failure is logged, and this is tried again at the next look.
                let _ = tokio::task::spawn_blocking(move || shard.follow_clock_back()).await;
            }
            self.timers.wakes_at.store(i64::MAX, SeqCst);
            let now = clock.now();
            let mut pause =
                self.first_timer().map_or(SLEEP_MAX, |next| next.since(now).min(SLEEP_MAX));
            // Also when nothing is due, since a timer's owner may have cleared it first.
            self.timers.looked.notify_waiters();
            if pause.is_zero() {
                let shard = Arc::clone(&self);
                let fired = tokio::task::spawn_blocking(move || shard.fire_due_timers()).await;
                let has_fired = matches!(fired, Ok(Ok(()))) && self.durable().await.is_ok();
                if has_fired {
                    continue;
                }
                pause = SLEEP_MAX;
            }
            self.timers.wakes_at.store(now.plus(pause).unix_micros(), SeqCst);
            tokio::select! {
                () = self.timers.set.notified() => {}
                () = clock.sleep_until(clock.instant() + now.plus(pause).since(clock.now())) => {}
            }
        }
    }

    fn first_timer(&self) -> Option<Timestamp> {
        Some(self.rows.keys(TIMERS.all()).next()?.ok()?.0)
    }

    fn fire_due_timers(&self) -> Result<(), Failure> {
        let now = self.clock().now();
        let mut due =
            self.rows.keys(TIMERS.all()).take(FIRED_AT_ONCE_MAX).collect::<Result<Vec<_>, _>>()?;
        due.retain(|(time, _)| *time <= now);
        if self
            .transaction(|tx| due.iter().try_for_each(|(time, row)| self.fire(tx, *time, row)))
            .is_ok()
        {
            return Ok(());
        }
        // One that fails must not hold up the others.
        for (time, row) in &due {
            if self.transaction(|tx| self.fire(tx, *time, row)).is_err() {
                tracing::error!(row = %row.escape_ascii(), "a timer failed, and is tried again in an hour");
                let mut tx = self.begin();
                tx.clear_timer(*time, &ANY_ROW.key(row));
                tx.set_timer(tx.now.plus(PAUSE_AFTER_FAILURE), &ANY_ROW.key(row));
                tx.commit()?;
            }
        }
        Ok(())
    }

    /// A timer only says when to look. The row itself says whether anything is due. A row that no
    /// feature claims is an [`Expiring`] one.
    fn fire(&self, tx: &mut Transaction<'_>, time: Timestamp, row: &[u8]) -> Result<(), Failure> {
        let timer = TIMERS.key((time, row));
        tx.lock();
        // It may have been cleared since it was listed.
        if self.rows.value_bytes(&timer)?.is_none() {
            return Ok(());
        }
        tx.delete(&timer);
        let key = ANY_ROW.key(row);
        if !self.reactions()?.on_timer(tx, row)?
            && tx.get(&key)?.is_some_and(|row| row.until <= tx.now)
        {
            tx.delete(&key);
        }
        Ok(())
    }
}
