//! DELEGATE: who may hand what to whom.

use std::sync::Arc;

use agtp_core::{
    directory::{Agent, Recipient},
    failures::invalid,
    ids::new_id,
    request::{Answer, Granted, IdempotencyKey, Method, MethodCall, Reply, ZoneLimits, typed},
    setup::{HOST_OR_AGENT, MethodSpec, SessionRule},
};
use agtp_model::{
    AgentId, Authority, Deadline, Digest, Failure, Impact, Proof, Reason, ScopeSet, SideEffects,
};
use agtp_wire::signed::Delegation;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Delegations,
    chain::Chain,
    rows::{DelegationRow, TaskStep},
    steps::read_steps,
    target::{find_callback, find_target},
    task::WaitingRequest,
};

#[derive(Deserialize, JsonSchema)]
struct Input {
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

/// DELEGATE: runs a task on another agent, with less scope.
pub(crate) fn delegate_method() -> Method<Arc<Delegations>> {
    let spec = MethodSpec::new(
        "DELEGATE",
        HOST_OR_AGENT,
        "Runs a task on another agent, with less scope.",
    );
    Method::untyped(
        MethodSpec {
            impact: Impact::Irreversible,
            agent_parameter: Some("target_agent_id"),
            body_bytes_max: usize::MAX,
            authorize: Some(authorize),
            session: SessionRule::InsideWithTarget,
            ..spec
        },
        Delegations::delegate,
    )
    .with_schema_of::<Input>()
}

impl Delegations {
    async fn delegate(
        self: &Arc<Self>,
        given: Value,
        mut call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        call.proven()?;
        let stated_deadline = given["deadline"].clone();
        let task = self.plan_task(typed(given)?, &mut call).await?;
        if task.deadline <= self.shard.clock().now() {
            return Err(Failure::new(
                550,
                Reason::DeadlineExceeded,
                "deadline has passed, so the task was not begun; give a later time",
            ));
        }
        if !task.callback.is_empty() {
            let accepted = json!({"delegation_id": task.id, "target_agent_id": task.chain.delegate(), "status": "accepted", "deadline": task.deadline});
            let this = Arc::clone(self);
            return Ok(Answer::at_commit(move |tx, _| {
                this.start(tx, task).map(|()| Reply::result(accepted).status(202))
            }));
        }
        let waiting = call.incoming.source.waiting().to_vec();
        let outer = WaitingRequest {
            waiting,
            deadline: call.time_limit.deadline(),
            session: call.session,
            stated_deadline,
        };
        let (outcome, records) = self.perform(&task, &outer).await;
        call.receipt.note_prior_actions(records);
        outcome.map(|result| Reply::result(result).with_side_effects(SideEffects::Committed).into())
    }

    /// Checks the target, the steps and the tokens, in the order in which their refusals take precedence.
    async fn plan_task(
        &self,
        input: Input,
        call: &mut MethodCall<'_>,
    ) -> Result<DelegationRow, Failure> {
        let granted = call.granted;
        let caller = granted.proven()?;
        let scope = read_scope(input.authority_scope)?;
        let relayer = self.shard.view().caller(caller.id())?.filter(|agent| agent.is_peer_host());
        if relayer.is_none() {
            check_narrows(caller, &scope)?;
        }
        let target = find_target(&self.node, &self.shard, &input.target_agent_id).await?;
        // The path may name the delegator instead, as it does when this is itself a delegated task.
        let holder = granted.chain.as_ref().map_or(caller.id(), Delegation::delegate);
        if call.target.as_ref().is_some_and(|named| ![target.id(), holder].contains(&named.id())) {
            return Err(Failure::new(
                400,
                "conflicting-agent",
                "the path and target_agent_id name different agents; name one",
            ));
        }
        call.receipt.note_target(Some(&target));
        target.may_serve()?;
        let zones = ZoneLimits::of(&self.shard.view(), granted)?;
        zones.check(&target)?;
        let (steps, task_id) = self.read_task(input.task, &target, call)?;
        let (chain, delegator) = self
            .verify_tokens(granted, &input.delegation_token, &target, relayer.as_deref())
            .await?;
        if let Some(excess) = chain.scope.lacks(&scope).filter(|_| target.home.is_none()) {
            return Err(exceeds(format!(
                "authority_scope has {excess}, which the token does not give here; ask for less"
            )));
        }

        let now = self.shard.clock().now();
        let deadline = input
            .deadline
            .map_or(chain.expires_at, |deadline| deadline.moment(now).min(chain.expires_at));
        let mut callback = Vec::new();
        if let Some(text) = input.callback {
            let meant =
                Recipient::as_meant(&self.shard.view(), text, delegator, granted.http_principal());
            let recipients = find_callback(&self.node, &self.shard, &meant, delegator)?;
            zones.check_recipients(&self.shard.view(), &recipients.agents)?;
            recipients
                .check_holders(&self.shard.view(), granted.caller_key()?.as_holder().as_ref())?;
            callback = recipients.mailboxes();
        }
        let id = new_id();
        let own_key = IdempotencyKey::lasting(Digest::of_parts(&[b"delegation", id.as_bytes()]));
        let (proof, via) = match delegator == caller.id() {
            true => (caller.proof(), granted.incoming.source.via().to_vec()),
            false => (Proof::Delegation, Vec::from_iter(relayer.map(|relayer| relayer.id()))),
        };
        Ok(DelegationRow {
            key: if callback.is_empty() { call.base_key } else { Some(own_key) },
            id,
            chain: chain.tokens,
            delegator,
            proof,
            via,
            scope,
            peer: target.home.as_ref().map(|home| home.peer.clone()),
            steps,
            task_id,
            parent_response_id: granted.incoming.response_id.clone(),
            deadline,
            callback,
            inherited: granted.inherited.to_row(&self.budgets),
        })
    }

    /// The task's calls, and its `Task-ID`. An A2A task's own id is that, unless the request has one.
    fn read_task(
        &self,
        task: Value,
        target: &Agent,
        call: &mut MethodCall<'_>,
    ) -> Result<(Vec<TaskStep>, Option<String>), Failure> {
        let task_id = call.ids.task_id.clone();
        #[cfg(feature = "a2a")]
        if let Some((step, id)) = super::a2a::read_task(&task) {
            if id.as_ref().is_some_and(|id| id.len() > self.node.limits().id_bytes.get()) {
                return Err(invalid("the task's id is too long; shorten it"));
            }
            // A repeat must be the same request, so an id that we make follows from its key.
            let made =
                || call.base_key.map_or_else(new_id, |key| format!("{:.32}", Digest::of(key.id.0)));
            let task_id = task_id.or(id).unwrap_or_else(made);
            call.receipt.note_task(&task_id);
            return Ok((vec![step], Some(task_id)));
        }
        Ok((read_steps(self.node.limits(), task, target)?, task_id))
    }

    /// The chain that ends with the target, and the agent that made its last hop.
    async fn verify_tokens(
        &self,
        granted: &Granted<'_>,
        token: &str,
        target: &Agent,
        relayer: Option<&Agent>,
    ) -> Result<(Chain, AgentId), Failure> {
        let caller = granted.proven()?;
        let (parent, tokens) = join(granted.chain.as_ref(), token, target.id())?;
        let hops = parent.members().count();
        if relayer.is_none() {
            let is_callers = match &granted.chain {
                Some(held) => *held == parent,
                None => hops <= 1 && parent.delegate() == caller.id(),
            };
            if !is_callers {
                return Err(Delegation::broken(
                    hops,
                    "link-unverifiable",
                    "it does not follow from the caller, or from its Delegation-Chain",
                ));
            }
            tokens.unverified_scope().map_or(Ok(()), |stated| check_narrows(caller, &stated))?;
        }
        let chain = Chain::verify(&self.shard, tokens).await?;
        relayer.map_or(Ok(()), |relayer| check_relay(relayer, &chain, &parent))?;
        Ok((chain, parent.delegate()))
    }
}

/// A peer's own agent has no scope: what it passes on is held to its delegator's.
fn authorize(caller: &Authority, is_peer_host: bool) -> Result<(), Failure> {
    if is_peer_host { Ok(()) } else { caller.authorize(&delegate_scope(), false) }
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
    let peer_of = |agent: &Agent| agent.home.as_ref().map(|home| home.peer.clone());
    let [.., delegator, target] = &chain.members[..] else { return Err(Failure::internal()) };
    if peer_of(delegator) != peer_of(relayer) || target.home.is_some() {
        return Err(Delegation::broken(
            chain.members.len() - 1,
            "link-unverifiable",
            "a host passes on only its own agents' delegations, and only to their target's host",
        ));
    }
    let homes = chain.members.iter().filter_map(|member| member.home.as_ref());
    let scope =
        homes.fold(parent.unverified_scope().unwrap_or_default(), |scope, home| home.reach(&scope));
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

fn delegate_scope() -> ScopeSet {
    "agents:delegate".parse().expect("a valid scope")
}

fn exceeds(explanation: String) -> Failure {
    Failure::new(455, "scope-exceeds-parent", explanation)
}
