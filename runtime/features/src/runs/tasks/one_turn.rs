//! The task of an ordinary handler. It ends in its one turn, so that turn's seal stores it as an ended run.

use agtp_core::{
    request::{CallerKey, Granted, SealPart, SealedRecord, TaskMessage},
    shard::Transaction,
};
use agtp_model::{Contract, Failure, SideEffects, Timestamp};
use serde_json::{Value, json};

use crate::runs::{
    Runs,
    rows::{Route, RunKey, RunStatus, RunSummary, SUMMARIES},
    status,
    task_rows::{self, LARGE_RESPONSES},
};

/// Others may wait for the seal, so a larger response is stored unread.
const READ_BYTES_MAX: usize = 64 * 1024;

struct OneTurnTask {
    message: TaskMessage,
    owner: CallerKey,
    route: Route,
    started_at: Timestamp,
}

impl Runs {
    /// Refuses an A2A message whose task is there already. Call it while the request holds its key.
    pub fn check_task_is_new(&self, granted: &Granted<'_>) -> Result<(), Failure> {
        match granted.incoming.source.task_message() {
            Some(message)
                if self.shard.rows().value_bytes(&SUMMARIES.key(&message.task_id))?.is_some() =>
            {
                Err(Failure::new(
                    409,
                    "task-exists",
                    "this message has begun a task already; ask for that",
                ))
            }
            _ => Ok(()),
        }
    }

    /// What stores the task, if the request is an A2A message that a turn answers.
    pub fn task_of_turn(
        &self,
        granted: &Granted<'_>,
        contract: &Contract,
    ) -> Option<Box<dyn SealPart>> {
        Some(Box::new(OneTurnTask {
            message: granted.incoming.source.task_message()?.clone(),
            owner: granted.caller.key.clone()?,
            route: Route {
                method: contract.method.clone(),
                path: contract.path.as_str().to_owned(),
                approval: None,
                version: None,
            },
            started_at: self.shard.clock().now(),
        }))
    }
}

impl SealPart for OneTurnTask {
    fn record(
        &mut self,
        tx: &mut Transaction<'_>,
        sealed: &SealedRecord<'_>,
    ) -> Result<(), Failure> {
        let may_be_sent_again = sealed.failure.is_some_and(|failure| failure.retryable)
            && sealed.side_effects == SideEffects::None;
        if may_be_sent_again || status::check_not_retired(tx, sealed.record.agent_id).is_err() {
            return Ok(());
        }
        let id = &self.message.task_id;
        let body = Some(&sealed.response.body).filter(|body| body.len() <= READ_BYTES_MAX);
        let outcome = match (sealed.failure, body) {
            (Some(failure), _) => Err(body
                .and_then(|body| serde_json::from_slice(body).ok())
                .unwrap_or_else(|| failure.clone())),
            (None, Some(body)) => Ok(result_in(body)),
            (None, None) => {
                tx.put(&LARGE_RESPONSES.key(RunKey::of(id)), &sealed.response.body);
                Ok(json!({"result_omitted": true}))
            }
        };
        let mut run = RunSummary {
            route: Some(self.route.clone()),
            status: if outcome.is_ok() { RunStatus::Completed } else { RunStatus::Failed },
            end: Some((outcome, sealed.audit_id)),
            ended_at: Some(tx.now),
            ..RunSummary::new(id.clone(), self.owner.clone(), sealed.record, self.started_at)
        };
        task_rows::begin(tx, &mut run, &self.message);
        status::index(tx, &run);
        tx.put_until(
            &SUMMARIES.key(id),
            &run,
            tx.now.plus(tx.limits().retention_seconds.duration()),
        );
        Ok(())
    }
}

/// The handler's output, out of the envelope of an EXECUTE's response.
pub(super) fn result_in(response: &[u8]) -> Value {
    let mut body = serde_json::from_slice::<Value>(response).unwrap_or_default();
    body.get_mut("result").map(Value::take).unwrap_or(body)
}
