//! Each tenant's `requests_per_second`, and its fair share of a busy host. A request counts once: against
//! its caller's tenant, or if the caller has none, against the tenant whose handler it is for.

use std::{
    convert::Infallible,
    num::NonZeroU32,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use agtp_agent::hosting::Clock;
use agtp_core::{
    node::Rate,
    request::{Caller, Granted, Source},
    setup::tenants::Tenant,
};
use agtp_model::{AgentId, Failure};
use quick_cache::sync::Cache;

use super::Pipeline;

const LANES_TRACKED: usize = 8192;
const REFUSALS_PER_SECOND: NonZeroU32 = NonZeroU32::new(20).expect("20 is not 0");
/// So that no quota, however small, keeps a tenant's administrators from deploying.
const ADMIN_RATE_MIN: u32 = 20;
/// Past [`REFUSALS_PER_SECOND`], a refusal is held back for so long. A connection has one request at a time,
/// so that slows a flood down, where closing the connection would only cost the host a handshake.
const REFUSAL_DELAY: Duration = Duration::from_secs(1);
const INSIDE_WAIT_MAX: Duration = Duration::from_secs(20);

/// Each has the whole rate to itself, so that a flood of one sort starves no other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lane {
    Outside,
    /// An administrator's own requests.
    Admin,
    /// Calls from turns and runs, reminders and notifications. These wait for the rate.
    Inside,
}

pub(super) struct TenantRates {
    clock: Clock,
    /// By tenant, lane and rate, so that a new quota holds at once.
    lanes: Cache<(AgentId, Lane, u32), Arc<Allowance>>,
}

struct Allowance {
    requests: Rate,
    refusals: Rate,
    line: tokio::sync::Mutex<()>,
}

impl Pipeline {
    pub(super) async fn admit_from_tenant(
        &self,
        source: &Source,
        caller: &Caller,
        tenant: &Tenant,
    ) -> Result<(), Failure> {
        let is_admin = caller.agent.as_ref().is_some_and(|agent| agent.is_admin);
        self.tenant_rates
            .admit(tenant, source, if is_admin { Lane::Admin } else { Lane::Outside })
            .await
    }

    pub(super) async fn admit_to_tenant(
        &self,
        granted: &Granted<'_>,
        tenant: &Tenant,
    ) -> Result<(), Failure> {
        match granted.caller.tenant() {
            Some(_) => Ok(()),
            None => self.tenant_rates.admit(tenant, granted.incoming.source, Lane::Outside).await,
        }
    }
}

impl TenantRates {
    pub(super) fn new(clock: &Clock) -> Self {
        Self { clock: clock.clone(), lanes: Cache::new(LANES_TRACKED) }
    }

    /// An undo always passes, since it takes back what was let through.
    async fn admit(
        &self,
        tenant: &Tenant,
        source: &Source,
        lane_from_outside: Lane,
    ) -> Result<(), Failure> {
        let lane = if source.internal().is_some() { Lane::Inside } else { lane_from_outside };
        let quota = tenant.row.quotas.requests_per_second;
        let rate = if lane == Lane::Admin { quota.max(ADMIN_RATE_MIN) } else { quota };
        let rate = NonZeroU32::new(rate).unwrap_or(NonZeroU32::MIN);
        let own = self.allowance(tenant.row.id, lane, rate);
        let may_pass = match lane {
            _ if source.is_undo() => true,
            Lane::Inside => {
                self.clock.timeout(INSIDE_WAIT_MAX, self.wait_in_line(&own, rate)).await.is_some()
            }
            Lane::Outside | Lane::Admin => own.requests.allows_one(),
        };
        if may_pass {
            tenant.activity.take_turn().await;
            return Ok(());
        }
        tenant.activity.throttled.fetch_add(1, Relaxed);
        if !own.refusals.allows_one() {
            self.clock.sleep(REFUSAL_DELAY).await;
        }
        let explanation = format!(
            "the tenant {} may make {quota} requests a second; slow down, or ask an administrator of the host for a larger quota",
            tenant.row.name
        );
        Err(Failure::new(429, "rate-limited", explanation).with("limit", "tenant").retry_after(1))
    }

    async fn wait_in_line(&self, own: &Allowance, rate: NonZeroU32) {
        let _first = own.line.lock().await;
        while !own.requests.allows_one() {
            self.clock.sleep(Duration::from_secs(1) / rate.get()).await;
        }
    }

    fn allowance(&self, tenant: AgentId, lane: Lane, rate: NonZeroU32) -> Arc<Allowance> {
        let Ok(own) = self.lanes.get_or_insert_with(&(tenant, lane, rate.get()), || {
            Ok::<_, Infallible>(Arc::new(Allowance {
                requests: Rate::per_second(rate, &self.clock),
                refusals: Rate::per_second(REFUSALS_PER_SECOND, &self.clock),
                line: Default::default(),
            }))
        });
        own
    }
}
