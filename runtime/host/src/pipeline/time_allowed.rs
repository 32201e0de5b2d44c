//! The deadlines for a turn to start and to finish.

use std::time::Instant;

use agtp_agent::hosting::Binding;
use agtp_core::{node::Node, request::Source};

#[derive(Clone, Copy)]
pub(crate) struct TimeAllowed {
    pub(crate) start_by: Instant,
    pub(crate) deadline: Instant,
}

impl TimeAllowed {
    /// A request may spend at most half of its endpoint's timeout in the queue. Otherwise, under
    /// overload, every turn would start too late to finish. A call from another turn may wait until
    /// its deadline, since that turn depends on it.
    pub(crate) fn new(
        node: &Node,
        source: &Source,
        binding: &Binding,
        outer: Option<Instant>,
    ) -> Self {
        let now = node.clock().instant();
        let own = binding.timeout.unwrap_or(node.limits().handler_seconds.duration());
        let deadline = outer.map_or(now + own, |outer| outer.min(now + own));
        let is_awaited = outer.is_some() && source.internal().is_some();
        Self { start_by: if is_awaited { deadline } else { deadline.min(now + own / 2) }, deadline }
    }
}
