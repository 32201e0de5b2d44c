//! Runs of recipes. Each is stored before its first step, and is taken up again after a restart, a
//! crash or a decision, until it has ended.

mod conclusion;
mod driver;
mod inspect;
mod port;
mod rows;
mod runtime;
mod start;

use std::sync::{Arc, Weak};

use actix::Addr;
use agtp_core::{
    error::StoreError,
    node::Node,
    request::{Dispatcher, StoredBudgets},
    shard::Shard,
};

pub(crate) use self::inspect::{inspect_run, inspect_runs};
pub use self::{
    inspect::last_record,
    runtime::SynthesisRuntime,
    start::{CheckedRecipe, RunRequest},
};
use self::{
    rows::RUNNING,
    runtime::{RunGuard, Wake},
};
use crate::idempotency::{Idempotency, KeyGuard};

/// The runs of one shard.
pub struct Runs {
    node: Arc<Node>,
    shard: Arc<Shard>,
    dispatcher: Arc<Dispatcher>,
    idempotency: Arc<Idempotency>,
    budgets: Arc<StoredBudgets>,
    runtime: Addr<SynthesisRuntime>,
}

impl Runs {
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        dispatcher: &Arc<Dispatcher>,
        idempotency: &Arc<Idempotency>,
        budgets: &Arc<StoredBudgets>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| {
            let this = Weak::clone(this);
            Self {
                node: Arc::clone(node),
                shard: Arc::clone(shard),
                dispatcher: Arc::clone(dispatcher),
                idempotency: Arc::clone(idempotency),
                budgets: Arc::clone(budgets),
                runtime: shard
                    .registry()
                    .start_actor("synthesis runtime", || SynthesisRuntime::new(this)),
            }
        })
    }

    /// The actor that hands runs to their drivers.
    pub fn runtime(&self) -> &Addr<SynthesisRuntime> {
        &self.runtime
    }

    /// Takes up the stored runs. Call it once, before any request is taken: a repeat must find its key
    /// in use.
    pub(crate) fn resume_all(self: &Arc<Self>) -> Result<(), StoreError> {
        let mut stored = Vec::new();
        for run in self.shard.rows().values(RUNNING.all()) {
            let run = run?;
            let key = run
                .key
                .filter(|_| !run.has_waited)
                .map(|key| KeyGuard::for_resumed_run(&self.idempotency, key, &run.owner, true));
            stored.push((RunGuard::first(self, run.id), key));
        }
        stored.into_iter().for_each(|(guard, key)| self.resume(guard, key));
        Ok(())
    }

    pub(crate) fn wake(&self, id: String) {
        self.runtime.do_send(Wake(id));
    }
}
