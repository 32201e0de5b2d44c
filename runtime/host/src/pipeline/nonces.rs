//! Makes each signed request good for one use, across restarts too.
//!
//! Nonces live in memory until their signatures expire. A restart forgets them, so the host then
//! refuses everything signed up to the last second in which it accepted a signature. Only those
//! dated later than that, by a caller's fast clock, need to be stored.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use agtp_model::{AgentId, Digest, Failure, Timestamp};
use agtp_storage::{Batch, Error, Store};
use agtp_wire::signed::{SIGNATURE_WINDOW_SECONDS, SignedRequest};
use parking_lot::Mutex;

use super::identify::unproven;
use crate::{
    deployment::Limits,
    error::internal,
    rows::{self, NonceRow},
};

/// Half a hash tells nonces apart, in half the memory.
type Nonce = [u8; 16];

pub(crate) struct Nonces {
    per_caller_max: usize,
    total_max: usize,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Signatures dated before this are refused. It never falls, even if the clock does.
    oldest_accepted: i64,
    last_signed: i64,
    nonces: HashSet<Nonce>,
    counts: HashMap<AgentId, usize>,
    by_second: BTreeMap<i64, Second>,
}

#[derive(Default)]
struct Second {
    by_caller: HashMap<AgentId, Vec<Nonce>>,
    stored: Vec<Nonce>,
}

impl Nonces {
    /// After a restart within a second of the last signed request, this waits for that second to
    /// end, so that no fresh signature is taken for an old one.
    pub(crate) fn recover(store: &Store, limits: &Limits) -> Result<Self, Error> {
        let last_signed = rows::get(store, rows::LAST_SIGNED)?.unwrap_or(0);
        let now = Timestamp::now();
        if now.unix_seconds() == last_signed {
            std::thread::sleep(Duration::from_micros(
                1_000_000 - now.unix_micros().unsigned_abs() % 1_000_000,
            ));
        }
        let mut seen = Seen {
            oldest_accepted: now.unix_seconds().max(last_signed + 1),
            last_signed,
            ..Seen::default()
        };
        for row in store.scan(rows::NONCES, None) {
            let NonceRow { caller, nonce, issued_at } = rows::decode(&row?.1)?;
            seen.add(caller, shorten(nonce), issued_at).stored.push(shorten(nonce));
        }
        Ok(Self {
            per_caller_max: limits.signatures_per_caller.get(),
            total_max: limits.signatures_total.get(),
            seen: Mutex::new(seen),
        })
    }

    /// What this stores comes before the request's record in the log, so it is durable first.
    pub(super) fn spend(
        &self,
        store: &Store,
        caller: AgentId,
        signed: SignedRequest,
        now: i64,
    ) -> Result<(), Failure> {
        let (nonce, issued_at) = (shorten(signed.nonce), signed.issued_at);
        let mut seen = self.seen.lock();
        if issued_at < seen.oldest_accepted {
            return Err(unproven(
                "the Request-Signature is dated before this host started; sign the request again",
            ));
        }
        if seen.nonces.contains(&nonce) {
            return Err(unproven(
                "the Request-Signature has been used before; sign each request anew",
            ));
        }
        let mut batch = (now > seen.last_signed).then(|| seen.advance_to(now));
        let is_full = seen.nonces.len() >= self.total_max
            || seen.counts.get(&caller).is_some_and(|&n| n >= self.per_caller_max);
        if !is_full {
            let second = seen.add(caller, nonce, issued_at);
            if issued_at > now {
                second.stored.push(nonce);
                let row = NonceRow { caller, nonce: signed.nonce, issued_at };
                rows::put(batch.get_or_insert_default(), &key(issued_at, &nonce), &row);
            }
        }
        batch.map(|batch| store.commit(batch)).transpose().map_err(internal)?;
        if is_full {
            let explanation = "too many recent signatures to remember; slow down, or prove the key by client certificate";
            return Err(Failure::new(429, "signature-rate-exceeded", explanation).retry_after(5));
        }
        Ok(())
    }
}

impl Seen {
    fn add(&mut self, caller: AgentId, nonce: Nonce, issued_at: i64) -> &mut Second {
        self.nonces.insert(nonce);
        *self.counts.entry(caller).or_default() += 1;
        let second = self.by_second.entry(issued_at).or_default();
        second.by_caller.entry(caller).or_default().push(nonce);
        second
    }

    /// Forgets what has expired, and returns the store's share of that.
    fn advance_to(&mut self, now: i64) -> Batch {
        let mut batch = Batch::default();
        self.last_signed = now;
        self.oldest_accepted = self.oldest_accepted.max(now - SIGNATURE_WINDOW_SECONDS);
        rows::put(&mut batch, rows::LAST_SIGNED, &now);
        while let Some(entry) = self
            .by_second
            .first_entry()
            .filter(|entry| *entry.key() < now - SIGNATURE_WINDOW_SECONDS)
        {
            let (issued_at, Second { by_caller, stored }) = entry.remove_entry();
            stored.iter().for_each(|nonce| batch.delete(&key(issued_at, nonce)));
            for (caller, nonces) in by_caller {
                nonces.iter().for_each(|nonce| _ = self.nonces.remove(nonce));
                let left =
                    self.counts.remove(&caller).unwrap_or_default().saturating_sub(nonces.len());
                self.counts.extend((left > 0).then_some((caller, left)));
            }
        }
        batch
    }
}

fn shorten(nonce: Digest) -> Nonce {
    std::array::from_fn(|byte| nonce.0[byte])
}

fn key(issued_at: i64, nonce: &Nonce) -> Vec<u8> {
    [rows::NONCES, &issued_at.to_be_bytes(), nonce].concat()
}
