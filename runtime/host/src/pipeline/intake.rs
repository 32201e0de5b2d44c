//! Whether a request from outside is looked at at all: its sender's rate, and room for its record.

use std::sync::atomic::Ordering::Relaxed;

use super::{Exchange, Peer, throttle::Verdict};
use crate::{directory::Agent, disk::Sender, host::Host};

/// Work inside the host is part of a request that was let in, and is finished.
pub(super) fn check(
    host: &Host,
    peer: &Peer,
    agent: Option<&Agent>,
    exchange: &Exchange,
) -> Verdict {
    let Some(address) = peer.address() else { return Some(Ok(())) };
    let standing = match exchange.registrar() {
        Some(_) if peer.key() == Some(host.registrar.public_key()) => Sender::OwnRegistrar,
        Some(_) => Sender::OtherRegistrar,
        None if exchange.is_proven => Sender::Proven,
        None => Sender::Stranger,
    };
    let by_rate = match (standing, exchange.registrar(), agent) {
        (Sender::OwnRegistrar, ..) => Some(Ok(())),
        (_, Some(key), _) => host.throttle.check_registrar(key),
        (Sender::Proven, _, Some(agent)) => {
            host.throttle.check_proven(agent, exchange.inherited.principal.as_deref())
        }
        _ => host.throttle.check_unproven(address),
    };
    let verdict = by_rate.and_then(|by_rate| Some(host.disk.check(standing)?.and(by_rate)));
    if verdict.is_none() {
        let closed = host.meter.unanswered.fetch_add(1, Relaxed) + 1;
        if closed.is_power_of_two() {
            tracing::warn!(closed, last = %address, "closing connections that have had their share of refusals");
        }
    }
    verdict
}
