//! Turns a request away early if its sender is over a rate limit, or the disk is nearly full.

use std::sync::atomic::Ordering::Relaxed;

use agtp_core::{
    node::SenderClass,
    request::{Caller, Source},
};

use super::{Pipeline, identify::Sender, throttle::Verdict};

impl Pipeline {
    /// Holds a read that leaves no record to the rate of its address.
    #[cfg(feature = "http")]
    pub(crate) fn admit_stranger(&self, address: std::net::IpAddr) -> Verdict {
        self.throttle.check_unproven(address)
    }

    /// An internal call always passes, because it is part of work that was already accepted.
    /// `sender` is `None` for input that could not be read as a request.
    pub(super) fn intake(&self, source: &Source, sender: Option<&Sender>) -> Verdict {
        let Some(address) = source.address() else { return Some(Ok(())) };
        let (class, by_rate) = match sender.map(|sender| &sender.caller) {
            Some(Caller { registrar: Some(_), has_own_registrars_key: true, .. }) => {
                (SenderClass::OwnRegistrar, Some(Ok(())))
            }
            Some(Caller { registrar: Some(key), .. }) => {
                (SenderClass::OtherRegistrar, self.throttle.check_registrar(*key))
            }
            Some(Caller { is_proven: true, agent: Some(agent), .. }) => {
                (SenderClass::Proven, self.throttle.check_proven(agent, source.principal()))
            }
            _ => (SenderClass::Stranger, self.throttle.check_unproven(address)),
        };
        let verdict = by_rate.and_then(|by_rate| Some(self.node.disk().check(class)?.and(by_rate)));
        if verdict.is_none() {
            let closed = self.node.meter().unanswered.fetch_add(1, Relaxed) + 1;
            if closed.is_power_of_two() {
                tracing::warn!(closed, last = %address, "closing connections that have had their share of refusals");
            }
        }
        verdict
    }
}
