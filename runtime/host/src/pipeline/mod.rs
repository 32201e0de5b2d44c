//! The one way in. Every request, whether a connection, a turn or a reminder made it, goes
//! through [`handle`].

mod budget;
mod exchange;
mod identify;
mod input;
mod links;
mod miss;
mod nonces;
mod outgoing;
mod peer;
mod route;
mod throttle;
mod time_allowed;

use std::sync::Arc;

use agtp_agent::{
    Fired,
    hosting::{AgentActor, Answered, Binding, Call, Turn},
};
use agtp_model::{Authority, Failure};
use agtp_wire::{Request, header};
pub(crate) use budget::{Budget, Charge, FREE_BYTES};
pub(crate) use exchange::{Exchange, Reply};
pub(crate) use identify::{seems_proven, unnamed, unproven};
pub(crate) use nonces::Nonces;
pub(crate) use outgoing::Outgoing;
pub(crate) use peer::{Certificate, Hosted, Peer};
use serde_json::Value;
pub(crate) use throttle::Throttle;
use tokio::sync::{mpsc, oneshot};

use self::{
    identify::Identity,
    links::TurnLinks,
    route::{Destination, Route},
    time_allowed::TimeAllowed,
};
use crate::{
    directory::Agent,
    floor::{self, Ask},
    host::Host,
    ledger::{AgentLedger, Sealed, Ticket},
    registry::Permit,
};

type AgentPermit = Permit<AgentActor<AgentLedger>>;

/// What becomes of a request that has passed the host's checks.
enum Decision {
    /// The host has answered it.
    Answered(Reply),
    /// Its input is bad. It was admitted, so that goes on the agent's own chain.
    Refused(AgentPermit, Failure),
    Run(AgentPermit, Work),
}

struct Work {
    agent: Arc<Agent>,
    caller: Authority,
    binding: Arc<Binding>,
    input: Value,
}

/// Answers a request. If it asks for a stream, chunks go to `listener` before this returns.
///
/// `None` means that the connection must close with no reply: the budget for unproven traffic is
/// spent, or no record could be committed.
pub(crate) async fn handle(
    host: &Arc<Host>,
    peer: &Peer,
    request: Request,
    listener: Option<&mpsc::Sender<Outgoing>>,
) -> Option<Sealed> {
    let mut exchange = Exchange::begin(host, peer, &request);
    let identity = Identity::establish(host, peer, &request, &mut exchange);
    let decision = match host.throttle.check(peer, exchange.is_proven)? {
        Ok(()) => decide(host, peer, &request, identity, &mut exchange).await,
        Err(too_many) => Err(too_many),
    };
    match decision {
        Ok(Decision::Run(permit, work)) => {
            let wants_stream = request
                .headers
                .get(header::ACCEPT_STREAM)
                .is_some_and(|wish| wish.eq_ignore_ascii_case("true"));
            run((host, peer), permit, exchange, work, listener.filter(|_| wants_stream).cloned())
                .await
        }
        Ok(Decision::Refused(permit, failure)) => {
            record(host, Some(permit), exchange, Err(failure)).await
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
    let failure = host.throttle.check(peer, false)?.err().unwrap_or(failure);
    record(host, None, Exchange::unread(host), Err(failure)).await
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
    let route = Route::find(host, request, identity.agent(), exchange)?;
    exchange.aim_at(route.target.as_ref().ok());

    // The caller (401), the target (404, 503, 410) and the endpoint (404, 405).
    let caller = identity.admit(&route, exchange)?;
    let target = route.target?;
    if !route.is_about_standing {
        target.may_serve()?;
    }
    let destination = route.destination?;

    // The scope (455, 262). Whoever acts for another has only what that one claimed.
    let ceiling = peer.hosted().and_then(|hosted| hosted.ceiling.as_ref());
    let authority = caller.map(|(caller, proof)| {
        Authority::new(caller.id(), proof, ceiling.unwrap_or(&caller.profile.grant).clone(), claim)
    });
    let authority = authority
        .transpose()?
        .inspect(|authority| exchange.record.scope = Some(authority.scope().clone()));
    refuse_unsupported(request, &destination)?;

    match destination {
        Destination::Builtin(entry) => {
            let (entry, input) = input::for_builtin(host, request, entry, exchange).await?;
            let ask = Ask {
                request,
                peer,
                caller: authority,
                target: route.is_addressed.then_some(target),
            };
            floor::answer(host, entry.builtin, input, ask, exchange).await.map(Decision::Answered)
        }
        Destination::Handler(binding, captures) => {
            let caller = authority.ok_or_else(unnamed)?;
            caller.authorize(
                &binding.contract.required_scopes,
                route.setup.config.policies.scope_required_for_invocation,
            )?;

            // A place in the agent's queue (409, 503), and then the input (400, 422).
            peer.hosted().map_or(Ok(()), |hosted| hosted.check_nesting(host, target.id()))?;
            target.may_run()?;
            let places = host.limits.waiting_requests_per_agent.get();
            let kept_for_escalation =
                if binding.contract.method == "ESCALATE" { places } else { 0 };
            let permit = host.admit(target.id(), places + kept_for_escalation).await?;
            exchange.record.agent_id = target.id();
            Ok(
                match input::for_handler(host, request, &binding.contract, captures, exchange).await
                {
                    Ok(input) => {
                        Decision::Run(permit, Work { agent: target, caller, binding, input })
                    }
                    Err(failure) => Decision::Refused(permit, failure),
                },
            )
        }
    }
}

/// Hands the request to its agent's actor, which runs the handler, checks its output, signs the
/// record and commits. It does so even if this future is dropped.
async fn run(
    (host, peer): (&Arc<Host>, &Peer),
    permit: AgentPermit,
    mut exchange: Box<Exchange>,
    Work { agent, caller, binding, input }: Work,
    listener: Option<mpsc::Sender<Outgoing>>,
) -> Option<Sealed> {
    let time = TimeAllowed::new(host, peer, &binding);
    let (agent_id, settings) = (agent.id(), Arc::clone(&agent.settings));
    let port = TurnLinks::new((host, peer), (agent, caller.clone()), &exchange, time, listener);
    (exchange.acts, exchange.links) = (binding.contract.acts(), Some(Arc::clone(&port)));
    let (session_id, task_id) =
        (exchange.record.session_id.clone(), exchange.record.task_id.clone());
    let reminder = exchange.reminder.as_ref().map(|due| Fired::new(due.name.clone(), due.missed));
    let call = Call { agent_id, settings, caller, session_id, task_id, reminder, port };

    let (sealed, sealing) = oneshot::channel();
    let actor = permit.address.clone();
    actor.do_send(Turn {
        binding,
        input,
        call,
        start_by: time.start_by,
        deadline: time.deadline,
        ticket: Ticket { exchange, sealed, _permit: permit },
    });
    sealing.await.ok()
}

/// Has a ready answer sealed: by the agent that admitted the request, or else by the host's own.
async fn record(
    host: &Arc<Host>,
    permit: Option<AgentPermit>,
    mut exchange: Box<Exchange>,
    answer: Result<Reply, Failure>,
) -> Option<Sealed> {
    let permit = match permit {
        Some(permit) => permit,
        // Each connection or call has one request here at most, and those are bounded.
        None => host.admit(host.agent_id, usize::MAX).await.ok()?,
    };
    exchange.answer(host, answer);
    let (sealed, sealing) = oneshot::channel();
    permit.address.clone().do_send(Answered(Ticket { exchange, sealed, _permit: permit }));
    sealing.await.ok()
}

/// Headers that ask for a guarantee which this version cannot give are refused, not ignored.
fn refuse_unsupported(request: &Request, destination: &Destination) -> Result<(), Failure> {
    let repeats_matter =
        matches!(destination, Destination::Handler(binding, _) if binding.contract.acts());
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
