//! Runs a delegated task. One with a callback is a row until its outcome is in an inbox, and after
//! a restart its steps' keys keep it from doing anything twice.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_model::{AgentId, Failure, SideEffects, Topic};
use agtp_wire::signed::PriorAction;
use serde_json::{Value, json};

use super::relay;
use crate::{
    change::Change,
    error::internal,
    governance::Inherited,
    host::Host,
    inbox,
    pipeline::{self, Called, Hosted},
    rows::{self, DelegationRow, TaskStep},
    sessions,
    set_aside::{Course, GIVEN_UP, UnderWay, Work},
};

const COUNTED: &str = "delegations";
const BACKOFF_MAX: Duration = Duration::from_secs(30);

/// What the request that waits for a task passes on to it.
#[derive(Default)]
pub(crate) struct Outer {
    pub(crate) waiting: Vec<AgentId>,
    pub(crate) deadline: Option<Instant>,
    pub(crate) session: Option<agtp_model::Digest>,
    /// As its caller wrote it, so that a repeat is the same request at a peer too.
    pub(crate) stated_deadline: Value,
}

/// The outcome, and the records that it rests on.
pub(crate) async fn perform(
    host: &Arc<Host>,
    task: &DelegationRow,
    outer: &Outer,
) -> (Result<Value, Failure>, Vec<PriorAction>) {
    if let Some(peer) = &task.peer {
        let called = patiently(host, task, || relay::pass_on(host, peer, task, outer)).await;
        let outcome = called.outcome.map(|mut result| {
            result
                .as_object_mut()
                .map(|fields| fields.insert("delegation_id".to_owned(), json!(task.id)));
            result
        });
        return (
            outcome.map_err(|failure| relay::explain(task, failure)),
            Vec::from_iter(called.record),
        );
    }
    let (mut done, mut records, mut effects) = (Vec::new(), Vec::new(), SideEffects::None);
    let mut room = host.limits.body_bytes.get();
    for (number, step) in (1..).zip(&task.steps) {
        let called = patiently(host, task, || run_step(host, task, (number, step), outer)).await;
        effects = effects.and(called.side_effects);
        let audit_id = called.record.as_ref().map(|record| record.audit_id);
        records.extend(called.record);
        let mut entry =
            json!({"step": number, "method": step.method, "path": step.path, "audit_id": audit_id});
        match called.outcome {
            // A task cannot gather more than one reply may hold.
            Ok(result) => match room.checked_sub(result.to_string().len()) {
                Some(left) => (room, entry["result"]) = (left, result),
                None => entry["result_omitted"] = true.into(),
            },
            Err(cause) => {
                let mut failure =
                    failed(task, cause).with("failed_step", entry).with("completed_steps", &done);
                (failure.partial, failure.side_effects) = (!done.is_empty(), effects);
                return (Err(failure), records);
            }
        }
        done.push(entry);
    }
    let result = done.last().map(|last| last["result"].clone());
    #[cfg(feature = "a2a")]
    let result = result.map(|mut result| match crate::bridges::a2a::is_carried_by(task) {
        true => crate::bridges::a2a::completed(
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
pub(crate) fn start(change: &mut Change<'_>, task: DelegationRow) -> Result<(), Failure> {
    let most = change.host.limits.delegations_per_agent.get();
    if !change.count_up(COUNTED, task.delegator, most)? {
        let explanation =
            format!("this agent has {most} delegations under way; wait until some have ended");
        return Err(Failure::new(429, "too-many-delegations", explanation).retry_after(5));
    }
    change.put(&rows::delegation(&task.id), &task);
    change.then(move |host| host.spawn(move |host| run_and_call_back(host, task)));
    Ok(())
}

/// Call it once, before any request is taken.
pub(crate) fn resume_all(host: &Arc<Host>) -> Result<(), agtp_storage::Error> {
    for row in host.store.scan(rows::DELEGATIONS, None) {
        let task = rows::decode(&row?.1)?;
        host.spawn(move |host| run_and_call_back(host, task));
    }
    Ok(())
}

/// Has a task that was set aside look at the operator's answer.
pub(crate) fn wake(host: &Arc<Host>, id: String) {
    host.spawn(async move |host| {
        if let Ok(Some(task)) = rows::get(&host.store, &rows::delegation(&id)).map_err(internal) {
            run_and_call_back(host, task).await;
        }
    });
}

/// A 550, with what the target said.
pub(super) fn failed(task: &DelegationRow, cause: Failure) -> Failure {
    let reason = match &*cause.reason {
        "deadline-exceeded" | "chain-expired" => "deadline-exceeded",
        "peer-unreachable" => "peer-unreachable",
        _ => "task-failed",
    };
    let mut failure = Failure::new(550, reason, format!("the delegated task failed with {cause}"));
    failure.side_effects = cause.side_effects;
    failure
        .with("delegation_id", &task.id)
        .with("target_agent_id", task.chain.delegate())
        .with("cause", cause)
}

/// If the store is closing, this changes nothing, and the next start takes the task up again.
async fn run_and_call_back(host: Arc<Host>, task: DelegationRow) {
    let outer = Outer { stated_deadline: json!(task.deadline), ..Outer::default() };
    let work = Work::Delegation { delegation_id: task.id.clone() };
    let details = json!({"delegator": task.delegator, "target": task.chain.delegate()});
    let under_way = UnderWay::new(&host, &work);
    let outcome = match under_way.course(details) {
        Ok(Course::Go) if under_way.note().await.is_ok() => perform(&host, &task, &outer).await.0,
        Ok(Course::GiveUp) => {
            let mut cause = Failure::new(500, GIVEN_UP, "the host's operator has given it up");
            cause.side_effects = SideEffects::Unknown;
            Err(failed(&task, cause))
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
    if content.to_string().len() > host.limits.body_bytes.get() / 2 {
        content = json!({"delegation_id": task.id, "target_agent_id": task.chain.delegate(), "status": content["status"], "result_omitted": true});
    }
    let _ = host.change(|change| {
        // An operator's answer just as the host starts has it taken up twice.
        if change.value_bytes(&rows::delegation(&task.id))?.is_none() {
            return Ok(());
        }
        change.delete(&rows::delegation(&task.id));
        change.count_down(COUNTED, task.delegator)?;
        (1..=task.steps.len() as u64)
            .filter_map(|number| step_key(&task, number))
            .for_each(|key| change.delete(&rows::keyed(key.id)));
        let outcome = inbox::compose(
            change,
            (task.id.clone(), Topic::DelegationOutcome),
            (task.chain.delegate(), true),
            content,
        );
        #[cfg(feature = "a2a")]
        let outcome = crate::bridges::a2a::label(&task, outcome);
        inbox::post(change, &task.callback, outcome)
    });
}

/// Nobody waits for a task with a callback, so it can outlast an overload or a peer's restart.
async fn patiently<F: Future<Output = Called>>(
    host: &Host,
    task: &DelegationRow,
    attempt: impl Fn() -> F,
) -> Called {
    let (mut pause, mut so_far) = (Duration::from_millis(250), SideEffects::None);
    loop {
        let mut called = attempt().await;
        // An attempt whose end was never heard may have done its work.
        so_far = so_far.and(called.side_effects);
        called.side_effects = so_far;
        let may_pass = called.outcome.as_mut().is_err_and(|failure| {
            failure.side_effects = so_far;
            failure.retryable
                || failure.details.get("cause").is_some_and(|cause| cause["retryable"] == true)
        });
        if !may_pass || task.callback.is_empty() || host.clock.now().plus(pause) >= task.deadline {
            return called;
        }
        host.clock.sleep_until(host.clock.instant() + pause).await;
        pause = (pause * 2).min(BACKOFF_MAX);
    }
}

/// The step is the delegator's request, made through the target and with only the token's scope.
async fn run_step(
    host: &Arc<Host>,
    task: &DelegationRow,
    (number, step): (u64, &TaskStep),
    outer: &Outer,
) -> Called {
    let (target, deadline) =
        (task.chain.delegate(), host.clock.instant() + task.deadline.since(host.clock.now()));
    let key = step_key(task, number);
    // A step that was made before a restart stands, even if the chain has expired since.
    if let Some(key) = key.filter(|_| !task.callback.is_empty())
        && let Some(called) = pipeline::recall(host, key).await
    {
        return called;
    }
    if let Some(Err(ended)) = outer.session.map(|hash| sessions::check_not_ended(host, hash)) {
        return Called::unrecorded(ended);
    }
    let inherited = match Inherited::from_row(host, &task.inherited) {
        Ok(inherited) => inherited,
        Err(failure) => return Called::unrecorded(failure),
    };
    let hosted = Hosted {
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
        ..Hosted::itself(task.delegator)
    };
    let below = step
        .path
        .strip_prefix('/')
        .filter(|rest| rest.is_empty() || rest.starts_with('?'))
        .unwrap_or(&step.path);
    hosted
        .call(host, (&step.method, &format!("/agents/{target}{below}")), &step.parameters, None)
        .await
}

fn step_key(task: &DelegationRow, number: u64) -> Option<rows::Key> {
    task.key.map(|key| key.derive(&[&number.to_be_bytes()]))
}
