//! What is stored about tokens that work once, and about quotes.

use agtp_core::rows::{Expiring, RowKey, Table};
use agtp_model::{AgentId, Digest};

/// By the hash of a token's kind and `jti`: nothing. That token has been used.
pub(super) const USED_TOKENS: Table<Digest, Expiring<()>> = Table::shared(b"used-token/");
/// By the hash of a merchant, a buyer and a cart: nothing. That cart has been quoted.
const QUOTED_CARTS: Table<Digest, Expiring<()>> = Table::shared(b"cart/");

pub(crate) fn cart_key(merchant: AgentId, buyer: AgentId, cart: &str) -> RowKey<Expiring<()>> {
    QUOTED_CARTS.key(Digest::of_parts(&[&merchant.0, &buyer.0, cart.as_bytes()]))
}
