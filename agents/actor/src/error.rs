//! How a handler says no, and how it fails.

use std::fmt;

use agtp_model::Failure;

use crate::{
    CallError, DeclaredError, NoError, RunError, StateError, declared_error::snake_case,
    fault::Fault, run_error::run_cancelled,
};

/// What a handler returns. On any error, the turn's writes are discarded.
pub type Outcome<O, E = NoError> = Result<O, HandlerError<E>>;

/// Why a handler gave no output. `?` makes one from a declared error, a [`StateError`], a
/// [`CallError`] or a [`RunError`].
#[derive(Debug)]
#[non_exhaustive]
pub enum HandlerError<E> {
    /// One of the endpoint's declared errors. The caller gets a 422 that names it.
    Declared(E),
    /// A call to another agent failed, and the handler had no better answer.
    Call(CallError),
    /// An operation of the run failed, and the handler had no better answer.
    Run(RunError),
    /// Anything else. The caller gets a bare 500, and this text goes to the operator's log.
    Internal(String),
}

impl<E> HandlerError<E> {
    /// A failure that is not the caller's business.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::Internal(cause.to_string())
    }
}

impl<E: DeclaredError> From<E> for HandlerError<E> {
    fn from(error: E) -> Self {
        Self::Declared(error)
    }
}

impl<E> From<StateError> for HandlerError<E> {
    fn from(error: StateError) -> Self {
        Self::internal(error)
    }
}

impl<E> From<CallError> for HandlerError<E> {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

impl<E> From<RunError> for HandlerError<E> {
    fn from(error: RunError) -> Self {
        Self::Run(error)
    }
}

impl From<RunError> for Fault {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Cancelled => Self::Refused(run_cancelled()),
            RunError::Rejected(decision) => Self::Refused(decision.refusal()),
            RunError::StepFailed(cause) => Self::Internal(format!("a step failed: {cause}")),
            RunError::TimedOut(failure)
            | RunError::OutcomeUnknown(failure)
            | RunError::Refused(failure) => Self::Refused(failure),
        }
    }
}

impl<E: DeclaredError> From<HandlerError<E>> for Fault {
    fn from(error: HandlerError<E>) -> Self {
        match error {
            HandlerError::Declared(error) => {
                Self::Refused(Failure::new(422, snake_case(error.name()), error))
            }
            HandlerError::Call(error) => error.into(),
            HandlerError::Run(error) => error.into(),
            HandlerError::Internal(cause) => Self::Internal(cause),
        }
    }
}
