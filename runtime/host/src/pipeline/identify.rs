//! Who is calling, and whether that is enough for what they ask.

use std::sync::Arc;

use agtp_model::{AgentId, Failure, Proof, Status, Timestamp};
use agtp_wire::{
    Request, header,
    signed::{Jws, verify_request},
};

use super::{
    Exchange, Peer,
    route::{Access, Route},
};
use crate::{
    deployment::CallerProof, directory::Agent, governance::certificates, host::Host, peers::Found,
    rows::Owner, setup::Setup,
};

/// What a request shows of its sender. Whether that is a refusal depends on the route.
pub(super) enum Identity {
    Unnamed,
    /// An `Agent-ID` that this host does not know.
    Unknown,
    Named(Arc<Agent>, Proof),
    /// A signature that does not hold. No route accepts this.
    Rejected(Failure),
}

impl Identity {
    pub(super) async fn establish(
        host: &Host,
        peer: &Peer,
        request: &Request,
        exchange: &mut Exchange,
    ) -> Self {
        let id = request.headers.get(header::AGENT_ID).and_then(|id| id.parse().ok());
        let agent = match id {
            Some(id) => find(host, peer, request, id).await.map(Some),
            None => Ok(None),
        };
        let identity = agent
            .and_then(|agent| prove(host, peer, request, agent, exchange))
            .unwrap_or_else(Self::Rejected);
        let registrar = peer.key().filter(|key| host.knows_registrar(key));
        let proof = match (&identity, id, registrar) {
            (Self::Named(_, proof), ..) => *proof,
            (_, Some(_), _) => Proof::PossessionUnproven,
            (_, None, Some(_)) => Proof::Certificate,
            (_, None, None) => Proof::Anonymous,
        };
        let record = &mut exchange.record;
        (record.caller_agent_id, record.caller_proof) = (id, Some(proof));
        record.caller_key = registrar.map(|key| key.fingerprint());
        // A key that is out of service may have been stolen, and earns no more than a stranger.
        let is_in_service = identity.agent().is_some_and(|agent| agent.may_call().is_ok());
        exchange.is_proven = (proof.is_proven() && is_in_service) || exchange.registrar().is_some();
        if let Self::Named(agent, proof) = &identity
            && is_believed(agent, *proof, || host.setup().config.policies.caller_proof)
        {
            exchange.record.caller_owner_id = Some(agent.profile.owner.clone());
            exchange.ties.owner = Some(Owner {
                agent: agent.id(),
                is_proven: proof.is_proven(),
                via: exchange.record.via_agent_ids.clone(),
                principal: exchange.inherited.principal.clone(),
            });
        }
        identity
    }

    pub(super) fn agent(&self) -> Option<&Arc<Agent>> {
        match self {
            Self::Named(agent, _) => Some(agent),
            _ => None,
        }
    }

    /// The caller, if one is believed. On a route that needs none, an id that is not believed
    /// gains nothing and loses nothing.
    pub(super) fn admit(
        self,
        route: &Route,
        peer: &Peer,
        exchange: &Exchange,
    ) -> Result<Option<(Arc<Agent>, Proof)>, Failure> {
        let policies = &route.setup.config.policies;
        let is_closed = route.access == Access::Discovery
            && !policies.anonymous_discovery
            && !exchange.is_proven;
        let lacks_token = matches!(peer, Peer::Gateway(gateway) if !gateway.has_token)
            && route.setup.config.http.needs_token(None);
        let refusal = match self {
            Self::Rejected(failure) => return Err(failure),
            Self::Named(agent, proof) if exchange.ties.owner.is_some() => {
                if !route.is_about_standing {
                    agent.may_call()?;
                }
                return Ok(Some((agent, proof)));
            }
            Self::Named(..) => unproven(
                "this agent has a key; sign the request with it, or present it in a TLS client certificate",
            ),
            Self::Unknown => unknown(),
            Self::Unnamed if lacks_token => token_required(&route.setup),
            Self::Unnamed if is_closed => Failure::new(
                262,
                "anonymous-discovery-disabled",
                "this host answers discovery only to agents that it knows; send an Agent-ID and its proof",
            ),
            Self::Unnamed => unnamed(),
        };
        if route.access == Access::Agent || is_closed { Err(refusal) } else { Ok(None) }
    }
}

/// A visitor is believed only on proof, whatever the policy.
fn is_believed(agent: &Agent, proof: Proof, policy: impl FnOnce() -> CallerProof) -> bool {
    proof.is_proven()
        || (agent.visit.is_none()
            && (agent.profile.public_key.is_none() || policy() == CallerProof::Optional))
}

/// The peers are asked about an id only for a sender that offers a proof, and is within its rate.
async fn find(
    host: &Host,
    peer: &Peer,
    request: &Request,
    id: AgentId,
) -> Result<Option<Arc<Agent>>, Failure> {
    let known = host.directory.view().caller(id)?;
    let offers_proof = peer.hosted().is_some()
        || peer.key().is_some()
        || request.headers.get(header::REQUEST_SIGNATURE).is_some();
    match known {
        Some(agent) if agent.visit.is_none() => return Ok(Some(agent)),
        _ if !offers_proof || host.setup().peers.is_empty() => return Ok(None),
        None if let Peer::Remote { address, .. } = peer
            && host.throttle.check_unproven(*address) != Some(Ok(())) =>
        {
            return Ok(None);
        }
        _ => {}
    }
    match host.resolve(id).await? {
        Found::Agent(agent) => Ok(Some(agent)),
        Found::Nobody => Ok(None),
        Found::Unavailable => Err(Failure::new(
            503,
            "peer-unreachable",
            "a host that may have the caller could not be asked about it; try again shortly",
        )
        .retry_after(2)),
    }
}

/// `agent` is `None` if the request names none, and otherwise what was found.
fn prove(
    host: &Host,
    peer: &Peer,
    request: &Request,
    agent: Option<Option<Arc<Agent>>>,
    exchange: &mut Exchange,
) -> Result<Identity, Failure> {
    match (peer, &agent) {
        (Peer::Hosted(hosted), Some(Some(agent))) => {
            return Ok(Identity::Named(Arc::clone(agent), hosted.proof));
        }
        (Peer::Gateway(_), Some(Some(agent))) => {
            return Ok(Identity::Named(Arc::clone(agent), Proof::Gateway));
        }
        _ => {}
    }
    let (agent, signature) = match (agent, request.headers.get(header::REQUEST_SIGNATURE)) {
        (None, None) => return Ok(Identity::Unnamed),
        (Some(None), None) => return Ok(Identity::Unknown),
        (None, Some(_)) => return Err(unnamed()),
        (Some(None), Some(_)) => return Err(unknown()),
        (Some(Some(agent)), signature) => (agent, signature),
    };
    let certified = certificates::check(&host.setup(), peer, &agent, exchange)?;
    let proof = match (agent.profile.public_key, signature) {
        (Some(key), Some(signature)) => {
            let now = Timestamp::now();
            let signed = verify_request(signature, request, (agent.id(), &key), now)
                .map_err(|cause| unproven(format!("the Request-Signature is refused: {cause}")))?;
            // A retired agent's requests never run, so they need take no room.
            if agent.standing.status != Status::Retired {
                host.disk.check_early()?;
                host.nonces.spend(&host.store, agent.id(), signed, now.unix_seconds())?;
            }
            Proof::Signature
        }
        (None, Some(_)) => {
            return Err(unproven("this agent has no key to check a signature with; send none"));
        }
        (Some(key), None) if peer.key() == Some(key) => Proof::Certificate,
        // An agent that has a key must prove that one too.
        (None, None) if certified.is_some() => Proof::Certificate,
        (_, None) => Proof::PossessionUnproven,
    };
    Ok(Identity::Named(agent, proof))
}

/// Whether a request whose body is still to come has an agent's key behind it. This chooses its
/// share of memory, and nothing else.
pub(crate) fn seems_proven(host: &Host, peer: &Peer, head: &Request) -> bool {
    let agent = head
        .headers
        .get(header::AGENT_ID)
        .and_then(|id| host.directory.view().caller(id.parse().ok()?).ok()?);
    let key =
        agent.filter(|agent| agent.may_call().is_ok()).and_then(|agent| agent.profile.public_key);
    let signature = head
        .headers
        .get(header::REQUEST_SIGNATURE)
        .and_then(|signature| Jws::parse(signature).ok());
    key.is_some_and(|key| {
        peer.key() == Some(key)
            || signature.is_some_and(|jws| jws.verify::<serde::de::IgnoredAny>(&key).is_ok())
    })
}

pub(crate) fn unproven(explanation: impl ToString) -> Failure {
    Failure::new(401, "possession-unproven", explanation)
}

pub(crate) fn unnamed() -> Failure {
    Failure::new(
        401,
        "agent-unauthenticated",
        "the request names no caller; send the Agent-ID of an agent of this host",
    )
}

pub(crate) fn token_required(setup: &Setup) -> Failure {
    Failure::new(
        401,
        if setup.oauth.is_some() { "oauth-required" } else { "token-required" },
        "this gateway needs a token; send Authorization: Bearer with one from its OAuth issuer, or from \
         `agtp-host token gateway --dir DIR`. On loopback, its operator can set [http] auth = \"none\"",
    )
}

fn unknown() -> Failure {
    Failure::new(
        401,
        "agent-unauthenticated",
        "this host has no agent with that Agent-ID; call as one that it has",
    )
}
