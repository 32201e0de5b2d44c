//! Makes the agent that a call names, if a template has `create_on_call` for that name.

use agtp_core::{
    failures::{agent_not_found, unnamed},
    request::{Incoming, Receipt},
};
use agtp_model::{AgentName, Failure};

use super::{
    Pipeline,
    identify::AdmittedCaller,
    route::{Destination, Route},
};

impl Pipeline {
    /// Only a call to one of the kind's own endpoints does it, and only with that endpoint's scopes. So a
    /// look, or a caller without the scopes, takes no name and no quota. The input is checked later.
    pub(super) async fn create_target(
        &self,
        incoming: &Incoming<'_>,
        name: AgentName,
        route: &mut Route,
        admitted: &AdmittedCaller,
        receipt: &mut Receipt,
    ) -> Result<(), Failure> {
        let Ok(destination @ Destination::Handler(endpoint)) = &route.destination else {
            return Ok(());
        };
        let caller = self
            .authority_of(incoming, admitted, Some(destination))
            .await?
            .0
            .ok_or_else(unnamed)?;
        let needs_a_claim = route.setup.config.policies.scope_required_for_invocation;
        caller.authorize(&endpoint.binding.contract.required_scopes, needs_a_claim)?;
        self.features.lifecycle.create_on_call(name.clone(), caller, incoming.source).await?;
        // Somebody else may have made it, and of another kind. Then it is theirs, or is not this endpoint's.
        let template = route.setup.config.template_on_call(name.as_str());
        let agent = self.shard.view().named(name.as_str())?;
        let agent = agent
            .filter(|agent| template.is_some_and(|(_, template)| template.kind == agent.kind_name));
        receipt.note_target(agent.as_ref());
        route.target = agent.ok_or_else(agent_not_found);
        Ok(())
    }
}
