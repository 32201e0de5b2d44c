//! An agent gets a new key, and keeps its id. The old key proves nothing from that commit on.

use actix::{Context, Handler, Message};
use agtp_core::{request::Authorizer, rows::AGENTS};
use agtp_model::{AuditId, EventType, Failure, PublicKey, Status};

use super::stream::LifecycleStream;

/// All are kept in the agent's row, so that no stale file brings one back.
const FORMER_KEYS_MAX: usize = 1024;

pub(crate) struct ChangeKey {
    pub(crate) authorized_by: Authorizer,
    pub(crate) public_key: PublicKey,
    pub(crate) reason: Option<String>,
}

impl Message for ChangeKey {
    type Result = Result<Option<AuditId>, Failure>;
}

impl Handler<ChangeKey> for LifecycleStream {
    type Result = Result<Option<AuditId>, Failure>;

    /// Returns the event, or `None` if the agent has this key already.
    fn handle(&mut self, change: ChangeKey, _: &mut Context<Self>) -> Self::Result {
        let refuse = |explanation: &str| Err(Failure::new(409, "key-not-rotated", explanation));
        let mut edit = self.shard.edit_directory();
        let tx = &mut edit.tx;
        let mut row = tx.committed().require(&AGENTS.key(self.id))?;
        let Some(old) = row.profile.public_key.replace(change.public_key) else {
            return refuse(
                "this agent has no key; give it a successor that has one, with `agtp-host agent replace`",
            );
        };
        if old == change.public_key {
            return Ok(None);
        } else if row.standing.status == Status::Retired {
            return refuse("this agent is retired, and no key brings it back");
        } else if row.former_keys.contains(&change.public_key) {
            return refuse("this agent has had that key before; make a new one");
        } else if row.former_keys.len() >= FORMER_KEYS_MAX {
            return refuse(
                "this agent has had as many keys as it may; use `agtp-host agent replace`",
            );
        }
        row.former_keys.push(old);
        row.standing.updated_at = tx.now;
        let mut event = change.authorized_by.note(tx, self.id, EventType::KeyRotated)?;
        event.public_key = Some(change.public_key);
        event.reason = change.reason;
        let audit_id = tx.append_event(event)?;
        edit.changes.agents.push(row);
        edit.commit()?;
        Ok(Some(audit_id))
    }
}
