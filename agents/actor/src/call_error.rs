//! How a call can fail, and what its handler's own caller is told of that.

use agtp_model::{Failure, Invalid, Reason};

use crate::{DeclaredError, declared_error::snake_case, fault::Fault};

/// A call that was refused, or failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{failure}")]
pub struct CallError {
    failure: Failure,
    on_behalf: bool,
}

impl CallError {
    /// Its status code.
    pub fn status(&self) -> u16 {
        self.failure.status
    }

    /// Its reason, such as `scope-exceeded`.
    pub fn reason(&self) -> &str {
        &self.failure.reason
    }

    /// The error of the endpoint's own that this is, if it is one of `E`.
    pub fn declared<E: DeclaredError>(&self) -> Option<E> {
        let is_named =
            |declared: &&E| self.status() == 422 && snake_case(declared.name()) == self.reason();
        E::ALL.iter().find(is_named).copied()
    }

    /// Whether a run was cancelled: the handler's own, or the one that it called.
    pub fn is_cancelled(&self) -> bool {
        self.failure.is(Reason::RunCancelled)
    }

    /// For a call that a worker made.
    #[doc(hidden)]
    pub fn new(failure: Failure, on_behalf: bool) -> Self {
        Self { failure, on_behalf }
    }

    /// All that the response said.
    pub fn failure(&self) -> &Failure {
        &self.failure
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        Self { failure, on_behalf: false }
    }
}

impl From<Invalid> for CallError {
    fn from(cause: Invalid) -> Self {
        Failure::new(400, "invalid-call", cause).into()
    }
}

/// The turn's caller is told what is its own business, and otherwise only that a call failed.
impl From<CallError> for Fault {
    fn from(CallError { mut failure, on_behalf }: CallError) -> Self {
        let is_about_the_whole = matches!(failure.status, 456 | 457 | 462)
            || failure.is_any_of(&[
                Reason::CallCycle,
                Reason::CallDepthExceeded,
                Reason::DeadlineExceeded,
            ]);
        if is_about_the_whole || (on_behalf && matches!(failure.status, 262 | 455)) {
            failure.details.remove("calls");
            return Self::Refused(failure);
        }
        tracing::warn!(cause = ?failure.to_string(), "a handler gave up on a failed call");
        let explanation =
            format!("a call to another agent ended with {} {}", failure.status, failure.reason);
        Self::Refused(match failure.may_be_repeated() {
            true => Failure::new(503, "call-failed", explanation).retry_after(1),
            false => Failure::new(500, "call-failed", explanation),
        })
    }
}
