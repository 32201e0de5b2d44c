//! Endpoints that nobody declared: finding a recipe for one, and holding it as a contract.

mod active_contract;
mod attempts;
mod contract_methods;
mod contracts;
mod gate;
mod offers;
mod proposals;
mod propose;
mod publishing;
mod rows;
mod synthesis;

use std::sync::Arc;

use agtp_core::{node::Node, shard::Shard};
use quick_cache::sync::Cache;

use self::attempts::Attempts;
pub use self::{
    active_contract::{ActiveContract, ContractRequest, presented_contract},
    gate::asks_for_contract,
};
pub(crate) use self::{
    contract_methods::{contracts_method, patterns_method, release_method, revoke_method},
    contracts::{ContractEvent, end_if_active, end_with_session},
    offers::Offers,
    propose::{proposal_method, propose_method},
    publishing::{publish_method, published_endpoints, withdraw_method},
};

const COMPILED_MAX: usize = 1024;

/// The contracts and proposals of one shard.
pub struct Negotiation {
    node: Arc<Node>,
    shard: Arc<Shard>,
    /// The contracts in use, by id, with their schemas compiled.
    compiled: Cache<String, Arc<ActiveContract>>,
    attempts: Attempts,
}

impl Negotiation {
    pub(crate) fn new(node: &Arc<Node>, shard: &Arc<Shard>) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            compiled: Cache::new(COMPILED_MAX),
            attempts: Attempts::new(shard.clock()),
        })
    }
}
