//! A client's messages. The first begins a task, and each later one is the signal that it waits for.

use agtp_core::shard::Transaction;
use agtp_model::{Digest, Failure};
use agtp_wire::signed::StepKind;
use serde_json::Value;

use crate::runs::{
    Runs, chunks,
    rows::{RunKey, RunSummary, Wait},
    signals, status,
    task_rows::{self, MESSAGE_IDS},
};

/// The id of the task that a message begins, and of its conversation if it names none. A repeat of the
/// message gets the same, and so finds its task.
#[cfg(feature = "a2a")]
pub fn ids_for_message(
    caller: agtp_model::AgentId,
    principal: Option<&str>,
    agent: &str,
    message_id: &str,
) -> (String, String) {
    let uuid = |purpose: &str| {
        let hash = Digest::of(
            serde_json::json!([purpose, caller, principal, agent, message_id]).to_string(),
        );
        uuid::Builder::from_custom_bytes(std::array::from_fn(|at| hash.0[at]))
            .into_uuid()
            .to_string()
    };
    (crate::runs::rows::id_prefix(caller) + &uuid("task"), uuid("context"))
}

/// The signal that a run wants from its caller. A run that a handler has called is that agent's to signal.
pub(super) fn input_wanted(run: &RunSummary) -> Option<&Wait> {
    let calls_for_its_caller = run.route.as_ref().is_none_or(|route| route.approval.is_some());
    run.waits.iter().find(|wait| {
        wait.kind == StepKind::Signal && (wait.run_id.is_none() || calls_for_its_caller)
    })
}

impl Runs {
    /// Gives a task the message that it waits for. A repeat of an earlier one does nothing.
    pub(in crate::runs) fn answer_task(
        &self,
        tx: &mut Transaction<'_>,
        mut run: RunSummary,
        (message_id, kept): (&str, &Value),
        message: Value,
    ) -> Result<(), Failure> {
        if tx.get(&MESSAGE_IDS.key((RunKey::of(&run.id), Digest::of(message_id))))?.is_some() {
            return Ok(());
        }
        let not_wanted = || {
            let explanation =
                "this task waits for no input; leave out taskId to begin another in its context";
            Failure::new(409, "no-input-wanted", explanation)
        };
        task_rows::add_message(tx, &mut run, message_id, kept);
        if let Some(task) = &mut run.task {
            task.answered_chunk =
                chunks::last(tx.committed(), RunKey::of(&run.id))?.map_or(0, |(number, _)| number);
        }
        // Each run on the way down to the one that waits must look again.
        loop {
            let wait = input_wanted(&run).ok_or_else(not_wanted)?.clone();
            let Some(called) = wait.run_id else {
                signals::keep(tx, &mut run, &wait.name.unwrap_or_default(), message)?;
                self.wake_and_save(tx, run);
                return Ok(());
            };
            self.wake_and_save(tx, run);
            run = status::load_open(tx, &called)?.ok_or_else(not_wanted)?;
        }
    }
}
