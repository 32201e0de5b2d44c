//! One worker's process. It gets its end of a private socket as standard input.

use std::{
    io,
    os::fd::OwnedFd,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use agtp_model::Invalid;
use agtp_sandbox::{Launcher, ProcessBudget, Secrets, Streams};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::{UnixStream, unix::pipe},
    process::Child,
    time::timeout,
};

use super::{Language, sources::Sources};
use crate::frame::Framed;

const LINE_BYTES_MAX: u64 = 8192;
const START_TIME_MAX: Duration = Duration::from_secs(60);
pub(super) const LAST_WORDS: Duration = Duration::from_millis(300);

/// Dropping it kills it, and whatever it has started.
pub(super) struct Process {
    child: Child,
    language: Language,
    /// Present if it is a tenant's, whose own log then has what becomes of it.
    tenant: Option<Arc<ProcessBudget>>,
}

impl Process {
    /// Starts it, sends it its code, and has `greet` do the handshake.
    pub(super) async fn start<T, F: Future<Output = io::Result<T>>>(
        language: Language,
        launcher: &Launcher,
        sources: &Sources,
        greet: impl FnOnce(Framed) -> F,
    ) -> Result<(Self, T), Invalid> {
        let code = sources.frame()?;
        let (process, socket) = Self::spawn(language, launcher).await?;
        match Self::greet(Framed::new(socket).masking(launcher.secrets()), &code, greet).await {
            Ok(greeted) => Ok((process, greeted)),
            Err(cause) => {
                process.report_loss(&cause).await;
                Err(Invalid::new(format!(
                    "the {language} handlers did not load: {cause}; the log has any traceback"
                )))
            }
        }
    }

    /// Sends a process that has just started its code, and has `greet` do the handshake.
    pub(super) async fn greet<T, F: Future<Output = io::Result<T>>>(
        mut framed: Framed,
        code: &[u8],
        greet: impl FnOnce(Framed) -> F,
    ) -> io::Result<T> {
        timeout(START_TIME_MAX, framed.send_encoded(code)).await??;
        greet(framed).await
    }

    /// Has it log the traceback of its handler, and ends it.
    pub(super) async fn show_where_it_is(self) {
        let line =
            format!("a {} handler outlasted its turn, so its worker is replaced", self.language);
        match &self.tenant {
            Some(tenant) => tenant.report(&line),
            None => tracing::warn!(pid = self.child.id(), "{line}"),
        }
        // Node would open its debugger's port. Its own watchdog has logged the line already.
        if self.language == Language::Python {
            // It may have ended by itself.
            let _ = self.pid().map(|pid| kill_process(pid, Signal::USR1));
            tokio::time::sleep(LAST_WORDS).await;
        }
        self.end().await;
    }

    pub(super) async fn end(mut self) {
        self.kill();
        let _ = self.child.wait().await;
    }

    pub(super) async fn report_loss(mut self, cause: &io::Error) {
        let pid = self.child.id();
        let status = self.await_end().await;
        let line = format!("a {} worker was lost", self.language);
        match (&self.tenant, status) {
            (Some(tenant), Some(status)) => tenant.report(&format!("{line} ({status})")),
            (Some(tenant), None) => tenant.report(&format!("{line}: {cause}")),
            (None, _) => {
                tracing::warn!(pid, cause = ?cause.to_string(), status = status.map(tracing::field::display), "{line}")
            }
        }
    }

    /// For one whose socket has closed, which may be because the host no longer needs it.
    pub(super) async fn report_any_failure(mut self) {
        let status = self.await_end().await.filter(|status| !status.success());
        if let Some((tenant, status)) = self.tenant.as_ref().zip(status) {
            tenant.report(&format!("a {} worker has ended ({status})", self.language));
        }
    }

    /// Gives it a moment to end by itself, and kills what is left.
    async fn await_end(&mut self) -> Option<ExitStatus> {
        let group = self.pid();
        let status = timeout(LAST_WORDS, self.child.wait()).await.ok().and_then(Result::ok);
        // A group's id is not reused while it has members, and these are what the worker left.
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
        status
    }

    pub(super) async fn spawn(
        language: Language,
        launcher: &Launcher,
    ) -> Result<(Self, UnixStream), Invalid> {
        let spawned = Self::try_to_spawn(language, launcher).await;
        spawned.map_err(|cause| Invalid::new(format!("cannot run {language}: {cause}")))
    }

    async fn try_to_spawn(
        language: Language,
        launcher: &Launcher,
    ) -> io::Result<(Self, UnixStream)> {
        let (mut ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (printed, printer) = io::pipe()?;
        let streams = Streams {
            stdin: Stdio::from(OwnedFd::from(theirs)),
            stdout: printer.try_clone()?.into(),
            stderr: printer.into(),
        };
        let tenant = launcher.budget().cloned();
        let child = launcher.spawn(streams, &mut ours).await?;
        let process = Self { child, language, tenant: tenant.clone() };
        let printed = pipe::Receiver::from_owned_fd(printed.into())?;
        tokio::spawn(log_lines(printed, language, process.child.id(), launcher.secrets(), tenant));
        ours.set_nonblocking(true)?;
        Ok((process, UnixStream::from_std(ours)?))
    }

    /// `None` once it has been waited for, when the id may be another's.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()?.try_into().ok()?)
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

async fn log_lines(
    printed: pipe::Receiver,
    language: Language,
    pid: Option<u32>,
    secrets: Secrets,
    tenant: Option<Arc<ProcessBudget>>,
) {
    let mut printed = BufReader::new(printed);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut printed).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await {
        let text = secrets.mask(&line).trim_end().replace(char::is_control, "\u{fffd}");
        let text = format!("{} {}: {text}", language.key(), pid.unwrap_or_default());
        match &tenant {
            Some(tenant) => {
                tenant.report(&text);
                // One read can bring thousands of lines, and other tenants share this thread.
                tokio::task::coop::consume_budget().await;
            }
            None => tracing::warn!("{text}"),
        }
        line.clear();
    }
}
