//! The seam between an agent and its host. It is for the host's crates, not for authors, and may
//! change in any release.
#![doc(hidden)]

mod actor;
mod clock;
mod crashes;
mod hold;
mod run_context;
#[cfg(test)]
mod tests;
mod turn;

use std::{fmt, sync::Arc, time::Duration};

pub use actor::{AgentActor, Answered, Turn};
use agtp_model::{Contract, Failure};
pub use clock::Clock;
use futures_util::future::LocalBoxFuture;
pub use hold::{AskForHold, Hold};
pub use run_context::RunContext;
use serde_json::Value;
pub use turn::warn_of_drift;

use crate::Context;
pub use crate::{
    context::Call,
    durable::invalid_step_result,
    effects::{Effects, Message, OutboundMessage},
    fault::Fault,
    lane::{LARGE_ANSWERS, Lane},
    outbound::Outbound,
    port::{LogLevel, Port},
    reminder::{Reminder, ReminderChanges},
    run_error::run_cancelled,
    run_port::{Operation, OperationOutcome, Raised, RunEvent, RunPort, StepStart},
    state::{
        Encoded, KEYED as KEYED_PREFIX, Storage, TYPED as TYPED_KEY, VERSION as VERSION_KEY, Writes,
    },
};

/// How a request has ended.
pub enum Sealing {
    /// Its handler gave this output, and these effects.
    Succeeded(Value, Effects),
    /// Its turn failed, or never began.
    Failed(Failure),
    /// No handler was to run. Its ticket has the answer.
    Answered,
}

/// One agent's chain and state. Only its actor holds it.
pub trait Ledger: Storage + 'static {
    /// The host's side of a request: what to record, and whom to answer.
    type Ticket: Send + Unpin + 'static;

    /// The host's time.
    fn clock(&self) -> &Clock;

    /// Refuses a turn whose agent or caller has gone out of service while it waited.
    fn may_start(&self, ticket: &Self::Ticket) -> Result<(), Failure>;

    /// Ends a request in one step: number, sign and enqueue its record, with its effects.
    fn seal(&self, ticket: Self::Ticket, outcome: Sealing);

    /// The keys of the state that a ticket's own seal writes, as that of a run's stretch does.
    fn keys_written<'a>(&self, _ticket: &'a Self::Ticket) -> Vec<&'a [u8]> {
        Vec::new()
    }
    /// Counts a crash, and says how many in a row park the agent.
    fn note_crash(&self) -> u32;

    /// Starts no more turns until an operator says so.
    fn park(&self);

    /// Runs, on this thread, a turn that has to wait. The host ends it when its store closes.
    fn spawn(&self, turn: LocalBoxFuture<'static, ()>) {
        actix_rt::spawn(turn);
    }
}

/// The host's side of a context.
pub fn call_of(cx: &Context) -> &Call {
    &cx.call
}

/// A handler with its types erased.
pub type Handler = Arc<
    dyn for<'a> Fn(Value, &'a Context) -> LocalBoxFuture<'a, Result<Value, Fault>> + Send + Sync,
>;

/// An endpoint and its handler.
pub struct Binding {
    /// What it promises.
    pub contract: Contract,
    /// Whether it may change state.
    pub writes: bool,
    /// Its own deadline.
    pub timeout: Option<Duration>,
    /// Whether only the agent's own reminders may call it.
    pub is_private: bool,
    /// What runs.
    pub work: Work,
}

/// What an endpoint does.
pub enum Work {
    /// A turn of its agent.
    Handler(Handler),
    /// A run of the recipe with this name, which is no turn.
    Recipe(String),
}

impl Binding {
    /// Its method and path, such as `QUERY /echoes`.
    pub fn route_name(&self) -> String {
        format!("{} {}", self.contract.method, self.contract.path)
    }
}

impl fmt::Debug for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.route_name())
    }
}
