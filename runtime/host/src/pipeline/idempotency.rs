//! Makes an action with a key happen once. Its reply is kept in the batch of its own record.

use std::{collections::HashMap, sync::Arc};

use agtp_model::{
    AgentId, AuditId, Contract, Digest, Failure, HandlerType, SideEffects, Timestamp,
};
use agtp_wire::{Response, header, is_success, signed::PriorAction};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::SetOnce;

use super::Called;
use crate::{
    change::Change,
    error::internal,
    host::Host,
    rows::{self, Expiring, KeptReply, Key, KeyedRow, Owner},
};

/// The keys whose first request has not been sealed yet.
#[derive(Default)]
pub(crate) struct KeysInUse(Mutex<HashMap<Digest, Arc<SetOnce<()>>>>);

/// The right to be the request that uses a key. Repeats wait until it is dropped.
pub(crate) struct Claim {
    host: Arc<Host>,
    key: Key,
    request: Digest,
    declared_errors: Vec<String>,
    goes_outside: bool,
    /// Whether it is a run's, whose steps stand whatever becomes of its response.
    is_a_run: bool,
    /// Whether repeats are waiting for it.
    is_held: bool,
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
    let claim = Claim {
        host: Arc::clone(host),
        key,
        request,
        declared_errors: contract.errors.clone(),
        goes_outside,
        is_a_run: false,
        is_held: true,
    };
    let row: Option<Expiring<KeyedRow>> =
        rows::get(&host.store, &rows::keyed(key.id)).map_err(internal)?;
    match row.filter(|row| row.until > host.clock.now()).map(|row| row.value) {
        None => Ok(Use::First(claim)),
        Some(first) if first.request != request => Err(Failure::new(
            409,
            "idempotency-conflict",
            "this key was used for a different request; use a new key",
        )),
        Some(KeyedRow { reply: Some(reply), .. }) => Ok(Use::Repeat(reply)),
        Some(KeyedRow { reply: None, .. }) => Err(outcome_unknown()),
    }
}

/// How the request with this key ended, if one has taken effect. It waits for one that is running.
pub(crate) async fn recall(host: &Host, key: Key) -> Option<Called> {
    let holder = host.keys_in_use.0.lock().get(&key.id).cloned();
    if let Some(holder) = holder {
        holder.wait().await;
    }
    Some(
        match rows::get::<Expiring<KeyedRow>>(&host.store, &rows::keyed(key.id))
            .map_err(internal)
            .transpose()?
        {
            Ok(Expiring {
                value:
                    KeyedRow {
                        reply: Some(KeptReply { status, body, record, side_effects, .. }), ..
                    },
                ..
            }) => Called::read((status, &body), PriorAction::new(record.0, record.1), side_effects),
            Ok(_) | Err(_) => Called::unrecorded(outcome_unknown()),
        },
    )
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
    pub(crate) fn restore(host: &Arc<Host>, (key, request): (Key, Digest), is_held: bool) -> Self {
        let is_held = is_held && host.keys_in_use.holder_or_take(key.id).is_none();
        let declared_errors = vec![agtp_recipes::run::FAILED.to_owned()];
        Self {
            host: Arc::clone(host),
            key,
            request,
            declared_errors,
            goes_outside: false,
            is_a_run: true,
            is_held,
        }
    }

    /// A call beyond the host cannot commit with its turn, so the attempt is noted beforehand.
    pub(super) fn note_attempt(&self) -> Result<(), Failure> {
        if !self.goes_outside {
            return Ok(());
        }
        self.host.change(|change| {
            change.put_until(
                &rows::keyed(self.key.id),
                KeyedRow { request: self.request, reply: None },
                self.key.until,
            );
            Ok(())
        })
    }

    /// Keeps a success or a declared error. After anything else the key may be used again.
    pub(crate) fn settle(
        &self,
        change: &mut Change<'_>,
        response: &Response,
        reason: &str,
        (record, side_effects): ((AgentId, AuditId), SideEffects),
    ) {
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
        if is_success(response.status) || is_declared {
            let header = |name| response.headers.get(name).map(String::from);
            let (media_type, session_id) =
                (header(header::CONTENT_TYPE).unwrap_or_default(), header(header::SESSION_ID));
            let reply = KeptReply {
                status: response.status,
                body: response.body.clone(),
                media_type,
                session_id,
                record,
                side_effects,
            };
            change.put_until(
                &rows::keyed(self.key.id),
                KeyedRow { request: self.request, reply: Some(reply) },
                until,
            );
        } else if self.is_a_run {
            change.put_until(
                &rows::keyed(self.key.id),
                KeyedRow { request: self.request, reply: None },
                until,
            );
        } else if self.goes_outside && side_effects == SideEffects::None {
            change.delete(&rows::keyed(self.key.id));
        }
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
