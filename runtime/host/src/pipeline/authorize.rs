//! The most that a request may do: its caller's grant, or what has been handed down to it.

use std::sync::Arc;

use agtp_model::{Authority, Failure, Proof, ScopeSet};
use agtp_wire::{Request, header, signed::Delegation};

use super::{Exchange, Peer, route::Destination, unproven};
use crate::{delegation::Chain, directory::Agent, floor::Builtin, host::Host};

pub(super) async fn authority(
    (host, peer): (&Arc<Host>, &Peer),
    (request, destination): (&Request, Option<&Destination>),
    caller: Option<(Arc<Agent>, Proof)>,
    claim: Option<ScopeSet>,
    exchange: &mut Exchange,
) -> Result<Option<Authority>, Failure> {
    let mut delegated = None;
    if let Some(text) = request.headers.get(header::DELEGATION_CHAIN) {
        let tokens: Delegation = text.parse()?;
        let last = tokens.members().count() - 1;
        if matches!(destination, Some(Destination::Builtin(entry, _)) if matches!(entry.builtin, Builtin::Lifecycle(_) | Builtin::Register))
        {
            return Err(Delegation::broken(
                last,
                "scope-exceeds-parent",
                "no token gives power over an agent's lifecycle",
            ));
        }
        let Some((caller, _)) = caller.as_ref().filter(|(_, proof)| proof.is_proven()) else {
            return Err(unproven(
                "a Delegation-Chain counts only from a caller that proves its key; sign the request",
            ));
        };
        let chain = Chain::verify(host, tokens).await?;
        // In a delegated task the last delegate is the target, and the host has put the chain there.
        if peer.hosted().is_none() && chain.tokens.delegate() != caller.id() {
            return Err(Delegation::broken(
                last,
                "link-unverifiable",
                "it was made for another agent than the caller",
            ));
        }
        delegated = Some(exchange.ties.chain.insert(chain.into()).scope.clone());
    }
    let Some((caller, proof)) = caller else { return Ok(None) };
    // Whoever acts for another has only what that one claimed.
    let ceiling = peer.hosted().and_then(|hosted| hosted.ceiling.clone());
    let grant = match (ceiling, delegated) {
        (Some(ceiling), Some(delegated)) => ceiling.within(&delegated),
        (ceiling, delegated) => {
            ceiling.or(delegated).unwrap_or_else(|| caller.profile.grant.clone())
        }
    };
    let grant =
        exchange.ties.commitment.iter().fold(grant, |grant, commitment| grant.within(commitment));
    let mut authority = Authority::new(caller.id(), proof, grant, claim)?
        .for_principal(exchange.inherited.principal.as_deref());
    if let Some(visit) = &caller.visit {
        authority = authority.within(&visit.reach(authority.scope()));
    }
    exchange.record.scope = Some(authority.scope().clone());
    Ok(Some(authority))
}
