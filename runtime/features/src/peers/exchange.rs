//! One call to a peer: its request, its repeats, and the wait for any run that it begins there.

use std::{sync::Arc, time::Instant};

use agtp_agent::hosting::run_cancelled;
use agtp_client::{Call, Client, Error, Reply, Run};
use agtp_core::{failures::invalid, request::Granted, setup::PeerHost};
use agtp_model::{Cost, Failure, Invalid, Reason, RetryPolicy, SideEffects};
use agtp_wire::{
    Uri,
    body::Format,
    header,
    signed::{PriorAction, Record},
};
use serde_json::{Value, json};

use super::Peers;

const REDIRECTS_MAX: u32 = 3;

/// A status and a body.
type Outcome = Result<(u16, Value), Failure>;

pub(super) struct Exchange<'a> {
    peers: &'a Peers,
    granted: &'a Granted<'a>,
    peer: Arc<PeerHost>,
    client: Arc<Client>,
    uri: Uri,
    key: String,
    /// All that was left of the budget, and its `Budget-Limit`.
    lent: Option<(Cost, String)>,
    /// What the peer says that it spent, once it has said so.
    spent: Option<Cost>,
    receipts: Vec<PriorAction>,
    effects: SideEffects,
}

impl<'a> Exchange<'a> {
    pub(super) fn new(
        peers: &'a Peers,
        granted: &'a Granted<'a>,
        peer: Arc<PeerHost>,
        client: Arc<Client>,
        key: String,
    ) -> Result<Self, Failure> {
        let uri = peer.uri(granted.incoming.request.target()).map_err(invalid)?;
        let now = peers.node.clock().now();
        let lent = granted.inherited.budget.as_ref().map(|budget| budget.lend(now));
        Ok(Self {
            peers,
            granted,
            peer,
            client,
            uri,
            key,
            lent,
            spent: Some(Cost::default()),
            receipts: Vec::new(),
            effects: SideEffects::None,
        })
    }

    /// Returns the peer's receipts, and what the call has done. What the peer does not say that it
    /// spared stays spent.
    pub(super) fn finish(self) -> (Vec<PriorAction>, SideEffects) {
        if let (Some(budget), Some((lent, _)), Some(spent)) =
            (&self.granted.inherited.budget, &self.lent, &self.spent)
        {
            budget.refund(lent, spent);
        }
        (self.receipts, self.effects)
    }

    pub(super) async fn run(&mut self) -> Outcome {
        let (peers, granted) = (self.peers, self.granted);
        let reply = tokio::select! {
            biased;
            reply = self.send_patiently() => reply?,
            () = peers.stopped(granted) => return Err(run_cancelled()),
        };
        let is_a_step = granted.incoming.source.step().is_some();
        match reply.run_id().filter(|_| is_a_step) {
            Some(run_id) => self.follow(&run_id).await,
            // To a run, a 202 would mean a run of this host.
            None if is_a_step => Ok((200, self.body_of(&reply)?)),
            None => Ok((reply.response().status, self.body_of(&reply)?)),
        }
    }

    async fn send_patiently(&mut self) -> Result<Reply, Failure> {
        let began = self.peers.node.clock().instant();
        let mut failures = 0;
        let mut redirects = 0;
        loop {
            let failure = match self.send().await {
                Ok(reply) => {
                    match reply.moved_to(&self.uri).filter(|_| redirects < REDIRECTS_MAX) {
                        Some(uri) => {
                            redirects += 1;
                            self.redirect(uri)?;
                            continue;
                        }
                        None => return reply.failure().map_or(Ok(reply), Err),
                    }
                }
                Err(failure) => failure,
            };
            failures += 1;
            self.pause(failure, failures, began).await?;
        }
    }

    /// Waits until it is time to try again, or returns the failure if it is not worth that.
    async fn pause(
        &self,
        mut failure: Failure,
        failures: u32,
        since: Instant,
    ) -> Result<(), Failure> {
        let node = &self.peers.node;
        let is_away = failure.is(Reason::PeerUnreachable)
            || (failure.status == 503 && RetryPolicy::RUN_CALL.is_worth_retrying(&failure));
        if !is_away || self.granted.incoming.source.step().is_none() {
            return Err(failure);
        }
        if node.clock().instant() >= since + node.limits().peer_retry_seconds.duration() {
            // Or its run would begin the whole wait again.
            failure.retryable = false;
            return Err(failure);
        }
        if failures == 1 {
            tracing::warn!(peer = self.peer.name, "a run waits for a peer that does not answer");
        }
        self.begin_to_wait();
        node.clock().sleep(RetryPolicy::RUN_CALL.pause_after(failures)).await;
        Ok(())
    }

    /// Lets the run give up its agent, so that a peer's delay holds up nobody else here.
    fn begin_to_wait(&self) {
        let step = self.granted.incoming.source.step();
        step.and_then(|step| step.waits_for_peer.as_ref()).inspect(|run| run.notify_one());
    }

    async fn send(&mut self) -> Result<Reply, Failure> {
        let Granted { incoming, inherited, ids, time_limit, .. } = self.granted;
        self.peers.check_target(self.granted, &self.peer, &self.uri).await.map_err(|failure| {
            if failure.is(Reason::PeerUnreachable) { unreachable() } else { failure }
        })?;
        let request = incoming.request;
        let mut call = self.as_caller(Call::new(request.method(), self.uri.clone()));
        if !request.body.is_empty() {
            call = call.body(request.body.clone(), Format::Json);
        }
        if request.method() == "PURCHASE" {
            call = self.client.name_merchant(call).await.map_err(|cause| self.explain(cause))?;
        }
        let now = self.peers.node.clock().instant();
        let ttl = time_limit.deadline().map(|deadline| deadline.saturating_duration_since(now));
        let headers = [
            (header::BUDGET_LIMIT, self.lent.as_ref().map(|(_, limit)| limit.clone())),
            (header::IDEMPOTENCY_KEY, Some(self.key.clone())),
            (header::TASK_ID, ids.task_id.clone()),
            (header::TRACEPARENT, inherited.traceparent.clone()),
            (header::TTL, ttl.map(|ttl| ttl.as_millis().min(u32::MAX.into()).to_string())),
            (header::ZONE_ID, inherited.zone.clone()),
        ];
        for (name, value) in headers {
            call = value.into_iter().fold(call, |call, value| call.header(name, &value));
        }

        // Until the peer says otherwise, since the wait may be cut short.
        let before =
            (std::mem::replace(&mut self.effects, SideEffects::Unknown), self.spent.take());
        let reply = self.client.send(&call).await.map_err(|cause| {
            if matches!(cause, Error::Unreachable(..) | Error::Usage(_) | Error::Retired(_)) {
                (self.effects, self.spent) = before.clone();
            }
            self.explain(cause)
        })?;
        self.note(&reply, before);
        if reply.response().status == 301 {
            Ok(reply)
        } else {
            reply.failure().map_or(Ok(reply), Err)
        }
    }

    /// The new place is checked as if the caller had named it.
    fn redirect(&mut self, uri: Uri) -> Result<(), Failure> {
        let host = uri.host().unwrap_or(self.peer.address());
        (self.peer, self.client) = self.peers.open(self.granted, host)?;
        self.uri = uri.at(self.peer.address().clone());
        Ok(())
    }

    /// `before` is what earlier tries did and spent.
    fn note(&mut self, reply: &Reply, before: (SideEffects, Option<Cost>)) {
        let record: &Record = reply.record();
        self.receipts = vec![PriorAction::new(record.agent_id, reply.record().audit_id())];
        let is_under_way = reply.response().status == 202;
        self.effects = match reply.failure() {
            Some(failure) => failure.side_effects.and(before.0),
            None if record.action_id.is_some() || record.repeat_of.is_some() || is_under_way => {
                SideEffects::Committed
            }
            None => SideEffects::None,
        };
        let is_all_told = before.1.is_some() && record.repeat_of.is_none() && !is_under_way;
        self.spent = is_all_told.then(|| record.budget_spent.clone().unwrap_or_default());
    }

    /// Waits for the end of the peer's run. If ours is stopped, that one is cancelled.
    async fn follow(&mut self, run_id: &str) -> Outcome {
        let (peers, granted) = (self.peers, self.granted);
        let about = json!({"target": "run", "run_id": run_id});
        self.effects = SideEffects::Unknown;
        self.begin_to_wait();
        let run = tokio::select! {
            run = self.wait_for_end(run_id) => run?,
            () = peers.stopped(granted) => {
                let cancel = self.as_caller(Call::new("REVOKE", self.uri.with_target("/").map_err(invalid)?).json(&about));
                let patience = peers.node.limits().stall_seconds.duration();
                // Its effects are unknown either way.
                let _ = peers.node.clock().timeout(patience, self.client.send(&cancel)).await;
                return Err(run_cancelled());
            }
        };
        let agent = self.receipts.first().map(|first| first.agent_id);
        self.receipts
            .extend(agent.zip(run.audit_id).map(|(agent, id)| PriorAction::new(agent, id)));
        self.effects = run.failure.as_ref().map_or(SideEffects::Committed, |it| it.side_effects);
        match run.failure {
            Some(failure) => Err(failure),
            None if run.details.contains_key("result_omitted") => {
                let explanation =
                    "the peer's run has completed, but its result is too large to read";
                Err(Failure::new(502, "peer-result-omitted", explanation))
            }
            None => Ok((200, run.result)),
        }
    }

    async fn wait_for_end(&self, run_id: &str) -> Result<Run, Failure> {
        let clock = self.peers.node.clock();
        let question = json!({"target": "run", "run_id": run_id, "after": u32::MAX});
        let call = self.as_caller(
            Call::new("INSPECT", self.uri.with_target("/").map_err(invalid)?).json(&question),
        );
        let mut last_reached = clock.instant();
        let mut tries = 0;
        loop {
            let reply = self.client.stream(&call, |_| {}).await.and_then(Reply::success);
            let run = reply.and_then(|reply| {
                let run = serde_json::from_value::<Run>(reply.json()?);
                run.map_err(|cause| Error::Rejected("run", Invalid::new(cause)))
            });
            if matches!(run, Ok(_) | Err(Error::Interrupted(_))) {
                last_reached = clock.instant();
            }
            tries += 1;
            match run {
                Ok(run) if run.status.has_ended() => return Ok(run),
                // It is blocked, or its host is stopping.
                Ok(_) => clock.sleep(RetryPolicy::DELEGATION.pause_after(tries)).await,
                Err(cause) => self.pause(self.explain(cause), tries, last_reached).await?,
            }
        }
    }

    fn as_caller(&self, call: Call) -> Call {
        let call = call.header(header::HOME_HOST, &self.peers.shard.host_id().to_string());
        let domain = self.granted.setup.config.server.domain.iter();
        let call = domain.fold(call, |call, domain| call.header(header::HOME, domain));
        self.granted.authority.iter().fold(call, |call, caller| {
            call.header(header::AGENT_ID, &caller.id().to_string()).scope(caller.scope().clone())
        })
    }

    fn body_of(&self, reply: &Reply) -> Result<Value, Failure> {
        reply.json().map_err(|cause| self.explain(Error::Rejected("body", Invalid::new(cause))))
    }

    fn explain(&self, cause: Error) -> Failure {
        let failure = match cause {
            Error::Refused(failure) => return failure,
            Error::Retired(_) => return Failure::new(410, "agent-retired", cause),
            Error::Usage(_) | Error::Rejected(..) => Failure::new(
                502,
                "peer-answer-rejected",
                "the peer's answer cannot be believed; the host's log says why",
            ),
            Error::Unreachable(_, ref cause)
                if cause.kind() == std::io::ErrorKind::PermissionDenied =>
            {
                let explanation = "that domain leads into a private network; the operator can allow it in [reach] private_networks";
                Failure::new(403, "peer-call-forbidden", explanation)
            }
            _ => unreachable(),
        };
        tracing::warn!(peer = self.peer.name, cause = ?cause.to_string(), "a call to a peer failed");
        failure
    }
}

fn unreachable() -> Failure {
    Failure::new(503, Reason::PeerUnreachable, "the peer does not answer; try again shortly")
        .retry_after(5)
}
