//! Runs of durable handlers.
//!
//! The handler's code is run from its top in a *pass*. A pass first replays the run's journal, and then
//! goes on live, adding to it. It ends with the run, at a long wait, or with a crash.
//!
//! | File | Job |
//! |---|---|
//! | `first_response` | The request that waits for the outcome, or for a 202 |
//! | `driver` | Holds the agent, makes one pass after another, and seals the end |
//! | `deadlocks` | Refuses a call that would have two runs wait for each other's agent |
//! | `pass/` | One pass: replay, and then each operation from its beginning to its end |
//! | `port` | What the handler sees of the pass |
//! | `recorder` | What the handler has read and written, so that a replay sees the same |
//! | `journal` | The stored entries |
//! | `approval` | The handler of a request that waits for its endpoint's approval |
//! | `kill_points` | Crashes that a test asks for |

mod approval;
mod deadlocks;
mod driver;
mod first_response;
mod journal;
mod kill_points;
mod pass;
mod port;
mod recorder;

use std::sync::Arc;

use agtp_agent::Fired;
use agtp_core::{
    error::StoreError,
    request::{Receipt, Reply, SealParts, Trigger},
};
use agtp_model::{Cost, Digest, Failure};

pub use self::{approval::approval_for, kill_points::KillMoment};
pub(super) use self::{
    deadlocks::WaitsFor,
    first_response::FirstResponses,
    journal::{Event, Journal, forget_journal},
    kill_points::KillPoints,
};
use super::{
    Runs,
    rows::{ApprovalTerms, HandlerRow, Route, RunStatus, UNANSWERED},
    runtime::RunGuard,
    start::{RunRequest, store},
};

/// Why a pass has ended.
enum Halt {
    /// The handler has returned this, and its last stretch is yet to be committed.
    Returned(serde_json::Value, agtp_agent::hosting::Effects),
    /// The run has failed. The text is for operators only.
    Failed(Failure, Option<String>),
    /// It waits, or the host is stopping. It is driven again when there is cause to.
    Suspended,
    /// It cannot go on, for this reason, until an operator resumes it.
    Blocked(String),
    /// Another pass is to begin at once.
    Again,
    /// No worker could take it.
    NoWorker,
    /// Its worker ended or hung, for this cause.
    WorkerLost(String),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure, None)
    }
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Blocked(format!("its rows cannot be read: {error}"))
    }
}

impl Runs {
    pub(super) async fn start_handler(
        self: &Arc<Self>,
        approval: Option<ApprovalTerms>,
        mut request: RunRequest<'_>,
        receipt: &mut Receipt,
        parts: &mut SealParts,
    ) -> Result<Reply, Failure> {
        let RunRequest { granted, binding, session, .. } = request;
        let source = granted.incoming.source;
        let contract = &binding.contract;
        if approval.is_some() {
            // The price is paid when the request is made for real.
            granted
                .inherited
                .budget
                .iter()
                .for_each(|budget| budget.refund(&contract.price, &Cost::default()));
            receipt.note_price(&Cost::default());
        }
        let mut run = self.new_row(&mut request, receipt, self.node.limits().call_depth.get())?;
        run.handler = Some(HandlerRow {
            seed: Digest(rand::random()),
            session_id: granted.ids.session_id.clone(),
            session,
            reminder: match source.trigger() {
                Some(Trigger::Reminder(note)) => Some(Fired::new(note.name.clone(), note.missed)),
                _ => None,
            },
            waiting: source.waiting().to_vec(),
        });
        let needs_its_agent = binding.writes && approval.is_none() && run.parent().is_some();
        let _waiting = needs_its_agent
            .then(|| self.waits_for.add(source.waiting(), run.agent()))
            .transpose()?;
        let route = Route {
            method: contract.method.clone(),
            path: contract.path.as_str().to_owned(),
            version: request
                .agent
                .tenant
                .as_ref()
                .filter(|_| approval.is_none())
                .and_then(|own| own.row.version),
            approval,
        };

        let guard = RunGuard::first(self, run.id.clone());
        let first_response = self.first_responses.expect(self, &run.id);
        let summary = self.shard.transaction(|tx| {
            tx.put(&UNANSWERED.key(&run.id), &());
            store(tx, &run, source, Some(route), RunStatus::Queued)
        })?;
        run.input.take();
        receipt.release_input();
        receipt.note_run(&run.id);
        receipt.set_acts(contract.acts());
        // Before any response, so that the runs of one agent start in the order in which they came.
        let place = self.line_up(&summary).await;
        let this = Arc::clone(self);
        self.shard.spawn(async move || this.drive_handler(guard, summary, place, true).await);

        let now = self.node.clock().instant();
        // A reminder or a notification must not hold up its agent's next one.
        let patience = if request.is_detached() || source.trigger().is_some() {
            Some(now)
        } else if run.parent().is_some() {
            None
        } else {
            let own =
                now + binding.timeout.unwrap_or(self.node.limits().handler_seconds.duration());
            Some(granted.time_limit.deadline().map_or(own, |outer| outer.min(own)))
        };
        // A recipe's step must not go on past its timeout, so its run is cancelled then.
        let cancel_at_deadline = async {
            if let Some(deadline) = granted.time_limit.deadline().filter(|_| patience.is_none()) {
                self.node.clock().sleep_until(deadline).await;
                // A store that has failed stops the host.
                let _ = self
                    .shard
                    .transaction(|tx| self.cancel(tx, vec![run.id.clone()], run.owner.agent));
            }
            std::future::pending().await
        };
        tokio::select! {
            response = first_response.respond(&run, patience, request.stream, true, receipt, parts) => response,
            never = cancel_at_deadline => never,
        }
    }
}
