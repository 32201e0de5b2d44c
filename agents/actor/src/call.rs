//! Calls from a handler to other agents. They take the same pipeline as any request.

use agtp_model::{Failure, Invalid, ScopeSet, fill_path};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    CallError, Context, DeclaredError, Endpoint,
    outbound::Outbound,
    run_error::run_cancelled,
    run_port::{Operation, OperationOutcome},
};

/// Makes calls under one identity: the agent's own, or its caller's.
///
/// A call is never rolled back, whatever becomes of the turn that made it.
pub struct Caller<'a> {
    cx: &'a Context,
    on_behalf: bool,
    scope: Option<ScopeSet>,
}

impl Context {
    /// Calls another agent as this agent, with this agent's own grant.
    pub async fn call<I: Serialize, O: DeserializeOwned, E: DeclaredError>(
        &self,
        agent: &str,
        endpoint: Endpoint<I, O, E>,
        input: I,
    ) -> Result<Result<O, E>, CallError> {
        self.as_itself().call(agent, endpoint, input).await
    }

    /// Like [`call`](Self::call), with one `Result`. [`CallError::declared`] tells the endpoint's own
    /// errors from the others.
    pub async fn ask<I: Serialize, O: DeserializeOwned, E: DeclaredError>(
        &self,
        agent: &str,
        endpoint: Endpoint<I, O, E>,
        input: I,
    ) -> Result<O, CallError> {
        self.as_itself().ask(agent, endpoint, input).await
    }

    /// For calls as this agent that claim less than its grant, or that have no types.
    pub fn as_itself(&self) -> Caller<'_> {
        Caller { cx: self, on_behalf: false, scope: None }
    }

    /// For calls as this turn's caller, with no more than the scope of its request.
    pub fn on_behalf(&self) -> Caller<'_> {
        Caller { cx: self, on_behalf: true, scope: None }
    }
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

    /// Like [`call`](Self::call), with one `Result`.
    pub async fn ask<I: Serialize, O: DeserializeOwned, E: DeclaredError>(
        &self,
        agent: &str,
        endpoint: Endpoint<I, O, E>,
        input: I,
    ) -> Result<O, CallError> {
        let (path, input) = endpoint.request(agent, input)?;
        endpoint.output_of(self.send(endpoint.method, &path, input).await?)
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
        let port = &self.cx.call.port;
        let answer = match port.run() {
            None => port.clone().call(outbound).await,
            Some(_) => match self.cx.begin(Operation::Call(outbound))?.outcome().await {
                OperationOutcome::Value(output) => Ok(output),
                OperationOutcome::Failure(failure) => Err(failure),
                OperationOutcome::Cancelled(_) => Err(run_cancelled()),
                OperationOutcome::Raised(_) => Err(Failure::internal()),
            },
        };
        answer.map_err(|failure| CallError::new(failure, on_behalf))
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
            Ok(output) => self.output_of(output).map(Ok),
            Err(error) => error.declared().map(Err).ok_or(error),
        }
    }

    /// Reads the body of a success.
    #[doc(hidden)]
    pub fn output_of(&self, body: Value) -> Result<O, CallError> {
        serde_json::from_value(body).map_err(|cause| {
            Failure::new(
                500,
                "unexpected-output",
                format!("the output does not fit its type: {cause}"),
            )
            .into()
        })
    }
}

impl<I, O, E> Endpoint<I, O, E> {
    /// Its verb.
    pub const fn method(&self) -> &'static str {
        self.method
    }
}
