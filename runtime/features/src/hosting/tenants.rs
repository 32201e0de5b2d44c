//! `/hosting/tenants`: making tenants, showing them, and setting their scope and quotas.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use agtp_core::{
    failures::{internal, invalid},
    files::AgentFiles,
    request::{AdminPower, Method, MethodCall, NoInput, Reply},
    rows::{AGENTS, Quotas, TENANTS, TenantRow, USAGE},
    setup::tenants::{MachineReport, Tenant},
};
use agtp_model::{
    AgentId, AgentName, Cost, Digest, Failure, GenesisTerms, Impact, PublicKey, ScopeSet,
    SecretKey, Status, Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Hosting, spec};

const TENANTS_MAX: usize = 2000;

#[derive(Deserialize, JsonSchema)]
struct NewTenant {
    /// Its name, which no agent may have.
    #[schemars(with = "String")]
    name: AgentName,
    /// The most that its agents may do; by default `NAME:*`.
    #[schemars(with = "Option<Vec<String>>")]
    scope: Option<ScopeSet>,
    /// Those of its quotas that are not the defaults.
    #[serde(default)]
    quotas: QuotaChanges,
}

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The tenant, in the path.
    tenant: String,
    /// The most that its agents may do from now on.
    #[schemars(with = "Option<Vec<String>>")]
    scope: Option<ScopeSet>,
    /// The quotas to change.
    #[serde(default)]
    quotas: QuotaChanges,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct OneTenant {
    /// The tenant, in the path.
    pub(super) tenant: String,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct QuotaChanges {
    agents: Option<u32>,
    state_mib: Option<u32>,
    open_runs: Option<u32>,
    #[schemars(range(min = 1))]
    requests_per_second: Option<u32>,
    #[schemars(range(min = 1, max = 256))]
    workers: Option<u32>,
    #[schemars(range(min = 64))]
    memory_mib: Option<u32>,
}

/// A tenant, as its administrators see it.
#[derive(Serialize, Deserialize)]
pub struct TenantReport {
    /// Its name.
    pub name: AgentName,
    /// The id of its own agent, whose lifecycle stream has its events.
    pub agent_id: AgentId,
    /// That agent's status.
    pub status: Status,
    /// The most that its agents may do.
    pub scope: ScopeSet,
    /// The version that it runs.
    pub version: Option<Digest>,
    /// Why that version cannot be loaded.
    pub fault: Option<String>,
    /// The kinds that its agents can have.
    pub kinds: Vec<String>,
    /// When each of its secrets was set.
    pub secrets: BTreeMap<String, Timestamp>,
    /// The keys of its remote workers, by name.
    pub worker_keys: BTreeMap<AgentName, PublicKey>,
    /// Those that are attached.
    pub remote_workers: Vec<MachineReport>,
    /// Its limits.
    pub quotas: Quotas,
    /// What it has of those.
    pub usage: UsageReport,
}

/// What a tenant uses.
#[derive(Serialize, Deserialize)]
pub struct UsageReport {
    /// Its agents that are not retired.
    pub agents: u64,
    /// Their state.
    pub state_bytes: u64,
    /// The open runs that they answer.
    pub open_runs: u64,
    /// Its worker processes on the host's machine.
    pub workers: u64,
    /// Their resident memory, with that of all that they have started.
    pub memory_bytes: u64,
    /// The requests that its agents have answered since the host started.
    pub requests: u64,
    /// Those of them that ended with a 408 or a status from 500 up.
    pub failures: u64,
    /// The requests that were refused as over its rate since then.
    pub throttled: u64,
    /// All the costs that its handlers have ever reported.
    pub costs: Cost,
}

/// PROVISION: makes a tenant.
pub(crate) fn provision_method() -> Method<Arc<Hosting>> {
    let about = "Makes a tenant, for an administrator of the host.";
    Method::new(
        spec("PROVISION", &["/hosting/tenants"], Impact::Irreversible, about),
        Hosting::provision,
    )
}

/// INSPECT: lists tenants.
pub(crate) fn list_tenants_method() -> Method<Arc<Hosting>> {
    let about = "Lists an administrator's tenants.";
    Method::new(
        spec("INSPECT", &["/hosting/tenants"], Impact::Informational, about),
        Hosting::list_tenants,
    )
}

/// INSPECT: shows a tenant.
pub(crate) fn show_tenant_method() -> Method<Arc<Hosting>> {
    let about = "Shows a tenant, with its quotas and what it uses.";
    Method::new(
        spec("INSPECT", &["/hosting/tenants/{tenant}"], Impact::Informational, about),
        Hosting::show_tenant,
    )
}

/// CONFIGURE: sets a tenant's scope and quotas.
pub(crate) fn configure_tenant_method() -> Method<Arc<Hosting>> {
    let about = "Sets a tenant's scope and quotas, for an administrator of the host.";
    Method::new(
        spec("CONFIGURE", &["/hosting/tenants/{tenant}"], Impact::Reversible, about),
        Hosting::configure_tenant,
    )
}

impl Hosting {
    /// How a tenant stands now.
    pub fn report(
        &self,
        Tenant { row, release, activity, .. }: &Tenant,
    ) -> Result<TenantReport, Failure> {
        let rows = self.shard.rows();
        let stored = rows.get(&USAGE.key(row.id))?.unwrap_or_default();
        let processes = activity.processes.usage();
        Ok(TenantReport {
            name: row.name.clone(),
            agent_id: row.id,
            status: rows.require(&AGENTS.key(row.id))?.standing.status,
            scope: row.scope.clone(),
            version: row.version,
            fault: release.as_ref().err().cloned(),
            kinds: release
                .iter()
                .flat_map(|own| own.programs.kind_names())
                .map(String::from)
                .collect(),
            secrets: row
                .secrets
                .iter()
                .map(|(name, secret)| (name.clone(), secret.set_at))
                .collect(),
            worker_keys: row.worker_keys.clone(),
            remote_workers: activity.machines.reports(),
            quotas: row.quotas,
            usage: UsageReport {
                agents: stored.agents.unsigned_abs(),
                state_bytes: stored.state_bytes.unsigned_abs(),
                open_runs: stored.open_runs.unsigned_abs(),
                workers: processes.workers as u64,
                memory_bytes: processes.memory_bytes,
                requests: activity.answered.load(Relaxed),
                failures: activity.failed.load(Relaxed),
                throttled: activity.throttled.load(Relaxed),
                costs: stored.costs,
            },
        })
    }

    async fn provision(
        self: &Arc<Self>,
        input: NewTenant,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let power = call.require_admin()?.require_host()?;
        let tenant = self.on_own_thread(move |this| this.make_tenant(power, input)).await?;
        Ok(Reply::result(json!(self.report(&tenant)?)))
    }

    fn make_tenant(
        &self,
        power: AdminPower,
        NewTenant { name, scope, quotas }: NewTenant,
    ) -> Result<Arc<Tenant>, Failure> {
        let scope =
            check_scope(scope.map_or_else(|| format!("{name}:*").parse().map_err(invalid), Ok)?)?;
        let mut terms = GenesisTerms::new(name.clone(), name.as_str(), scope.clone());
        terms.governance_zone = Tenant::zone(&name);
        // Its key is thrown away, so nobody calls as the tenant itself.
        terms.public_key = Some(SecretKey::generate().public_key());
        let description = format!("Stands for the tenant {name}.");
        let now = self.node.clock().now();
        let mut files = AgentFiles::issue(&terms, &description, None, &self.node.registrar(), now)
            .map_err(invalid)?;
        let id = files.profile.id;
        files.tenant = Some(id);
        self.check_name(&files)?;
        let quotas = quotas.over(Quotas::default());
        let row = TenantRow {
            id,
            name,
            scope,
            quotas,
            version: None,
            secrets: BTreeMap::new(),
            worker_keys: BTreeMap::new(),
        };
        let activity = self.new_activity(&row).map_err(internal)?;
        let tenant = Tenant::new(row.clone(), self.load(&row, &activity), activity);

        let mut enrolments = self.lifecycle.enrol(power.authorized_by);
        let view = &enrolments.edit.tx.view;
        power.check_still_held(view)?;
        if view.setup().tenants.named(row.name.as_str()).is_some() {
            let explanation =
                format!("there is a tenant {} already; choose another name", row.name);
            return Err(Failure::new(409, "tenant-exists", explanation));
        } else if view.setup().tenants.count() >= TENANTS_MAX {
            let explanation =
                format!("a host may have {TENANTS_MAX} tenants; remove some, or use another host");
            return Err(Failure::new(403, "quota-exceeded", explanation));
        }
        enrolments.add(&files, None)?;
        enrolments.edit.tx.put(&TENANTS.key(id), &row);
        enrolments.edit.changes.tenants.push((id, Some(Arc::clone(&tenant))));
        enrolments.edit.commit()?;
        Ok(tenant)
    }

    async fn list_tenants(
        self: &Arc<Self>,
        _: NoInput,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let power = call.require_admin()?;
        let list = move |this: &Self| {
            let mut tenants = this.shard.setup().tenants.all();
            tenants.retain(|tenant| power.covers(Some(tenant.row.id)));
            let reports =
                tenants.iter().map(|tenant| this.report(tenant)).collect::<Result<Vec<_>, _>>()?;
            Ok(Reply::result(json!({"tenants": reports})))
        };
        self.node.run_blocking(true, self, list).await
    }

    async fn show_tenant(
        self: &Arc<Self>,
        input: OneTenant,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let tenant = self.tenant(call.require_admin()?, &input.tenant)?;
        Ok(Reply::result(json!(self.report(&tenant)?)))
    }

    async fn configure_tenant(
        self: &Arc<Self>,
        input: Settings,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let power = call.require_admin()?.require_host()?;
        let change = self.begin_change(power, &input.tenant).await?;
        let mut row = change.tenant.row.clone();
        row.scope = check_scope(input.scope.unwrap_or(row.scope))?;
        row.quotas = input.quotas.over(row.quotas);
        self.on_own_thread(move |this| {
            this.commit_settings(&change, row, "its scope and quotas were set")
        })
        .await?;
        Ok(Reply::result(json!(self.report(&*self.tenant(power, &input.tenant)?)?)))
    }
}

impl QuotaChanges {
    fn over(self, old: Quotas) -> Quotas {
        Quotas {
            agents: self.agents.unwrap_or(old.agents),
            state_mib: self.state_mib.unwrap_or(old.state_mib),
            open_runs: self.open_runs.unwrap_or(old.open_runs),
            requests_per_second: self.requests_per_second.unwrap_or(old.requests_per_second),
            workers: self.workers.unwrap_or(old.workers),
            memory_mib: self.memory_mib.unwrap_or(old.memory_mib),
        }
    }
}

fn check_scope(scope: ScopeSet) -> Result<ScopeSet, Failure> {
    match scope.holds_inspect_all() {
        true => Err(invalid(
            "inspect:all reads every tenant's records, so no tenant may have it; leave it out",
        )),
        false => Ok(scope),
    }
}
