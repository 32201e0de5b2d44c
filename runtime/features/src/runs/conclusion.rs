//! What the seal of a run's response does. With a 202 the run goes on, and its last record will be
//! another. With any other response it ends.

use std::sync::Arc;

use agtp_core::{
    ids::new_id,
    request::{LateAnswer, Receipt, Reply, SealPart, SealParts, SealedRecord},
    shard::Transaction,
};
use agtp_model::{Cost, Failure, Timestamp, json};
use serde_json::{Value, json};

use super::{
    Runs,
    rows::{RUNNING, RunRow, RunStatus, SUMMARIES, UNANSWERED},
    status,
};
use crate::idempotency::{self, KeyGuard};

const KEPT_WEIGHT_MAX: usize = 256 * 1024;

/// Work that a program adds to a seal. It owns whatever must last until the commit, such as its
/// [`RunGuard`](super::runtime::RunGuard), so it is dropped only after that.
pub(super) type InSeal = Box<dyn FnMut(&mut Transaction<'_>) -> Result<(), Failure> + Send + Sync>;

/// The end of a run, which is yet to be sealed.
pub(super) struct Ending {
    pub(super) outcome: Result<Value, Failure>,
    /// What its failure does not tell its caller.
    pub(super) cause: Option<String>,
    /// Whether a person must look at it, so that it is kept for longer.
    pub(super) needs_attention: bool,
    /// The keys of the agent's state that `on_success` writes.
    pub(super) state_keys: Vec<Vec<u8>>,
    /// Commits with a success. If it fails, so does the run.
    pub(super) on_success: Option<InSeal>,
    /// Commits with any outcome.
    pub(super) clean_up: InSeal,
}

struct Accepted {
    id: String,
    then: InSeal,
}

struct Ended {
    runs: Arc<Runs>,
    id: String,
    /// The run's key, if it is a step's, which nobody but the calling run would remove.
    lasting_key: Option<agtp_core::request::IdempotencyKey>,
    ending: Ending,
}

/// The 202 of a run that goes on.
pub(super) fn accept(
    id: &str,
    status: RunStatus,
    then: InSeal,
    receipt: &mut Receipt,
    parts: &mut SealParts,
) -> Reply {
    receipt.note_work_stands();
    parts.push(Box::new(Accepted { id: id.to_owned(), then }));
    Reply::result(json!({"run_id": id, "status": status})).status(202)
}

impl Runs {
    /// The last response of a run. `has_a_reader` says that its caller is waiting for it.
    pub(super) fn conclude(
        self: &Arc<Self>,
        run: &RunRow,
        mut ending: Ending,
        has_a_reader: bool,
        receipt: &mut Receipt,
        parts: &mut SealParts,
    ) -> Result<Reply, Failure> {
        let outcome = std::mem::replace(&mut ending.outcome, Ok(Value::Null));
        let outcome = outcome.map_err(|failure| failure.with("run_id", &run.id));
        ending.outcome = if has_a_reader && !ending.needs_attention {
            abridged(&outcome)
        } else {
            outcome.clone()
        };
        // A run that has begun must end, whatever has become of its caller.
        receipt.note_work_stands();
        let lasting_key = run.key.map(|(key, _)| key).filter(|key| key.until == Timestamp::NEVER);
        parts.push(Box::new(Ended {
            runs: Arc::clone(self),
            id: run.id.clone(),
            lasting_key,
            ending,
        }));
        outcome.map(Reply::result)
    }

    /// Seals a response that nobody is waiting for. It is recorded, and kept under its key, like any other.
    pub(super) async fn record_late(
        &self,
        run: &RunRow,
        key: Option<KeyGuard>,
        respond: impl AsyncFnOnce(&mut Receipt, &mut SealParts) -> Result<Reply, Failure>,
    ) {
        let mut receipt =
            Receipt::from_draft(run.record.clone(), run.is_enveloped, run.owner.is_proven);
        receipt.set_acts(run.acts);
        let inherited = agtp_core::request::Inherited::from_row(
            &self.budgets,
            self.shard.rows(),
            &run.inherited,
        );
        receipt.note_budget(inherited.unwrap_or_default().budget.as_ref());
        if run.has_waited {
            // Its 202 has paid the price.
            receipt.note_price(&Cost::default());
        }
        let key = key.or_else(|| {
            Some(KeyGuard::for_resumed_run(&self.idempotency, run.key?, &run.owner, false))
        });
        let mut parts = SealParts::from_iter(key.map(|key| Box::new(key) as _));
        let outcome = respond(&mut receipt, &mut parts).await;
        self.dispatcher.record(LateAnswer { agent: run.agent(), receipt, parts, outcome }).await;
    }
}

impl SealPart for Accepted {
    fn record(&mut self, tx: &mut Transaction<'_>, _: &SealedRecord<'_>) -> Result<(), Failure> {
        let Some(mut run) = tx.get(&RUNNING.key(&self.id))? else { return Ok(()) };
        // Its last response will be another, which follows from this one.
        run.has_waited = true;
        run.record.request_signature = None;
        run.record.parent_response_id =
            Some(std::mem::replace(&mut run.record.response_id, new_id()));
        let Some(mut summary) = status::load_open(tx, &self.id)? else { return Ok(()) };
        tx.put(&RUNNING.key(&self.id), &run);
        if run.handler.is_some() {
            tx.delete(&UNANSWERED.key(&self.id));
        }
        summary.has_waited = true;
        summary.save(tx);
        (self.then)(tx)
    }
}

impl SealPart for Ended {
    fn state_keys(&self) -> Vec<&[u8]> {
        self.ending.state_keys.iter().map(Vec::as_slice).collect()
    }

    fn apply(&mut self, tx: &mut Transaction<'_>) -> Result<(), Failure> {
        let Some(on_success) = &mut self.ending.on_success else { return Ok(()) };
        let applied = on_success(tx).map_err(|failure| failure.with("run_id", &self.id));
        applied.inspect_err(|failure| self.ending.outcome = Err(failure.clone()))
    }

    fn record(
        &mut self,
        tx: &mut Transaction<'_>,
        sealed: &SealedRecord<'_>,
    ) -> Result<(), Failure> {
        let Self { runs, id, ending, .. } = self;
        // First, since it may wake this very run, and so change its summary.
        (ending.clean_up)(tx)?;
        let Some(mut summary) = status::load_open(tx, id)? else { return Ok(()) };
        status::close(tx, &summary)?;
        let status = match (&ending.outcome, summary.cancelled_by) {
            (Ok(_), _) => RunStatus::Completed,
            (Err(_), None) => RunStatus::Failed,
            (Err(_), Some(_)) => RunStatus::Cancelled,
        };
        runs.set_status(tx, &mut summary, status);
        summary.end =
            Some((std::mem::replace(&mut ending.outcome, Ok(Value::Null)), sealed.audit_id));
        summary.ended_at = Some(tx.now);
        summary.cause = ending.cause.take();
        summary.blocked_reason = None;
        let limits = tx.limits();
        let kept_for = if ending.needs_attention || summary.has_waited {
            limits.retention_seconds
        } else {
            limits.idempotency_seconds
        };
        tx.put_until(&SUMMARIES.key(id), &summary, tx.now.plus(kept_for.duration()));
        if status != RunStatus::Completed {
            let children = status::cancellable_children(tx, id)?;
            runs.cancel(tx, children, summary.cancelled_by.unwrap_or(summary.agent()))?;
        }
        let Some(parent) = &summary.parent else { return Ok(()) };
        if status::load_open(tx, parent)?.is_none() {
            self.lasting_key.into_iter().for_each(|key| idempotency::forget_key(tx, key));
        } else if summary.has_waited {
            runs.wake(tx, parent)?;
        }
        Ok(())
    }
}

/// What is kept for INSPECT of an outcome that its caller is given anyway. Otherwise every run would
/// keep a copy of its reply for a day, whatever its size.
fn abridged(outcome: &Result<Value, Failure>) -> Result<Value, Failure> {
    match outcome {
        Ok(result) if json::is_heavier_than(result, KEPT_WEIGHT_MAX) => {
            Ok(json!({"result_omitted": true}))
        }
        Ok(result) => Ok(result.clone()),
        Err(failure) => {
            let mut failure = failure.clone();
            failure.details.retain(|_, value| !json::is_heavier_than(value, KEPT_WEIGHT_MAX));
            Err(failure)
        }
    }
}
