//! Finds what a backup lacks of a later log, and stores that for the first start to apply.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    iter,
    path::Path,
    sync::Arc,
};

use agtp_core::{
    error::Error,
    rows::{AGENTS, HOST_ROW, RowKey, Rows, rotation_stream},
    shard::{LOG_NAME, erase_state},
};
use agtp_features::{
    bodies::LOST_BODY_ERASURES,
    escalations,
    lifecycle::{LOST_CHANGES, LOST_DECISIONS, LOST_ENDINGS, LostChanges, RESTORES},
};
use agtp_model::{AgentId, EventType, Status, Timestamp};
use agtp_storage::{Batch, Commit, Store};
use agtp_wire::signed::{Event, Jws, KeySet, LogHead, Restore, Rotation};
use serde::Serialize;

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
    /// The escalations that wait in the backup, and were decided later. They expire.
    pub escalations_ended: Vec<String>,
    /// How often the signing key was rotated. The restored host has the earlier key.
    pub key_rotations: u64,
}

pub(super) fn note_restore(store: &Arc<Store>, restore: Restore) -> Result<(), Error> {
    // The backup may be of a restored store that never started.
    let mut restores = Rows::of(store).get(&RESTORES.key(()))?.unwrap_or_default();
    let name = Rows::of(store).get(&LOG_NAME.key(()))?.unwrap_or_default();
    write(store, &LOG_NAME.key(()), &name.after_restore(restores.is_empty()))?;
    restores.push(restore);
    Ok(write(store, &RESTORES.key(()), &restores)?.wait()?)
}

/// Stores the lifecycle changes that the export has and the backup lacks. Erased state is removed
/// right away, so that it never reaches the restored folder.
pub(super) fn note_later_events(
    store: &Arc<Store>,
    backup: LogHead,
    export: &Path,
) -> Result<CaughtUp, Error> {
    let mut agents = BTreeMap::<AgentId, LostChanges>::new();
    let mut endings = BTreeMap::new();
    let mut body_erasures = Vec::new();
    let mut successors = BTreeMap::new();
    let mut note = |event: Event| match (event.event_type, event.synthesis_id.clone()) {
        (EventType::ContractRevoked | EventType::ContractReleased, Some(id)) => {
            drop(endings.insert(id, event))
        }
        (EventType::BodiesErased, _) => body_erasures.push(event),
        (EventType::Erased, _) => {
            let agent = agents.entry(event.agent_id).or_default();
            agent.erasure = Some(event);
        }
        (EventType::Barred | EventType::Unbarred, _) => {
            let agent = agents.entry(event.agent_id).or_default();
            agent.bar = (event.event_type == EventType::Barred).then_some(event);
        }
        (EventType::KeyRotated, _) => {
            let agent = agents.entry(event.agent_id).or_default();
            agent.key = Some(event);
        }
        (other, _) if other.keeps_status() => {}
        _ if event.new_status == Status::Active => {
            let key = agents.remove(&event.agent_id).and_then(|lost| lost.key);
            agents.extend(key.map(|key| {
                (event.agent_id, LostChanges { key: Some(key), ..LostChanges::default() })
            }));
        }
        _ => {
            let agent = agents.entry(event.agent_id).or_default();
            agent.status = Some(event);
            agent.bar = None;
        }
    };
    let note = |event: Event| {
        successors.extend(event.predecessor_agent_id.map(|old| (old, event.agent_id)));
        note(event);
    };
    let waiting = escalations::all_pending(&Rows::of(store), None, None)?
        .map(|row| row.map(|row| row.id))
        .collect::<Result<HashSet<_>, _>>()?;
    let mut decided = BTreeSet::new();
    let note_decision = |id| decided.extend(waiting.get(&id).cloned());
    let later = agtp_audit::later_events(export, first_key(store)?, backup, note, note_decision)
        .map_err(|cause| Error::Refused(cause.to_string()))?;
    for old in successors.keys() {
        if Rows::of(store).get(&AGENTS.key(*old))?.is_some() {
            stand_in_for_successor(&mut agents, &successors, *old);
        }
    }

    for (id, lost) in &agents {
        write(store, &LOST_CHANGES.key(*id), lost)?;
    }
    for (id, event) in &endings {
        write(store, &LOST_ENDINGS.key(id), event)?;
    }
    for id in &decided {
        write(store, &LOST_DECISIONS.key(id), &())?;
    }
    for event in &body_erasures {
        write(store, &LOST_BODY_ERASURES.key(event.sequence.cast_signed()), event)?;
    }
    let those = |is_one: &dyn Fn(&LostChanges) -> bool| {
        Vec::from_iter(agents.iter().filter(|(_, lost)| is_one(lost)).map(|(id, _)| *id))
    };
    let erased = those(&|lost| lost.erasure.is_some());
    erased.iter().try_for_each(|agent| erase_state(store, *agent).map(drop))?;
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
        escalations_ended: decided.into_iter().collect(),
        key_rotations: later.rotations,
    })
}

/// The successor of a replaced agent is lost, and the backup has their state under the old id. So that
/// agent is retired or erased only if its last successor was. Otherwise it is suspended, since its scope
/// or its key was meant to end.
fn stand_in_for_successor(
    agents: &mut BTreeMap<AgentId, LostChanges>,
    successors: &BTreeMap<AgentId, AgentId>,
    old: AgentId,
) {
    let line = iter::successors(Some(old), |id| successors.get(id).copied());
    let last = line.take(successors.len() + 1).last().and_then(|last| agents.get(&last));
    let is_retired = last.is_some_and(|last| last.status() == Some(Status::Retired));
    let erasure = last.and_then(|last| last.erasure.clone());
    let Some(LostChanges { status: Some(event), erasure: own_erasure, .. }) = agents.get_mut(&old)
    else {
        return;
    };
    *own_erasure = erasure;
    event.successor_agent_id = None;
    if !is_retired {
        event.new_status = Status::Suspended;
        event.reason = Some("its successor is newer than the backup; replace it again".to_owned());
    }
}

fn write<V: Serialize>(store: &Store, key: &RowKey<V>, value: &V) -> Result<Commit, Error> {
    let mut batch = Batch::default();
    key.put_in(&mut batch, value);
    Ok(store.commit(batch)?)
}

fn first_key(store: &Arc<Store>) -> Result<KeySet, Error> {
    let host = Rows::of(store).require(&HOST_ROW.key(()))?;
    let outgoing = store.entry(rotation_stream(host.agent_id), 1)?.and_then(|(_, entry)| {
        let payload =
            Jws::parse(str::from_utf8(entry.bytes()?).ok()?).ok()?.unverified_payload().ok()?;
        serde_json::from_value::<Rotation>(payload).ok()
    });
    Ok(KeySet::from_iter([outgoing.map_or(host.signing_key, |first| first.previous_key)]))
}
