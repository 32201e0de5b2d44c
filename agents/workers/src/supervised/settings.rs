//! `[python]` and `[node]`.

use std::path::PathBuf;

use agtp_sandbox::{ChildSettings, Fault, Launcher, Sandbox};
use serde::Deserialize;
use serde_json::Value;

use super::Language;

/// How the operator wants one language's workers run.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerSettings {
    interpreter: Option<PathBuf>,
    uid: Option<u32>,
    gid: Option<u32>,
    env: Value,
    read: Vec<String>,
    write: Vec<String>,
}

impl WorkerSettings {
    /// Whether it has only one of `uid` and `gid`.
    pub fn has_half_an_identity(&self) -> bool {
        self.uid.is_some() != self.gid.is_some()
    }

    /// For a command that only lists endpoints, and so should need no secret. A module may read a
    /// variable as it is imported, so each that cannot be filled gets a stand-in.
    pub fn stand_in_for_missing_variables(&mut self) {
        let is_unfilled =
            |text: &str| agtp_model::fill_variables(text, |name| std::env::var(name).ok()).is_err();
        for value in self.env.as_object_mut().into_iter().flat_map(|table| table.values_mut()) {
            if value.as_str().is_some_and(is_unfilled) {
                *value = "unread".into();
            }
        }
    }

    /// For a tenant's workers, which get nothing of the operator's but the interpreter.
    pub fn for_tenants(interpreter: PathBuf) -> Self {
        Self { interpreter: Some(interpreter), ..Self::default() }
    }

    /// The program, as a name on `PATH` or a path from the deployment.
    pub fn interpreter(&self, language: Language) -> PathBuf {
        self.interpreter.clone().unwrap_or_else(|| language.default_interpreter())
    }

    pub(super) fn prepare(&self, language: Language, sandbox: &Sandbox) -> Result<Launcher, Fault> {
        // A tenant has the packages that it lists, and none that the operator happens to have installed.
        let no_site =
            (language == Language::Python && sandbox.compartment().is_some()).then_some(&"-S");
        let child = ChildSettings {
            name: language.key(),
            command: &self.interpreter(language),
            args: &Vec::from_iter(
                no_site.into_iter().chain(language.arguments()).map(ToString::to_string),
            ),
            code: Some(sandbox.folder().join("handlers")),
            env: &self.env,
            read: &self.read,
            write: &self.write,
            identity: self.uid.zip(self.gid),
        };
        let launcher = sandbox.prepare(child).map_err(|fault| match fault {
            ("command", cause) => {
                let remedy = format!(
                    "install {language} {} or later, or set [{}] interpreter",
                    language.oldest_version(),
                    language.key()
                );
                ("interpreter", format!("cannot run {language}: {cause}; {remedy}"))
            }
            other => other,
        })?;
        Ok(launcher.with_variable("PYTHONIOENCODING", "utf-8:backslashreplace".to_owned()))
    }
}
