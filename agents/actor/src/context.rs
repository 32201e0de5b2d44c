//! What a handler knows of its turn.

use agtp_model::{AgentId, Authority};

use crate::{State, hosting::Call};

/// A handler's view of the request and of its own agent. It lasts for one turn.
pub struct Context {
    pub(crate) call: Call,
    pub(crate) state: State,
}

impl Context {
    /// The agent that is answering.
    pub fn agent_id(&self) -> AgentId {
        self.call.agent_id
    }

    /// Who is calling, how that was proven, and with what scope.
    pub fn caller(&self) -> &Authority {
        &self.call.caller
    }

    /// The request's `Session-ID`.
    pub fn session_id(&self) -> Option<&str> {
        self.call.session_id.as_deref()
    }

    /// The request's `Task-ID`.
    pub fn task_id(&self) -> Option<&str> {
        self.call.task_id.as_deref()
    }

    /// The agent's durable keys and values.
    pub fn state(&self) -> &State {
        &self.state
    }
}
