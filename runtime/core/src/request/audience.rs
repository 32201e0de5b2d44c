//! How much of the host a caller is shown in discovery.

use agtp_model::{AgentId, Authority, Failure, Tier};

use super::granted::Granted;
use crate::{
    directory::{Agent, Directory},
    failures::internal,
    files::{AllowedCaller, Disclosure},
    setup::Setup,
};

/// How much of the host a caller is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// It has proven nothing.
    Stranger,
    /// Any agent that has proven who it is. It is shown no tenant's agents.
    Proven,
    /// One such agent. It is shown those of its own tenant too, and those that list it.
    Agent {
        /// The id by which tenants list it.
        id: AgentId,
        /// Its tenant.
        tenant: Option<AgentId>,
    },
    /// The operator, or the host's own registrar.
    Operator,
}

impl Audience {
    /// The audience of a request.
    pub fn of(granted: &Granted<'_>) -> Self {
        // Some built-ins answer a caller that is out of service, but it has no more than a stranger.
        let agent = granted.caller.agent.as_ref().filter(|agent| agent.may_call().is_ok());
        let source = granted.incoming.source;
        let is_passed_on = !source.via().is_empty() || source.directed_by().is_some();
        match agent.zip(granted.authority.as_ref()) {
            _ if granted.caller.has_own_registrars_key => Self::Operator,
            None => Self::Stranger,
            Some((agent, authority)) => match Self::of_agent(agent, authority) {
                Self::Agent { .. } if is_passed_on => Self::Proven,
                audience => audience,
            },
        }
    }

    /// The audience of an agent that is in service.
    pub fn of_agent(agent: &Agent, authority: &Authority) -> Self {
        match (authority.is_operator(), authority.proof().is_proven()) {
            (true, _) => Self::Operator,
            (_, true) => Self::Agent { id: agent.state_id.0, tenant: agent.tenant_id },
            _ => Self::Stranger,
        }
    }

    /// The agents that it may see, from the name `first` on.
    pub fn agents<'h>(
        self,
        directory: &'h Directory,
        first: &str,
    ) -> impl Iterator<Item = Result<Agent, Failure>> + use<'h> {
        let setup = directory.setup();
        let mut rest = self.may_list_agents(&setup).then(|| directory.list(first));
        std::iter::from_fn(move || {
            loop {
                let agent = match rest.as_mut()?.next()? {
                    Ok(agent) => agent,
                    Err(cause) => return Some(Err(internal(cause))),
                };
                match setup
                    .config
                    .template_on_call(agent.profile.name.as_str())
                    .filter(|_| self != Self::Operator)
                {
                    // There may be millions with this prefix. No name has a character after `~`.
                    Some((_, template)) => {
                        rest = Some(directory.list(&format!("{}~", template.name_prefix)))
                    }
                    None if self.may_see(&agent) => return Some(Ok(agent)),
                    None => {}
                }
            }
        })
    }

    /// Whether it may learn which agents there are.
    pub fn may_list_agents(self, setup: &Setup) -> bool {
        match setup.config.agents.disclosure {
            Disclosure::Public => true,
            Disclosure::Authenticated => self != Self::Stranger,
            Disclosure::Private => self == Self::Operator,
        }
    }

    /// Whether a listing shows this agent. Strangers are not shown those of the lowest tier, and only
    /// operators those that a call has created.
    pub fn may_see(self, agent: &Agent) -> bool {
        (self != Self::Stranger || agent.trust.trust_tier != Tier::Experimental)
            && (self == Self::Operator || (agent.holder.is_none() && self.may_see_tenant_of(agent)))
    }

    fn may_see_tenant_of(self, agent: &Agent) -> bool {
        let Self::Agent { id, tenant } = self else { return agent.tenant_id.is_none() };
        let is_listed = |caller: &AllowedCaller| matches!(caller, AllowedCaller::Id(listed) if *listed == id || Some(*listed) == tenant);
        [None, tenant].contains(&agent.tenant_id) || agent.callers.iter().flatten().any(is_listed)
    }
}
