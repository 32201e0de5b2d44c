//! Long computations, kept off the arbiters so that they hold up no agent.

use std::panic::resume_unwind;

use tokio::sync::Semaphore;

/// Reads and checks what handlers, workers and other services answer, when that is large.
pub static LARGE_ANSWERS: Lane = Lane::new(2);

/// One kind of long work, and how much of it may run at once. Each kind has a lane of its own, so
/// that a flood of one does not delay the others.
pub struct Lane(Semaphore);

impl Lane {
    /// A lane for so many pieces of work at once.
    pub const fn new(width: usize) -> Self {
        Self(Semaphore::const_new(width))
    }

    /// Waits for a place, and runs the work on a thread of its own. If this future is dropped after
    /// that, the work still runs to its end, and keeps its place until then.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.prepare_and_run(|| work).await
    }

    /// The same, but short work is done at once, on this thread.
    pub async fn run_if<T: Send + 'static>(
        &'static self,
        is_long: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if is_long { self.run(work).await } else { work() }
    }

    /// Calls `prepare` only once it has a place, so that what waits holds no memory.
    pub async fn prepare_and_run<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
        &'static self,
        prepare: impl FnOnce() -> W,
    ) -> T {
        let place = self.0.acquire().await;
        let work = prepare();
        let done = tokio::task::spawn_blocking(move || (work(), place).0).await;
        done.unwrap_or_else(|error| {
            resume_unwind(error.try_into_panic().unwrap_or_else(|stopped| Box::new(stopped)))
        })
    }
}
