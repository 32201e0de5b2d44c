//! One Python process. It gets its end of a private socket as standard input.

use std::{io, os::fd::OwnedFd, process::Stdio, sync::Arc, time::Duration};

use agtp_model::Invalid;
use agtp_sandbox::{Launcher, Secrets, Streams};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::{UnixStream, unix::pipe},
    process::Child,
    time::timeout,
};

use crate::{
    Remote,
    frame::Framed,
    session::{Reasons, Session},
};

const LINE_BYTES_MAX: u64 = 8192;
const START_TIME_MAX: Duration = Duration::from_secs(60);
const LAST_WORDS: Duration = Duration::from_millis(300);

/// Dropping it kills it, and whatever it has started.
pub(super) struct Process(Child);

impl Process {
    pub(super) async fn start(
        launcher: &Launcher,
        sources: &[u8],
        endpoints: &[Arc<Remote>],
        server_id: &str,
    ) -> Result<(Self, Session, Reasons), Invalid> {
        let (process, mut framed) = Self::spawn(launcher)
            .await
            .map_err(|cause| Invalid::new(format!("cannot run Python: {cause}")))?;
        let opened = async {
            timeout(START_TIME_MAX, framed.send_encoded(sources)).await??;
            Session::open(framed, endpoints, server_id).await
        };
        match opened.await {
            Ok((session, reasons)) => Ok((process, session, reasons)),
            Err(cause) => {
                process.report_loss(&cause).await;
                Err(Invalid::new(format!(
                    "the Python handlers did not load: {cause}; the log has any traceback"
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
        let pid = self.0.id();
        let group = self.pid();
        let status = timeout(LAST_WORDS, self.0.wait()).await.ok().and_then(Result::ok);
        // A group's id is not reused while it has members, and these are what the worker left.
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
        tracing::warn!(pid, cause = ?cause.to_string(), status = status.map(tracing::field::display), "a Python worker was lost");
    }

    async fn spawn(launcher: &Launcher) -> io::Result<(Self, Framed)> {
        let (mut ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (printed, printer) = io::pipe()?;
        let streams = Streams {
            stdin: Stdio::from(OwnedFd::from(theirs)),
            stdout: printer.try_clone()?.into(),
            stderr: printer.into(),
        };
        let process = Self(launcher.spawn(streams, &mut ours).await?);
        let printed = pipe::Receiver::from_owned_fd(printed.into())?;
        tokio::spawn(log_lines(printed, process.0.id(), launcher.secrets()));
        ours.set_nonblocking(true)?;
        Ok((process, Framed::new(UnixStream::from_std(ours)?).masking(launcher.secrets())))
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

async fn log_lines(printed: pipe::Receiver, pid: Option<u32>, secrets: Secrets) {
    let mut printed = BufReader::new(printed);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut printed).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await {
        let text = secrets.mask(&line).trim_end().replace(char::is_control, "\u{fffd}");
        tracing::warn!("python {}: {text}", pid.unwrap_or_default());
        line.clear();
    }
}
