//! How a caller learns what a host has: DISCOVER and DESCRIBE, and the QUERY, SUMMARIZE and PLAN that
//! answer for agents with no handler of their own.

mod describe;
mod description_cache;
mod discover;
mod manifest;
mod plan;
mod protocols;
mod query;
mod search;
mod search_peers;
mod summarize;
mod tools;

use std::sync::Arc;

use agtp_core::{node::Node, request::Dispatcher, shard::Shard};

pub use self::{
    describe::describe_endpoints, discover::operators_summary, manifest::manifest_endpoint,
};
pub(crate) use self::{
    describe::describe_method,
    discover::{agents_method, methods_method, root_method, tools_method},
    plan::plan_method,
    protocols::apis_method,
    query::query_method,
    summarize::summarize_method,
};
use self::{description_cache::DescriptionCache, manifest::ManifestCache};
use crate::identity::Identity;

/// Answers questions about the agents of one shard.
pub struct Discovery {
    node: Arc<Node>,
    shard: Arc<Shard>,
    dispatcher: Arc<Dispatcher>,
    identity: Arc<Identity>,
    manifests: ManifestCache,
    descriptions: DescriptionCache,
}

impl Discovery {
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        dispatcher: &Arc<Dispatcher>,
        identity: &Arc<Identity>,
    ) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            dispatcher: Arc::clone(dispatcher),
            identity: Arc::clone(identity),
            manifests: ManifestCache::default(),
            descriptions: DescriptionCache::new(),
        })
    }
}
