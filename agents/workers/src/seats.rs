//! How many workers may be busy, and for whom.

use std::collections::HashMap;

use agtp_model::AgentId;

/// What a request would occupy.
///
/// Each depth of calling has seats of its own, half as many as the one above. So a call never
/// waits for a seat that one of its callers holds, and all depths together stay bounded.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    agent: AgentId,
    depth: usize,
    at_this_depth: usize,
}

impl Seat {
    pub(crate) fn new(agent: AgentId, depth: usize, at_the_top: usize) -> Self {
        let halvings = u32::try_from(depth).unwrap_or(u32::MAX);
        Self { agent, depth, at_this_depth: at_the_top.checked_shr(halvings).unwrap_or(0).max(1) }
    }

    /// Who is counted, and how many each may hold: the depth as a whole, and one agent half of it.
    fn limits(self) -> [(Holder, usize); 2] {
        [
            ((self.depth, None), self.at_this_depth),
            ((self.depth, Some(self.agent)), self.at_this_depth.div_ceil(2)),
        ]
    }
}

type Holder = (usize, Option<AgentId>);

/// The seats that are taken. A request with no seat, as for an attached module, is not limited.
#[derive(Clone, Default)]
pub(crate) struct Seats(HashMap<Holder, usize>);

impl Seats {
    pub(crate) fn has_room(&self, seat: Option<Seat>) -> bool {
        let mut limits = seat.into_iter().flat_map(Seat::limits);
        limits.all(|(holder, most)| self.0.get(&holder).is_none_or(|&held| held < most))
    }

    pub(crate) fn take(&mut self, seat: Option<Seat>) {
        for (holder, _) in seat.into_iter().flat_map(Seat::limits) {
            *self.0.entry(holder).or_default() += 1;
        }
    }

    pub(crate) fn free(&mut self, seat: Option<Seat>) {
        for (holder, _) in seat.into_iter().flat_map(Seat::limits) {
            let left = self.0.remove(&holder).unwrap_or(1) - 1;
            self.0.extend((left > 0).then_some((holder, left)));
        }
    }
}
