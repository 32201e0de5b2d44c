//! What a request was admitted on. It can lapse while the request waits or runs, so it is checked
//! again before a turn starts, before the turn reaches outside itself, and at the seal.

use agtp_core::directory::View;
use agtp_features::delegation::Chain;
use agtp_model::{AgentId, Failure, Timestamp};

/// The agents and the delegation that a request depends on.
pub(super) struct InService {
    /// `None` if no caller is believed.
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
