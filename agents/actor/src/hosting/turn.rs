//! One run of a handler, from its input to its checked output and writes.

use std::{panic::AssertUnwindSafe, rc::Rc, sync::Arc, time::Instant};

use agtp_model::Failure;
use futures_util::FutureExt;
use serde_json::Value;

use super::{Binding, Call, Fault, Storage, Writes};
use crate::{Context, State};

pub(super) async fn run(
    binding: Arc<Binding>,
    input: Value,
    call: Call,
    storage: Rc<dyn Storage>,
    deadline: Instant,
) -> Result<(Value, Writes), Failure> {
    if Instant::now() >= deadline {
        return Err(too_late());
    }
    let cx = Context { call, state: State::new(storage, binding.writes) };
    // A panic can spoil only `cx`, which is dropped with it.
    let cause = match AssertUnwindSafe((binding.handler)(input, &cx)).catch_unwind().await {
        // A handler that blocks its thread cannot be stopped, but its work can be refused.
        Ok(Ok(_)) if Instant::now() >= deadline => return Err(too_late()),
        Ok(Ok(output)) => match binding.contract.output_schema.validate(&output) {
            Ok(()) => return Ok((output, cx.state.into_writes())),
            Err(failure) => format!("its output breaks its schema: {}", failure.explanation),
        },
        Ok(Err(Fault::Refused(failure))) => return Err(failure),
        Ok(Err(Fault::Internal(cause))) => cause,
        Err(_) => "it panicked".to_owned(),
    };
    tracing::error!(agent = %cx.agent_id(), endpoint = ?binding, ?cause, "a handler failed");
    Err(Failure::internal())
}

pub(super) fn too_late() -> Failure {
    Failure::new(
        408,
        "deadline-exceeded",
        "the handler did not end in time, and its writes were discarded",
    )
}
