//! From a version's files to a [`Release`]. They are read and checked like the host's own, but with the
//! stock kinds only, the tenant's secrets in place of the host's environment, and the tenant's sandbox.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, LazyLock},
};

use agtp_agent::Library;
use agtp_model::{AgentName, Digest};
use agtp_sandbox::Sandbox;
use agtp_workers::{Declaration, Interpreter, Language, RemoteWorkers, Workers};

use super::{Activity, Code, Release, TenantFolder, Workplace, secrets::open_secrets};
use crate::{
    error::Error,
    files::{
        Deployment, EndpointFile, Findings, MountPoint, RECIPES_FILE, SharedSchemas, SourceFile,
        endpoint_paths,
    },
    rows::{Rows, StoredRows, TenantRow, VERSION_CODE, VERSIONS},
    setup::{
        Setup,
        binder::{Binder, Variables},
        modules,
        programs::Programs,
        recipe_targets::KindOf,
        recipes::Recipes,
    },
};

/// A program's own Rust kinds and functions run unconfined, with the host's means. Tenants get none.
static STOCK: LazyLock<Library> = LazyLock::new(Library::default);

/// Loads tenants' code for one setup. All of its methods block.
pub struct Loader<'a> {
    deployment: &'a Deployment,
    setup: &'a Setup,
    rows: &'a Rows,
    server_id: &'a str,
    sandbox: Sandbox,
}

impl<'a> Loader<'a> {
    /// For the host that serves this folder and this store.
    pub fn new(
        deployment: &'a Deployment,
        setup: &'a Setup,
        rows: &'a Rows,
        server_id: &'a str,
    ) -> Result<Self, Error> {
        Ok(Self { deployment, setup, rows, server_id, sandbox: deployment.sandbox(&setup.config)? })
    }

    /// The version that a row names, from the store. None of its code is run.
    pub fn stored(&self, row: &TenantRow, activity: &Activity) -> Result<Arc<Release>, String> {
        let load = || {
            let Some(version) = row.version else {
                let programs = Programs::of_library(&STOCK, &self.setup.catalog);
                return Ok(Release { version: None, programs, recipes: Recipes::default() });
            };
            let stored = self.rows.require(&VERSION_CODE.key((row.id, version)))?;
            let code =
                Code::unpack(&stored.archive).map_err(|cause| Error::Refused(cause.to_string()))?;
            let folder = TenantFolder::of(self.deployment, row.id)?;
            folder.write(version, &code)?;
            let interpreters = self.interpreters(row, version, activity)?;
            let mut findings = Findings::default();
            let release = self.release(
                row,
                version,
                interpreters,
                stored.declarations,
                activity,
                &mut findings,
            )?;
            let fault = findings.faults.into_iter().next();
            fault.map_or(Ok(release), |fault| Err(fault.below(&folder.version(version))))
        };
        load().map(Arc::new).map_err(|fault: Error| fault.to_string())
    }

    /// How a version's workers are run. Its files must have been written.
    pub fn interpreters(
        &self,
        row: &TenantRow,
        version: Digest,
        activity: &Activity,
    ) -> Result<Vec<Interpreter>, Error> {
        let workplace = self.workplace(row)?;
        let secrets = open_secrets(self.deployment, row)?;
        let interpreter = |language| {
            Ok(Interpreter {
                workers_max: row.quotas.workers as usize,
                idle_max: Some(self.setup.config.limits.idle_agent_seconds.duration()),
                remote: Some(RemoteWorkers { machines: Arc::clone(&activity.machines), version }),
                ..workplace.interpreter(
                    (version, language),
                    secrets.clone(),
                    &activity.processes,
                )?
            })
        };
        Language::ALL.into_iter().map(interpreter).collect()
    }

    /// Has confined workers import a version's modules, and returns the endpoints that those declare.
    pub fn declarations(
        interpreters: &[Interpreter],
        findings: &mut Findings,
    ) -> Vec<(Language, Declaration)> {
        let mut all = Vec::new();
        for interpreter in interpreters {
            let declared = Workers::default().declarations(interpreter, false);
            let declared = declared.map_err(|error| Error::Usage(error.fault.to_string()));
            let declared = findings.keep(declared).unwrap_or_default();
            let root = interpreter.sandbox.folder();
            findings
                .faults
                .extend(declared.errors.into_iter().map(|fault| modules::place(root, fault)));
            all.extend(declared.endpoints.into_iter().map(|each| (interpreter.language, each)));
        }
        all
    }

    /// Reads a version's files, and loads as much of them as has no fault.
    pub fn release(
        &self,
        row: &TenantRow,
        version: Digest,
        interpreters: Vec<Interpreter>,
        declarations: Vec<(Language, Declaration)>,
        activity: &Activity,
        findings: &mut Findings,
    ) -> Result<Release, Error> {
        let Setup { config, catalog, builtins, .. } = self.setup;
        let root = TenantFolder::of(self.deployment, row.id)?.version(version);
        let tenant = Some(row.name.clone());
        let recipes = Recipes::read(&root.join(RECIPES_FILE), false, tenant, catalog, findings);
        let mut files = self.endpoint_files(&root, declarations, findings)?;
        for file in files.iter_mut().filter(|file| file.owner == MountPoint::Host) {
            file.owner = MountPoint::Agent(row.name.clone());
        }
        let own_agent = |name: &AgentName| {
            let stored = StoredRows::Open(self.rows).agent_named(name).ok().flatten();
            stored.filter(|agent| agent.tenant == Some(row.id))
        };
        let mut programs = Programs::of_library(&STOCK, catalog);
        let secrets: BTreeMap<_, _> = open_secrets(self.deployment, row)?;
        let workers = Arc::clone(&programs.workers);
        let variables = Variables::Secrets(&secrets);
        let binder =
            Binder::new(self.deployment, &STOCK, builtins, config, &recipes, variables, workers);
        programs.mount(files, &binder, &|name| own_agent(name)?.kind, findings);
        for (name, _, file) in programs.mounts().filter(|(name, ..)| own_agent(name).is_none()) {
            let warning = format!(
                "this tenant has no agent {name}; make it with `agtp-host agent new {name}`"
            );
            findings.warnings.push(file.fault(&["agent"], warning));
        }
        programs.workers.share_limits_with(&activity.seats);
        programs.workers.start_on_demand(interpreters, self.server_id);
        drop(binder);
        Ok(Release { version: Some(version), programs, recipes })
    }

    /// Removes the files and the packages of the versions that the store no longer has, but for the
    /// one that is being deployed.
    pub fn remove_unused_files(&self, row: &TenantRow, coming: Digest) -> Result<(), Error> {
        let stored =
            self.rows.keys(VERSIONS.under(row.id)).map(|key| key.map(|(_, version)| version));
        self.workplace(row)?.keep_only(stored.chain([Ok(coming)]).collect::<Result<Vec<_>, _>>()?)
    }

    fn workplace(&self, row: &TenantRow) -> Result<Workplace, Error> {
        let config = &self.setup.config;
        Ok(Workplace {
            folder: TenantFolder::of(self.deployment, row.id)?,
            sandbox: self.sandbox.clone(),
            interpreters: Language::ALL.map(|own| config.workers(own).interpreter(own)),
        })
    }

    fn endpoint_files(
        &self,
        root: &Path,
        declarations: Vec<(Language, Declaration)>,
        findings: &mut Findings,
    ) -> Result<Vec<EndpointFile>, Error> {
        let catalog = &self.setup.catalog;
        let shared = SharedSchemas::of_a_tenant(root);
        let mut files = Vec::new();
        for path in endpoint_paths(root, findings)? {
            files.extend(EndpointFile::read(&path, catalog, &shared, findings));
        }
        for (language, declaration) in declarations {
            files.extend(EndpointFile::declared(
                root,
                language,
                declaration,
                catalog,
                &shared,
                findings,
            ));
        }
        Ok(files)
    }
}

impl Release {
    /// Holds its recipes against the endpoints that they call.
    pub fn check_recipes(&self, setup: &Setup, kind_of: KindOf<'_>, findings: &mut Findings) {
        setup.check_recipes(&self.recipes, &self.programs, kind_of, findings);
    }

    /// Starts its first workers, which finds any function that is missing.
    pub async fn start_workers(&self, findings: &mut Findings) {
        let errors = self.programs.workers.start_now().await;
        let locate = |error: agtp_workers::StartError| match error.blame {
            Some(agtp_workers::Blame::Setting(..)) => Error::Usage(error.fault.to_string()),
            _ => modules::locate(error, &SourceFile::default()),
        };
        findings.faults.extend(errors.into_iter().map(locate));
    }
}
