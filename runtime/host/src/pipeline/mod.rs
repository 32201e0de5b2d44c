//! The one way in. Every request, whether a connection, a turn or a reminder made it, goes
//! through [`handle`].

mod authorize;
pub(crate) mod body;
mod budget;
mod exchange;
mod execute;
mod idempotency;
mod identify;
mod input;
mod intake;
mod internal;
pub(crate) mod kept_replies;
mod links;
mod miss;
mod nonces;
mod outgoing;
mod peer;
mod reply;
mod route;
mod spans;
mod standing;
mod throttle;
mod ties;
mod time_allowed;

use std::sync::Arc;

use agtp_agent::{
    Fired,
    hosting::{AgentActor, Answered, Binding, Call, Handler, Turn, Work},
};
use agtp_model::{Authority, Failure};
use agtp_wire::{Request, header};
pub(crate) use budget::{Budget, Charge, FREE_BYTES};
pub(crate) use exchange::Exchange;
pub(crate) use execute::Input as ExecuteInput;
pub(crate) use idempotency::{Claim, KeysInUse, recall};
#[cfg(feature = "http")]
pub(crate) use identify::token_required;
pub(crate) use identify::{seems_proven, unnamed, unproven};
pub(crate) use input::{check_own_call, fields_of};
pub(crate) use internal::Called;
pub(crate) use nonces::Nonces;
pub(crate) use outgoing::Outgoing;
#[cfg(feature = "http")]
pub(crate) use peer::Gateway;
pub(crate) use peer::{Certificate, Hosted, Peer, StepOf};
pub(crate) use reply::{Answer, Reply};
pub(crate) use route::Destination;
use serde_json::Value;
pub(crate) use standing::Standing;
pub(crate) use throttle::{Throttle, network};
use tokio::sync::{mpsc, oneshot};

use self::{
    identify::Identity,
    links::TurnLinks,
    route::{Access, Route},
    ties::{Checked, Ties},
    time_allowed::TimeAllowed,
};
use crate::{
    directory::Agent,
    floor::{self, Ask, Builtin},
    governance::{Governed, ZoneLimits, certificates, oauth, purchase},
    host::Host,
    ledger::{AgentLedger, Sealed, Ticket},
    negotiation::{self, gate},
    registry::Permit,
    runs::{self, Ready},
    sessions::Entered,
};

type AgentPermit = Permit<AgentActor<AgentLedger>>;

/// What becomes of a request that has passed the host's checks.
enum Decision {
    /// The host answers it.
    Answered(Answer),
    /// It was admitted, so its answer goes on the agent's own chain, but no handler is to run.
    Settled(AgentPermit, Result<Reply, Failure>),
    /// Its agent takes a turn.
    Turn(AgentPermit, Admitted, Handler),
    /// A recipe runs, and its agent records the outcome.
    Compose(AgentPermit, Admitted, Ready),
}

struct Admitted {
    agent: Arc<Agent>,
    caller: Authority,
    binding: Arc<Binding>,
    input: Value,
}

/// Answers a request. If it asks for a stream, chunks go to `listener` before this returns.
///
/// `None` means that the connection must close with no reply: its sender has had its share of
/// refusals, or no record could be committed.
pub(crate) async fn handle(
    host: &Arc<Host>,
    peer: &Peer,
    request: Request,
    listener: Option<&mpsc::Sender<Box<Outgoing>>>,
) -> Option<Sealed> {
    let mut exchange = Exchange::begin(host, peer, &request);
    let identity = Identity::establish(host, peer, &request, &mut exchange).await;
    let decision =
        match intake::check(host, peer, identity.agent().map(|agent| &**agent), &exchange)? {
            Ok(()) => decide(host, peer, &request, identity, &mut exchange).await,
            Err(too_many) => Err(too_many),
        };
    match decision {
        Ok(Decision::Compose(permit, Admitted { caller, binding, input, .. }, ready)) => {
            let outcome = Box::pin(runs::perform(
                (host, peer),
                (&binding, ready),
                (caller, input),
                &mut exchange,
            ))
            .await;
            record(host, Some(permit), exchange, outcome.map(Answer::from)).await
        }
        Ok(Decision::Turn(permit, admitted, handler)) => {
            let wants_stream = request
                .headers
                .get(header::ACCEPT_STREAM)
                .is_some_and(|wish| wish.eq_ignore_ascii_case("true"));
            run(
                (host, peer),
                permit,
                exchange,
                (admitted, handler),
                listener.filter(|_| wants_stream).cloned(),
            )
            .await
        }
        Ok(Decision::Settled(permit, outcome)) => {
            record(host, Some(permit), exchange, outcome.map(Answer::from)).await
        }
        Ok(Decision::Answered(reply)) => record(host, None, exchange, Ok(reply)).await,
        Err(failure) => record(host, None, exchange, Err(failure)).await,
    }
}

/// Answers bytes that never became a request.
pub(crate) async fn refuse_unread(
    host: &Arc<Host>,
    peer: &Peer,
    failure: Failure,
) -> Option<Sealed> {
    let exchange = Exchange::unread(host);
    let failure = intake::check(host, peer, None, &exchange)?.err().unwrap_or(failure);
    record(host, None, exchange, Err(failure)).await
}

/// The checks, in the order in which their refusals take precedence.
async fn decide(
    host: &Arc<Host>,
    peer: &Peer,
    request: &Request,
    identity: Identity,
    exchange: &mut Exchange,
) -> Result<Decision, Failure> {
    // The headers (400), the verb (459) and the path (460).
    let claim = exchange.read_headers(host, request)?;
    let route = Route::find((host, peer), request, identity.agent(), exchange)?;
    exchange.aim_at(route.target.as_ref().ok());

    // The caller and its principal (401), the target (404, 458, 503, 410) and the endpoint (404, 405).
    let caller = identity.admit(&route, peer, exchange)?;
    oauth::check(&route.setup, peer, request, exchange).await?;
    certificates::check_zone(peer, exchange)?;
    let target = route.target?;
    if exchange.record.method.as_deref() == Some("PURCHASE") {
        purchase::check_standing(&target)?;
    }
    if !route.is_about_standing {
        target.may_serve()?;
        exchange.ties.target_in_service = Some(target.id());
    }
    // What is not declared may be a contract (404, 464), or become one.
    let may_negotiate = route.is_admitted
        && exchange.record.step.is_none()
        && (route.destination.is_err() || negotiation::presented(request).is_some());
    let held = may_negotiate
        .then(|| negotiation::resolve(host, &route.setup, (request, target.id()), exchange))
        .transpose()?;
    let destination = match held.flatten().map_or(route.destination, Ok) {
        Err(_) if may_negotiate && caller.is_some() && gate::is_asked_for(request) => None,
        destination => Some(destination?),
    };

    // The chain (551) and the claim (455).
    let agent = caller.as_ref().map(|(agent, _)| Arc::clone(agent));
    let mut authority = authorize::authority(
        (host, peer),
        (request, destination.as_ref()),
        caller,
        claim,
        exchange,
    )
    .await?;
    let destination = match (destination, agent.as_deref().zip(authority.as_ref())) {
        (Some(destination), _) => destination,
        (None, caller) => {
            Box::pin(gate::pass(
                (host, &route.setup),
                request,
                caller.ok_or_else(unnamed)?,
                &target,
                exchange,
            ))
            .await?
        }
    };
    let (destination, executed) = match destination {
        Destination::Builtin(entry, _) if entry.builtin == Builtin::Execute => {
            let resolved = execute::resolve(
                (host, &route.setup),
                (request, &entry.contract),
                &target,
                exchange,
            )
            .await;
            resolved.map(|(destination, fields)| (destination, Some(fields)))?
        }
        destination => (destination, None),
    };

    match destination {
        Destination::Builtin(entry, captures) => {
            if let (Builtin::Delegate, Some((agent, caller))) =
                (entry.builtin, agent.as_deref().zip(authority.as_ref()))
            {
                floor::authorize_delegation(agent, caller)?;
            }
            if target.id() != host.agent_id {
                let zones = ZoneLimits::of(host, &host.directory.view(), exchange)?;
                match route.access {
                    Access::Agent => zones.check(host, &target)?,
                    Access::Discovery | Access::Open => zones.check_public(&target)?,
                }
            }
            let (entry, input) =
                input::for_builtin(host, request, (entry, captures), exchange).await?;
            let checked = Checked {
                target: target.id(),
                contract: &entry.contract,
                builtin: Some(entry.builtin),
                input: &input,
            };
            if let Some(repeat) =
                ties::bind((host, peer), checked, authority.as_mut(), exchange).await?
            {
                return Ok(Decision::Answered(repeat.into()));
            }
            exchange.check_ttl(host)?;
            exchange.acts = entry.contract.acts();
            let ask = Ask {
                request,
                peer,
                agent,
                caller: authority,
                target: route.is_addressed.then_some(target),
            };
            let answer = Box::pin(floor::answer(host, entry.builtin, input, ask, exchange)).await?;
            // What has been done is told, however late.
            if !entry.contract.acts() {
                exchange.check_ttl(host)?;
            }
            Ok(Decision::Answered(answer))
        }
        Destination::Handler(binding, captures) => {
            // The endpoint's scopes (455, 262), its other terms, and a place in the agent's queue (409, 503).
            let (mut caller, contract) = (authority.ok_or_else(unnamed)?, &binding.contract);
            caller.authorize(
                &contract.required_scopes,
                route.setup.config.policies.scope_required_for_invocation,
            )?;
            let agent = agent.ok_or_else(unnamed)?;
            let governed = Governed {
                host,
                setup: &route.setup,
                peer,
                request,
                caller: &agent,
                target: &target,
                contract,
            };
            governed.admit(&caller, exchange)?;
            let work = match &binding.work {
                Work::Handler(handler) => {
                    peer.hosted()
                        .map_or(Ok(()), |hosted| hosted.check_nesting(host, target.id()))?;
                    target.may_run().map(|()| Ok(Arc::clone(handler)))?
                }
                Work::Recipe(name) => {
                    match Ready::check(host, &route.setup, (name, peer), exchange, &caller) {
                        // A repeat gets the first reply, whatever has become of the recipe since.
                        Err(failure) if request.headers.get(header::IDEMPOTENCY_KEY).is_none() => {
                            return Err(failure);
                        }
                        ready => Err(ready),
                    }
                }
            };
            let places = host.limits.waiting_requests_per_agent.get();
            let permit = host
                .admit(target.id(), if is_urgent(&binding, exchange) { 2 * places } else { places })
                .await?;
            exchange.record.agent_id = target.id();

            // The input (400, 422), and then its key, session and task (401, 409, 410).
            let input =
                match input::for_handler(host, request, contract, executed, captures, exchange)
                    .await
                {
                    Ok(input) => input,
                    Err(failure) => return Ok(Decision::Settled(permit, Err(failure))),
                };
            let checked = Checked { target: target.id(), contract, builtin: None, input: &input };
            if let Some(outcome) =
                ties::bind((host, peer), checked, Some(&mut caller), exchange).await.transpose()
            {
                return Ok(Decision::Settled(permit, outcome));
            }
            if let Err(failure) =
                exchange.check_ttl(host).and_then(|()| governed.charge(&input, exchange))
            {
                return Ok(Decision::Settled(permit, Err(failure)));
            }
            let admitted = Admitted { agent: target, caller, binding, input };
            Ok(match work {
                Ok(handler) => Decision::Turn(permit, admitted, handler),
                Err(Ok(ready)) => Decision::Compose(permit, admitted, ready),
                Err(Err(failure)) => Decision::Settled(permit, Err(failure)),
            })
        }
    }
}

/// Oversight has places of its own in a full queue, and goes to its front.
fn is_urgent(binding: &Binding, exchange: &Exchange) -> bool {
    binding.contract.method == "ESCALATE"
        || exchange.ties.delivery.as_ref().is_some_and(|delivery| delivery.is_urgent)
}

/// Hands the request to its agent's actor, which runs the handler, checks its output, signs the
/// record and commits. It does so even if this future is dropped.
async fn run(
    (host, peer): (&Arc<Host>, &Peer),
    permit: AgentPermit,
    mut exchange: Box<Exchange>,
    (Admitted { agent, caller, binding, input }, handler): (Admitted, Handler),
    listener: Option<mpsc::Sender<Box<Outgoing>>>,
) -> Option<Sealed> {
    let time = TimeAllowed::new(host, peer, &binding, exchange.deadline);
    let (agent_id, settings) = (agent.id(), Arc::clone(&agent.settings));
    let port = TurnLinks::new((host, peer), (agent, caller.clone()), &exchange, time, listener);
    (exchange.acts, exchange.links) = (binding.contract.acts(), Some(Arc::clone(&port)));
    let (session_id, task_id) =
        (exchange.record.session_id.clone(), exchange.record.task_id.clone());
    let reminder =
        exchange.ties.reminder.as_ref().map(|due| Fired::new(due.name.clone(), due.missed));
    let session_space = exchange.ties.session.as_ref().map(Entered::space);
    let delegation_chain = exchange.ties.chain.as_ref().map(|chain| chain.tokens.to_string());
    let call = Call {
        agent_id,
        settings,
        caller,
        session_id,
        session_space,
        delegation_chain,
        task_id,
        reminder,
        port,
    };

    let (sealed, sealing) = oneshot::channel();
    let actor = permit.address.clone();
    actor.do_send(Turn {
        is_urgent: is_urgent(&binding, &exchange),
        binding,
        handler,
        input,
        call,
        start_by: time.start_by,
        deadline: time.deadline,
        ticket: Ticket { exchange, sealed, _permit: permit },
    });
    sealing.await.ok()
}

/// Records the response of a run that no request is waiting for.
pub(crate) async fn record_late(
    host: &Arc<Host>,
    exchange: Box<Exchange>,
    outcome: Result<Reply, Failure>,
) {
    if let Ok(permit) = host.admit(exchange.record.agent_id, usize::MAX).await {
        record(host, Some(permit), exchange, outcome.map(Answer::from)).await;
    }
}

/// Has a ready answer sealed: by the agent that admitted the request, or else by the host's own.
async fn record(
    host: &Arc<Host>,
    permit: Option<AgentPermit>,
    mut exchange: Box<Exchange>,
    answer: Result<Answer, Failure>,
) -> Option<Sealed> {
    let permit = match permit {
        Some(permit) => permit,
        // Each connection or call has one request here at most, and those are bounded.
        None => host.admit(host.agent_id, usize::MAX).await.ok()?,
    };
    match answer {
        Ok(Answer::AtSeal(deed)) => exchange.deed = Some(deed),
        Ok(Answer::Ready(reply)) => exchange.answer(host, Ok(reply)),
        Err(failure) => exchange.answer(host, Err(failure)),
    }
    let (sealed, sealing) = oneshot::channel();
    permit.address.clone().do_send(Answered(Ticket { exchange, sealed, _permit: permit }));
    sealing.await.ok()
}
