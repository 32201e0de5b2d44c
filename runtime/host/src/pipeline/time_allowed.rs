//! When a turn must begin, and when it must end.

use std::time::Instant;

use agtp_agent::hosting::Binding;

use super::Peer;
use crate::host::Host;

#[derive(Clone, Copy)]
pub(super) struct TimeAllowed {
    pub(super) start_by: Instant,
    pub(super) deadline: Instant,
}

impl TimeAllowed {
    /// A request may wait for half of its time. Under overload, turns would otherwise all begin
    /// too late to finish. A call from a turn may wait to the end, since work depends on it.
    pub(super) fn new(host: &Host, peer: &Peer, binding: &Binding) -> Self {
        let now = host.clock.instant();
        let own = binding.timeout.unwrap_or(host.limits.handler_seconds.duration());
        match peer.hosted().and_then(|hosted| hosted.deadline) {
            Some(outer) => {
                let deadline = outer.min(now + own);
                Self { start_by: deadline, deadline }
            }
            None => Self { start_by: now + own / 2, deadline: now + own },
        }
    }
}
