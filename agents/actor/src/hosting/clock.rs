//! The host's time: the system's, or one that a test can move ahead.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use agtp_model::Timestamp;
use futures_util::{FutureExt, future::Either};
use tokio::{sync::Notify, task::coop::unconstrained};

/// A longer wait is shortened to this, so that its end fits in an `Instant`.
const WAIT_MAX: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// The default is the system clock. Clones share one time.
///
/// As with tokio's timers, sleeps and timeouts must be created inside a runtime.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<Skew>>);

/// How far a movable clock is ahead of the system's.
#[derive(Debug, Default)]
struct Skew {
    micros: AtomicU64,
    moved: Notify,
}

impl Clock {
    /// A clock for tests. It runs with the system's, and [`advance`](Self::advance) moves it ahead.
    pub fn movable() -> Self {
        Self(Some(Arc::default()))
    }

    /// For records and reminders.
    pub fn now(&self) -> Timestamp {
        Timestamp::now().plus(self.skew())
    }

    /// For deadlines, which must not follow a change of the system's time.
    pub fn instant(&self) -> Instant {
        Instant::now() + self.skew()
    }

    /// Waits for this long, counted from the call.
    pub fn sleep(&self, time: Duration) -> impl Future<Output = ()> + use<> {
        self.sleep_until(self.instant_after(time))
    }

    /// Waits until [`instant`](Self::instant) is this.
    pub fn sleep_until(&self, moment: Instant) -> impl Future<Output = ()> + use<> {
        match &self.0 {
            None => Either::Left(tokio::time::sleep_until(moment.into())),
            Some(skew) => Either::Right(Box::pin(Arc::clone(skew).sleep_until(moment))),
        }
    }

    /// Like [`timeout_at`](Self::timeout_at), with a time that is counted from the call.
    pub fn timeout<F: Future>(
        &self,
        time: Duration,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        self.timeout_at(self.instant_after(time), work)
    }

    /// Runs `work`, or drops it and returns `None` once [`instant`](Self::instant) is `moment`.
    /// The work is polled first, so work that is ready succeeds even after that moment.
    // An `async fn` would hold `work` twice: as its argument, and in the future that it awaits.
    pub fn timeout_at<F: Future>(
        &self,
        moment: Instant,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        match &self.0 {
            None => Either::Left(tokio::time::timeout_at(moment.into(), work).map(Result::ok)),
            Some(skew) => Either::Right(Box::pin(Arc::clone(skew).timeout_at(moment, work))),
        }
    }

    /// Moves a [`movable`](Self::movable) clock ahead. On the system clock it does nothing.
    pub fn advance(&self, time: Duration) {
        if let Some(skew) = &self.0 {
            skew.micros.fetch_add(time.as_micros().try_into().unwrap_or(u64::MAX), SeqCst);
            skew.moved.notify_waiters();
        }
    }

    fn instant_after(&self, time: Duration) -> Instant {
        self.instant() + time.min(WAIT_MAX)
    }

    fn skew(&self) -> Duration {
        self.0.as_deref().map_or(Duration::ZERO, Skew::get)
    }
}

impl Skew {
    fn get(&self) -> Duration {
        Duration::from_micros(self.micros.load(SeqCst))
    }

    async fn sleep_until(self: Arc<Self>, moment: Instant) {
        loop {
            let moved = self.moved.notified();
            let left = moment.saturating_duration_since(Instant::now() + self.get());
            tokio::select! {
                () = tokio::time::sleep(left) => return,
                () = moved => {}
            }
        }
    }

    async fn timeout_at<F: Future>(self: Arc<Self>, moment: Instant, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = work => Some(output),
            // Work that uses up the task's budget at each poll must still time out.
            () = unconstrained(self.sleep_until(moment)) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn the_system_clock_cannot_be_moved() {
        let clock = Clock::default();
        clock.advance(HOUR);
        assert!(clock.instant() <= Instant::now());
    }

    #[tokio::test]
    async fn advancing_ends_sleeps_and_timeouts() {
        let clock = Clock::movable();
        let waits = async { tokio::join!(clock.sleep(HOUR), clock.timeout(HOUR, pending::<()>())) };
        let mut waits = Box::pin(waits);
        assert_eq!(waits.as_mut().now_or_never(), None);
        clock.advance(HOUR);
        assert_eq!(
            Clock::default().timeout(Duration::from_secs(10), waits).await,
            Some(((), None))
        );
    }

    #[tokio::test]
    async fn a_timeout_polls_its_work_first() {
        for clock in [Clock::default(), Clock::movable()] {
            let past = clock.instant();
            clock.sleep(Duration::from_millis(5)).await;
            assert_eq!(clock.timeout_at(past, ready(1)).await, Some(1));
            assert_eq!(clock.timeout_at(past, pending::<()>()).await, None);
            assert_eq!(clock.timeout(Duration::MAX, ready(1)).await, Some(1));
        }
    }

    #[tokio::test]
    async fn a_timeout_holds_its_work_once() {
        let timeout = Clock::default().timeout(HOUR, ready([0_u8; 4096]));
        assert!(size_of_val(&timeout) < 4096 + 256);
    }
}
