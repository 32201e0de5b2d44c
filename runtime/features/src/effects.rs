//! What a handler sends and changes: how it is checked, and how it is committed. Turns and runs
//! share this.

use std::sync::{Arc, OnceLock};

use agtp_agent::hosting::{Effects, LogLevel, Message, OutboundMessage};
use agtp_core::{
    directory::{Agent, Recipients},
    failures::invalid,
    node::Node,
    request::{CallerKey, HandlerLog, Inherited, InternalCall, ZoneLimits, check_own_call},
    shard::{Shard, Transaction},
};
use agtp_model::{Authority, Failure, Invalid, Proof, json};
use serde_json::Value;

use crate::{
    escalations::{self, EscalationOrigin},
    inbox,
    reminders::Reminders,
};

/// The most agents that one turn may notify. Its seal writes all their inboxes under one lock.
const RECIPIENTS_MAX: usize = 10_000;

/// The agent whose handler runs, and the request that it runs for.
pub struct HandlerRequest {
    /// The agent.
    pub agent: Arc<Agent>,
    /// The caller, and its scope.
    pub caller: Authority,
    /// Whose the request is.
    pub caller_key: CallerKey,
    /// The id of the response that the handler helps to make.
    pub response_id: String,
    /// The request's task.
    pub task_id: Option<String>,
    /// The request's delegation.
    pub chain: Option<String>,
    /// Its budget, zone and trace.
    pub inherited: Inherited,
    /// What the handler has logged, once it has.
    pub log: OnceLock<Arc<HandlerLog>>,
}

impl HandlerRequest {
    /// Adds to the handler's log.
    pub fn log(&self, shard: &Shard, run_id: Option<&str>, level: LogLevel, text: &str) {
        let new = || HandlerLog::new(&self.agent, &self.response_id, run_id);
        self.log.get_or_init(new).add(shard, level, text);
    }

    /// A call by the handler: as its agent, or on behalf of its caller.
    pub fn call(&self, on_behalf: bool) -> InternalCall {
        let id = self.agent.id();
        let mut call = InternalCall::itself(id);
        call.inherited = self.inherited.clone();
        if let Some(principal) = call.inherited.principal.take_if(|_| !on_behalf) {
            call.inherited.originating_principal = Some(principal);
        }
        call.inherited.directed_by.take_if(|_| !on_behalf);
        if on_behalf {
            call.caller = self.caller.id();
            call.proof = self.caller.proof();
            call.ceiling = Some(self.caller.scope().clone());
            call.via.clone_from(&self.caller_key.via);
            call.via.extend((self.caller_key.via.last() != Some(&id)).then_some(id));
            call.chain.clone_from(&self.chain);
        }
        call.parent_response_id = Some(self.response_id.clone());
        call.task_id.clone_from(&self.task_id);
        call
    }

    /// Refuses a reminder that the agent could not fire.
    pub fn check_reminder(
        &self,
        node: &Node,
        method: &str,
        path: &str,
        input: Value,
    ) -> Result<(), Invalid> {
        if path.len() + "/agents/".len() + 64 > node.limits().path_bytes.get() {
            return Err(Invalid::new("its path is over the host's limit; shorten it"));
        }
        let Agent { kind, profile, .. } = &*self.agent;
        check_own_call(kind.as_deref(), &profile.grant, method, path, input)
    }

    /// Refuses a message that could not be sent now. `notified` counts the turn's recipients.
    pub fn check_message(
        &self,
        node: &Node,
        shard: &Shard,
        message: &OutboundMessage,
        notified: &mut usize,
    ) -> Result<(), Failure> {
        let view = shard.view();
        let zones = ZoneLimits::of_sender(&view, &self.agent, self.inherited.zone.clone());
        let (method, content) = match message {
            OutboundMessage::Notice(notice) => {
                let own = self.agent.id();
                let agents = match view.peer_recipient(&notice.recipient, own, true)? {
                    Some(to) => vec![to.mailbox],
                    None => {
                        let recipients = Recipients::named(&view, &notice.recipient)?;
                        recipients
                            .check_holders(&view, CallerKey::in_person(own).as_holder().as_ref())?;
                        zones.check_recipients(&view, &recipients.agents)?;
                        recipients.agents
                    }
                };
                if *notified + agents.len() > RECIPIENTS_MAX {
                    return Err(invalid(format!(
                        "a turn may notify {RECIPIENTS_MAX} recipients in all; spread the work over several"
                    )));
                }
                *notified += agents.len();
                ("NOTIFY", &notice.content)
            }
            OutboundMessage::Escalation(escalation) => {
                zones.check_escalation(&view, escalation)?;
                let parties =
                    [&[self.agent.id(), self.caller.id()][..], &self.caller_key.via].concat();
                escalations::recipient_and_deadline(
                    node.limits(),
                    node.clock().now(),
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
        let depth_max = node.limits().nesting_depth.get().saturating_sub(2);
        if !view.setup().offers(method) {
            return Err(invalid(format!("this host's policy does not allow {method}")));
        } else if text.len() > most || json::parse(text.as_bytes(), depth_max).is_err() {
            return Err(invalid(format!(
                "it is over {most} bytes, or nested too deeply; send less"
            )));
        }
        Ok(())
    }

    /// Adds the handler's writes, messages and reminders to its seal.
    pub fn stage(
        &self,
        tx: &mut Transaction<'_>,
        reminders: &Reminders,
        effects: Effects,
    ) -> Result<(), Failure> {
        let agent = self.agent.id();
        tx.write_state(agent, effects.writes)?;
        let itself = CallerKey::in_person(agent);
        for Message { id, message } in effects.messages {
            match message {
                OutboundMessage::Notice(notice) => {
                    match tx.view.peer_recipient(&notice.recipient, agent, true)? {
                        Some(to) => inbox::send_to_peer(
                            tx,
                            id,
                            &itself,
                            notice,
                            (to, self.inherited.zone.clone()),
                        )?,
                        None => drop(inbox::send(tx, id, &itself, notice)?),
                    }
                }
                OutboundMessage::Escalation(escalation) => {
                    let origin = EscalationOrigin::Turn {
                        caller: self.caller_key.clone(),
                        is_over_http: self.caller.proof() == Proof::Gateway,
                        task_id: self.task_id.clone(),
                    };
                    escalations::raise(
                        tx,
                        id,
                        &itself,
                        origin,
                        escalation,
                        self.inherited.zone.clone(),
                    )?;
                }
            }
        }
        reminders.stage(tx, agent, effects.reminders, self.inherited.traceparent.as_deref())
    }
}
