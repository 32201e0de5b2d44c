//! Whether a request from outside is looked at at all: its sender's rate, and room for its record.

use std::sync::atomic::Ordering::Relaxed;

use super::{Exchange, Peer, throttle::Verdict};
use crate::{directory::Agent, host::Host};

/// Work inside the host is part of a request that was let in, and is finished.
pub(super) fn check(
    host: &Host,
    peer: &Peer,
    agent: Option<&Agent>,
    exchange: &Exchange,
) -> Verdict {
    let &Peer::Remote { address, .. } = peer else { return Some(Ok(())) };
    let is_a_registrar = exchange.record.caller_key.is_some();
    let by_rate = match (exchange.is_proven, agent) {
        (false, _) => host.throttle.check_unproven(address),
        (true, Some(agent)) if !is_a_registrar => host.throttle.check_proven(agent),
        (true, _) => Some(Ok(())),
    };
    let verdict = by_rate.and_then(|by_rate| {
        Some(host.disk.check(exchange.is_proven, is_a_registrar)?.and(by_rate))
    });
    if verdict.is_none() {
        let closed = host.meter.unanswered.fetch_add(1, Relaxed) + 1;
        if closed.is_power_of_two() {
            tracing::warn!(closed, last = %address, "closing connections that have had their share of refusals");
        }
    }
    verdict
}
