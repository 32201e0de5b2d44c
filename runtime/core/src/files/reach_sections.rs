//! `[reach]` and `[trust]`: which other organizations' hosts this one dials, and whom it believes.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroU16,
    time::Duration,
};

use agtp_model::{AgentName, Invalid, PublicKey, ScopeSet, Tier, quote};
use agtp_resolver::{Dns, DomainPattern, Guard, IpNet, Resolver};
use serde::Deserialize;

use super::{Config, Deployment, Limit};
use crate::error::Error;

const REGISTRIES_MAX: usize = 8;
/// The draft's limit, from a lapse to the suspension.
const LAPSE_TIME_MAX: Duration = Duration::from_secs(24 * 3600);

/// `[reach]`
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReachSection {
    /// The hosts that agents may call although `[peers]` does not list them.
    pub domains: Vec<DomainPattern>,
    pub(crate) tenants: Vec<AgentName>,
    /// The https URLs of services that know which host has an id.
    pub registries: Vec<String>,
    private_networks: Vec<Network>,
    dns_servers: Vec<DnsServer>,
    bootstrap_port: Option<NonZeroU16>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let network = text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| "this is no network; write one like \"10.1.0.0/16\"")
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct DnsServer(SocketAddr);

/// `[trust]`
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrustSection {
    pub issuers: Vec<PublicKey>,
    /// The keys of the logs in which another registrar's agents may be anchored.
    pub(crate) log_keys: Vec<PublicKey>,
    pub strangers: bool,
    /// The hosts that may be asked about a stranger.
    pub(crate) stranger_domains: Vec<DomainPattern>,
    #[serde(deserialize_with = "by_tier")]
    stranger_scope: StrangerScope,
    anchor_check_seconds: Option<Limit>,
    anchor_grace_seconds: Option<Limit>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StrangerScope {
    tier_1: ScopeSet,
    tier_2: ScopeSet,
    tier_3: ScopeSet,
}

/// Serde would take a list for the three tiers in turn.
fn by_tier<'de, D: serde::Deserializer<'de>>(from: D) -> Result<StrangerScope, D::Error> {
    let table = toml::Table::deserialize(from).map_err(|_| {
        serde::de::Error::custom("give the scope by tier, as in { tier_1 = [\"mail:send\"] }")
    })?;
    table.try_into().map_err(|cause: toml::de::Error| serde::de::Error::custom(cause.message()))
}

impl ReachSection {
    /// The DNS servers to ask.
    pub fn dns(&self) -> Dns {
        Dns(self.dns_servers.iter().map(|server| server.0).collect())
    }

    pub(crate) fn guard(&self, domains: Vec<DomainPattern>) -> Guard {
        Guard { domains, private_networks: self.private_networks.iter().map(|it| it.0).collect() }
    }

    /// A resolver that trusts what `tls` does.
    pub fn resolver(
        &self,
        guard: Option<Guard>,
        tls: rustls::ClientConfig,
    ) -> Result<Resolver, Error> {
        let port = self.bootstrap_port.map_or(443, NonZeroU16::get);
        Resolver::new(self.dns(), guard, tls, port)
            .map_err(|cause| Error::Refused(format!("no HTTPS client can be made: {cause}")))
    }
}

impl TrustSection {
    /// The most that a stranger of this tier may do.
    pub(crate) fn scope_of_strangers(&self, tier: Tier) -> ScopeSet {
        let StrangerScope { tier_1, tier_2, tier_3 } = &self.stranger_scope;
        let scope = match tier {
            Tier::Verified => tier_1,
            Tier::Asserted => tier_2,
            Tier::Experimental => tier_3,
        };
        scope.without_inspect_all()
    }

    /// From one check of the DNS anchors to the next.
    pub fn anchor_pause(&self) -> Duration {
        self.anchor_check_seconds.map_or(Duration::from_secs(3600), Limit::duration)
    }

    /// From the notice of a lapse to the suspension.
    pub fn anchor_grace(&self) -> Duration {
        self.anchor_grace_seconds.map_or(Duration::from_secs(12 * 3600), Limit::duration)
    }
}

impl Config {
    pub(super) fn check_reach(&self, refuse: &mut impl FnMut(&[&str], &str)) {
        let registries = &self.reach.registries;
        let is_https = |url: &String| url.starts_with("https://") && !url.contains(['@', '?', ' ']);
        if registries.len() > REGISTRIES_MAX || !registries.iter().all(is_https) {
            let fault = format!(
                "give up to {REGISTRIES_MAX} registries, each like \"https://registry.example\""
            );
            refuse(&["reach", "registries"], &fault);
        }
        if self.trust.anchor_pause() + self.trust.anchor_grace() > LAPSE_TIME_MAX {
            let fault = "the agents of a lapsed domain must be suspended within a day; make anchor_check_seconds and anchor_grace_seconds 86400 or less together";
            refuse(&["trust"], fault);
        }
    }
}

impl Deployment {
    /// The PEM texts of `[upstreams] extra_roots`.
    pub fn extra_roots(&self, config: &Config) -> Result<Vec<String>, Error> {
        let files = config.upstreams.extra_roots.iter();
        files.map(|file| super::keys::read(&self.root.join(file))).collect()
    }
}

impl TryFrom<String> for DnsServer {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let bare = || text.trim().parse().map(|address: IpAddr| SocketAddr::new(address, 53));
        text.trim().parse().or_else(|_| bare()).map(Self).map_err(|_| {
            let text = quote(&text);
            Invalid::new(format!(
                "{text} is no address; write it like 192.0.2.53 or 127.0.0.1:5353"
            ))
        })
    }
}
