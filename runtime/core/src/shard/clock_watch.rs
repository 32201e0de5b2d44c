//! Notices that the clock has been set back, even across a restart. Work that was scheduled while the
//! clock was ahead would otherwise wait until it is that late again.

use std::{
    sync::atomic::{AtomicI64, Ordering::SeqCst},
    time::Duration,
};

use agtp_model::{Failure, Timestamp};
use agtp_storage::Batch;

use super::Shard;
use crate::{
    error::StoreError,
    rows::{Rows, Table},
};

/// About the latest time at which anything was committed.
const LATEST_TIME: Table<(), Timestamp> = Table::single_writer(b"latest-time");
/// The stored time is this far behind at most, and a smaller step back is simply waited out.
const TOLERANCE: Duration = Duration::from_secs(10);

/// A copy of the stored time, in microseconds.
pub(super) struct ClockWatch(AtomicI64);

impl ClockWatch {
    pub(super) fn open(rows: &Rows) -> Result<Self, StoreError> {
        let latest = rows.get(&LATEST_TIME.key(()))?.unwrap_or_default();
        Ok(Self(latest.unix_micros().into()))
    }

    /// For every batch, since any may hold a time that was counted from `now`.
    pub(super) fn note(&self, now: Timestamp, batch: &mut Batch) {
        if now.since(self.latest()) > TOLERANCE {
            LATEST_TIME.key(()).put_in(batch, &now);
            self.0.store(now.unix_micros(), SeqCst);
        }
    }

    pub(super) fn is_set_back(&self, now: Timestamp) -> bool {
        self.latest().since(now) > TOLERANCE
    }

    fn latest(&self) -> Timestamp {
        Timestamp::from_unix_micros(self.0.load(SeqCst))
    }
}

impl Shard {
    /// Has the features reschedule their work, and then takes the earlier time for the latest.
    pub(super) fn follow_clock_back(&self) -> Result<(), Failure> {
        tracing::warn!(was = %self.clock_watch.latest(), "the clock has been set back, so reminders and retries are counted anew");
        self.reactions()?.on_clock_set_back()?;
        let mut tx = self.begin();
        let now = tx.now;
        tx.put(&LATEST_TIME.key(()), &now);
        tx.commit()?;
        self.clock_watch.0.store(now.unix_micros(), SeqCst);
        Ok(())
    }
}
