//! An agent's lifecycle stream: the actor that writes every event after the first.

mod enrol;
pub(crate) mod erasure;
mod newcomers;
mod step;

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use agtp_model::{AgentId, AuditId, EventType, Failure, Profile, Status, Timestamp};
use agtp_storage::{Batch, Entry};
use agtp_wire::signed::Event;
pub(crate) use enrol::Enrolments;
pub(crate) use newcomers::{Newcomers, name_is_taken};

use self::step::Step;
use crate::{
    error::internal,
    host::Host,
    ledger::next_link,
    reminders,
    rows::{self, AgentRow, Standing},
};

/// An authorized wish for an agent to take another status.
#[derive(Default)]
pub(crate) struct Change {
    pub(crate) wanted: Status,
    pub(crate) authorized_by: String,
    /// Whether it is the host's registrar that wishes it, of an agent that another has issued.
    pub(crate) is_by_host: bool,
    pub(crate) reason: Option<String>,
    pub(crate) actor: Option<String>,
    pub(crate) successor: Option<AgentId>,
    pub(crate) migration_deadline: Option<Timestamp>,
}

impl Change {
    /// What an event said that a restore has lost.
    pub(crate) fn again(host: &Host, agent: &Profile, event: Event) -> Self {
        let registrar = host.registrar.public_key();
        let is_hosts = event.authorized_by == format!("key:{}", registrar.fingerprint());
        Self {
            wanted: event.new_status,
            is_by_host: is_hosts && agent.issuer != registrar,
            authorized_by: event.authorized_by,
            reason: event.reason,
            actor: event.actor,
            successor: event.successor_agent_id,
            migration_deadline: event.migration_deadline,
        }
    }
}

pub(crate) struct Changed {
    pub(crate) previous: Status,
    pub(crate) status: Status,
    /// `None` if there was nothing to do.
    pub(crate) event: Option<(EventType, AuditId)>,
}

pub(crate) struct LifecycleStream {
    host: Arc<Host>,
    id: AgentId,
}

impl LifecycleStream {
    pub(crate) fn new(host: Arc<Host>, id: AgentId) -> Self {
        Self { host, id }
    }
}

impl Actor for LifecycleStream {
    type Context = Context<Self>;
}

impl Message for Change {
    type Result = Result<Changed, Failure>;
}

impl Handler<Change> for LifecycleStream {
    type Result = Result<Changed, Failure>;

    fn handle(&mut self, change: Change, _: &mut Context<Self>) -> Self::Result {
        let host = &self.host;
        let changed = change_status(host, self.id, change)?;
        if changed.event.is_some() {
            host.timers.ring_by(host.clock.now());
            host.courier.ring(host, self.id);
            host.reminders.look_again();
        }
        Ok(changed)
    }
}

/// The event and the new status are one batch. The response's record comes later in the
/// log, so it cannot be durable before they are.
pub(crate) fn change_status(host: &Host, id: AgentId, change: Change) -> Result<Changed, Failure> {
    let edit = host.directory.edit();
    let mut row: AgentRow = rows::expect(&host.store, &rows::agent(id)).map_err(internal)?;
    let previous = row.standing.status;
    let Some(step) = Step::towards(change.wanted, &row.standing, change.is_by_host)? else {
        return Ok(Changed { previous, status: previous, event: None });
    };
    let Step { event_type, status, .. } = step;
    let mut batch = Batch::default();
    let link = next_link(&host.store, rows::events(id)).map_err(internal)?;
    let audit_id = apply(host, &mut row, (step, change), link, &mut batch);
    match status {
        Status::Retired => reminders::clear(&host.store, id, &mut batch),
        _ => reminders::resume(&host.store, id, &mut batch),
    }
    .map_err(internal)?;
    if status == Status::Retired {
        rows::put(&mut batch, &rows::timer(host.clock.now(), &rows::sessions_of(id, &[])), &());
    }
    edit.commit(&[row], batch).map_err(internal)?;
    if status == Status::Retired {
        host.places.revoke(id);
    }
    tracing::info!(agent = %id, event = %event_type, %audit_id, "lifecycle");
    Ok(Changed { previous, status, event: Some((event_type, audit_id)) })
}

fn apply(
    host: &Host,
    row: &mut AgentRow,
    (Step { event_type, status, barred_from }, change): (Step, Change),
    (previous_audit_id, sequence): (AuditId, u64),
    batch: &mut Batch,
) -> AuditId {
    let now = host.clock.now();
    let mut event = Event::first(row.profile.id, &host.server_id, change.authorized_by, now);
    (event.previous_audit_id, event.sequence) = (previous_audit_id, sequence);
    (event.previous_status, event.new_status) = (Some(row.standing.status), status);
    (event.event_type, event.reason, event.actor) = (event_type, change.reason, change.actor);
    (event.successor_agent_id, event.migration_deadline) =
        (change.successor, change.migration_deadline);
    row.standing = Standing {
        status,
        barred_from,
        since: now,
        updated_at: now,
        // A deprecated agent still has its successor when a bar is lifted.
        successor: if change.is_by_host { row.standing.successor } else { change.successor },
        ..row.standing
    };
    append(host, &event, batch)
}

fn append(host: &Host, event: &Event, batch: &mut Batch) -> AuditId {
    let (stream, sequence) = (rows::events(event.agent_id), event.sequence);
    AuditId(batch.append(Entry::new(stream, sequence, host.sign_event(event))))
}
