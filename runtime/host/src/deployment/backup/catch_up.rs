//! Applies again what a backup lacks of a later log: revocations, suspensions and erasures. It also has
//! the log say that there was a restore.
//!
//! A backup may lack the signing key, so `restore` only notes all that, and the host's first start does it
//! before it listens. Each part can be repeated, so a crash part-way loses nothing.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use agtp_model::{AgentId, EventType, Failure, Status, Timestamp};
use agtp_storage::{Batch, Store};
use agtp_wire::signed::{Event, Jws, KeySet, LogHead, Restore, Rotation};
use serde::Serialize;

use crate::{
    Error,
    error::internal,
    host::Host,
    lifecycle::{self, erasure},
    negotiation::contracts::{self, Ending},
    rows::{self, AgentRow, HostRow, LostChanges},
    setup::HOST,
};

/// What a later export had that its backup lacked.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct CaughtUp {
    /// Where its log ends.
    pub log: LogHead,
    /// When the last entry of that was signed. Whatever came later is still lost.
    pub as_of: Timestamp,
    /// The agents that were revoked.
    pub revoked: Vec<AgentId>,
    /// Those that were left suspended.
    pub suspended: Vec<AgentId>,
    /// Those whose state was erased.
    pub erased: Vec<AgentId>,
    /// How many contracts were ended.
    pub contracts_ended: usize,
    /// How often the signing key was rotated. The restored host has the earlier key.
    pub key_rotations: u64,
}

pub(super) fn note_restore(store: &Store, restore: Restore) -> Result<(), Error> {
    // The backup may be of a restored store that never started.
    let mut restores: Vec<Restore> = rows::get(store, rows::RESTORES)?.unwrap_or_default();
    restores.push(restore);
    let mut batch = Batch::default();
    rows::put(&mut batch, rows::RESTORES, &restores);
    Ok(store.commit(batch)?.wait()?)
}

/// Erased state goes at once, so that it is never in the restored folder.
pub(super) fn note_later_events(
    store: &Store,
    backup: LogHead,
    export: &Path,
) -> Result<CaughtUp, Error> {
    let mut agents = BTreeMap::<AgentId, LostChanges>::new();
    let mut endings = BTreeMap::new();
    let note = |event: Event| match (event.event_type, event.synthesis_id.clone()) {
        (EventType::ContractRevoked | EventType::ContractReleased, Some(id)) => {
            drop(endings.insert(id, event))
        }
        (EventType::Erased, _) => {
            let agent = agents.entry(event.agent_id).or_default();
            agent.erasure = Some(event);
        }
        (EventType::Barred | EventType::Unbarred, _) => {
            let agent = agents.entry(event.agent_id).or_default();
            agent.bar = (event.event_type == EventType::Barred).then_some(event);
        }
        (other, _) if other.keeps_status() => {}
        _ if event.new_status == Status::Active => drop(agents.remove(&event.agent_id)),
        _ => {
            let agent = agents.entry(event.agent_id).or_default();
            agent.status = Some(event);
            agent.bar = None;
        }
    };
    let later = agtp_audit::later_events(export, first_key(store)?, backup, note)
        .map_err(|cause| Error::Refused(cause.to_string()))?;

    let of_agents = agents.iter().map(|(id, lost)| (rows::lost_changes(*id), rows::encode(lost)));
    let of_contracts =
        endings.iter().map(|(id, event)| (rows::lost_ending(id), rows::encode(event)));
    for (key, row) in of_agents.chain(of_contracts) {
        let mut batch = Batch::default();
        batch.put(&key, row);
        store.commit(batch)?;
    }
    let those = |is_one: &dyn Fn(&LostChanges) -> bool| {
        Vec::from_iter(agents.iter().filter(|(_, lost)| is_one(lost)).map(|(id, _)| *id))
    };
    let erased = those(&|lost| lost.erasure.is_some());
    erased.iter().try_for_each(|agent| erasure::remove_state(store, *agent).map(drop))?;
    if !erased.is_empty() {
        store.barrier().wait()?;
        store.compact()?;
    }
    Ok(CaughtUp {
        log: later.head,
        as_of: later.last_signed_at,
        revoked: those(&|lost| lost.status() == Some(Status::Retired)),
        suspended: those(&|lost| lost.status() == Some(Status::Suspended)),
        erased,
        contracts_ended: endings.len(),
        key_rotations: later.rotations,
    })
}

fn first_key(store: &Store) -> Result<KeySet, Error> {
    let host: HostRow = rows::expect(store, rows::HOST)?;
    let outgoing = store.entry(rows::rotations(host.agent_id), 1)?.and_then(|(_, entry)| {
        let payload =
            Jws::parse(str::from_utf8(entry.bytes()?).ok()?).ok()?.unverified_payload().ok()?;
        serde_json::from_value::<Rotation>(payload).ok()
    });
    Ok(KeySet::from_iter([outgoing.map_or(host.signing_key, |first| first.previous_key)]))
}

/// Does what a restore has noted, if anything.
pub(crate) fn finish_restore(host: &Arc<Host>) -> Result<(), Failure> {
    host.change(|change| {
        for restore in change.get::<Vec<Restore>>(rows::RESTORES)?.unwrap_or_default() {
            let mut event =
                Event::first(host.agent_id, &host.server_id, HOST.to_owned(), change.now);
            event.event_type = EventType::Restored;
            event.previous_status = Some(Status::Active);
            event.restore = Some(restore);
            change.append_event(event)?;
            change.delete(rows::RESTORES);
        }
        Ok(())
    })?;
    for found in host.store.scan(rows::LOST_ENDINGS, None) {
        let (key, event) = found.map_err(internal)?;
        end_contract(host, &key, rows::decode(&event).map_err(internal)?)?;
    }
    for found in host.store.scan(rows::LOST_CHANGES, None) {
        let (key, lost) = found.map_err(internal)?;
        let Some((id, _)) = rows::agent_and_name(&key[rows::LOST_CHANGES.len()..]) else {
            continue;
        };
        if let Some(row) = rows::get(&host.store, &rows::agent(id)).map_err(internal)? {
            change_agent(host, &row, rows::decode(&lost).map_err(internal)?)?;
            host.change(|change| {
                change.delete(&key);
                Ok(())
            })?;
        }
    }
    Ok(())
}

fn end_contract(host: &Arc<Host>, key: &[u8], event: Event) -> Result<(), Failure> {
    let contract = contracts::find(host, event.synthesis_id.as_deref().unwrap_or_default())?;
    host.change(|change| {
        change.delete(key);
        let Some(contract) = contract.filter(|row| row.state(change.now) == "active") else {
            return Ok(());
        };
        let Event { event_type, authorized_by, reason, actor, .. } = event;
        contracts::end(change, contract, Ending { event_type, authorized_by, reason, actor })
            .map(drop)
    })
}

fn change_agent(host: &Arc<Host>, row: &AgentRow, lost: LostChanges) -> Result<(), Failure> {
    let id = row.profile.id;
    for event in lost.changes_of_status().cloned() {
        // The only refusals are of an agent that the backup has further out of service.
        match lifecycle::change_status(
            host,
            id,
            lifecycle::Change::again(host, &row.profile, event),
        ) {
            Err(failure) if failure.status >= 500 => return Err(failure),
            _ => {}
        }
    }
    if let Some(Event { authorized_by, reason, actor, .. }) = lost.erasure {
        erasure::remove_state(&host.store, id).map_err(internal)?;
        erasure::finish(host, id, authorized_by, reason, actor)?;
    }
    Ok(())
}
