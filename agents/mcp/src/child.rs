//! A server's process. Only its messages reach the SDK, and all else that it prints goes to the log.

use std::{
    io,
    process::Stdio,
    time::{Duration, Instant},
};

use agtp_sandbox::{Launcher, Secrets, Streams};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream},
    net::unix::pipe,
    process::Command,
};

/// The SDK's own limit. The rest of a longer line is passed over.
const LINE_BYTES_MAX: u64 = 16 * 1024 * 1024;
const LINES_PER_MINUTE_MAX: u32 = 600;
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
        let log = Log {
            agent: name.to_owned(),
            secrets: launcher.secrets(),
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
    secrets: Secrets,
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
            let line = self.secrets.mask(line);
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
