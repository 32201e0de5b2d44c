//! What in a deployment no child process may reach.

use std::fs;

use agtp_sandbox::Sandbox;
use agtp_workers::{Interpreter, Language};

use super::{CONFIG_FILE, Config, Deployment, RECIPES_FILE, TENANTS_FOLDER};
use crate::error::Error;

const PROTECTED: [&str; 7] =
    ["keys", "agents", "data", "endpoints", CONFIG_FILE, RECIPES_FILE, TENANTS_FOLDER];

impl Deployment {
    pub(crate) fn interpreter(
        &self,
        config: &Config,
        language: Language,
    ) -> Result<Interpreter, Error> {
        Ok(Interpreter {
            language,
            settings: config.workers(language).clone(),
            sandbox: self.sandbox(config)?,
            workers_max: config.limits.python_workers.get(),
            packages: None,
            idle_max: None,
            remote: None,
        })
    }

    pub(crate) fn sandbox(&self, config: &Config) -> Result<Sandbox, Error> {
        let root = self.root.canonicalize().map_err(|cause| Error::file(&self.root, cause))?;
        let protected = PROTECTED.map(|name| root.join(name));
        // A key may be a link to a file elsewhere, which is then as much of a key.
        let files = protected.iter().flat_map(fs::read_dir).flatten().flatten();
        let links = files.filter(|file| file.file_type().is_ok_and(|kind| kind.is_symlink()));
        let links = Vec::from_iter(links.map(|link| link.path()));
        Ok(Sandbox::new(config.sandbox.mode, root, protected.into_iter().chain(links)))
    }
}
