//! A server's process. Only its messages reach the SDK, and all else that it prints goes to the log.

use std::{io, process::Stdio};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream},
    process::{ChildStdin, Command},
};

use crate::settings::Launch;

/// The SDK's own limit. The rest of a longer line is passed over.
const LINE_BYTES_MAX: u64 = 16 * 1024 * 1024;
/// After so many, only each thousandth is logged.
const LINES_LOGGED_MAX: u64 = 1000;
/// How many braces of a line are tried as the start of a message.
const STARTS_TRIED_MAX: usize = 8;

/// Dropping it kills the process, and whatever that has started.
pub(crate) struct Child {
    process: tokio::process::Child,
    group: Option<Pid>,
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
        let mut process = command.process_group(0).kill_on_drop(true).spawn()?;
        let (Some(input), Some(output), Some(errors)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(io::Error::other("it has no pipes"));
        };
        let (messages, sifted) = tokio::io::duplex(64 * 1024);
        tokio::spawn(sift(name.to_owned(), output, Some(messages)));
        tokio::spawn(sift(name.to_owned(), errors, None));
        let group = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok((Self { process, group }, (sifted, input)))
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
        // A group's id is not reused while it has members.
        let _ = self.group.map(|group| kill_process_group(group, Signal::KILL));
    }
}

async fn sift(
    agent: String,
    printed: impl AsyncRead + Unpin,
    mut messages: Option<DuplexStream>,
) -> io::Result<()> {
    let (mut printed, mut strays) = (BufReader::new(printed), 0_u64);
    loop {
        let mut line = Vec::new();
        if (&mut printed).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let start = messages.as_ref().and_then(|_| message_in(&line)).unwrap_or(line.len());
        let (stray, message) = line.split_at(start);
        // Half a message is a result, and no result belongs in a log.
        if !stray.trim_ascii().is_empty() && !stray.windows(9).any(|part| part == b"\"jsonrpc\"") {
            strays += 1;
            if strays <= LINES_LOGGED_MAX || strays.is_multiple_of(LINES_LOGGED_MAX) {
                let line = String::from_utf8_lossy(&stray[..stray.len().min(1000)]);
                tracing::info!(agent, line = ?line.trim_end(), "an MCP server printed");
            }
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
