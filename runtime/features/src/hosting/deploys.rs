//! `DEPLOY /hosting/tenants/{tenant}/versions`. New code is installed, imported and checked in the
//! tenant's sandbox while the old serves. Only code with no fault is stored.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use agtp_core::{
    error::Error,
    failures::invalid,
    files::Findings,
    request::{Border, Method, MethodCall, Reply},
    rows::{AGENTS, TenantRow, VersionCode},
    setup::{
        MethodSpec,
        tenants::{Code, Interpreter, Loader, Release, TenantFolder},
    },
};
use agtp_model::{Digest, Failure, Impact, Status, base64url};
use agtp_wire::signed::SetupParts;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Hosting, change::Change, spec};

const FINDINGS_SHOWN_MAX: usize = 50;
/// A check writes files and starts interpreters, so deploys in a loop would slow other tenants.
const PAUSE_BETWEEN_CHECKS: Duration = Duration::from_secs(2);

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// The tenant, in the path.
    tenant: String,
    /// A gzipped tar file, in unpadded base64url.
    archive: String,
}

/// A version whose files have been written, and that is not in service.
struct Candidate {
    change: Arc<Change>,
    version: Digest,
    parts: SetupParts,
    code: VersionCode,
    interpreters: Vec<Interpreter>,
    findings: Findings,
}

/// DEPLOY: checks a tenant's new code, and switches to it.
pub(crate) fn deploy_method() -> Method<Arc<Hosting>> {
    let about = "Checks a tenant's new code, and switches to it.";
    let spec = spec("DEPLOY", &["/hosting/tenants/{tenant}/versions"], Impact::Reversible, about);
    Method::new(MethodSpec { body_bytes_max: usize::MAX, ..spec }, Hosting::deploy)
}

impl Hosting {
    async fn deploy(
        self: &Arc<Self>,
        input: Input,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let change = self.begin_change(call.require_admin()?, &input.tenant).await?;
        let clock = self.node.clock();
        let activity = Arc::clone(&change.tenant.activity);
        let last_check = *activity.last_check.lock();
        if let Some(ended) = last_check {
            clock.sleep_until(ended + PAUSE_BETWEEN_CHECKS).await;
        }
        let outcome = self.check_and_switch(change, input.archive).await;
        *activity.last_check.lock() = Some(clock.instant());
        outcome
    }

    async fn check_and_switch(
        self: &Arc<Self>,
        change: Arc<Change>,
        archive: String,
    ) -> Result<Reply, Failure> {
        let _slot = self.deploys.try_acquire().map_err(|_| {
            Failure::new(
                503,
                "too-many-deploys",
                "the host is checking many deploys; try again shortly",
            )
            .retry_after(10)
        })?;
        let was_in_use = change.tenant.activity.processes.usage().workers > 0;
        let candidate = self.on_own_thread(move |this| this.unpack(change, &archive)).await?;
        for interpreter in &candidate.interpreters {
            interpreter
                .install_packages()
                .await
                .map_err(|cause| refusal(vec![Error::Usage(cause.to_string())]))?;
        }
        let (mut candidate, release) =
            self.on_own_thread(move |this| this.check(candidate)).await?;
        release.start_workers(&mut candidate.findings).await;
        self.on_own_thread(move |this| this.switch_to(candidate, release, was_in_use)).await
    }

    fn unpack(&self, change: Arc<Change>, archive: &str) -> Result<Candidate, Failure> {
        let archive = base64url::decode(archive)
            .ok_or_else(|| invalid("archive is not unpadded base64url; encode it so"))?;
        let code =
            Code::unpack(&archive).map_err(|cause| Failure::new(422, "invalid-archive", cause))?;
        let parts = code.parts();
        let version = parts.digest();
        let tenant = &change.tenant;
        let folder = self.folder_of(&tenant.row)?;
        let prepare = |loader: &Loader<'_>| {
            folder.write(version, &code)?;
            loader.remove_unused_files(&tenant.row, version)?;
            loader.interpreters(&tenant.row, version, &tenant.activity)
        };
        let prepared = self.shard.with_loader(prepare).flatten();
        let interpreters =
            prepared.map_err(|fault| refusal(vec![fault.below(&folder.version(version))]))?;
        let code = VersionCode { archive: archive.into(), declarations: Vec::new() };
        Ok(Candidate { change, version, parts, code, interpreters, findings: Findings::default() })
    }

    fn check(&self, mut candidate: Candidate) -> Result<(Candidate, Release), Failure> {
        let Candidate { change, version, code, interpreters, findings, .. } = &mut candidate;
        let tenant = &change.tenant;
        code.declarations = Loader::declarations(interpreters, findings);
        // A module that has failed may have had the kinds that all else needs.
        let has_all_kinds = findings.faults.is_empty();
        let load = |loader: &Loader<'_>| {
            let declarations = code.declarations.clone();
            loader.release(
                &tenant.row,
                *version,
                std::mem::take(interpreters),
                declarations,
                &tenant.activity,
                findings,
            )
        };
        let release = self.shard.with_loader(load).flatten();
        let release = findings.keep(release);
        if let Some(release) = release.as_ref().filter(|_| has_all_kinds) {
            self.check_recipes(&tenant.row, release, findings)?;
            findings.faults.extend(self.misfits(&tenant.row, release)?);
        }
        self.refuse_faults(&mut candidate)?;
        Ok((candidate, release.ok_or_else(Failure::internal)?))
    }

    fn check_recipes(
        &self,
        row: &TenantRow,
        release: &Release,
        findings: &mut Findings,
    ) -> Result<(), Failure> {
        let border = {
            let view = self.shard.view();
            Border::of_sender(&view, &view.known(row.id)?)
        };
        let kind_of = |label: &str| {
            let view = self.shard.view();
            match view.labelled(label).ok()?.filter(|agent| agent.tenant_id == Some(row.id)) {
                Some(own) => {
                    Some(release.programs.of(own.profile.name.as_str(), own.kind_name.as_deref()))
                }
                None => border.kind_of(&view, label),
            }
        };
        release.check_recipes(&self.shard.setup(), &kind_of, findings);
        Ok(())
    }

    /// Why some of a tenant's agents could not run on this code: one line for each kind.
    pub(super) fn misfits(
        &self,
        row: &TenantRow,
        release: &Release,
    ) -> Result<Vec<Error>, Failure> {
        let mut by_kind = BTreeMap::new();
        for id in self.members(row.id)? {
            let agent = self.shard.rows().require(&AGENTS.key(id))?;
            if agent.standing.status != Status::Retired
                && release.programs.check(agent.kind.as_deref(), &agent.settings).is_err()
            {
                by_kind.entry(agent.kind.unwrap_or_default()).or_insert(agent.profile.name);
            }
        }
        let line = |(kind, name)| {
            Error::Usage(format!(
                "this code lacks the kind {kind}, which the agent {name} has; keep the kind, or first retire its agents or give them another"
            ))
        };
        Ok(by_kind.into_iter().map(line).collect())
    }

    /// The workers that made the check stay only for a tenant that is in use.
    fn switch_to(
        &self,
        mut candidate: Candidate,
        checked: Release,
        was_in_use: bool,
    ) -> Result<Reply, Failure> {
        self.refuse_faults(&mut candidate)?;
        let Candidate { change, version, parts, code, findings, .. } = candidate;
        let tenant = &change.tenant;
        let root = self.folder_of(&tenant.row)?.version(version);
        let release = if was_in_use {
            checked
        } else {
            drop(checked);
            let load = |loader: &Loader<'_>| {
                let interpreters = loader.interpreters(&tenant.row, version, &tenant.activity)?;
                let declarations = code.declarations.clone();
                loader.release(
                    &tenant.row,
                    version,
                    interpreters,
                    declarations,
                    &tenant.activity,
                    &mut Findings::default(),
                )
            };
            self.shard
                .with_loader(load)
                .flatten()
                .map_err(|fault| refusal(vec![fault.below(&root)]))?
        };
        let warnings =
            findings.warnings.into_iter().take(FINDINGS_SHOWN_MAX).map(|each| each.below(&root));
        self.commit_version(&change, Arc::new(release), Some((&code, parts)), warnings.collect())
    }

    /// What a host would serve without, such as an endpoint whose verb is not in the catalog, is a fault here.
    fn refuse_faults(
        &self,
        Candidate { change, version, findings, .. }: &mut Candidate,
    ) -> Result<(), Failure> {
        let root = self.folder_of(&change.tenant.row)?.version(*version);
        let faults = findings.faults.drain(..).chain(findings.skipped.drain(..));
        let faults =
            Vec::from_iter(faults.take(FINDINGS_SHOWN_MAX).map(|fault| fault.below(&root)));
        if faults.is_empty() { Ok(()) } else { Err(refusal(faults)) }
    }

    fn folder_of(&self, row: &TenantRow) -> Result<TenantFolder, Failure> {
        TenantFolder::of(self.node.deployment(), row.id).map_err(agtp_core::failures::internal)
    }
}

fn refusal(faults: Vec<Error>) -> Failure {
    let first = faults.first().map(ToString::to_string).unwrap_or_default();
    Failure::new(422, "deploy-refused", format!("nothing was changed: {first}"))
        .with("faults", faults.iter().map(Error::to_json).collect::<Value>())
}
