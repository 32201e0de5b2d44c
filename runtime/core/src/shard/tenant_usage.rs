//! What tenants have in the store, counted in the commits that change it and held to their quotas.

use agtp_model::{AgentId, Cost, Failure, Reason};

use super::transaction::Transaction;
use crate::{
    error::StoreError,
    rows::{TenantUsage, USAGE},
};

const ISSUED_PER_AGENT: i64 = 100;

/// What a quota bounds in the store.
#[derive(Clone, Copy)]
pub enum Resource {
    /// Agents that are not retired.
    Agents,
    /// Agents that were ever issued. A retired one stays in the store.
    IssuedAgents,
    /// Bytes of state.
    StateBytes,
    /// Open runs.
    OpenRuns,
}

impl Transaction<'_> {
    /// Counts more or less of something for a tenant, and refuses growth past its quota. With no
    /// tenant, or one that has been removed, it does nothing.
    pub fn count_usage(
        &mut self,
        tenant: Option<AgentId>,
        resource: Resource,
        change: i64,
    ) -> Result<(), Failure> {
        let tenant =
            tenant.filter(|_| change != 0).and_then(|id| self.view.setup().tenants.get(id));
        let Some(tenant) = tenant else { return Ok(()) };
        let key = USAGE.key(tenant.row.id);
        let mut usage = self.get(&key)?.unwrap_or_default();
        let quotas = tenant.row.quotas;
        let (count, most) = match resource {
            Resource::Agents => (&mut usage.agents, i64::from(quotas.agents)),
            Resource::IssuedAgents => {
                (&mut usage.issued_agents, i64::from(quotas.agents) * ISSUED_PER_AGENT)
            }
            Resource::StateBytes => (&mut usage.state_bytes, i64::from(quotas.state_mib) << 20),
            Resource::OpenRuns => (&mut usage.open_runs, i64::from(quotas.open_runs)),
        };
        *count = (*count + change).max(0);
        if change < 0 || *count <= most {
            self.put(&key, &usage);
            return Ok(());
        }
        let name = &tenant.row.name;
        let ask = "or ask an administrator of the host for a larger quota";
        Err(match resource {
            Resource::Agents => Failure::new(
                403,
                "quota-exceeded",
                format!("the tenant {name} may have {most} agents; retire some, {ask}"),
            ),
            Resource::IssuedAgents => Failure::new(
                403,
                "quota-exceeded",
                format!("the tenant {name} may be issued {most} agents in all, retired ones too; keep to those that it has, {ask}"),
            ),
            Resource::StateBytes => Failure::new(
                409,
                Reason::StateFull,
                format!("the tenant {name} may have {} MiB of state, so nothing was written; remove some, {ask}", quotas.state_mib),
            ),
            Resource::OpenRuns => Failure::new(
                429,
                "too-many-runs",
                format!("the tenant {name} may have {most} open runs; cancel some, wait for some to end, {ask}"),
            )
            .retry_after(60),
        })
    }

    /// Adds to what a tenant's handlers have reported. A sum has 16 units at most, and one that would
    /// have more stays as it is.
    pub(crate) fn count_cost(&mut self, tenant: AgentId, cost: &Cost) -> Result<(), StoreError> {
        let key = USAGE.key(tenant);
        let usage = self.get(&key)?.unwrap_or_default();
        if let Ok(costs) = usage.costs.plus(cost) {
            self.put(&key, &TenantUsage { costs, ..usage });
        }
        Ok(())
    }
}
