//! The agents and the delegation that a request depends on. An agent can be suspended, or a
//! delegation expire, while the request waits or runs. So they are checked again before a turn
//! starts, before the turn calls out or streams, and at the seal.

use agtp_core::directory::View;
use agtp_features::delegation::Chain;
use agtp_model::{AgentId, Failure, Timestamp};

/// The agents that must stay in service for a request, and the chain that must stay valid.
pub(super) struct InService {
    /// `None` if the request names no caller, or its `Agent-ID` was not accepted.
    pub(super) caller: Option<AgentId>,
    pub(super) via: Vec<AgentId>,
    pub(super) target: AgentId,
    pub(super) chain: Option<Chain>,
}

impl InService {
    pub(super) fn check(&self, view: &View<'_>, now: Timestamp) -> Result<(), Failure> {
        for caller in self.caller.iter().chain(&self.via) {
            view.caller(*caller)?.map_or(Ok(()), |caller| caller.may_call())?;
        }
        view.known(self.target)?.may_serve()?;
        self.chain.as_ref().map_or(Ok(()), |chain| chain.check_still_holds(view, now))
    }
}
