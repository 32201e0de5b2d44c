//! How many bytes each agent's state takes, held against `state_bytes_per_agent`.
//!
//! An agent has two sums. That of its own keys is written only by its own seals, so it needs no
//! lock. That of its keys in sessions is a shared row, since the end of a session lowers it.

use agtp_agent::hosting::Writes;
use agtp_model::{AgentId, Failure};
use agtp_storage::Store;

use crate::{change::Change, error::internal, rows};

pub(crate) const FULL: &str = "state-full";

/// What a key and its value count as, given their lengths in the store.
pub(crate) fn weight(key: &[u8], value_bytes: usize) -> i64 {
    (key.len() + value_bytes) as i64
}

/// Adds a turn's writes to its change, unless they would grow the state past its limit.
pub(crate) fn stage(
    change: &mut Change<'_>,
    agent: AgentId,
    writes: Writes,
) -> Result<(), Failure> {
    let store = &change.host.store;
    let (mut own_growth, mut session_growth) = (0, 0);
    for (key, value) in writes {
        let key = rows::state(agent, &key);
        let old = store.value_bytes(&key).map_err(internal)?.map(|bytes| weight(&key, bytes));
        let new = value.as_ref().map(|value| weight(&key, value.len()));
        let growth = new.unwrap_or(0) - old.unwrap_or(0);
        match key.starts_with(rows::SESSION_STATE) {
            true => session_growth += growth,
            false => own_growth += growth,
        }
        match value {
            Some(value) => change.batch.put(&key, value),
            None => change.batch.delete(&key),
        }
    }
    if own_growth == 0 && session_growth == 0 {
        return Ok(());
    }
    let own = sum(store, &rows::state_bytes(agent))? + own_growth;
    if own_growth + session_growth > 0 {
        let in_sessions = sum(store, &rows::session_state_bytes(agent))? + session_growth;
        check_limit(own + in_sessions, change.host.limits.state_bytes_per_agent.get())?;
    }
    if own_growth != 0 {
        rows::put(&mut change.batch, &rows::state_bytes(agent), &own);
    }
    add_in_sessions(change, agent, session_growth)
}

/// Removes a value that some agent has in a session.
pub(crate) fn remove_from_session(change: &mut Change<'_>, key: &[u8]) -> Result<(), Failure> {
    let bytes = change.value_bytes(key)?;
    change.delete(key);
    match rows::agent_in_session_state(key).zip(bytes) {
        Some((agent, bytes)) => add_in_sessions(change, agent, -weight(key, bytes)),
        None => Ok(()),
    }
}

/// What counts against an agent's limit now.
pub(crate) fn of(store: &Store, agent: AgentId) -> Result<u64, agtp_storage::Error> {
    let sum = |key: Vec<u8>| rows::get::<i64>(store, &key).map(Option::unwrap_or_default);
    let bytes = sum(rows::state_bytes(agent))? + sum(rows::session_state_bytes(agent))?;
    Ok(bytes.try_into().unwrap_or(0))
}

/// For an agent whose state has been erased.
pub(crate) fn forget(change: &mut Change<'_>, agent: AgentId) {
    change.delete(&rows::state_bytes(agent));
    change.delete(&rows::session_state_bytes(agent));
}

fn add_in_sessions(change: &mut Change<'_>, agent: AgentId, growth: i64) -> Result<(), Failure> {
    if growth != 0 {
        let key = rows::session_state_bytes(agent);
        match change.get::<i64>(&key)?.unwrap_or(0) + growth {
            ..=0 => change.delete(&key),
            bytes => change.put(&key, &bytes),
        }
    }
    Ok(())
}

fn sum(store: &Store, key: &[u8]) -> Result<i64, Failure> {
    Ok(rows::get(store, key).map_err(internal)?.unwrap_or(0))
}

fn check_limit(bytes: i64, most: u64) -> Result<(), Failure> {
    if u64::try_from(bytes).is_ok_and(|bytes| bytes > most) {
        let explanation = format!(
            "the agent's state would take over {most} bytes, so nothing was written; remove some of it, or ask the operator to raise state_bytes_per_agent"
        );
        return Err(Failure::new(409, FULL, explanation));
    }
    Ok(())
}
