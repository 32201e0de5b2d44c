//! What a run's parties can do to it: cancel, signal and resume. And AWAIT, by which a recipe takes
//! a signal.

use std::sync::Arc;

use agtp_core::{
    request::{Answer, Method, MethodCall, Reply, StepMaker, Viewer},
    setup::{MethodSpec, StepRule},
    shard::{BackgroundWork, Transaction},
};
use agtp_model::{Failure, Impact, Reason};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Runs,
    inspect::find_own,
    rows::{RunKey, RunStatus, RunSummary},
    signals, status, versions,
};
use crate::escalations;

#[derive(Deserialize, JsonSchema)]
struct RunInput {
    #[expect(dead_code, reason = "it only lets the schema take the field")]
    target: Option<RunTarget>,
    /// The run.
    #[schemars(length(max = 256))]
    run_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RunTarget {
    Run,
}

#[derive(Deserialize, JsonSchema)]
struct SignalInput {
    /// The run.
    #[schemars(length(max = 256))]
    run_id: String,
    /// The signal's name.
    #[schemars(length(min = 1, max = 256))]
    signal: String,
    /// What the run is given.
    #[serde(default)]
    content: Value,
}

#[derive(Deserialize, JsonSchema)]
struct AwaitInput {
    /// The signal's name.
    #[schemars(length(min = 1, max = 256))]
    name: String,
}

/// REVOKE: cancels a run.
pub(crate) fn cancel_method() -> Method<Arc<Runs>> {
    Method::new(about_a_run("REVOKE", "Cancels a run."), Runs::cancel_on_request)
}

/// NOTIFY: sends a run a signal.
pub(crate) fn signal_method() -> Method<Arc<Runs>> {
    Method::new(about_a_run("NOTIFY", "Sends a run a signal."), Runs::signal)
}

/// REINSTATE: resumes a blocked run, for an operator.
pub(crate) fn resume_method() -> Method<Arc<Runs>> {
    Method::new(about_a_run("REINSTATE", "Resumes a blocked run, for an operator."), Runs::unblock)
}

/// AWAIT: as a step of a recipe, waits for a signal.
pub(crate) fn await_method() -> Method<Arc<Runs>> {
    let spec = MethodSpec::new(
        "AWAIT",
        &["/signals/{name}"],
        "As a step of a recipe, waits for a signal.",
    );
    Method::new(
        MethodSpec {
            impact: Impact::Reversible,
            step: StepRule::WaitsForSignal,
            yields_to_handler: true,
            ..spec
        },
        Runs::take_signal,
    )
}

fn about_a_run(verb: &'static str, description: &'static str) -> MethodSpec {
    let spec = MethodSpec::new(verb, &["/"], description);
    MethodSpec { impact: Impact::Irreversible, chosen_by: &["run_id"], ignores_pause: true, ..spec }
}

impl Runs {
    async fn cancel_on_request(
        self: &Arc<Self>,
        input: RunInput,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let by = call.caller.key.as_ref().map_or(self.shard.host_id(), |caller| caller.agent);
        let viewer = Viewer::of(&call);
        Ok(self.change(input.run_id, &call, move |runs, tx, run| {
            if run.is_an_undo && !viewer.oversees(run.agent()) {
                return Err(Failure::new(
                    403,
                    "not-your-run",
                    "this run undoes a recipe's step, so only an operator may cancel it",
                ));
            }
            // So that a cancel can be repeated.
            if run.status != RunStatus::Cancelled {
                check_open(&run)?;
            }
            runs.cancel(tx, vec![run.id], by)
        }))
    }

    async fn signal(
        self: &Arc<Self>,
        input: SignalInput,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let task_message = call
            .incoming
            .source
            .task_message()
            .map(|message| (message.message_id.clone(), message.kept.clone()));
        Ok(self.change(input.run_id, &call, move |runs, tx, mut run| {
            if let Some((id, kept)) = task_message {
                return runs.answer_task(tx, run, (&id, &kept), input.content);
            }
            check_open(&run)?;
            signals::keep(tx, &mut run, &input.signal, input.content)?;
            runs.wake_and_save(tx, run);
            Ok(())
        }))
    }

    async fn unblock(
        self: &Arc<Self>,
        input: RunInput,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let viewer = Viewer::of(&call);
        if viewer.tenant().is_none() {
            call.require_operator()?;
        }
        Ok(self.change(input.run_id, &call, move |runs, tx, mut run| {
            if !viewer.oversees(run.agent()) {
                let explanation =
                    "this run is not of your tenant's agents; ask an operator to resume it";
                return Err(Failure::new(403, "not-your-run", explanation));
            }
            check_open(&run)?;
            if run.status != RunStatus::Blocked {
                let explanation =
                    "only a blocked run can be resumed, and this one is not; see its status";
                return Err(Failure::new(409, "run-not-blocked", explanation)
                    .with("run_status", run.status));
            }
            let work = BackgroundWork::Run { run_id: run.id.clone() };
            run.blocked_reason = None;
            versions::move_to_current(tx, &mut run)?;
            runs.wake_and_save(tx, run);
            tx.delete(&work.crashes_key());
            let Some(question) = tx.get(&work.escalation_key())? else { return Ok(()) };
            tx.delete(&work.escalation_key());
            escalations::withdraw(tx, &question)
        }))
    }

    /// Changes a run in the request's seal, if the caller is one of its parties.
    fn change(
        self: &Arc<Self>,
        id: String,
        call: &MethodCall<'_>,
        change: impl FnOnce(&Self, &mut Transaction<'_>, RunSummary) -> Result<(), Failure>
        + Send
        + 'static,
    ) -> Answer {
        let viewer = Viewer::of(call);
        let this = Arc::clone(self);
        Answer::at_commit(move |tx, receipt| {
            let run = find_own(status::load(tx, &id)?, &viewer)?;
            change(&this, tx, run)?;
            receipt.note_run(&id);
            let status = status::load(tx, &id)?.map(|run| run.status);
            Ok(Reply::result(json!({"run_id": id, "status": status})))
        })
    }

    /// The reply is kept under the step's key in the same commit, so the signal is taken once.
    async fn take_signal(
        self: &Arc<Self>,
        AwaitInput { name }: AwaitInput,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let step = call.incoming.source.step().filter(|step| step.maker == StepMaker::Recipe);
        let run = step.map(|step| RunKey::of(&step.note.run_id)).ok_or_else(|| {
            Failure::new(409, "not-a-step", "only a recipe's step can wait for a signal here; in a durable handler, use cx.signal")
        })?;
        Ok(Answer::at_commit(move |tx, _| {
            tx.lock();
            let (key, signal) = signals::next(tx.committed(), run, &name)?.ok_or_else(|| {
                Failure::new(409, Reason::NoSignal, "no such signal has come yet")
            })?;
            tx.delete(&key);
            Ok(Reply::result(json!({"content": signal.content})))
        }))
    }
}

fn check_open(run: &RunSummary) -> Result<(), Failure> {
    match run.end {
        None => Ok(()),
        Some(_) => Err(Failure::new(
            409,
            "run-ended",
            "this run has ended, so nothing was done; INSPECT it for its outcome",
        )
        .with("run_status", run.status)),
    }
}
