//! Who is calling, and whether that is enough for what they ask.

use std::sync::Arc;

use agtp_core::{
    directory::{Agent, Found},
    failures::{unnamed, unproven},
    files::CallerProof,
    request::{Caller, CallerKey, Incoming, Receipt, Source},
    setup::Setup,
};
use agtp_features::governance;
use agtp_model::{AgentId, Failure, Proof, Reason, ScopeSet, Status};
use agtp_wire::{
    Request, header,
    signed::{Jws, KeptSignature, verify_request},
};

use super::{
    Pipeline,
    headers::Headers,
    route::{Access, Route},
};

/// The sender of a request. No refusal has been made yet, because the route decides whether this
/// sender is acceptable.
pub(super) struct Sender {
    identity: Identity,
    pub(super) caller: Caller,
    /// The most that its Agent Certificate lets it claim.
    certified_scope: Option<ScopeSet>,
}

/// A caller that may use its route, with its principal.
pub(super) struct AdmittedCaller {
    pub(super) caller: Caller,
    pub(super) certified_scope: Option<ScopeSet>,
    pub(super) headers: Headers,
}

/// What a request shows of its sender.
enum Identity {
    Unnamed,
    /// An `Agent-ID` that this host does not know.
    Unknown,
    Named(Arc<Agent>, Proof),
    /// Its signature or certificate was refused, or it could not be looked up. No route accepts
    /// this.
    Rejected(Failure),
}

impl Sender {
    /// The agent that the request names, even if the sender has not proven to be that agent.
    pub(super) fn named_agent(&self) -> Option<&Arc<Agent>> {
        match &self.identity {
            Identity::Named(agent, _) => Some(agent),
            _ => None,
        }
    }

    /// Refuses a sender that may not use the route. On a route that needs no caller, an `Agent-ID`
    /// that is unknown or unproven is treated as if there were none.
    fn check_may_use(&self, route: &Route, source: &Source) -> Result<(), Failure> {
        let config = &route.setup.config;
        let is_closed = route.access == Access::Discovery
            && !config.policies.anonymous_discovery
            && !self.caller.is_proven;
        let lacks_token = matches!(source, Source::Gateway(client) if !client.has_token)
            && config.http.needs_token(None);
        let refusal = match &self.identity {
            Identity::Rejected(failure) => return Err(failure.clone()),
            Identity::Named(agent, _) if self.caller.agent.is_some() => {
                // A DESCRIBE with no path asks about the agent that it names, which answers for its status.
                let is_about_itself = route.line.verb == "DESCRIBE"
                    && route.target.as_ref().is_ok_and(|target| target.id() == agent.id())
                    && agent.may_serve().is_err();
                return if route.works_out_of_service || is_about_itself {
                    Ok(())
                } else {
                    agent.may_call()
                };
            }
            Identity::Named(..) => unproven(
                "this agent has a key; sign the request with it, or present it in a TLS client certificate",
            ),
            Identity::Unknown => unknown(),
            Identity::Unnamed if lacks_token => token_required(&route.setup),
            Identity::Unnamed if is_closed => Failure::new(
                262,
                "anonymous-discovery-disabled",
                "this host answers discovery only to agents that it knows; send an Agent-ID and its proof",
            ),
            Identity::Unnamed if route.line.verb == "PROPOSE" => Failure::new(
                262,
                "authorization-required",
                "this host negotiates only with agents; send an Agent-ID and its proof",
            ),
            Identity::Unnamed => unnamed(),
        };
        if route.access == Access::Agent || is_closed { Err(refusal) } else { Ok(()) }
    }
}

impl Pipeline {
    /// Checks the request's signature or certificate.
    pub(super) async fn identify(&self, incoming: &Incoming<'_>, receipt: &mut Receipt) -> Sender {
        let source = incoming.source;
        let named = incoming.header(header::AGENT_ID).and_then(|id| id.parse().ok());
        let is_signed = incoming.header(header::REQUEST_SIGNATURE).is_some();
        let mut certified_scope = None;
        let identity = match named {
            None if is_signed => Err(unnamed()),
            None => Ok(Identity::Unnamed),
            Some(id) if let Some(home) = incoming.header(header::HOME_HOST) => {
                Box::pin(self.take_word_of_home(incoming, id, home)).await
            }
            Some(id) => self.find_caller(incoming, id).await.and_then(|found| match found {
                None if is_signed => Err(unknown()),
                None => Ok(Identity::Unknown),
                Some(agent) => {
                    let proof = self.prove(incoming, &agent, &mut certified_scope, receipt)?;
                    Ok(Identity::Named(agent, proof))
                }
            }),
        };
        let identity = identity.unwrap_or_else(Identity::Rejected);

        let has_own_registrars_key =
            source.key().is_some_and(|key| key == self.node.registrar().public_key());
        let registrar =
            source.key().filter(|key| has_own_registrars_key || self.shard.setup().trusts(key));
        let registrar =
            registrar.map(|key| key.fingerprint()).inspect(|key| receipt.note_caller_key(*key));
        let fingerprint = source.key().filter(|_| named.is_none()).map(|key| key.fingerprint());
        let is_listed =
            |key: &_| self.shard.setup().config.audit.read_acl_operator_keys.contains(key);
        fingerprint.filter(is_listed).into_iter().for_each(|key| receipt.note_caller_key(key));
        let mut caller = Caller {
            named,
            proof: match (named, registrar) {
                (Some(_), _) => Proof::PossessionUnproven,
                (None, Some(_)) => Proof::Certificate,
                (None, None) => Proof::Anonymous,
            },
            registrar: registrar.filter(|_| named.is_none()),
            has_own_registrars_key,
            is_proven: registrar.is_some() && named.is_none(),
            agent: None,
            key: None,
        };
        if let Identity::Named(agent, proof) = &identity {
            caller.proof = *proof;
            // The key of an agent that is out of service may have been stolen, so its holder gets
            // only the limits of an unproven sender. So does a stranger, since anyone can make one.
            caller.is_proven =
                proof.is_proven() && agent.may_call().is_ok() && agent.home_of_stranger().is_none();
            if is_believed(agent, *proof, || self.shard.setup().config.policies.caller_proof) {
                caller.agent = Some(Arc::clone(agent));
                caller.key = Some(CallerKey {
                    agent: agent.id(),
                    is_proven: proof.is_proven(),
                    via: source.via().to_vec(),
                    principal: source.principal().map(String::from),
                });
            }
        }
        receipt.note_caller(&caller);
        Sender { identity, caller, certified_scope }
    }

    /// Refuses a sender that may not use the route, and checks any OAuth token.
    pub(super) async fn admit(
        &self,
        incoming: &Incoming<'_>,
        sender: Sender,
        mut headers: Headers,
        route: &Route,
        receipt: &mut Receipt,
    ) -> Result<AdmittedCaller, Failure> {
        sender.check_may_use(route, incoming.source)?;
        let Sender { mut caller, certified_scope, .. } = sender;
        if let Some((oauth, token)) =
            route.setup.oauth.as_ref().zip(incoming.header(header::AUTHORIZATION))
        {
            let principal = Box::pin(oauth.principal(token, self.node.clock())).await?;
            receipt.note_principal(&principal);
            caller.key.iter_mut().for_each(|key| key.principal = Some(principal.clone()));
            headers.inherited.principal = Some(principal);
        }
        for verb in [&route.line.verb, incoming.request.method()] {
            governance::require_principal(
                &route.setup,
                verb,
                incoming.source,
                &caller,
                &headers.inherited,
            )?;
        }
        governance::check_certificate_zone(incoming.source, headers.inherited.zone.as_deref())?;
        Ok(AdmittedCaller { caller, certified_scope, headers })
    }

    /// Guesses from the headers alone, before the body has arrived, whether the sender has an
    /// agent's key. This only chooses the memory pool for the body.
    pub(crate) fn seems_proven(&self, source: &Source, head: &Request) -> bool {
        let agent = head
            .headers
            .get(header::HOME_HOST)
            .or(head.headers.get(header::AGENT_ID))
            .and_then(|id| self.shard.view().caller(id.parse().ok()?).ok()?);
        let key = agent
            .filter(|agent| agent.may_call().is_ok() && agent.home_of_stranger().is_none())
            .and_then(|agent| agent.profile.public_key);
        let signature = head
            .headers
            .get(header::REQUEST_SIGNATURE)
            .and_then(|signature| Jws::parse(signature).ok());
        key.is_some_and(|key| {
            source.key() == Some(key)
                || signature.is_some_and(|jws| jws.verify::<serde::de::IgnoredAny>(&key).is_ok())
        })
    }

    /// Looks up the agent that the request names. Peer hosts are asked only if the sender offers a
    /// proof, and about a new id only while the sender's address is within its rate limit.
    async fn find_caller(
        &self,
        incoming: &Incoming<'_>,
        id: AgentId,
    ) -> Result<Option<Arc<Agent>>, Failure> {
        let source = incoming.source;
        let known = self.shard.view().caller(id)?;
        let offers_proof = source.internal().is_some()
            || source.key().is_some()
            || incoming.header(header::REQUEST_SIGNATURE).is_some();
        match known {
            Some(agent) if agent.home.is_none() => return Ok(Some(agent)),
            _ if !offers_proof || !self.shard.setup().peers.may_have_callers() => return Ok(None),
            None if let Source::Remote { address, .. } = source
                && self.throttle.check_unproven(*address) != Some(Ok(())) =>
            {
                return Ok(None);
            }
            _ => {}
        }
        let home = match source.internal() {
            Some(call) => call.inherited.home_of_stranger.as_deref(),
            None => incoming.header(header::HOME),
        };
        let home = home.and_then(|home| home.parse().ok());
        match self.shard.directory().resolve_caller(id, home).await? {
            Found::Agent(agent) => Ok(Some(agent)),
            Found::Nobody => Ok(None),
            Found::Unavailable => Err(Failure::new(
                503,
                Reason::PeerUnreachable,
                "a host that may have the caller could not be asked about it; try again shortly",
            )
            .retry_after(2)),
        }
    }

    /// A peer calls for its own agents, and proves that it is that peer by its certificate.
    async fn take_word_of_home(
        &self,
        incoming: &Incoming<'_>,
        id: AgentId,
        home: &str,
    ) -> Result<Identity, Failure> {
        let home =
            home.parse().map_err(|cause| Failure::new(400, "invalid-canonical-id", cause))?;
        let key = incoming.source.key();
        let no_peer = || {
            unproven(
                "the host that makes this call is no peer of this one, or has a new key; ask this host's operator to add it to [peers]",
            )
        };
        let agent = self.find_caller(incoming, id).await?.ok_or_else(no_peer)?;
        if let Some(own) = agent.home_of_stranger() {
            let is_its_host = key.is_some() && own.signing_key == key;
            return is_its_host
                .then(|| Identity::Named(Arc::clone(&agent), Proof::HomeHost))
                .ok_or_else(no_peer);
        }
        let home = self.find_caller(incoming, home).await?;
        let home = home.filter(|home| key.is_some() && home.profile.public_key == key);
        let home = home.ok_or_else(no_peer)?;
        home.may_call()?;
        match home.is_home_host_of(&agent) {
            true => Ok(Identity::Named(agent, Proof::HomeHost)),
            false => Err(unproven("a host may call only for the agents of its own registrar")),
        }
    }

    /// Returns how the request proves that it comes from this agent. A bad signature is an error.
    fn prove(
        &self,
        incoming: &Incoming<'_>,
        agent: &Agent,
        certified_scope: &mut Option<ScopeSet>,
        receipt: &mut Receipt,
    ) -> Result<Proof, Failure> {
        match incoming.source {
            Source::Internal(call) => return Ok(call.proof),
            Source::Gateway(_) => return Ok(Proof::Gateway),
            Source::Remote { .. } => {}
        }
        let now = self.node.clock().now();
        let certificate = governance::check_certificate(
            &self.shard.setup(),
            incoming.source,
            agent,
            now,
            receipt,
        )?;
        *certified_scope = certificate.map(|certificate| certificate.scope.clone());
        match (agent.profile.public_key, incoming.header(header::REQUEST_SIGNATURE)) {
            (Some(key), Some(signature)) => {
                let signed = verify_request(signature, incoming.request, (agent.id(), &key), now)
                    .map_err(|cause| {
                    unproven(format!("the Request-Signature is refused: {cause}"))
                })?;
                // A retired agent's requests never run, so their nonces need not be remembered. Its
                // signatures are not kept either, since one may be a replay.
                if agent.standing.status != Status::Retired {
                    self.node.disk().check_early()?;
                    self.nonces.spend(&self.shard, agent.id(), signed, now.unix_seconds())?;
                    let query = incoming.request.target().split_once('?').map(|(_, query)| query);
                    receipt.note_signature(KeptSignature::new(signature, key, query));
                }
                Ok(Proof::Signature)
            }
            (None, Some(_)) => {
                Err(unproven("this agent has no key to check a signature with; send none"))
            }
            (Some(key), None) if incoming.source.key() == Some(key) => Ok(Proof::Certificate),
            // An agent that has a key must prove that one too.
            (None, None) if certificate.is_some() => Ok(Proof::Certificate),
            (_, None) => Ok(Proof::PossessionUnproven),
        }
    }
}

/// Whether the host accepts the request's `Agent-ID`. An agent of a peer host always needs proof,
/// whatever the policy says.
fn is_believed(agent: &Agent, proof: Proof, policy: impl FnOnce() -> CallerProof) -> bool {
    proof.is_proven()
        || (agent.home.is_none()
            && (agent.profile.public_key.is_none() || policy() == CallerProof::Optional))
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
