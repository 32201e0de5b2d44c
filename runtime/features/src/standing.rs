//! The agents and the delegation that a request depends on. An agent can be suspended, or a
//! delegation expire, while the request waits or runs. So they are checked again before a turn
//! starts, before it calls out or streams, before each operation of a run, and at the seal.

use agtp_core::directory::View;
use agtp_model::{AgentId, Failure, Timestamp};

use crate::delegation::Chain;

/// The agents that must stay in service for a request, and the chain that must stay valid.
pub struct InService {
    /// `None` if the request names no caller, or its `Agent-ID` was not accepted.
    pub caller: Option<AgentId>,
    /// The agents that act for the caller.
    pub via: Vec<AgentId>,
    /// The agent that answers.
    pub target: AgentId,
    /// The delegation that the request comes under.
    pub chain: Option<Chain>,
}

impl InService {
    /// Refuses once any of them has ended.
    pub fn check(&self, view: &View<'_>, now: Timestamp) -> Result<(), Failure> {
        for caller in self.caller.iter().chain(&self.via) {
            view.caller(*caller)?.map_or(Ok(()), |caller| caller.may_call())?;
        }
        view.known(self.target)?.may_serve()?;
        self.chain.as_ref().map_or(Ok(()), |chain| chain.check_still_holds(view, now))
    }
}
