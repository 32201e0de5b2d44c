//! The versions of a tenant's code: which are kept, their list, and going back to one.

use std::{cmp::Reverse, sync::Arc};

use agtp_agent::hosting::LogLevel;
use agtp_core::{
    error::Error,
    request::{Method, MethodCall, Reply},
    rows::{Rows, TenantRow, VERSION_CODE, VERSION_RUNS, VERSIONS, VersionCode, VersionRow},
    setup::tenants::Release,
    shard::Transaction,
};
use agtp_model::{AgentId, Digest, EventType, Failure, Impact, quote};
use agtp_wire::signed::SetupParts;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Hosting, change::Change, spec, tenants::OneTenant};

const PATHS: &[&str] = &["/hosting/tenants/{tenant}/versions"];
/// So many of the newest are kept, beside those that open runs need.
const NEWEST_KEPT: usize = 10;
const VERSIONS_MAX: usize = 100;
const DIGITS_MIN: usize = 7;

#[derive(Deserialize, JsonSchema)]
struct Rollback {
    /// The tenant, in the path.
    tenant: String,
    /// A version's number, or at least 7 digits of its digest; by default the one that the present one replaced.
    #[schemars(length(max = 64))]
    to: Option<String>,
}

/// INSPECT: lists a tenant's versions.
pub(crate) fn versions_method() -> Method<Arc<Hosting>> {
    let about = "Lists the versions of a tenant's code, the newest first.";
    Method::new(spec("INSPECT", PATHS, Impact::Informational, about), Hosting::list_versions)
}

/// ROLLBACK: switches a tenant to an earlier version.
pub(crate) fn rollback_method() -> Method<Arc<Hosting>> {
    let about = "Switches a tenant to an earlier version of its code.";
    Method::new(spec("ROLLBACK", PATHS, Impact::Reversible, about), Hosting::roll_back)
}

impl Hosting {
    async fn list_versions(
        self: &Arc<Self>,
        input: OneTenant,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let row = &self.tenant(call.require_admin()?, &input.tenant)?.row;
        let rows = self.shard.rows();
        let mut versions = Vec::new();
        for (version, VersionRow { number, deployed_at, deployed_by, .. }) in
            newest_first(rows, row.id)?
        {
            versions.push(json!({
                "number": number,
                "version": version,
                "deployed_at": deployed_at,
                "deployed_by": deployed_by,
                "current": row.version == Some(version),
                "open_runs": rows.get(&VERSION_RUNS.key((row.id, version)))?.unwrap_or(0),
            }));
        }
        Ok(Reply::result(json!({"versions": versions})))
    }

    /// None of the code is run first, so a rollback works whatever else is broken.
    async fn roll_back(
        self: &Arc<Self>,
        input: Rollback,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let change = self.begin_change(call.require_admin()?, &input.tenant).await?;
        self.on_own_thread(move |this| {
            let tenant = &change.tenant;
            let version = choose(this.shard.rows(), &tenant.row, input.to.as_deref())?;
            let row = TenantRow { version: Some(version), ..tenant.row.clone() };
            let release = this.load(&row, &tenant.activity).map_err(|fault| {
                Failure::new(422, "deploy-refused", format!("nothing was changed: {fault}"))
            })?;
            let warnings = this.misfits(&row, &release)?;
            this.commit_version(&change, release, None, warnings)
        })
        .await
    }

    /// Puts a release into service, and with `new` stores it as the newest version.
    pub(super) fn commit_version(
        &self,
        change: &Change,
        release: Arc<Release>,
        new: Option<(&VersionCode, SetupParts)>,
        warnings: Vec<Error>,
    ) -> Result<Reply, Failure> {
        let old = &change.tenant.row;
        let version = release.version.ok_or_else(Failure::internal)?;
        let kinds = json!(Vec::from_iter(release.programs.kind_names()));
        let row = TenantRow { version: Some(version), ..old.clone() };
        let audit_id =
            self.commit_change(change, (row, Ok(release)), EventType::Deployed, |tx, event| {
                event.version = Some(version);
                event.reason = new.is_none().then(|| "rollback".to_owned());
                event.tenant_id = Some(old.id);
                let (code, parts) = new.unzip();
                let mut on_hosts_stream = tx.host_event(EventType::HostDeployed, event);
                on_hosts_stream.reason.clone_from(&event.reason);
                on_hosts_stream.setup_digest = Some(version);
                on_hosts_stream.setup_parts = parts;
                tx.append_event(on_hosts_stream)?;
                code.map_or(Ok(()), |code| {
                    store(tx, old, version, code, event.authorized_by.clone())
                })
            })?;
        let number = self.shard.rows().require(&VERSIONS.key((old.id, version)))?.number;
        let line = format!("version {number}, {version:.12}, is in service");
        change.tenant.activity.log(LogLevel::Info, None, None, &line);
        Ok(Reply::result(json!({
            "tenant": old.name,
            "number": number,
            "version": version,
            "previous_version": old.version,
            "kinds": kinds,
            "warnings": warnings.iter().map(Error::to_json).collect::<Value>(),
            "audit_id": audit_id,
        })))
    }
}

fn newest_first(rows: &Rows, tenant: AgentId) -> Result<Vec<(Digest, VersionRow)>, Failure> {
    let found = rows
        .scan(VERSIONS.under(tenant))
        .map(|found| found.map(|((_, version), row)| (version, row)));
    let mut versions = found.collect::<Result<Vec<_>, _>>()?;
    versions.sort_by_key(|(_, row)| Reverse((row.deployed_at, row.number)));
    Ok(versions)
}

/// The version that it replaces stays too, since a request may be about to begin a run on that.
fn store(
    tx: &mut Transaction<'_>,
    old: &TenantRow,
    version: Digest,
    code: &VersionCode,
    deployed_by: String,
) -> Result<(), Failure> {
    let stored = newest_first(tx.committed(), old.id)?;
    let known = stored.iter().find(|(other, _)| *other == version).map(|(_, row)| row);
    let highest = stored.iter().map(|(_, row)| row.number).max().unwrap_or(0);
    let number = known.map_or(highest + 1, |row| row.number);
    let replaced = old.version.filter(|old| *old != version).or(known.and_then(|row| row.replaced));
    let mut kept = 1;
    for (other, _) in stored.into_iter().filter(|(other, _)| *other != version) {
        let key = (old.id, other);
        if kept < NEWEST_KEPT
            || old.version == Some(other)
            || tx.get(&VERSION_RUNS.key(key))?.is_some()
        {
            kept += 1;
        } else {
            tx.delete(&VERSIONS.key(key));
            tx.delete(&VERSION_CODE.key(key));
        }
    }
    if kept > VERSIONS_MAX {
        let explanation = format!(
            "open runs keep {VERSIONS_MAX} versions, which is all that a tenant may have; wait for the oldest runs, or cancel them"
        );
        return Err(Failure::new(403, "quota-exceeded", explanation));
    }
    tx.put(
        &VERSIONS.key((old.id, version)),
        &VersionRow { number, deployed_at: tx.now, deployed_by, replaced },
    );
    tx.put(&VERSION_CODE.key((old.id, version)), code);
    Ok(())
}

fn choose(rows: &Rows, row: &TenantRow, wanted: Option<&str>) -> Result<Digest, Failure> {
    let versions = newest_first(rows, row.id)?;
    let present = versions.iter().find(|(version, _)| Some(*version) == row.version);
    let found = versions.iter().find(|(version, own)| match wanted.map(str::trim) {
        None => present.is_some_and(|(_, present)| present.replaced == Some(*version)),
        Some(wanted) => {
            wanted.trim_start_matches('v').parse() == Ok(own.number)
                || (wanted.len() >= DIGITS_MIN && version.to_string().starts_with(wanted))
        }
    });
    found.map(|(version, _)| *version).ok_or_else(|| {
        let which = wanted.map_or("before the present one".to_owned(), quote);
        let explanation = format!(
            "{} has no version {which}; `agtp-host versions` lists those that are kept",
            row.name
        );
        Failure::new(404, "version-not-found", explanation)
    })
}
