//! The gate's memory: how often each agent has come, and why the last few got no contract.

use std::{collections::VecDeque, convert::Infallible, num::NonZeroU32, sync::Arc};

use agtp_model::{AgentId, Failure};
use agtp_wire::header;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde_json::{Value, json};

use crate::{
    host::{Host, new_id},
    pipeline::Exchange,
    rows::Owner,
};

const ATTEMPTS_KEPT: usize = 1024;
const AGENTS_TRACKED: usize = 16_384;

pub(crate) struct Attempts {
    recent: Mutex<VecDeque<Value>>,
    /// By caller, by whether it is proven, and by the rate, which a reload may change.
    rates: Cache<(AgentId, bool, NonZeroU32), Arc<DefaultDirectRateLimiter>>,
}

impl Default for Attempts {
    fn default() -> Self {
        Self { recent: Mutex::default(), rates: Cache::new(AGENTS_TRACKED) }
    }
}

impl Attempts {
    pub(crate) fn find(&self, id: &str) -> Option<Value> {
        self.recent.lock().iter().find(|attempt| attempt["attempt_id"] == id).cloned()
    }

    pub(super) fn check_rate(&self, caller: &Owner, per_minute: NonZeroU32) -> Result<(), Failure> {
        let new =
            || Ok::<_, Infallible>(Arc::new(RateLimiter::direct(Quota::per_minute(per_minute))));
        let Ok(rate) =
            self.rates.get_or_insert_with(&(caller.agent, caller.is_proven, per_minute), new);
        rate.check().map_err(|_| {
            let explanation = format!("an agent may come to the gate {per_minute} times a minute; slow down, or present a contract");
            Failure::new(429, "rate-limited", explanation).with("scope", "rcns").retry_after(60_u32.div_ceil(per_minute.get()).into())
        })
    }
}

/// Notes an attempt, and returns its 464. `gate` has the caller's tier and the locks, if it got there.
pub(super) fn refuse(
    host: &Host,
    exchange: &mut Exchange,
    (reason, explanation): (&'static str, String),
    gate: Value,
) -> Failure {
    let (id, record) = (new_id(), &exchange.record);
    let attempt = json!({"attempt_id": id, "method": record.method, "path": record.path, "agent_id": record.caller_agent_id,
        "trust_tier": gate["trust_tier"], "locks": gate["locks"], "reason": reason, "at": host.clock.now()});
    let mut recent = host.attempts.recent.lock();
    recent.push_front(attempt);
    recent.truncate(ATTEMPTS_KEPT);
    exchange.warn(header::RCNS_ATTEMPT_ID, Some(id.clone()));
    Failure::new(464, reason, explanation).with("attempt_id", id)
}
