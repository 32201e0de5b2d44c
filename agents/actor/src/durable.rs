//! What a durable handler can do beyond an ordinary one. Each operation's outcome is stored, so a
//! replay gets it again without doing the work again.

use std::{error::Error, future::poll_fn, pin::pin, rc::Rc, task::Poll, time::Duration};

use agtp_model::{Escalation, Failure};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Context, Decision, RunError, Step,
    operations::{Awaited, Draw, Update},
    run_port::{Operation, OperationOutcome, Raised, StepStart},
};

/// What a step's function returns. `?` converts any error, and `.into()` a text.
pub type StepResult<T> = Result<T, Box<dyn Error>>;

impl Context {
    /// The id of the run, if the handler is durable.
    pub fn run_id(&self) -> Option<&str> {
        self.call.port.run().map(|run| run.id())
    }

    /// Runs `work` and stores its result or its error. A stored step never runs again. One that a
    /// crash cut off runs again, with the same [`step_key`](Self::step_key).
    ///
    /// The work may stream and spend. It may not use state, send messages, or begin other operations.
    pub async fn step<T: Serialize + DeserializeOwned>(
        &self,
        step: impl Into<Step>,
        mut work: impl AsyncFnMut() -> StepResult<T>,
    ) -> Result<T, RunError> {
        let awaited = self.begin(Operation::Step(step.into()))?;
        let mut update = poll_fn(|task| awaited.poll_update(task)).await;
        loop {
            match update {
                Update::Ended(outcome) => return typed(outcome),
                Update::Start(start) => update = self.attempt(&awaited, start, &mut work).await,
            }
        }
    }

    /// Inside a step: a key for an outside API, by which it can tell that a request is a repeat.
    pub fn step_key(&self) -> Option<String> {
        self.state.step().map(|step| step.key.clone())
    }

    /// Waits for so long, through any restarts. The agent is free meanwhile.
    pub async fn sleep(&self, time: Duration) -> Result<(), RunError> {
        typed(self.begin(Operation::Sleep(time))?.outcome().await)
    }

    /// Raises an escalation, and waits until it is accepted. The agent is free meanwhile.
    pub async fn approval(&self, escalation: Escalation) -> Result<Decision, RunError> {
        typed(self.begin(Operation::Approval(escalation))?.outcome().await)
    }

    /// Waits for the next signal of this name, and returns its content. One that came early is
    /// kept. The agent is free meanwhile.
    pub async fn signal<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: Option<Duration>,
    ) -> Result<T, RunError> {
        typed(self.begin(Operation::Signal { name: name.to_owned(), timeout })?.outcome().await)
    }

    /// A random number from 0 up to 1. A replay gets the same one.
    pub fn random(&self) -> f64 {
        // The 53 bits that a float holds exactly.
        (self.draw(Draw::Number) >> 75) as f64 / (1_u64 << 53) as f64
    }

    /// A random UUID. A replay gets the same one.
    pub fn uuid(&self) -> String {
        uuid::Builder::from_random_bytes(self.draw(Draw::Uuid).to_be_bytes())
            .into_uuid()
            .to_string()
    }

    fn draw(&self, draw: Draw) -> u128 {
        match self.call.port.run().filter(|_| self.state.step().is_none()) {
            Some(run) => {
                let bytes = self.operations.draw(run, draw);
                u128::from_be_bytes(std::array::from_fn(|place| bytes[place]))
            }
            None => rand::random(),
        }
    }

    /// Runs one attempt at a step, until the run has something new to say about that step.
    async fn attempt<T: Serialize>(
        &self,
        awaited: &Awaited<'_>,
        start: Rc<StepStart>,
        work: &mut impl AsyncFnMut() -> StepResult<T>,
    ) -> Update {
        let mut running = pin!(async { work().await });
        let mut has_finished = false;
        poll_fn(|task| {
            let update = awaited.poll_update(task);
            if update.is_pending()
                && !has_finished
                && let Poll::Ready(result) =
                    self.state.in_step(&start, || running.as_mut().poll(task))
            {
                has_finished = true;
                if let Some(run) = self.call.port.run() {
                    run.finish_step(start.number, start.attempt, untyped(result));
                }
            }
            update
        })
        .await
    }
}

fn untyped(result: StepResult<impl Serialize>) -> OperationOutcome {
    match result.map(serde_json::to_value) {
        Ok(Ok(value)) => OperationOutcome::Value(value),
        Ok(Err(cause)) => OperationOutcome::Failure(invalid_step_result(cause)),
        Err(error) => OperationOutcome::Raised(Raised {
            message: format!("{:.2000}", error.to_string()),
            is_final: false,
            data: Value::Null,
        }),
    }
}

fn typed<T: DeserializeOwned>(outcome: OperationOutcome) -> Result<T, RunError> {
    match outcome {
        OperationOutcome::Value(value) => serde_json::from_value(value).map_err(|cause| {
            let explanation = format!(
                "a step's result or a signal does not fit its type: {:.200}",
                cause.to_string()
            );
            RunError::Refused(Failure::new(500, "unexpected-output", explanation))
        }),
        OperationOutcome::Raised(raised) => Err(RunError::StepFailed(raised.message)),
        OperationOutcome::Failure(failure) => Err(failure.into()),
        OperationOutcome::Cancelled(_) => Err(RunError::Cancelled),
    }
}

/// The failure of a step whose function ran, but whose result cannot be stored.
pub fn invalid_step_result(cause: impl std::fmt::Display) -> Failure {
    let explanation = format!(
        "its result cannot be stored: {cause}; return JSON values, and keep large data elsewhere"
    );
    Failure::new(500, "invalid-step-result", explanation)
}
