//! The seam between an agent and its host. It is for the host's crates, not for authors, and may
//! change in any release.
#![doc(hidden)]

mod actor;
mod clock;
mod crashes;
mod lane;
#[cfg(test)]
mod tests;
mod turn;

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

pub use actor::{AgentActor, Answered, Turn};
use agtp_model::{
    AgentId, Authority, Contract, Cost, Escalation, Failure, Invalid, Notice, ScopeSet,
    SideEffects, Timestamp,
};
use bytes::Bytes;
pub use clock::Clock;
use futures_util::future::LocalBoxFuture;
pub use lane::{LARGE_ANSWERS, Lane};
use serde_json::Value;

use crate::{Context, Fired, StateError};

/// Keys with their new values, where `None` removes.
pub type Writes = BTreeMap<Vec<u8>, Option<Bytes>>;

/// Names with their new reminders, where `None` cancels.
pub type ReminderChanges = BTreeMap<String, Option<Reminder>>;

/// What a turn commits with its record.
#[derive(Default)]
pub struct Effects {
    /// Its state.
    pub writes: Writes,
    /// Its reminders.
    pub reminders: ReminderChanges,
    /// Its notifications and escalations.
    pub messages: Vec<Message>,
}

/// How a request has ended.
pub enum Sealing {
    /// Its handler gave this output, and these effects.
    Succeeded(Value, Effects),
    /// Its turn failed, or never began.
    Failed(Failure),
    /// No handler was to run. Its ticket has the answer.
    Answered,
}

/// Something that a turn sends if it commits.
pub struct Message {
    /// The id that its handler was given.
    pub id: String,
    /// What it is.
    pub letter: Letter,
}

/// The things that a turn can send.
pub enum Letter {
    /// A NOTIFY.
    Notice(Notice),
    /// An ESCALATE.
    Escalation(Escalation),
}

/// A call that an agent has asked to be made to itself.
pub struct Reminder {
    /// Its verb.
    pub method: String,
    /// Its path below the agent.
    pub path: String,
    /// Its body, as JSON.
    pub input: String,
    /// When it first fires.
    pub due: Timestamp,
    /// The time that `due` was counted from, unless it was named.
    pub counted_from: Option<Timestamp>,
    /// Its period, if it repeats.
    pub every: Option<Duration>,
}

/// One agent's state, as of its last seal.
pub trait Storage {
    /// The value of a key.
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StateError>;

    /// The first key with this prefix that comes after `after`, and its value.
    fn next(
        &self,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> Result<Option<(Vec<u8>, Bytes)>, StateError>;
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

    /// Counts a crash, and says how many in a row park the agent.
    fn note_crash(&self) -> u32;

    /// Starts no more turns until an operator says so.
    fn park(&self);

    /// Runs, on this thread, a turn that has to wait. The host ends it when its store closes.
    fn spawn(&self, turn: LocalBoxFuture<'static, ()>) {
        actix_rt::spawn(turn);
    }
}

/// One turn's way out to its host. It has the turn's identity, and no other.
pub trait Port: Send + Sync {
    /// The host's time.
    fn now(&self) -> Timestamp;

    /// Refuses a call that the agent could not make to this path below itself.
    fn check_own_call(&self, method: &str, path: &str, input: Value) -> Result<(), Invalid>;

    /// Refuses what could not be sent now, and otherwise gives it an id.
    fn check_letter(&self, letter: &Letter) -> Result<String, Failure>;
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

    /// Sends a request through the pipeline. Dropping the future does not stop the request.
    fn call(self: Arc<Self>, outbound: Outbound)
    -> LocalBoxFuture<'static, Result<Value, Failure>>;

    /// Sends a chunk, and says whether anyone is listening.
    fn emit(self: Arc<Self>, chunk: Value) -> LocalBoxFuture<'static, Result<bool, Failure>>;

    /// Waits until all that has been sealed is durable.
    fn settle(self: Arc<Self>) -> LocalBoxFuture<'static, Result<(), Failure>>;
}

/// A request that a handler makes.
pub struct Outbound {
    /// Its verb.
    pub method: String,
    /// Its whole path.
    pub path: String,
    /// Its body, or null.
    pub input: Value,
    /// Whether it is made as the turn's caller, in place of the agent.
    pub on_behalf: bool,
    /// What it claims, if not all that it may.
    pub scope: Option<ScopeSet>,
}

/// What a handler is told of its request.
pub struct Call {
    /// The agent that answers.
    pub agent_id: AgentId,
    /// Its settings.
    pub settings: Arc<Value>,
    /// The caller.
    pub caller: Authority,
    /// The request's session.
    pub session_id: Option<String>,
    /// What the keys of that session's state begin with.
    pub session_space: Option<Vec<u8>>,
    /// The chain that the request came under.
    pub delegation_chain: Option<String>,
    /// The request's task.
    pub task_id: Option<String>,
    /// The reminder that made the request.
    pub reminder: Option<Fired>,
    /// Its way out.
    pub port: Arc<dyn Port>,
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

/// Why a handler gave no output.
#[derive(Debug)]
pub enum Fault {
    /// The caller is told this.
    Refused(Failure),
    /// Only the operator is told this.
    Internal(String),
    /// The same, and it counts towards parking the agent.
    Crashed(String),
}

impl From<StateError> for Fault {
    fn from(error: StateError) -> Self {
        Self::Internal(error.to_string())
    }
}
