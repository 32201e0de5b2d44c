//! One run of a handler, from its input to its checked output and effects.

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc, time::Instant};

use agtp_model::{Failure, Schema};
use futures_util::FutureExt;
use serde_json::Value;

use super::{Binding, Clock, Effects, Fault, Handler, LARGE_ANSWERS};
use crate::Context;

pub(super) enum TurnEnd {
    Done(Value, Effects),
    Failed(Failure),
    Crashed,
}

pub(super) async fn run(
    binding: Arc<Binding>,
    handler: Handler,
    input: Value,
    cx: Context,
    clock: Clock,
    deadline: Instant,
) -> TurnEnd {
    let agent = cx.agent_id();
    // A panic can spoil only `cx`, which is dropped with it.
    let ran = AssertUnwindSafe(handler(input, &cx)).catch_unwind().await;
    let checked = async {
        let output = ran.unwrap_or_else(|panic| Err(Fault::Crashed(message_of(&*panic))))?;
        // A handler that blocks its thread cannot be stopped, but its work can be refused.
        if clock.instant() >= deadline {
            return Err(Fault::Refused(too_late()));
        }
        let schema = &binding.contract.output_schema;
        let output = match binding.contract.output_may_drift {
            true => warn_of_drift(schema, output, &cx).await,
            false => check_output(schema, output).await?,
        };
        Ok(TurnEnd::Done(output, cx.take_effects()?))
    };
    checked.await.unwrap_or_else(|fault| match fault {
        Fault::Refused(failure) => TurnEnd::Failed(failure),
        Fault::Internal(cause) => {
            tracing::error!(%agent, endpoint = ?binding, ?cause, "a handler failed");
            super::call_of(&cx).port.note_cause(&cause);
            TurnEnd::Failed(Failure::internal())
        }
        Fault::Crashed(cause) | Fault::WorkerLost(cause) => {
            tracing::error!(%agent, endpoint = ?binding, ?cause, "a handler crashed");
            super::call_of(&cx).port.note_cause(&cause);
            TurnEnd::Crashed
        }
    })
}

/// Size alone is no reason to wait for the lane, since no budget covers an output that waits.
pub(super) async fn check_output(schema: &Schema, output: Value) -> Result<Value, Fault> {
    let schema = schema.clone();
    let check = LARGE_ANSWERS
        .run_if(schema.is_always_slow(), move || schema.validate(&output).map(|()| output));
    check.await.map_err(|failure| {
        Fault::Internal(format!("its output breaks its schema: {}", failure.explanation))
    })
}

/// Returns an output as it is, and warns the caller if it breaks a schema that another party wrote.
pub async fn warn_of_drift(schema: &Schema, output: Value, cx: &Context) -> Value {
    let (schema, is_slow) = (schema.clone(), schema.is_slow_for(&output));
    let check = LARGE_ANSWERS.run_if(is_slow, move || (schema.validate(&output), output));
    let (checked, output) = check.await;
    if let Err(drift) = checked {
        super::call_of(cx).port.note_drift(&drift.explanation);
    }
    output
}

/// Drops a turn at its deadline. What it holds may panic as it is dropped, and that is caught too.
pub(super) async fn within(
    running: impl Future<Output = TurnEnd>,
    clock: Clock,
    deadline: Instant,
) -> TurnEnd {
    let race = async {
        tokio::select! {
            biased;
            ending = running => ending,
            () = clock.sleep_until(deadline) => TurnEnd::Failed(too_late()),
        }
    };
    AssertUnwindSafe(race).catch_unwind().await.unwrap_or(TurnEnd::Crashed)
}

pub(super) fn too_late() -> Failure {
    Failure::new(
        408,
        "deadline-exceeded",
        "the handler did not end in time, and its writes were discarded",
    )
}

pub(super) fn never_began() -> Failure {
    Failure::new(
        503,
        agtp_model::Reason::AgentOverloaded,
        "the agent did not come to this request in time, so nothing was done; try again",
    )
    .retry_after(1)
}

pub(super) fn message_of(panic: &(dyn Any + Send)) -> String {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref::<&str>().copied());
    format!("it panicked: {}", text.unwrap_or("with no message"))
}
