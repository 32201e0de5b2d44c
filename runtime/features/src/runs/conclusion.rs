//! What the seal of a run's response does: the run ends, or begins to wait, with its record.

use std::sync::Arc;

use agtp_core::{
    ids::new_id,
    request::{IdempotencyKey, Receipt, Reply, SealPart, SealParts, SealedRecord},
    shard::{BackgroundWork, FeatureMessage, Transaction},
};
use agtp_model::{Failure, Timestamp, json};
use agtp_recipes::run::{Halt, Slot};
use agtp_wire::signed::PriorAction;
use serde_json::{Value, json};

use super::{
    port::RunPort,
    rows::{RUNNING, RunRow, RunSummary, SUMMARIES, progress_key},
    runtime::RunGuard,
};
use crate::{escalations, escalations::EscalationOrigin, idempotency};

const KEPT_WEIGHT_MAX: usize = 256 * 1024;

struct Conclusion {
    run: Arc<RunRow>,
    /// `None` if it is to wait.
    end: Option<End>,
    _guard: RunGuard,
}

struct End {
    outcome: Result<Value, Failure>,
    needs_attention: bool,
    slots: Vec<Slot>,
    keys: Vec<IdempotencyKey>,
}

/// Returns the response of a run that has halted, and leaves the rest to that response's seal.
pub(super) fn conclude(
    guard: RunGuard,
    port: &RunPort,
    halt: Halt,
    receipt: &mut Receipt,
    parts: &mut SealParts,
) -> Result<Reply, Failure> {
    let id = &port.run.id;
    let (records, end, answer) = match halt {
        Halt::Waiting(records) => {
            let waiting = json!({"run_id": id, "status": "waiting_for_approval"});
            (records, None, Ok(Reply::result(waiting).status(202)))
        }
        Halt::Ended(ended) => {
            let outcome = ended.outcome.map_err(|failure| failure.with("run_id", id));
            let has_a_reader = port.first_request.is_some() && !ended.needs_attention;
            let end = End {
                outcome: if has_a_reader { abridged(&outcome) } else { outcome.clone() },
                needs_attention: ended.needs_attention,
                slots: port.committed.borrow().clone(),
                keys: port.keys(),
            };
            (ended.records, Some(end), outcome.map(Reply::result))
        }
    };
    receipt.note_prior_actions(
        records.into_iter().map(|(agent, id)| PriorAction::new(agent, id)).collect(),
    );
    // A run that has begun must end, whatever has become of its caller.
    receipt.note_work_stands();
    parts.push(Box::new(Conclusion { run: Arc::clone(&port.run), end, _guard: guard }));
    answer
}

impl SealPart for Conclusion {
    fn record(
        &mut self,
        tx: &mut Transaction<'_>,
        sealed: &SealedRecord<'_>,
    ) -> Result<(), Failure> {
        let run = &self.run;
        let Some(End { outcome, needs_attention, slots, keys }) = self.end.take() else {
            // Its last response will be another, which follows from this one.
            let mut waiting = RunRow { has_waited: true, ..RunRow::clone(run) };
            waiting.record.parent_response_id =
                Some(std::mem::replace(&mut waiting.record.response_id, new_id()));
            tx.put(&RUNNING.key(&run.id), &waiting);
            tx.put_until(&SUMMARIES.key(&run.id), &waiting.summary(), Timestamp::NEVER);
            return Ok(());
        };
        tx.delete(&RUNNING.key(&run.id));
        slots.into_iter().for_each(|slot| tx.delete(&progress_key(&run.id, slot)));
        keys.into_iter().for_each(|key| idempotency::forget_key(tx, key));
        if let Some(failure) = outcome.as_ref().err().filter(|_| needs_attention) {
            report_not_undone(tx, run, failure);
        }
        let limits = tx.limits();
        let kept_for = if needs_attention || run.has_waited {
            limits.retention_seconds
        } else {
            limits.idempotency_seconds
        };
        let summary = RunSummary { end: Some((outcome, sealed.audit_id)), ..run.summary() };
        tx.put_until(&SUMMARIES.key(&run.id), &summary, tx.now.plus(kept_for.duration()));
        match run.record.step.as_ref().filter(|_| run.has_waited) {
            Some(outer) => tx.send(FeatureMessage::WorkMayContinue(BackgroundWork::Run {
                run_id: outer.run_id.clone(),
            })),
            None => Ok(()),
        }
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

fn report_not_undone(tx: &mut Transaction<'_>, run: &RunRow, failure: &Failure) {
    let context = json!({"problem": "a run could not be undone", "run_id": run.id, "recipe": run.recipe.name,
        "caller": run.owner.agent, "not_undone": failure.details.get("not_undone")});
    let raised = escalations::alert_operator(tx, new_id(), EscalationOrigin::Host, context);
    tracing::error!(
        run = run.id,
        escalation_failure = raised.err().map(tracing::field::display),
        "a run could not be undone"
    );
}
