//! Where a name that a caller has chosen may lead.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::LazyLock,
};

use agtp_wire::HostPort;
use ipnet::IpNet;

use crate::DomainPattern;

/// What IANA's special-purpose registries do not mark as globally reachable, and the ranges that
/// tunnel to an IPv4 address. All of IPv6 outside `2000::/3` is refused too.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
     192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
     2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split(' ')
        .map(|range| range.parse().expect("a valid range"))
        .collect()
});

/// The domains and the addresses that may be dialled.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    /// Where a domain may send its callers on to, beside its own subdomains.
    pub domains: Vec<DomainPattern>,
    /// Networks that may be dialled although they are not public.
    pub private_networks: Vec<IpNet>,
}

impl Guard {
    pub(crate) fn allows_address(&self, address: IpAddr) -> bool {
        let address = without_nat64(address.to_canonical());
        let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        let is_unicast = match address {
            IpAddr::V4(_) => true,
            IpAddr::V6(address) => address.to_bits() >> 125 == 0b001,
        };
        is_in(&self.private_networks) || (is_unicast && !is_in(&NOT_PUBLIC))
    }

    /// Whether `domain` may send its callers on to `host`.
    pub(crate) fn allows_referral(&self, domain: &str, host: &HostPort) -> bool {
        let below = host.host().trim_end_matches('.').strip_suffix(domain.trim_end_matches('.'));
        let is_its_own = below.is_some_and(|below| below.is_empty() || below.ends_with('.'));
        is_its_own || self.domains.iter().any(|pattern| pattern.matches(host))
    }
}

/// A NAT64 address stands for the IPv4 address that it ends in.
fn without_nat64(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        _ => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_and_listed_networks_pass() {
        let guard =
            Guard { private_networks: vec!["10.1.0.0/16".parse().unwrap()], ..Guard::default() };
        let passes = |address: &str| guard.allows_address(address.parse().unwrap());
        for address in "1.2.3.4 10.1.2.3 ::ffff:10.1.2.3 2600::1 64:ff9b::1.2.3.4".split(' ') {
            assert!(passes(address), "{address}");
        }
        let refused = "0.0.0.0 10.2.0.1 100.64.0.1 127.0.0.1 169.254.0.1 172.31.0.1 192.168.0.1 255.255.255.255 \
            :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 64:ff9b::10.2.0.1 2002:7f00:1:: fd00::1 fe80::1 ff02::1";
        for address in refused.split(' ') {
            assert!(!passes(address), "{address}");
        }
    }
}
