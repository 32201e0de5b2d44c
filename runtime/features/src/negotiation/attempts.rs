//! What the gate remembers: how often each agent has come, and why the last few got no contract.

use std::{collections::VecDeque, convert::Infallible, num::NonZeroU32, sync::Arc};

use agtp_agent::hosting::Clock;
use agtp_core::{
    ids::new_id,
    node::Rate,
    request::{CallerKey, Receipt, Reply, Viewer},
};
use agtp_model::{AgentId, Failure, Tier, Timestamp};
use agtp_wire::header;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::Serialize;
use serde_json::json;

use super::{Negotiation, active_contract::ContractRequest};

const ATTEMPTS_KEPT: usize = 1024;
const AGENTS_TRACKED: usize = 16_384;

pub(super) struct Attempts {
    clock: Clock,
    recent: Mutex<VecDeque<Attempt>>,
    /// By caller, by whether it is proven, and by the rate, which a reload may change.
    rates: Cache<(AgentId, bool, NonZeroU32), Arc<Rate>>,
}

/// A request that got a 464, as INSPECT shows it.
#[derive(Clone, Serialize)]
struct Attempt {
    attempt_id: String,
    method: String,
    path: String,
    agent_id: Option<AgentId>,
    trust_tier: Option<Tier>,
    locks: Option<GateLocks>,
    reason: &'static str,
    at: Timestamp,
}

/// Which of the gate's four conditions a request met.
#[derive(Clone, Copy, Serialize)]
pub(super) struct GateLocks {
    pub(super) opt_in: bool,
    pub(super) policy: bool,
    pub(super) scope: bool,
    pub(super) trust: bool,
}

impl Attempts {
    pub(super) fn new(clock: &Clock) -> Self {
        Self { clock: clock.clone(), recent: Mutex::default(), rates: Cache::new(AGENTS_TRACKED) }
    }

    pub(super) fn check_rate(
        &self,
        caller: &CallerKey,
        per_minute: NonZeroU32,
    ) -> Result<(), Failure> {
        let new = || Ok::<_, Infallible>(Arc::new(Rate::per_minute(per_minute, &self.clock)));
        let Ok(rate) =
            self.rates.get_or_insert_with(&(caller.agent, caller.is_proven, per_minute), new);
        if rate.allows_one() {
            return Ok(());
        }
        let explanation = format!(
            "an agent may come to the gate {per_minute} times a minute; slow down, or present a contract"
        );
        Err(Failure::new(429, "rate-limited", explanation)
            .with("scope", "rcns")
            .retry_after(60_u32.div_ceil(per_minute.get()).into()))
    }

    /// Notes an attempt, and returns its 464. `locks` is present if the request got as far as the gate.
    pub(super) fn refuse(
        &self,
        request: &ContractRequest<'_>,
        locks: Option<GateLocks>,
        reason: &'static str,
        explanation: impl ToString,
        receipt: &mut Receipt,
    ) -> Failure {
        let id = new_id();
        let attempt = Attempt {
            attempt_id: id.clone(),
            method: request.line.verb.clone(),
            path: request.line.path.clone(),
            agent_id: request.caller.named,
            trust_tier: locks
                .and(request.caller.agent.as_ref())
                .map(|agent| agent.trust.trust_tier),
            locks,
            reason,
            at: self.clock.now(),
        };
        let mut recent = self.recent.lock();
        recent.push_front(attempt);
        recent.truncate(ATTEMPTS_KEPT);
        receipt.set_header(header::RCNS_ATTEMPT_ID, Some(id.clone()));
        Failure::new(464, reason, explanation).with("attempt_id", id)
    }
}

impl Negotiation {
    /// What INSPECT tells of an attempt.
    pub(crate) fn inspect_attempt(&self, id: &str, viewer: &Viewer) -> Result<Reply, Failure> {
        let found =
            self.attempts.recent.lock().iter().find(|attempt| attempt.attempt_id == id).cloned();
        let is_own = |attempt: &Attempt| {
            viewer.caller.as_ref().is_some_and(|caller| attempt.agent_id == Some(caller.agent))
        };
        let attempt = viewer.only_if_own(found, is_own)?.ok_or_else(|| {
            Failure::new(
                404,
                "rcns-attempt-not-found",
                "this host has no such attempt; it keeps the last 1,024, until it stops",
            )
        })?;
        Ok(Reply::result(json!(attempt)))
    }
}
