//! The threads that actors and connections run on: one actix arbiter for each core.

use std::{
    num::NonZero,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use actix::{Arbiter, ArbiterHandle};
use parking_lot::Mutex;

/// Hands work to the arbiters in turn.
pub struct Arbiters {
    handles: Vec<ArbiterHandle>,
    threads: Mutex<Vec<Arbiter>>,
    next: AtomicUsize,
}

impl Arbiters {
    pub(super) fn start() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = Vec::from_iter((0..cores).map(|_| Arbiter::new()));
        let handles = threads.iter().map(Arbiter::handle).collect();
        Self { handles, threads: Mutex::new(threads), next: AtomicUsize::new(0) }
    }

    /// The arbiter whose turn it is.
    pub fn next(&self) -> &ArbiterHandle {
        &self.handles[self.next.fetch_add(1, Relaxed) % self.handles.len()]
    }

    /// Runs work that nobody waits for. It outlives a shard; see `Shard::spawn` for work that must not.
    pub fn spawn<F: Future<Output = ()> + 'static>(
        &self,
        work: impl FnOnce() -> F + Send + 'static,
    ) {
        self.next().spawn_fn(move || drop(actix_rt::spawn(work())));
    }

    /// Drops all that runs on them, and returns the threads for whoever wants to wait for that.
    pub fn stop(&self) -> Vec<Arbiter> {
        let threads = std::mem::take(&mut *self.threads.lock());
        threads.iter().for_each(|arbiter| _ = arbiter.stop());
        threads
    }
}
