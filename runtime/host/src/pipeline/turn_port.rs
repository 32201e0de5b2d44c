//! How a running turn calls other agents and streams chunks. Both are noted for its record.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
};

use agtp_agent::hosting::{LogLevel, Outbound, OutboundMessage, Port};
use agtp_core::{
    directory::Agent,
    failures::{internal, invalid},
    ids::new_id,
    node::Node,
    request::{
        CallOutcome, ChunkSender, ChunkStream, Dispatcher, EndedCall, Granted, InternalCall,
        TurnReport,
    },
    shard::Shard,
};
use agtp_features::{effects::HandlerRequest, idempotency::KeyUse, sessions, standing::InService};
use agtp_model::{AgentId, Cost, Digest, Failure, Invalid, SideEffects, Timestamp};
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;

use super::{Pipeline, time_allowed::TimeAllowed};

/// What the pipeline has decided about a turn, in addition to its [`Granted`] request.
pub(super) struct TurnRequest {
    pub(super) standing: Option<Arc<InService>>,
    pub(super) session: Option<Digest>,
    pub(super) key_use: KeyUse,
    pub(super) time: TimeAllowed,
    /// Whether its endpoint is a QUOTE, whose cart is remembered.
    pub(super) is_quote: bool,
}

pub(super) struct TurnPort {
    node: Arc<Node>,
    shard: Arc<Shard>,
    dispatcher: Arc<Dispatcher>,
    pub(super) request: TurnRequest,
    pub(super) handler: HandlerRequest,
    /// The agents whose turns wait for this one.
    waiting: Vec<AgentId>,
    progress: Mutex<Progress>,
    stream: Option<ChunkStream>,
}

#[derive(Default)]
struct Progress {
    report: TurnReport,
    /// How many agents the turn has notified. Each member of a group counts.
    recipients: usize,
    /// If the turn has an idempotency key: how often it has called each method and path.
    repeats: HashMap<Digest, u64>,
}

impl TurnPort {
    pub(super) fn new(
        pipeline: &Pipeline,
        granted: &Granted<'_>,
        agent: Arc<Agent>,
        request: TurnRequest,
        chunks: Option<&ChunkSender>,
    ) -> Result<Arc<Self>, Failure> {
        let incoming = granted.incoming;
        Ok(Arc::new(Self {
            node: Arc::clone(&pipeline.node),
            shard: Arc::clone(&pipeline.shard),
            dispatcher: Arc::clone(&pipeline.dispatcher),
            request,
            handler: HandlerRequest {
                agent,
                caller: granted.named()?.clone(),
                caller_key: granted.caller_key()?.clone(),
                response_id: incoming.response_id.clone(),
                task_id: granted.ids.task_id.clone(),
                chain: granted.chain.as_ref().map(ToString::to_string),
                inherited: granted.inherited.clone(),
                log: Default::default(),
            },
            waiting: incoming.source.waiting().to_vec(),
            progress: Mutex::default(),
            stream: ChunkStream::of(&pipeline.shard, granted, chunks),
        }))
    }

    /// Ends the stream, and returns the turn's calls, chunks and cost so far.
    pub(crate) fn close(&self) -> TurnReport {
        let chunks = self.stream.as_ref().map(ChunkStream::close).unwrap_or_default();
        TurnReport { chunks, ..self.progress.lock().report.clone() }
    }

    /// Fails if the seal would refuse this turn because an agent, the delegation or the session is
    /// no longer valid. Such a turn must cause no more lasting effects.
    fn check_may_go_on(&self) -> Result<(), Failure> {
        if let Some(standing) = &self.request.standing {
            standing.check(&self.shard.view(), self.now())?;
        }
        self.request
            .session
            .map_or(Ok(()), |session| sessions::check_not_ended(self.shard.rows(), session))
    }

    fn prepare(&self, outbound: &Outbound) -> Result<InternalCall, Failure> {
        self.check_may_go_on()?;
        let is_first_call = self.progress.lock().report.calls_begun == 0;
        if let Some(attempt) = self.request.key_use.attempt.filter(|_| is_first_call) {
            attempt.note_first_call(&self.shard)?;
        }
        let mut call = self.handler.call(outbound.on_behalf);
        call.waiting = [&self.waiting[..], &[self.handler.agent.id()]].concat();
        call.deadline = Some(self.request.time.deadline);

        let mut progress = self.progress.lock();
        let most = self.node.limits().calls_per_turn.get();
        if let Some(overspent) = &progress.report.overspent {
            return Err(overspent.clone());
        } else if progress.report.calls_begun == most {
            return Err(Failure::new(
                409,
                "too-many-calls",
                format!("a turn may make {most} calls; spread the work over several"),
            ));
        }
        progress.report.calls_begun += 1;
        // The call's key does not depend on its body. So a retry that sends a different body is
        // refused, instead of running and being charged a second time.
        call.key = self.request.key_use.base_key.map(|key| {
            let line =
                Digest::of(format!("{} {} {}", outbound.method, outbound.path, outbound.on_behalf));
            let count = progress.repeats.entry(line).or_default();
            *count += 1;
            key.derive(&[&line.0, &count.to_be_bytes()])
        });
        Ok(call)
    }

    async fn dispatch(
        self: Arc<Self>,
        call: InternalCall,
        Outbound { method, path, input, scope, .. }: Outbound,
    ) -> Result<Value, Failure> {
        let CallOutcome { result, status, record, side_effects } =
            self.dispatcher.call(call, &method, &path, &input, scope).await;
        let mut progress = self.progress.lock();
        match record {
            Some(record) => progress.report.calls.push(EndedCall { record, status, side_effects }),
            None => progress.report.calls_begun -= 1,
        }
        result
    }

    async fn send_chunk(self: Arc<Self>, chunk: Value) -> Result<bool, Failure> {
        let Some(stream) = &self.stream else { return Ok(false) };
        stream.send(None, &chunk, || self.check_may_go_on()).await
    }
}

impl Port for TurnPort {
    fn agent_name(&self) -> &str {
        self.handler.agent.profile.name.as_str()
    }

    fn log(&self, level: LogLevel, text: &str) {
        self.handler.log(&self.shard, None, level, text);
    }

    fn note_cause(&self, cause: &str) {
        if self.handler.agent.tenant.is_some() {
            self.log(LogLevel::Error, cause);
        }
    }

    fn now(&self) -> Timestamp {
        self.shard.clock().now()
    }

    fn check_own_call(&self, method: &str, path: &str, given: Value) -> Result<(), Invalid> {
        self.handler.check_reminder(&self.node, method, path, given)
    }

    fn check_message(&self, message: &OutboundMessage) -> Result<String, Failure> {
        let notified = &mut self.progress.lock().recipients;
        self.handler.check_message(&self.node, &self.shard, message, notified).map(|()| new_id())
    }

    fn has_waited_too_long(&self) -> bool {
        self.request.time.start_by <= self.shard.clock().instant()
    }

    fn note_outside(&self, effects: SideEffects) {
        self.progress.lock().report.outside = Some(effects);
    }

    fn note_drift(&self, explanation: &str) {
        self.node.meter().drifted_outputs.fetch_add(1, Ordering::Relaxed);
        self.progress.lock().report.drift = Some(explanation.to_owned());
    }

    fn pass_on_headers(&self, headers: Vec<(String, String)>) {
        self.progress.lock().report.upstream_headers = headers;
    }

    fn traceparent(&self) -> Option<&str> {
        self.handler.inherited.traceparent.as_deref()
    }

    fn spend(&self, cost: &Cost) -> Result<(), Failure> {
        let mut progress = self.progress.lock();
        let sum = progress.report.cost.plus(cost).map_err(invalid)?;
        if let (Some(budget), None) = (&self.handler.inherited.budget, &progress.report.overspent) {
            progress.report.overspent = budget.spend(cost, self.now()).err();
        }
        progress.report.overspent.clone().map_or(Ok(()), Err).map(|()| progress.report.cost = sum)
    }

    fn budget_left(&self) -> Option<Cost> {
        self.handler.inherited.budget.as_ref().map(|budget| budget.left())
    }

    fn depth(&self) -> usize {
        self.waiting.len()
    }

    fn call(
        self: Arc<Self>,
        outbound: Outbound,
    ) -> LocalBoxFuture<'static, Result<Value, Failure>> {
        Box::pin(async move {
            let call = self.prepare(&outbound)?;
            // A task of its own, so that it is finished and recorded even if the turn is not.
            let (sender, result) = oneshot::channel();
            let shard = Arc::clone(&self.shard);
            shard.spawn_here(async move { drop(sender.send(self.dispatch(call, outbound).await)) });
            result.await.map_err(internal)?
        })
    }

    fn emit(self: Arc<Self>, chunk: Value) -> LocalBoxFuture<'static, Result<bool, Failure>> {
        Box::pin(self.send_chunk(chunk))
    }

    fn caller_left(self: Arc<Self>) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            match self.stream.as_ref().filter(|_| self.request.key_use.attempt.is_none()) {
                Some(stream) => stream.left().await,
                None => std::future::pending().await,
            }
        })
    }

    fn settle(self: Arc<Self>) -> LocalBoxFuture<'static, Result<(), Failure>> {
        Box::pin(async move {
            self.shard.durable().await?;
            self.check_may_go_on()
        })
    }
}
