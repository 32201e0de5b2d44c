//! Erases a retired agent's state. The event comes last, so the log never says more than is so.

use std::sync::Arc;

use agtp_model::{AgentId, AuditId, EventType, Failure, Status};
use agtp_storage::{Batch, Store};
use agtp_wire::signed::Event;

use crate::{host::Host, rows};

const KEYS_PER_BATCH: usize = 512;

/// Removes its own keys and those that it has in sessions, and returns how many there were.
pub(crate) fn remove_state(store: &Store, agent: AgentId) -> Result<usize, agtp_storage::Error> {
    let is_its_own = |key: &[u8]| rows::agent_in_session_state(key) == Some(agent);
    let in_sessions = store
        .scan_keys(rows::SESSION_STATE, None)
        .filter(|row| row.as_ref().map_or(true, |(key, _)| is_its_own(key)));
    let (mut batch, mut erased) = (Batch::default(), 0);
    for row in store.scan_keys(&rows::state(agent, &[]), None).chain(in_sessions) {
        batch.delete(&row?.0);
        erased += 1;
        if erased % KEYS_PER_BATCH == 0 {
            store.commit(std::mem::take(&mut batch))?.wait()?;
        }
    }
    store.commit(batch).map(|_| erased)
}

/// Empties its inbox, writes the event, and has the store compacted.
pub(crate) fn finish(
    host: &Arc<Host>,
    agent: AgentId,
    authorized_by: String,
    reason: Option<String>,
    actor: Option<String>,
) -> Result<AuditId, Failure> {
    host.change(|change| {
        let mut event = Event::first(agent, &host.server_id, authorized_by, change.now);
        (event.event_type, event.reason, event.actor) = (EventType::Erased, reason, actor);
        (event.previous_status, event.new_status) = (Some(Status::Retired), Status::Retired);
        crate::inbox::clear(change, agent)?;
        crate::state_size::forget(change, agent);
        change.batch.finish_erasure();
        change.append_event(event)
    })
}
