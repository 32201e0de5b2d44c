//! The end of an exchange: its outcome becomes a body, headers and the rest of its record.

use std::borrow::Cow;

use agtp_model::{Cost, Failure, SideEffects, Status};
use agtp_wire::{
    HeaderValue, Response,
    body::Document,
    header, is_success,
    signed::{Record, StreamHash},
};
use serde_json::{Value, json};
use uuid::Uuid;

use super::Exchange;
use crate::{
    change::Change,
    directory::Agent,
    host::Host,
    pipeline::{Charge, Reply, reply::Body},
};

impl Exchange {
    /// Writes the response's body. It may be called again, until the exchange is sealed.
    pub(crate) fn answer(&mut self, host: &Host, outcome: Result<Reply, Failure>) {
        let done = self.links.as_ref().map(|links| links.close()).unwrap_or_default();
        if self.links.is_some() {
            self.record.prior_actions = done.prior_actions();
        }
        self.reported.clone_from(&done.cost);
        let outcome = done.overspent.clone().map_or(outcome, Err);
        let outcome = outcome.map_err(|failure| {
            let mut failure = self.name_the_limit(host, done.explain(failure));
            if let Some(claim) = &self.ties.claim {
                failure.side_effects = failure.side_effects.and(claim.earlier_effects);
            }
            failure
        });
        (self.side_effects, self.reason) = match &outcome {
            Ok(Reply { side_effects: Some(stated), .. }) => (*stated, Cow::default()),
            Ok(_) if self.acts => (SideEffects::Committed, Cow::default()),
            Ok(_) => (done.side_effects(), Cow::default()),
            Err(failure) => (failure.side_effects, failure.reason.clone()),
        };
        let chunks: &StreamHash = &done.chunks;
        let Reply { status, body, mut headers, side_effects: stated_effects } =
            outcome.unwrap_or_else(|failure| self.describe(&failure));
        let (bytes, media_type) = match body {
            Body::Encoded(bytes, media_type) => (bytes, media_type),
            Body::Result(value) => (
                self.format.encode(&self.wrap(host, status, value)).into(),
                self.format.media_type(Document::Plain).into(),
            ),
        };
        self.charge = Charge::default();
        if let Err(mut no_room) =
            host.budget.pool(self.is_proven).grow(&mut self.charge, bytes.len())
        {
            // A turn's writes go with its reply, but a run's or a task's steps stand.
            if stated_effects.is_some() || self.ties.conclusion.is_some() {
                no_room.side_effects = self.side_effects;
            }
            return self.answer(host, Err(no_room));
        }
        headers.push((header::CONTENT_TYPE, HeaderValue::escaped(media_type)));
        (self.record.status, self.record.result_hash) = (status, Some(chunks.result_hash(&bytes)));
        self.record.chunks = chunks.count();
        (self.response.status, self.response.body, self.answer_headers) = (status, bytes, headers);
    }

    /// A run or a task that a limit of the request has stopped ends with that limit's status.
    fn name_the_limit(&self, host: &Host, mut failure: Failure) -> Failure {
        if failure.status == 550 || failure.reason == agtp_recipes::run::FAILED {
            failure.status =
                match failure.details.get("cause").and_then(|cause| cause["status"].as_u64()) {
                    Some(456 | 462) => 456,
                    Some(457) => 457,
                    _ if self.check_ttl(host).is_err() => 408,
                    _ => failure.status,
                };
        }
        failure
    }

    /// Only a success pays its price. What a handler has reported is spent either way.
    pub(crate) fn settle_cost(&mut self, change: &mut Change<'_>) {
        let refund = if self.has_succeeded() {
            Cost::default()
        } else {
            std::mem::take(&mut self.record.cost)
        };
        if !self.reported.is_empty() {
            self.record.cost =
                self.reported.plus(&self.record.cost).unwrap_or_else(|_| self.reported.clone());
        }
        if let Some(purse) = &self.inherited.purse {
            purse.refund(&refund, &Cost::default());
            purse.stage(change);
            (self.record.budget_limit, self.record.budget_spent) =
                (Some(purse.limit.clone()), Some(purse.spent()));
        }
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        is_success(self.response.status)
    }

    /// Whether its work was done before its seal, as a run's or a change of status is.
    pub(crate) fn has_acted_already(&self) -> bool {
        self.ties.conclusion.is_some()
            || (self.side_effects != SideEffects::None && self.record.repeat_of.is_none())
    }

    /// Completes the record, but for its place on the chain, and the response, but for its record.
    pub(crate) fn finish(self, answerer: &Agent, revision: u64) -> (Record, Response, Charge) {
        let Self { mut record, mut response, .. } = self;
        let addressed = self.target.as_deref().filter(|target| target.id() != answerer.id());
        record.owner_id.clone_from(&answerer.profile.owner);
        record.target_agent_id = addressed.map(Agent::id);
        record.action_id =
            (self.acts && is_success(response.status)).then(|| Uuid::now_v7().to_string());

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
            .chain(self.answer_headers)
        {
            response.headers.set(name, value);
        }
        (record, response, self.charge)
    }

    fn describe(&self, failure: &Failure) -> Reply {
        if matches!(failure.status, 262 | 401 | 403 | 408 | 455..=458 | 462 | 551) {
            let Record { caller_agent_id: caller, method, path, .. } = &self.record;
            tracing::warn!(status = failure.status, reason = %failure.reason, caller = caller.map(tracing::field::display), method, path, "refused");
        }
        Reply::document(&json!(failure), Document::Plain, self.format)
            .status(failure.status)
            .with(header::RETRY_AFTER, failure.details.get("retry_after"))
            .with(header::LOCATION, failure.details.get("location").and_then(Value::as_str))
    }

    fn wrap(&self, host: &Host, status: u16, result: Value) -> Value {
        if !self.is_enveloped {
            return result;
        }
        let mut envelope = json!({
            "status": status,
            "task_id": self.record.task_id,
            "attribution": {"server_id": host.server_id, "agent_id": self.record.agent_id, "response_id": self.record.response_id},
        });
        envelope["result"] = result;
        envelope
    }
}
