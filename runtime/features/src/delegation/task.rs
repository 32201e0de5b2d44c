//! Runs a delegated task. One with a callback is a row until its outcome is in an inbox, and after
//! a restart its steps' keys keep it from doing anything twice.

use std::{sync::Arc, time::Instant};

use agtp_core::{
    error::StoreError,
    failures::internal,
    request::{CallOutcome, IdempotencyKey, Inherited, InternalCall},
    shard::{BackgroundWork, GIVEN_UP, Transaction, UnderWay},
};
use agtp_model::{AgentId, Failure, Reason, RetryPolicy, SideEffects, Topic};
use agtp_wire::signed::PriorAction;
use serde_json::{Value, json};

#[cfg(feature = "a2a")]
use super::a2a;
use super::{
    Delegations,
    relay::explain_peer_failure,
    rows::{COUNTS, DelegationRow, TASKS, TaskStep},
};
use crate::{escalations, escalations::NextAction, idempotency, inbox, sessions};

/// What the request that waits for a task passes on to it.
#[derive(Default)]
pub(crate) struct WaitingRequest {
    pub(crate) waiting: Vec<AgentId>,
    pub(crate) deadline: Option<Instant>,
    pub(crate) session: Option<agtp_model::Digest>,
    /// As its caller wrote it, so that a repeat is the same request at a peer too.
    pub(crate) stated_deadline: Value,
}

/// A 550, with what the target said.
pub(crate) fn task_failed(task: &DelegationRow, cause: Failure) -> Failure {
    let reason = if cause.is_any_of(&[Reason::DeadlineExceeded, Reason::ChainExpired]) {
        Reason::DeadlineExceeded.as_str()
    } else if cause.is(Reason::PeerUnreachable) {
        Reason::PeerUnreachable.as_str()
    } else {
        "task-failed"
    };
    let mut failure = Failure::new(550, reason, format!("the delegated task failed with {cause}"));
    failure.side_effects = cause.side_effects;
    failure
        .with("delegation_id", &task.id)
        .with("target_agent_id", task.chain.delegate())
        .with("cause", cause)
}

fn step_key(task: &DelegationRow, number: u64) -> Option<IdempotencyKey> {
    task.key.map(|key| key.derive(&[&number.to_be_bytes()]))
}

impl Delegations {
    /// The outcome, and the records that it rests on.
    pub(super) async fn perform(
        &self,
        task: &DelegationRow,
        outer: &WaitingRequest,
    ) -> (Result<Value, Failure>, Vec<PriorAction>) {
        if let Some(peer) = &task.peer {
            let called = self.with_retries(task, || self.pass_on(peer, task, outer)).await;
            let outcome = called.result.map(|mut result| {
                result
                    .as_object_mut()
                    .map(|fields| fields.insert("delegation_id".to_owned(), json!(task.id)));
                result
            });
            return (
                outcome.map_err(|failure| explain_peer_failure(task, failure)),
                Vec::from_iter(called.record),
            );
        }
        let mut done = Vec::new();
        let mut records = Vec::new();
        let mut effects = SideEffects::None;
        let mut room = self.node.limits().body_bytes.get();
        for (number, step) in (1..).zip(&task.steps) {
            let called = self.with_retries(task, || self.run_step(task, number, step, outer)).await;
            effects = effects.and(called.side_effects);
            let audit_id = called.record.as_ref().map(|record| record.audit_id);
            records.extend(called.record);
            let mut entry = json!({"step": number, "method": step.method, "path": step.path, "audit_id": audit_id});
            match called.result {
                // A task cannot gather more than one reply may hold.
                Ok(result) => match room.checked_sub(result.to_string().len()) {
                    Some(left) => (room, entry["result"]) = (left, result),
                    None => entry["result_omitted"] = true.into(),
                },
                Err(cause) => {
                    let mut failure = task_failed(task, cause)
                        .with("failed_step", entry)
                        .with("completed_steps", &done);
                    failure.partial = !done.is_empty();
                    failure.side_effects = effects;
                    return (Err(failure), records);
                }
            }
            done.push(entry);
        }
        let result = done.last().map(|last| last["result"].clone());
        #[cfg(feature = "a2a")]
        let result = result.map(|mut result| match a2a::is_carried_by(task) {
            true => a2a::completed(
                task.task_id.as_deref().unwrap_or(&task.id),
                None,
                result["result"].take(),
            ),
            false => result,
        });
        let all = json!({"delegation_id": task.id, "target_agent_id": task.chain.delegate(), "status": "completed",
        "authority_scope": task.scope, "result": result, "steps": done});
        (Ok(all), records)
    }

    /// Stores a task that has a callback, and begins it once that is committed.
    pub(super) fn start(
        self: &Arc<Self>,
        tx: &mut Transaction<'_>,
        task: DelegationRow,
    ) -> Result<(), Failure> {
        let most = tx.limits().delegations_per_agent.get();
        if !tx.count_up(&COUNTS.key(task.delegator), most)? {
            let explanation =
                format!("this agent has {most} delegations under way; wait until some have ended");
            return Err(Failure::new(429, "too-many-delegations", explanation).retry_after(5));
        }
        tx.put(&TASKS.key(&task.id), &task);
        let this = Arc::clone(self);
        tx.after_commit(move || this.spawn(task));
        Ok(())
    }

    /// Takes up the stored tasks. Call it once, before any request is taken.
    pub(crate) fn resume_all(self: &Arc<Self>) -> Result<(), StoreError> {
        self.shard.rows().values(TASKS.all()).try_for_each(|task| task.map(|task| self.spawn(task)))
    }

    /// Has a task that was set aside look at the operator's answer.
    pub(crate) fn wake(self: &Arc<Self>, id: &str) {
        if let Ok(Some(task)) = self.shard.rows().get(&TASKS.key(id)).map_err(internal) {
            self.spawn(task);
        }
    }

    fn spawn(self: &Arc<Self>, task: DelegationRow) {
        let this = Arc::clone(self);
        self.shard.spawn(async move || this.run_and_call_back(task).await);
    }

    /// If the store is closing, this changes nothing, and the next start takes the task up again.
    async fn run_and_call_back(&self, task: DelegationRow) {
        let outer =
            WaitingRequest { stated_deadline: json!(task.deadline), ..WaitingRequest::default() };
        let work = BackgroundWork::Delegation { delegation_id: task.id.clone() };
        let details = json!({"delegator": task.delegator, "target": task.chain.delegate()});
        let under_way = UnderWay::new(&self.shard, work);
        let outcome = match escalations::next_action(&self.shard, &under_way, details) {
            Ok(NextAction::Run) if under_way.note().await.is_ok() => {
                self.perform(&task, &outer).await.0
            }
            Ok(NextAction::GiveUp) => {
                let mut cause = Failure::new(500, GIVEN_UP, "the host's operator has given it up");
                cause.side_effects = SideEffects::Unknown;
                Err(task_failed(&task, cause))
            }
            _ => return,
        };
        let mut content = match outcome {
            Ok(result) => result,
            Err(failure) => {
                json!({"delegation_id": task.id, "target_agent_id": task.chain.delegate(), "status": "failed", "failure": failure})
            }
        };
        // It has to fit a request to the recipient's handler.
        if content.to_string().len() > self.node.limits().body_bytes.get() / 2 {
            content = json!({"delegation_id": task.id, "target_agent_id": task.chain.delegate(), "status": content["status"], "result_omitted": true});
        }
        let _ = self.shard.transaction(|tx| {
            // The task can be started twice if the operator answers during start-up. Only the first
            // to finish posts the outcome.
            if tx.value_bytes(&TASKS.key(&task.id))?.is_none() {
                return Ok(());
            }
            tx.delete(&TASKS.key(&task.id));
            tx.count_down(&COUNTS.key(task.delegator))?;
            (1..=task.steps.len() as u64)
                .filter_map(|number| step_key(&task, number))
                .for_each(|key| idempotency::forget_key(tx, key));
            let outcome = inbox::compose(
                tx,
                task.id.clone(),
                Topic::DelegationOutcome,
                (task.chain.delegate(), true),
                content,
            );
            #[cfg(feature = "a2a")]
            let outcome = a2a::label(&task, outcome);
            inbox::post(tx, &task.callback, outcome)
        });
    }

    /// Nobody waits for a task with a callback, so it can outlast an overload or a peer's restart.
    async fn with_retries<F: Future<Output = CallOutcome>>(
        &self,
        task: &DelegationRow,
        attempt: impl Fn() -> F,
    ) -> CallOutcome {
        let mut so_far = SideEffects::None;
        let mut failures = 0;
        loop {
            let mut called = attempt().await;
            // An attempt whose end was never heard may have done its work.
            so_far = so_far.and(called.side_effects);
            called.side_effects = so_far;
            let may_pass = called.result.as_mut().is_err_and(|failure| {
                failure.side_effects = so_far;
                RetryPolicy::DELEGATION.is_worth_retrying(failure)
            });
            failures += 1;
            let pause = RetryPolicy::DELEGATION.pause_after(failures);
            if !may_pass
                || task.callback.is_empty()
                || self.shard.clock().now().plus(pause) >= task.deadline
            {
                return called;
            }
            self.shard.clock().sleep(pause).await;
        }
    }

    /// The step is the delegator's request, made through the target and with only the token's scope.
    async fn run_step(
        &self,
        task: &DelegationRow,
        number: u64,
        step: &TaskStep,
        outer: &WaitingRequest,
    ) -> CallOutcome {
        let target = task.chain.delegate();
        let deadline = self.shard.clock().instant() + task.deadline.since(self.shard.clock().now());
        let key = step_key(task, number);
        // A step that was made before a restart stands, even if the chain has expired since.
        if let Some(key) = key.filter(|_| !task.callback.is_empty())
            && let Some(called) = self.idempotency.recall(key).await
        {
            return called;
        }
        if let Some(Err(ended)) =
            outer.session.map(|hash| sessions::check_not_ended(self.shard.rows(), hash))
        {
            return CallOutcome::unrecorded(ended);
        }
        let inherited = match Inherited::from_row(&self.budgets, self.shard.rows(), &task.inherited)
        {
            Ok(inherited) => inherited,
            Err(failure) => return CallOutcome::unrecorded(failure),
        };
        let call = InternalCall {
            inherited,
            proof: task.proof,
            ceiling: Some(task.scope.clone()),
            via: [&task.via[..], &[target]].concat(),
            waiting: outer.waiting.clone(),
            parent_response_id: Some(task.parent_response_id.clone()),
            deadline: Some(outer.deadline.map_or(deadline, |outer| outer.min(deadline))),
            chain: Some(task.chain.to_string()),
            task_id: task.task_id.clone(),
            key,
            ..InternalCall::itself(task.delegator)
        };
        let below = step
            .path
            .strip_prefix('/')
            .filter(|rest| rest.is_empty() || rest.starts_with('?'))
            .unwrap_or(&step.path);
        self.dispatcher
            .call(call, &step.method, &format!("/agents/{target}{below}"), &step.parameters, None)
            .await
    }
}
