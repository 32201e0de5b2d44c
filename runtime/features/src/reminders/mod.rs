//! Reminders: calls that an agent has the host make to it later. Each is set, and moved on, in the
//! same commit as a turn.

mod firing;
mod holding;
mod methods;
mod reminder;
mod rows;
mod scheduler;

use std::sync::{Arc, atomic::AtomicBool};

use agtp_core::{
    node::Node,
    request::Dispatcher,
    shard::{Shard, Transaction},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::methods::listing_method;
pub use self::{
    holding::stranded,
    methods::{ReminderSummary, summaries},
    reminder::{count, resume_at_rest},
};
use crate::slots::Slots;

/// The reminders of one shard, and their scheduler.
pub struct Reminders {
    node: Arc<Node>,
    shard: Arc<Shard>,
    dispatcher: Arc<Dispatcher>,
    /// Has the scheduler look again.
    changed: Arc<Notify>,
    /// The agents that have a reminder firing.
    slots: Mutex<Slots>,
    is_draining: AtomicBool,
}

impl Reminders {
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        dispatcher: &Arc<Dispatcher>,
    ) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            dispatcher: Arc::clone(dispatcher),
            changed: Arc::default(),
            slots: Mutex::new(Slots::new(shard.clock())),
            is_draining: false.into(),
        })
    }

    fn wake_scheduler_after(&self, tx: &mut Transaction<'_>) {
        let changed = Arc::clone(&self.changed);
        tx.after_commit(move || changed.notify_waiters());
    }
}
