//! Finds the agent and the endpoint that answer a routed request. If no declared endpoint matches,
//! a negotiated contract may, or the caller may ask for a new one. EXECUTE names its endpoint in
//! its body.

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    failures::agent_not_found,
    request::{Border, Caller, Captures, Incoming, InputReader, Receipt, RequestLine},
    setup::{InputRule, Setup},
};
use agtp_features::{
    execute::{self, Executed},
    governance, negotiation,
    negotiation::{ActiveContract, ContractRequest},
};
use agtp_model::Failure;

use super::{
    Pipeline,
    authorize::AuthorizedRequest,
    route::{Access, Destination, HandlerEndpoint, Route},
};

/// A target that is in service, and the endpoint if that is known yet.
pub(super) struct Resolved {
    pub(super) setup: Arc<Setup>,
    pub(super) line: RequestLine,
    pub(super) target: Target,
    /// `None` if the caller asks to negotiate a contract. That needs the caller's authority, so it
    /// happens after `authorize`.
    pub(super) destination: Option<Destination>,
    pub(super) works_out_of_service: bool,
}

/// The agent that a request is for.
pub(super) struct Target {
    pub(super) agent: Arc<Agent>,
    /// True if the request named this agent. If not, this is the host's own agent.
    pub(super) is_addressed: bool,
    pub(super) access: Access,
}

impl Pipeline {
    /// Refuses a missing or unavailable target, and a missing endpoint that no contract supplies.
    /// Routing put these refusals off until the caller had been checked.
    pub(super) fn resolve(
        &self,
        incoming: &Incoming<'_>,
        route: Route,
        caller: &Caller,
        receipt: &mut Receipt,
    ) -> Result<Resolved, Failure> {
        let Route {
            setup,
            line,
            target,
            is_addressed,
            mut destination,
            is_allowed,
            access,
            works_out_of_service,
            ..
        } = route;
        let agent = target?;
        // First, so that no other refusal tells an outsider what a tenant's agent serves.
        if agent.tenant_id.is_some() && (access != Access::Open || destination.is_err()) {
            let crossing =
                Border::of(&self.shard.view(), caller, incoming.source)?.check(&agent, &setup);
            crossing.map_err(
                |refusal| if access == Access::Agent { refusal } else { agent_not_found() },
            )?;
        }
        if line.verb == "PURCHASE" {
            governance::check_merchant_status(&agent)?;
        }
        if !works_out_of_service {
            agent.may_serve()?;
        }
        let presented = negotiation::presented_contract(incoming.request);
        let may_negotiate = is_allowed
            && incoming.source.step().is_none()
            && (destination.is_err() || presented.is_some());
        if may_negotiate {
            let request =
                ContractRequest { setup: &setup, line: &line, caller, target: agent.id() };
            if let Some(contract) =
                self.features.negotiation.resolve(&request, presented, receipt)?
            {
                destination = Ok(contract.into());
            }
        }
        let destination = match destination {
            Err(_)
                if may_negotiate
                    && caller.agent.is_some()
                    && negotiation::asks_for_contract(incoming.request) =>
            {
                None
            }
            destination => Some(destination?),
        };
        Ok(Resolved {
            setup,
            line,
            target: Target { agent, is_addressed, access },
            destination,
            works_out_of_service,
        })
    }

    /// Returns the final endpoint. It negotiates a contract if the caller asked for one, and for
    /// EXECUTE it looks up the endpoint that the body names.
    pub(super) async fn settle_destination<'a>(
        &self,
        (mut request, destination): (AuthorizedRequest<'a>, Option<Destination>),
        receipt: &mut Receipt,
    ) -> Result<(AuthorizedRequest<'a>, Destination), Failure> {
        let AuthorizedRequest { granted, target } = &mut request;
        let destination = match destination {
            None => Box::pin(self.features.negotiation.pass_gate(granted, &target.agent, receipt))
                .await?
                .into(),
            Some(Destination::Builtin(builtin, _))
                if builtin.spec.input == InputRule::NamesAnEndpoint =>
            {
                let reader = InputReader { node: &self.node, granted, receipt };
                let Executed { binding, captures, fields } =
                    Box::pin(execute::resolve(reader, &builtin.contract, &target.agent)).await?;
                Destination::Handler(HandlerEndpoint {
                    binding,
                    captures,
                    fields: Some(fields),
                    recipe: None,
                })
            }
            Some(destination) => destination,
        };
        Ok((request, destination))
    }
}

impl From<(Arc<ActiveContract>, Captures)> for Destination {
    fn from((contract, captures): (Arc<ActiveContract>, Captures)) -> Self {
        let recipe = Some(Arc::clone(&contract.recipe));
        Self::Handler(HandlerEndpoint {
            binding: Arc::clone(&contract.binding),
            captures,
            fields: None,
            recipe,
        })
    }
}
