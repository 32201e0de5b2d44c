//! The demo's host: this same program, running `serve`.

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use agtp_server::Deployment;
use rustix::process::{Pid, Signal, kill_process};

use crate::stop::Stop;

/// A running host. Dropping it is `kill -9`.
pub(super) struct ChildHost {
    process: Child,
    uri: String,
}

impl ChildHost {
    pub(super) fn start(deployment: &Deployment) -> Result<Self, Stop> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("serve").arg(deployment.root()).args([
            "--listen",
            "127.0.0.1:0",
            "--log",
            "error",
            "--with-console",
        ]);
        // In its own group, so that Ctrl-C reaches the demo alone and the demo stops it.
        let process =
            command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let mut host = Self { process, uri: String::new() };
        let lines = host.process.stdout.take().map(|stdout| BufReader::new(stdout).lines());
        let uri = (lines.into_iter().flatten().map_while(Result::ok)).find_map(|line| {
            Some(format!("agtp://{}", line.strip_prefix("listening on agtp://")?))
        });
        host.uri = uri.ok_or_else(|| Stop::Failed("the demo's host did not start".to_owned()))?;
        Ok(host)
    }

    pub(super) fn uri(&self) -> &str {
        &self.uri
    }

    pub(super) fn id(&self) -> u32 {
        self.process.id()
    }

    /// Lets it drain.
    pub(super) fn stop(mut self) -> Result<(), Stop> {
        kill_process(Pid::from_child(&self.process), Signal::TERM).map_err(std::io::Error::from)?;
        let status = self.process.wait()?;
        if status.success() {
            Ok(())
        } else {
            Err(Stop::Failed(format!("the demo's host ended with {status}")))
        }
    }
}

impl Drop for ChildHost {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
