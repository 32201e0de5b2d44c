//! Runs: work that outlasts a turn. A run is a recipe, a durable handler, or a request that waits for
//! its endpoint's approval. Each is stored when it is accepted, and is taken up again after a restart,
//! a crash or a wait, until it has ended.
//!
//! `recipe/` and `durable/` drive the two kinds of program. `tasks/` shows a run as an A2A task. All else
//! is shared.

mod chunks;
mod conclusion;
mod durable;
mod follow;
mod inspect;
mod methods;
mod recipe;
mod rows;
mod runtime;
mod signals;
mod start;
mod status;
mod task_rows;
mod tasks;
mod timeline;
mod upgrade;
mod versions;
mod watchers;

use std::sync::{Arc, Weak};

use actix::Addr;
use agtp_core::{
    error::StoreError,
    node::Node,
    request::{Dispatcher, StoredBudgets},
    shard::{Shard, Transaction},
};
use agtp_model::{Failure, RunStatus};
use tokio::sync::{Semaphore, watch};

#[cfg(feature = "a2a")]
pub(crate) use self::tasks::task_method;
#[cfg(feature = "a2a")]
pub use self::tasks::{Task, TaskState, TaskStatus, ids_for_message};
use self::{
    durable::{FirstResponses, KillPoints},
    rows::{RUNNING, SUMMARIES, UNANSWERED, ids_with_status},
    runtime::RunGuard,
    watchers::Watchers,
};
pub use self::{
    durable::{KillMoment, approval_for},
    inspect::{RunFilter, count_runs, last_record, list_runs, show_run},
    recipe::CheckedRecipe,
    runtime::SynthesisRuntime,
    start::{Program, RunRequest},
    upgrade::index_stored_runs,
};
pub(crate) use self::{
    inspect::{inspect_run, inspect_runs},
    methods::{await_method, cancel_method, resume_method, signal_method},
    status::has_open_runs,
};
use crate::{
    idempotency::{Idempotency, KeyGuard},
    reminders::Reminders,
};

/// The runs of one shard.
pub struct Runs {
    node: Arc<Node>,
    shard: Arc<Shard>,
    dispatcher: Arc<Dispatcher>,
    idempotency: Arc<Idempotency>,
    budgets: Arc<StoredBudgets>,
    reminders: Arc<Reminders>,
    runtime: Addr<SynthesisRuntime>,
    watchers: Arc<Watchers>,
    first_responses: FirstResponses,
    waits_for: Arc<durable::WaitsFor>,
    /// Bounds the runs that are in memory. A run that another one has called needs no slot, since its
    /// caller may be holding the last.
    slots: Semaphore,
    /// Each durable handler that is running has a receiver of this, so that a stop can wait for them.
    handlers: watch::Sender<()>,
    kill_points: KillPoints,
}

impl Runs {
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        dispatcher: &Arc<Dispatcher>,
        idempotency: &Arc<Idempotency>,
        budgets: &Arc<StoredBudgets>,
        reminders: &Arc<Reminders>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| {
            let this = Weak::clone(this);
            Self {
                node: Arc::clone(node),
                shard: Arc::clone(shard),
                dispatcher: Arc::clone(dispatcher),
                idempotency: Arc::clone(idempotency),
                budgets: Arc::clone(budgets),
                reminders: Arc::clone(reminders),
                runtime: shard
                    .registry()
                    .start_actor("synthesis runtime", || SynthesisRuntime::new(this)),
                watchers: Arc::default(),
                first_responses: FirstResponses::default(),
                waits_for: Arc::default(),
                slots: Semaphore::new(node.limits().running_runs.get()),
                handlers: watch::Sender::default(),
                kill_points: KillPoints::default(),
            }
        })
    }

    /// The actor that hands runs to their drivers.
    pub fn runtime(&self) -> &Addr<SynthesisRuntime> {
        &self.runtime
    }

    /// Takes up the runs that were under way. Those that wait are not read. Call it once, before any
    /// request is taken: a repeat must find its key in use, and a run must get its agent back.
    pub(crate) async fn resume_all(self: &Arc<Self>) -> Result<(), StoreError> {
        let rows = self.shard.rows();
        for id in rows.keys(UNANSWERED.all()) {
            self.answer_late(rows.require(&RUNNING.key(&id?))?);
        }
        let mut stored = Vec::new();
        for id in self.ids_under_way()? {
            let summary = rows.require(&SUMMARIES.key(&id))?.value;
            let mut key = None;
            if summary.route.is_none() && !summary.has_waited {
                let run = rows.require(&RUNNING.key(&id))?;
                key = run
                    .key
                    .map(|key| KeyGuard::for_resumed_run(&self.idempotency, key, &run.owner, true));
            }
            let place = self.line_up(&summary).await;
            stored.push((RunGuard::first(self, id), key, place));
        }
        stored.into_iter().for_each(|(guard, key, place)| self.resume(guard, key, place));
        Ok(())
    }

    /// The runs that need a driver: first those that were running, and then the queue, oldest first.
    fn ids_under_way(&self) -> Result<Vec<String>, StoreError> {
        let mut ids = Vec::new();
        for status in [RunStatus::Queued, RunStatus::Running] {
            for id in ids_with_status(self.shard.rows(), status, None) {
                ids.push(id?.id);
            }
        }
        ids.reverse();
        Ok(ids)
    }

    /// Starts a driver for a stored run.
    fn resume(
        self: &Arc<Self>,
        guard: RunGuard,
        key: Option<KeyGuard>,
        place: Option<agtp_core::request::HoldRequest>,
    ) {
        let this = Arc::clone(self);
        self.shard.spawn(async move || {
            let summary = this.summary(&guard.id).ok().flatten();
            match summary.filter(|summary| summary.status.is_active()) {
                Some(summary) if summary.route.is_some() => {
                    this.drive_handler(guard, summary, place, false).await
                }
                Some(summary) => {
                    Box::pin(this.resume_recipe(guard, key, summary.parent.is_some())).await
                }
                None => {}
            }
        });
    }

    /// Waits until the steps that are running have been stored. No more begin once the node is stopping.
    pub(crate) async fn drain(&self) {
        self.handlers.closed().await;
    }

    pub(crate) fn on_timer(
        self: &Arc<Self>,
        tx: &mut Transaction<'_>,
        row: &[u8],
    ) -> Option<Result<(), Failure>> {
        let wake = RUNNING.parse(row).map(|id| self.wake(tx, &id));
        wake.or_else(|| SUMMARIES.parse(row).map(|id| status::forget_if_due(tx, &id)))
    }
}
