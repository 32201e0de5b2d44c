//! What a worker tells the run of a durable handler. These frames get no result: the worker learns what
//! has come of them from the events that it asks for.

use std::{collections::HashSet, time::Duration};

use agtp_agent::{
    CallError, Step,
    hosting::{
        Fault, Operation, OperationOutcome, Outbound, Raised, RunEvent, RunPort,
        invalid_step_result, run_cancelled,
    },
};
use agtp_model::{Escalation, Period, fill_path};
use serde::Deserialize;
use serde_json::Value;

use crate::operation::Call;

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Begin {
    Step {
        name: String,
        timeout: Option<Period>,
        #[serde(default)]
        retries: u32,
        #[serde(default)]
        at_most_once: bool,
    },
    Call(Call),
    Sleep {
        seconds: Value,
    },
    Approval(Escalation),
    Signal {
        name: String,
        timeout: Option<Value>,
    },
    /// Stands for one that held a value which the host refuses.
    Invalid {
        message: String,
    },
}

#[derive(Deserialize)]
struct Finish {
    number: u32,
    attempt: u32,
    #[serde(default)]
    value: Value,
    raised: Option<Raised>,
    /// Why the step's result could not be sent.
    invalid: Option<String>,
}

/// The worker's side of one pass over a run.
#[derive(Default)]
pub(crate) struct RunOperations {
    /// The calls that have not ended, each with whether it is made on the caller's behalf.
    calls: HashSet<(u32, bool)>,
}

impl RunOperations {
    /// Does what a frame says, if it is one of a run's. Otherwise it gives the frame back.
    pub(crate) fn take(&mut self, frame: Value, run: &dyn RunPort) -> Result<Option<Value>, Fault> {
        let malformed = |cause: serde_json::Error| {
            Fault::Internal(format!("its worker sent a malformed frame: {cause}"))
        };
        match frame["op"].as_str() {
            Some("begin") => {
                let begin = serde_json::from_value(frame).map_err(|cause| cause.to_string());
                let operation = begin
                    .and_then(operation)
                    .unwrap_or_else(|fault| Operation::Invalid(format!("{fault:.400}")));
                let on_behalf = if let Operation::Call(call) = &operation {
                    Some(call.on_behalf)
                } else {
                    None
                };
                let number = run.begin(operation);
                self.calls.extend(on_behalf.map(|on_behalf| (number, on_behalf)));
            }
            Some("finish") => {
                let Finish { number, attempt, value, raised, invalid } =
                    serde_json::from_value(frame).map_err(malformed)?;
                let outcome = match (invalid, raised) {
                    (Some(cause), _) => {
                        OperationOutcome::Failure(invalid_step_result(format!("{cause:.400}")))
                    }
                    (_, Some(raised)) => OperationOutcome::Raised(raised),
                    _ => OperationOutcome::Value(value),
                };
                run.finish_step(number, attempt, outcome);
            }
            Some("abandon") => run.abandon(u32::deserialize(&frame["number"]).map_err(malformed)?),
            _ => return Ok(Some(frame)),
        }
        Ok(None)
    }

    /// The number of an operation that has failed, and what its caller is told if the handler gives up on it.
    pub(crate) fn failure_in(&mut self, event: &RunEvent) -> Option<(u32, Blame)> {
        let RunEvent::Ended { number, outcome, .. } = event else { return None };
        let on_behalf =
            [false, true].into_iter().find(|on_behalf| self.calls.remove(&(*number, *on_behalf)));
        let blame = match (outcome, on_behalf) {
            (OperationOutcome::Failure(failure), Some(on_behalf)) => {
                Blame::Call(CallError::new(failure.clone(), on_behalf))
            }
            (OperationOutcome::Failure(failure), None) => Blame::Operation(failure.clone()),
            (OperationOutcome::Cancelled(_), _) => Blame::Operation(run_cancelled()),
            (OperationOutcome::Value(_) | OperationOutcome::Raised(_), _) => return None,
        };
        Some((*number, blame))
    }
}

/// A failure that a worker may pass on to its caller.
pub(crate) enum Blame {
    Call(CallError),
    Operation(agtp_model::Failure),
}

impl From<Blame> for Fault {
    fn from(blame: Blame) -> Self {
        match blame {
            Blame::Call(error) => error.into(),
            Blame::Operation(failure) => Self::Refused(failure),
        }
    }
}

fn operation(begin: Begin) -> Result<Operation, String> {
    // A time that has passed already is no wait.
    let time = |given: Value| match given.as_f64() {
        Some(seconds) => Ok(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)),
        None => Period::try_from(given)
            .map(Period::get)
            .map_err(|cause| format!("the time of a wait: {cause}")),
    };
    Ok(match begin {
        Begin::Step { name, timeout, retries, at_most_once } => {
            let step = Step::named(name).retries(retries);
            let step = timeout.into_iter().fold(step, |step, timeout| step.timeout(timeout.get()));
            Operation::Step(if at_most_once { step.at_most_once() } else { step })
        }
        Begin::Call(Call { method, path, mut input, on_behalf, scope }) => {
            let path = fill_path(&path, &mut input).map_err(|cause| cause.to_string())?;
            Operation::Call(Outbound { method, path, input, on_behalf, scope })
        }
        Begin::Sleep { seconds } => Operation::Sleep(time(seconds)?),
        Begin::Approval(escalation) => Operation::Approval(escalation),
        Begin::Signal { name, timeout } => {
            Operation::Signal { name, timeout: timeout.map(time).transpose()? }
        }
        Begin::Invalid { message } => return Err(message),
    })
}
