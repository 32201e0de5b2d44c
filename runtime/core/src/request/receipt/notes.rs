//! All that a stage or a feature can write to a receipt.

use std::sync::Arc;

use agtp_agent::hosting::Binding;
use agtp_model::{AgentId, Cost, Digest, ScopeSet, SideEffects};
use agtp_wire::{
    HeaderValue,
    signed::{Delegation, KeptSignature, PriorAction, Record, SessionEnd},
};

use super::{Receipt, turn_report::TurnReport};
use crate::{
    directory::Agent,
    node::Reservation,
    request::{
        budget::Budget,
        caller::Caller,
        granted::{RequestIds, RequestLine, TimeLimit},
        internal_call::ContractNote,
    },
    setup::SetupDigests,
};

impl Receipt {
    /// Adds a header that stands whatever the answer is, if there is a value for it.
    pub fn set_header(&mut self, name: &'static str, value: Option<String>) {
        if let Some(value) = value {
            self.response.headers.set(name, HeaderValue::escaped(value));
        }
    }

    /// Says whether a success has changed anything. One that has gets an `Action-ID`.
    pub fn set_acts(&mut self, acts: bool) {
        self.acts = acts;
    }

    /// Who sent the request, and how that was proven.
    pub fn note_caller(&mut self, caller: &Caller) {
        self.record.caller_agent_id = caller.named;
        self.record.caller_proof = Some(caller.proof);
        self.record.caller_owner_id =
            caller.agent.as_ref().map(|agent| agent.profile.owner.clone());
        self.record.caller_tenant_id = caller.agent.as_ref().and_then(|agent| agent.tenant_id);
        self.is_proven = caller.is_proven;
        self.caller.clone_from(&caller.key);
    }

    /// The caller's signature, which has been verified.
    pub fn note_signature(&mut self, signature: KeptSignature) {
        self.record.request_signature = Some(signature);
    }

    /// For how long its bodies are kept.
    pub fn note_kept_bodies(&mut self, seconds: u64) {
        self.record.bodies_kept_seconds = Some(seconds);
    }

    /// The delegation that it runs under, which has been verified.
    pub fn note_delegation(&mut self, chain: &Delegation) {
        self.record.delegation_agent_ids = chain.members().collect();
    }

    /// The code and configuration that answer it.
    pub fn note_setup(&mut self, setup: SetupDigests) {
        setup.write_to(&mut self.record);
    }

    /// The key of a registrar or a listed auditor, which names no agent.
    pub fn note_caller_key(&mut self, fingerprint: Digest) {
        self.record.caller_key = Some(fingerprint);
    }

    /// After a success, its connection carries this in place of further requests.
    pub fn hand_connection_to(&mut self, tunnel: crate::setup::tenants::Tunnel) {
        self.tunnel = Some(tunnel);
    }

    /// The Agent Certificate that the connection has.
    pub fn note_certificate(&mut self, fingerprint: Digest) {
        self.record.caller_certificate = Some(fingerprint);
    }

    /// The principal that an OAuth token has proven.
    pub fn note_principal(&mut self, principal: &str) {
        self.record.principal_id = Some(principal.to_owned());
        if let Some(caller) = &mut self.caller {
            caller.principal = Some(principal.to_owned());
        }
    }

    /// The principal that a purchase names with no proof.
    pub fn note_stated_principal(&mut self, principal: &str) {
        self.record.stated_principal_id = Some(principal.to_owned());
    }

    /// The zone that the request is held to.
    pub fn note_zone(&mut self, zone: Option<&str>) {
        self.record.zone_id = zone.map(String::from);
    }

    /// The budget that the request's cost is settled with.
    pub fn note_budget(&mut self, budget: Option<&Arc<Budget>>) {
        self.budget = budget.cloned();
    }

    /// When the request must have ended.
    pub fn note_time_limit(&mut self, time_limit: TimeLimit) {
        self.time_limit = time_limit;
    }

    /// The scope that the request claims, or has been narrowed to.
    pub fn note_scope(&mut self, scope: &ScopeSet) {
        self.record.scope = Some(scope.clone());
    }

    /// The ids that the body has added to.
    pub fn note_ids(&mut self, ids: &RequestIds) {
        self.record.session_id.clone_from(&ids.session_id);
        self.record.task_id.clone_from(&ids.task_id);
        self.is_enveloped = ids.is_enveloped;
    }

    /// The session that the request turns out to be about.
    pub fn note_session(&mut self, session_id: &str) {
        self.record.session_id = Some(session_id.to_owned());
    }

    /// The session that the request opens. The record is not part of that session's root.
    pub fn note_new_session(&mut self, session_id: &str) {
        self.note_session(session_id);
        self.opens_session = true;
    }

    /// That the request ends its session.
    pub fn note_session_end(&mut self, end: SessionEnd) {
        self.record.session_end = Some(end);
    }

    /// The task that the request turns out to belong to.
    pub fn note_task(&mut self, task_id: &str) {
        self.record.task_id = Some(task_id.to_owned());
    }

    /// What the method policy has made of the request. What was sent is kept beside it.
    pub fn note_routed_as(&mut self, line: &RequestLine) {
        let Record { method, path, requested_method, requested_path, .. } = &mut self.record;
        for (current, requested, routed) in
            [(method, requested_method, &line.verb), (path, requested_path, &line.path)]
        {
            if current.as_ref() != Some(routed) {
                let sent = current.replace(routed.clone());
                *requested = requested.take().or(sent);
            }
        }
    }

    /// The agent that the request is for.
    pub fn note_target(&mut self, target: Option<&Arc<Agent>>) {
        self.target = target.cloned();
    }

    /// The agent on whose chain the record goes.
    pub fn note_answerer(&mut self, agent: AgentId) {
        self.record.agent_id = agent;
    }

    /// The endpoint that EXECUTE has led to.
    pub fn note_action(&mut self, binding: &Binding) {
        self.record.action = Some(binding.route_name());
    }

    /// The negotiated contract that the request runs under.
    pub fn note_contract(&mut self, contract: &ContractNote) {
        self.record.synthesis_id = Some(contract.id.clone());
        self.record.contract_hash = contract.hash;
        self.record.negotiation_origin.clone_from(&contract.origin);
    }

    /// The merchant of a purchase, and the hash of its Identity Document.
    pub fn note_merchant(&mut self, merchant: AgentId, document: Digest) {
        self.record.merchant_id = Some(merchant);
        self.record.merchant_fingerprint = Some(format!("sha256:{document}"));
    }

    /// The endpoint's price. A failure gets it back.
    pub fn note_price(&mut self, price: &Cost) {
        self.record.cost.clone_from(price);
    }

    /// The `jti` of each token that the request has used up.
    pub fn note_tokens(
        &mut self,
        governance_token: Option<String>,
        intent_assertion: Option<String>,
    ) {
        self.record.governance_token_jti = governance_token;
        self.record.intent_assertion_jti = intent_assertion;
    }

    /// That the answer is the one which an earlier request with the same key got.
    pub fn note_repeat(&mut self, first: PriorAction) {
        self.record.repeat_of = Some(first.audit_id);
        self.record.prior_actions = vec![first];
    }

    /// What earlier tries with the same key did. A failure reports those too.
    pub fn note_earlier_effects(&mut self, effects: SideEffects) {
        self.earlier_effects = effects;
    }

    /// The records that this one builds on.
    pub fn note_prior_actions(&mut self, records: Vec<PriorAction>) {
        self.record.prior_actions = records;
    }

    /// The run that the request has begun, or acted on.
    pub fn note_run(&mut self, run_id: &str) {
        self.record.run_id = Some(run_id.to_owned());
    }

    /// That this is the last record of a durable handler's run, after so many step records.
    pub fn note_run_end(&mut self, records: u64) {
        self.record.run_records = Some(records);
        self.ignores_memory = true;
    }

    /// The chunks that were streamed ahead of the response.
    pub fn note_chunks(&mut self, chunks: agtp_wire::signed::StreamHash) {
        self.turn.chunks = chunks;
    }

    /// What a run's handler has reported that it spent.
    pub fn note_cost(&mut self, cost: Cost) {
        self.turn.cost = cost;
    }

    /// Gives back the memory of the parsed input, once that has been stored.
    pub fn release_input(&mut self) {
        self.input_reservation = Reservation::default();
    }

    /// That its work is done and stays done, so the seal checks nothing again.
    pub fn note_work_stands(&mut self) {
        self.work_stands = true;
    }

    /// What the request's turn has done beyond its own state.
    pub fn note_turn(&mut self, report: TurnReport) {
        self.record.prior_actions = report.calls.iter().map(|call| call.record.clone()).collect();
        let warning = report.drift.as_ref().map(|drift| format!("schema-drift; {drift:.300}"));
        self.set_header(agtp_wire::header::OUTPUT_WARNING, warning);
        for (name, value) in &report.upstream_headers {
            let path = self.record.path.as_deref().unwrap_or_default();
            let value = HeaderValue::escaped(value.replace("<?", &format!("<{path}?")));
            // HTTP's header names are AGTP's too, so none is refused.
            let _ = self.response.headers.append(name, &value);
        }
        self.turn = report;
    }

    /// The handler's log, if it has one. Its lines are written once this has an Audit-ID.
    pub fn note_log(&mut self, log: Option<&Arc<crate::request::HandlerLog>>) {
        self.log = log.cloned();
    }

    /// Keeps the memory of the parsed input reserved until the seal.
    pub(crate) fn hold_input(&mut self, reservation: Reservation) {
        self.input_reservation = reservation;
    }
}
