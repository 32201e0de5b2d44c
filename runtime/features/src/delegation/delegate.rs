//! DELEGATE: who may hand what to whom. `delegation` then runs the task.

use std::sync::Arc;

use agtp_model::{
    AgentId, AgentName, Authority, Deadline, Digest, Failure, Proof, ScopeSet, SideEffects,
    fill_path, quote,
};
use agtp_wire::{Request, signed::Delegation};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Ask;
use crate::{
    delegation::{self, Chain, Outer},
    directory::{self, Agent},
    error::invalid,
    governance::ZoneLimits,
    host::{Host, new_id},
    inbox::{Recipient, Recipients},
    peers::{Address, Found, Place},
    pipeline::{Answer, Exchange, Reply},
    rows::{DelegationRow, Key, TaskStep},
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    /// The id, name or URI of an agent of this host, or of one that is declared as remote.
    target_agent_id: String,
    /// A call to the target, `{method, path, parameters}`, a list of them, or an A2A task.
    #[schemars(extend("type" = ["object", "array"], "minItems" = 1))]
    task: Value,
    /// What the task may do: less than the request may.
    #[schemars(extend("type" = ["string", "array"]))]
    authority_scope: Value,
    /// The token for the target, or the whole chain that ends with it.
    #[schemars(length(max = 32768))]
    delegation_token: String,
    /// The agent or group that is to be notified of the outcome. The reply is then 202.
    callback: Option<String>,
    /// When the task must have ended.
    deadline: Option<Deadline>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenStep {
    method: String,
    path: Option<String>,
    #[serde(alias = "input", alias = "body")]
    parameters: Option<Map<String, Value>>,
}

pub(super) async fn reply(
    host: &Arc<Host>,
    given: Value,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Answer, Failure> {
    let (caller, stated_deadline) = (ask.proven()?, given["deadline"].clone());
    let input: Input = super::typed(given)?;
    let scope = read_scope(input.authority_scope)?;
    let relayer = host
        .directory
        .view()
        .caller(caller.id())?
        .filter(|agent| agent.visit.as_ref().is_some_and(|visit| visit.is_its_host));
    if relayer.is_none() {
        check_narrows(caller, &scope)?;
    }
    let target = find_target(host, &input.target_agent_id).await?;
    let held = exchange.ties.chain.as_ref().map(|chain| chain.tokens.clone());
    // The path may name the delegator instead, as it does when this is itself a delegated task.
    let holder = held.as_ref().map_or(caller.id(), Delegation::delegate);
    if ask.target.as_ref().is_some_and(|named| ![target.id(), holder].contains(&named.id())) {
        return Err(Failure::new(
            400,
            "conflicting-agent",
            "the path and target_agent_id name different agents; name one",
        ));
    }
    exchange.aim_at(Some(&target));
    target.may_serve()?;
    let zones = ZoneLimits::of(host, &host.directory.view(), exchange)?;
    zones.check(host, &target)?;
    let steps = match read_foreign_task(host, &input.task, exchange)? {
        Some(step) => vec![step],
        None => read_steps(host, input.task, &target)?,
    };
    let (parent, tokens) = join(held.as_ref(), &input.delegation_token, target.id())?;
    let (delegator, last) = (parent.delegate(), parent.members().count());
    if relayer.is_none() && held.map_or(last > 1 || delegator != caller.id(), |held| held != parent)
    {
        return Err(Delegation::broken(
            last,
            "link-unverifiable",
            "it does not follow from the caller, or from its Delegation-Chain",
        ));
    }
    if let Some(stated) = tokens.unverified_scope().filter(|_| relayer.is_none()) {
        check_narrows(caller, &stated)?;
    }
    let chain = Chain::verify(host, tokens).await?;
    if let Some(relayer) = &relayer {
        check_relay(relayer, &chain, &parent)?;
    }
    if let Some(excess) = chain.scope.lacks(&scope).filter(|_| target.visit.is_none()) {
        return Err(exceeds(format!(
            "authority_scope has {excess}, which the token does not give here; ask for less"
        )));
    }

    let now = host.clock.now();
    let deadline = input
        .deadline
        .map_or(chain.expires_at, |deadline| deadline.moment(now).min(chain.expires_at));
    let meant = |text| Recipient::as_meant(host, text, delegator, exchange.http_principal());
    let callback =
        input.callback.map(|text| find_callback(host, &meant(text), delegator)).transpose()?;
    if let Some(callback) = &callback {
        zones.check_recipients(host, &host.directory.view(), &callback.agents)?;
    }
    let (id, is_own) = (new_id(), delegator == caller.id());
    let own_key = Key::lasting(Digest::of_parts(&[b"delegation", id.as_bytes()]));
    let task = DelegationRow {
        key: callback.as_ref().map_or(exchange.ties.base_key, |_| Some(own_key)),
        id,
        chain: chain.tokens,
        delegator,
        proof: if is_own { caller.proof() } else { Proof::Delegation },
        via: if is_own {
            exchange.record.via_agent_ids.clone()
        } else {
            Vec::from_iter(relayer.map(|relayer| relayer.id()))
        },
        scope,
        peer: target.visit.as_ref().map(|visit| visit.peer.clone()),
        steps,
        task_id: exchange.record.task_id.clone(),
        parent_response_id: exchange.record.response_id.clone(),
        deadline,
        callback: callback.map(|callback| callback.mailboxes()).unwrap_or_default(),
        inherited: exchange.inherited.to_row(host),
    };
    if deadline <= now {
        return Err(Failure::new(
            550,
            "deadline-exceeded",
            "deadline has passed, so the task was not begun; give a later time",
        ));
    } else if !task.callback.is_empty() {
        let receipt = json!({"delegation_id": task.id, "target_agent_id": target.id(), "status": "accepted", "deadline": deadline});
        return Ok(Answer::at_seal(move |change, _| {
            delegation::start(change, task).map(|()| Reply::result(receipt).status(202))
        }));
    }
    let (waiting, deadline) = (
        ask.peer.hosted().map(|hosted| hosted.waiting.clone()).unwrap_or_default(),
        exchange.deadline,
    );
    let session = exchange.ties.session.as_ref().map(crate::sessions::Entered::hash);
    let outer = Outer { waiting, deadline, session, stated_deadline };
    let (outcome, records) = delegation::perform(host, &task, &outer).await;
    exchange.record.prior_actions = records;
    outcome.map(|result| Reply::result(result).did(SideEffects::Committed).into())
}

/// A peer's own agent has no scope: what it passes on is held to its delegator's.
pub(crate) fn authorize(agent: &Agent, caller: &Authority) -> Result<(), Failure> {
    match agent.visit.as_ref().is_some_and(|visit| visit.is_its_host) {
        true => Ok(()),
        false => caller.authorize(&delegate_scope(), false),
    }
}

fn read_scope(given: Value) -> Result<ScopeSet, Failure> {
    let scope = given.as_str().map_or_else(
        || ScopeSet::deserialize(&given).map_err(agtp_model::Invalid::new),
        str::parse,
    );
    scope.map_err(|cause| invalid(format!("authority_scope: {cause}")))
}

fn check_narrows(holder: &Authority, scope: &ScopeSet) -> Result<(), Failure> {
    if !scope.is_strict_subset_of(holder.scope()) {
        return Err(exceeds(format!(
            "a delegate must get less than the request's own scope, \"{}\"; narrow authority_scope and the token",
            holder.scope()
        )));
    }
    Ok(())
}

/// A peer's own agent speaks only for the agents of that peer.
fn check_relay(relayer: &Agent, chain: &Chain, parent: &Delegation) -> Result<(), Failure> {
    let peer_of = |agent: &Agent| agent.visit.as_ref().map(|visit| visit.peer.clone());
    let [.., delegator, target] = &chain.members[..] else { return Err(Failure::internal()) };
    if peer_of(delegator) != peer_of(relayer) || target.visit.is_some() {
        return Err(Delegation::broken(
            chain.members.len() - 1,
            "link-unverifiable",
            "a host passes on only its own agents' delegations, and only to their target's host",
        ));
    }
    let visits = chain.members.iter().filter_map(|member| member.visit.as_ref());
    let scope = visits
        .fold(parent.unverified_scope().unwrap_or_default(), |scope, visit| visit.reach(&scope));
    let held = Authority::new(delegator.id(), Proof::Delegation, scope, None)?;
    held.authorize(&delegate_scope(), false)
}

/// The chain before the new hop, and with it.
fn join(
    held: Option<&Delegation>,
    token: &str,
    target: AgentId,
) -> Result<(Delegation, Delegation), Failure> {
    let tokens = match (token.contains(';'), held) {
        (false, Some(held)) => format!("{held},{target};{token}").parse()?,
        (false, None) => {
            return Err(Delegation::broken(
                0,
                "link-unverifiable",
                "it is missing, since a lone token needs a Delegation-Chain to follow",
            ));
        }
        (true, _) => token.parse::<Delegation>()?,
    };
    match tokens.parent().filter(|_| tokens.delegate() == target) {
        Some(parent) => Ok((parent, tokens)),
        None => Err(Delegation::broken(
            tokens.members().count() - 1,
            "link-unverifiable",
            "it was made for another agent than the target",
        )),
    }
}

async fn find_target(host: &Host, text: &str) -> Result<Arc<Agent>, Failure> {
    let setup = host.setup();
    let Address { label, place } = Address::read(host, &setup, text);
    let unreachable = || {
        Failure::new(
            550,
            "peer-unreachable",
            "the target's host could not be asked; try again shortly",
        )
        .retry_after(5)
    };
    let local =
        || host.directory.view().named(label.parse::<AgentName>().ok()?.as_str()).transpose();
    let (local, peer) = match place {
        Place::Unstated => (local(), setup.peers.declaring(&label)),
        Place::Here => (local(), None),
        Place::Peer(peer) => (None, peer.declares(&label).then_some(peer)),
        Place::Elsewhere => {
            let explanation = format!(
                "{} is on another host, which is not a peer of this one; use a peer's address as [peers] gives it, or ask the operator to add that host",
                quote(text)
            );
            return Err(Failure::new(404, "agent-not-found", explanation));
        }
    };
    let id = match (label.parse(), local.transpose()?, peer) {
        (Ok(id), ..) => Some(id),
        (_, Some(agent), _) => return Ok(agent),
        (.., Some(peer)) => peer.id_of(&label).await.map_err(|_| unreachable())?,
        _ => None,
    };
    let is_at_place = |agent: &Agent| match place {
        Place::Peer(peer) => agent.visit.as_ref().is_some_and(|visit| visit.peer == peer.name),
        Place::Here => agent.visit.is_none(),
        _ => true,
    };
    let is_declared = |agent: &Agent| {
        let Some(visit) = &agent.visit else { return true };
        setup.peers.named(&visit.peer).is_some_and(|peer| {
            peer.declares(agent.profile.name.as_str()) || peer.declares(&agent.id().to_string())
        })
    };
    match host.resolve(id.ok_or_else(directory::not_found)?).await? {
        Found::Agent(agent) if is_at_place(&agent) && is_declared(&agent) => Ok(agent),
        Found::Unavailable => Err(unreachable()),
        _ => Err(directory::not_found()),
    }
}

fn find_callback(host: &Host, text: &str, delegator: AgentId) -> Result<Recipients, Failure> {
    // A visitor has an inbox here too, but no name.
    let setup = host.setup();
    if Address::read(host, &setup, text)
        .local_label()
        .is_some_and(|label| label.parse() == Ok(delegator))
    {
        return Ok(Recipients::one(delegator));
    }
    let recipients = Recipients::named(host, &host.directory.view(), text);
    recipients.map_err(|mut failure| {
        failure.explanation = format!("callback: {}", failure.explanation);
        failure
    })
}

/// An A2A task's id is the request's `Task-ID`, unless that has one.
#[cfg(feature = "a2a")]
fn read_foreign_task(
    host: &Host,
    task: &Value,
    exchange: &mut Exchange,
) -> Result<Option<TaskStep>, Failure> {
    let Some((step, id)) = crate::bridges::a2a::read_task(task) else { return Ok(None) };
    if id.as_ref().is_some_and(|id| id.len() > host.limits.id_bytes.get()) {
        return Err(invalid("the task's id is too long; shorten it"));
    }
    // A repeat must be the same request, so an id that we make follows from its key.
    let made = || {
        exchange.ties.base_key.map_or_else(new_id, |key| format!("{:.32}", Digest::of(key.id.0)))
    };
    exchange.record.task_id = exchange.record.task_id.take().or(id).or_else(|| Some(made()));
    Ok(Some(step))
}

#[cfg(not(feature = "a2a"))]
fn read_foreign_task(_: &Host, _: &Value, _: &mut Exchange) -> Result<Option<TaskStep>, Failure> {
    Ok(None)
}

fn read_steps(host: &Host, task: Value, target: &Agent) -> Result<Vec<TaskStep>, Failure> {
    let (given, most) = (
        if let Value::Array(steps) = task { steps } else { vec![task] },
        host.limits.calls_per_turn.get(),
    );
    if given.len() > most {
        return Err(invalid(format!("task has over {most} calls; delegate it in parts")));
    }
    let read = |step: Value| {
        let GivenStep { method, path, parameters } =
            serde_json::from_value(step).map_err(agtp_model::Invalid::new)?;
        let mut parameters = json!(parameters);
        let path = fill_path(path.as_deref().unwrap_or("/"), &mut parameters)?;
        let path = match path
            .strip_prefix("/agents/")
            .map(|rest| rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
        {
            Some((label, below))
                if label == target.profile.name.as_str() || label.parse() == Ok(target.id()) =>
            {
                format!("/{}", below.strip_prefix('/').unwrap_or(below))
            }
            Some((label, _)) => {
                return Err(agtp_model::Invalid::new(format!(
                    "its path leads to {}, not to the target",
                    quote(label)
                )));
            }
            None if path.starts_with('/') => path,
            None => return Err(agtp_model::Invalid::new("its path does not begin with /")),
        };
        Request::new(&method, &path)?;
        Ok(TaskStep { method, path, parameters })
    };
    let steps = (1..).zip(given).map(|(number, step)| {
        read(step).map_err(|cause| {
            invalid(format!(
                "task, call {number}: {:.200}; write it as {{method, path, parameters}}",
                cause.to_string()
            ))
        })
    });
    steps.collect()
}

fn delegate_scope() -> ScopeSet {
    "agents:delegate".parse().expect("a valid scope")
}

fn exceeds(explanation: String) -> Failure {
    Failure::new(455, "scope-exceeds-parent", explanation)
}
