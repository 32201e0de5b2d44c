//! How an operation of a run can fail, and what an approval returns.

use agtp_model::{AgentId, Failure, Reason, Timestamp};
use serde::{Deserialize, Serialize};

/// Why a step, a sleep, an approval or a signal gave no result. Passing it on with `?` ends the run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The run has been cancelled. The handler may still run steps and make calls, to clean up.
    #[error("the run was cancelled")]
    Cancelled,
    /// The approval was rejected, or nobody decided it by its deadline.
    #[error("the approval was not given")]
    Rejected(Box<Decision>),
    /// The step or the signal took longer than its timeout.
    #[error("{0}")]
    TimedOut(Failure),
    /// A crash cut off a step that may run at most once.
    #[error("{0}")]
    OutcomeUnknown(Failure),
    /// The step's function returned this error.
    #[error("{0}")]
    StepFailed(String),
    /// The host refused the operation, or its result does not fit its type.
    #[error("{0}")]
    Refused(Failure),
}

/// How an approval ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// The escalation.
    pub escalation_id: String,
    /// The agent that decided. `None` if the deadline passed.
    pub decided_by: Option<AgentId>,
    /// That agent's name.
    pub decided_by_name: Option<String>,
    /// The person who decided, if that was a client of the HTTP gateway.
    pub principal_id: Option<String>,
    /// The reason that was given.
    pub reason: Option<String>,
    /// The host's signed statement of the decision.
    pub attestation: Option<String>,
    /// When it was decided.
    pub decided_at: Timestamp,
}

impl Decision {
    /// For the host.
    #[doc(hidden)]
    pub fn new(escalation_id: String, decided_at: Timestamp) -> Self {
        Self {
            escalation_id,
            decided_by: None,
            decided_by_name: None,
            principal_id: None,
            reason: None,
            attestation: None,
            decided_at,
        }
    }

    /// The failure of an approval that was not given.
    #[doc(hidden)]
    pub fn refusal(&self) -> Failure {
        match self.decided_by {
            Some(_) => Failure::new(403, Reason::ApprovalRejected, "the approval was rejected"),
            None => {
                Failure::new(408, Reason::ApprovalExpired, "nobody decided the approval in time")
            }
        }
        .with("decision", self)
    }
}

impl From<Failure> for RunError {
    fn from(failure: Failure) -> Self {
        let decision = failure.details.get("decision").map(Decision::deserialize);
        match decision {
            Some(Ok(decision)) => Self::Rejected(Box::new(decision)),
            _ if failure.is_any_of(&[Reason::StepTimedOut, Reason::SignalTimedOut]) => {
                Self::TimedOut(failure)
            }
            _ if failure.is(Reason::OutcomeUnknown) => Self::OutcomeUnknown(failure),
            _ => Self::Refused(failure),
        }
    }
}

/// The failure of a run that was cancelled.
pub fn run_cancelled() -> Failure {
    Failure::new(409, Reason::RunCancelled, "the run was cancelled")
}
