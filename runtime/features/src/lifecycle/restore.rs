//! Applies again what a backup lacks of a later log: revocations, suspensions, agents' new keys,
//! erasures, decided escalations and ended contracts. It also has the log say that there was a restore.
//!
//! A backup may lack the signing key, so `restore` only stores all that, and the host's first start
//! does it before it listens. Each part can be repeated, so a crash part-way loses nothing.

use agtp_core::{
    error::StoreError,
    request::Authorizer,
    rows::{AGENTS, Table},
    shard::Transaction,
};
use agtp_model::{AgentId, EventType, Failure, Profile, Status};
use agtp_wire::signed::{Event, Restore};
use serde::{Deserialize, Serialize};

use super::{ChangeKey, Lifecycle, step::StatusChange, stream::FinishErasure};
use crate::{bodies, escalations, negotiation, negotiation::ContractEvent};

/// The restores that lack their event.
pub const RESTORES: Table<(), Vec<Restore>> = Table::single_writer(b"restores");
/// By agent. The row of an agent that the backup lacked waits until that is imported.
pub const LOST_CHANGES: Table<AgentId, LostChanges> = Table::single_writer(b"lost-changes/");
/// By a contract's id: the event that ended it.
pub const LOST_ENDINGS: Table<String, Event> = Table::single_writer(b"lost-ending/");
/// By id: the escalations that wait in the backup, and were decided later.
pub const LOST_DECISIONS: Table<String, ()> = Table::single_writer(b"lost-decision/");

/// What became of an agent after the backup.
#[derive(Default, Serialize, Deserialize)]
pub struct LostChanges {
    /// The event that gave it its last status, unless that is active.
    pub status: Option<Event>,
    /// The host's bar on top of that.
    pub bar: Option<Event>,
    /// The event that declared it erased.
    pub erasure: Option<Event>,
    /// The event that gave it its last key.
    #[serde(default)]
    pub key: Option<Event>,
}

impl LostChanges {
    /// The status that it came to have, unless that is active.
    pub fn status(&self) -> Option<Status> {
        self.changes_of_status().last().map(|event| event.new_status)
    }

    /// In their order.
    pub(crate) fn changes_of_status(&self) -> impl Iterator<Item = &Event> {
        self.status.iter().chain(&self.bar)
    }
}

pub(super) fn take_lost_changes(
    tx: &mut Transaction<'_>,
    agent: AgentId,
) -> Result<Option<LostChanges>, StoreError> {
    let key = LOST_CHANGES.key(agent);
    Ok(tx.get(&key)?.inspect(|_| tx.delete(&key)))
}

impl Lifecycle {
    /// Does what a restore has stored, if anything.
    pub async fn finish_restore(&self) -> Result<(), Failure> {
        let rows = self.shard.rows();
        self.shard.transaction(|tx| {
            for restore in tx.get(&RESTORES.key(()))?.unwrap_or_default() {
                let mut event = Authorizer::Host.event(tx, tx.view.host_id());
                event.event_type = EventType::Restored;
                event.previous_status = Some(Status::Active);
                event.restore = Some(restore);
                let identity = self.shard.log_identity();
                event.log_vkey = identity.verifier_key().map(String::from);
                event.previous_log_origin = Some(identity.previous_origin.clone());
                tx.append_event(event)?;
                tx.delete(&RESTORES.key(()));
            }
            Ok(())
        })?;
        bodies::finish_restore(&self.shard)?;
        // What one let through may have been done already, so not even an approval is repeated.
        for id in rows.keys(LOST_DECISIONS.all()) {
            let id = id?;
            self.shard.transaction(|tx| {
                tx.delete(&LOST_DECISIONS.key(&id));
                escalations::expire(
                    tx,
                    &id,
                    "it was decided after the backup that this host was restored from",
                )
            })?;
        }
        for found in rows.scan(LOST_ENDINGS.all()) {
            let (contract, event) = found?;
            let authorized_by = Authorizer::of(&event);
            let ending = ContractEvent {
                event_type: event.event_type,
                authorized_by,
                reason: event.reason,
                actor: event.actor,
            };
            self.shard.transaction(|tx| {
                tx.delete(&LOST_ENDINGS.key(&contract));
                negotiation::end_if_active(tx, &contract, ending)
            })?;
        }
        for found in rows.scan(LOST_CHANGES.all()) {
            let (id, lost) = found?;
            if let Some(row) = rows.get(&AGENTS.key(id))? {
                self.apply_lost_changes(&row.profile, lost).await?;
                self.shard.transaction(|tx| Ok(take_lost_changes(tx, id)?))?;
            }
        }
        Ok(())
    }

    async fn apply_lost_changes(&self, agent: &Profile, lost: LostChanges) -> Result<(), Failure> {
        if let Some((event, public_key)) =
            lost.key.as_ref().and_then(|event| Some((event, event.public_key?)))
        {
            let change = ChangeKey {
                authorized_by: Authorizer::of(event),
                public_key,
                reason: event.reason.clone(),
            };
            self.ask(agent.id, change)
                .await
                .err()
                .filter(|failure| failure.status >= 500)
                .map_or(Ok(()), Err)?;
        }
        for event in lost.changes_of_status().cloned() {
            let change = StatusChange::from_event(event, agent, &self.shard.setup());
            // The only refusals are of an agent that the backup has further out of service.
            match self.ask(agent.id, change).await {
                Err(failure) if failure.status >= 500 => return Err(failure),
                _ => {}
            }
        }
        if let Some(event) = lost.erasure {
            let erasure = FinishErasure {
                authorized_by: Authorizer::of(&event),
                reason: event.reason,
                actor: event.actor,
            };
            self.erase(agent.id, erasure).await?;
        }
        Ok(())
    }
}
