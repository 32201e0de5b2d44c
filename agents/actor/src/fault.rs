//! A handler's failure as its host sees it, whatever language the handler is written in.

use agtp_model::Failure;

use crate::StateError;

/// Why a handler gave no output.
#[derive(Debug)]
pub enum Fault {
    /// The caller is told this.
    Refused(Failure),
    /// Only the operator is told this.
    Internal(String),
    /// The same, and it counts towards parking the agent.
    Crashed(String),
    /// Its process ended. That is a crash for a turn, but a run goes on in another process.
    WorkerLost(String),
}

impl From<StateError> for Fault {
    fn from(error: StateError) -> Self {
        Self::Internal(error.to_string())
    }
}
