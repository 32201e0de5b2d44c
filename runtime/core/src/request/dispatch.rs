//! How a feature sends a request through the pipeline, which stands above it.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock, Weak},
};

use agtp_agent::hosting::{Hold, LARGE_ANSWERS};
use agtp_model::{AgentId, Failure, ScopeSet, SideEffects, json};
use agtp_wire::{Request, Response, Uri, body::Format, is_success, signed::PriorAction};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use tokio::sync::oneshot;

use super::{internal_call::InternalCall, receipt::Receipt, reply::Reply, seal_part::SealParts};
use crate::{
    directory::AgentAddress,
    failures::internal,
    node::{FREE_BYTES, Node, Reservation},
    shard::Shard,
};

/// The pipeline, as the features see it.
pub trait Dispatch: Send + Sync {
    /// Answers a request. It need not wait for the disk, since whatever follows is later in the log.
    /// `None` if no record could be committed.
    fn call(
        self: Arc<Self>,
        call: InternalCall,
        request: Request,
    ) -> LocalBoxFuture<'static, Option<InternalResponse>>;

    /// Seals a record of a run that no request is waiting for. Returns whether it was committed.
    fn record(self: Arc<Self>, late: LateAnswer) -> LocalBoxFuture<'static, bool>;

    /// Puts a run in line to hold an agent. It returns at once, with where the hold will arrive.
    fn ask_for_hold(
        self: Arc<Self>,
        agent: AgentId,
    ) -> LocalBoxFuture<'static, Result<HoldRequest, Failure>>;

    /// Whether an agent has an actor now.
    fn is_awake(&self, agent: AgentId) -> bool;
}

/// A place in the line of runs that want to hold an agent.
pub type HoldRequest = oneshot::Receiver<Hold>;

/// The response to an [`InternalCall`].
pub struct InternalResponse {
    /// The response.
    pub response: Response,
    /// The memory that its body takes.
    pub reservation: Reservation,
    /// Its record.
    pub record: PriorAction,
    /// What the request did.
    pub side_effects: SideEffects,
}

/// An answer whose request has gone.
pub struct LateAnswer {
    /// The agent on whose chain it goes.
    pub agent: AgentId,
    /// Its record, as far as the request decided it.
    pub receipt: Receipt,
    /// What its seal settles.
    pub parts: SealParts,
    /// The answer.
    pub outcome: Result<Reply, Failure>,
}

/// How an internal call ended, with its body read.
pub struct CallOutcome {
    /// Its result or its failure.
    pub result: Result<Value, Failure>,
    /// Its status.
    pub status: u16,
    /// `None` if it never became a request.
    pub record: Option<PriorAction>,
    /// What it did.
    pub side_effects: SideEffects,
}

/// The features' handle on the pipeline. They are built first, so it is connected afterwards.
pub struct Dispatcher {
    node: Arc<Node>,
    shard: Arc<Shard>,
    /// Weak, since the pipeline holds the features.
    pipeline: OnceLock<Weak<dyn Dispatch>>,
}

impl Dispatcher {
    /// One that is not connected yet. Until it is, every call fails.
    pub fn new(node: &Arc<Node>, shard: &Arc<Shard>) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            pipeline: OnceLock::new(),
        })
    }

    /// Connects it, once.
    pub fn connect(&self, pipeline: Weak<dyn Dispatch>) {
        self.pipeline.get_or_init(|| pipeline);
    }

    /// Makes a call, and reads its result. A null input is no body. The input is encoded at once, so
    /// the caller can drop it while it waits.
    pub fn call(
        &self,
        call: InternalCall,
        method: &str,
        path: &str,
        input: &Value,
        claim: Option<ScopeSet>,
    ) -> LocalBoxFuture<'static, CallOutcome> {
        let body = if input.is_null() { Vec::new() } else { Format::Json.encode(input) };
        let sent = self.send(call, method, path, body, claim);
        let node = Arc::clone(&self.node);
        Box::pin(async move {
            // The body stays reserved for while it waits to be read.
            let InternalResponse {
                response: Response { status, body, .. },
                reservation: _held,
                record,
                side_effects,
            } = match sent.await {
                Ok(response) => response,
                Err(failure) => return CallOutcome::unrecorded(failure),
            };
            match reserve_for_parsing(&node, &body) {
                Err(no_room) if side_effects == SideEffects::None => {
                    CallOutcome { result: Err(no_room), status, record: Some(record), side_effects }
                }
                // The caller must learn of what has been done, even with no room.
                _reservation => CallOutcome::read(status, body, record, side_effects).await,
            }
        })
    }

    /// Like [`call`](Self::call), with a body that is encoded already, and a response that is not read.
    pub fn send(
        &self,
        mut call: InternalCall,
        method: &str,
        path: &str,
        body: Vec<u8>,
        claim: Option<ScopeSet>,
    ) -> LocalBoxFuture<'static, Result<InternalResponse, Failure>> {
        let bare_id = bare_id_in(path).map(|id| (id, Arc::clone(&self.shard)));
        let request = self.take_host(&mut call, path).and_then(|path| {
            call.request(self.node.limits(), &self.shard.view(), method, &path, body, claim)
        });
        let pipeline = self.pipeline();
        Box::pin(async move {
            if let Some((id, shard)) = bare_id {
                call.peer = Box::pin(shard.directory().host_of(id)).await?;
            }
            pipeline
                .ok_or_else(Failure::internal)?
                .call(call, request?)
                .await
                .ok_or_else(Failure::internal)
        })
    }

    /// Returns the path of a URI, and gives the call any other host that it names.
    fn take_host<'a>(
        &self,
        call: &mut InternalCall,
        path: &'a str,
    ) -> Result<Cow<'a, str>, Failure> {
        if path.starts_with('/') {
            return Ok(path.into());
        }
        let uri: Uri = path.parse().map_err(|cause| Failure::new(400, "invalid-call", cause))?;
        let setup = self.shard.setup();
        let is_elsewhere = AgentAddress::read(&self.node, &setup, path).local_label().is_none();
        call.peer = uri.host().filter(|_| is_elsewhere).cloned();
        Ok(uri.target().to_owned().into())
    }

    /// See [`Dispatch::record`].
    pub async fn record(&self, late: LateAnswer) -> bool {
        match self.pipeline() {
            Some(pipeline) => pipeline.record(late).await,
            None => false,
        }
    }

    /// See [`Dispatch::ask_for_hold`].
    pub async fn ask_for_hold(&self, agent: AgentId) -> Result<HoldRequest, Failure> {
        self.pipeline().ok_or_else(Failure::internal)?.ask_for_hold(agent).await
    }

    /// See [`Dispatch::is_awake`].
    pub fn is_awake(&self, agent: AgentId) -> bool {
        self.pipeline().is_some_and(|pipeline| pipeline.is_awake(agent))
    }

    fn pipeline(&self) -> Option<Arc<dyn Dispatch>> {
        self.pipeline.get()?.upgrade()
    }
}

/// The id in `agtp://ID/…`, which may be that of another host's agent.
fn bare_id_in(path: &str) -> Option<AgentId> {
    let uri: Uri = Some(path).filter(|path| !path.starts_with('/'))?.parse().ok()?;
    uri.agent().filter(|_| uri.host().is_none())?.parse().ok()
}

impl CallOutcome {
    /// For a call that was refused before it became a request.
    pub fn unrecorded(failure: Failure) -> Self {
        Self {
            status: failure.status,
            side_effects: failure.side_effects,
            result: Err(failure),
            record: None,
        }
    }

    /// Reads a response's body. A large one is parsed off the arbiters.
    pub async fn read(
        status: u16,
        body: Bytes,
        record: PriorAction,
        side_effects: SideEffects,
    ) -> Self {
        let result = LARGE_ANSWERS.run_if(body.len() > FREE_BYTES, move || {
            let body = json::parse(&body, usize::MAX).map_err(internal)?;
            match is_success(status) {
                true => Ok(body),
                false => Err(serde_json::from_value(body).map_err(internal)?),
            }
        });
        Self { result: result.await, status, record: Some(record), side_effects }
    }
}

fn reserve_for_parsing(node: &Node, body: &[u8]) -> Result<Reservation, Failure> {
    match body.len() > FREE_BYTES {
        true => node.memory().pool(true).reserve_estimate(json::weight_of_text(body), body),
        false => Ok(Reservation::default()),
    }
}
