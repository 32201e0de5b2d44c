//! Makes an action with a key happen once. Its reply is kept in the batch of its own record.

use std::{collections::HashMap, sync::Arc};

use agtp_model::{
    AgentId, AuditId, Contract, Digest, Failure, HandlerType, SideEffects, Timestamp,
};
use agtp_wire::{Response, header, is_success, signed::PriorAction};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::SetOnce;

use super::{Called, kept_replies};
use crate::{
    change::Change,
    host::Host,
    rows::{Account, Expiring, KeptReply, Key, KeyedRow, Owner, RunRow},
};

/// The keys whose first request has not been sealed yet.
#[derive(Default)]
pub(crate) struct KeysInUse(Mutex<HashMap<Digest, Arc<SetOnce<()>>>>);

/// The right to be the request that uses a key. Repeats wait until it is dropped.
pub(crate) struct Claim {
    host: Arc<Host>,
    key: Key,
    request: Digest,
    account: Account,
    /// What earlier tries of the same request did before they failed.
    pub(super) earlier_effects: SideEffects,
    declared_errors: Vec<String>,
    goes_outside: bool,
    /// Whether it is a run's, whose steps stand whatever becomes of its response.
    is_a_run: bool,
    /// Whether repeats are waiting for it.
    is_held: bool,
}

/// Remembers what a keyed request's calls have done, in case it fails and is tried again.
#[derive(Clone, Copy)]
pub(super) struct Tries {
    key: Key,
    request: Digest,
    account: Account,
}

pub(super) enum Use {
    First(Claim),
    Repeat(KeptReply),
}

impl Key {
    /// A key that a caller chose. No other caller, and nothing that the host derives, can have it.
    pub(super) fn chosen(host: &Host, caller: &Owner, text: &str) -> Self {
        let until = host.clock.now().plus(host.limits.idempotency_seconds.duration());
        Self { id: Digest::of(json!([caller, text]).to_string()), until }
    }

    /// A key that is kept until whoever made it removes it.
    pub(crate) fn lasting(id: Digest) -> Self {
        Self { id, until: Timestamp::NEVER }
    }

    /// The same, for work whose keys nobody will remove.
    pub(super) fn expiring(self, host: &Host) -> Self {
        let until = if self.until == Timestamp::NEVER {
            host.clock.now().plus(host.limits.retention_seconds.duration())
        } else {
            self.until
        };
        Self { until, ..self }
    }

    /// The key of one part of this key's work.
    pub(crate) fn derive(&self, part: &[&[u8]]) -> Self {
        Self { id: Digest::of_parts(&[&[b"derived", &self.id.0[..]], part].concat()), ..*self }
    }
}

/// Waits while another request has the key, and then says whether this one is the first.
pub(super) async fn take(
    host: &Arc<Host>,
    key: Key,
    request: Digest,
    account: Account,
    contract: &Contract,
) -> Result<Use, Failure> {
    let give_up_at = host.clock.instant() + host.limits.handler_seconds.duration();
    while let Some(first) = host.keys_in_use.holder_or_take(key.id) {
        tokio::select! {
            _ = first.wait() => {}
            () = host.clock.sleep_until(give_up_at) => {
                let mut failure = Failure::new(409, "request-in-progress", "the first request with this key is still running; ask again");
                failure.side_effects = SideEffects::Unknown;
                return Err(failure.retry_after(5));
            }
        }
    }
    let goes_outside =
        contract.handler == HandlerType::ExternalService && !contract.semantic.is_idempotent;
    let mut claim = Claim {
        host: Arc::clone(host),
        key,
        request,
        account,
        earlier_effects: SideEffects::None,
        declared_errors: contract.errors.clone(),
        goes_outside,
        is_a_run: false,
        is_held: true,
    };
    let unexpired = |key: Key| {
        let row = kept_replies::find(&host.store, key.id)?;
        Ok::<_, Failure>(row.filter(|row| row.until > host.clock.now()).map(|row| row.value))
    };
    match unexpired(key)? {
        None => {
            if key.until < Timestamp::NEVER {
                kept_replies::check_room(host, account)?;
            }
            let earlier = unexpired(claim.tries().key)?;
            claim.earlier_effects = earlier.map_or(SideEffects::None, |row| row.side_effects);
            Ok(Use::First(claim))
        }
        Some(first) if first.request != request => Err(Failure::new(
            409,
            "idempotency-conflict",
            "this key was used for a different request; use a new key",
        )),
        Some(KeyedRow { reply: Some(mut reply), .. }) => {
            if let Some(place) = &reply.body_at {
                reply.body =
                    kept_replies::body(&host.store, place)?.ok_or_else(|| not_kept(&reply))?;
            }
            Ok(Use::Repeat(reply))
        }
        Some(KeyedRow { reply: None, .. }) => Err(outcome_unknown()),
    }
}

fn not_kept(reply: &KeptReply) -> Failure {
    let explanation = "the first request with this key has ended and is not run again, but its reply was dropped to keep within kept_reply_bytes_per_caller; audit_id names its record";
    let mut failure = Failure::new(409, "reply-not-kept", explanation);
    failure.side_effects = reply.side_effects;
    failure.with("first_status", reply.status).with("audit_id", reply.record.1)
}

/// How the request with this key ended, if one has taken effect. It waits for one that is running.
pub(crate) async fn recall(host: &Host, key: Key) -> Option<Called> {
    let holder = host.keys_in_use.0.lock().get(&key.id).cloned();
    if let Some(holder) = holder {
        holder.wait().await;
    }
    Some(match kept_replies::find(&host.store, key.id).transpose()? {
        Ok(Expiring { value: KeyedRow { reply: Some(reply), .. }, .. }) => {
            let record = PriorAction::new(reply.record.0, reply.record.1);
            Called::read(reply.status, reply.body, record, reply.side_effects).await
        }
        Ok(_) | Err(_) => Called::unrecorded(outcome_unknown()),
    })
}

fn outcome_unknown() -> Failure {
    let explanation = "the first request with this key was begun, and how it ended is not known; check what it did, and then use a new key";
    let mut failure = Failure::new(409, "outcome-unknown", explanation);
    failure.side_effects = SideEffects::Unknown;
    failure
}

impl Claim {
    /// What the keys of its own calls derive from. A key that is used anew, after a failure and for
    /// another request, gives others.
    pub(crate) fn base(&self) -> Key {
        self.key.expiring(&self.host).derive(&[&self.request.0])
    }

    /// Notes that a run has begun under it, and returns what [`restore`](Self::restore) takes.
    pub(crate) fn for_a_run(&mut self) -> (Key, Digest) {
        self.is_a_run = true;
        (self.key, self.request)
    }

    /// For a run that is taken up again. It must be held unless the run has a reply kept already.
    pub(crate) fn restore(host: &Arc<Host>, run: &RunRow, is_held: bool) -> Option<Self> {
        let (key, request) = run.claim?;
        let is_held = is_held && host.keys_in_use.holder_or_take(key.id).is_none();
        let declared_errors = vec![agtp_recipes::run::FAILED.to_owned()];
        Some(Self {
            host: Arc::clone(host),
            key,
            request,
            account: run.owner.account(),
            earlier_effects: SideEffects::None,
            declared_errors,
            goes_outside: false,
            is_a_run: true,
            is_held,
        })
    }

    pub(super) fn tries(&self) -> Tries {
        Tries { key: self.base().derive(&[b"tries"]), request: self.request, account: self.account }
    }

    /// A call beyond the host cannot commit with its turn, so the attempt is noted beforehand.
    pub(super) fn note_attempt(&self) -> Result<(), Failure> {
        if !self.goes_outside {
            return Ok(());
        }
        let row = KeyedRow::unanswered(self.request, SideEffects::Unknown);
        self.host.change(|change| {
            kept_replies::keep(change, self.key.id, row, self.account, self.key.until)
        })
    }

    /// Keeps a success or a declared error. After anything else the key may be used again.
    pub(crate) fn settle(
        &self,
        change: &mut Change<'_>,
        response: &Response,
        reason: &str,
        (record, side_effects): ((AgentId, AuditId), SideEffects),
    ) -> Result<(), Failure> {
        let is_untried = reason.starts_with("upstream_") && side_effects == SideEffects::None;
        // A run that a limit has stopped keeps its reason, and takes that limit's status.
        let is_declared = (response.status == 422 || self.is_a_run)
            && self.declared_errors.iter().any(|error| error == reason)
            && !is_untried;
        // A run may have taken days, and one that has answered 202 may take days more.
        let limits = &self.host.limits;
        let afresh = if response.status == 202 {
            limits.session_seconds
        } else {
            limits.idempotency_seconds
        };
        let until = if self.is_a_run {
            self.key.until.max(change.now.plus(afresh.duration()))
        } else {
            self.key.until
        };
        let mut row = KeyedRow::unanswered(self.request, side_effects);
        if is_success(response.status) || is_declared {
            let header = |name| response.headers.get(name).map(String::from);
            row.reply = Some(KeptReply {
                status: response.status,
                body: response.body.clone(),
                body_at: None,
                media_type: header(header::CONTENT_TYPE).unwrap_or_default(),
                session_id: header(header::SESSION_ID),
                record,
                side_effects,
            });
        }
        if row.reply.is_some() || self.is_a_run {
            self.tries().note(change, SideEffects::None)?;
            kept_replies::keep(change, self.key.id, row, self.account, until)
        } else if !self.goes_outside {
            self.tries().note(change, side_effects)
        } else if side_effects == SideEffects::None {
            kept_replies::remove(change, self.key.id)
        } else {
            Ok(())
        }
    }
}

impl Tries {
    pub(super) fn note(self, change: &mut Change<'_>, effects: SideEffects) -> Result<(), Failure> {
        if effects == SideEffects::None {
            return kept_replies::remove(change, self.key.id);
        }
        let row = KeyedRow::unanswered(self.request, effects);
        kept_replies::keep(change, self.key.id, row, self.account, self.key.until)
    }
}

impl KeysInUse {
    fn holder_or_take(&self, key: Digest) -> Option<Arc<SetOnce<()>>> {
        let mut keys = self.0.lock();
        let holder = keys.get(&key).cloned();
        keys.entry(key).or_default();
        holder
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.is_held {
            self.host.keys_in_use.0.lock().remove(&self.key.id).map(|done| done.set(()));
        }
    }
}
