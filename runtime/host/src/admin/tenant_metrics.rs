//! What each tenant uses, and its quotas.

use agtp_features::hosting::TenantReport;
use agtp_model::Failure;
use prometheus::proto::{MetricFamily, MetricType};

use super::Admin;
use crate::families::{counted, family, gauged, labelled};

const MIB: f64 = 1024.0 * 1024.0;

pub(super) fn families(admin: &Admin) -> Result<Vec<MetricFamily>, Failure> {
    let tenants = admin.shard.setup().tenants.all();
    let reports =
        tenants.iter().map(|tenant| admin.hosting.report(tenant)).collect::<Result<Vec<_>, _>>()?;
    let each = |name: &str, help: &str, read: fn(&TenantReport) -> u64| {
        let is_a_count = name.ends_with("_total");
        let sample = if is_a_count { counted } else { gauged };
        let samples = reports
            .iter()
            .map(|own| labelled(sample(read(own) as f64), &[("tenant", own.name.as_str())]));
        family(
            name,
            help,
            if is_a_count { MetricType::COUNTER } else { MetricType::GAUGE },
            samples.collect(),
        )
    };
    Ok(vec![
        each("tenant_agents", "A tenant's agents that are not retired.", |own| own.usage.agents),
        each("tenant_state_bytes", "Their state.", |own| own.usage.state_bytes),
        each("tenant_open_runs", "The open runs that they answer.", |own| own.usage.open_runs),
        each("tenant_workers", "A tenant's worker processes.", |own| own.usage.workers),
        each("tenant_memory_bytes", "Their resident memory.", |own| own.usage.memory_bytes),
        each("tenant_remote_workers", "The machines that are attached for a tenant.", |own| {
            own.remote_workers.len() as u64
        }),
        each("tenant_requests_total", "Requests that a tenant's agents answered.", |own| {
            own.usage.requests
        }),
        each(
            "tenant_failures_total",
            "Those that ended with a 408 or a status from 500 up.",
            |own| own.usage.failures,
        ),
        each("tenant_throttled_total", "Requests that were over a tenant's rate.", |own| {
            own.usage.throttled
        }),
        each("tenant_broken", "1 while a tenant's code cannot be loaded.", |own| {
            own.fault.is_some().into()
        }),
        quotas(&reports),
        costs(&reports),
    ])
}

fn quotas(reports: &[TenantReport]) -> MetricFamily {
    let samples = reports.iter().flat_map(|TenantReport { name, quotas, .. }| {
        [
            ("agents", f64::from(quotas.agents)),
            ("state_bytes", f64::from(quotas.state_mib) * MIB),
            ("open_runs", quotas.open_runs.into()),
            ("requests_per_second", quotas.requests_per_second.into()),
            ("workers", quotas.workers.into()),
            ("memory_bytes", f64::from(quotas.memory_mib) * MIB),
        ]
        .map(|(quota, most)| labelled(gauged(most), &[("tenant", name.as_str()), ("quota", quota)]))
    });
    family("tenant_quota", "A tenant's limits.", MetricType::GAUGE, samples.collect())
}

fn costs(reports: &[TenantReport]) -> MetricFamily {
    let samples = reports.iter().flat_map(|TenantReport { name, usage, .. }| {
        usage.costs.amounts().map(|(unit, currency, amount)| {
            labelled(
                counted(amount),
                &[("tenant", name.as_str()), ("unit", unit), ("currency", currency)],
            )
        })
    });
    family(
        "tenant_cost_total",
        "The costs that a tenant's handlers reported.",
        MetricType::COUNTER,
        samples.collect(),
    )
}
