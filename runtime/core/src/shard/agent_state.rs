//! Agents' own state, and its size against `state_bytes_per_agent`.
//!
//! An agent has two sums. That of its own keys is written only by its own seals, so it needs no
//! lock. That of its keys in sessions is shared, since the end of a session lowers it.

use std::sync::Arc;

use agtp_agent::hosting::Writes;
use agtp_model::{AgentId, Digest, Failure, Reason};
use agtp_storage::{Batch, Store};
use bytes::Bytes;

use super::{Shard, tenant_usage::Resource, transaction::Transaction};
use crate::{
    error::StoreError,
    rows::{AGENTS, RowKey, Rows, StateId, Table},
};

/// By an agent's [`StateId`] and a key: one value, as its handler wrote it.
pub const STATE: Table<(AgentId, Vec<u8>), Bytes> = Table::single_writer(b"state/");
/// The same within a session, by the hash of its id. They lie together so that they can go with it.
pub const SESSION_STATE: Table<(Digest, AgentId, Vec<u8>), Bytes> =
    Table::shared(b"session-state/");
/// How many bytes an agent's own state takes.
pub const STATE_BYTES: Table<AgentId, i64> = Table::single_writer(b"state-bytes/");
/// How many bytes its state in sessions takes.
pub const SESSION_STATE_BYTES: Table<AgentId, i64> = Table::shared(b"session-state-bytes/");

/// The first byte of a handler's keys in a session. The hash of the session's id follows.
const IN_SESSION: u8 = b's';
const ERASED_PER_BATCH: usize = 512;

/// What a handler's keys in this session begin with.
pub fn session_key_space(session: Digest) -> Vec<u8> {
    [&[IN_SESSION], &session.0[..]].concat()
}

fn session_of(key: &[u8]) -> Option<Digest> {
    key.strip_prefix(&[IN_SESSION])?.first_chunk().copied().map(Digest)
}

fn state_key(agent: AgentId, key: &[u8]) -> RowKey<Bytes> {
    match session_of(key) {
        Some(session) => SESSION_STATE.key((session, agent, key)),
        None => STATE.key((agent, key)),
    }
}

/// What a key and its value count as against the limit.
pub fn state_weight(key: &RowKey<Bytes>, value_bytes: usize) -> i64 {
    (key.bytes.len() + value_bytes) as i64
}

/// What counts against an agent's limit now.
pub fn state_bytes(rows: &Rows, StateId(agent): StateId) -> Result<u64, StoreError> {
    let own = rows.get(&STATE_BYTES.key(agent))?.unwrap_or(0);
    let in_sessions = rows.get(&SESSION_STATE_BYTES.key(agent))?.unwrap_or(0);
    Ok((own + in_sessions).try_into().unwrap_or(0))
}

/// Removes all of an agent's values, in batches of their own, and returns how many there were.
pub fn erase_state(store: &Arc<Store>, agent: AgentId) -> Result<usize, StoreError> {
    let rows = Rows::of(store);
    let agent = rows.get(&AGENTS.key(agent))?.map_or(agent, |row| row.state_id().0);
    let own = rows.keys(STATE.under(agent)).map(|key| key.map(|(_, key)| STATE.key((agent, &key))));
    let in_sessions = rows
        .keys(SESSION_STATE.all())
        .filter(|key| key.as_ref().map_or(true, |(_, owner, _)| *owner == agent))
        .map(|key| key.map(|(session, _, key)| SESSION_STATE.key((session, agent, &key))));
    let mut batch = Batch::default();
    let mut erased = 0;
    for key in own.chain(in_sessions) {
        batch.delete(&key?.bytes);
        erased += 1;
        if erased % ERASED_PER_BATCH == 0 {
            store.commit(std::mem::take(&mut batch))?.wait()?;
        }
    }
    store.commit(batch)?;
    Ok(erased)
}

impl Shard {
    /// One value of an agent's state.
    pub fn state_value(
        &self,
        StateId(agent): StateId,
        key: &[u8],
    ) -> Result<Option<Bytes>, StoreError> {
        self.rows.raw(&state_key(agent, key))
    }

    /// The first of an agent's keys that has a prefix and comes after `after`, with its value.
    pub fn next_state_value(
        &self,
        StateId(agent): StateId,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> Result<Option<(Vec<u8>, Bytes)>, StoreError> {
        let stored_prefix = state_key(agent, prefix).bytes;
        let after = after.map(|after| state_key(agent, after).bytes);
        let found = self.store.scan(&stored_prefix, after.as_deref()).next().transpose()?;
        Ok(found.map(|(mut key, value)| (key.split_off(stored_prefix.len() - prefix.len()), value)))
    }

    /// [`erase_state`] for a retired agent. That can be too much for one transaction, and nothing
    /// else writes there any more.
    pub fn erase_state(&self, agent: AgentId) -> Result<usize, StoreError> {
        erase_state(&self.store, agent)
    }
}

impl Transaction<'_> {
    /// Adds a turn's writes, unless they would grow its agent's state past the limit.
    pub fn write_state(&mut self, agent: AgentId, writes: Writes) -> Result<(), Failure> {
        if writes.is_empty() {
            return Ok(());
        }
        let writer = self.view.known(agent)?;
        let StateId(agent) = writer.state_id;
        let rows = self.committed();
        let mut own_growth = 0;
        let mut session_growth = 0;
        for (key, value) in writes {
            let growth =
                if session_of(&key).is_some() { &mut session_growth } else { &mut own_growth };
            let key = state_key(agent, &key);
            *growth -= rows.value_bytes(&key)?.map_or(0, |bytes| state_weight(&key, bytes));
            *growth += value.as_ref().map_or(0, |value| state_weight(&key, value.len()));
            self.write(&key, value);
        }
        if own_growth == 0 && session_growth == 0 {
            return Ok(());
        }
        let own = rows.get(&STATE_BYTES.key(agent))?.unwrap_or(0) + own_growth;
        if own_growth + session_growth > 0 {
            let in_sessions =
                rows.get(&SESSION_STATE_BYTES.key(agent))?.unwrap_or(0) + session_growth;
            check_limit(own + in_sessions, self.limits().state_bytes_per_agent.get())?;
        }
        if own_growth != 0 {
            self.put(&STATE_BYTES.key(agent), &own);
        }
        self.add_session_bytes(agent, session_growth)?;
        self.count_usage(writer.tenant_id, Resource::StateBytes, own_growth + session_growth)
    }

    /// Removes up to `most` of the values that agents have in a session, and returns how many.
    pub fn clear_session_state(&mut self, session: Digest, most: usize) -> Result<usize, Failure> {
        let keys = self.keys(SESSION_STATE.under(session), most)?;
        for (_, agent, key) in &keys {
            let key = SESSION_STATE.key((session, *agent, key));
            if let Some(bytes) = self.value_bytes(&key)? {
                self.delete(&key);
                let growth = -state_weight(&key, bytes);
                self.add_session_bytes(*agent, growth)?;
                // An agent and those that it has replaced have one tenant.
                let tenant = self.view.agent(*agent)?.and_then(|agent| agent.tenant_id);
                self.count_usage(tenant, Resource::StateBytes, growth)?;
            }
        }
        Ok(keys.len())
    }

    /// After [`Shard::erase_state`]: forgets the sums, and has the erased bytes leave the store's files.
    pub fn finish_erasure(&mut self, agent: AgentId) -> Result<(), Failure> {
        let agent = self.view.known(agent)?;
        self.lock();
        let bytes = state_bytes(self.committed(), agent.state_id)?;
        self.delete(&STATE_BYTES.key(agent.state_id.0));
        self.delete(&SESSION_STATE_BYTES.key(agent.state_id.0));
        self.scrub_removed_rows();
        self.count_usage(agent.tenant_id, Resource::StateBytes, -bytes.cast_signed())
    }

    /// Has all that has been removed so far leave the store's files soon.
    pub fn scrub_removed_rows(&mut self) {
        self.batch().finish_erasure();
    }

    fn add_session_bytes(&mut self, agent: AgentId, growth: i64) -> Result<(), StoreError> {
        if growth != 0 {
            let key = SESSION_STATE_BYTES.key(agent);
            match self.get(&key)?.unwrap_or(0) + growth {
                ..=0 => self.delete(&key),
                bytes => self.put(&key, &bytes),
            }
        }
        Ok(())
    }
}

fn check_limit(bytes: i64, most: u64) -> Result<(), Failure> {
    if u64::try_from(bytes).is_ok_and(|bytes| bytes > most) {
        let explanation = format!(
            "the agent's state would take over {most} bytes, so nothing was written; remove some of it, or ask the operator to raise state_bytes_per_agent"
        );
        return Err(Failure::new(409, Reason::StateFull, explanation));
    }
    Ok(())
}
