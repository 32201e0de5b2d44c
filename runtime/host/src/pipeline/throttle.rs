//! Rate limits. An unproven sender counts against its address, and a proven agent against itself
//! and its owner. So nobody can use up an agent's allowance by naming that agent.

use std::{
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU32,
    sync::Arc,
};

use agtp_agent::hosting::Clock;
use agtp_core::{
    directory::Agent,
    files::{Limit, Limits},
    node::Rate,
};
use agtp_model::{AgentId, Digest, Failure};
use quick_cache::sync::Cache;

const SENDERS_TRACKED: usize = 16_384;
/// A 429 costs a record too, so refusals are limited to about one for this many allowed requests.
const REQUESTS_PER_REFUSAL: u32 = 20;
const REFUSALS_PER_SECOND_MIN: NonZeroU32 = NonZeroU32::new(5).expect("5 is not 0");

/// `Some(Ok)` lets a request through, `Some(Err)` refuses it, and `None` closes its connection.
pub(crate) type Verdict = Option<Result<(), Failure>>;

pub(crate) struct Throttle {
    limits: Limits,
    clock: Clock,
    addresses: Cache<IpAddr, Arc<Allowance>>,
    all_addresses: Allowance,
    agents: Cache<AgentId, Arc<Allowance>>,
    owners: Cache<Digest, Arc<Allowance>>,
}

struct Allowance {
    requests: Rate,
    refusals: Rate,
}

impl Allowance {
    fn new(Limit(per_second): Limit, clock: &Clock) -> Self {
        let refusals = REFUSALS_PER_SECOND_MIN
            .max(NonZeroU32::MIN.saturating_add(per_second.get() / REQUESTS_PER_REFUSAL));
        Self {
            requests: Rate::per_second(per_second, clock),
            refusals: Rate::per_second(refusals, clock),
        }
    }

    fn check(&self, whose: &str) -> Verdict {
        if self.requests.allows_one() {
            return Some(Ok(()));
        }
        let refusal = || {
            too_many(
                whose,
                &format!("this {whose} has sent more requests than its rate allows; slow down"),
            )
        };
        self.refusals.allows_one().then(refusal)
    }

    fn of<K: Clone + Eq + std::hash::Hash>(
        senders: &Cache<K, Arc<Self>>,
        sender: &K,
        limit: Limit,
        clock: &Clock,
    ) -> Arc<Self> {
        let Ok(own) = senders.get_or_insert_with(sender, || {
            Ok::<_, std::convert::Infallible>(Arc::new(Self::new(limit, clock)))
        });
        own
    }
}

impl Throttle {
    pub(crate) fn new(limits: &Limits, clock: &Clock) -> Self {
        Self {
            limits: *limits,
            clock: clock.clone(),
            addresses: Cache::new(SENDERS_TRACKED),
            all_addresses: Allowance::new(limits.unproven_requests_per_second_total, clock),
            agents: Cache::new(SENDERS_TRACKED),
            owners: Cache::new(SENDERS_TRACKED),
        }
    }

    pub(crate) fn check_unproven(&self, address: IpAddr) -> Verdict {
        let own = Allowance::of(
            &self.addresses,
            &network_of(address),
            self.limits.unproven_requests_per_second,
            &self.clock,
        );
        // The address comes first, so that one sender cannot spend the whole host's share.
        if own.requests.allows_one() && self.all_addresses.requests.allows_one() {
            return Some(Ok(()));
        }
        let may_refuse = own.refusals.allows_one() && self.all_addresses.refusals.allows_one();
        may_refuse.then(|| {
            too_many("address", "too many requests without proof of a key; slow down, or sign them")
        })
    }

    /// Each registrar other than the host's own has a separate allowance, as large as an address's.
    pub(crate) fn check_registrar(&self, key: Digest) -> Verdict {
        Allowance::of(&self.owners, &key, self.limits.unproven_requests_per_second, &self.clock)
            .check("registrar")
    }

    /// An owner is identified by its name and its registrar, since two registrars could issue the
    /// same name. Each principal of the HTTP gateway gets a separate allowance at the agent's rate.
    pub(crate) fn check_proven(
        &self,
        Agent { profile, .. }: &Agent,
        principal: Option<&str>,
    ) -> Verdict {
        let sender = || {
            principal.map_or(profile.id, |principal| {
                AgentId(Digest::of_parts(&[&profile.id.0, principal.as_bytes()]).0)
            })
        };
        let owner = || Digest::of_parts(&[profile.issuer.as_bytes(), profile.owner.as_bytes()]);
        let allowances = [
            (
                "agent",
                self.limits
                    .agent_requests_per_second
                    .map(|limit| Allowance::of(&self.agents, &sender(), limit, &self.clock)),
            ),
            (
                "owner",
                self.limits
                    .owner_requests_per_second
                    .map(|limit| Allowance::of(&self.owners, &owner(), limit, &self.clock)),
            ),
        ];
        let mut verdicts =
            allowances.into_iter().filter_map(|(whose, allowance)| Some(allowance?.check(whose)));
        verdicts.find(|verdict| *verdict != Some(Ok(()))).unwrap_or(Some(Ok(())))
    }
}

fn too_many(limit: &str, explanation: &str) -> Result<(), Failure> {
    Err(Failure::new(429, "rate-limited", explanation).with("limit", limit).retry_after(1))
}

/// The address that limits apply to. For IPv6 this is the /64, since one client usually has all of
/// it.
pub(crate) fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}
