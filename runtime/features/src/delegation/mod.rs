//! Delegated authority: checking a chain, and running the task that a DELEGATE hands over.

#[cfg(feature = "a2a")]
pub mod a2a;
mod chain;
mod delegate;
mod relay;
mod rows;
mod steps;
mod target;
mod task;

use std::sync::Arc;

use agtp_core::{
    node::Node,
    request::{Dispatcher, StoredBudgets},
    shard::Shard,
};

pub use self::chain::Chain;
pub(crate) use self::{delegate::delegate_method, target::find_target};
use crate::idempotency::Idempotency;

/// Runs delegated tasks, here or on a peer.
pub(crate) struct Delegations {
    node: Arc<Node>,
    shard: Arc<Shard>,
    dispatcher: Arc<Dispatcher>,
    idempotency: Arc<Idempotency>,
    budgets: Arc<StoredBudgets>,
}

impl Delegations {
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        dispatcher: &Arc<Dispatcher>,
        idempotency: &Arc<Idempotency>,
        budgets: &Arc<StoredBudgets>,
    ) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            dispatcher: Arc::clone(dispatcher),
            idempotency: Arc::clone(idempotency),
            budgets: Arc::clone(budgets),
        })
    }
}
