//! The endpoints that the planner may put together for a caller.

use agtp_agent::hosting::Work;
use agtp_model::{Contract, Failure, ScopeSet};
use agtp_recipes::planner::Tool;

use crate::{
    directory::Agent,
    error::internal,
    floor::Audience,
    host::Host,
    runs::Prepared,
    setup::{Setup, whole_path},
};

/// Agents of one kind are all alike to the planner, and two are enough to show an ambiguity.
const AGENTS_PER_KIND_MAX: usize = 8;

/// The agents whose endpoints a plan may use.
pub(crate) struct Offers {
    /// The one that is asked comes first.
    agents: Vec<std::sync::Arc<Agent>>,
}

impl Offers {
    pub(crate) fn of_one(agent: std::sync::Arc<Agent>) -> Self {
        Self { agents: vec![agent] }
    }

    /// The agent that is asked, the host's own, and those of the zone that the audience may see.
    pub(crate) fn around(
        host: &Host,
        asked: std::sync::Arc<Agent>,
        (audience, zone): (Audience, &str),
        mut others: Vec<Agent>,
    ) -> Result<Self, Failure> {
        let mut agents = vec![asked, host.directory.view().known(host.agent_id)?];
        if audience.is_told(host) {
            others.extend(host.directory.serving(zone, AGENTS_PER_KIND_MAX).map_err(internal)?);
        }
        agents.extend(others.into_iter().filter(|agent| audience.may_see(agent)).map(Into::into));
        let mut seen = std::collections::HashSet::new();
        agents.retain(|agent| agent.may_serve().is_ok() && seen.insert(agent.id()));
        Ok(Self { agents })
    }

    /// With `scope`, only those that it is enough for.
    pub(crate) fn tools<'a>(
        &'a self,
        host: &Host,
        setup: &Setup,
        scope: Option<&ScopeSet>,
    ) -> Vec<Tool<'a>> {
        let mut tools = Vec::new();
        for (place, agent) in self.agents.iter().enumerate() {
            for binding in agent
                .kind
                .iter()
                .flat_map(|kind| kind.public())
                .filter(|binding| setup.offers(&binding.contract.method))
            {
                let contract: &Contract = &binding.contract;
                let is_within = |scope: &ScopeSet| {
                    let Work::Recipe(name) = &binding.work else { return true };
                    setup
                        .recipes
                        .get(name)
                        .and_then(|recipe| Prepared::on(host, setup, recipe).ok())
                        .is_some_and(|steps| scope.lacks(&steps.scopes).is_none())
                };
                if scope.is_none_or(|scope| {
                    scope.lacks(&contract.required_scopes).is_none() && is_within(scope)
                }) {
                    let preference = usize::from(place == 0 && agent.id() != host.agent_id);
                    tools.push(Tool {
                        path: whole_path(agent.profile.name.as_str(), contract.path.as_str()),
                        contract,
                        preference,
                    });
                }
            }
        }
        tools
    }
}
