//! An agent's lifecycle stream: its first event, and the actor that writes every later one.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use agtp_model::{AgentId, AuditId, EventType, Failure, Status, Timestamp, Transition};
use agtp_storage::{Batch, Entry, Error};
use agtp_wire::signed::Event;
use serde_json::json;

use crate::{
    AgentFiles,
    error::internal,
    host::Host,
    ledger::next_link,
    rows::{self, AgentRow, Documents, Standing},
};

/// An authorized wish for an agent to take another status.
#[derive(Default)]
pub(crate) struct Change {
    pub(crate) wanted: Status,
    pub(crate) authorized_by: String,
    pub(crate) reason: Option<String>,
    pub(crate) actor: Option<String>,
    pub(crate) successor: Option<AgentId>,
    pub(crate) migration_deadline: Option<Timestamp>,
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

    /// The event and the new status are one batch. The response's record comes later in the
    /// log, so it cannot be durable before they are.
    fn handle(&mut self, change: Change, _: &mut Context<Self>) -> Self::Result {
        let host = &self.host;
        let edit = host.directory.edit();
        let mut row: AgentRow =
            rows::expect(&host.store, &rows::agent(self.id)).map_err(internal)?;
        let previous = row.standing.status;
        let Transition::Event(event_type) = Transition::between(previous, change.wanted)? else {
            return Ok(Changed { previous, status: previous, event: None });
        };
        let mut batch = Batch::default();
        let link = next_link(&host.store, rows::events(self.id)).map_err(internal)?;
        let audit_id = apply(host, &mut row, (event_type, change), link, &mut batch);
        edit.commit(&row, batch).map_err(internal)?;
        tracing::info!(agent = %row.profile.name, event = %event_type, %audit_id, "lifecycle");
        Ok(Changed { previous, status: row.standing.status, event: Some((event_type, audit_id)) })
    }
}

pub(crate) enum Enrolment {
    /// The agent is new, and this is its first event.
    Issued(AuditId),
    /// The store had it already. Its documents and kind are now the given ones.
    Known,
    Conflict(String),
}

/// Brings an agent into the store, together with `batch`. A known agent keeps its status.
pub(crate) fn enrol(
    host: &Host,
    files: &AgentFiles,
    authorized_by: String,
    mut batch: Batch,
) -> Result<Enrolment, Error> {
    let (id, name, now) = (files.profile.id, &files.profile.name, Timestamp::now());
    let documents = Documents {
        genesis: String::from_utf8_lossy(&files.genesis.to_canonical()).into_owned(),
        identity: json!(files.document.document()).to_string(),
    };
    let mut row = AgentRow {
        profile: files.profile.clone(),
        kind: files.kind.clone(),
        standing: Standing::new(now),
    };
    let edit = host.directory.edit();
    let enrolment = match rows::get::<AgentRow>(&host.store, &rows::agent(id))? {
        Some(stored) if stored.profile.name != *name => {
            return Ok(Enrolment::Conflict(format!(
                "this Genesis is already that of {}; use that name",
                stored.profile.name
            )));
        }
        Some(stored) => {
            row.standing = stored.standing.clone();
            if row == stored && documents == rows::expect(&host.store, &rows::documents(id))? {
                return Ok(Enrolment::Known);
            }
            row.standing.updated_at = now;
            Enrolment::Known
        }
        None if host.store.get(&rows::name(name.as_str()))?.is_some() => {
            return Ok(Enrolment::Conflict(format!(
                "the store has another agent named {name}; choose another name"
            )));
        }
        None => {
            // The host's own agent is reached by the bare path or by its id, and is in no list.
            if id != host.agent_id {
                rows::put(&mut batch, &rows::name(name.as_str()), &id);
            }
            let first = append(
                host,
                &Event::first(id, &host.server_id, authorized_by.clone(), now),
                &mut batch,
            );
            // An agent that was out of service elsewhere does not come back by moving here.
            let wanted = files.document.status();
            if let Ok(Transition::Event(event_type)) = Transition::between(Status::Active, wanted) {
                let reason = Some("the status in its Identity Document".to_owned());
                apply(
                    host,
                    &mut row,
                    (event_type, Change { wanted, authorized_by, reason, ..Change::default() }),
                    (first, 2),
                    &mut batch,
                );
            }
            Enrolment::Issued(first)
        }
    };
    rows::put(&mut batch, &rows::documents(id), &documents);
    edit.commit(&row, batch)?;
    Ok(enrolment)
}

fn apply(
    host: &Host,
    row: &mut AgentRow,
    (event_type, change): (EventType, Change),
    (previous_audit_id, sequence): (AuditId, u64),
    batch: &mut Batch,
) -> AuditId {
    let now = Timestamp::now();
    let mut event = Event::first(row.profile.id, &host.server_id, change.authorized_by, now);
    (event.previous_audit_id, event.sequence) = (previous_audit_id, sequence);
    (event.previous_status, event.new_status) = (Some(row.standing.status), change.wanted);
    (event.event_type, event.reason, event.actor) = (event_type, change.reason, change.actor);
    (event.successor_agent_id, event.migration_deadline) =
        (change.successor, change.migration_deadline);
    row.standing = Standing {
        status: change.wanted,
        since: now,
        updated_at: now,
        successor: change.successor,
        ..row.standing
    };
    append(host, &event, batch)
}

fn append(host: &Host, event: &Event, batch: &mut Batch) -> AuditId {
    let (stream, sequence) = (rows::events(event.agent_id), event.sequence);
    AuditId(batch.append(Entry { stream, sequence, bytes: event.sign(&host.signer).into() }))
}
