//! `PURGE /agents/{agent}/state`: a retired agent's state goes, and its lifecycle stream says so.

use std::sync::Arc;

use agtp_model::{AgentId, EventType, Failure, Status};
use agtp_storage::Batch;
use agtp_wire::signed::Event;
use serde_json::json;

use super::{Ask, subject, transition};
use crate::{
    error::internal,
    host::Host,
    pipeline::{Answer, Exchange, Reply},
    rows,
};

const KEYS_PER_BATCH: usize = 512;

/// The event comes last, so the log never says more than is so. After a crash, ask again.
pub(super) async fn reply(
    host: &Arc<Host>,
    input: transition::Input,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Answer, Failure> {
    let agent = subject(host, ask, input.agent_id, exchange)?;
    let (id, authorized_by) =
        (agent.id(), transition::require_issuer_or_host(host, ask, &agent, exchange)?);
    if agent.standing.status != Status::Retired {
        return Err(Failure::new(
            409,
            "agent-not-retired",
            "only a retired agent's state can be erased; REVOKE it first",
        ));
    }
    let keys = host.work_slowly(true, move |host| erase(host, id).map_err(internal)).await?;
    let audit_id = host.change(|change| {
        let mut event = Event::first(id, &host.server_id, authorized_by, change.now);
        (event.event_type, event.reason, event.actor) =
            (EventType::Erased, input.reason, input.actor);
        (event.previous_status, event.new_status) = (Some(Status::Retired), Status::Retired);
        crate::inbox::clear(change, id)?;
        crate::state_size::forget(change, id);
        change.batch.finish_erasure();
        change.append_event(event)
    })?;
    Ok(Reply::result(json!({"agent_id": id, "erased_keys": keys, "audit_id": audit_id})).into())
}

/// Its own keys, and those that it has in sessions.
fn erase(host: &Host, agent: AgentId) -> Result<usize, agtp_storage::Error> {
    let store = &host.store;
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
