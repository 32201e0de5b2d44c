//! Addresses and paths, as callers see them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use agtp_wire::HostPort;

use super::HOST;

/// Where a listener can be reached from this machine.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

/// The URL of an HTTP listener: plain on loopback, and TLS anywhere else.
pub fn web_url(bound: SocketAddr) -> String {
    format!("{}://{bound}", if bound.ip().is_loopback() { "http" } else { "https" })
}

/// The path by which callers reach an endpoint of an agent.
pub fn whole_path(agent: &str, below: &str) -> String {
    if agent == HOST {
        below.to_owned()
    } else {
        format!("/agents/{agent}{}", below.trim_end_matches('/'))
    }
}

/// A host as the configuration gives it, with or without the scheme.
pub(crate) fn parse_host(text: &str) -> Result<HostPort, agtp_model::Invalid> {
    text.trim().trim_start_matches("agtp://").trim_end_matches('/').parse()
}
