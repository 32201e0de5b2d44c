//! Keeps senders who have proven nothing from filling the disk with records.

use std::{
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use agtp_model::Failure;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use quick_cache::sync::Cache;

use super::Peer;
use crate::deployment::Limits;

const ADDRESSES_TRACKED: usize = 8192;
/// A 429 has a record too, so each limit allows only this share of its rate in them.
const REQUESTS_PER_REFUSAL: u32 = 20;
const REFUSALS_PER_SECOND_MIN: NonZeroU32 = NonZeroU32::new(5).expect("5 is not 0");

pub(crate) struct Throttle {
    per_address: NonZeroU32,
    addresses: Cache<IpAddr, Arc<Allowance>>,
    whole_host: Allowance,
    dropped: AtomicU64,
}

struct Allowance {
    requests: DefaultDirectRateLimiter,
    refusals: DefaultDirectRateLimiter,
}

impl Allowance {
    fn new(per_second: NonZeroU32) -> Self {
        let refusals = REFUSALS_PER_SECOND_MIN
            .max(NonZeroU32::MIN.saturating_add(per_second.get() / REQUESTS_PER_REFUSAL));
        Self {
            requests: RateLimiter::direct(Quota::per_second(per_second)),
            refusals: RateLimiter::direct(Quota::per_second(refusals)),
        }
    }
}

impl Throttle {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            per_address: limits.unproven_requests_per_second.0,
            addresses: Cache::new(ADDRESSES_TRACKED),
            whole_host: Allowance::new(limits.unproven_requests_per_second_total.0),
            dropped: AtomicU64::new(0),
        }
    }

    /// Lets a request on, refuses it with a 429, or with `None` has its connection closed.
    pub(super) fn check(&self, peer: &Peer, is_proven: bool) -> Option<Result<(), Failure>> {
        let (&Peer::Remote { address, .. }, false) = (peer, is_proven) else { return Some(Ok(())) };
        let new = || Ok::<_, std::convert::Infallible>(Arc::new(Allowance::new(self.per_address)));
        let Ok(own) = self.addresses.get_or_insert_with(&network(address), new);
        // The address comes first, so that one sender cannot spend the whole host's share.
        if own.requests.check().is_ok() && self.whole_host.requests.check().is_ok() {
            return Some(Ok(()));
        }
        if own.refusals.check().is_ok() && self.whole_host.refusals.check().is_ok() {
            let explanation = "too many requests without proof of a key; slow down, or sign them";
            return Some(Err(Failure::new(429, "rate-limited", explanation).retry_after(1)));
        }
        let dropped = self.dropped.fetch_add(1, Relaxed) + 1;
        if dropped.is_power_of_two() {
            tracing::warn!(dropped, last = %address, "closing connections that flood without proof");
        }
        None
    }
}

/// Whoever has one IPv6 address has its whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}
