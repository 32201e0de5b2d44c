//! How many workers may be busy, and for whom.

use std::collections::HashMap;

use agtp_model::{AgentId, Digest};

/// What a request would occupy.
///
/// Each depth of calling has seats of its own, half as many as the one above. So a call never
/// waits for a seat that one of its callers holds, and all depths together stay bounded.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    agent: AgentId,
    /// The hash of its function's name, unless the deployment has no other function.
    function: Option<Digest>,
    depth: usize,
    at_this_depth: usize,
}

/// Who is counted, at one depth.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    All,
    Agent(AgentId),
    Function(Option<Digest>),
}

impl Seat {
    pub(crate) fn new(
        agent: AgentId,
        function: Option<Digest>,
        depth: usize,
        at_the_top: usize,
    ) -> Self {
        let halvings = u32::try_from(depth).unwrap_or(u32::MAX);
        let at_this_depth = at_the_top.checked_shr(halvings).unwrap_or(0).max(1);
        Self { agent, function, depth, at_this_depth }
    }

    /// How many each may hold. One agent has half, and one function leaves an eighth, so neither can
    /// stop all others by hanging.
    fn limits(self) -> [((usize, Holder), usize); 3] {
        let all = self.at_this_depth;
        let left_for_others = self.function.map_or(0, |_| all.div_ceil(8).min(all - 1));
        [
            ((self.depth, Holder::All), all),
            ((self.depth, Holder::Agent(self.agent)), all.div_ceil(2)),
            ((self.depth, Holder::Function(self.function)), all - left_for_others),
        ]
    }
}

/// The seats that are taken. A request with no seat, as for an attached module, is not limited.
#[derive(Clone, Default)]
pub(crate) struct Seats(HashMap<(usize, Holder), usize>);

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
