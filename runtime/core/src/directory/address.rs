//! Which host the name, id or URI of an agent points to.

use std::{
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::Arc,
};

use agtp_wire::{HostPort, Uri};

use crate::{
    files::parse_host,
    node::Node,
    setup::{PeerHost, Setup},
};

/// An agent as a request or a handler names it.
pub struct AgentAddress {
    /// Its name or id.
    pub label: String,
    /// Which host the text names.
    pub location: Location,
}

/// The host that an address names.
pub enum Location {
    /// The text names no host.
    Unstated,
    /// It names this host.
    Here,
    /// It names a host that the operator has listed, or allowed by a pattern.
    Peer(Arc<PeerHost>),
    /// It is never dialled.
    Elsewhere,
}

impl AgentAddress {
    /// Reads a name, an id or a URI.
    pub fn read(node: &Node, setup: &Setup, text: &str) -> Self {
        let uri = text.parse::<Uri>().ok();
        let label = uri.as_ref().and_then(Uri::agent).unwrap_or(text).to_owned();
        let Some(named) = uri.as_ref().and_then(Uri::host) else {
            return Self { label, location: Location::Unstated };
        };
        // Listed peers come first, since one may share this host's domain and differ only in its port.
        let location = match setup.peers.listed_at(named) {
            Some(peer) => Location::Peer(Arc::clone(peer)),
            None if is_this_host(node, setup, named) => Location::Here,
            None => setup.peers.at(named).map_or(Location::Elsewhere, Location::Peer),
        };
        Self { label, location }
    }

    /// The name or id, unless the text points to another host.
    pub fn local_label(&self) -> Option<&str> {
        matches!(self.location, Location::Unstated | Location::Here).then_some(&self.label)
    }
}

fn is_this_host(node: &Node, setup: &Setup, named: &HostPort) -> bool {
    let config = &setup.config;
    let listening = node.listeners().agtp.get().copied().unwrap_or(config.listen());
    // The host publishes its names both as they are written and with the port that it listens on.
    let is_named = |own: HostPort| {
        same_name(&own, named) && [own.port(), listening.port()].contains(&named.port())
    };
    let names = config
        .server
        .domain
        .iter()
        .chain(&config.http.hosts)
        .map(String::as_str)
        .chain([node.server_id()]);
    let by_convention = config.server.domain.as_ref().map(|domain| format!("agtp.{domain}"));
    let names = names.chain(by_convention.as_deref());
    names.filter_map(|name| parse_host(name).ok()).any(is_named) || listens_at(listening, named)
}

fn listens_at(listening: SocketAddr, named: &HostPort) -> bool {
    let own = listening.ip();
    named.port() == listening.port()
        && match named.host().parse::<IpAddr>() {
            // A socket can be bound only to an address of this machine. Nothing is sent.
            Ok(ip) if own.is_unspecified() => {
                (ip.is_ipv4() || own.is_ipv6()) && UdpSocket::bind((ip, 0)).is_ok()
            }
            Ok(ip) => ip == own,
            Err(_) => named.host() == "localhost" && (own.is_loopback() || own.is_unspecified()),
        }
}

fn same_name(one: &HostPort, other: &HostPort) -> bool {
    one.host().trim_end_matches('.') == other.host().trim_end_matches('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_listens_everywhere_has_the_addresses_of_its_machine() {
        for (listening, named, expected) in [
            ("0.0.0.0:4480", "127.0.0.1", true),
            ("0.0.0.0:4480", "localhost", true),
            ("0.0.0.0:4480", "127.0.0.1:4481", false),
            ("0.0.0.0:4480", "192.0.2.1", false),
            ("0.0.0.0:4480", "[::1]", false),
            ("192.0.2.1:4480", "192.0.2.1", true),
            ("192.0.2.1:4480", "localhost", false),
        ] {
            let found = listens_at(listening.parse().unwrap(), &named.parse().unwrap());
            assert_eq!(found, expected, "{listening} {named}");
        }
    }
}
