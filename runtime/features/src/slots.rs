//! Which agents have a reminder or a delivery under way, and whether there is room for more.
//!
//! Work that has lasted a second stops counting against the others, and counts against its own
//! handler instead. So a handler that hangs for any number of agents delays only its own work.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use agtp_agent::hosting::{Binding, Clock};
use agtp_model::AgentId;

pub(crate) const SLOW_AFTER: Duration = Duration::from_secs(1);
pub(crate) const FRESH_MAX: usize = 256;
const SLOW_PER_HANDLER_MAX: usize = 256;
const BUSY_MAX: usize = 8192;

/// Tells one endpoint from another, whichever agents have it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct HandlerId(usize);

impl HandlerId {
    pub(crate) fn of(binding: &Binding) -> Self {
        Self(std::ptr::from_ref(binding).addr())
    }
}

pub(crate) struct Slots {
    taken: HashMap<AgentId, Slot>,
    clock: Clock,
}

struct Slot {
    handler: Option<HandlerId>,
    since: Instant,
}

impl Slots {
    pub(crate) fn new(clock: &Clock) -> Self {
        Self { taken: HashMap::new(), clock: clock.clone() }
    }

    /// Takes the agent's slot, or says what it is used for from now on.
    pub(crate) fn occupy(&mut self, agent: AgentId, handler: Option<HandlerId>) {
        self.taken.insert(agent, Slot { handler, since: self.clock.instant() });
    }

    pub(crate) fn free(&mut self, agent: AgentId) {
        self.taken.remove(&agent);
    }

    pub(crate) fn is_busy(&self, agent: AgentId) -> bool {
        self.taken.contains_key(&agent)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.taken.is_empty()
    }

    pub(crate) fn agents(&self) -> HashSet<AgentId> {
        self.taken.keys().copied().collect()
    }

    /// How many more agents may begin now.
    pub(crate) fn room(&self) -> usize {
        let fresh = self.taken.len() - self.slow().count();
        FRESH_MAX.saturating_sub(fresh).min(BUSY_MAX.saturating_sub(self.taken.len()))
    }

    /// The handlers that get no more work until some of theirs has ended.
    pub(crate) fn stuck(&self) -> HashSet<HandlerId> {
        let mut counts = HashMap::<HandlerId, usize>::new();
        for handler in self.slow().filter_map(|slot| slot.handler) {
            *counts.entry(handler).or_default() += 1;
        }
        counts.retain(|_, count| *count >= SLOW_PER_HANDLER_MAX);
        counts.into_keys().collect()
    }

    fn slow(&self) -> impl Iterator<Item = &Slot> {
        let now = self.clock.instant();
        self.taken.values().filter(move |slot| now - slot.since >= SLOW_AFTER)
    }
}
