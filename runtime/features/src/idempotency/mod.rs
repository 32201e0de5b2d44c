//! Makes a request with an idempotency key take effect once. Its reply is kept in the same commit as
//! its record, and a repeat gets that reply.

mod kept_replies;
mod key_guard;
mod rows;

use std::{collections::HashMap, sync::Arc};

use agtp_core::{
    error::StoreError,
    failures::internal,
    files::Limits,
    request::{CallOutcome, Granted, IdempotencyKey, Receipt, Reply, RequestIds, SealParts},
    rows::Expiring,
    shard::{Shard, Transaction},
};
use agtp_model::{AgentId, Contract, Digest, Failure, SideEffects, Timestamp};
use agtp_wire::{header, signed::PriorAction};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::SetOnce;

pub(crate) use self::key_guard::KeyGuard;
use self::{
    kept_replies::{check_room, kept_body, remove_if_due},
    key_guard::KeyedAttempt,
    rows::{Account, KEYS, KeptReply, KeyedRow},
};

/// The idempotency keys of one shard.
pub struct Idempotency {
    shard: Arc<Shard>,
    limits: Limits,
    /// The keys whose first request has not been sealed yet. Each is set when that happens.
    in_use: Mutex<HashMap<Digest, Arc<SetOnce<()>>>>,
}

/// What a request's key means for it.
pub enum KeyCheck {
    /// It is a repeat, and this is the first reply.
    Repeat(Reply),
    /// It goes on.
    New(KeyUse),
}

/// What a request that goes on has from its key. Both parts are `None` if it has no key.
#[derive(Clone, Copy, Default)]
pub struct KeyUse {
    /// What the keys of its own calls derive from.
    pub base_key: Option<IdempotencyKey>,
    /// Present if its reply is to be kept.
    pub attempt: Option<KeyedAttempt>,
}

impl Idempotency {
    pub(crate) fn new(shard: &Arc<Shard>, limits: Limits) -> Arc<Self> {
        Arc::new(Self { shard: Arc::clone(shard), limits, in_use: Mutex::default() })
    }

    /// Looks at the key of a request whose input is valid. If another request has that key, it waits
    /// for that one first.
    pub async fn check(
        self: &Arc<Self>,
        granted: &Granted<'_>,
        target: AgentId,
        contract: &Contract,
        input: &Value,
        receipt: &mut Receipt,
        parts: &mut SealParts,
    ) -> Result<KeyCheck, Failure> {
        let Granted { incoming, ids, .. } = granted;
        let Some(caller) = &granted.caller.key else { return Ok(KeyCheck::New(KeyUse::default())) };
        let derived = incoming.source.internal().and_then(|call| call.key);
        // A step's key is its run's, whatever its input says.
        let stated = ids.idempotency_key.as_ref().filter(|_| incoming.source.step().is_none());
        let chosen = stated.map(|text| IdempotencyKey::chosen(caller, text, self.expiry()));
        // A reminder or a notification moves on with its turn, and so needs no key. A run outlasts a
        // restart, so the request that is then made again must find it.
        let needs_key = contract.is_durable
            || contract.approval.is_some()
            || incoming.source.task_message().is_some()
            || (contract.acts()
                && (incoming.source.trigger().is_none() || contract.may_start_a_run()));
        let Some(key) = chosen.or(derived).filter(|_| needs_key) else {
            return Ok(KeyCheck::New(KeyUse {
                base_key: derived.map(|key| self.expiring(key)),
                attempt: None,
            }));
        };
        let whole =
            (target, &contract.method, &contract.path, ids.is_enveloped, &ids.session_id, input);
        let request = Digest::of(serde_json::to_vec(&whole).map_err(internal)?);

        self.wait_to_take(key).await?;
        let mut guard = KeyGuard::new(self, key, request, caller, contract);
        match self.unexpired(key)? {
            None => {
                if key.until < Timestamp::NEVER {
                    check_room(self.shard.rows(), &self.limits, Account::of(caller))?;
                }
                let attempt = guard.begin(receipt)?;
                parts.push(Box::new(guard));
                Ok(KeyCheck::New(KeyUse {
                    base_key: Some(attempt.base_key),
                    attempt: Some(attempt),
                }))
            }
            Some(first) if first.request != request => Err(Failure::new(
                409,
                "idempotency-conflict",
                "this key was used for a different request; use a new key",
            )),
            Some(KeyedRow { reply: Some(reply), .. }) => {
                self.repeat(reply, ids, receipt).map(KeyCheck::Repeat)
            }
            Some(KeyedRow { reply: None, .. }) => Err(outcome_unknown()),
        }
    }

    /// A call beyond the host cannot commit with its turn, so its attempt is stored beforehand.
    pub fn note_outside_attempt(&self, key_use: KeyUse) -> Result<(), Failure> {
        let Some(attempt) = key_use.attempt.filter(|attempt| attempt.goes_outside) else {
            return Ok(());
        };
        self.shard.transaction(|tx| attempt.note_begun(tx))
    }

    /// How the request with this key ended, if one has taken effect. It waits for one that is running.
    pub(crate) async fn recall(&self, key: IdempotencyKey) -> Option<CallOutcome> {
        let holder = self.in_use.lock().get(&key.id).cloned();
        if let Some(holder) = holder {
            holder.wait().await;
        }
        Some(match self.shard.rows().get(&KEYS.key(key.id)).map_err(internal).transpose()? {
            Ok(Expiring { value: KeyedRow { reply: Some(reply), .. }, .. }) => {
                let record = PriorAction::new(reply.record.0, reply.record.1);
                CallOutcome::read(reply.status, reply.body, record, reply.side_effects).await
            }
            Ok(_) | Err(_) => CallOutcome::unrecorded(outcome_unknown()),
        })
    }

    pub(crate) fn on_timer(tx: &mut Transaction<'_>, row: &[u8]) -> Option<Result<(), Failure>> {
        KEYS.parse(row).map(|key| remove_if_due(tx, key, tx.now))
    }

    /// The first reply again, under a record that names the first.
    fn repeat(
        &self,
        mut kept: KeptReply,
        ids: &RequestIds,
        receipt: &mut Receipt,
    ) -> Result<Reply, Failure> {
        if let Some(stored_key) = &kept.body_at {
            kept.body = kept_body(self.shard.rows(), stored_key)?.ok_or_else(|| not_kept(&kept))?;
        }
        receipt.note_repeat(PriorAction::new(kept.record.0, kept.record.1));
        let issued = kept.session_id.filter(|_| ids.session_id.is_none());
        Ok(Reply::bytes(kept.body, kept.media_type)
            .status(kept.status)
            .with_side_effects(kept.side_effects)
            .with_header(header::SESSION_ID, issued))
    }

    async fn wait_to_take(&self, key: IdempotencyKey) -> Result<(), Failure> {
        let clock = self.shard.clock();
        let give_up_at = clock.instant() + self.limits.handler_seconds.duration();
        while let Some(holder) = self.holder_or_take(key) {
            if clock.timeout_at(give_up_at, holder.wait()).await.is_none() {
                let explanation = "the first request with this key is still running; ask again";
                let mut failure = Failure::new(409, "request-in-progress", explanation);
                failure.side_effects = SideEffects::Unknown;
                return Err(failure.retry_after(5));
            }
        }
        Ok(())
    }

    /// Takes a key that is free. Otherwise it returns what is set when the key is free again.
    fn holder_or_take(&self, key: IdempotencyKey) -> Option<Arc<SetOnce<()>>> {
        let mut keys = self.in_use.lock();
        let holder = keys.get(&key.id).cloned();
        keys.entry(key.id).or_default();
        holder
    }

    fn unexpired(&self, key: IdempotencyKey) -> Result<Option<KeyedRow>, StoreError> {
        let row = self.shard.rows().get(&KEYS.key(key.id))?;
        Ok(row.filter(|row| row.until > self.shard.clock().now()).map(|row| row.value))
    }

    fn expiry(&self) -> Timestamp {
        self.shard.clock().now().plus(self.limits.idempotency_seconds.duration())
    }

    fn expiring(&self, key: IdempotencyKey) -> IdempotencyKey {
        key.or_until(self.shard.clock().now().plus(self.limits.retention_seconds.duration()))
    }
}

/// Removes a lasting key, for the run or the task that made it.
pub(crate) fn forget_key(tx: &mut Transaction<'_>, key: IdempotencyKey) {
    tx.delete(&KEYS.key(key.id));
}

fn not_kept(reply: &KeptReply) -> Failure {
    let explanation = "the first request with this key has ended and is not run again, but its reply was dropped to keep within kept_reply_bytes_per_caller; audit_id names its record";
    let mut failure = Failure::new(409, "reply-not-kept", explanation);
    failure.side_effects = reply.side_effects;
    failure.with("first_status", reply.status).with("audit_id", reply.record.1)
}

fn outcome_unknown() -> Failure {
    let explanation = "the first request with this key was begun, and how it ended is not known; check what it did, and then use a new key";
    let mut failure = Failure::new(409, agtp_model::Reason::OutcomeUnknown, explanation);
    failure.side_effects = SideEffects::Unknown;
    failure
}
