//! What a follower sends the leader before a client's own bytes: whose they are, and for which listener.
//! Limits go by a client's address, so only a node may state one.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use agtp_cluster::ClusterKey;
use agtp_model::Timestamp;

use crate::net::Door;

/// No TLS record begins with this.
pub(super) const FIRST_BYTE: u8 = 0xa7;
/// The leader sends this once it has taken the connection.
pub(super) const TAKEN: u8 = 1;
pub(super) const BYTES: usize = MESSAGE_BYTES + 32;
const MESSAGE_BYTES: usize = 28;
const CLOCKS_APART_SECONDS_MAX: u64 = 300;

/// What a follower has to say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Preamble {
    /// The rest is from this client, for this listener.
    Client(Door, SocketAddr),
    /// The follower is stopping.
    Farewell,
}

impl Preamble {
    pub(super) fn write(self, key: &ClusterKey, now: Timestamp) -> Vec<u8> {
        let (kind, client) = match self {
            Self::Client(door, client) => (u8::from(door == Door::Http), client),
            Self::Farewell => (2, (Ipv6Addr::UNSPECIFIED, 0).into()),
        };
        let address = match client.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let (port, seconds) = (client.port().to_be_bytes(), now.unix_seconds().to_be_bytes());
        let message = [&[FIRST_BYTE, kind][..], &address.octets(), &port, &seconds].concat();
        [&message[..], &key.sign(&message)].concat()
    }

    pub(super) fn read(key: &ClusterKey, bytes: &[u8; BYTES], now: Timestamp) -> Option<Self> {
        let (message, proof) = bytes.split_at(MESSAGE_BYTES);
        let ([_, kind], rest) = message.split_first_chunk()?;
        let (address, rest) = rest.split_first_chunk::<16>()?;
        let (port, seconds) = rest.split_first_chunk()?;
        let age = now.unix_seconds().abs_diff(i64::from_be_bytes(seconds.try_into().ok()?));
        let client =
            SocketAddr::new(Ipv6Addr::from(*address).to_canonical(), u16::from_be_bytes(*port));
        let read = match kind {
            0 => Self::Client(Door::Agtp, client),
            1 => Self::Client(Door::Http, client),
            2 => Self::Farewell,
            _ => return None,
        };
        (key.verifies(message, proof) && age <= CLOCKS_APART_SECONDS_MAX).then_some(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fresh_preamble_from_a_node_is_read() {
        let key = ClusterKey::new(&[1; 32]);
        let now = Timestamp::from_unix_seconds(1000);
        for sent in
            [Preamble::Client(Door::Http, "192.0.2.7:99".parse().unwrap()), Preamble::Farewell]
        {
            let bytes: [u8; BYTES] = sent.write(&key, now).try_into().unwrap();
            assert_eq!(Preamble::read(&key, &bytes, now), Some(sent));
            assert_eq!(Preamble::read(&key, &bytes, Timestamp::from_unix_seconds(2000)), None);
            assert_eq!(Preamble::read(&ClusterKey::new(&[2; 32]), &bytes, now), None);
        }
    }
}
