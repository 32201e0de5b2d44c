//! Whole Capability Documents, kept until their agents change.

use std::sync::{Arc, Weak};

use agtp_core::directory::Agent;
use agtp_model::{AgentId, Timestamp};
use quick_cache::sync::Cache;
use serde_json::Value;

const DOCUMENTS_MAX: usize = 256;
/// A larger one is made for each request, on a thread where that holds up no agent.
const DOCUMENT_BYTES_MAX: usize = 16 * 1024;
const DAY_SECONDS: i64 = 24 * 3600;

pub(super) struct DescriptionCache(Cache<AgentId, Kept>);

#[derive(Clone)]
struct Kept {
    /// Any change to an agent, its code or the setup makes a new [`Agent`].
    of: Weak<Agent>,
    /// A trust score changes at midnight.
    day: i64,
    document: Arc<Value>,
}

impl DescriptionCache {
    pub(super) fn new() -> Self {
        Self(Cache::new(DOCUMENTS_MAX))
    }

    pub(super) fn get(&self, agent: &Arc<Agent>, now: Timestamp) -> Option<Arc<Value>> {
        let Kept { of, day, document } = self.0.get(&agent.id())?;
        (of.as_ptr() == Arc::as_ptr(agent) && day == day_of(now)).then_some(document)
    }

    pub(super) fn keep(&self, agent: &Arc<Agent>, now: Timestamp, document: &Arc<Value>) {
        if document.to_string().len() <= DOCUMENT_BYTES_MAX {
            let document = Arc::clone(document);
            self.0
                .insert(agent.id(), Kept { of: Arc::downgrade(agent), day: day_of(now), document });
        }
    }
}

fn day_of(time: Timestamp) -> i64 {
    time.unix_seconds() / DAY_SECONDS
}
