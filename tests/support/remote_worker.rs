//! `agtp-host worker`, with a profile and nothing else of the host's.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::Site;

pub(crate) struct RemoteWorker {
    pub(crate) process: Child,
    folder: TempDir,
}

impl RemoteWorker {
    /// Lists a key for a tenant, and returns where its profile is.
    pub(crate) fn add_key(site: &Site, tenant: &str, name: &str) -> std::path::PathBuf {
        let profile = site.path(&format!("{name}.profile"));
        let out = profile.to_str().unwrap();
        site.run(&[
            "worker",
            "add",
            name,
            "--tenant",
            tenant,
            "--dir",
            "DIR",
            "--profile-out",
            out,
        ])
        .json();
        profile
    }

    pub(crate) fn start(address: &str, profile: &Path, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_agtp-host"));
        command.args(["worker", &format!("agtp://{address}")]).args(flags);
        command.arg("--profile").arg(profile).arg("--cache").arg(folder.path().join("cache"));
        let log = File::create(folder.path().join("log")).unwrap();
        Self { process: command.stdin(Stdio::null()).stderr(log).spawn().unwrap(), folder }
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

impl Drop for RemoteWorker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
