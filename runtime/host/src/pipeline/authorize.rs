//! Works out what a request may do, from its caller's grant or from what was delegated to it.

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    failures::unproven,
    request::{Administrator, Caller, Granted, Incoming, Source},
};
use agtp_features::delegation::Chain;
use agtp_features::standing::InService;
use agtp_model::{Authority, Failure, ScopeSet};
use agtp_wire::{header, signed::Delegation};

use super::{
    Pipeline,
    headers::Headers,
    identify::AdmittedCaller,
    pending::Pending,
    resolve::{Resolved, Target},
    route::Destination,
};

/// A request whose authority is known, and the agent that it is for.
pub(super) struct AuthorizedRequest<'a> {
    pub(super) granted: Granted<'a>,
    pub(super) target: Target,
}

impl Pipeline {
    /// Verifies any delegation chain, and refuses a claimed scope that exceeds what the caller has.
    pub(super) async fn authorize<'a>(
        &self,
        incoming: &'a Incoming<'a>,
        admitted: AdmittedCaller,
        resolved: Resolved,
        pending: &mut Pending,
    ) -> Result<(AuthorizedRequest<'a>, Option<Destination>), Failure> {
        let Resolved { setup, line, target, destination, works_out_of_service } = resolved;
        let (authority, chain) =
            self.authority_of(incoming, &admitted, destination.as_ref()).await?;
        let AdmittedCaller { caller, headers: Headers { ids, inherited, time_limit, .. }, .. } =
            admitted;
        let lent = self.scope_of_foreign_director(incoming.source, &target.agent)?;
        let authority = authority.map(|own| lent.iter().fold(own, |own, scope| own.within(scope)));
        authority.iter().for_each(|authority| pending.receipt.note_scope(authority.scope()));
        let tokens = chain.as_ref().map(|chain| chain.tokens.clone());
        tokens.iter().for_each(|tokens| pending.receipt.note_delegation(tokens));
        if !works_out_of_service {
            let caller = caller.agent.as_deref().map(Agent::id);
            let via = incoming.source.via().to_vec();
            pending.standing =
                Some(Arc::new(InService { caller, via, target: target.agent.id(), chain }));
        }
        let in_person = authority.as_ref().filter(|_| tokens.is_none());
        let administrator = in_person
            .and_then(|own| Administrator::of(&caller, own, incoming.source, self.shard.rows()));
        let granted = Granted {
            administrator,
            incoming,
            setup,
            line,
            caller,
            authority,
            chain: tokens,
            ids,
            inherited,
            time_limit,
        };
        Ok((AuthorizedRequest { granted, target }, destination))
    }

    /// The caller's authority, if it is an agent, and the chain that this rests on.
    pub(super) async fn authority_of(
        &self,
        incoming: &Incoming<'_>,
        AdmittedCaller { caller, certified_scope, headers }: &AdmittedCaller,
        destination: Option<&Destination>,
    ) -> Result<(Option<Authority>, Option<Chain>), Failure> {
        let chain = match incoming.header(header::DELEGATION_CHAIN) {
            Some(text) => {
                Some(Box::pin(self.verify_chain(incoming, text, caller, destination)).await?)
            }
            None => None,
        };
        let Some(agent) = &caller.agent else { return Ok((None, chain)) };
        let grant = grant_of(agent, incoming.source, chain.as_ref());
        let grant = certified_scope.iter().fold(grant, |grant, certified| grant.within(certified));
        let own = Authority::new(agent.id(), caller.proof, grant, headers.claim.clone())?
            .for_principal(headers.inherited.principal.as_deref());
        let here = agent.home.iter().fold(own, |own, home| own.within(&home.reach(own.scope())));
        let in_tenant = agent.tenant.iter().fold(here, |own, tenant| own.within(&tenant.row.scope));
        Ok((Some(in_tenant), chain))
    }

    /// A tenant's code that acts for a caller carries no more than the tenant's own scope over its border.
    fn scope_of_foreign_director(
        &self,
        source: &Source,
        target: &Agent,
    ) -> Result<Option<ScopeSet>, Failure> {
        let Some(director) = source.directed_by() else { return Ok(None) };
        let director = self.shard.view().caller(director)?;
        let foreign = director.filter(|director| director.tenant_id != target.tenant_id);
        Ok(foreign.and_then(|director| Some(director.tenant.as_ref()?.row.scope.clone())))
    }

    async fn verify_chain(
        &self,
        incoming: &Incoming<'_>,
        text: &str,
        caller: &Caller,
        destination: Option<&Destination>,
    ) -> Result<Chain, Failure> {
        let tokens: Delegation = text.parse()?;
        let last = tokens.members().count() - 1;
        if matches!(destination, Some(Destination::Builtin(builtin, _)) if builtin.spec.refuses_delegation)
        {
            return Err(Delegation::broken(
                last,
                "scope-exceeds-parent",
                "no token gives power over an agent's lifecycle",
            ));
        }
        let Some(agent) = caller.agent.as_ref().filter(|_| caller.proof.is_proven()) else {
            return Err(unproven(
                "a Delegation-Chain counts only from a caller that proves its key; sign the request",
            ));
        };
        let chain = Chain::verify(&self.shard, tokens).await?;
        // In a delegated task the last delegate is the target, and the host has put the chain there.
        if incoming.source.internal().is_none() && chain.tokens.delegate() != agent.id() {
            return Err(Delegation::broken(
                last,
                "link-unverifiable",
                "it was made for another agent than the caller",
            ));
        }
        Ok(chain)
    }
}

/// The most that the request may claim. An agent that acts for another gets only the scope that the
/// other claimed, and a delegate only what its chain gives.
fn grant_of(agent: &Agent, source: &Source, chain: Option<&Chain>) -> ScopeSet {
    let ceiling = source.internal().and_then(|call| call.ceiling.as_ref());
    match (ceiling, chain.map(|chain| &chain.scope)) {
        (Some(ceiling), Some(delegated)) => ceiling.within(delegated),
        (ceiling, delegated) => ceiling.or(delegated).unwrap_or(&agent.profile.grant).clone(),
    }
}
