//! What happens to sessions as time passes: they lapse, their state is cleared, and they are forgotten.

use std::{sync::Arc, time::Duration};

use agtp_core::shard::Transaction;
use agtp_model::{AgentId, Digest, Failure};

use super::{
    Sessions,
    actor::EndIfLapsed,
    rows::{RESUMPTIONS, SESSIONS, SESSIONS_OF},
    session::{save, save_with_timer},
};

/// How long an ended session's id stays taken.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);
/// How soon a session that is being ended is looked at again, in case the host is killed first.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
const CLEARED_AT_ONCE_MAX: usize = 256;

/// Has the sessions of an agent that is being retired end, soon after this transaction.
pub(crate) fn end_all_of(tx: &mut Transaction<'_>, agent: AgentId) {
    tx.set_timer(tx.now, &SESSIONS_OF.key((agent, &[])));
}

impl Sessions {
    pub(crate) fn on_timer(
        self: &Arc<Self>,
        tx: &mut Transaction<'_>,
        row: &[u8],
    ) -> Option<Result<(), Failure>> {
        match SESSIONS.parse(row) {
            Some(session) => Some(self.review(tx, session)),
            None => {
                SESSIONS_OF.parse(row).map(|(agent, after)| self.review_all_of(tx, agent, &after))
            }
        }
    }

    /// Has a session that is over ended by its actor, and clears up after one that has ended.
    fn review(self: &Arc<Self>, tx: &mut Transaction<'_>, session: Digest) -> Result<(), Failure> {
        let Some(mut row) = tx.get(&SESSIONS.key(session))? else { return Ok(()) };
        if let Some((_, ended_at)) = row.ended {
            let cleared = tx.clear_session_state(session, CLEARED_AT_ONCE_MAX)?;
            let next =
                if cleared == CLEARED_AT_ONCE_MAX { tx.now } else { ended_at.plus(REMEMBERED) };
            if cleared == 0 && next <= tx.now {
                row.suspension.inspect(|(nonce, _)| tx.delete(&RESUMPTIONS.key(*nonce)));
                tx.delete(&SESSIONS.key(session));
            } else {
                save_with_timer(tx, &mut row, next);
            }
        } else if row.end_reason(tx, false)?.is_some() {
            save_with_timer(tx, &mut row, tx.now.plus(LOOK_AGAIN));
            let this = Arc::clone(self);
            tx.after_commit(move || this.end_lapsed(row.id));
        } else {
            save(tx, &mut row);
        }
        Ok(())
    }

    /// Reviews a few of an agent's sessions, and sets a timer for the rest. `after` is the last one done.
    fn review_all_of(
        self: &Arc<Self>,
        tx: &mut Transaction<'_>,
        agent: AgentId,
        after: &[u8],
    ) -> Result<(), Failure> {
        let sessions =
            tx.keys(SESSIONS_OF.under(agent).after(Some((agent, after))), CLEARED_AT_ONCE_MAX)?;
        for hash in sessions.iter().filter_map(|(_, hash)| hash.first_chunk()) {
            self.review(tx, Digest(*hash))?;
        }
        if let Some((_, last)) = sessions.last() {
            tx.set_timer(tx.now, &SESSIONS_OF.key((agent, last)));
        }
        Ok(())
    }

    /// If this fails, the session's timer has it tried again.
    fn end_lapsed(&self, id: String) {
        let actors = self.actors.clone();
        self.shard.spawn(async move || {
            if let Ok(permit) = actors.admit(Digest::of(&id), usize::MAX).await {
                let _ = permit.address.send(EndIfLapsed(id)).await;
            }
        });
    }
}
