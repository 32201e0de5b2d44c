//! The border round each tenant. A call crosses it, inwards or outwards, only to an agent whose
//! `callers` lists the caller and all that act for it.

use std::sync::Arc;

use agtp_agent::Kind;
use agtp_model::{AgentId, Failure};

use super::{caller::Caller, source::Source};
use crate::{
    directory::{Agent, View},
    files::{HOST, bare_zone},
    setup::Setup,
};

/// Who a request is from, as far as tenants are concerned.
#[derive(Default)]
pub struct Border {
    /// The agents that must be let in, since each sees the answer or has chosen the call. Operators and
    /// the host's own agent need not be.
    parties: Vec<Arc<Agent>>,
    /// The tenant whose handler or recipe has chosen the call. It may call its own agents for anyone.
    directing_tenant: Option<AgentId>,
    /// Whether it is from no agent and no registrar.
    is_from_a_stranger: bool,
}

impl Border {
    /// For a request. Unlike a zone, it holds for an undo too.
    pub fn of(view: &View<'_>, caller: &Caller, source: &Source) -> Result<Self, Failure> {
        let is_free = |agent: &Agent| {
            agent.id() == view.host_id() || (caller.proof.is_proven() && agent.is_operator())
        };
        let director = source.directed_by();
        let mut border = Self {
            parties: Vec::from_iter(caller.agent.clone().filter(|agent| !is_free(agent))),
            directing_tenant: None,
            is_from_a_stranger: caller
                .agent
                .as_ref()
                .is_none_or(|agent| agent.may_call().is_err() && !source.is_undo())
                && caller.registrar.is_none(),
        };
        for id in source.via().iter().chain(&director).filter(|id| **id != view.host_id()) {
            let Some(agent) = view.caller(*id)? else { continue };
            if director == Some(*id) {
                border.directing_tenant = agent.tenant_id;
            }
            border.parties.extend((!agent.is_operator()).then_some(agent));
        }
        Ok(border)
    }

    /// For what an agent sends as itself.
    pub fn of_sender(view: &View<'_>, sender: &Arc<Agent>) -> Self {
        let is_bound = sender.id() != view.host_id() && !sender.is_operator();
        Self { parties: Vec::from_iter(is_bound.then(|| Arc::clone(sender))), ..Self::default() }
    }

    /// What the agent with this name or id serves, as far as it can be seen from here. The outer `None`
    /// means that there is no such agent, or that it is out of reach.
    pub fn kind_of(&self, view: &View<'_>, label: &str) -> Option<Option<Arc<Kind>>> {
        let agent =
            if label == HOST { view.host_agent().ok() } else { view.labelled(label).ok()? }?;
        let is_in_reach = agent.id() == view.host_id() || self.check(&agent, &view.setup()).is_ok();
        is_in_reach.then(|| agent.kind.clone())
    }

    /// Refuses a target on the other side that has not allowed the call.
    pub fn check(&self, target: &Agent, setup: &Setup) -> Result<(), Failure> {
        let is_a_tenants = target.tenant_id.is_some();
        if is_a_tenants && self.directing_tenant == target.tenant_id {
            return Ok(());
        }
        let may_cross = |party: &Agent| {
            party.tenant_id == target.tenant_id
                || target.lists(party, setup)
                || (!is_a_tenants
                    && setup.config.zones.allows(bare_zone(party.zone()), bare_zone(target.zone())))
        };
        let name = &target.profile.name;
        let explanation = match self.parties.iter().find(|party| !may_cross(party)) {
            None if !(is_a_tenants && self.is_from_a_stranger) => return Ok(()),
            None => format!("{name} serves only the callers that its tenant lists; call as one"),
            Some(party) => {
                let entry = party.tenant.as_ref().map_or(&party.profile.name, |own| &own.row.name);
                match is_a_tenants {
                    true => format!(
                        "{name} does not serve {entry}; an administrator of its tenant can allow that with `agtp-host agent set {name} --callers {entry}`"
                    ),
                    false => format!(
                        "{name} does not serve the tenant {entry}; the host's operator can add \"{entry}\" to its callers"
                    ),
                }
            }
        };
        Err(Failure::new(403, "caller-not-allowed", explanation))
    }
}
