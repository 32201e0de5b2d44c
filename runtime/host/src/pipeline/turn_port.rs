//! How a running turn calls other agents and streams chunks. Both are noted for its record.

use std::{collections::HashMap, sync::Arc};

use agtp_agent::hosting::{Outbound, OutboundMessage, Port};
use agtp_core::{
    directory::{Agent, Recipients},
    failures::{internal, invalid},
    ids::new_id,
    node::{Node, Reservation},
    request::{
        CallOutcome, CallerKey, Dispatcher, EndedCall, Granted, Inherited, InternalCall, Outgoing,
        TurnReport, ZoneLimits, check_own_call,
    },
    shard::Shard,
};
use agtp_features::{escalations, idempotency::KeyUse, inbox, sessions};
use agtp_model::{
    AgentId, Authority, Cost, Digest, Failure, Invalid, Proof, SideEffects, Timestamp, json,
};
use agtp_wire::{
    HeaderValue, Response,
    body::{Document, Format},
    header,
};
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;

use super::{ChunkSender, Pipeline, standing::InService, time_allowed::TimeAllowed};

/// The most agents that one turn may notify. Its seal writes all their inboxes under one lock.
const RECIPIENTS_MAX: usize = 10_000;

/// What the pipeline has decided about a turn, in addition to its [`Granted`] request.
pub(super) struct TurnRequest {
    pub(super) agent: Arc<Agent>,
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
    caller: Authority,
    pub(super) caller_key: CallerKey,
    /// The agents whose turns wait for this one.
    waiting: Vec<AgentId>,
    response_id: String,
    pub(super) task_id: Option<String>,
    chain: Option<String>,
    format: Format,
    inherited: Inherited,
    progress: Mutex<Progress>,
    /// The caller's connection, while it listens and the turn lasts.
    listener: Mutex<Option<ChunkSender>>,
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
        request: TurnRequest,
        chunks: Option<&ChunkSender>,
    ) -> Result<Arc<Self>, Failure> {
        let incoming = granted.incoming;
        let wants_stream = incoming
            .header(header::ACCEPT_STREAM)
            .is_some_and(|wish| wish.eq_ignore_ascii_case("true"));
        Ok(Arc::new(Self {
            node: Arc::clone(&pipeline.node),
            shard: Arc::clone(&pipeline.shard),
            dispatcher: Arc::clone(&pipeline.dispatcher),
            request,
            caller: granted.named()?.clone(),
            caller_key: granted.caller_key()?.clone(),
            waiting: incoming.source.waiting().to_vec(),
            response_id: incoming.response_id.clone(),
            task_id: granted.ids.task_id.clone(),
            chain: granted.chain.as_ref().map(ToString::to_string),
            format: incoming.format,
            inherited: granted.inherited.clone(),
            progress: Mutex::default(),
            listener: Mutex::new(chunks.filter(|_| wants_stream).cloned()),
        }))
    }

    /// The agent whose turn it is.
    pub(super) fn agent(&self) -> &Arc<Agent> {
        &self.request.agent
    }

    /// Whether its caller is a client of the HTTP gateway.
    pub(super) fn is_over_http(&self) -> bool {
        self.caller.proof() == Proof::Gateway
    }

    /// Ends the stream, and returns the turn's calls, chunks and cost so far.
    pub(crate) fn close(&self) -> TurnReport {
        self.listener.lock().take();
        self.progress.lock().report.clone()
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
        let id = self.request.agent.id();
        let mut call = InternalCall::itself(id);
        call.inherited = self.inherited.clone();
        call.inherited.principal.take_if(|_| !outbound.on_behalf);
        if outbound.on_behalf {
            call.caller = self.caller.id();
            call.proof = self.caller.proof();
            call.ceiling = Some(self.caller.scope().clone());
            call.via.clone_from(&self.caller_key.via);
            call.via.extend((self.caller_key.via.last() != Some(&id)).then_some(id));
            call.chain.clone_from(&self.chain);
        }
        call.waiting = [&self.waiting[..], &[id]].concat();
        call.parent_response_id = Some(self.response_id.clone());
        call.deadline = Some(self.request.time.deadline);
        call.task_id.clone_from(&self.task_id);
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
        let Some(listener) = self.listener.lock().clone() else { return Ok(false) };
        let Ok(slot) = listener.reserve().await else { return Ok(false) };
        self.check_may_go_on()?;
        let mut response = Response::new(200, self.format.encode(&chunk).into());
        let mut reservation = Reservation::default();
        self.node
            .memory()
            .pool(self.caller.proof().is_proven())
            .grow(&mut reservation, response.body.len())?;
        response
            .headers
            .set(header::API_VERSION, HeaderValue::escaped(self.shard.view().revision().number));
        let mut progress = self.progress.lock();
        progress.report.chunks.add(&response.body);
        for (name, value) in [
            (header::SERVER_ID, self.node.server_id()),
            (header::RESPONSE_ID, &self.response_id),
            (
                header::CONTINUATION_TOKEN,
                &progress.report.chunks.count().unwrap_or_default().to_string(),
            ),
            (header::CONTENT_TYPE, self.format.media_type(Document::Plain)),
        ] {
            response.headers.set(name, HeaderValue::escaped(value));
        }
        // A chunk may reveal what earlier turns wrote, so it is held until those writes are on
        // disk.
        slot.send(Outgoing::new(response, self.shard.barrier(), reservation));
        Ok(true)
    }
}

impl Port for TurnPort {
    fn now(&self) -> Timestamp {
        self.shard.clock().now()
    }

    fn check_own_call(&self, method: &str, path: &str, given: Value) -> Result<(), Invalid> {
        if path.len() + "/agents/".len() + 64 > self.node.limits().path_bytes.get() {
            return Err(Invalid::new("its path is over the host's limit; shorten it"));
        }
        let Agent { kind, profile, .. } = &*self.request.agent;
        check_own_call(kind.as_deref(), &profile.grant, method, path, given)
    }

    fn check_message(&self, message: &OutboundMessage) -> Result<String, Failure> {
        let view = self.shard.view();
        let zones = ZoneLimits::of_sender(&view, &self.request.agent, self.inherited.zone.clone());
        let (method, content) = match message {
            OutboundMessage::Notice(notice) => {
                let agents = Recipients::named(&view, &notice.recipient)?.agents;
                zones.check_recipients(&view, &agents)?;
                let recipients = agents.len();
                let mut progress = self.progress.lock();
                if progress.recipients + recipients > RECIPIENTS_MAX {
                    return Err(invalid(format!(
                        "a turn may notify {RECIPIENTS_MAX} recipients in all; spread the work over several"
                    )));
                }
                progress.recipients += recipients;
                ("NOTIFY", &notice.content)
            }
            OutboundMessage::Escalation(escalation) => {
                zones.check_escalation(&view, escalation)?;
                let parties =
                    [&[self.request.agent.id(), self.caller.id()][..], &self.caller_key.via]
                        .concat();
                escalations::recipient_and_deadline(
                    self.node.limits(),
                    self.now(),
                    &view,
                    escalation,
                    &parties,
                    self.inherited.principal.as_deref(),
                )?;
                ("ESCALATE", &escalation.context)
            }
        };
        let text = content.to_string();
        let most = inbox::NOTICE_BYTES_MAX;
        if !self.shard.setup().offers(method) {
            return Err(invalid(format!("this host's policy does not allow {method}")));
        } else if text.len() > most
            || json::parse(
                text.as_bytes(),
                self.node.limits().nesting_depth.get().saturating_sub(2),
            )
            .is_err()
        {
            return Err(invalid(format!(
                "it is over {most} bytes, or nested too deeply; send less"
            )));
        }
        Ok(new_id())
    }

    fn has_waited_too_long(&self) -> bool {
        self.request.time.start_by <= self.shard.clock().instant()
    }

    fn note_outside(&self, effects: SideEffects) {
        self.progress.lock().report.outside = Some(effects);
    }

    fn traceparent(&self) -> Option<&str> {
        self.inherited.traceparent.as_deref()
    }

    fn spend(&self, cost: &Cost) -> Result<(), Failure> {
        let mut progress = self.progress.lock();
        let sum = progress.report.cost.plus(cost).map_err(invalid)?;
        if let (Some(budget), None) = (&self.inherited.budget, &progress.report.overspent) {
            progress.report.overspent = budget.spend(cost, self.now()).err();
        }
        progress.report.overspent.clone().map_or(Ok(()), Err).map(|()| progress.report.cost = sum)
    }

    fn budget_left(&self) -> Option<Cost> {
        self.inherited.budget.as_ref().map(|budget| budget.left())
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

    fn settle(self: Arc<Self>) -> LocalBoxFuture<'static, Result<(), Failure>> {
        Box::pin(async move {
            self.shard.durable().await?;
            self.check_may_go_on()
        })
    }
}
