//! The endpoints that the planner may put together for a caller.

use std::{collections::HashSet, sync::Arc};

use agtp_agent::hosting::Work;
use agtp_core::{
    directory::{Agent, Directory},
    files::whole_path,
    request::Audience,
    setup::Setup,
};
use agtp_model::{Contract, Failure, ScopeSet};
use agtp_recipes::planner::Tool;

/// Agents of one kind are all alike to the planner, and two are enough to show an ambiguity.
const AGENTS_PER_KIND_MAX: usize = 8;

/// The agents whose endpoints a plan may use.
pub(crate) struct Offers {
    /// The one that is asked comes first.
    agents: Vec<Arc<Agent>>,
}

impl Offers {
    pub(crate) fn of_one(agent: Arc<Agent>) -> Self {
        Self { agents: vec![agent] }
    }

    /// The agent that is asked, the host's own, and those of the zone that the audience may see.
    pub(crate) fn around(
        directory: &Directory,
        asked: Arc<Agent>,
        audience: Audience,
        zone: &str,
        mut others: Vec<Agent>,
    ) -> Result<Self, Failure> {
        let mut agents = vec![asked, directory.view().host_agent()?];
        if audience.may_list_agents(&directory.setup()) {
            others.extend(directory.serving(zone, AGENTS_PER_KIND_MAX)?);
        }
        agents.extend(others.into_iter().filter(|agent| audience.may_see(agent)).map(Into::into));
        let mut seen = HashSet::new();
        agents.retain(|agent| agent.may_serve().is_ok() && seen.insert(agent.id()));
        Ok(Self { agents })
    }

    /// With `scope`, only those that it is enough for.
    pub(crate) fn tools<'a>(
        &'a self,
        directory: &Directory,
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
                        .recipe(name)
                        .and_then(|recipe| directory.recipe_targets(setup, &recipe))
                        .is_some_and(|steps| scope.lacks(&steps.scopes).is_none())
                };
                if scope.is_none_or(|scope| {
                    scope.lacks(&contract.required_scopes).is_none() && is_within(scope)
                }) {
                    let preference = usize::from(place == 0 && agent.id() != directory.host_id());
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
