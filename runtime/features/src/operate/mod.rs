//! What the registrar and operators do to a running host: key rotation, backup, compaction, and a
//! look at an agent's state.

mod compaction;
mod rotation;
mod snapshot;
mod state;

use std::sync::Arc;

use agtp_core::{node::Node, request::MethodCall, shard::Shard};
use agtp_model::Failure;
use agtp_storage::Dump;
use parking_lot::Mutex;

pub use self::compaction::Compacted;
pub(crate) use self::{
    compaction::optimize_method,
    rotation::{rotate_method, rotate_registrar_method},
    snapshot::snapshot_method,
    state::state_method,
};

/// Maintains one shard's store and keys.
pub(crate) struct Operate {
    node: Arc<Node>,
    shard: Arc<Shard>,
    /// The one dump that is being read, and the token that asks for its next chunk.
    snapshot: Mutex<Option<(String, Dump)>>,
    compacting: tokio::sync::Mutex<()>,
}

impl Operate {
    pub(crate) fn new(node: &Arc<Node>, shard: &Arc<Shard>) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            snapshot: Mutex::default(),
            compacting: Default::default(),
        })
    }

    fn require_registrar(&self, call: &mut MethodCall<'_>) -> Result<(), Failure> {
        call.require_issuer(self.node.registrar().public_key()).map(drop)
    }
}
