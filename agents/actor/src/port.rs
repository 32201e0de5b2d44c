//! What a turn can ask of its host while it runs.

use std::sync::Arc;

use agtp_model::{Cost, Failure, Invalid, SideEffects, Timestamp};
use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use crate::{effects::OutboundMessage, outbound::Outbound, run_port::RunPort};

/// How much a line of a handler's log matters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogLevel {
    /// It was printed on standard output.
    Info,
    /// It was printed on standard error.
    Warn,
    /// It is part of the traceback of a failure.
    Error,
}

/// One turn's way out to its host. It has the turn's identity, and no other.
pub trait Port: Send + Sync {
    /// The name of the agent that answers.
    fn agent_name(&self) -> &str;

    /// Adds to the operator's log, as this turn's.
    fn log(&self, level: LogLevel, text: &str);

    /// Tells the handler's tenant, if it has one, why a turn has failed. Its caller is not told.
    fn note_cause(&self, _cause: &str) {}

    /// The host's time.
    fn now(&self) -> Timestamp;

    /// Refuses a call that the agent could not make to this path below itself.
    fn check_own_call(&self, method: &str, path: &str, input: Value) -> Result<(), Invalid>;

    /// Refuses what could not be sent now, and otherwise gives it an id.
    fn check_message(&self, message: &OutboundMessage) -> Result<String, Failure>;

    /// Its span, as a `traceparent`.
    fn traceparent(&self) -> Option<&str>;

    /// Charges its budget, or fails the turn.
    fn spend(&self, cost: &Cost) -> Result<(), Failure>;

    /// What is left of that budget.
    fn budget_left(&self) -> Option<Cost>;

    /// How many turns are waiting for this one.
    fn depth(&self) -> usize;

    /// Whether too little of its time is left for work to begin.
    fn has_waited_too_long(&self) -> bool;

    /// Says what a call beyond the host is known to have done, for the case that the turn fails.
    fn note_outside(&self, effects: SideEffects);

    /// Warns the caller that the output breaks its schema, and how. Only a turn can have such an output.
    fn note_drift(&self, _explanation: &str) {}

    /// Adds an upstream's headers to the response. Only a turn calls an upstream.
    fn pass_on_headers(&self, _headers: Vec<(String, String)>) {}

    /// Sends a request through the pipeline. Dropping the future does not stop the request.
    fn call(self: Arc<Self>, outbound: Outbound)
    -> LocalBoxFuture<'static, Result<Value, Failure>>;

    /// Sends a chunk, and says whether anyone is listening.
    fn emit(self: Arc<Self>, chunk: Value) -> LocalBoxFuture<'static, Result<bool, Failure>>;

    /// Waits until a caller that asked for a stream has hung up, and has no key by which to ask again.
    fn caller_left(self: Arc<Self>) -> LocalBoxFuture<'static, ()> {
        Box::pin(std::future::pending())
    }

    /// Waits until all that has been sealed is durable.
    fn settle(self: Arc<Self>) -> LocalBoxFuture<'static, Result<(), Failure>>;

    /// The run, if the handler is durable. Its calls are then operations of the run.
    fn run(&self) -> Option<&dyn RunPort> {
        None
    }
}
