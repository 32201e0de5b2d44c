//! The request pipeline. Requests from outside enter at [`Pipeline::handle`], and those that a
//! turn, a step or a reminder makes enter through [`Dispatch`]. Both then take the same path. Read
//! [`Pipeline::decide`] for the order of the checks.

mod authorize;
mod builtin;
mod create_target;
mod handler;
mod headers;
mod identify;
mod intake;
mod miss;
mod nonces;
mod pending;
mod resolve;
mod route;
mod seal;
mod spans;
mod tenant_rates;
mod throttle;
mod time_allowed;
mod to_peer;
mod turn_port;

use std::sync::Arc;

use agtp_agent::hosting::{AgentActor, Answered, AskForHold};
use agtp_core::{
    actors::Actors,
    error::StoreError,
    ids::new_id,
    node::Node,
    request::{
        Answer, ChunkSender, Dispatch, Dispatcher, HoldRequest, Incoming, InternalCall,
        InternalResponse, LateAnswer, Receipt, SealParts, Sealed, Source,
    },
    shard::Shard,
};
use agtp_features::Features;
use agtp_model::{AgentId, Failure};
use agtp_wire::Request;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;

#[cfg(feature = "http")]
pub(crate) use self::identify::token_required;
use self::{
    handler::PreparedTurn,
    identify::Sender,
    nonces::Nonces,
    pending::{Pending, SealWork, Ticket},
    route::Destination,
    seal::AgentLedger,
    tenant_rates::TenantRates,
    throttle::Throttle,
};
pub(crate) use self::{nonces::SIGNED_SECONDS, spans::Spans, throttle::network_of};

/// Answers the requests for one shard.
pub(crate) struct Pipeline {
    node: Arc<Node>,
    shard: Arc<Shard>,
    features: Arc<Features>,
    dispatcher: Arc<Dispatcher>,
    agents: Actors<AgentId, AgentActor<AgentLedger>>,
    nonces: Nonces,
    throttle: Throttle,
    tenant_rates: TenantRates,
}

/// What becomes of a request that has passed its checks.
enum NextStep {
    /// Its answer is known, and only needs its seal.
    Answer(Answer),
    /// Its agent takes a turn.
    Turn(Box<PreparedTurn>),
}

impl Pipeline {
    /// Builds the pipeline, and connects `dispatcher` to it so that features can send requests.
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        features: &Arc<Features>,
        dispatcher: &Arc<Dispatcher>,
    ) -> Result<Arc<Self>, StoreError> {
        let make = {
            let node = Arc::clone(node);
            let shard = Arc::clone(shard);
            let features = Arc::clone(features);
            move |id| AgentActor::new(AgentLedger::new(&node, &shard, &features, id))
        };
        let pipeline = Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            features: Arc::clone(features),
            dispatcher: Arc::clone(dispatcher),
            agents: shard.registry().on_demand("agent", make),
            nonces: Nonces::recover(shard, node.limits())?,
            tenant_rates: TenantRates::new(node.clock()),
            throttle: Throttle::new(node.limits(), node.clock()),
        });
        dispatcher.connect(Arc::downgrade(&pipeline) as _);
        Ok(pipeline)
    }

    /// For when its last request has been answered.
    pub(crate) fn hand_over(&self) {
        // Without this, the next host only waits for a second.
        let _ = self.nonces.hand_over(&self.shard);
    }

    /// The actors of the agents that are awake.
    pub(crate) fn agents(&self) -> &Actors<AgentId, AgentActor<AgentLedger>> {
        &self.agents
    }

    /// For a part of the host that makes a request of its own.
    pub(crate) fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    /// Answers a request. If it asks for a stream, chunks go to `chunks` before this returns.
    ///
    /// `None` means that the connection must close with no reply: its sender is over the rate limit
    /// on refusals, or no record could be committed.
    pub(crate) fn handle<'a>(
        &'a self,
        source: &'a Source,
        request: Request,
        chunks: &'a ChunkSender,
    ) -> impl Future<Output = Option<Sealed>> + 'a {
        self.answer(source, request, SealParts::new(), Some(chunks))
    }

    /// Refuses input that could not be read as a request. The refusal gets a record like any other.
    pub(crate) async fn refuse_unread(&self, source: &Source, failure: Failure) -> Option<Sealed> {
        let failure = self.intake(source, None)?.err().unwrap_or(failure);
        let receipt = Receipt::unread(&self.node, self.shard.host_id(), new_id());
        self.seal_answer(Pending::new(receipt, SealParts::new()), Err(failure)).await
    }

    async fn answer(
        &self,
        source: &Source,
        request: Request,
        parts: SealParts,
        chunks: Option<&ChunkSender>,
    ) -> Option<Sealed> {
        let incoming = Incoming::new(&request, source);
        let (receipt, traceparent) = Receipt::begin(&self.node, self.shard.host_id(), &incoming);
        let mut pending = Pending::new(receipt, parts);
        let sender = self.identify(&incoming, &mut pending.receipt).await;
        let decision = match self.intake(source, Some(&sender))? {
            Ok(()) => self.decide(&incoming, sender, traceparent, chunks, &mut pending).await,
            Err(too_many) => Err(too_many),
        };
        match decision {
            Ok(NextStep::Turn(turn)) => turn.run(pending).await,
            Ok(NextStep::Answer(answer)) => self.seal_answer(pending, Ok(answer)).await,
            Err(failure) => self.seal_answer(pending, Err(failure)).await,
        }
    }

    /// The checks, in the order in which their refusals take precedence. Each stage returns what the
    /// next one needs, so none can be skipped.
    async fn decide(
        &self,
        incoming: &Incoming<'_>,
        sender: Sender,
        traceparent: Option<String>,
        chunks: Option<&ChunkSender>,
        pending: &mut Pending,
    ) -> Result<NextStep, Failure> {
        let receipt = &mut pending.receipt;
        // The rate of the caller's tenant (429).
        if let Some(tenant) = sender.caller.tenant() {
            Box::pin(self.admit_from_tenant(incoming.source, &sender.caller, tenant)).await?;
        }
        // The headers (400), the verb (459) and the path (460).
        let headers = self.read_headers(incoming, &sender, traceparent, receipt)?;
        if let Some(host) = incoming.source.internal().and_then(|call| call.peer.as_ref()) {
            let sent = self.send_to_peer(incoming, (sender, headers), host, pending);
            return Box::pin(sent).await.map(NextStep::Answer);
        }
        let mut route = self.route(incoming, &sender, receipt)?;
        // The caller and its principal (401).
        let admitted = self.admit(incoming, sender, headers, &route, receipt).await?;
        // An agent that this call is the first to name (455, 403).
        if let Some(name) = route.to_create.take() {
            Box::pin(self.create_target(incoming, name, &mut route, &admitted, receipt)).await?;
        }
        // The target (404, 458, 503, 410), and the endpoint or a contract for it (404, 405, 464).
        let resolved = self.resolve(incoming, route, &admitted.caller, receipt)?;
        // The delegation chain (551) and the claimed scope (455).
        let authorized = self.authorize(incoming, admitted, resolved, pending).await?;
        // A contract negotiated on the spot (461), or the endpoint that an EXECUTE names (422).
        let (request, destination) =
            self.settle_destination(authorized, &mut pending.receipt).await?;
        match destination {
            Destination::Builtin(builtin, captures) => {
                Box::pin(self.answer_builtin(request, builtin, captures, chunks, pending))
                    .await
                    .map(NextStep::Answer)
            }
            Destination::Handler(endpoint) => {
                self.admit_to_handler(request, endpoint, chunks, pending).await
            }
        }
    }

    /// Sends an answer to an actor to be sealed: that of the agent that admitted the request, or
    /// else that of the host's own agent.
    async fn seal_answer(
        &self,
        mut pending: Box<Pending>,
        answer: Result<Answer, Failure>,
    ) -> Option<Sealed> {
        if pending.permit.is_none() {
            // This queue needs no limit. Each connection or internal call has at most one request
            // in it, and their number is limited.
            pending.permit = Some(self.agents.admit(self.shard.host_id(), usize::MAX).await.ok()?);
        }
        let mut work = SealWork::None;
        match answer {
            Ok(Answer::AtCommit(at_commit)) => work = SealWork::AtCommit(at_commit),
            Ok(Answer::Ready(reply)) => pending.receipt.answer(&self.node, Ok(reply)),
            Err(failure) => pending.receipt.answer(&self.node, Err(failure)),
        }
        let (actor, ticket, sealed) = Ticket::new(pending, work)?;
        actor.do_send(Answered(ticket));
        sealed.await.ok()
    }
}

impl Dispatch for Pipeline {
    fn call(
        self: Arc<Self>,
        mut call: InternalCall,
        request: Request,
    ) -> LocalBoxFuture<'static, Option<InternalResponse>> {
        Box::pin(async move {
            let parts = SealParts::from_iter(call.seal_part.take());
            let Sealed { outgoing, record, side_effects, .. } =
                self.answer(&Source::Internal(Box::new(call)), request, parts, None).await?;
            let (response, reservation) = outgoing.without_waiting();
            Some(InternalResponse { response, reservation, record, side_effects })
        })
    }

    fn record(self: Arc<Self>, late: LateAnswer) -> LocalBoxFuture<'static, bool> {
        Box::pin(async move {
            let Ok(permit) = self.agents.keep_awake(late.agent).await else { return false };
            let mut pending = Pending::new(late.receipt, late.parts);
            pending.permit = Some(permit);
            self.seal_answer(pending, late.outcome.map(Answer::from)).await.is_some()
        })
    }

    fn ask_for_hold(
        self: Arc<Self>,
        agent: AgentId,
    ) -> LocalBoxFuture<'static, Result<HoldRequest, Failure>> {
        Box::pin(async move {
            let permit = self.agents.keep_awake(agent).await?;
            let (granted, request) = oneshot::channel();
            permit.address.clone().do_send(AskForHold { granted, permit: Box::new(permit) });
            Ok(request)
        })
    }

    fn is_awake(&self, agent: AgentId) -> bool {
        self.agents.is_awake(agent)
    }
}
