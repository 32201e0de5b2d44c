//! Escalations and CONFIRM. An escalation pauses its task until its recipient decides.

mod confirm;
mod escalation;
mod methods;
mod pauses;
mod rows;
mod set_aside;

use std::sync::Arc;

use agtp_core::{
    node::Node,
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
}

impl Escalations {
    pub(crate) fn new(node: &Arc<Node>, shard: &Arc<Shard>) -> Arc<Self> {
        Arc::new(Self { node: Arc::clone(node), shard: Arc::clone(shard) })
    }

    pub(crate) fn on_timer(tx: &mut Transaction<'_>, row: &[u8]) -> Option<Result<(), Failure>> {
        ESCALATIONS.parse(row).map(|id| expire_or_forget(tx, &id))
    }
}
