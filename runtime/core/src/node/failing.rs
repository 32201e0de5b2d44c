//! Which agents and endpoints have lately failed or refused, for the console.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use agtp_model::{AgentId, AgentName, AuditId, Timestamp};
use agtp_wire::signed::Record;
use parking_lot::Mutex;
use serde::Serialize;

const ENDPOINTS_MAX: usize = 200;
/// One that has been quiet for this long is forgotten.
const KEPT_FOR: Duration = Duration::from_secs(5 * 60);

/// By agent and endpoint.
#[derive(Default)]
pub struct Failing(Mutex<HashMap<(AgentId, Option<String>), FailingEndpoint>>);

/// The errors of one endpoint since it was last quiet.
#[derive(Clone, Serialize)]
pub struct FailingEndpoint {
    agent_id: AgentId,
    agent: String,
    /// That agent's tenant.
    pub tenant_id: Option<AgentId>,
    /// `None` stands for all that no handler serves, since a caller can make up any number of those.
    endpoint: Option<String>,
    failures: u64,
    refusals: u64,
    /// The latest failure, or else the latest refusal.
    example: Example,
    last_at: Timestamp,
}

/// Whom a request was for.
pub(crate) struct Addressee<'a> {
    pub(crate) agent_id: AgentId,
    pub(crate) name: &'a AgentName,
    pub(crate) tenant_id: Option<AgentId>,
    pub(crate) endpoint: Option<String>,
}

#[derive(Clone, Serialize)]
struct Example {
    audit_id: AuditId,
    status: u16,
    reason: String,
}

impl Failing {
    /// Counts the record of an error.
    pub(crate) fn note(&self, to: Addressee<'_>, record: &Record, audit_id: AuditId, reason: &str) {
        let now = record.issued_at;
        let is_failure = record.status >= 500;
        let key = (to.agent_id, to.endpoint);
        let example = Example { audit_id, status: record.status, reason: reason.to_owned() };
        let mut all = self.0.lock();
        let earlier = all.remove(&key).filter(|earlier| earlier.is_recent(now));
        if all.len() >= ENDPOINTS_MAX {
            // Refusals go first, so that strangers cannot crowd out what is broken.
            let least = all.iter().min_by_key(|(_, each)| each.rank(now));
            least.map(|(key, _)| key.clone()).and_then(|key| all.remove(&key));
        }
        let mut counts = earlier.unwrap_or_else(|| FailingEndpoint {
            agent_id: to.agent_id,
            agent: to.name.to_string(),
            tenant_id: to.tenant_id,
            endpoint: key.1.clone(),
            failures: 0,
            refusals: 0,
            example: example.clone(),
            last_at: now,
        });
        if is_failure || counts.failures == 0 {
            counts.example = example;
        }
        *(if is_failure { &mut counts.failures } else { &mut counts.refusals }) += 1;
        counts.last_at = now;
        all.insert(key, counts);
    }

    /// Those with the most failures first.
    pub fn recent(&self, now: Timestamp) -> Vec<FailingEndpoint> {
        let mut recent = Vec::from_iter(self.0.lock().values().cloned());
        recent.retain(|each| each.is_recent(now));
        recent.sort_by_key(|each| Reverse((each.failures, each.refusals, each.last_at)));
        recent
    }
}

impl FailingEndpoint {
    fn is_recent(&self, now: Timestamp) -> bool {
        now < self.last_at.plus(KEPT_FOR)
    }

    fn rank(&self, now: Timestamp) -> (bool, Timestamp) {
        (self.failures > 0 && self.is_recent(now), self.last_at)
    }
}
