//! Budgets that outlast a request, and things that may be used once.

use agtp_model::{AgentId, Cost, Digest, Timestamp};
use serde::{Deserialize, Serialize};

/// `Expiring`: the [`Cost`] that a budget has paid so far.
pub(crate) fn purse(id: &str) -> Vec<u8> {
    [b"purse/", id.as_bytes()].concat()
}

/// `Expiring`: nothing.
pub(crate) fn used_token(id: Digest) -> Vec<u8> {
    [b"used-token/", &id.0[..]].concat()
}

/// `Expiring`: nothing.
pub(crate) fn quoted_cart(merchant: AgentId, buyer: AgentId, cart: &str) -> Vec<u8> {
    [b"cart/", &Digest::of_parts(&[&merchant.0, &buyer.0, cart.as_bytes()]).0[..]].concat()
}

/// What a run or a task has from the request that began it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct InheritedRow {
    pub(crate) principal: Option<String>,
    pub(crate) zone: Option<String>,
    pub(crate) purse: Option<PurseRow>,
    pub(crate) traceparent: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PurseRow {
    pub(crate) id: String,
    pub(crate) limit: Cost,
    pub(crate) until: Timestamp,
    /// When the work began. Any later sum is under [`purse`].
    pub(crate) spent: Cost,
}
