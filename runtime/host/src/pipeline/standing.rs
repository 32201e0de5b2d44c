//! What a request was admitted on. It can lapse while the request waits or runs, so it is checked
//! again before a turn starts, before the turn reaches outside itself, and at the seal.

use std::sync::Arc;

use agtp_model::{AgentId, Failure, Timestamp};

use super::Exchange;
use crate::{delegation::Chain, directory::View};

pub(crate) struct Standing {
    /// `None` if no caller is believed.
    caller: Option<AgentId>,
    via: Vec<AgentId>,
    target: AgentId,
    chain: Option<Arc<Chain>>,
}

impl Standing {
    /// `None` for a request that works even for agents that are out of service.
    pub(crate) fn of(exchange: &Exchange) -> Option<Self> {
        let ties = &exchange.ties;
        Some(Self {
            target: ties.target_in_service?,
            caller: ties.owner.as_ref().map(|owner| owner.agent),
            via: exchange.record.via_agent_ids.clone(),
            chain: ties.chain.clone(),
        })
    }

    pub(crate) fn check(&self, view: &View<'_>, now: Timestamp) -> Result<(), Failure> {
        for caller in self.caller.iter().chain(&self.via) {
            view.caller(*caller)?.map_or(Ok(()), |caller| caller.may_call())?;
        }
        view.known(self.target)?.may_serve()?;
        self.chain.as_ref().map_or(Ok(()), |chain| chain.check_still_holds(view, now))
    }
}
