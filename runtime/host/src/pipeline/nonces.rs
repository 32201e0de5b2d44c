//! Makes each signed request good for one use, across restarts too.
//!
//! A nonce is kept in memory until its signature expires. After that, the host remembers only the
//! second in which it was signed, and refuses all signatures dated in that second, even if the
//! clock is set back. A restart drops all nonces in the same way, except those dated in the future
//! by a caller's fast clock. Those are stored, as are those of the second in which a host stops.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use agtp_core::{
    error::StoreError,
    failures::unproven,
    files::Limits,
    rows::{RowKey, Table},
    shard::Shard,
};
use agtp_model::{AgentId, Digest, Failure};
use agtp_wire::signed::{SIGNATURE_WINDOW_SECONDS, SignedRequest};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::spans::Spans;

/// The seconds in which accepted signatures were dated, except for the signatures in [`NONCES`].
pub(crate) const SIGNED_SECONDS: Table<(), Spans> = Table::single_writer(b"signed-seconds");
/// By its second and its nonce: a signature that was dated ahead of the host's clock.
const NONCES: Table<(i64, Vec<u8>), NonceRow> = Table::single_writer(b"nonce/");

#[derive(Serialize, Deserialize)]
struct NonceRow {
    caller: AgentId,
    nonce: Digest,
    issued_at: i64,
}

/// The first half of the nonce's hash. It is enough to tell nonces apart, and takes half the
/// memory.
type Nonce = [u8; 16];

pub(crate) struct Nonces {
    per_caller_max: usize,
    total_max: usize,
    seen: Mutex<SeenNonces>,
}

#[derive(Default)]
struct SeenNonces {
    /// Signatures dated in these seconds are refused.
    forgotten: Spans,
    /// What `forgotten` will be after a restart. It is stored.
    used: Spans,
    /// The second in which the host started.
    started: i64,
    last_swept: i64,
    nonces: HashSet<Nonce>,
    counts: HashMap<AgentId, usize>,
    by_second: BTreeMap<i64, NoncesOfSecond>,
}

#[derive(Default)]
struct NoncesOfSecond {
    by_caller: HashMap<AgentId, Vec<Nonce>>,
    stored: Vec<Nonce>,
}

impl Nonces {
    /// After a restart within a second of the last signed request, this waits for that second to
    /// end, so that no fresh signature is taken for an old one.
    pub(crate) fn recover(shard: &Shard, limits: &Limits) -> Result<Self, StoreError> {
        let used = shard.rows().get(&SIGNED_SECONDS.key(()))?.unwrap_or_default();
        let now = shard.clock().now();
        if used.contains(now.unix_seconds()) {
            std::thread::sleep(Duration::from_micros(
                1_000_000 - now.unix_micros().unsigned_abs() % 1_000_000,
            ));
        }
        let started = now.unix_seconds();
        let mut seen =
            SeenNonces { forgotten: used.clone(), used, started, ..SeenNonces::default() };
        for row in shard.rows().values(NONCES.all()) {
            let NonceRow { caller, nonce, issued_at } = row?;
            seen.add(caller, shorten(nonce), issued_at).stored.push(shorten(nonce));
        }
        Ok(Self {
            per_caller_max: limits.signatures_per_caller.get(),
            total_max: limits.signatures_total.get(),
            seen: Mutex::new(seen),
        })
    }

    /// Stores the nonces of this second, so that the next host need not wait for its end.
    pub(crate) fn hand_over(&self, shard: &Shard) -> Result<(), Failure> {
        let now = shard.clock().now().unix_seconds();
        let mut seen = self.seen.lock();
        if seen.forgotten.contains(now) {
            return Ok(());
        }
        let mut tx = shard.begin();
        if let Some(NoncesOfSecond { by_caller, stored }) = seen.by_second.get_mut(&now) {
            stored.clear();
            for (caller, short) in
                by_caller.iter().flat_map(|(id, own)| own.iter().map(|it| (*id, *it)))
            {
                let nonce =
                    Digest(std::array::from_fn(|byte| short.get(byte).copied().unwrap_or(0)));
                tx.put(&NONCES.key((now, &short)), &NonceRow { caller, nonce, issued_at: now });
                stored.push(short);
            }
        }
        seen.used.remove_last(now);
        tx.put(&SIGNED_SECONDS.key(()), &seen.used);
        Ok(tx.commit().map(drop)?)
    }

    /// Accepts a signature once, and refuses a replay. What it stores is committed before the
    /// request's record, so it is on disk before the reply is sent.
    pub(crate) fn spend(
        &self,
        shard: &Shard,
        caller: AgentId,
        signed: SignedRequest,
        now: i64,
    ) -> Result<(), Failure> {
        let nonce = shorten(signed.nonce);
        let issued_at = signed.issued_at;
        let mut seen = self.seen.lock();
        // A store that was restored knows nothing of the signatures just before this start.
        let is_from_before = issued_at < seen.started && seen.started <= now;
        if is_from_before || seen.forgotten.contains(issued_at) {
            return Err(unproven(
                "the Request-Signature is dated before this host started, or at a time that its clock has shown before; sign the request again",
            ));
        }
        if seen.nonces.contains(&nonce) {
            return Err(unproven(
                "the Request-Signature has been used before; sign each request anew",
            ));
        }
        let mut expired = Vec::new();
        let mut dated_ahead = None;
        let mut has_new_second = now != seen.last_swept && seen.sweep(now, &mut expired);
        let is_full = seen.nonces.len() >= self.total_max
            || seen.counts.get(&caller).is_some_and(|&n| n >= self.per_caller_max);
        if !is_full {
            let second = seen.add(caller, nonce, issued_at);
            if issued_at > now {
                second.stored.push(nonce);
                dated_ahead = Some(NonceRow { caller, nonce: signed.nonce, issued_at });
            } else if !seen.used.contains(issued_at) {
                seen.used.add(issued_at, now);
                has_new_second = true;
            }
        }
        if has_new_second || dated_ahead.is_some() || !expired.is_empty() {
            let mut tx = shard.begin();
            expired.iter().for_each(|key| tx.delete(key));
            dated_ahead.inspect(|row| tx.put(&NONCES.key((issued_at, &nonce)), row));
            if has_new_second {
                tx.put(&SIGNED_SECONDS.key(()), &seen.used);
            }
            tx.commit()?;
        }
        if is_full {
            let explanation = "too many recent signatures to remember; slow down, or prove the key by client certificate";
            return Err(Failure::new(429, "signature-rate-exceeded", explanation).retry_after(5));
        }
        Ok(())
    }
}

impl SeenNonces {
    fn add(&mut self, caller: AgentId, nonce: Nonce, issued_at: i64) -> &mut NoncesOfSecond {
        self.nonces.insert(nonce);
        *self.counts.entry(caller).or_default() += 1;
        let second = self.by_second.entry(issued_at).or_default();
        second.by_caller.entry(caller).or_default().push(nonce);
        second
    }

    /// Forgets what lies outside the window, on either side. Returns whether `used` has grown.
    fn sweep(&mut self, now: i64, expired: &mut Vec<RowKey<NonceRow>>) -> bool {
        self.last_swept = now;
        if now < self.started {
            // The clock has been set back, so the start is no longer a bound.
            self.started = i64::MIN;
        }
        let is_outside =
            |second: &i64, _: &mut NoncesOfSecond| (second - now).abs() > SIGNATURE_WINDOW_SECONDS;
        let mut has_grown = false;
        for (issued_at, NoncesOfSecond { by_caller, stored }) in
            self.by_second.extract_if(.., is_outside)
        {
            self.forgotten.add(issued_at, now);
            if !self.used.contains(issued_at) {
                self.used.add(issued_at, now);
                has_grown = true;
            }
            expired.extend(stored.iter().map(|nonce| NONCES.key((issued_at, nonce))));
            for (caller, nonces) in by_caller {
                nonces.iter().for_each(|nonce| _ = self.nonces.remove(nonce));
                let left =
                    self.counts.remove(&caller).unwrap_or_default().saturating_sub(nonces.len());
                self.counts.extend((left > 0).then_some((caller, left)));
            }
        }
        has_grown
    }
}

fn shorten(nonce: Digest) -> Nonce {
    std::array::from_fn(|byte| nonce.0[byte])
}
