//! The end of a receipt: an outcome becomes a body and headers, and the record is signed.

use agtp_agent::hosting::LogLevel;
use agtp_model::{AgentId, Cost, Failure, Reason, SideEffects, Status};
use agtp_wire::{
    HeaderValue,
    body::Document,
    header, is_success,
    signed::{PriorAction, Record},
};
use serde_json::{Value, json};

use super::{CurrentAnswer, Receipt};
use crate::{
    directory::Agent,
    failures::internal,
    ids::new_id,
    node::{Addressee, Node},
    request::{
        outgoing::Outgoing,
        reply::{Body, Reply},
        seal_part::SealedRecord,
        trace::{describe_span, log_request},
    },
    shard::Transaction,
};

/// A response that has its record and its place in the log.
pub struct Sealed {
    /// The response.
    pub outgoing: Box<Outgoing>,
    /// Its record.
    pub record: PriorAction,
    /// What the request did.
    pub side_effects: SideEffects,
    /// The agent that has proven itself by the request. A registrar counts as the host's own.
    pub proven: Option<AgentId>,
}

impl Receipt {
    /// Writes the response's body. It may be called again, until the record is signed.
    pub fn answer(&mut self, node: &Node, outcome: Result<Reply, Failure>) {
        let outcome = self.turn.overspent.clone().map_or(outcome, Err).map_err(|failure| {
            let mut failure = self.name_the_limit(node, self.turn.explain(failure));
            failure.side_effects = failure.side_effects.and(self.earlier_effects);
            failure
        });
        let side_effects = match &outcome {
            Ok(Reply { side_effects: Some(stated), .. }) => *stated,
            Ok(_) if self.acts => SideEffects::Committed,
            Ok(_) => self.turn.side_effects(),
            Err(failure) => failure.side_effects,
        };
        let failure = outcome
            .as_ref()
            .err()
            .map(|failure| Failure::new(failure.status, failure.reason.clone(), ""));
        self.answer = CurrentAnswer { side_effects, failure, ..CurrentAnswer::default() };
        let reply = outcome.unwrap_or_else(|failure| self.refusal(&failure));
        let plain = |value: &Value| {
            (self.format.encode(value).into(), self.format.media_type(Document::Plain).into())
        };
        let (bytes, media_type) = match reply.body {
            Body::Encoded(bytes, media_type) => (bytes, media_type),
            Body::Result(value) => plain(&self.wrap(reply.status, value)),
            Body::Shared(value) if !self.is_enveloped => plain(&value),
            Body::Shared(value) => plain(&self.wrap(reply.status, Value::clone(&value))),
        };
        if let Err(mut no_room) =
            node.memory().pool(self.is_proven).grow(&mut self.answer.reservation, bytes.len())
            && !self.ignores_memory
        {
            // A turn's writes go with its reply, but a run's or a task's steps stand.
            if reply.side_effects.is_some() || self.work_stands {
                no_room.side_effects = side_effects;
            }
            return self.answer(node, Err(no_room));
        }
        self.answer.headers = reply.headers;
        self.answer.headers.push((header::CONTENT_TYPE, HeaderValue::escaped(media_type)));
        self.record.status = reply.status;
        self.record.result_hash = Some(self.turn.chunks.result_hash(&bytes));
        self.record.chunks = self.turn.chunks.count();
        self.response.status = reply.status;
        self.response.body = bytes;
    }

    /// Whether the current answer is a success.
    pub fn has_succeeded(&self) -> bool {
        is_success(self.response.status)
    }

    /// Whether its work was done before its seal, as a run's or a change of status is.
    pub fn has_acted_already(&self) -> bool {
        self.work_stands
            || (self.answer.side_effects != SideEffects::None && self.record.repeat_of.is_none())
    }

    /// Settles the cost, signs the record and commits. `on_signed` can add rows to that commit.
    pub fn sign_and_commit(
        mut self,
        mut tx: Transaction<'_>,
        on_signed: impl FnOnce(&mut Transaction<'_>, &SealedRecord<'_>) -> Result<(), Failure>,
    ) -> Result<Sealed, Failure> {
        let meter = tx.meter();
        let answerer = tx.view.known(self.record.agent_id)?;
        self.settle_cost(&mut tx);
        if let Some(tenant) = answerer.tenant.as_ref().filter(|_| !self.turn.cost.is_empty()) {
            tx.count_cost(tenant.row.id, &self.turn.cost)?;
        }
        self.complete(&answerer, tx.view.revision().number);
        let originating_principal = self.record.originating_principal_id.clone();
        // Another tenant reads this record, and was not told whom the work is for.
        let is_across_tenants = self.record.tenant_id != self.record.caller_tenant_id;
        self.record.originating_principal_id.take_if(|_| is_across_tenants);
        let (audit_id, jws) = tx.append_record(&mut self.record)?;
        describe_span(&self.span, &self.record, audit_id);
        let side_effects = self.answer.side_effects;
        let sealed = SealedRecord {
            record: &self.record,
            audit_id,
            originating_principal: originating_principal.as_deref(),
            response: &self.response,
            failure: self.answer.failure.as_ref(),
            side_effects,
            session_caller: self.caller.as_ref().filter(|_| !self.opens_session),
        };
        on_signed(&mut tx, &sealed)?;
        self.response.headers.set(header::AUDIT_ID, HeaderValue::escaped(audit_id));
        self.response
            .headers
            .set(header::ATTRIBUTION_RECORD, HeaderValue::new(jws).map_err(internal)?);
        let proven_agent = self.caller.filter(|caller| caller.is_proven).map(|caller| caller.agent);
        let proven = self.is_proven.then(|| proven_agent.unwrap_or(tx.view.host_id()));
        let mut outgoing = Outgoing::new(self.response, tx.commit()?, self.answer.reservation);
        outgoing.span = self.span;
        outgoing.tunnel = self.tunnel.filter(|_| is_success(self.record.status));
        self.log.inspect(|log| log.note_record(audit_id));
        if let Some(tenant) = answerer.tenant.as_ref().filter(|_| !self.is_a_step_record) {
            let Record { method, path, status, .. } = &self.record;
            if tenant.activity.count_response(*status) {
                let [method, path] = [method, path].map(|part| part.as_deref().unwrap_or_default());
                let reason = self.answer.failure.as_ref().map_or("", |failure| &failure.reason);
                let line = format!("{method} {path} was answered with {status} {reason}");
                let agent = Some(answerer.profile.name.as_str());
                tenant.activity.log(LogLevel::Error, agent, Some(audit_id), &line);
            }
        }
        if let Some(failure) = self.answer.failure.as_ref().filter(|_| !self.is_a_step_record) {
            let agent = self.target.as_ref().unwrap_or(&answerer);
            meter.failing.note(
                addressee(agent, &self.record),
                &self.record,
                audit_id,
                &failure.reason,
            );
        }
        log_request(&self.record, self.answer.failure.as_ref(), audit_id);
        Ok(Sealed {
            outgoing,
            record: PriorAction::new(answerer.id(), audit_id),
            side_effects,
            proven,
        })
    }

    /// A run or a task that a limit of the request has stopped ends with that limit's status.
    fn name_the_limit(&self, node: &Node, mut failure: Failure) -> Failure {
        if failure.status == 550 || failure.is(Reason::CompositionFailed) {
            failure.status =
                match failure.details.get("cause").and_then(|cause| cause["status"].as_u64()) {
                    Some(456 | 462) => 456,
                    Some(457) => 457,
                    _ if self.time_limit.check_ttl(node.clock()).is_err() => 408,
                    _ => failure.status,
                };
        }
        failure
    }

    /// Only a success pays its price. What a handler has reported is spent either way.
    fn settle_cost(&mut self, tx: &mut Transaction<'_>) {
        let refund = if self.has_succeeded() {
            Cost::default()
        } else {
            std::mem::take(&mut self.record.cost)
        };
        let reported = &self.turn.cost;
        if !reported.is_empty() {
            self.record.cost =
                reported.plus(&self.record.cost).unwrap_or_else(|_| reported.clone());
        }
        if let Some(budget) = &self.budget {
            budget.refund(&refund, &Cost::default());
            budget.stage(tx);
            self.record.budget_limit = Some(budget.limit.clone());
            self.record.budget_spent = Some(budget.spent());
        }
    }

    /// Completes the record, but for its place on the chain, and the response, but for its record.
    fn complete(&mut self, answerer: &Agent, revision: u64) {
        let Self { record, response, .. } = self;
        let addressed = self.target.as_deref().filter(|target| target.id() != answerer.id());
        record.owner_id.clone_from(&answerer.profile.owner);
        record.tenant_id = answerer.tenant_id;
        if record.setup_digest.is_none() {
            answerer.setup.write_to(record);
        }
        record.target_agent_id = addressed.map(Agent::id);
        record.action_id = (self.acts && is_success(response.status)).then(new_id);

        let Agent { profile, trust, standing, .. } = addressed.unwrap_or(answerer);
        let deprecation =
            (standing.status == Status::Deprecated).then(|| match standing.successor {
                Some(successor) => format!("deprecated; successor={successor}"),
                None => "deprecated".to_owned(),
            });
        let headers = [
            (header::SERVER_ID, Some(HeaderValue::escaped(&record.server_id))),
            (header::RESPONSE_ID, Some(HeaderValue::escaped(&record.response_id))),
            (header::ACTION_ID, record.action_id.as_ref().map(HeaderValue::escaped)),
            (header::METHODS_VERSION, Some(HeaderValue::escaped("1.0"))),
            (header::API_VERSION, Some(HeaderValue::escaped(revision))),
            (header::OWNER_ID, Some(HeaderValue::escaped(&profile.owner_id))),
            (header::TRUST_TIER, Some(HeaderValue::escaped(u8::from(trust.trust_tier)))),
            (header::VERIFICATION_PATH, Some(HeaderValue::escaped(trust.verification_path))),
            (
                header::TRUST_WARNING,
                trust
                    .trust_warning
                    .as_ref()
                    .filter(|_| trust.trust_tier == agtp_model::Tier::Asserted)
                    .map(HeaderValue::escaped),
            ),
            (header::AGENT_WARNING, deprecation.map(HeaderValue::escaped)),
        ];
        for (name, value) in headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .chain(std::mem::take(&mut self.answer.headers))
        {
            response.headers.set(name, value);
        }
    }

    fn refusal(&self, failure: &Failure) -> Reply {
        if matches!(failure.status, 262 | 401 | 403 | 408 | 455..=458 | 462 | 551) {
            let Record { caller_agent_id: caller, method, path, .. } = &self.record;
            tracing::warn!(status = failure.status, reason = %failure.reason, caller = caller.map(tracing::field::display), method, path, "refused");
        }
        Reply::document(&json!(failure), Document::Plain, self.format)
            .status(failure.status)
            .with_header(header::RETRY_AFTER, failure.details.get("retry_after"))
            .with_header(header::LOCATION, failure.details.get("location").and_then(Value::as_str))
    }

    fn wrap(&self, status: u16, result: Value) -> Value {
        if !self.is_enveloped {
            return result;
        }
        let Record { task_id, server_id, agent_id, response_id, .. } = &self.record;
        let mut envelope = json!({
            "status": status,
            "task_id": task_id,
            "attribution": {"server_id": server_id, "agent_id": agent_id, "response_id": response_id},
        });
        envelope["result"] = result;
        envelope
    }
}

fn addressee<'a>(agent: &'a Agent, record: &Record) -> Addressee<'a> {
    let endpoint = || {
        let path = agtp_model::Path::parse(record.path.as_deref()?).ok()?;
        let below = match path.segments() {
            [first, _, below @ ..] if first == "agents" => below,
            whole => whole,
        };
        Some(agent.kind.as_ref()?.router().find(record.method.as_deref()?, below)?.to.route_name())
    };
    Addressee {
        agent_id: agent.id(),
        name: &agent.profile.name,
        tenant_id: agent.tenant_id,
        endpoint: record.action.clone().or_else(endpoint),
    }
}
