//! A request for a built-in, and the standards of proof that built-ins may hold its caller to.

use std::sync::Arc;

use agtp_model::{AgentId, Authority, Failure};
use agtp_wire::Request;

use crate::{
    directory::Agent,
    host::Host,
    inbox::mailbox,
    pipeline::{Exchange, Peer, unnamed, unproven},
};

/// A request that has passed the pipeline's checks.
pub(crate) struct Ask<'a> {
    pub(crate) request: &'a Request,
    pub(crate) peer: &'a Peer,
    /// The agent that is calling, if one is believed.
    pub(crate) agent: Option<Arc<Agent>>,
    pub(crate) caller: Option<Authority>,
    /// The agent that the path names.
    pub(crate) target: Option<Arc<Agent>>,
}

impl Ask<'_> {
    /// The caller, which no policy excuses from proving its key.
    pub(super) fn proven(&self) -> Result<&Authority, Failure> {
        let caller = self.caller.as_ref().ok_or_else(unnamed)?;
        caller.proof().is_proven().then_some(caller).ok_or_else(|| {
            unproven("this method needs proof of the caller's key; sign the request")
        })
    }

    /// The proven caller itself, and not an agent that acts for it.
    pub(super) fn in_person(&self, exchange: &Exchange) -> Result<&Authority, Failure> {
        refuse_stand_in(exchange).and_then(|()| self.proven())
    }

    /// The mailbox that the caller may read. Only a keyless agent need prove nothing.
    pub(super) fn mailbox(&self, exchange: &Exchange) -> Result<AgentId, Failure> {
        let reader = match self.agent.as_ref().filter(|agent| agent.profile.public_key.is_none()) {
            Some(keyless) => refuse_stand_in(exchange).map(|()| keyless.id()),
            None => self.in_person(exchange).map(Authority::id),
        };
        Ok(mailbox::of(reader?, exchange.http_principal()))
    }

    /// The zone that it searches in. An id that is not proven gains no other than the host's.
    pub(super) fn zone(&self, host: &Host) -> Result<String, Failure> {
        let agent = self
            .agent
            .clone()
            .filter(|agent| self.proven().is_ok() || agent.profile.public_key.is_none());
        Ok(agent.map_or_else(|| host.directory.view().known(host.agent_id), Ok)?.zone().to_owned())
    }
}

pub(crate) fn refuse_stand_in(exchange: &Exchange) -> Result<(), Failure> {
    match exchange.record.via_agent_ids.is_empty() {
        true => Ok(()),
        false => Err(Failure::new(
            403,
            "not-on-behalf",
            "this cannot be done on a caller's behalf; call as the agent itself",
        )),
    }
}
