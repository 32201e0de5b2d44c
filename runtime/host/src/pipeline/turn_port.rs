//! A running turn's way out: the calls that it makes and the chunks that it streams, noted for
//! its record.

use std::{collections::HashMap, sync::Arc};

use agtp_agent::hosting::{Letter, Outbound, Port};
use agtp_model::{
    AgentId, Authority, Cost, Digest, Failure, Invalid, SideEffects, Timestamp, json,
};
use agtp_wire::{
    HeaderValue, Response,
    body::{Document, Format},
    header,
    signed::{PriorAction, StreamHash},
};
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{
    Called, Charge, Exchange, Hosted, Outgoing, Peer, Standing, TimeAllowed,
    idempotency::{Claim, Tries},
    input,
};
use crate::{
    directory::Agent,
    error::{internal, invalid},
    escalations,
    floor::Builtin,
    governance::ZoneLimits,
    host::{Host, new_id},
    inbox::Recipients,
    rows::Key,
    sessions::{self, Entered},
};

/// Their inboxes are all written in the turn's seal, under one lock.
const RECIPIENTS_MAX: usize = 10_000;

pub(crate) struct TurnLinks {
    host: Arc<Host>,
    agent: Arc<Agent>,
    caller: Authority,
    via: Vec<AgentId>,
    /// The agents whose turns wait for this one.
    waiting: Vec<AgentId>,
    response_id: String,
    task_id: Option<String>,
    chain: Option<String>,
    standing: Option<Standing>,
    session: Option<Digest>,
    /// What its calls' keys derive from.
    key: Option<Key>,
    /// Present if its request has a key, and no earlier try has done anything.
    first_try: Option<Tries>,
    time: TimeAllowed,
    format: Format,
    inherited: crate::governance::Inherited,
    done: Mutex<Done>,
    /// The caller's connection, while it listens and the turn lasts.
    listener: Mutex<Option<mpsc::Sender<Box<Outgoing>>>>,
}

/// What a turn has done that its failure would not undo.
#[derive(Clone, Default)]
pub(super) struct Done {
    calls_begun: usize,
    /// Of its notifications, with each member of a group.
    recipients: usize,
    /// If the turn has a key: how often it has called each method and path.
    repeats: HashMap<Digest, u64>,
    /// What a call beyond the host has done, if there was one.
    outside: Option<SideEffects>,
    calls: Vec<(PriorAction, u16, SideEffects)>,
    pub(super) chunks: StreamHash,
    /// What its handler has reported.
    pub(super) cost: Cost,
    /// The refusal of a cost that the budget did not cover. The turn ends with it.
    pub(super) overspent: Option<Failure>,
}

impl TurnLinks {
    pub(super) fn new(
        (host, peer): (&Arc<Host>, &Peer),
        (agent, caller): (Arc<Agent>, Authority),
        exchange: &Exchange,
        time: TimeAllowed,
        listener: Option<mpsc::Sender<Box<Outgoing>>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            host: Arc::clone(host),
            agent,
            caller,
            via: exchange.record.via_agent_ids.clone(),
            waiting: peer.hosted().map(|hosted| hosted.waiting.clone()).unwrap_or_default(),
            response_id: exchange.record.response_id.clone(),
            task_id: exchange.record.task_id.clone(),
            chain: exchange.ties.chain.as_ref().map(|chain| chain.tokens.to_string()),
            standing: Standing::of(exchange),
            session: exchange.ties.session.as_ref().map(Entered::hash),
            key: exchange.ties.base_key,
            first_try: exchange
                .ties
                .claim
                .as_ref()
                .filter(|claim| claim.earlier_effects == SideEffects::None)
                .map(Claim::tries),
            time,
            format: exchange.format,
            inherited: exchange.inherited.clone(),
            done: Mutex::default(),
            listener: Mutex::new(listener),
        })
    }

    /// Ends the stream, and says what has been done.
    pub(super) fn close(&self) -> Done {
        self.listener.lock().take();
        self.done.lock().clone()
    }

    /// A turn that its seal is going to refuse must do nothing more that would stand.
    fn check_may_go_on(&self) -> Result<(), Failure> {
        if let Some(standing) = &self.standing {
            standing.check(&self.host.directory.view(), self.now())?;
        }
        self.session.map_or(Ok(()), |session| sessions::check_not_ended(&self.host, session))
    }

    fn prepare(&self, outbound: &Outbound) -> Result<Hosted, Failure> {
        self.check_may_go_on()?;
        // A kill would leave the call standing, and no seal to say so.
        if let Some(tries) = self.first_try.filter(|_| self.done.lock().calls_begun == 0) {
            self.host.change(|change| tries.note(change, SideEffects::Unknown))?;
        }
        let id = self.agent.id();
        let mut hosted = Hosted::itself(id);
        hosted.inherited = self.inherited.clone();
        hosted.inherited.principal.take_if(|_| !outbound.on_behalf);
        if outbound.on_behalf {
            (hosted.caller, hosted.proof, hosted.ceiling) =
                (self.caller.id(), self.caller.proof(), Some(self.caller.scope().clone()));
            hosted.via.clone_from(&self.via);
            hosted.via.extend((self.via.last() != Some(&id)).then_some(id));
            hosted.chain.clone_from(&self.chain);
        }
        hosted.waiting = [&self.waiting[..], &[id]].concat();
        (hosted.parent_response_id, hosted.deadline) =
            (Some(self.response_id.clone()), Some(self.time.deadline));
        hosted.task_id.clone_from(&self.task_id);
        let (mut done, most) = (self.done.lock(), self.host.limits.calls_per_turn.get());
        if let Some(overspent) = &done.overspent {
            return Err(overspent.clone());
        } else if done.calls_begun == most {
            return Err(Failure::new(
                409,
                "too-many-calls",
                format!("a turn may make {most} calls; spread the work over several"),
            ));
        }
        done.calls_begun += 1;
        // The body is left out: a retry that sends another is refused, rather than charged again.
        hosted.key = self.key.map(|key| {
            let line =
                Digest::of(format!("{} {} {}", outbound.method, outbound.path, outbound.on_behalf));
            let count = done.repeats.entry(line).or_default();
            *count += 1;
            key.derive(&[&line.0, &count.to_be_bytes()])
        });
        Ok(hosted)
    }

    async fn dispatch(
        self: Arc<Self>,
        hosted: Hosted,
        Outbound { method, path, input, scope, .. }: Outbound,
    ) -> Result<Value, Failure> {
        let Called { outcome, status, record, side_effects } =
            hosted.call(&self.host, (&method, &path), &input, scope).await;
        let mut done = self.done.lock();
        match record {
            Some(record) => done.calls.push((record, status, side_effects)),
            None => done.calls_begun -= 1,
        }
        outcome
    }

    async fn send_chunk(self: Arc<Self>, chunk: Value) -> Result<bool, Failure> {
        let Some(listener) = self.listener.lock().clone() else { return Ok(false) };
        let Ok(place) = listener.reserve().await else { return Ok(false) };
        self.check_may_go_on()?;
        let (mut response, mut charge) =
            (Response::new(200, self.format.encode(&chunk).into()), Charge::default());
        self.host
            .budget
            .pool(self.caller.proof().is_proven())
            .grow(&mut charge, response.body.len())?;
        response.headers.set(
            header::API_VERSION,
            HeaderValue::escaped(self.host.directory.view().revision().number),
        );
        let mut done = self.done.lock();
        done.chunks.add(&response.body);
        for (name, value) in [
            (header::SERVER_ID, self.host.server_id.as_str()),
            (header::RESPONSE_ID, &self.response_id),
            (header::CONTINUATION_TOKEN, &done.chunks.count().unwrap_or_default().to_string()),
            (header::CONTENT_TYPE, self.format.media_type(Document::Plain)),
        ] {
            response.headers.set(name, HeaderValue::escaped(value));
        }
        // It may show what earlier turns wrote, so it waits for them to be durable.
        place.send(Outgoing::new(response, self.host.store.barrier(), charge));
        Ok(true)
    }
}

impl Port for TurnLinks {
    fn now(&self) -> Timestamp {
        self.host.clock.now()
    }

    fn check_own_call(&self, method: &str, path: &str, given: Value) -> Result<(), Invalid> {
        if path.len() + "/agents/".len() + 64 > self.host.limits.path_bytes.get() {
            return Err(Invalid::new("its path is over the host's limit; shorten it"));
        }
        let Agent { kind, profile, .. } = &*self.agent;
        input::check_own_call(kind.as_deref(), &profile.grant, (method, path), given)
    }

    fn check_letter(&self, letter: &Letter) -> Result<String, Failure> {
        let (host, view) = (&self.host, self.host.directory.view());
        let zones = ZoneLimits::of_sender(host, &self.agent, self.inherited.zone.clone());
        let (method, content) = match letter {
            Letter::Notice(notice) => {
                let agents = Recipients::named(host, &view, &notice.recipient)?.agents;
                zones.check_recipients(host, &view, &agents)?;
                let recipients = agents.len();
                let mut done = self.done.lock();
                if done.recipients + recipients > RECIPIENTS_MAX {
                    return Err(invalid(format!(
                        "a turn may notify {RECIPIENTS_MAX} recipients in all; spread the work over several"
                    )));
                }
                done.recipients += recipients;
                ("NOTIFY", &notice.content)
            }
            Letter::Escalation(escalation) => {
                zones.check_escalation(host, &view, escalation)?;
                let parties = [&[self.agent.id(), self.caller.id()][..], &self.via].concat();
                escalations::terms(
                    host,
                    &view,
                    escalation,
                    &parties,
                    self.inherited.principal.as_deref(),
                )?;
                ("ESCALATE", &escalation.context)
            }
        };
        let (text, most) = (content.to_string(), Builtin::Notify.body_bytes_max(true));
        if !host.setup().offers(method) {
            return Err(invalid(format!("this host's policy does not allow {method}")));
        } else if text.len() > most
            || json::parse(text.as_bytes(), host.limits.nesting_depth.get().saturating_sub(2))
                .is_err()
        {
            return Err(invalid(format!(
                "it is over {most} bytes, or nested too deeply; send less"
            )));
        }
        Ok(new_id())
    }

    fn has_waited_too_long(&self) -> bool {
        self.time.start_by <= self.host.clock.instant()
    }

    fn note_outside(&self, effects: SideEffects) {
        self.done.lock().outside = Some(effects);
    }

    fn traceparent(&self) -> Option<&str> {
        self.inherited.traceparent.as_deref()
    }

    fn spend(&self, cost: &Cost) -> Result<(), Failure> {
        let mut done = self.done.lock();
        let sum = done.cost.plus(cost).map_err(invalid)?;
        if let (Some(purse), None) = (&self.inherited.purse, &done.overspent) {
            done.overspent = purse.spend(cost, self.now()).err();
        }
        done.overspent.clone().map_or(Ok(()), Err).map(|()| done.cost = sum)
    }

    fn budget_left(&self) -> Option<Cost> {
        self.inherited.purse.as_ref().map(|purse| purse.left())
    }

    fn depth(&self) -> usize {
        self.waiting.len()
    }

    fn call(
        self: Arc<Self>,
        outbound: Outbound,
    ) -> LocalBoxFuture<'static, Result<Value, Failure>> {
        Box::pin(async move {
            let hosted = self.prepare(&outbound)?;
            // A task of its own, so that it is finished and recorded even if the turn is not.
            actix_rt::spawn(self.dispatch(hosted, outbound)).await.map_err(internal)?
        })
    }

    fn emit(self: Arc<Self>, chunk: Value) -> LocalBoxFuture<'static, Result<bool, Failure>> {
        Box::pin(self.send_chunk(chunk))
    }

    fn settle(self: Arc<Self>) -> LocalBoxFuture<'static, Result<(), Failure>> {
        Box::pin(async move {
            self.host.store.barrier().durable().await.map_err(internal)?;
            self.check_may_go_on()
        })
    }
}

impl Done {
    pub(super) fn prior_actions(&self) -> Vec<PriorAction> {
        self.calls.iter().map(|(record, ..)| record.clone()).collect()
    }

    pub(super) fn side_effects(&self) -> SideEffects {
        let any = |effects| {
            self.outside == Some(effects)
                || self.calls.iter().any(|(.., of_call)| *of_call == effects)
        };
        match () {
            () if any(SideEffects::Committed) => SideEffects::Committed,
            () if any(SideEffects::Unknown) || self.calls.len() < self.calls_begun => {
                SideEffects::Unknown
            }
            () => SideEffects::None,
        }
    }

    /// Adds to a failure what stands in spite of it.
    pub(super) fn explain(&self, mut failure: Failure) -> Failure {
        if self.calls_begun == 0 && self.outside.is_none() {
            return failure;
        }
        failure.side_effects = self.side_effects();
        if failure.side_effects != SideEffects::None {
            failure.retryable = false;
            failure.details.remove("retry_after");
        }
        if self.calls_begun == 0 {
            return failure;
        }
        let call = |(record, status, _): &(PriorAction, u16, _)| json!({"agent_id": record.agent_id, "audit_id": record.audit_id, "status": status});
        failure.with("calls", self.calls.iter().map(call).collect::<Vec<_>>())
    }
}
