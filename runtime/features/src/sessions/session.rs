//! Sessions as rows: opened, used, suspended and ended. None depends on a connection.

mod actor;

use std::time::Duration;

pub(crate) use actor::{Entered, SessionActor, enter};
use agtp_model::{AgentId, AuditId, Digest, Failure, Status, Timestamp};
use agtp_wire::signed::{Record, SessionEnd, SessionRoot};

use crate::{
    change::Change,
    directory::View,
    error::internal,
    host::Host,
    rows::{self, Owner, SessionRow},
};

pub(crate) const EXPIRED: &str = "ttl-expired";
const REVOKED: &str = "revoked";

/// How long an ended session's id stays taken.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);
/// How soon a session that is being ended is looked at again, in case the host is killed first.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
const CLEARED_AT_ONCE_MAX: usize = 256;

impl SessionRow {
    pub(crate) fn new(change: &Change<'_>, id: String, owner: Owner) -> Self {
        let (now, limits) = (change.now, &change.host.limits);
        Self {
            root: SessionRoot::new(&id),
            id,
            owner,
            responder: None,
            scopes: None,
            ends_by: now.plus(limits.session_seconds.duration()),
            resume_window_seconds: limits.idle_session_seconds.0.get().into(),
            last_used: now,
            last_response_id: None,
            suspension: None,
            ended: None,
            timer: now,
        }
    }

    pub(crate) fn hash(&self) -> Digest {
        Digest::of(&self.id)
    }

    /// When it ends if nothing more happens. A suspended one is not idle.
    pub(crate) fn expires_at(&self, host: &Host) -> Timestamp {
        let idle = self.last_used.plus(host.limits.idle_session_seconds.duration());
        self.suspension.map_or(idle, |(_, resume_by)| resume_by).min(self.ends_by)
    }

    /// Why it is over, whether or not its last record has been written yet.
    pub(crate) fn ending(
        &self,
        host: &Host,
        view: &View<'_>,
        is_busy: bool,
    ) -> Result<Option<&str>, Failure> {
        if let Some((reason, _)) = &self.ended {
            return Ok(Some(reason));
        }
        for participant in self.participants() {
            if view
                .caller(participant)?
                .is_some_and(|agent| agent.standing.status == Status::Retired)
            {
                return Ok(Some(REVOKED));
            }
        }
        let end =
            if is_busy && self.suspension.is_none() { self.ends_by } else { self.expires_at(host) };
        Ok((end <= host.clock.now()).then_some(EXPIRED))
    }

    /// Refuses anyone but its owner, and then a session that is over.
    pub(crate) fn check_open(
        &self,
        change: &Change<'_>,
        caller: &Owner,
        is_busy: bool,
    ) -> Result<(), Failure> {
        if self.owner != *caller {
            return Err(mismatch());
        }
        self.ending(change.host, change.view, is_busy)?.map_or(Ok(()), |reason| Err(gone(reason)))
    }

    pub(crate) fn check_not_suspended(&self) -> Result<(), Failure> {
        self.suspension.map_or(Ok(()), |(_, resume_by)| {
            let explanation =
                "this session is suspended; RESUME /session with its resumption_nonce";
            Err(Failure::new(409, "session-suspended", explanation).with("resume_by", resume_by))
        })
    }

    /// Whoever only states an agent's id must not use up that agent's own sessions.
    fn counted_as(&self) -> &'static str {
        if self.owner.is_proven { "sessions" } else { "unproven-sessions" }
    }

    fn participants(&self) -> impl Iterator<Item = AgentId> + use<> {
        [self.owner.agent].into_iter().chain(self.responder)
    }
}

pub(crate) fn find(change: &mut Change<'_>, id: &str) -> Result<Option<SessionRow>, Failure> {
    change.get(&rows::session(Digest::of(id)))
}

/// Work that outlasts its session begins nothing more, and leaves nothing in it.
pub(crate) fn check_not_ended(host: &Host, session: Digest) -> Result<(), Failure> {
    let row: Option<SessionRow> =
        rows::get(&host.store, &rows::session(session)).map_err(internal)?;
    row.and_then(|row| row.ended).map_or(Ok(()), |(reason, _)| Err(gone(&reason)))
}

pub(crate) fn open(change: &mut Change<'_>, row: &mut SessionRow) -> Result<(), Failure> {
    let most = change.host.limits.sessions_per_agent.get();
    if !change.count_up(row.counted_as(), row.owner.agent, most)? {
        let explanation =
            format!("this caller has {most} sessions open; TERMINATE one, or let it expire");
        return Err(Failure::new(429, "too-many-sessions", explanation).retry_after(60));
    }
    row.participants().for_each(|agent| change.put(&rows::sessions_of(agent, &row.hash().0), &()));
    save(change, row);
    Ok(())
}

/// Writes the row, with its timer set for its expiry.
pub(crate) fn save(change: &mut Change<'_>, row: &mut SessionRow) {
    save_with_timer(change, row, row.expires_at(change.host));
}

/// Its state is cleared afterwards, by its timer.
pub(crate) fn end(
    change: &mut Change<'_>,
    row: &mut SessionRow,
    reason: &str,
) -> Result<SessionEnd, Failure> {
    row.participants().for_each(|agent| change.delete(&rows::sessions_of(agent, &row.hash().0)));
    change.count_down(row.counted_as(), row.owner.agent)?;
    change.delete(&rows::checkpoint(row.hash()));
    crate::negotiation::contracts::end_with_session(change, row.owner.agent, &row.id)?;
    row.ended = Some((reason.to_owned(), change.now));
    save_with_timer(change, row, change.now);
    Ok(SessionEnd::new(reason.to_owned(), row.root))
}

/// Adds a response to the root of the session that it names, if that is its caller's. Only a
/// request that was let in keeps the session from being idle.
pub(crate) fn fold(
    change: &mut Change<'_>,
    (record, audit_id): (&Record, AuditId),
    caller: &Owner,
    was_let_in: bool,
) -> Result<(), Failure> {
    let Some(id) = &record.session_id else { return Ok(()) };
    if let Some(mut row) =
        find(change, id)?.filter(|row| row.owner == *caller && row.ended.is_none())
    {
        row.root.add(audit_id);
        row.last_response_id = Some(record.response_id.clone());
        row.last_used = if was_let_in { change.now } else { row.last_used };
        change.put(&rows::session(row.hash()), &row);
    }
    Ok(())
}

/// Has a session that is over ended by its actor, and clears up after one that has ended.
pub(crate) fn look_at(change: &mut Change<'_>, key: &[u8]) -> Result<(), Failure> {
    let Some(mut row) = change.get::<SessionRow>(key)? else { return Ok(()) };
    if let Some((_, ended_at)) = row.ended {
        let state = change.keys(&rows::session_state(&row.hash().0), None, CLEARED_AT_ONCE_MAX)?;
        state.iter().try_for_each(|key| crate::state_size::remove_from_session(change, key))?;
        let next =
            if state.len() == CLEARED_AT_ONCE_MAX { change.now } else { ended_at.plus(REMEMBERED) };
        if state.is_empty() && next <= change.now {
            row.suspension.inspect(|(nonce, _)| change.delete(&rows::resumption(*nonce)));
            change.delete(key);
        } else {
            save_with_timer(change, &mut row, next);
        }
    } else if row.ending(change.host, change.view, false)?.is_some() {
        save_with_timer(change, &mut row, change.now.plus(LOOK_AGAIN));
        change.then(move |host| host.spawn(move |host| actor::wind_up(host, row.id)));
    } else {
        save(change, &mut row);
    }
    Ok(())
}

/// Has a retired agent's sessions looked at, a few at a time. `after` is the last key done.
pub(crate) fn end_for_retired(change: &mut Change<'_>, after: &[u8]) -> Result<(), Failure> {
    let prefix = after
        .get(..rows::SESSIONS_OF.len() + size_of::<AgentId>())
        .ok_or_else(|| internal("a timer's key is malformed"))?;
    let keys = change.keys(prefix, Some(after), CLEARED_AT_ONCE_MAX)?;
    keys.iter()
        .try_for_each(|key| look_at(change, &[rows::SESSIONS, &key[prefix.len()..]].concat()))?;
    keys.last().inspect(|last| change.set_timer(change.now, last));
    Ok(())
}

pub(crate) fn mismatch() -> Failure {
    Failure::new(
        401,
        "session-participant-mismatch",
        "this session is between others; use a Session-ID of your own",
    )
}

pub(crate) fn gone(reason: &str) -> Failure {
    let token = if reason == EXPIRED { "session-expired" } else { "session-terminated" };
    Failure::new(
        410,
        token,
        format!("this session has ended ({reason}); begin another, with a new id"),
    )
}

fn save_with_timer(change: &mut Change<'_>, row: &mut SessionRow, time: Timestamp) {
    let key = rows::session(row.hash());
    change.clear_timer(std::mem::replace(&mut row.timer, time), &key);
    change.set_timer(time, &key);
    change.put(&key, row);
}
