//! A request's response and record, filled in as the pipeline learns about it.

mod response;

use std::{borrow::Cow, sync::Arc};

use agtp_model::{Cost, Digest, Failure, Proof, ScopeSet, SideEffects};
use agtp_wire::{
    HeaderValue, Request, Response,
    body::{Envelope, Format},
    header,
    signed::{PriorAction, Record, ReminderNote},
};
use bytes::Bytes;
use uuid::Uuid;

use super::{Charge, Hosted, Peer, Reply, StepOf, Ties, TurnLinks, reply::Deed, unnamed};
use crate::{
    directory::Agent,
    governance::Inherited,
    host::Host,
    rows::{KeptReply, Owner, RunRow},
};

/// A claim is kept in the record, so it has a bound of its own.
const CLAIM_BYTES_MAX: usize = 4096;

pub(crate) struct Exchange {
    pub(crate) record: Record,
    /// How the caller wants the body written.
    pub(crate) format: Format,
    /// Whether the sender has proven an agent's key or a known registrar's.
    pub(crate) is_proven: bool,
    /// Whether a success changes state.
    pub(crate) acts: bool,
    /// Whether anything has changed, by this request or by the calls that it made.
    pub(crate) side_effects: SideEffects,
    /// The reason of its failure.
    pub(crate) reason: Cow<'static, str>,
    pub(crate) ties: Ties,
    pub(crate) inherited: Inherited,
    /// When it must have ended: by its `TTL`, or with the request that made it.
    pub(crate) deadline: Option<std::time::Instant>,
    pub(super) has_ttl: bool,
    pub(crate) span: tracing::Span,
    /// What its handler has reported, beside the price that is in the record.
    reported: Cost,
    /// What is left for the seal to do.
    pub(crate) deed: Option<Deed>,
    /// What its handler has done beyond its own state.
    pub(super) links: Option<Arc<TurnLinks>>,
    /// For the memory that its parsed input takes.
    pub(super) input_charge: Charge,
    pub(crate) is_enveloped: bool,
    target: Option<Arc<Agent>>,
    response: Response,
    /// The headers that belong to the current answer, which a later one may replace.
    answer_headers: Vec<(&'static str, HeaderValue)>,
    charge: Charge,
}

impl Exchange {
    pub(super) fn unread(host: &Host) -> Box<Self> {
        let mut record = Record::default();
        record.response_id = Uuid::now_v7().to_string();
        record.agent_id = host.agent_id;
        record.server_id.clone_from(&host.server_id);
        record.caller_proof = Some(Proof::Anonymous);
        Box::new(Self {
            record,
            format: Format::Json,
            is_proven: false,
            acts: false,
            side_effects: SideEffects::None,
            reason: Cow::default(),
            ties: Ties::default(),
            inherited: Inherited::default(),
            deadline: None,
            has_ttl: false,
            span: tracing::Span::none(),
            reported: Cost::default(),
            deed: None,
            links: None,
            input_charge: Charge::default(),
            is_enveloped: false,
            target: None,
            response: Response::new(500, Bytes::new()),
            answer_headers: Vec::new(),
            charge: Charge::default(),
        })
    }

    /// The exchange of a run whose own was lost, or has been answered with 202.
    pub(crate) fn of_run(host: &Host, run: &RunRow) -> Box<Self> {
        let mut this = Self::unread(host);
        (this.record, this.is_enveloped) = (run.record.clone(), run.is_enveloped);
        (this.acts, this.is_proven) = (run.acts, run.owner.is_proven);
        // Its caller never sees this response, so it is no part of a session's root.
        this.record.session_id = None;
        if run.has_waited {
            this.record.cost = Cost::default();
        }
        this
    }

    /// Whether it takes back a step, and so goes through even for agents that are out of service.
    pub(crate) fn is_undo(&self) -> bool {
        self.record.step.as_ref().is_some_and(|step| step.undo)
    }

    /// Notes all that even a refused request must have echoed and recorded.
    pub(super) fn begin(host: &Host, peer: &Peer, request: &Request) -> Box<Self> {
        let mut this = Self::unread(host);
        if let Peer::Hosted(hosted) = peer {
            let Hosted { parent_response_id, via, reminder, delivery, step, .. } = &**hosted;
            if let Some(StepOf { note, run }) = step {
                let record = &mut this.record;
                (record.step, record.synthesis_id) =
                    (Some(note.clone()), run.record.synthesis_id.clone());
                (record.contract_hash, record.negotiation_origin) =
                    (run.record.contract_hash, run.record.negotiation_origin.clone());
            }
            (this.record.parent_response_id, this.record.via_agent_ids) =
                (parent_response_id.clone(), via.clone());
            this.record.reminder =
                reminder.as_ref().map(|due| ReminderNote::new(due.name.clone(), due.missed));
            this.record.notification_id = delivery.as_ref().map(|delivery| delivery.id.clone());
            (this.ties.reminder, this.ties.delivery) = (reminder.clone(), delivery.clone());
            (this.inherited, this.deadline) = (hosted.inherited.clone(), hosted.deadline);
            this.record.principal_id.clone_from(&hosted.inherited.principal);
        }
        if let Peer::Gateway(gateway) = peer {
            (this.inherited.principal, this.record.principal_id) =
                (gateway.principal.clone(), gateway.principal.clone());
            this.record.requested_method =
                Some(gateway.http_method.clone()).filter(|http| http != request.method());
        }
        let parent =
            this.inherited.traceparent.as_deref().or(request.headers.get(header::TRACEPARENT));
        (this.span, this.inherited.traceparent) =
            crate::trace::begin(request.method(), parent, peer.hosted().is_none());
        this.format = Format::accepted(request.headers.get(header::ACCEPT));
        let mut echo = |name| {
            let value = request
                .headers
                .value(name)
                .filter(|value| value.len() <= host.limits.id_bytes.get())?;
            this.response.headers.set(name, value.clone());
            Some(value.to_string())
        };
        let [_, request_id, session_id, task_id] =
            [header::AGENT_ID, header::REQUEST_ID, header::SESSION_ID, header::TASK_ID]
                .map(&mut echo);
        let record = &mut this.record;
        (record.request_id, record.session_id, record.task_id) =
            (request_id.unwrap_or_default(), session_id, task_id);
        (record.method, record.path) =
            (Some(request.method().to_owned()), Some(request.path().to_owned()));
        record.request_hash = Some(request.hash());
        record.delegation_sequence_digest =
            request.headers.get(header::DELEGATION_CHAIN).map(Digest::of);
        this
    }

    /// Refuses headers that are malformed or too long, and returns the claimed scope.
    pub(super) fn read_headers(
        &mut self,
        host: &Host,
        request: &Request,
    ) -> Result<Option<ScopeSet>, Failure> {
        if let (Some(text), None) =
            (request.headers.get(header::AGENT_ID), self.record.caller_agent_id)
        {
            text.parse::<agtp_model::AgentId>()
                .map_err(|cause| Failure::new(400, "invalid-canonical-id", cause))?;
        }
        for name in
            [header::REQUEST_ID, header::SESSION_ID, header::TASK_ID, header::IDEMPOTENCY_KEY]
        {
            check_length(name, request.headers.get(name), host.limits.id_bytes.get())?;
        }
        self.ties.stated_key = request
            .headers
            .get(header::IDEMPOTENCY_KEY)
            .filter(|key| !key.is_empty())
            .map(String::from);
        self.read_ttl(host, request)?;
        self.inherited.read(host, request)?;
        self.record.zone_id.clone_from(&self.inherited.zone);
        let claim = request.headers.get(header::AUTHORITY_SCOPE);
        check_length(header::AUTHORITY_SCOPE, claim, CLAIM_BYTES_MAX)?;
        let claim = claim
            .map(str::parse)
            .transpose()
            .map_err(|cause| Failure::new(400, "invalid-scope", cause))?;
        self.record.scope.clone_from(&claim);
        Ok(claim)
    }

    /// Takes the ids of an envelope, unless headers gave them.
    pub(super) fn note_envelope(&mut self, host: &Host, envelope: Envelope) -> Result<(), Failure> {
        if envelope.method.is_some()
            && ![&self.record.method, &self.record.requested_method].contains(&&envelope.method)
        {
            return Err(Failure::new(
                400,
                "invalid-body",
                "the envelope's method is not the request's; make them the same",
            ));
        }
        let id_bytes = host.limits.id_bytes.get();
        check_length("task_id", envelope.task_id.as_deref(), id_bytes)?;
        check_length("session_id", envelope.session_id.as_deref(), id_bytes)?;
        self.record.task_id = self.record.task_id.take().or(envelope.task_id);
        self.record.session_id = self.record.session_id.take().or(envelope.session_id);
        self.is_enveloped = true;
        Ok(())
    }

    /// The fingerprint of a registrar that calls as itself. Beside an `Agent-ID` its key earns nothing.
    pub(crate) fn registrar(&self) -> Option<Digest> {
        self.record.caller_key.filter(|_| self.record.caller_agent_id.is_none())
    }

    /// Whether its caller is a client of the HTTP gateway, also where a step or an agent acts for that.
    pub(crate) fn is_over_http(&self) -> bool {
        self.record.caller_proof == Some(Proof::Gateway)
    }

    /// The principal of such a client, which has a mailbox of its own.
    pub(crate) fn http_principal(&self) -> Option<&str> {
        self.inherited.principal.as_deref().filter(|_| self.is_over_http())
    }

    /// Its caller, for a method that needs one.
    pub(crate) fn owner(&self) -> Result<Owner, Failure> {
        self.ties.owner.clone().ok_or_else(unnamed)
    }

    /// The session that a request is about: the one that it is in, or the one in a parameter.
    pub(crate) fn name_session(
        &mut self,
        host: &Host,
        given: Option<String>,
    ) -> Result<String, Failure> {
        check_length("session_id", given.as_deref(), host.limits.id_bytes.get())?;
        if given
            .as_ref()
            .zip(self.record.session_id.as_ref())
            .is_some_and(|(given, own)| given != own)
        {
            return Err(Failure::new(
                400,
                "conflicting-session",
                "session_id is not the request's Session-ID; name one session",
            ));
        }
        self.record.session_id = self.record.session_id.take().or(given);
        self.record.session_id.clone().ok_or_else(|| crate::floor::missing("session_id"))
    }

    /// The first reply again, under a record that names the first.
    pub(super) fn repeat(&mut self, kept: KeptReply) -> Reply {
        let (agent, audit_id) = kept.record;
        (self.record.repeat_of, self.record.prior_actions) =
            (Some(audit_id), vec![PriorAction::new(agent, audit_id)]);
        let issued = kept.session_id.filter(|_| self.record.session_id.is_none());
        Reply::kept(kept.body, kept.media_type)
            .status(kept.status)
            .did(kept.side_effects)
            .with(header::SESSION_ID, issued)
    }

    /// Notes what the method policy has made of the request, beside what was asked.
    pub(super) fn dispatch_as(&mut self, method: &str, path: &str) {
        let Record { method: verb, path: place, requested_method, requested_path, .. } =
            &mut self.record;
        for (now, requested, new) in
            [(verb, requested_method, method), (place, requested_path, path)]
        {
            if now.as_deref() != Some(new) {
                let before = now.replace(new.to_owned());
                *requested = requested.take().or(before);
            }
        }
    }

    /// Adds a header that stands whatever the answer is.
    pub(crate) fn warn(&mut self, name: &'static str, warning: Option<String>) {
        if let Some(warning) = warning {
            self.response.headers.set(name, HeaderValue::escaped(warning));
        }
    }

    /// Notes the agent that the request is for.
    pub(crate) fn aim_at(&mut self, target: Option<&Arc<Agent>>) {
        self.target = target.cloned();
    }
}

pub(super) fn check_length(
    name: &str,
    value: Option<&str>,
    bytes_max: usize,
) -> Result<(), Failure> {
    if value.is_some_and(|value| value.len() > bytes_max) {
        return Err(Failure::new(
            400,
            "value-too-long",
            format!("{name} is over {bytes_max} bytes; shorten it"),
        ));
    }
    Ok(())
}
