//! Durable inboxes. A notification stays until it is delivered, confirmed or expired.

mod content;
mod courier;
mod delivery;
mod methods;
mod notifications;
mod outbound;
mod quota;
mod rows;

use std::sync::Arc;

use agtp_core::{
    node::Node,
    request::Dispatcher,
    shard::{Shard, Transaction},
};
use agtp_model::Failure;
use tokio::sync::Semaphore;

use self::{
    courier::Courier,
    notifications::{end_pauses_from_the_future, expire_failed, expire_or_retry},
    rows::{FAILED, NOTICES},
};
pub use self::{
    methods::NOTICE_BYTES_MAX,
    notifications::{clear, has, remove, send, send_to_peer},
};
pub(crate) use self::{
    methods::{failed_deliveries_method, notifications_method, notify_method},
    notifications::{compose, fail, hand_over, post},
    quota::{count_down_in_mailbox, count_up_in_mailbox},
};

/// What the large notifications that are being delivered may weigh together.
const DELIVERY_WEIGHT_MAX: u32 = 32 * 1024 * 1024;

/// Delivers notifications to handlers, webhooks and peers.
pub(crate) struct Inbox {
    node: Arc<Node>,
    shard: Arc<Shard>,
    dispatcher: Arc<Dispatcher>,
    courier: Courier,
    delivery_memory: Semaphore,
}

impl Inbox {
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        dispatcher: &Arc<Dispatcher>,
    ) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            dispatcher: Arc::clone(dispatcher),
            courier: Courier::new(shard.clock()),
            delivery_memory: Semaphore::new(DELIVERY_WEIGHT_MAX as usize),
        })
    }

    pub(crate) fn on_timer(tx: &mut Transaction<'_>, row: &[u8]) -> Option<Result<(), Failure>> {
        match NOTICES.parse(row) {
            Some((mailbox, id)) => Some(expire_or_retry(tx, mailbox, &id)),
            None => FAILED.parse(row).map(|number| expire_failed(tx, &FAILED.key(&number))),
        }
    }

    pub(crate) fn on_clock_set_back(&self) -> Result<(), Failure> {
        end_pauses_from_the_future(&self.shard)
    }
}
