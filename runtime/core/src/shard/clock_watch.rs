//! Notices that the clock has been set back, even across a restart. What was put off by a period or
//! a pause while it was ahead would otherwise wait until it is that late again.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use agtp_model::{Failure, Timestamp};
use agtp_storage::{Batch, Error, Store};

use crate::{error::internal, host::Host, inbox, reminders, rows};

/// The stored time is this far behind at most, and a smaller step back is simply waited out.
const TOLERANCE: Duration = Duration::from_secs(10);

/// About the latest time at which the host has changed anything, in microseconds.
pub(crate) struct ClockWatch(AtomicI64);

impl ClockWatch {
    pub(crate) fn open(store: &Store) -> Result<Self, Error> {
        let latest: Timestamp = rows::get(store, rows::LATEST_TIME)?.unwrap_or_default();
        Ok(Self(latest.unix_micros().into()))
    }

    /// Call it before committing anything that is counted from `now`.
    pub(crate) fn note(&self, store: &Store, now: Timestamp) {
        if now.since(self.latest()) > TOLERANCE {
            self.set(store, now);
        }
    }

    pub(crate) fn is_set_back(&self, now: Timestamp) -> bool {
        self.latest().since(now) > TOLERANCE
    }

    fn latest(&self) -> Timestamp {
        Timestamp::from_unix_micros(self.0.load(SeqCst))
    }

    fn set(&self, store: &Store, time: Timestamp) {
        let mut batch = Batch::default();
        rows::put(&mut batch, rows::LATEST_TIME, &time);
        // A store that refuses this refuses what follows too.
        let _ = store.commit(batch);
        self.0.store(time.unix_micros(), SeqCst);
    }
}

/// Counts anew, from now, what was counted from a later time.
pub(crate) fn correct(host: &Arc<Host>) -> Result<(), Failure> {
    let watch = &host.clock_watch;
    tracing::warn!(was = %watch.latest(), "the clock has been set back, so reminders and retries are counted anew");
    reminders::count_anew(host).map_err(internal)?;
    inbox::count_anew(host)?;
    watch.set(&host.store, host.clock.now());
    Ok(())
}
