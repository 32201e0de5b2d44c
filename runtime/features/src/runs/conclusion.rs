//! What the seal of a run's response does: the run ends, or begins to wait, with its record.

use std::sync::Arc;

use agtp_model::{AuditId, Escalation, EscalationReason, Failure, Priority, Timestamp, json};
use agtp_recipes::run::{Halt, Slot};
use agtp_wire::signed::PriorAction;
use serde_json::{Value, json};

use super::{Seat, port::RunPort, wake};
use crate::{
    change::Change,
    escalations::{self, Origin},
    host::new_id,
    pipeline::{Exchange, Reply},
    rows::{self, Key, Owner, RunRow, RunSummary},
};

const KEPT_WEIGHT_MAX: usize = 256 * 1024;

pub(crate) struct Conclusion {
    run: Arc<RunRow>,
    /// `None` if it is to wait.
    end: Option<End>,
    _seat: Seat,
}

struct End {
    outcome: Result<Value, Failure>,
    needs_attention: bool,
    slots: Vec<Slot>,
    keys: Vec<Key>,
}

impl Conclusion {
    /// Leaves one with the exchange, and returns the response.
    pub(super) fn prepare(
        seat: Seat,
        port: &RunPort,
        halt: Halt,
        exchange: &mut Exchange,
    ) -> Result<Reply, Failure> {
        let id = &port.run.id;
        let (records, end, answer) = match halt {
            Halt::Waiting(records) => (
                records,
                None,
                Ok(Reply::result(json!({"run_id": id, "status": "waiting_for_approval"}))
                    .status(202)),
            ),
            Halt::Ended(ended) => {
                let outcome = ended.outcome.map_err(|failure| failure.with("run_id", id));
                let has_a_reader = port.fresh.is_some() && !ended.needs_attention;
                let kept = if has_a_reader { abridged(&outcome) } else { outcome.clone() };
                let answer = outcome.map(Reply::result);
                let end = End {
                    outcome: kept,
                    needs_attention: ended.needs_attention,
                    slots: port.committed.borrow().clone(),
                    keys: port.keys(),
                };
                (ended.records, Some(end), answer)
            }
        };
        exchange.record.prior_actions = records
            .into_iter()
            .map(|(agent, audit_id)| PriorAction::new(agent, audit_id))
            .collect();
        exchange.ties.conclusion = Some(Self { run: Arc::clone(&port.run), end, _seat: seat });
        answer
    }

    /// It does not ask how the caller stands: a run that has begun must end.
    pub(crate) fn stage(&mut self, change: &mut Change<'_>, record: AuditId) {
        let (run, mut summary) = (&self.run, self.run.summary());
        let Some(End { outcome, needs_attention, slots, keys }) = self.end.take() else {
            // Its last response will be another, which follows from this one.
            let mut waiting = RunRow { has_waited: true, ..RunRow::clone(run) };
            waiting.record.parent_response_id =
                Some(std::mem::replace(&mut waiting.record.response_id, new_id()));
            change.put(&rows::running(&run.id), &waiting);
            return change.put_until(&rows::run(&run.id), waiting.summary(), Timestamp::NEVER);
        };
        change.batch.delete(&rows::running(&run.id));
        slots.into_iter().for_each(|slot| change.batch.delete(&rows::progress_slot(&run.id, slot)));
        keys.into_iter().for_each(|key| change.delete(&rows::keyed(key.id)));
        if let Some(failure) = outcome.as_ref().err().filter(|_| needs_attention) {
            alert_operator(change, run, failure);
        }
        let limits = &change.host.limits;
        let kept_for = if needs_attention || run.has_waited {
            limits.retention_seconds
        } else {
            limits.idempotency_seconds
        };
        summary.end = Some((outcome, record));
        change.put_until(&rows::run(&run.id), summary, change.now.plus(kept_for.duration()));
        if let Some(outer) = run.record.step.clone().filter(|_| run.has_waited) {
            change.then(move |host| wake(host, outer.run_id));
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

fn alert_operator(change: &mut Change<'_>, run: &RunRow, failure: &Failure) {
    let context = json!({"problem": "a run could not be undone", "run_id": run.id, "recipe": run.recipe.name,
        "caller": run.owner.agent, "not_undone": failure.details.get("not_undone")});
    let escalation = Escalation::new(EscalationReason::ResourceUnavailable, context)
        .priority(Priority::Urgent)
        .deadline(Timestamp::NEVER);
    let host = Owner::in_person(change.host.agent_id);
    let raised = escalations::raise(change, new_id(), (&host, Origin::Host), escalation);
    tracing::error!(
        run = run.id,
        escalation_failure = raised.err().map(tracing::field::display),
        "a run could not be undone"
    );
}

impl RunRow {
    pub(super) fn summary(&self) -> RunSummary {
        RunSummary {
            id: self.id.clone(),
            owner: self.owner.clone(),
            answered_by: Some(self.record.agent_id),
            lineage: self.recipe.lineage(),
            request_id: self.record.request_id.clone(),
            started_at: self.started_at,
            has_waited: self.has_waited,
            end: None,
        }
    }
}
