//! The refusals that many features give.

use std::fmt;

use agtp_model::Failure;

use crate::error::StoreError;

/// A 500. The cause goes to the operator's log, and the caller learns only that it failed.
pub fn internal(cause: impl fmt::Display) -> Failure {
    tracing::error!(%cause, "a request failed inside the host");
    Failure::internal()
}

/// A 422 for input that passed its schema and is still wrong.
pub fn invalid(explanation: impl ToString) -> Failure {
    Failure::new(422, "invalid-input", explanation)
}

/// A 400 for a parameter that this use of a method needs.
pub fn missing(parameter: &str) -> Failure {
    Failure::new(400, "missing-parameter", format!("{parameter} is missing; add it"))
        .with("parameter", parameter)
}

/// A 401 for a caller that has not proven its key.
pub fn unproven(explanation: impl ToString) -> Failure {
    Failure::new(401, "possession-unproven", explanation)
}

/// A 401 for a request that names no caller.
pub fn unnamed() -> Failure {
    Failure::new(
        401,
        "agent-unauthenticated",
        "the request names no caller; send the Agent-ID of an agent of this host",
    )
}

/// A 404 for an agent that this host does not have.
pub fn agent_not_found() -> Failure {
    Failure::new(
        404,
        "agent-not-found",
        "this host has no such agent; DISCOVER /agents lists those that it has",
    )
}

/// Refuses a header or parameter that is too long.
pub fn check_length(name: &str, value: Option<&str>, bytes_max: usize) -> Result<(), Failure> {
    if value.is_some_and(|value| value.len() > bytes_max) {
        return Err(Failure::new(
            400,
            "value-too-long",
            format!("{name} is over {bytes_max} bytes; shorten it"),
        ));
    }
    Ok(())
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        internal(error)
    }
}

/// For a tenant that does not exist, or is not the caller's.
pub fn tenant_not_found(name: &str) -> Failure {
    let explanation = format!(
        "you have no tenant {}; `agtp-host tenant list` shows yours",
        agtp_model::quote(name)
    );
    Failure::new(404, "tenant-not-found", explanation)
}
