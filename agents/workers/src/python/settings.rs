//! `[python]`.

use std::path::{Path, PathBuf};

use agtp_sandbox::{ChildSettings, Fault, Launcher, Sandbox};
use serde::Deserialize;
use serde_json::{Value, json};

const BOOTSTRAP: &str = include_str!("bootstrap.py");
const PACKAGE: [(&str, &str); 12] = [
    ("agtp_host", include_str!("../../python/agtp_host/__init__.py")),
    ("agtp_host._channel", include_str!("../../python/agtp_host/_channel.py")),
    ("agtp_host._context", include_str!("../../python/agtp_host/_context.py")),
    ("agtp_host._errors", include_str!("../../python/agtp_host/_errors.py")),
    ("agtp_host._loading", include_str!("../../python/agtp_host/_loading.py")),
    ("agtp_host._loop", include_str!("../../python/agtp_host/_loop.py")),
    ("agtp_host._replayable", include_str!("../../python/agtp_host/_replayable.py")),
    ("agtp_host._run", include_str!("../../python/agtp_host/_run.py")),
    ("agtp_host._running", include_str!("../../python/agtp_host/_running.py")),
    ("agtp_host._turn", include_str!("../../python/agtp_host/_turn.py")),
    ("agtp_host._watchdog", include_str!("../../python/agtp_host/_watchdog.py")),
    ("agtp_host._worker", include_str!("../../python/agtp_host/_worker.py")),
];

/// How the operator wants workers run.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PythonSettings {
    interpreter: Option<PathBuf>,
    uid: Option<u32>,
    gid: Option<u32>,
    env: Value,
    read: Vec<String>,
    write: Vec<String>,
}

impl PythonSettings {
    /// Whether it has only one of `uid` and `gid`.
    pub fn has_half_an_identity(&self) -> bool {
        self.uid.is_some() != self.gid.is_some()
    }

    /// A worker gets the embedded package in its environment, so that nothing needs installing.
    pub(super) fn prepare(&self, sandbox: &Sandbox, handlers: PathBuf) -> Result<Launcher, Fault> {
        let child = ChildSettings {
            name: "python",
            command: self.interpreter.as_deref().unwrap_or(Path::new("python3")),
            args: &["-u", "-B", "-c", BOOTSTRAP].map(String::from),
            code: Some(handlers),
            env: &self.env,
            read: &self.read,
            write: &self.write,
            identity: self.uid.zip(self.gid),
        };
        let launcher = sandbox.prepare(child).map_err(|fault| match fault {
            ("command", cause) => (
                "interpreter",
                format!("cannot run Python: {cause}; install Python 3.10 or later, or set [python] interpreter"),
            ),
            other => other,
        })?;
        Ok(launcher
            .with_variable("AGTP_HOST_PACKAGE", json!(PACKAGE).to_string())
            .with_variable("PYTHONIOENCODING", "utf-8:backslashreplace".to_owned()))
    }
}
