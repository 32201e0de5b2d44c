//! One Python process. It gets the embedded package in its environment, and its end of a private
//! socket as standard input.

use std::{io, os::fd::OwnedFd, process::Stdio, sync::Arc, time::Duration};

use agtp_model::Invalid;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::{UnixStream, unix::pipe},
    process::{Child, Command},
    time::timeout,
};

use super::Python;
use crate::{
    Remote,
    frame::Framed,
    session::{Reasons, Session},
};

const BOOTSTRAP: &str = include_str!("bootstrap.py");
/// Each after those that it imports.
const PACKAGE: [(&str, &str); 6] = [
    ("agtp_host._errors", include_str!("../../python/agtp_host/_errors.py")),
    ("agtp_host._context", include_str!("../../python/agtp_host/_context.py")),
    ("agtp_host", include_str!("../../python/agtp_host/__init__.py")),
    ("agtp_host._running", include_str!("../../python/agtp_host/_running.py")),
    ("agtp_host._loading", include_str!("../../python/agtp_host/_loading.py")),
    ("agtp_host._worker", include_str!("../../python/agtp_host/_worker.py")),
];
const LINE_BYTES_MAX: u64 = 8192;
const START_TIME_MAX: Duration = Duration::from_secs(60);
const LAST_WORDS: Duration = Duration::from_millis(300);

/// Dropping it kills it, and whatever it has started.
pub(super) struct Process(Child);

impl Process {
    pub(super) async fn start(
        python: &Python,
        sources: &[u8],
        endpoints: &[Arc<Remote>],
        server_id: &str,
    ) -> Result<(Self, Session, Reasons), Invalid> {
        let interpreter = python.interpreter.display();
        let (process, mut framed) = Self::spawn(python).map_err(|cause| {
            Invalid::new(format!("cannot run {interpreter} ({cause}); install Python 3.10 or later, or set [python] interpreter"))
        })?;
        let opened = async {
            timeout(START_TIME_MAX, framed.send_encoded(sources)).await??;
            Session::open(framed, endpoints, server_id).await
        };
        match opened.await {
            Ok((session, reasons)) => Ok((process, session, reasons)),
            Err(cause) => {
                process.report_loss(&cause).await;
                Err(Invalid::new(format!(
                    "the Python handlers did not load in {interpreter}: {cause}; the log has any traceback"
                )))
            }
        }
    }

    /// Has it log the traceback of its handler, and ends it.
    pub(super) async fn show_where_it_is(mut self) {
        tracing::warn!(
            pid = self.0.id(),
            "a Python handler outlasted its turn, so its worker is replaced"
        );
        // It may have ended by itself.
        let _ = self.pid().map(|pid| kill_process(pid, Signal::USR1));
        tokio::time::sleep(LAST_WORDS).await;
        self.kill();
        let _ = self.0.wait().await;
    }

    pub(super) async fn report_loss(mut self, cause: &io::Error) {
        let (pid, group) = (self.0.id(), self.pid());
        let status = timeout(LAST_WORDS, self.0.wait()).await.ok().and_then(Result::ok);
        // A group's id is not reused while it has members, and these are what the worker left.
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
        tracing::warn!(pid, cause = ?cause.to_string(), status = status.map(tracing::field::display), "a Python worker was lost");
    }

    fn spawn(python: &Python) -> io::Result<(Self, Framed)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (printed, printer) = io::pipe()?;
        let mut command = Command::new(&python.interpreter);
        command.args(["-u", "-B", "-c", BOOTSTRAP]).current_dir(&python.root);
        command
            .env("AGTP_HOST_PACKAGE", json!(PACKAGE).to_string())
            .env("PYTHONIOENCODING", "utf-8:backslashreplace");
        command
            .stdin(Stdio::from(OwnedFd::from(theirs)))
            .stdout(printer.try_clone()?)
            .stderr(printer);
        if let Some((user, group)) = python.identity {
            command.uid(user).gid(group);
        }
        // In its own group, so that Ctrl-C lets the host drain it.
        let process = Self(command.process_group(0).spawn()?);
        tokio::spawn(log_lines(pipe::Receiver::from_owned_fd(printed.into())?, process.0.id()));
        ours.set_nonblocking(true)?;
        Ok((process, Framed::new(UnixStream::from_std(ours)?)))
    }

    /// `None` once it has been waited for, when the id may be another's.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.0.id()?.try_into().ok()?)
    }

    fn kill(&self) {
        // It may have ended by itself.
        let _ = self.pid().map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn log_lines(printed: pipe::Receiver, pid: Option<u32>) {
    let (mut printed, mut line) = (BufReader::new(printed), Vec::new());
    while let Ok(1..) = (&mut printed).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await {
        let text = String::from_utf8_lossy(&line).trim_end().replace(char::is_control, "\u{fffd}");
        tracing::warn!("python {}: {text}", pid.unwrap_or_default());
        line.clear();
    }
}
