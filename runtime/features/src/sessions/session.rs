//! The rules of a session's row: when it is open, and how it ends.

use agtp_core::{
    error::StoreError,
    files::Limits,
    request::{CallerKey, SealedRecord},
    rows::{RowKey, Rows},
    shard::{FeatureMessage, Transaction},
};
use agtp_model::{AgentId, Digest, Failure, ScopeSet, Status, Timestamp};
use agtp_wire::signed::{SessionEnd, SessionRoot};

use super::rows::{
    CHECKPOINTS, CONVERSATION_COUNTS, COUNTS, EndReason, Ending, SESSIONS, SESSIONS_OF, SessionRow,
    UNPROVEN_COUNTS,
};

impl SessionRow {
    pub(crate) fn new(tx: &Transaction<'_>, id: String, owner: CallerKey) -> Self {
        let now = tx.now;
        let limits = tx.limits();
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
            is_a_conversation: false,
        }
    }

    pub(crate) fn hash(&self) -> Digest {
        Digest::of(&self.id)
    }

    /// When it ends if nothing more happens. A suspended one is not idle.
    pub(crate) fn expires_at(&self, limits: &Limits) -> Timestamp {
        let patience = if self.is_a_conversation {
            limits.idle_conversation_seconds
        } else {
            limits.idle_session_seconds
        };
        let idle = self.last_used.plus(patience.duration());
        self.suspension.map_or(idle, |(_, resume_by)| resume_by).min(self.ends_by)
    }

    /// Why it is over, whether or not its last record has been written yet.
    pub(crate) fn end_reason(
        &self,
        tx: &Transaction<'_>,
        is_busy: bool,
    ) -> Result<Option<EndReason>, Failure> {
        if let Some((reason, _)) = self.ended {
            return Ok(Some(reason));
        }
        for participant in self.participants() {
            if tx
                .view
                .caller(participant)?
                .is_some_and(|agent| agent.standing.status == Status::Retired)
            {
                return Ok(Some(EndReason::Revoked));
            }
        }
        let end = if is_busy && self.suspension.is_none() {
            self.ends_by
        } else {
            self.expires_at(tx.limits())
        };
        Ok((end <= tx.now).then_some(EndReason::TtlExpired))
    }

    /// Refuses anyone but its owner, and then a session that is over.
    pub(crate) fn check_open(
        &self,
        tx: &Transaction<'_>,
        caller: &CallerKey,
        is_busy: bool,
    ) -> Result<(), Failure> {
        if self.owner != *caller {
            return Err(not_a_participant());
        }
        self.end_reason(tx, is_busy)?.map_or(Ok(()), |reason| Err(session_ended(reason)))
    }

    /// Refuses a request that may not enter. Returns the most that one may do inside.
    pub(super) fn admit(
        self,
        tx: &Transaction<'_>,
        caller: &CallerKey,
        target: Option<AgentId>,
        is_busy: bool,
    ) -> Result<Option<ScopeSet>, Failure> {
        self.check_open(tx, caller, is_busy)?;
        self.check_not_suspended()?;
        match self.responder.zip(target) {
            Some((responder, target)) if responder != target => Err(not_a_participant()),
            _ => Ok(self.scopes),
        }
    }

    pub(crate) fn check_not_suspended(&self) -> Result<(), Failure> {
        self.suspension.map_or(Ok(()), |(_, resume_by)| {
            let explanation =
                "this session is suspended; RESUME /session with its resumption_nonce";
            Err(Failure::new(409, "session-suspended", explanation).with("resume_by", resume_by))
        })
    }

    fn count_key(&self) -> RowKey<usize> {
        let counts = match (self.is_a_conversation, self.owner.is_proven) {
            (true, _) => CONVERSATION_COUNTS,
            (false, true) => COUNTS,
            (false, false) => UNPROVEN_COUNTS,
        };
        counts.key(self.owner.agent)
    }

    fn participants(&self) -> impl Iterator<Item = AgentId> + use<> {
        [self.owner.agent].into_iter().chain(self.responder)
    }
}

pub(super) fn find(tx: &mut Transaction<'_>, id: &str) -> Result<Option<SessionRow>, StoreError> {
    tx.get(&SESSIONS.key(Digest::of(id)))
}

/// Work that outlasts its session begins nothing more, and leaves nothing in it.
pub fn check_not_ended(rows: &Rows, session: Digest) -> Result<(), Failure> {
    let row: Option<Ending> = rows.get_fields(&SESSIONS.key(session))?;
    row.and_then(|row| row.ended).map_or(Ok(()), |(reason, _)| Err(session_ended(reason)))
}

/// Like [`check_not_ended`], for work that may have outlasted even the row of its session.
pub(crate) fn check_still_open(rows: &Rows, session: Digest) -> Result<(), Failure> {
    match rows.value_bytes(&SESSIONS.key(session))? {
        Some(_) => check_not_ended(rows, session),
        None => Err(Failure::new(
            410,
            "session-ended",
            "the session has ended, and its state is gone; keep what must last in the agent's own state",
        )),
    }
}

pub(super) fn open(tx: &mut Transaction<'_>, row: &mut SessionRow) -> Result<(), Failure> {
    let limits = tx.limits();
    let most = if row.is_a_conversation {
        limits.conversations_per_caller
    } else {
        limits.sessions_per_agent
    }
    .get();
    if !tx.count_up(&row.count_key(), most)? {
        let explanation =
            format!("this caller has {most} sessions open; TERMINATE one, or let it expire");
        return Err(Failure::new(429, "too-many-sessions", explanation).retry_after(60));
    }
    row.participants().for_each(|agent| tx.put(&SESSIONS_OF.key((agent, &row.hash().0)), &()));
    save(tx, row);
    Ok(())
}

/// Writes the row, with its timer set for its expiry.
pub(super) fn save(tx: &mut Transaction<'_>, row: &mut SessionRow) {
    save_with_timer(tx, row, row.expires_at(tx.limits()));
}

/// Its state is cleared afterwards, by its timer.
pub(super) fn end(
    tx: &mut Transaction<'_>,
    row: &mut SessionRow,
    reason: EndReason,
) -> Result<SessionEnd, Failure> {
    row.participants().for_each(|agent| tx.delete(&SESSIONS_OF.key((agent, &row.hash().0))));
    tx.count_down(&row.count_key())?;
    tx.delete(&CHECKPOINTS.key(row.hash()));
    tx.send(FeatureMessage::SessionEnded { holder: row.owner.agent, session_id: row.id.clone() })?;
    row.ended = Some((reason, tx.now));
    save_with_timer(tx, row, tx.now);
    Ok(SessionEnd::new(reason.to_string(), row.root))
}

/// Adds a response to the root of the session that it names, if that is its caller's. Only a
/// request that has entered the session keeps it from being idle.
pub fn add_to_root(
    tx: &mut Transaction<'_>,
    sealed: &SealedRecord<'_>,
    has_entered: bool,
) -> Result<(), Failure> {
    let Some((id, caller)) = sealed.record.session_id.as_ref().zip(sealed.session_caller) else {
        return Ok(());
    };
    if let Some(mut row) = find(tx, id)?.filter(|row| row.owner == *caller && row.ended.is_none()) {
        row.root.add(sealed.audit_id);
        row.last_response_id = Some(sealed.record.response_id.clone());
        if has_entered {
            row.last_used = tx.now;
        }
        tx.put(&SESSIONS.key(row.hash()), &row);
    }
    Ok(())
}

/// Refuses a session that is over, or is another caller's. One that does not exist passes.
pub(crate) fn check_open_if_known(
    tx: &mut Transaction<'_>,
    id: &str,
    caller: &CallerKey,
) -> Result<(), Failure> {
    find(tx, id)?.map_or(Ok(()), |session| session.check_open(tx, caller, true))
}

pub(crate) fn not_a_participant() -> Failure {
    Failure::new(
        401,
        "session-participant-mismatch",
        "this session is between others; use a Session-ID of your own",
    )
}

pub(crate) fn session_ended(reason: EndReason) -> Failure {
    let token =
        if reason == EndReason::TtlExpired { "session-expired" } else { "session-terminated" };
    Failure::new(
        410,
        token,
        format!("this session has ended ({reason}); begin another, with a new id"),
    )
}

pub(crate) fn save_with_timer(tx: &mut Transaction<'_>, row: &mut SessionRow, time: Timestamp) {
    let key = SESSIONS.key(row.hash());
    tx.clear_timer(std::mem::replace(&mut row.timer, time), &key);
    tx.set_timer(time, &key);
    tx.put(&key, row);
}
