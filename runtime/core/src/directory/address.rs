//! Which host the name, id or URI of an agent points to.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use agtp_wire::{HostPort, Uri};

use super::PeerHost;
use crate::{host::Host, setup::Setup};

/// An agent as a request or a handler names it.
pub(crate) struct Address<'a> {
    /// Its name or id.
    pub(crate) label: String,
    pub(crate) place: Place<'a>,
}

pub(crate) enum Place<'a> {
    /// The text names no host.
    Unstated,
    Here,
    Peer(&'a PeerHost),
    /// It is never dialled.
    Elsewhere,
}

impl<'a> Address<'a> {
    pub(crate) fn read(host: &Host, setup: &'a Setup, text: &str) -> Self {
        let uri = text.parse::<Uri>().ok();
        let label = uri.as_ref().and_then(Uri::agent).unwrap_or(text).to_owned();
        let Some(named) = uri.as_ref().and_then(Uri::host) else {
            return Self { label, place: Place::Unstated };
        };
        // Peers come first, since one may share this host's domain and differ only in its port.
        let is_named = |peer: &&PeerHost| {
            same_name(&peer.address, named) && peer.address.port() == named.port()
        };
        let place = match setup.peers.hosts.iter().find(is_named) {
            Some(peer) => Place::Peer(peer),
            None if is_this_host(host, setup, named) => Place::Here,
            None => Place::Elsewhere,
        };
        Self { label, place }
    }

    /// The name or id, unless the text points to another host.
    pub(crate) fn local_label(&self) -> Option<&str> {
        matches!(self.place, Place::Unstated | Place::Here).then_some(&self.label)
    }
}

fn is_this_host(host: &Host, setup: &Setup, named: &HostPort) -> bool {
    let config = &setup.config;
    let listening = host.address.get().copied().unwrap_or(config.listen());
    // The host publishes its names both as they are written and with the port that it listens on.
    let is_named = |own: HostPort| {
        same_name(&own, named) && [own.port(), listening.port()].contains(&named.port())
    };
    let names =
        [&host.server_id].into_iter().chain(&config.server.domain).chain(&config.http.hosts);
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

/// A host as the configuration gives it, with or without the scheme.
pub(super) fn parse_host(text: &str) -> Result<HostPort, agtp_model::Invalid> {
    text.trim().trim_start_matches("agtp://").trim_end_matches('/').parse()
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
