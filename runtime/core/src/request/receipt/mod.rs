//! A request's record and response, filled in as the pipeline learns about it.
//!
//! Stages and features only write to a receipt. What they decide, they decide from the request.

mod answer;
mod notes;
mod turn_report;

use std::sync::Arc;

use agtp_model::{AgentId, Digest, Failure, Proof, SideEffects};
use agtp_wire::{
    HeaderValue, Response,
    body::Format,
    header,
    signed::{Record, StepNote},
};
use bytes::Bytes;

pub use self::{
    answer::Sealed,
    turn_report::{EndedCall, TurnReport},
};
use super::{
    budget::Budget,
    caller::CallerKey,
    granted::{Incoming, TimeLimit},
    internal_call::{InternalCall, Trigger},
    source::Source,
    trace::begin_span,
};
use crate::{
    directory::Agent,
    node::{Node, Reservation},
    setup::tenants::Tunnel,
};

/// The record and the response of a request that has not been sealed yet.
pub struct Receipt {
    record: Record,
    response: Response,
    /// How the caller wants the body written.
    format: Format,
    is_enveloped: bool,
    /// Which pool of memory the body takes from.
    is_proven: bool,
    /// Whether a success changes state.
    acts: bool,
    /// Whether its work stands whatever the seal finds, as a run's does.
    work_stands: bool,
    /// Whether it is answered even if the memory for large messages has run out. A run cannot try
    /// again, and it has the answer in memory already.
    ignores_memory: bool,
    /// Whether it records a step of a durable handler, and so answers no request.
    is_a_step_record: bool,
    /// What earlier tries with the same idempotency key did before they failed.
    earlier_effects: SideEffects,
    time_limit: TimeLimit,
    caller: Option<CallerKey>,
    opens_session: bool,
    target: Option<Arc<Agent>>,
    budget: Option<Arc<Budget>>,
    turn: TurnReport,
    log: Option<Arc<super::HandlerLog>>,
    span: tracing::Span,
    /// For the memory that the parsed input takes.
    input_reservation: Reservation,
    /// What its connection is to carry after a success.
    tunnel: Option<Tunnel>,
    answer: CurrentAnswer,
}

/// What goes with the response's body. A later answer replaces all of it.
#[derive(Default)]
struct CurrentAnswer {
    headers: Vec<(&'static str, HeaderValue)>,
    reservation: Reservation,
    side_effects: SideEffects,
    /// Without its explanation and details.
    failure: Option<Failure>,
}

impl Receipt {
    /// For bytes that never became a request. It goes on the chain of the host's own agent.
    pub fn unread(node: &Node, host_id: AgentId, response_id: String) -> Self {
        let mut record = Record::default();
        record.response_id = response_id;
        record.agent_id = host_id;
        node.server_id().clone_into(&mut record.server_id);
        record.caller_proof = Some(Proof::Anonymous);
        Self::with_record(record)
    }

    /// Notes all that even a refused request must have echoed and recorded. Returns the
    /// `traceparent` for the work below it too.
    pub fn begin(node: &Node, host_id: AgentId, incoming: &Incoming<'_>) -> (Self, Option<String>) {
        let Incoming { request, source, .. } = *incoming;
        let mut this = Self::unread(node, host_id, incoming.response_id.clone());
        this.format = incoming.format;
        match source {
            Source::Internal(call) => this.note_internal_call(call),
            Source::Gateway(client) => {
                this.record.principal_id.clone_from(&client.principal);
                this.record.requested_method =
                    Some(client.http_method.clone()).filter(|http| http != request.method());
            }
            Source::Remote { .. } => {}
        }
        let mut echo = |name| {
            let value = request
                .headers
                .value(name)
                .filter(|value| value.len() <= node.limits().id_bytes.get())?;
            this.response.headers.set(name, value.clone());
            Some(value.to_string())
        };
        echo(header::AGENT_ID);
        this.record.request_id = echo(header::REQUEST_ID).unwrap_or_default();
        this.record.session_id = echo(header::SESSION_ID);
        this.record.task_id = echo(header::TASK_ID);
        this.record.method = Some(request.method().to_owned());
        this.record.path = Some(request.path().to_owned());
        this.record.request_hash = Some(request.hash());
        this.record.delegation_sequence_digest =
            incoming.header(header::DELEGATION_CHAIN).map(Digest::of);

        let inherited = source.internal().and_then(|call| call.inherited.traceparent.as_deref());
        let parent = inherited.or(incoming.header(header::TRACEPARENT));
        let (span, traceparent) = begin_span(request.method(), parent, source.internal().is_none());
        this.span = span;
        (this, traceparent)
    }

    /// The record so far, for a run to store.
    pub fn draft(&self) -> Record {
        self.record.clone()
    }

    /// Goes on from a [`draft`](Self::draft), for a run whose request has gone.
    pub fn from_draft(mut record: Record, is_enveloped: bool, is_proven: bool) -> Self {
        // Its caller never sees this response, so it is no part of a session's root.
        record.session_id = None;
        Self { is_enveloped, is_proven, ..Self::with_record(record) }
    }

    /// A step record of a durable handler's run, from the [`draft`](Self::draft) of that run's request.
    pub fn for_step(draft: &Record, step: StepNote, span: Option<super::StepSpan>) -> Self {
        let mut record = draft.clone();
        record.parent_response_id =
            Some(std::mem::replace(&mut record.response_id, crate::ids::new_id()));
        record.step = Some(step);
        // These belong to the request, and its own record has them.
        record.bodies_kept_seconds = None;
        record.cost = Default::default();
        record.governance_token_jti = None;
        record.intent_assertion_jti = None;
        record.request_signature = None;
        record.session_id = None;
        let span = span.map_or_else(tracing::Span::none, |step| step.span);
        Self {
            span,
            ignores_memory: true,
            is_a_step_record: true,
            is_proven: true,
            ..Self::with_record(record)
        }
    }

    fn with_record(record: Record) -> Self {
        Self {
            record,
            response: Response::new(500, Bytes::new()),
            format: Format::Json,
            is_enveloped: false,
            is_proven: false,
            acts: false,
            work_stands: false,
            ignores_memory: false,
            is_a_step_record: false,
            earlier_effects: SideEffects::None,
            time_limit: TimeLimit::None,
            caller: None,
            opens_session: false,
            target: None,
            budget: None,
            turn: TurnReport::default(),
            log: None,
            span: tracing::Span::none(),
            tunnel: None,
            input_reservation: Reservation::default(),
            answer: CurrentAnswer::default(),
        }
    }

    fn note_internal_call(&mut self, call: &InternalCall) {
        if let Some(step) = &call.step {
            self.record.step = Some(step.note.clone());
            step.contract.iter().for_each(|contract| self.note_contract(contract));
        }
        match &call.trigger {
            Some(Trigger::Reminder(note)) => self.record.reminder = Some(note.clone()),
            Some(Trigger::Notification { id, .. }) => {
                self.record.notification_id = Some(id.clone())
            }
            None => {}
        }
        self.record.parent_response_id.clone_from(&call.parent_response_id);
        self.record.peer = call.peer.as_ref().map(ToString::to_string);
        self.record.via_agent_ids.clone_from(&call.via);
        self.record.principal_id.clone_from(&call.inherited.principal);
        self.record.originating_principal_id.clone_from(&call.inherited.originating_principal);
        self.budget.clone_from(&call.inherited.budget);
    }
}
