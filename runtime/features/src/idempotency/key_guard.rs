//! The first request with a key: it holds the key until its seal, which keeps its reply.

use std::sync::Arc;

use agtp_core::{
    error::StoreError,
    request::{CallerKey, IdempotencyKey, Receipt, SealPart, SealedRecord},
    shard::{Shard, Transaction},
};
use agtp_model::{Contract, Digest, Failure, HandlerType, Reason, SideEffects};
use agtp_wire::header;

use super::{
    Idempotency,
    kept_replies::{free_key, keep_key},
    rows::{Account, KeptReply, KeyedRow},
};

/// The right to be the request that uses a key. Repeats wait until it is dropped.
pub(crate) struct KeyGuard {
    idempotency: Arc<Idempotency>,
    attempt: KeyedAttempt,
    declared_errors: Vec<String>,
    /// Whether repeats are waiting for it.
    is_held: bool,
}

/// One try of a request that has a key.
#[derive(Clone, Copy)]
pub struct KeyedAttempt {
    pub(crate) key: IdempotencyKey,
    /// The hash of the request.
    pub(crate) request: Digest,
    /// A key that is used anew, after a failure and for another request, gives another base.
    pub(super) base_key: IdempotencyKey,
    /// Whether it calls a service that may not be called twice.
    pub(super) goes_outside: bool,
    account: Account,
    /// What earlier tries of the same request did before they failed.
    earlier_effects: SideEffects,
}

impl KeyGuard {
    /// For a key that has just been taken.
    pub(super) fn new(
        idempotency: &Arc<Idempotency>,
        key: IdempotencyKey,
        request: Digest,
        caller: &CallerKey,
        contract: &Contract,
    ) -> Self {
        let mut attempt = KeyedAttempt::new(idempotency, key, request, caller);
        attempt.goes_outside =
            contract.handler == HandlerType::ExternalService && !contract.semantic.is_idempotent;
        Self {
            idempotency: Arc::clone(idempotency),
            attempt,
            declared_errors: contract.errors.clone(),
            is_held: true,
        }
    }

    /// For a run that is taken up again. Repeats must wait for it, unless its 202 is kept already.
    pub(crate) fn for_resumed_run(
        idempotency: &Arc<Idempotency>,
        (key, request): (IdempotencyKey, Digest),
        caller: &CallerKey,
        makes_repeats_wait: bool,
    ) -> Self {
        Self {
            idempotency: Arc::clone(idempotency),
            attempt: KeyedAttempt::new(idempotency, key, request, caller),
            declared_errors: vec![Reason::CompositionFailed.as_str().to_owned()],
            is_held: makes_repeats_wait && idempotency.holder_or_take(key).is_none(),
        }
    }

    /// Finds out what earlier tries did, since a failure must report that too.
    pub(super) fn begin(&mut self, receipt: &mut Receipt) -> Result<KeyedAttempt, StoreError> {
        let earlier = self.idempotency.unexpired(self.attempt.tries_key())?;
        self.attempt.earlier_effects = earlier.map_or(SideEffects::None, |row| row.side_effects);
        receipt.note_earlier_effects(self.attempt.earlier_effects);
        Ok(self.attempt)
    }

    /// Whether a failure is the endpoint's own answer, which a repeat must get too.
    fn is_declared(&self, failure: &Failure, sealed: &SealedRecord<'_>) -> bool {
        let was_never_sent =
            failure.is_any_of(&Reason::UPSTREAM) && sealed.side_effects == SideEffects::None;
        // However a durable handler's run has ended, it must not begin again.
        if sealed.record.run_records.is_some() {
            return true;
        }
        // A run that a limit has stopped keeps its reason, and takes that limit's status.
        (failure.status == 422 || sealed.is_a_run())
            && self.declared_errors.iter().any(|error| *error == failure.reason)
            && !was_never_sent
    }
}

impl SealPart for KeyGuard {
    /// Keeps a success or a declared error. After anything else the key may be used again.
    fn record(
        &mut self,
        tx: &mut Transaction<'_>,
        sealed: &SealedRecord<'_>,
    ) -> Result<(), Failure> {
        let SealedRecord { response, side_effects, .. } = *sealed;
        let KeyedAttempt { key, request, account, goes_outside, .. } = self.attempt;
        let mut row = KeyedRow::unanswered(request, side_effects);
        if sealed.failure.is_none_or(|failure| self.is_declared(failure, sealed)) {
            let header = |name| response.headers.get(name).map(String::from);
            row.reply = Some(KeptReply {
                status: response.status,
                body: response.body.clone(),
                body_at: None,
                media_type: header(header::CONTENT_TYPE).unwrap_or_default(),
                session_id: header(header::SESSION_ID),
                record: (sealed.record.agent_id, sealed.audit_id),
                side_effects,
            });
        }
        let mut until = key.until;
        if sealed.is_a_run() {
            // A run may have taken days, and one that has answered 202 may take days more.
            let limits = tx.limits();
            let from_now = if response.status == 202 {
                limits.run_seconds
            } else {
                limits.idempotency_seconds
            };
            until = until.max(tx.now.plus(from_now.duration()));
        }
        if row.reply.is_some() || sealed.is_a_run() {
            self.attempt.note_effects(tx, SideEffects::None)?;
            keep_key(tx, key.id, row, account, until)
        } else if !goes_outside {
            self.attempt.note_effects(tx, side_effects)
        } else if side_effects == SideEffects::None {
            free_key(tx, key.id)
        } else {
            Ok(())
        }
    }
}

impl Drop for KeyGuard {
    fn drop(&mut self) {
        if self.is_held {
            self.idempotency.in_use.lock().remove(&self.attempt.key.id).map(|freed| freed.set(()));
        }
    }
}

impl KeyedAttempt {
    fn new(
        idempotency: &Idempotency,
        key: IdempotencyKey,
        request: Digest,
        caller: &CallerKey,
    ) -> Self {
        Self {
            key,
            request,
            base_key: idempotency.expiring(key).derive(&[&request.0]),
            goes_outside: false,
            account: Account::of(caller),
            earlier_effects: SideEffects::None,
        }
    }

    /// For a turn that is about to make its first call. A kill would leave that call standing, with
    /// no seal to say so.
    pub fn note_first_call(self, shard: &Shard) -> Result<(), Failure> {
        match self.earlier_effects {
            SideEffects::None => {
                shard.transaction(|tx| self.note_effects(tx, SideEffects::Unknown))
            }
            _ => Ok(()),
        }
    }

    /// Marks the key itself as used, with no outcome yet.
    pub(super) fn note_begun(self, tx: &mut Transaction<'_>) -> Result<(), Failure> {
        let row = KeyedRow::unanswered(self.request, SideEffects::Unknown);
        keep_key(tx, self.key.id, row, self.account, self.key.until)
    }

    /// Remembers what its calls have done, in case it fails and is tried again.
    fn note_effects(self, tx: &mut Transaction<'_>, effects: SideEffects) -> Result<(), Failure> {
        let key = self.tries_key();
        match effects {
            SideEffects::None => free_key(tx, key.id),
            _ => keep_key(
                tx,
                key.id,
                KeyedRow::unanswered(self.request, effects),
                self.account,
                key.until,
            ),
        }
    }

    fn tries_key(self) -> IdempotencyKey {
        self.base_key.derive(&[b"tries"])
    }
}
