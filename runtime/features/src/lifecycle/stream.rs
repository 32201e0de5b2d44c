//! The actor of one agent's lifecycle stream. Once an agent has been enrolled, only this actor changes
//! its status or declares it erased, so those happen one at a time and in the stream's order.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, Supervised};
use agtp_core::{
    node::Node,
    request::Authorizer,
    rows::AGENTS,
    shard::{FeatureMessage, Shard},
};
use agtp_model::{AgentId, AuditId, EventType, Failure, Status};

use super::step::{StatusChange, Step};
use crate::{inbox, reminders::Reminders, sessions};

/// Makes one agent's changes of status.
pub struct LifecycleStream {
    node: Arc<Node>,
    shard: Arc<Shard>,
    reminders: Arc<Reminders>,
    id: AgentId,
}

pub(crate) struct StatusChanged {
    pub(crate) previous: Status,
    pub(crate) status: Status,
    /// `None` if there was nothing to do.
    pub(crate) event: Option<(EventType, AuditId)>,
}

/// Ends the erasure of a retired agent, whose state has been removed.
pub(super) struct FinishErasure {
    pub(super) authorized_by: Authorizer,
    pub(super) reason: Option<String>,
    pub(super) actor: Option<String>,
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
        if status == Status::Retired {
            self.reminders.clear(tx, id)?;
            sessions::end_all_of(tx, id);
        } else {
            self.reminders.resume(tx, id)?;
            tx.send(FeatureMessage::MailArrived(id))?;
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
            tx.finish_erasure(self.id);
            Ok(tx.append_event(event)?)
        })
    }
}
