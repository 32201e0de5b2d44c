//! A request that the host makes itself: for a turn, a step, a task, a reminder or a notification.

use std::time::Instant;

use agtp_model::{AgentId, Digest, Failure, Proof, ScopeSet};
use agtp_wire::{
    HeaderValue, HostPort, Request, header,
    signed::{ReminderNote, StepNote},
};

use super::{idempotency_key::IdempotencyKey, inherited::Inherited, seal_part::SealPart};
use crate::{directory::View, files::Limits, setup::NestedRecipes};

/// Who such a request is from, and what it inherits. No caller outside the host can make one.
pub struct InternalCall {
    /// The agent that it is from.
    pub caller: AgentId,
    /// How that agent was proven.
    pub proof: Proof,
    /// Stands in for the caller's grant, when another agent acts for it.
    pub ceiling: Option<ScopeSet>,
    /// The agents that act for it.
    pub via: Vec<AgentId>,
    /// The agents whose turns wait for this request, outermost first.
    pub waiting: Vec<AgentId>,
    /// The response that it helps to make.
    pub parent_response_id: Option<String>,
    /// When its caller stops waiting.
    pub deadline: Option<Instant>,
    /// The `Delegation-Chain` that it comes under.
    pub chain: Option<String>,
    /// The task that it is part of.
    pub task_id: Option<String>,
    /// Makes it happen once. No caller can name such a key.
    pub key: Option<IdempotencyKey>,
    /// Set if an agent is calling itself.
    pub trigger: Option<Trigger>,
    /// Moves the reminder or the notification on, in the seal of its turn.
    pub seal_part: Option<Box<dyn SealPart>>,
    /// Set if it is a step of a run.
    pub step: Option<StepOf>,
    /// The other host that it is for. The dispatcher takes that from a URI.
    pub peer: Option<HostPort>,
    /// Its budget, zone and trace.
    pub inherited: Inherited,
}

/// What made an agent call itself.
pub enum Trigger {
    /// One of its reminders fell due.
    Reminder(ReminderNote),
    /// It has a notification.
    Notification {
        /// The notification.
        id: String,
        /// Whether it goes ahead of the turns that are waiting.
        is_urgent: bool,
    },
}

/// What a step has from its run.
pub struct StepOf {
    /// Which step it is, for its record.
    pub note: StepNote,
    /// The agent whose endpoint its run serves.
    pub agent: AgentId,
    /// What kind of run makes it.
    pub maker: StepMaker,
    /// How many runs wait for its run.
    pub depth: usize,
    /// The recipes that its run began with. A nested run uses these, whatever the files say by now.
    pub pinned: NestedRecipes,
    /// The contract that its run is under.
    pub contract: Option<ContractNote>,
    /// Notified when it has to wait for a peer that is away, or for a run there.
    pub waits_for_peer: Option<std::sync::Arc<tokio::sync::Notify>>,
}

/// The kinds of run that make calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StepMaker {
    /// A recipe, whose steps its caller has chosen by calling it.
    Recipe,
    /// A durable handler.
    Handler,
    /// A request that has waited for its endpoint's approval, and is now made for real.
    Approval,
}

/// How a record names a negotiated contract.
#[derive(Clone)]
pub struct ContractNote {
    /// Its `synthesis_id`.
    pub id: String,
    /// The hash of its terms.
    pub hash: Option<Digest>,
    /// Whether it came from PROPOSE or from the gate.
    pub origin: Option<String>,
}

impl InternalCall {
    /// A call by an agent in its own name.
    pub fn itself(agent: AgentId) -> Self {
        Self {
            caller: agent,
            proof: Proof::Hosted,
            ceiling: None,
            via: Vec::new(),
            waiting: Vec::new(),
            parent_response_id: None,
            deadline: None,
            chain: None,
            task_id: None,
            key: None,
            trigger: None,
            seal_part: None,
            step: None,
            peer: None,
            inherited: Default::default(),
        }
    }

    /// The request as the caller would have sent it, within the limits of one that is sent.
    pub(crate) fn request(
        &self,
        limits: &Limits,
        view: &View<'_>,
        method: &str,
        target: &str,
        body: Vec<u8>,
        claim: Option<ScopeSet>,
    ) -> Result<Request, Failure> {
        if target.len() > limits.path_bytes.get() || body.len() > limits.body_bytes.get() {
            return Err(Failure::new(
                400,
                "invalid-call",
                "the call's path or body is over the host's limit; send less",
            ));
        }
        let mut request = Request::new(method, target)
            .map_err(|cause| Failure::new(400, "invalid-call", cause))?;
        let claim = match claim.or_else(|| self.ceiling.clone()) {
            Some(claim) => claim,
            None => view.known(self.caller)?.profile.grant.clone(),
        };
        request.headers.set(header::AGENT_ID, HeaderValue::escaped(self.caller));
        request.headers.set(header::AUTHORITY_SCOPE, HeaderValue::escaped(claim));
        for (name, value) in
            [(header::DELEGATION_CHAIN, &self.chain), (header::TASK_ID, &self.task_id)]
        {
            if let Some(value) = value {
                request.headers.set(
                    name,
                    HeaderValue::new(value).unwrap_or_else(|_| HeaderValue::escaped(value)),
                );
            }
        }
        request.body = body.into();
        Ok(request)
    }
}
