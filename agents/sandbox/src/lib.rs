//! Starts the host's child processes so that they cannot reach its keys, store or environment.
//! docs/sandbox.md says what a child may do.

mod environment;
mod grants;
mod installation;
mod restrict;
mod scratch;
mod spawn;
mod system_calls;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use agtp_model::quote;
pub use environment::Secrets;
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
        Self { mode, folder, protected }
    }

    /// The deployment's folder, in which children run.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Checks that such a child can be started.
    pub fn prepare(&self, child: ChildSettings<'_>) -> Result<Launcher, Fault> {
        let program = installation::find_program(child.command, &self.folder).ok_or_else(|| {
            let command = child.command.to_string_lossy();
            ("command", format!("there is no program {}", quote(&command)))
        })?;
        if self.mode == Mode::Landlock {
            restrict::check_kernel(child.identity).map_err(|cause| ("sandbox", cause))?;
        }
        let paths = |key, texts: &[String]| {
            let checked = texts.iter().map(|text| self.check_path(text));
            checked.collect::<Result<Vec<_>, _>>().map_err(|cause| (key, format!("{key}: {cause}")))
        };
        Ok(Launcher {
            sandbox: self.clone(),
            name: child.name.to_owned(),
            program,
            args: child.args.to_vec(),
            code: child.code,
            env: environment::declared(child.env).map_err(|cause| ("env", cause))?,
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
