//! Somebody on another machine, who has a profile and a folder of code, and nothing of the host's.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use super::{Ran, Site};

pub(crate) struct Team {
    program: PathBuf,
    folder: TempDir,
}

impl Team {
    /// Makes a tenant, and returns its first administrator.
    pub(crate) fn of_new_tenant(site: &Site, name: &str, flags: &[&str]) -> Self {
        Self::made_by(
            site,
            site.command(&[&["tenant", "new", name, "--dir", "DIR"], flags].concat()),
        )
    }

    /// The holder of the profile that this command writes.
    pub(crate) fn made_by(site: &Site, mut command: Command) -> Self {
        let team = Self { program: site.program.clone(), folder: tempfile::tempdir().unwrap() };
        Ran::of(command.args(["--json", "--profile-out"]).arg(team.path("own.profile"))).json();
        team
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn write(&self, file: &str, text: impl ToString) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text.to_string()).unwrap();
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir(self.folder.path()).env("AGTP_PROFILE", "own.profile");
        command
    }

    /// Runs a command with `--json`.
    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command(arguments).arg("--json"))
    }

    /// Deploys its folder, with this as `handlers/app.py`.
    pub(crate) fn deploy(&self, module: &str) -> Ran {
        self.write("handlers/app.py", module);
        self.run(&["deploy"])
    }

    /// The status and the body of a call.
    pub(crate) fn call(&self, method: &str, path: &str, body: Value) -> (u64, Value) {
        let ran = self.run(&["call", method, path, "-d", &body.to_string()]);
        let mut answer: Value = serde_json::from_str(&ran.stdout).unwrap();
        (answer["status"].as_u64().unwrap_or_else(|| panic!("{ran:?}")), answer["body"].take())
    }

    pub(crate) fn set_secret(&self, name: &str, value: &str) -> bool {
        let mut command = self.command(&["secret", "set", name]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        // A command that refuses the name reads no value.
        let _ = child.stdin.take().unwrap().write_all(value.as_bytes());
        child.wait().unwrap().success()
    }
}
