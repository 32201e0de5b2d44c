//! The one way in. Every request, whatever brought it, goes through [`handle`].

mod budget;
mod exchange;
mod identify;
mod input;
mod nonces;
mod route;
mod throttle;

use std::{net::IpAddr, sync::Arc, time::Instant};

use agtp_agent::hosting::{AgentActor, Answered, Binding, Call, Turn};
use agtp_model::{Authority, Failure, PublicKey};
use agtp_wire::{Request, header};
pub(crate) use budget::{Budget, Charge};
pub(crate) use exchange::{Exchange, Reply};
pub(crate) use nonces::Nonces;
use serde_json::Value;
pub(crate) use throttle::Throttle;
use tokio::sync::oneshot;

use self::{
    identify::Identity,
    route::{Destination, Route},
};
use crate::{
    floor::{self, Ask},
    host::Host,
    ledger::{AgentLedger, Sealed, Ticket},
    registry::Permit,
};

/// What the transport knows of whoever sent a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    pub(crate) address: IpAddr,
    pub(crate) certificate: Certificate,
}

/// A client certificate counts only for the key that its holder has proven to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Certificate {
    Absent,
    Ed25519(PublicKey),
    OtherAlgorithm,
}

impl Peer {
    pub(crate) fn key(&self) -> Option<PublicKey> {
        match self.certificate {
            Certificate::Ed25519(key) => Some(key),
            Certificate::Absent | Certificate::OtherAlgorithm => None,
        }
    }
}

/// Who answers a request that has passed the host's checks.
enum Answerer {
    Host(Reply),
    /// Bad input is refused on the agent's own chain, since the request was admitted.
    Agent(Permit<AgentActor<AgentLedger>>, Result<Work, Failure>),
}

struct Work {
    binding: Arc<Binding>,
    input: Value,
    call: Call,
}

/// Answers a request. `None` means that the connection must close with no reply: the budget for
/// unproven traffic is spent, or no record could be committed.
pub(crate) async fn handle(host: &Arc<Host>, peer: &Peer, request: Request) -> Option<Sealed> {
    let mut exchange = Exchange::begin(host, &request);
    let identity = Identity::establish(host, peer, &request, &mut exchange);
    let answerer = match host.throttle.check(peer, exchange.is_proven)? {
        Ok(()) => decide(host, peer, &request, identity, &mut exchange).await,
        Err(too_many) => Err(too_many),
    };
    seal(host, exchange, answerer).await
}

/// Answers bytes that never became a request.
pub(crate) async fn refuse_unread(
    host: &Arc<Host>,
    peer: &Peer,
    failure: Failure,
) -> Option<Sealed> {
    let failure = host.throttle.check(peer, false)?.err().unwrap_or(failure);
    seal(host, Exchange::unread(host), Err(failure)).await
}

/// The checks, in the order in which their refusals take precedence.
async fn decide(
    host: &Arc<Host>,
    peer: &Peer,
    request: &Request,
    identity: Identity,
    exchange: &mut Exchange,
) -> Result<Answerer, Failure> {
    // The headers (400), the verb (459) and the path (460).
    let claim = exchange.read_headers(host, request)?;
    let route = Route::find(host, request, identity.agent())?;
    exchange.aim_at(route.target.as_ref().ok());

    // The caller (401), the target (404, 503, 410) and the endpoint (404, 405).
    let caller = identity.admit(host, &route, exchange)?;
    let target = route.target?;
    if !route.is_about_standing {
        target.may_serve()?;
    }
    let destination = route.destination?;

    // The scope (455, 262).
    let authority = caller.map(|(caller, proof)| {
        Authority::new(caller.id(), proof, caller.profile.grant.clone(), claim)
    });
    let authority = authority
        .transpose()?
        .inspect(|authority| exchange.record.scope = Some(authority.scope().clone()));
    refuse_unsupported(request, &destination)?;

    match destination {
        Destination::Builtin(entry) => {
            let input = input::for_builtin(host, request, &entry.contract, exchange)?;
            let ask = Ask {
                request,
                peer,
                caller: authority,
                target: route.is_addressed.then_some(target),
            };
            floor::answer(host, entry.builtin, input, ask, exchange).await.map(Answerer::Host)
        }
        Destination::Handler(binding, captures) => {
            let caller = authority.ok_or_else(identify::unnamed)?;
            caller.authorize(
                &binding.contract.required_scopes,
                host.config.policies.scope_required_for_invocation,
            )?;

            // A place in the agent's queue (503), and then the input (400, 422).
            let permit = host
                .admit(target.id(), host.config.limits.waiting_requests_per_agent.get())
                .await?;
            exchange.record.agent_id = target.id();
            let work = input::for_handler(host, request, &binding.contract, captures, exchange)
                .map(|input| {
                    exchange.acts = binding.writes;
                    let (session_id, task_id) =
                        (exchange.record.session_id.clone(), exchange.record.task_id.clone());
                    Work {
                        binding,
                        input,
                        call: Call { agent_id: target.id(), caller, session_id, task_id },
                    }
                });
            Ok(Answerer::Agent(permit, work))
        }
    }
}

/// Hands the request to the actor on whose chain it belongs. That actor runs the handler, checks
/// its output, signs the record and commits; it does so even if this future is dropped.
async fn seal(
    host: &Arc<Host>,
    mut exchange: Box<Exchange>,
    answerer: Result<Answerer, Failure>,
) -> Option<Sealed> {
    let (permit, work) = match answerer {
        Ok(Answerer::Agent(permit, Ok(work))) => (Some(permit), Ok(work)),
        Ok(Answerer::Agent(permit, Err(failure))) => (Some(permit), Err(Err(failure))),
        Ok(Answerer::Host(reply)) => (None, Err(Ok(reply))),
        Err(failure) => (None, Err(Err(failure))),
    };
    let permit = match permit {
        Some(permit) => permit,
        // Each connection has one request here at most, so the cap on connections bounds these.
        None => host.admit(host.agent_id, usize::MAX).await.ok()?,
    };
    let (sealed, sealing) = oneshot::channel();
    let actor = permit.address.clone();
    match work {
        Ok(Work { binding, input, call }) => {
            let deadline = Instant::now()
                + binding.timeout.unwrap_or(host.config.limits.handler_seconds.duration());
            actor.do_send(Turn {
                binding,
                input,
                call,
                deadline,
                ticket: Ticket { exchange, sealed, _permit: permit },
            });
        }
        Err(ready) => {
            exchange.answer(host, ready);
            actor.do_send(Answered(Ticket { exchange, sealed, _permit: permit }));
        }
    }
    sealing.await.ok()
}

/// Headers that ask for a guarantee which this version cannot give are refused, not ignored.
fn refuse_unsupported(request: &Request, destination: &Destination<'_>) -> Result<(), Failure> {
    let repeats_matter = matches!(destination, Destination::Handler(binding, _) if binding.writes);
    let asked = [
        (header::DELEGATION_CHAIN, true),
        (header::CONTRACT_SYNTHESIZED, true),
        (header::IDEMPOTENCY_KEY, repeats_matter),
    ];
    match asked.iter().find(|(name, matters)| *matters && request.headers.get(name).is_some()) {
        Some((name, _)) => Err(floor::not_implemented(name)),
        None => Ok(()),
    }
}
