//! How a handler says no, and how it fails.

use std::fmt;

use agtp_model::Failure;

use crate::{CallError, StateError, fault::Fault};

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

/// The errors that an endpoint declares. [`declare_errors!`](crate::declare_errors) writes it.
pub trait DeclaredError: fmt::Display + Copy + 'static {
    /// Each of them.
    const ALL: &'static [Self];

    /// This error's name. On the wire it is in snake case.
    fn name(&self) -> &'static str;
}

/// Declares an endpoint's errors, each with its explanation. `SoldOut` is `sold_out` on the wire.
#[macro_export]
macro_rules! declare_errors {
    ($(#[$attribute:meta])* $visibility:vis enum $name:ident { $($variant:ident = $text:literal),* $(,)? }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $(#[doc = $text] $variant),*
        }

        impl $crate::DeclaredError for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),*];

            fn name(&self) -> &'static str {
                match *self { $(Self::$variant => stringify!($variant)),* }
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, _f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                match *self { $(Self::$variant => _f.write_str($text)),* }
            }
        }

        impl ::std::error::Error for $name {}
    };
}

declare_errors! {
    /// The errors of an endpoint that declares none.
    pub enum NoError {}
}

/// The `reason` of each of an endpoint's errors.
pub(crate) fn reasons<E: DeclaredError>() -> Vec<String> {
    E::ALL.iter().map(|error| snake_case(error.name())).collect()
}

pub(crate) fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.extend(letter.to_lowercase());
    }
    snake
}
