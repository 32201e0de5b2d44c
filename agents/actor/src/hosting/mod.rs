//! The seam between an agent and its host. It is for the host crate, not for authors, and may
//! change in any release.
#![doc(hidden)]

mod actor;
mod turn;

use std::{collections::BTreeMap, fmt, time::Duration};

pub use actor::{AgentActor, Answered, Turn};
use agtp_model::{AgentId, Authority, Contract, Failure};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use crate::{Context, StateError};

/// A turn's private buffer: keys with their new values, where `None` removes.
pub type Writes = BTreeMap<Vec<u8>, Option<Bytes>>;

/// One agent's committed state.
pub trait Storage {
    /// The value of a key, as of the agent's last seal.
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StateError>;
}

/// One agent's chain and state. Only its actor holds it.
pub trait Ledger: Storage + 'static {
    /// The host's side of a request: what to record, and whom to answer.
    type Ticket: Send + Unpin + 'static;

    /// Refuses a turn whose agent or caller has gone out of service while it waited.
    fn may_start(&self, ticket: &Self::Ticket) -> Result<(), Failure>;

    /// Ends a turn in one step: number, sign and enqueue its record, with its writes.
    fn seal(&self, ticket: Self::Ticket, outcome: Result<(Value, Writes), Failure>);

    /// Records a response that no handler made.
    fn seal_answered(&self, ticket: Self::Ticket);
}

/// What a handler is told of its request.
#[derive(Clone, Debug)]
pub struct Call {
    /// The agent that answers.
    pub agent_id: AgentId,
    /// The caller.
    pub caller: Authority,
    /// The request's session.
    pub session_id: Option<String>,
    /// The request's task.
    pub task_id: Option<String>,
}

/// A handler with its types erased.
pub type Handler = Box<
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
    pub(crate) handler: Handler,
}

impl fmt::Debug for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.contract.method, self.contract.path)
    }
}

/// Why a handler gave no output.
#[derive(Debug)]
pub enum Fault {
    /// The caller is told this.
    Refused(Failure),
    /// Only the operator is told this.
    Internal(String),
}

impl From<StateError> for Fault {
    fn from(error: StateError) -> Self {
        Self::Internal(error.to_string())
    }
}
