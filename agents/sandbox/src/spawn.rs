//! Starts a child from a thread that is made for the purpose, and is restricted first.

use std::{
    io::{self, Write},
    process::Stdio,
    thread,
};

use rustix::process::Pid;
use tokio::{
    process::{Child, Command},
    runtime::Handle,
};

use crate::{Launcher, Mode, grants::Grants, restrict, scratch::Scratch, system_calls};

/// While that thread lives, it is in the child's sandbox, and the child could trace or signal the host
/// through it. So a shell waits for one line of input, and only then becomes the child.
const WAIT_THEN_RUN: &str = r#"read -r line && unset PWD OLDPWD && exec "$@""#;

/// A child's standard streams.
pub struct Streams {
    /// Its input.
    pub stdin: Stdio,
    /// Its output.
    pub stdout: Stdio,
    /// Its errors.
    pub stderr: Stdio,
}

impl Launcher {
    /// Starts it in a process group of its own, so that Ctrl-C lets the host drain first.
    /// `input` is the host's end of its standard input.
    pub async fn spawn(&self, streams: Streams, input: &mut impl Write) -> io::Result<Child> {
        let launcher = self.clone();
        let runtime = Handle::current();
        let on_a_new_thread = move || {
            let thread = thread::Builder::new().spawn(move || {
                let _runtime = runtime.enter();
                launcher.restrict_thread_and_spawn(streams)
            });
            thread?.join().map_err(|_| io::Error::other("the thread that starts it failed"))?
        };
        let child = tokio::task::spawn_blocking(on_a_new_thread).await??;
        if self.sandbox.mode == Mode::Landlock {
            let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            let pid = pid.ok_or(io::ErrorKind::NotFound)?;
            restrict::mark(pid, self.identity)?;
            self.budget().map_or(Ok(()), |budget| budget.adopt(pid))?;
        }
        input.write_all(b"\n")?;
        Ok(child)
    }

    fn restrict_thread_and_spawn(&self, streams: Streams) -> io::Result<Child> {
        let scratch = Scratch::make(self)?;
        let environment = self.environment(&scratch);
        if self.sandbox.mode == Mode::Landlock {
            restrict::confine(&Grants::of(self, &scratch, &environment), self.identity)?;
        }
        if let Some(compartment) = self.sandbox.compartment() {
            system_calls::restrict_tenant(compartment.is_installer)?;
        }
        restrict::drop_privileges(self.identity)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WAIT_THEN_RUN, "sh"]).arg(&self.program).args(&self.args);
        command.env_clear().envs(environment).current_dir(self.sandbox.folder());
        command.stdin(streams.stdin).stdout(streams.stdout).stderr(streams.stderr);
        if let Some((user, group)) = self.identity {
            command.uid(user).gid(group);
        }
        command.process_group(0).spawn()
    }
}
