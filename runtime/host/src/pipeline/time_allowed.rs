//! When a request must be answered by, and so when its turn must begin and end.

use std::time::{Duration, Instant};

use agtp_agent::hosting::Binding;
use agtp_model::Failure;
use agtp_wire::{Request, header};

use super::{Exchange, Peer};
use crate::host::Host;

#[derive(Clone, Copy)]
pub(super) struct TimeAllowed {
    pub(super) start_by: Instant,
    pub(super) deadline: Instant,
}

impl TimeAllowed {
    /// A request may wait for half of its endpoint's time. Under overload, turns would otherwise
    /// all begin too late to finish. A call from a turn may wait to the end, since work depends on it.
    pub(super) fn new(host: &Host, peer: &Peer, binding: &Binding, outer: Option<Instant>) -> Self {
        let now = host.clock.instant();
        let own = binding.timeout.unwrap_or(host.limits.handler_seconds.duration());
        let deadline = outer.map_or(now + own, |outer| outer.min(now + own));
        let is_awaited = outer.is_some() && peer.hosted().is_some();
        Self { start_by: if is_awaited { deadline } else { deadline.min(now + own / 2) }, deadline }
    }
}

impl Exchange {
    pub(super) fn read_ttl(&mut self, host: &Host, request: &Request) -> Result<(), Failure> {
        if let Some(ttl) = request.headers.get(header::TTL) {
            let millis: u32 = ttl.parse().map_err(|_| {
                Failure::new(400, "invalid-ttl", "TTL is not a time; give whole milliseconds")
            })?;
            (self.deadline, self.has_ttl) =
                (Some(host.clock.instant() + Duration::from_millis(millis.into())), true);
        }
        Ok(())
    }

    pub(super) fn check_ttl(&self, host: &Host) -> Result<(), Failure> {
        match self.deadline.filter(|deadline| self.has_ttl && *deadline <= host.clock.instant()) {
            Some(_) => Err(Failure::new(
                408,
                "deadline-exceeded",
                "the TTL ran out, and nothing was done; give a longer one",
            )),
            None => Ok(()),
        }
    }
}
