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

    /// Calls a function on the arbiter whose turn it is. Actors and tasks that it starts stay there.
    ///
    /// actix's own `spawn_fn` and `start_in_arbiter` take one function for each round of the arbiter's
    /// tasks. Under load they fall seconds behind, and new connections time out.
    pub fn run(&self, function: impl FnOnce() + Send + 'static) {
        let arbiter = &self.handles[self.next.fetch_add(1, Relaxed) % self.handles.len()];
        arbiter.spawn(async move { function() });
    }

    /// Runs work that nobody waits for. It outlives a shard; see `Shard::spawn` for work that must not.
    pub fn spawn<F: Future<Output = ()> + 'static>(
        &self,
        work: impl FnOnce() -> F + Send + 'static,
    ) {
        self.run(move || drop(actix_rt::spawn(work())));
    }

    /// Drops all that runs on them, and returns the threads for whoever wants to wait for that.
    pub fn stop(&self) -> Vec<Arbiter> {
        let threads = std::mem::take(&mut *self.threads.lock());
        threads.iter().for_each(|arbiter| _ = arbiter.stop());
        threads
    }
}
