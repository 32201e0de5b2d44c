//! Reads the headers that any request may have: its ids, TTL, zone, budget and claimed scope.

use std::time::Duration;

use agtp_core::{
    failures::check_length,
    request::{Incoming, Inherited, Receipt, RequestIds, TimeLimit},
};
use agtp_model::{AgentId, Failure, ScopeSet};
use agtp_wire::header;

use super::{Pipeline, identify::Sender};

/// The claimed scope is copied into the record, so its length is limited.
const CLAIM_BYTES_MAX: usize = 4096;

/// Headers that are well formed.
pub(super) struct Headers {
    /// The scope that `Authority-Scope` claims.
    pub(super) claim: Option<ScopeSet>,
    pub(super) ids: RequestIds,
    pub(super) inherited: Inherited,
    pub(super) time_limit: TimeLimit,
}

impl Pipeline {
    /// Refuses headers that are malformed or too long.
    pub(super) fn read_headers(
        &self,
        incoming: &Incoming<'_>,
        sender: &Sender,
        traceparent: Option<String>,
        receipt: &mut Receipt,
    ) -> Result<Headers, Failure> {
        if let (Some(text), None) = (incoming.header(header::AGENT_ID), sender.caller.named) {
            text.parse::<AgentId>()
                .map_err(|cause| Failure::new(400, "invalid-canonical-id", cause))?;
        }
        for name in
            [header::REQUEST_ID, header::SESSION_ID, header::TASK_ID, header::IDEMPOTENCY_KEY]
        {
            check_length(name, incoming.header(name), self.node.limits().id_bytes.get())?;
        }
        let ids = RequestIds {
            session_id: incoming.header(header::SESSION_ID).map(String::from),
            task_id: incoming.header(header::TASK_ID).map(String::from),
            idempotency_key: incoming
                .header(header::IDEMPOTENCY_KEY)
                .filter(|key| !key.is_empty())
                .map(String::from),
            is_enveloped: false,
        };
        let time_limit = self.read_time_limit(incoming)?;
        receipt.note_time_limit(time_limit);

        let mut inherited = match incoming.source.internal() {
            Some(call) => call.inherited.clone(),
            None => Inherited {
                principal: incoming.source.principal().map(String::from),
                home_of_stranger: (sender.caller.agent.as_ref())
                    .and_then(|agent| Some(agent.home_of_stranger()?.host.to_string())),
                ..Inherited::default()
            },
        };
        inherited.traceparent = traceparent;
        inherited.read(&self.node, incoming.request)?;
        receipt.note_zone(inherited.zone.as_deref());
        receipt.note_budget(inherited.budget.as_ref());

        let claim = incoming.header(header::AUTHORITY_SCOPE);
        check_length(header::AUTHORITY_SCOPE, claim, CLAIM_BYTES_MAX)?;
        let claim = claim
            .map(str::parse)
            .transpose()
            .map_err(|cause| Failure::new(400, "invalid-scope", cause))?;
        claim.iter().for_each(|claim| receipt.note_scope(claim));
        Ok(Headers { claim, ids, inherited, time_limit })
    }

    fn read_time_limit(&self, incoming: &Incoming<'_>) -> Result<TimeLimit, Failure> {
        let Some(ttl) = incoming.header(header::TTL) else {
            let inherited = incoming.source.internal().and_then(|call| call.deadline);
            return Ok(inherited.map_or(TimeLimit::None, TimeLimit::Inherited));
        };
        let millis: u32 = ttl.parse().map_err(|_| {
            Failure::new(400, "invalid-ttl", "TTL is not a time; give whole milliseconds")
        })?;
        Ok(TimeLimit::Ttl(self.node.clock().instant() + Duration::from_millis(millis.into())))
    }
}
