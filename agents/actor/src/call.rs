//! Calls from a handler to other agents. They take the same pipeline as any request.

use std::sync::Arc;

use agtp_model::{Failure, Invalid, Reason, ScopeSet, fill_path};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    DeclaredError, Endpoint,
    declared_error::snake_case,
    fault::Fault,
    port::{Outbound, Port},
};

/// Makes calls under one identity: the agent's own, or its caller's.
///
/// A call is never rolled back, whatever becomes of the turn that made it.
pub struct Caller<'a> {
    pub(crate) port: &'a Arc<dyn Port>,
    pub(crate) on_behalf: bool,
    pub(crate) scope: Option<ScopeSet>,
}

impl Caller<'_> {
    /// Claims only this. A claim beyond what the identity holds is refused with 455.
    #[must_use]
    pub fn claiming(self, scope: ScopeSet) -> Self {
        Self { scope: Some(scope), ..self }
    }

    /// Calls an endpoint of the agent with this name or id. The inner error is one that the
    /// endpoint declares; the outer is any other failure.
    pub async fn call<I: Serialize, O: DeserializeOwned, E: DeclaredError>(
        &self,
        agent: &str,
        endpoint: Endpoint<I, O, E>,
        input: I,
    ) -> Result<Result<O, E>, CallError> {
        let (path, input) = endpoint.request(agent, input)?;
        endpoint.outcome_of(self.send(endpoint.method, &path, input).await)
    }

    /// Calls any path with any JSON. A `{name}` segment is filled from the input's field.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        mut input: Value,
    ) -> Result<Value, CallError> {
        let path = fill_path(path, &mut input)?;
        let Self { on_behalf, ref scope, .. } = *self;
        let outbound =
            Outbound { method: method.to_owned(), path, input, on_behalf, scope: scope.clone() };
        self.port.clone().call(outbound).await.map_err(|failure| CallError { failure, on_behalf })
    }
}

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
        Self::Refused(match failure.retryable {
            true => Failure::new(503, "call-failed", explanation).retry_after(1),
            false => Failure::new(500, "call-failed", explanation),
        })
    }
}

impl<I: Serialize, O, E> Endpoint<I, O, E> {
    /// The path and body with which an agent's endpoint is called.
    #[doc(hidden)]
    pub fn request(&self, agent: &str, input: I) -> Result<(String, Value), Invalid> {
        let mut input = serde_json::to_value(input).map_err(Invalid::new)?;
        let below = fill_path(self.path.trim_end_matches('/'), &mut input)?;
        Ok((format!("/agents/{}{below}", agtp_model::encode_segment(agent)), input))
    }
}

impl<I, O: DeserializeOwned, E: DeclaredError> Endpoint<I, O, E> {
    /// Reads what a call to it gave.
    #[doc(hidden)]
    pub fn outcome_of(&self, answer: Result<Value, CallError>) -> Result<Result<O, E>, CallError> {
        match answer {
            Ok(output) => Ok(Ok(serde_json::from_value(output).map_err(|cause| {
                Failure::new(
                    500,
                    "unexpected-output",
                    format!("the output does not fit its type: {cause}"),
                )
            })?)),
            Err(error) => {
                let is_named = |declared: &&E| {
                    error.status() == 422 && snake_case(declared.name()) == error.reason()
                };
                E::ALL.iter().find(is_named).copied().map(Err).ok_or(error)
            }
        }
    }
}

impl<I, O, E> Endpoint<I, O, E> {
    /// Its verb.
    pub const fn method(&self) -> &'static str {
        self.method
    }
}
