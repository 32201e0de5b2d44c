//! The Python and Node workers: started when requests wait, replaced when lost, let go when idle.

mod declarations;
mod language;
mod packages;
mod process;
mod remote;
mod settings;
mod shared;
mod sources;
mod worker;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_model::{AgentId, Digest, Invalid};
use agtp_sandbox::{Launcher, Sandbox};
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub use self::{
    declarations::{Declaration, Declarations, ModuleFault},
    language::{Language, NODE_PACKAGE},
    packages::Packages,
    remote::{
        AttachError, Host, Launch, MachineReport, Machines, PROTOCOL, RemoteWorkers, Tunnel, lend,
    },
    settings::WorkerSettings,
};
use self::{
    remote::Capacity,
    shared::SharedWorkers,
    worker::{Starter, WorkerProcess},
};
pub(crate) use self::{shared::SharedTurn, sources::Sources, worker::Place};
use crate::{
    Blame, Remote, StartError,
    pool::{Pool, Serves, Worker},
    seats::Seat,
    session::{End, Reasons, Session},
};

const STARTING_MAX: usize = 4;
const IDLE_TIME_MAX: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILED_START: Duration = Duration::from_secs(1);

/// How to run one language.
#[derive(Clone, Debug)]
pub struct Interpreter {
    /// The language.
    pub language: Language,
    /// What the operator has said.
    pub settings: WorkerSettings,
    /// What confines the workers.
    pub sandbox: Sandbox,
    /// How many requests may run at once.
    pub workers_max: usize,
    /// A tenant's own packages.
    pub packages: Option<Packages>,
    /// After how long with no work the last worker ends too. Without it, one is always kept.
    pub idle_max: Option<Duration>,
    /// A tenant's other machines, which run its workers while any is ready.
    pub remote: Option<RemoteWorkers>,
}

impl Interpreter {
    pub(crate) fn handlers(&self) -> PathBuf {
        self.sandbox.folder().join("handlers")
    }

    pub(crate) fn prepare(&self) -> Result<Launcher, StartError> {
        let launcher =
            self.settings.prepare(self.language, &self.sandbox).map_err(|(key, cause)| {
                StartError {
                    blame: Some(Blame::Setting(self.language, key)),
                    ..Invalid::new(cause).into()
                }
            })?;
        Ok(match (&self.packages, self.language) {
            (Some(packages), Language::Python) => {
                launcher.with_variable("PYTHONPATH", packages.folder.to_string_lossy().into())
            }
            _ => launcher,
        })
    }

    /// Whether `module.function` names a file of `handlers/`, or all but does.
    pub(crate) fn is_meant_by(&self, function: &str) -> bool {
        let Some((module, _)) = function.trim_start_matches("handlers.").split_once('.') else {
            return false;
        };
        let slips_max = (module.len() / 3).clamp(1, 2);
        let files = self.handlers().read_dir().into_iter().flatten().flatten();
        let mut modules = files.map(|file| file.path()).filter(|path| {
            path.join("__init__.py").exists()
                || path.extension().is_some_and(|ending| ending == "py")
        });
        modules.any(|path| {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            strsim::damerau_levenshtein(module, &name) <= slips_max
        })
    }
}

pub(crate) struct Supervisor {
    pool: Arc<Pool>,
    starter: Starter,
    idle_max: Duration,
    /// How many workers of each sort stay when there is no work.
    kept: usize,
    serves: Serves,
    shares: Serves,
    shared: SharedWorkers,
    runtime: Handle,
    count: Mutex<Count>,
}

#[derive(Default)]
struct Count {
    alive: usize,
    starting: usize,
    failed_at: Option<Instant>,
}

impl Supervisor {
    /// Starts the first worker, and returns why it lacks the endpoints that it does.
    pub(crate) async fn start(
        pool: Arc<Pool>,
        interpreter: &Interpreter,
        sources: Arc<Sources>,
        endpoints: Vec<Arc<Remote>>,
        (server_id, place): (&str, Place),
    ) -> Result<(Arc<Self>, Reasons), StartError> {
        let starter = Starter::new(interpreter, sources, endpoints, server_id)?;
        let (process, session, reasons) = starter.start(place).await?;
        let supervisor = Arc::new(Self {
            pool,
            starter,
            idle_max: interpreter.idle_max.unwrap_or(IDLE_TIME_MAX),
            kept: interpreter.idle_max.is_none().into(),
            serves: Arc::clone(&session.serves),
            shares: Arc::clone(&session.shares),
            shared: SharedWorkers::default(),
            runtime: Handle::current(),
            count: Mutex::default(),
        });
        if !session.serves.is_empty() && session.serves == session.shares {
            supervisor.share(process, session);
        } else {
            supervisor.count.lock().alive = 1;
            tokio::spawn(Arc::clone(&supervisor).keep(process, session));
        }
        Ok((supervisor, reasons))
    }

    pub(crate) fn serves(&self) -> &Serves {
        &self.serves
    }

    pub(crate) fn seat(&self, agent: AgentId, remote: &Remote, depth: usize) -> Seat {
        let has_others =
            self.starter.endpoints.iter().any(|other| other.function != remote.function);
        let function = has_others.then(|| Digest::of(&remote.function));
        Seat::new(agent, function, depth, self.workers_max(self.starter.remote_capacity()))
    }

    /// How many plain handlers may run at once.
    fn workers_max(&self, remote: Capacity) -> usize {
        if remote.machines > 0 { remote.workers } else { self.starter.interpreter.workers_max }
    }

    /// Starts another worker if one is wanted and allowed. Returns whether any is to be had.
    pub(crate) fn grow(self: &Arc<Self>, seat: Seat) -> bool {
        let mut count = self.count.lock();
        if count.failed_at.is_some_and(|failed| failed.elapsed() < PAUSE_AFTER_FAILED_START) {
            return count.alive > 0;
        }
        if count.starting < STARTING_MAX
            && self.pool.wants_worker(seat, &self.serves, count.starting)
        {
            count.starting += 1;
            self.runtime.spawn(Arc::clone(self).add());
        }
        true
    }

    async fn start_worker(&self) -> Result<(WorkerProcess, Session), Invalid> {
        let (process, session, reasons) = self.starter.start(Place::Anywhere).await?;
        // A module may define other functions from one import to the next.
        match self.serves.difference(&session.serves).next() {
            Some(label) => Err(Invalid::new(format!(
                "{label} has lost its function: {}",
                reasons.get(label).map_or("", String::as_str)
            ))),
            None => Ok((process, session)),
        }
    }

    async fn add(self: Arc<Self>) {
        let started = self.start_worker().await;
        {
            let mut count = self.count.lock();
            count.starting -= 1;
            count.alive += usize::from(started.is_ok());
            count.failed_at = started.is_err().then(Instant::now);
        }
        match started {
            Ok((process, session)) => self.keep(process, session).await,
            Err(cause) => self.report_failed_start(&cause),
        }
    }

    fn report_failed_start(&self, cause: &Invalid) {
        let language = self.starter.interpreter.language;
        match self.starter.launcher.budget() {
            Some(tenant) => tenant.report(&format!("a {language} worker did not start: {cause}")),
            None => {
                tracing::error!(cause = ?cause.to_string(), "a {language} worker did not start")
            }
        }
    }

    async fn keep(self: Arc<Self>, process: WorkerProcess, mut session: Session) {
        let is_spare = || self.count.lock().alive > self.kept;
        let end = session
            .serve(&self.pool, Worker::Supervised, (self.idle_max, is_spare), process.dismissed())
            .await;
        self.count.lock().alive -= 1;
        match end {
            End::Unneeded => {}
            End::Overran => process.show_where_it_is().await,
            End::Lost(cause) => process.report_loss(&cause).await,
        }
    }
}
