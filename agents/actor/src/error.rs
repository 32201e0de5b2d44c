//! How a handler says no, and how it fails.

use std::fmt;

use agtp_model::Failure;

use crate::{
    CallError, DeclaredError, NoError, StateError, declared_error::snake_case, fault::Fault,
};

/// What a handler returns. On any error, the turn's writes are discarded.
pub type Outcome<O, E = NoError> = Result<O, HandlerError<E>>;

/// Why a handler gave no output. `?` makes one from a declared error, a [`StateError`] or a
/// [`CallError`].
#[derive(Debug)]
#[non_exhaustive]
pub enum HandlerError<E> {
    /// One of the endpoint's declared errors. The caller gets a 422 that names it.
    Declared(E),
    /// A call to another agent failed, and the handler had no better answer.
    Call(CallError),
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

impl<E: DeclaredError> From<HandlerError<E>> for Fault {
    fn from(error: HandlerError<E>) -> Self {
        match error {
            HandlerError::Declared(error) => {
                Self::Refused(Failure::new(422, snake_case(error.name()), error))
            }
            HandlerError::Call(error) => error.into(),
            HandlerError::Internal(cause) => Self::Internal(cause),
        }
    }
}
