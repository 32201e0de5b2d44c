//! What a durable handler asks of its run, and what it hears back.
//!
//! The handler begins operations, and asks for an event whenever it can go no further. It gets one
//! event at a time, so a replay can hand it the same events in the same order.

use std::{
    task::{self, Poll},
    time::Duration,
};

use agtp_model::{Cost, Digest, Escalation, Failure, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::outbound::Outbound;

const STEP_TIMEOUT_DEFAULT: Duration = Duration::from_secs(600);

/// One pass of a handler over its run. Once the pass has ended, nothing here has any effect.
pub trait RunPort: Send + Sync {
    /// The run's id.
    fn id(&self) -> &str;
    /// What the run's random numbers are derived from.
    fn seed(&self) -> Digest;
    /// The real time. [`Port::now`](crate::port::Port::now) is the time of the last event.
    fn clock_time(&self) -> Timestamp;
    /// Whether the run may have crashed its workers, and so must have one to itself.
    fn needs_own_process(&self) -> bool;
    /// Says that the handler shares a process, so that a crash or a hang may be another's fault.
    fn note_shared_process(&self);
    /// Says that its worker is leaving. The run finishes the steps that it has begun, and goes on in another.
    fn change_worker(&self);
    /// Begins an operation, and returns its number. The first has the number 1.
    fn begin(&self, operation: Operation) -> u32;
    /// Says how one attempt at a step has ended.
    fn finish_step(&self, number: u32, attempt: u32, outcome: OperationOutcome);
    /// Says that the handler no longer waits for an operation.
    fn abandon(&self, number: u32);
    /// Asks for the next event. Call it only when the handler can go no further without one.
    fn poll_event(&self, task: &mut task::Context<'_>) -> Poll<RunEvent>;
    /// Stores a chunk for the run's followers. `step` is the step that sends it, if one does.
    fn stream(&self, step: Option<u32>, chunk: Value) -> Result<(), Failure>;
    /// Charges the run's budget from inside a step.
    fn spend_in_step(&self, step: u32, cost: &Cost) -> Result<(), Failure>;
    /// What is left of that budget, as a step sees it.
    fn budget_left_in_step(&self) -> Option<Cost>;
}

/// Something whose outcome a run stores.
pub enum Operation {
    /// The handler runs a function, once it is told to start.
    Step(Step),
    /// A call to an agent.
    Call(Outbound),
    /// A wait for so long.
    Sleep(Duration),
    /// A wait for a decision.
    Approval(Escalation),
    /// A wait for a signal.
    Signal {
        /// The signal's name.
        name: String,
        /// How long to wait at most.
        timeout: Option<Duration>,
    },
    /// One that could not be read. It fails at once, with this explanation.
    Invalid(String),
}

/// A step's name and options. A `&str` converts to a step with the default options.
#[derive(Clone, Debug)]
#[must_use]
pub struct Step {
    #[doc(hidden)]
    pub name: String,
    #[doc(hidden)]
    pub timeout: Duration,
    #[doc(hidden)]
    pub retries: u32,
    #[doc(hidden)]
    pub is_at_most_once: bool,
}

impl Step {
    /// A step that has 600 seconds, and is not tried again if it fails.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            timeout: STEP_TIMEOUT_DEFAULT,
            retries: 0,
            is_at_most_once: false,
        }
    }

    /// How long each attempt may take.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How often it is tried again after an error or a timeout.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// If a crash cuts it off, it fails with `OutcomeUnknown` instead of running again.
    pub fn at_most_once(self) -> Self {
        Self { is_at_most_once: true, ..self }
    }
}

impl From<&str> for Step {
    fn from(name: &str) -> Self {
        Self::named(name)
    }
}

/// How an operation has ended.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationOutcome {
    /// With this result.
    Value(Value),
    /// The step's own function failed.
    Raised(Raised),
    /// The host, or the agent that was called, refused or gave up.
    Failure(Failure),
    /// The run was cancelled, and so were all operations up to this number.
    Cancelled(u32),
}

/// An error of a step's function.
#[derive(Clone, Serialize, Deserialize)]
pub struct Raised {
    /// For the operator.
    pub message: String,
    /// Whether trying again would be of no use.
    #[serde(default, rename = "final")]
    pub is_final: bool,
    /// What the handler's language needs in order to raise it again.
    #[serde(default)]
    pub data: Value,
}

/// What a run tells its handler.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RunEvent {
    /// Run these steps' functions. An earlier attempt at any of them is to be dropped.
    Start(Vec<StepStart>),
    /// An operation has ended.
    Ended {
        /// The operation.
        number: u32,
        /// How it ended.
        outcome: OperationOutcome,
        /// The run's time from now on.
        now: Timestamp,
    },
}

/// One attempt at a step.
#[derive(Serialize)]
pub struct StepStart {
    /// The step.
    pub number: u32,
    /// From 1.
    pub attempt: u32,
    /// The same for every attempt at this step, and different for every other step.
    pub key: String,
    /// The step's span.
    pub traceparent: Option<String>,
}
