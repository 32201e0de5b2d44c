//! A server's process.

use std::{io, process::Stdio};

use agtp_sandbox::{Launcher, Streams};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::DuplexStream, net::unix::pipe, process::Command};

use crate::output::{Log, sift};

/// Waits in the server's process group for its own input to end, which it does however the host
/// goes. The server's has then ended too, and it gets MCP's two more chances to leave.
const WATCH: &str = "trap '' TERM; read _; sleep 2; kill -TERM 0; sleep 2; kill -KILL 0";

/// Dropping it ends the process within seconds, and whatever that has started.
pub(crate) struct Child {
    process: tokio::process::Child,
    group: Option<Pid>,
    watch: Option<tokio::process::Child>,
}

impl Child {
    pub(crate) async fn spawn(
        name: &str,
        launcher: &Launcher,
    ) -> io::Result<(Self, (DuplexStream, pipe::Sender))> {
        let (theirs, mut input) = io::pipe()?;
        let streams =
            Streams { stdin: theirs.into(), stdout: Stdio::piped(), stderr: Stdio::piped() };
        let mut process = launcher.spawn(streams, &mut input).await?;
        let input = pipe::Sender::from_owned_fd(input.into())?;
        let (Some(output), Some(errors)) = (process.stdout.take(), process.stderr.take()) else {
            return Err(io::Error::other("it has no pipes"));
        };
        let (messages, sifted) = tokio::io::duplex(64 * 1024);
        let log = Log::new(name, launcher.secrets());
        tokio::spawn(sift(log.clone(), output, Some(messages)));
        tokio::spawn(sift(log, errors, None));
        let group = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let watch = group.and_then(|group| {
            let mut watch = Command::new("/bin/sh");
            watch
                .args(["-c", WATCH])
                .env_clear()
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            watch.process_group(group.as_raw_pid()).spawn().ok()
        });
        Ok((Self { process, group, watch }, (sifted, input)))
    }

    /// For one that has failed, so that it is gone before its successor starts.
    pub(crate) fn kill(&self) {
        // A group's id is not reused while it has members.
        let _ = self.group.map(|group| kill_process_group(group, Signal::KILL));
    }

    pub(crate) async fn ended(&mut self) -> String {
        self.process
            .wait()
            .await
            .map_or_else(|cause| cause.to_string(), |status| format!("it ended with {status}"))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.watch.is_none() {
            self.kill();
        }
    }
}
