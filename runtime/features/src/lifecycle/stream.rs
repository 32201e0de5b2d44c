//! The actor of one agent's lifecycle stream. Once an agent has been enrolled, only this actor changes
//! its status or its key, or declares it erased, so those happen one at a time and in the stream's order.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, Supervised};
use agtp_core::{
    directory::Mark,
    node::Node,
    request::Authorizer,
    rows::AGENTS,
    shard::{FeatureMessage, Resource, Shard, Transaction},
};
use agtp_model::{AgentId, AuditId, EventType, Failure, Status};

use super::step::{StatusChange, Step};
use crate::{inbox, reminders::Reminders, sessions};

/// Makes one agent's changes of status.
pub struct LifecycleStream {
    pub(super) node: Arc<Node>,
    pub(super) shard: Arc<Shard>,
    pub(super) reminders: Arc<Reminders>,
    pub(super) id: AgentId,
}

pub(crate) struct StatusChanged {
    pub(crate) previous: Status,
    pub(crate) status: Status,
    /// `None` if there was nothing to do.
    pub(crate) event: Option<(EventType, AuditId)>,
}

/// Ends the erasure of a retired agent, whose state has been removed.
pub(crate) struct FinishErasure {
    pub(crate) authorized_by: Authorizer,
    pub(crate) reason: Option<String>,
    pub(crate) actor: Option<String>,
}

impl LifecycleStream {
    pub(super) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        reminders: &Arc<Reminders>,
        id: AgentId,
    ) -> Self {
        Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            reminders: Arc::clone(reminders),
            id,
        }
    }

    fn resume_work(&self, tx: &mut Transaction<'_>, agent: AgentId) -> Result<(), Failure> {
        self.reminders.resume(tx, agent)?;
        tx.send(FeatureMessage::MailArrived(agent))
    }
}

impl Actor for LifecycleStream {
    type Context = Context<Self>;
}

/// A change that was cut short committed nothing, and the next one reads the agent's row afresh.
impl Supervised for LifecycleStream {}

impl Message for StatusChange {
    type Result = Result<StatusChanged, Failure>;
}

impl Handler<StatusChange> for LifecycleStream {
    type Result = Result<StatusChanged, Failure>;

    /// The event and the new status are one commit. The response's record comes later in the log, so
    /// it cannot be durable before they are.
    fn handle(&mut self, change: StatusChange, _: &mut Context<Self>) -> Self::Result {
        let id = self.id;
        let mut edit = self.shard.edit_directory();
        let tx = &mut edit.tx;
        let mut row = tx.committed().require(&AGENTS.key(id))?;
        let previous = row.standing.status;
        let Some(step) = Step::towards(change.wanted, &row.standing, change.is_by_host)? else {
            return Ok(StatusChanged { previous, status: previous, event: None });
        };
        let Step { event_type, status, .. } = step;
        let audit_id = step.apply(tx, &mut row, change)?;
        let is_a_tenant = row.tenant == Some(id);
        if status == Status::Retired {
            self.reminders.clear(tx, id)?;
            sessions::end_all_of(tx, id);
            tx.count_usage(row.tenant.filter(|_| !is_a_tenant), Resource::Agents, -1)?;
        } else if is_a_tenant {
            for member in self.shard.directory().names(Some(Mark::InTenant(id)), None) {
                self.resume_work(tx, member?.1)?;
            }
        } else {
            self.resume_work(tx, id)?;
        }
        edit.changes.agents.push(row);
        edit.commit()?;
        if status == Status::Retired {
            self.node.announce_retirement(id);
        }
        tracing::info!(agent = %id, event = %event_type, %audit_id, "lifecycle");
        Ok(StatusChanged { previous, status, event: Some((event_type, audit_id)) })
    }
}

impl Message for FinishErasure {
    type Result = Result<AuditId, Failure>;
}

impl Handler<FinishErasure> for LifecycleStream {
    type Result = Result<AuditId, Failure>;

    /// Empties the agent's inbox, writes the event, and has the store compacted.
    fn handle(&mut self, erasure: FinishErasure, _: &mut Context<Self>) -> Self::Result {
        self.shard.transaction(|tx| {
            let mut event = erasure.authorized_by.event(tx, self.id);
            event.event_type = EventType::Erased;
            event.reason = erasure.reason;
            event.actor = erasure.actor;
            event.previous_status = Some(Status::Retired);
            event.new_status = Status::Retired;
            inbox::clear(tx, self.id)?;
            tx.finish_erasure(self.id)?;
            Ok(tx.append_event(event)?)
        })
    }
}
