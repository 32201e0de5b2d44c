//! What a tenant's workers run in on one machine, which is the host's or a remote worker's.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use agtp_model::{Digest, Invalid};
use agtp_sandbox::{Compartment, ProcessBudget, Sandbox};
use agtp_workers::{Interpreter, Language, Packages, WorkerSettings};

use super::TenantFolder;
use crate::{error::Error, files::read_text};

/// A tenant's folder, and the programs and the sandbox of its machine.
pub struct Workplace {
    /// Its files.
    pub folder: TenantFolder,
    /// That of the machine's own children.
    pub sandbox: Sandbox,
    /// In the order of [`Language::ALL`].
    pub interpreters: [PathBuf; Language::ALL.len()],
}

impl Workplace {
    /// How one language of a version is run. The version's files must have been written.
    pub fn interpreter(
        &self,
        (version, language): (Digest, Language),
        secrets: BTreeMap<String, String>,
        budget: &Arc<ProcessBudget>,
    ) -> Result<Interpreter, Error> {
        let packages = self.packages(version, language)?;
        let compartment = Compartment {
            folder: self.folder.version(version),
            read: Vec::from_iter(packages.as_ref().map(|packages| packages.folder.clone())),
            is_installer: false,
            secrets,
            budget: Arc::clone(budget),
        };
        Ok(Interpreter {
            language,
            settings: WorkerSettings::for_tenants(self.interpreters[language as usize].clone()),
            sandbox: self.sandbox.for_compartment(compartment),
            workers_max: 1,
            packages,
            idle_max: None,
            remote: None,
        })
    }

    /// Removes the files and the packages of all other versions.
    pub fn keep_only(&self, versions: impl IntoIterator<Item = Digest>) -> Result<(), Error> {
        let mut kept = BTreeSet::new();
        for version in versions {
            kept.insert(self.folder.version(version));
            for language in Language::ALL {
                kept.extend(self.packages(version, language)?.map(|packages| packages.folder));
            }
        }
        self.folder.keep_only(&kept);
        Ok(())
    }

    fn packages(&self, version: Digest, language: Language) -> Result<Option<Packages>, Error> {
        let root = self.folder.version(version);
        let read = |name: &str| {
            let path = root.join(name);
            let text = path.exists().then(|| read_text(&path)).transpose();
            text.map_err(|fault| Invalid::new(fault.below(&root)))
        };
        let interpreter = self.sandbox.find_program(&self.interpreters[language as usize]);
        Packages::listed(language, &self.folder.packages(), &interpreter.unwrap_or_default(), read)
            .map_err(|cause| Error::Usage(cause.to_string()))
    }
}
