//! `agtp-host usage`.

use agtp_server::{TenantReport, UsageReport};
use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use super::flags::TenantFlags;
use crate::{
    connect::{HostFlags, ask, read_answer},
    output::{Output, table},
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct Usage {
    #[command(flatten)]
    tenant: TenantFlags,
}

impl Usage {
    pub(crate) async fn run(self, output: Output) -> Result<(), Stop> {
        if self.tenant.name()?.is_none() {
            return list(&self.tenant.host, output).await;
        }
        let report: TenantReport = read_answer(self.tenant.ask("INSPECT", "", &json!({})).await?)?;
        let all = json!({"tenant": report.name, "usage": report.usage, "quotas": report.quotas});
        output
            .result(&all, || table(rows(&report).map(|(label, value)| [label.to_owned(), value])));
        Ok(())
    }
}

/// Prints a line for each tenant.
pub(super) async fn list(host: &HostFlags, output: Output) -> Result<(), Stop> {
    let answer =
        ask(&host.admin_client()?, "INSPECT", "/hosting/tenants", &json!({})).await?["tenants"]
            .take();
    let tenants: Vec<TenantReport> = read_answer(answer.clone())?;
    let heading =
        ["NAME", "STATUS", "VERSION", "AGENTS", "STATE", "RUNS", "MEMORY", "REQUESTS", "COSTS"];
    let row = |tenant @ TenantReport { usage, .. }: &TenantReport| {
        [
            tenant.name.to_string(),
            tenant.status.to_string(),
            version(tenant),
            usage.agents.to_string(),
            HumanBytes(usage.state_bytes).to_string(),
            usage.open_runs.to_string(),
            HumanBytes(usage.memory_bytes).to_string(),
            usage.requests.to_string(),
            costs(usage),
        ]
    };
    output.result(&answer, || {
        table([heading.map(String::from)].into_iter().chain(tenants.iter().map(row)))
    });
    Ok(())
}

/// What a tenant uses, beside its quotas.
pub(super) fn rows(
    TenantReport { usage, quotas, remote_workers, .. }: &TenantReport,
) -> [(&'static str, String); 9] {
    let UsageReport { requests, failures, throttled, .. } = usage;
    let remote_processes: usize = remote_workers.iter().map(|own| own.processes).sum();
    [
        ("agents", format!("{} of {}", usage.agents, quotas.agents)),
        ("state", format!("{} of {} MiB", HumanBytes(usage.state_bytes), quotas.state_mib)),
        ("open runs", format!("{} of {}", usage.open_runs, quotas.open_runs)),
        (
            "workers",
            format!(
                "{} on the host; up to {} plain handlers at once",
                usage.workers, quotas.workers
            ),
        ),
        ("memory", format!("{} of {} MiB", HumanBytes(usage.memory_bytes), quotas.memory_mib)),
        (
            "remote workers",
            format!("{} attached, with {remote_processes} processes", remote_workers.len()),
        ),
        (
            "requests",
            format!("{requests} answered and {failures} of them failed, since the host started"),
        ),
        (
            "rate",
            format!("up to {} a second; {throttled} were over it", quotas.requests_per_second),
        ),
        ("costs", costs(usage)),
    ]
}

pub(super) fn version(tenant: &TenantReport) -> String {
    let broken = if tenant.fault.is_some() { " (broken)" } else { "" };
    tenant.version.map_or("-".to_owned(), |version| format!("{version:.12}{broken}"))
}

fn costs(usage: &UsageReport) -> String {
    if usage.costs.is_empty() { "-".to_owned() } else { usage.costs.to_string() }
}
