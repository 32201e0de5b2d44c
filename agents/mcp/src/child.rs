//! A server's process. Only its messages reach the SDK, and all else that it prints goes to the log.

use std::{
    io,
    process::Stdio,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream},
    process::{ChildStdin, Command},
};

use crate::settings::Launch;

/// The SDK's own limit. The rest of a longer line is passed over.
const LINE_BYTES_MAX: u64 = 16 * 1024 * 1024;
const LINES_PER_MINUTE_MAX: u32 = 600;
/// Shorter values would be found in any text.
const SECRET_BYTES_MIN: usize = 6;
/// Waits in the server's process group for its own input to end, which it does however the host
/// goes. The server's has then ended too, and it gets MCP's two more chances to leave.
const WATCH: &str = "trap '' TERM; read _; sleep 2; kill -TERM 0; sleep 2; kill -KILL 0";
/// How many braces of a line are tried as the start of a message.
const STARTS_TRIED_MAX: usize = 8;

/// Dropping it ends the process within seconds, and whatever that has started.
pub(crate) struct Child {
    process: tokio::process::Child,
    group: Option<Pid>,
    watch: Option<tokio::process::Child>,
}

impl Child {
    pub(crate) fn spawn(
        name: &str,
        launch: &Launch,
    ) -> io::Result<(Self, (DuplexStream, ChildStdin))> {
        let mut command = Command::new(&launch.program);
        command.args(&launch.args).env_clear().envs(&launch.env).current_dir(&launch.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some((user, group)) = launch.identity {
            command.uid(user).gid(group);
        }
        // In its own group, so that Ctrl-C lets the host drain first.
        let mut process = command.process_group(0).spawn()?;
        let (Some(input), Some(output), Some(errors)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(io::Error::other("it has no pipes"));
        };
        let (messages, sifted) = tokio::io::duplex(64 * 1024);
        let secrets = launch.env.iter().filter(|(name, value)| {
            value.len() >= SECRET_BYTES_MIN && !["HOME", "PATH"].contains(&name.as_str())
        });
        let log = Log {
            agent: name.to_owned(),
            secrets: secrets.map(|(_, value)| value.clone()).collect(),
            since: Instant::now(),
            lines: 0,
        };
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

#[derive(Clone)]
struct Log {
    agent: String,
    secrets: Vec<String>,
    since: Instant,
    lines: u32,
}

impl Log {
    fn write(&mut self, line: &[u8]) {
        if self.since.elapsed() > Duration::from_secs(60) {
            (self.since, self.lines) = (Instant::now(), 0);
        }
        if self.lines < LINES_PER_MINUTE_MAX {
            self.lines += 1;
            let line = self
                .secrets
                .iter()
                .fold(String::from_utf8_lossy(line).into_owned(), |line, secret| {
                    line.replace(secret, "…")
                });
            tracing::info!(agent = self.agent, line = ?format!("{:.1000}", line.trim_end()), "an MCP server printed");
        }
    }
}

async fn sift(
    mut log: Log,
    printed: impl AsyncRead + Unpin,
    mut messages: Option<DuplexStream>,
) -> io::Result<()> {
    let mut printed = BufReader::new(printed);
    loop {
        let mut line = Vec::new();
        if (&mut printed).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let start = messages.as_ref().and_then(|_| message_in(&line)).unwrap_or(line.len());
        let (stray, message) = line.split_at(start);
        // Half a message is a result, and no result belongs in a log.
        if !stray.trim_ascii().is_empty() && !stray.windows(9).any(|part| part == b"\"jsonrpc\"") {
            log.write(stray);
        }
        if let Some(messages) = &mut messages {
            messages.write_all(message).await?;
        }
    }
}

/// Where a line's message begins. Stray output with no line break lies before it.
fn message_in(line: &[u8]) -> Option<usize> {
    #[derive(Deserialize)]
    struct Message {
        #[serde(rename = "jsonrpc")]
        _version: String,
    }
    let starts = (0..line.len()).filter(|place| line[*place] == b'{');
    starts
        .take(STARTS_TRIED_MAX)
        .find(|start| serde_json::from_slice::<Message>(&line[*start..]).is_ok())
}
