//! The duty of a container's first process: to collect the orphans that the kernel hands it.
//!
//! A host that waited for any child would take the exit statuses of its own workers from under
//! their supervisors. So the first process starts the host as its one child, and does nothing else.

use std::{
    env, io,
    process::{Command, ExitCode},
};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

/// What a shell adds to the number of the signal that ended a program.
const KILLED_BY_SIGNAL: i32 = 128;

pub(crate) fn inherits_orphans() -> bool {
    getpid().is_init()
}

/// Runs this command line again as a child, passes signals on to it, and ends with its status.
pub(crate) fn run_above_the_host() -> io::Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let mut child_ended = signal(SignalKind::child())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let host = Command::new(env::current_exe()?).args(env::args_os().skip(1)).spawn()?;
        let host = Pid::from_child(&host);
        loop {
            if let Some(status) = reap(host)? {
                return Ok(status);
            }
            tokio::select! {
                _ = child_ended.recv() => {}
                _ = terminate.recv() => kill_process(host, Signal::TERM)?,
                _ = interrupt.recv() => kill_process(host, Signal::INT)?,
                _ = hangup.recv() => kill_process(host, Signal::HUP)?,
            }
        }
    })
}

/// Collects every child that has ended. Returns the host's status if it is one of them.
fn reap(host: Pid) -> io::Result<Option<ExitCode>> {
    while let Some((ended, status)) = wait(WaitOptions::NOHANG)? {
        if ended == host {
            let killed = status.terminating_signal().map(|number| KILLED_BY_SIGNAL + number);
            let code = status.exit_status().or(killed).and_then(|code| u8::try_from(code).ok());
            return Ok(Some(code.map_or(ExitCode::FAILURE, ExitCode::from)));
        }
    }
    Ok(None)
}
