//! A durable handler's context, as the driver of its run uses it.

use std::{panic::AssertUnwindSafe, rc::Rc};

use agtp_model::Schema;
use futures_util::FutureExt;
use serde_json::Value;

use super::{Call, Effects, Fault, Handler, Storage, turn};
use crate::{Context, State, StateError};

/// The context of one pass of a handler over its run.
pub struct RunContext(Context);

impl RunContext {
    /// `call.port` must have a run.
    pub fn new(call: Call, storage: Rc<dyn Storage>, writes: bool) -> Self {
        Self(Context::new(call, State::new(storage, Rc::default(), writes)))
    }

    /// Runs the handler from its top, and checks its output.
    pub async fn run(
        &self,
        handler: &Handler,
        input: Value,
        schema: Option<&Schema>,
    ) -> Result<Value, Fault> {
        let cx = &self.0;
        let run = cx.call.port.run().ok_or_else(|| Fault::Internal("it has no run".to_owned()))?;
        // A panic can spoil only this context, which ends with the pass.
        let ran =
            AssertUnwindSafe(cx.operations.drive(run, handler(input, cx))).catch_unwind().await;
        let output = ran.unwrap_or_else(|panic| Err(Fault::Crashed(turn::message_of(&*panic))))?;
        match schema {
            Some(schema) => turn::check_output(schema, output).await,
            None => Ok(output),
        }
    }

    /// What the handler has changed and sent since this was last called.
    pub fn take_effects(&self) -> Result<Effects, StateError> {
        self.0.take_effects()
    }

    /// Says why the code cannot go on with state whose version key has this value.
    pub fn check_version(&self, stored: Option<&[u8]>) -> Result<(), String> {
        self.0.state.check_version(stored)
    }
}
