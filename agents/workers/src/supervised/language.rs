//! The languages whose workers the host starts, and the package that each worker is sent.

use std::{
    env, fmt,
    path::{Path, PathBuf},
};

/// Each file by its path in the package, with its text.
type Package = &'static [(&'static str, &'static str)];

macro_rules! package {
    ($folder:literal: $($file:literal,)*) => {
        &[$(($file, include_str!(concat!($folder, $file)))),*]
    };
}

const PYTHON_PACKAGE: Package = package! { "../../python/agtp_host/":
    "__init__.py",
    "_channel.py",
    "_context.py",
    "_errors.py",
    "_frameworks.py",
    "_kind.py",
    "_loading.py",
    "_loop.py",
    "_output.py",
    "_replayable.py",
    "_run.py",
    "_running.py",
    "_schemas.py",
    "_tools.py",
    "_turn.py",
    "_watchdog.py",
    "_worker.py",
    "client/__init__.py",
    "client/_async.py",
    "client/_documents.py",
    "client/_errors.py",
    "client/_reply.py",
    "client/_signatures.py",
    "client/_sync.py",
    "client/_transport.py",
    "client/_wire.py",
    "langgraph.py",
    "openai_agents.py",
    "pydantic_ai.py",
};

/// The source of the Node package.
pub const NODE_PACKAGE: Package = package! { "../../node/src/":
    "ai-sdk.ts",
    "client/client.ts",
    "client/documents.ts",
    "client/errors.ts",
    "client/index.ts",
    "client/reply.ts",
    "client/signatures.ts",
    "client/transport.ts",
    "client/wire.ts",
    "context.ts",
    "errors.ts",
    "index.ts",
    "json.ts",
    "kind.ts",
    "testing.ts",
    "worker/channel.ts",
    "worker/main.ts",
    "worker/output.ts",
    "worker/run.ts",
    "worker/turn.ts",
    "worker/watchdog.ts",
};

/// What a module of `handlers/` is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    /// Python.
    Python,
    /// TypeScript or JavaScript.
    Node,
}

impl Language {
    /// Each of them.
    pub const ALL: [Self; 2] = [Self::Python, Self::Node];

    /// The name of its table in the settings, and of its scratch folder.
    pub fn key(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Node => "node",
        }
    }

    pub(super) fn package(self) -> Package {
        match self {
            Self::Python => PYTHON_PACKAGE,
            Self::Node => NODE_PACKAGE,
        }
    }

    /// Whether a file of `handlers/` is in this language.
    pub fn has_file(self, path: &Path) -> bool {
        let endings: &[&str] = match self {
            Self::Python => &["py"],
            Self::Node => &["ts", "mts", "js", "mjs"],
        };
        path.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending))
    }

    /// Whether a file may define a `Kind`. If none does, nothing is run to find out.
    pub(super) fn may_declare(self, source: &str) -> bool {
        match self {
            Self::Python => {
                let is_call = |(at, _)| !source[..at].ends_with(|c: char| c.is_alphanumeric());
                source.contains("agtp_host") && source.match_indices("Kind(").any(is_call)
            }
            Self::Node => source.contains("agtp-host") && source.contains("Kind"),
        }
    }

    /// The program that runs it, unless the operator names another.
    pub fn default_interpreter(self) -> PathBuf {
        match self {
            Self::Python => python_of_own_virtualenv().unwrap_or("python3".into()),
            Self::Node => "node".into(),
        }
    }

    pub(super) fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Python => &["-u", "-B", "-c", include_str!("bootstrap.py")],
            Self::Node => &["-e", include_str!("bootstrap.cjs")],
        }
    }

    pub(super) fn oldest_version(self) -> &'static str {
        match self {
            Self::Python => "3.10",
            Self::Node => "22.18",
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Python => "Python",
            Self::Node => "Node",
        })
    }
}

/// A host that pip has installed uses the packages beside it, unless another virtualenv is active.
fn python_of_own_virtualenv() -> Option<PathBuf> {
    let program = env::current_exe().ok().filter(|_| env::var_os("VIRTUAL_ENV").is_none())?;
    let is_in_one = program.parent()?.with_file_name("pyvenv.cfg").exists();
    is_in_one.then(|| program.with_file_name("python3"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files_below(folder: &Path) -> Vec<PathBuf> {
        let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
    }

    #[test]
    fn a_worker_is_sent_every_file_of_its_package() {
        for (language, folder) in Language::ALL.into_iter().zip(["python/agtp_host", "node/src"]) {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
            for path in files_below(&folder).iter().filter(|path| language.has_file(path)) {
                let path = path.strip_prefix(&folder).unwrap();
                let is_sent = language.package().iter().any(|(name, _)| path == *name);
                assert!(is_sent || path.starts_with("testing"), "{path:?}");
            }
        }
    }
}
