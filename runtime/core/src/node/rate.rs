//! A rate limit that goes by the host's clock.

use std::{num::NonZeroU32, time::Instant};

use agtp_agent::hosting::Clock;
use governor::{
    Quota, RateLimiter,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};

/// Lets events through at a steady rate, after a first burst.
pub struct Rate(RateLimiter<NotKeyed, InMemoryState, RateClock, NoOpMiddleware<Instant>>);

struct RateClock(Clock);

impl governor::clock::Clock for RateClock {
    type Instant = Instant;

    fn now(&self) -> Instant {
        self.0.instant()
    }
}

impl Rate {
    /// So many each second.
    pub fn per_second(events: NonZeroU32, clock: &Clock) -> Self {
        Self(RateLimiter::direct_with_clock(Quota::per_second(events), RateClock(clock.clone())))
    }

    /// So many each minute.
    pub fn per_minute(events: NonZeroU32, clock: &Clock) -> Self {
        Self(RateLimiter::direct_with_clock(Quota::per_minute(events), RateClock(clock.clone())))
    }

    /// Counts one event, if the rate allows it now.
    pub fn allows_one(&self) -> bool {
        self.0.check().is_ok()
    }
}
