//! Starts the host's child processes so that they cannot reach its keys, store or environment.
//! docs/sandbox.md says what a child may do.

mod compartment;
mod environment;
mod grants;
mod installation;
mod monitor;
mod restrict;
mod scratch;
mod spawn;
mod system_calls;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use agtp_model::quote;
pub use compartment::Compartment;
pub use environment::{Secrets, check_variable_name};
pub use monitor::{ProcessBudget, ProcessUsage, is_larger_than};
pub use restrict::is_confined;
pub use scratch::{SCRATCH_FOLDER, clear_temporary_files};
use serde::Deserialize;
use serde_json::Value;
pub use spawn::Streams;

/// `[sandbox] mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// A child that the kernel cannot confine is not started.
    #[default]
    Landlock,
    /// A child may reach all that its user may. It still gets no capability, and a small environment.
    Off,
}

/// What holds for every child of one deployment.
#[derive(Clone, Debug, PartialEq)]
pub struct Sandbox {
    mode: Mode,
    folder: PathBuf,
    /// What no setting can grant, with every link resolved.
    protected: Vec<PathBuf>,
    compartment: Option<Arc<Compartment>>,
}

/// A child as the operator has described it.
pub struct ChildSettings<'a> {
    /// Names its scratch folder.
    pub name: &'a str,
    /// A name on the host's `PATH`, or a path from the deployment.
    pub command: &'a Path,
    /// The files that these name are granted.
    pub args: &'a [String],
    /// A folder of its code that `args` do not name.
    pub code: Option<PathBuf>,
    /// A table of texts, or null. It is untyped so that no error quotes a secret.
    pub env: &'a Value,
    /// More paths that it may read.
    pub read: &'a [String],
    /// More paths that it may read and write.
    pub write: &'a [String],
    /// The user and group to run as, if not the host's.
    pub identity: Option<(u32, u32)>,
}

/// A child's settings that have been checked. They may hold secrets.
#[derive(Clone, PartialEq)]
pub struct Launcher {
    sandbox: Sandbox,
    name: String,
    program: PathBuf,
    args: Vec<String>,
    code: Option<PathBuf>,
    env: BTreeMap<String, String>,
    added_env: BTreeMap<String, String>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    identity: Option<(u32, u32)>,
}

/// The setting to blame, and what is wrong with it.
pub type Fault = (&'static str, String);

impl Launcher {
    /// The program that it starts.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Present if it is a tenant's.
    pub fn budget(&self) -> Option<&Arc<ProcessBudget>> {
        self.sandbox.compartment().map(|own| &own.budget)
    }
}

impl Sandbox {
    /// `folder` is the deployment's, as a whole path. `protected` are the files and folders that hold
    /// its keys, store and settings. They need not exist yet.
    pub fn new(mode: Mode, folder: PathBuf, protected: impl IntoIterator<Item = PathBuf>) -> Self {
        let protected = protected.into_iter().chain([folder.join(SCRATCH_FOLDER)]);
        let resolve = |path: PathBuf| {
            let in_its_folder =
                || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
            path.canonicalize().ok().or_else(in_its_folder)
        };
        let mut protected = Vec::from_iter(protected.filter_map(resolve));
        protected.sort();
        Self { mode, folder, protected, compartment: None }
    }

    /// The folder in which children run: the deployment's, or a compartment's.
    pub fn folder(&self) -> &Path {
        self.compartment().map_or(&self.folder, |own| &own.folder)
    }

    /// The program that a name on the host's `PATH`, or a path from the deployment, stands for.
    pub fn find_program(&self, command: &Path) -> Option<PathBuf> {
        installation::find_program(command, &self.folder)
    }

    /// Checks that such a child can be started.
    pub fn prepare(&self, child: ChildSettings<'_>) -> Result<Launcher, Fault> {
        let program = self.find_program(child.command).ok_or_else(|| {
            let command = child.command.to_string_lossy();
            ("command", format!("there is no program {}", quote(&command)))
        })?;
        if self.mode == Mode::Landlock {
            restrict::check_kernel(child.identity, self.compartment.is_some())
                .map_err(|cause| ("sandbox", cause.to_owned()))?;
        }
        let paths = |key, texts: &[String]| {
            let checked = texts.iter().map(|text| self.check_path(text));
            checked.collect::<Result<Vec<_>, _>>().map_err(|cause| (key, format!("{key}: {cause}")))
        };
        let mut env = environment::declared(child.env).map_err(|cause| ("env", cause))?;
        env.extend(self.compartment().into_iter().flat_map(|own| own.secrets.clone()));
        Ok(Launcher {
            sandbox: self.clone(),
            name: child.name.to_owned(),
            program,
            args: child.args.to_vec(),
            code: child.code,
            env,
            added_env: BTreeMap::new(),
            read: paths("read", child.read)?,
            write: paths("write", child.write)?,
            identity: child.identity,
        })
    }

    fn check_path(&self, text: &str) -> Result<PathBuf, String> {
        let filled = agtp_model::fill_variables(text, |name| std::env::var(name).ok())
            .map_err(|cause| format!("{} {cause}", quote(text)))?;
        let path = self.folder.join(filled);
        let resolved = path.canonicalize().map_err(|cause| {
            format!("{} cannot be found ({cause}); make it first, or correct the path", quote(text))
        })?;
        match self.protected_at(&resolved) {
            Some(protected) => Err(format!(
                "{} would open up {}, where the host keeps keys, state or settings; name a path that is apart from those",
                quote(text),
                protected.display()
            )),
            None => Ok(path),
        }
    }

    /// What is protected at, above or below a resolved path.
    fn protected_at(&self, path: &Path) -> Option<&PathBuf> {
        self.protected.iter().find(|each| each.starts_with(path) || path.starts_with(each))
    }
}
