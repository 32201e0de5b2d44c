//! Escalations and CONFIRM. An escalation pauses its task until its recipient decides.

mod action_id;
mod at_peer;
mod confirm;
mod escalation;
mod methods;
mod pauses;
mod rows;
mod set_aside;

use std::{collections::HashSet, sync::Arc};

use agtp_core::{
    node::Node,
    request::Dispatcher,
    shard::{Shard, Transaction},
};
use agtp_model::Failure;

pub(crate) use self::{
    confirm::confirm_method,
    escalation::{context_and_reason, expire, has_pending, withdraw},
    methods::{escalate_method, escalation_method, pending_method, shared_pending_method},
    set_aside::{NextAction, alert_operator, ask_operator, is_decided, next_action},
};
use self::{escalation::expire_or_forget, rows::ESCALATIONS};
pub use self::{
    escalation::{EscalationOrigin, all_pending, find, one_pending, raise, recipient_and_deadline},
    rows::{EscalationRow, Verdict},
};

/// The escalations of one shard.
pub struct Escalations {
    node: Arc<Node>,
    shard: Arc<Shard>,
    dispatcher: Arc<Dispatcher>,
    /// Those that a peer is being asked about.
    being_sent: parking_lot::Mutex<HashSet<String>>,
}

impl Escalations {
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        dispatcher: &Arc<Dispatcher>,
    ) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            dispatcher: Arc::clone(dispatcher),
            being_sent: Default::default(),
        })
    }

    pub(crate) fn on_timer(
        self: &Arc<Self>,
        tx: &mut Transaction<'_>,
        row: &[u8],
    ) -> Option<Result<(), Failure>> {
        let own = ESCALATIONS.parse(row).map(|id| expire_or_forget(tx, &id));
        own.or_else(|| at_peer::AT_PEER.parse(row).map(|id| self.ask_peer(tx, &id)))
    }
}
