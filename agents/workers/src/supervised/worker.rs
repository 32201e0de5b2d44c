//! A worker's process, on the host's machine or on another.

use std::{io, sync::Arc};

use agtp_model::Invalid;
use agtp_sandbox::Launcher;

use super::{
    Interpreter, Language,
    process::{LAST_WORDS, Process},
    remote::{Capacity, RemoteProcess, RemoteWorkers},
    sources::Sources,
};
use crate::{
    Remote, StartError,
    session::{Reasons, Session},
};

/// Dropping it ends it.
pub(super) enum WorkerProcess {
    /// It gives way to these, once one of them is ready.
    Local(Process, Option<RemoteWorkers>),
    Remote(RemoteProcess, Language),
}

/// Where a worker may start.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    /// For code that is being checked, which no other machine can fetch yet.
    Here,
    /// On another machine, if one is ready.
    Anywhere,
}

/// Starts the workers of one language for one set of endpoints.
pub(super) struct Starter {
    pub(super) interpreter: Interpreter,
    pub(super) launcher: Launcher,
    pub(super) endpoints: Vec<Arc<Remote>>,
    sources: Arc<Sources>,
    server_id: String,
}

impl Starter {
    pub(super) fn new(
        interpreter: &Interpreter,
        sources: Arc<Sources>,
        endpoints: Vec<Arc<Remote>>,
        server_id: &str,
    ) -> Result<Self, StartError> {
        Ok(Self {
            launcher: interpreter.prepare()?,
            interpreter: interpreter.clone(),
            endpoints,
            sources,
            server_id: server_id.to_owned(),
        })
    }

    /// What the tenant's other machines can take. Nothing, for the host's own handlers.
    pub(super) fn remote_capacity(&self) -> Capacity {
        self.interpreter.remote.as_ref().map(RemoteWorkers::capacity).unwrap_or_default()
    }

    /// Also returns why the worker lacks the endpoints that it does.
    pub(super) async fn start(
        &self,
        place: Place,
    ) -> Result<(WorkerProcess, Session, Reasons), Invalid> {
        let Self { interpreter, launcher, sources, .. } = self;
        if place == Place::Anywhere
            && let Some((process, session)) = self.start_elsewhere().await?
        {
            let process = WorkerProcess::Remote(process, interpreter.language);
            return Ok((process, session, Reasons::new()));
        }
        interpreter.install_packages().await?;
        let greet = |framed| Session::open(framed, &self.endpoints, &self.server_id);
        let (process, (session, reasons)) =
            Process::start(interpreter.language, launcher, sources, greet).await?;
        Ok((WorkerProcess::Local(process, interpreter.remote.clone()), session, reasons))
    }

    /// Tries one machine after another. `None` once none is left.
    async fn start_elsewhere(&self) -> Result<Option<(RemoteProcess, Session)>, Invalid> {
        let Interpreter { language, sandbox, remote, .. } = &self.interpreter;
        let Some((remote, tenant)) = remote.as_ref().zip(sandbox.compartment()) else {
            return Ok(None);
        };
        for _ in 0..remote.capacity().machines {
            let Some((process, ordered)) = remote.order(*language, &tenant.secrets) else { break };
            let code = self.sources.frame()?;
            let greeted = async {
                let framed = ordered.attached().await?.masking(self.launcher.secrets());
                let greet = |framed| Session::open(framed, &self.endpoints, &self.server_id);
                let greeted = Process::greet(framed, &code, greet).await;
                let (session, reasons) = greeted.map_err(|cause| cause.to_string())?;
                // A deploy has shown that the code has every function.
                reasons.into_values().next().map_or(Ok(session), Err)
            };
            match greeted.await {
                Ok(session) => return Ok(Some((process, session))),
                Err(fault) => process.blame_machine(&fault)?,
            }
        }
        Ok(None)
    }
}

impl WorkerProcess {
    /// Waits until it is to end as soon as it has no turn.
    pub(super) async fn dismissed(&self) {
        match self {
            Self::Local(_, None) => std::future::pending().await,
            Self::Local(_, Some(others)) => others.available().await,
            Self::Remote(process, _) => process.recalled().await,
        }
    }

    /// Has it log the traceback of its handler, and ends it.
    pub(super) async fn show_where_it_is(self) {
        match self {
            Self::Local(process, _) => process.show_where_it_is().await,
            Self::Remote(process, _) => {
                process.interrupt();
                tokio::time::sleep(2 * LAST_WORDS).await;
            }
        }
    }

    pub(super) async fn report_loss(self, cause: &io::Error) {
        match self {
            Self::Local(process, _) => process.report_loss(cause).await,
            Self::Remote(process, language) => {
                process.log(&format!("a {language} worker of {} was lost: {cause}", process.label));
            }
        }
    }
}
