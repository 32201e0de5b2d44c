//! The last stages for a request that an agent answers, with a turn or a run.

use std::sync::Arc;

use agtp_agent::{
    Fired,
    hosting::{Binding, Call, Handler, Turn, Work},
};
use agtp_core::{
    directory::Agent,
    request::{ChunkSender, ChunkStream, Granted, InputReader, Sealed, Source, Trigger},
    setup::SessionRule,
    shard::session_key_space,
};
use agtp_features::{
    idempotency::KeyCheck,
    runs::{CheckedRecipe, Program, RunRequest, approval_for},
};
use agtp_model::{AgentId, Contract, Digest, Failure, Reason};
use agtp_recipes::Recipe;
use agtp_wire::header;
use serde_json::Value;

use super::{
    NextStep, Pipeline,
    authorize::AuthorizedRequest,
    pending::{Pending, SealWork, Ticket},
    route::HandlerEndpoint,
    time_allowed::TimeAllowed,
    turn_port::{TurnPort, TurnRequest},
};

/// What will answer a request, if nothing refuses it first.
enum Worker {
    Handler(Handler),
    Durable,
    Recipe(CheckedRecipe),
    /// A recipe that cannot run now. The refusal is put off until the idempotency key has been
    /// checked, because a repeat must still get the first reply.
    BrokenRecipe(Failure),
}

/// A turn that is ready to be sent to its agent's actor.
pub(super) struct PreparedTurn {
    binding: Arc<Binding>,
    handler: Handler,
    input: Value,
    call: Call,
    time: TimeAllowed,
    is_urgent: bool,
    port: Arc<TurnPort>,
}

impl Pipeline {
    pub(super) async fn admit_to_handler(
        &self,
        AuthorizedRequest { mut granted, target }: AuthorizedRequest<'_>,
        endpoint: HandlerEndpoint,
        chunks: Option<&ChunkSender>,
        pending: &mut Pending,
    ) -> Result<NextStep, Failure> {
        let Pending { receipt, parts, standing, session, request_to_keep, permit } = pending;
        let features = &self.features;
        let HandlerEndpoint { binding, captures, fields, recipe } = endpoint;
        let contract = &binding.contract;
        let target = target.agent;

        // The endpoint's scopes (455, 262), the governance checks, and room in the agent's queue
        // (409, 503).
        granted.named()?.authorize(
            &contract.required_scopes,
            granted.setup.config.policies.scope_required_for_invocation,
        )?;
        features.governance.admit(&granted, &target, contract, receipt)?;
        if let Some(tenant) = &target.tenant {
            Box::pin(self.admit_to_tenant(&granted, tenant)).await?;
            // A tenant's code never has an operator's power, whoever calls it. A contract's steps are
            // the caller's own choice.
            if recipe.is_none() {
                granted.authority =
                    granted.authority.map(|own| own.within(&own.grant().without_inspect_all()));
                granted.inherited.directed_by = Some(target.id());
            }
        }
        let worker = self.find_worker(&granted, &target, &binding, recipe.as_ref())?;
        let is_urgent = is_urgent(contract, granted.incoming.source);
        let waiting_max =
            self.node.limits().waiting_requests_per_agent.get() * if is_urgent { 2 } else { 1 };
        *permit = Some(match worker {
            Worker::Durable => self.agents.keep_awake(target.id()).await?,
            _ => self.agents.admit(target.id(), waiting_max).await?,
        });
        receipt.note_answerer(target.id());
        receipt.note_setup(target.setup);

        // The input (400, 422), its key, session and task (401, 409, 410), and its price (456, 462).
        let input = InputReader { node: &self.node, granted: &mut granted, receipt }
            .for_handler(contract, fields, captures)
            .await?;
        let key_use = match features
            .idempotency
            .check(&granted, target.id(), contract, &input, receipt, parts)
            .await?
        {
            KeyCheck::Repeat(reply) => return Ok(NextStep::Answer(reply.into())),
            KeyCheck::New(key_use) => key_use,
        };
        features.runs.check_task_is_new(&granted)?;
        *session = features
            .sessions
            .enter(
                &mut granted,
                target.id(),
                SessionRule::InsideWithTarget,
                contract,
                receipt,
                parts,
            )
            .await?;
        if contract.method != "ESCALATE" {
            features.escalations.check_not_paused(&granted, target.id(), parts)?;
        }
        if let Some(seconds) = contract.keep_bodies_seconds {
            *request_to_keep = Some(features.bodies.admit(&target, granted.incoming.request)?);
            receipt.note_kept_bodies(seconds);
        }
        let (input, approval) = approval_for(&granted, contract, input).await;
        if approval.is_none() {
            features.idempotency.note_outside_attempt(key_use)?;
        }
        granted.time_limit.check_ttl(self.node.clock())?;
        features.governance.charge(&mut granted, &target, contract, &input, receipt)?;

        let program = match (worker, approval) {
            (Worker::BrokenRecipe(failure), _) => return Err(failure),
            (_, Some(approval)) => Program::Approval(approval),
            (Worker::Recipe(recipe), None) => Program::Recipe(recipe),
            (Worker::Durable, None) => Program::Handler,
            (Worker::Handler(handler), None) => {
                receipt.set_acts(contract.acts());
                let time = TimeAllowed::new(
                    &self.node,
                    granted.incoming.source,
                    &binding,
                    granted.time_limit.deadline(),
                );
                let turn = TurnRequest {
                    standing: standing.clone(),
                    session: *session,
                    key_use,
                    time,
                    is_quote: contract.method == "QUOTE",
                };
                let port = TurnPort::new(self, &granted, target, turn, chunks)?;
                let call = call_for(&granted, &port, *session)?;
                parts.extend(features.runs.task_of_turn(&granted, contract));
                return Ok(NextStep::Turn(Box::new(PreparedTurn {
                    binding,
                    handler,
                    input,
                    call,
                    time,
                    is_urgent,
                    port,
                })));
            }
        };
        let stream = ChunkStream::of(&self.shard, &granted, chunks);
        let run = RunRequest {
            granted: &granted,
            agent: &target,
            binding: &binding,
            input,
            session: *session,
            key_use,
            stream,
        };
        Ok(NextStep::Answer(
            Box::pin(features.runs.start(program, run, receipt, parts)).await?.into(),
        ))
    }

    fn find_worker(
        &self,
        granted: &Granted<'_>,
        target: &Arc<Agent>,
        binding: &Binding,
        contracts_recipe: Option<&Arc<Recipe>>,
    ) -> Result<Worker, Failure> {
        match &binding.work {
            Work::Handler(handler) => {
                self.check_nesting(granted.incoming.source.waiting(), target.id())?;
                target.may_run()?;
                Ok(match binding.contract.is_durable {
                    true => Worker::Durable,
                    false => Worker::Handler(Arc::clone(handler)),
                })
            }
            Work::Recipe(name) => {
                match self.features.runs.check(granted, target, name, contracts_recipe) {
                    Ok(recipe) => Ok(Worker::Recipe(recipe)),
                    Err(failure) if granted.incoming.header(header::IDEMPOTENCY_KEY).is_some() => {
                        Ok(Worker::BrokenRecipe(failure))
                    }
                    Err(failure) => Err(failure),
                }
            }
        }
    }

    /// Refuses calls that are nested too deeply, and cycles: an agent whose turn is waiting for
    /// this request cannot also answer it.
    fn check_nesting(&self, waiting: &[AgentId], target: AgentId) -> Result<(), Failure> {
        if let Some(start) = waiting.iter().position(|agent| *agent == target) {
            let view = self.shard.view();
            let name = |agent: &AgentId| Ok(view.known(*agent)?.profile.name.to_string());
            let cycle = waiting[start..]
                .iter()
                .chain([&target])
                .map(name)
                .collect::<Result<Vec<_>, Failure>>()?;
            let explanation =
                format!("{} is a cycle; pass the data along, or use a reminder", cycle.join(" → "));
            return Err(Failure::new(409, Reason::CallCycle, explanation).with("cycle", cycle));
        }
        let most = self.node.limits().call_depth.get();
        if waiting.len() > most {
            return Err(Failure::new(
                409,
                Reason::CallDepthExceeded,
                format!("calls are nested over {most} deep; flatten them"),
            ));
        }
        Ok(())
    }
}

impl PreparedTurn {
    /// Hands the request to its agent's actor, which runs the handler, checks its output and seals. It
    /// does so even if this future is dropped.
    pub(super) async fn run(self: Box<Self>, pending: Box<Pending>) -> Option<Sealed> {
        let Self { binding, handler, input, call, time, is_urgent, port } = *self;
        let (actor, ticket, sealed) = Ticket::new(pending, SealWork::Turn(port))?;
        let TimeAllowed { start_by, deadline } = time;
        actor.do_send(Turn {
            binding,
            handler,
            input,
            call,
            start_by,
            deadline,
            is_urgent,
            ticket,
        });
        sealed.await.ok()
    }
}

/// What a handler is told of its request.
fn call_for(
    granted: &Granted<'_>,
    port: &Arc<TurnPort>,
    session: Option<Digest>,
) -> Result<Call, Failure> {
    let reminder = match granted.incoming.source.trigger() {
        Some(Trigger::Reminder(note)) => Some(Fired::new(note.name.clone(), note.missed)),
        _ => None,
    };
    Ok(Call {
        agent_id: port.handler.agent.id(),
        settings: Arc::clone(&port.handler.agent.settings),
        caller: granted.named()?.clone(),
        session_id: granted.ids.session_id.clone(),
        session_space: session.map(session_key_space),
        delegation_chain: granted.chain.as_ref().map(ToString::to_string),
        task_id: granted.ids.task_id.clone(),
        reminder,
        port: Arc::clone(port) as _,
    })
}

/// Escalations and urgent notifications go to the front of the queue, and have extra room in it.
fn is_urgent(contract: &Contract, source: &Source) -> bool {
    contract.method == "ESCALATE"
        || matches!(source.trigger(), Some(Trigger::Notification { is_urgent: true, .. }))
}
