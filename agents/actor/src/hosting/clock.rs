//! The host's time: the system's, plus however far a test has moved it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use agtp_model::Timestamp;
use tokio::sync::Notify;

/// Clones share one time.
#[derive(Clone, Debug, Default)]
pub struct Clock(Arc<Skew>);

#[derive(Debug, Default)]
struct Skew {
    micros: AtomicU64,
    moved: Notify,
}

impl Clock {
    /// For records and reminders.
    pub fn now(&self) -> Timestamp {
        Timestamp::now().plus(self.skew())
    }

    /// For deadlines, which must not follow a change of the system's time.
    pub fn instant(&self) -> Instant {
        Instant::now() + self.skew()
    }

    /// Waits until [`instant`](Self::instant) is this.
    pub fn sleep_until(&self, moment: Instant) -> impl Future<Output = ()> + use<> {
        let clock = self.clone();
        async move {
            loop {
                let moved = clock.0.moved.notified();
                tokio::select! {
                    () = tokio::time::sleep(moment.saturating_duration_since(clock.instant())) => return,
                    () = moved => {}
                }
            }
        }
    }

    /// Jumps ahead.
    pub fn advance(&self, time: Duration) {
        self.0.micros.fetch_add(time.as_micros().try_into().unwrap_or(u64::MAX), SeqCst);
        self.0.moved.notify_waiters();
    }

    fn skew(&self) -> Duration {
        Duration::from_micros(self.0.micros.load(SeqCst))
    }
}
