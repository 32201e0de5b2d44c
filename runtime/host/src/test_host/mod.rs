//! A host for an author's tests: the production pipeline and store, with no socket, and a clock
//! that the test can move.

mod caller;
mod runs;
mod thread;

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc, time::Duration};

use agtp_agent::{Kind, Library, hosting::Clock};
use agtp_core::{directory::Agent, files::NewAgent, rows::record_stream, shard::entry_line};
use agtp_model::{AgentId, Invalid};
use agtp_wire::signed::{ChainVerifier, KeySet, Record};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

pub use self::caller::TestCaller;
use self::thread::HostThread;
use crate::server::ServedShard;

/// Says which agents a [`TestHost`] has. Its methods panic on a mistake, as a test should.
#[must_use]
#[derive(Default)]
pub struct TestHostBuilder {
    library: Library,
    agents: BTreeMap<String, (Option<String>, String, Value)>,
    config: String,
    folder: Option<PathBuf>,
}

impl TestHostBuilder {
    /// Adds a kind, and one agent of it that has the kind's name.
    #[track_caller]
    pub fn with(mut self, kind: Result<Kind, Invalid>) -> Self {
        let kind = kind.unwrap_or_else(|fault| panic!("{fault}"));
        let name = kind.name().to_owned();
        self.library = self.library.kind(kind);
        self.agent(&name, &name)
    }

    /// Adds an agent of a kind that the host has already.
    pub fn agent(mut self, name: &str, kind: &str) -> Self {
        self.agents.entry(name.to_owned()).or_default().0 = Some(kind.to_owned());
        self
    }

    /// Grants an agent these comma-separated scopes. An agent that is new here only calls.
    pub fn grant(mut self, name: &str, scope: &str) -> Self {
        scope.clone_into(&mut self.agents.entry(name.to_owned()).or_default().1);
        self
    }

    /// Gives an agent its settings.
    pub fn settings(mut self, name: &str, settings: Value) -> Self {
        self.agents.entry(name.to_owned()).or_default().2 = settings;
        self
    }

    /// Starts from this library, for its functions. Call it first.
    pub fn library(self, library: Library) -> Self {
        Self { library, ..self }
    }

    /// Uses the `endpoints` and `handlers` folders, and the `agtp-recipes.toml`, that are in this one.
    pub fn files(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Uses this text as `agtp-server.toml`.
    pub fn config(self, toml: &str) -> Self {
        Self { config: toml.to_owned(), ..self }
    }

    /// Starts the host, in a temporary folder that goes with it.
    #[track_caller]
    pub fn start(self) -> TestHost {
        let folder = self
            .lay_out()
            .unwrap_or_else(|fault| panic!("the test host cannot be set up: {fault}"));
        let clock = Clock::movable();
        let running = HostThread::start(folder.path(), &self.library, &clock);
        TestHost {
            running: Mutex::new(Some(running)),
            library: Mutex::new(self.library),
            clock,
            folder,
        }
    }

    fn lay_out(&self) -> Result<TempDir, Box<dyn std::error::Error>> {
        let folder = tempfile::tempdir()?;
        let deployment = crate::deployment::init(folder.path())?;
        fs::write(deployment.config_file(), &self.config)?;
        for part in ["endpoints", "handlers", "agtp-recipes.toml"] {
            if let Some(source) = self
                .folder
                .as_ref()
                .map(|source| source.join(part))
                .filter(|source| source.exists())
            {
                std::os::unix::fs::symlink(source.canonicalize()?, folder.path().join(part))?;
            }
        }
        for (name, (kind, scope, settings)) in &self.agents {
            let mut new = NewAgent::named(name.parse()?);
            new.kind = kind.clone();
            new.scope = scope.parse()?;
            crate::deployment::create_agent(&deployment, &new, &self.library)?;
            let mut hosting = serde_json::json!({"kind": kind, "settings": settings});
            hosting
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|_, value| !value.is_null()));
            fs::write(deployment.agent_file(&new.name, "host.toml"), toml::to_string(&hosting)?)?;
        }
        Ok(folder)
    }
}

/// A running host. Any async runtime can drive its futures.
pub struct TestHost {
    running: Mutex<Option<HostThread>>,
    library: Mutex<Library>,
    clock: Clock,
    folder: TempDir,
}

impl TestHost {
    /// Begins a host that has the stock kinds and the agent `operator`.
    pub fn builder() -> TestHostBuilder {
        TestHostBuilder::default()
    }

    /// Calls as this agent, or as `registrar`.
    #[track_caller]
    pub fn caller(&self, name: &str) -> TestCaller<'_> {
        TestCaller::new(self, name)
    }

    /// An agent's id.
    #[track_caller]
    pub fn id(&self, name: &str) -> AgentId {
        self.agent(name).id()
    }

    /// Moves the clock on, and waits until the reminders and notifications that then are due have
    /// had their turns, and the runs that it wakes have gone as far as they can. With no time at all, it
    /// only waits.
    /// Deadlines and idle times move too; a handler's own sleeps do not.
    pub async fn advance(&self, time: Duration) {
        self.served().advance(time).await;
    }

    /// Stops the host with no warning to its handlers, lets `downtime` pass, and starts it again.
    pub async fn restart_after(&self, downtime: Duration) {
        {
            let mut running = self.running.lock();
            running.take();
            self.clock.advance(downtime);
            *running =
                Some(HostThread::start(self.folder.path(), &self.library.lock(), &self.clock));
        }
        self.advance(Duration::ZERO).await;
    }

    /// Stops the host and starts it again.
    pub async fn restart(&self) {
        self.restart_after(Duration::ZERO).await;
    }

    /// Restarts the host with a new version of a kind, as a deployment would.
    pub async fn upgrade(&self, kind: Result<Kind, Invalid>) {
        let library =
            self.library.lock().clone().kind(kind.unwrap_or_else(|fault| panic!("{fault}")));
        *self.library.lock() = library;
        self.restart().await;
    }

    /// An agent's records, oldest first. It panics unless every signature and link holds.
    #[track_caller]
    pub fn audit(&self, name: &str) -> Vec<Record> {
        let shard = self.served().shard;
        let id = self.id(name);
        let keys = KeySet::from_iter([shard.keyring().signer.public_key()]);
        let read = || {
            let mut chain = ChainVerifier::<Record>::new(id, &keys);
            let mut records = Vec::new();
            for sequence in 1..=shard.log().length(record_stream(id))? {
                let (_, entry) = shard.log().entry(record_stream(id), sequence)?;
                records.push((*chain.push(&entry_line(&entry)?)?).clone());
            }
            Ok::<_, Box<dyn std::error::Error>>(records)
        };
        read().unwrap_or_else(|fault| panic!("the chain of {name} is broken: {fault}"))
    }

    #[track_caller]
    fn agent(&self, name: &str) -> Arc<Agent> {
        let found = self.served().shard.view().named(name).ok().flatten();
        found.unwrap_or_else(|| {
            panic!("the test host has no agent {name}; add it with `with`, `agent` or `grant`")
        })
    }

    pub(crate) fn served(&self) -> ServedShard {
        self.running
            .lock()
            .as_ref()
            .map(HostThread::served)
            .expect("the test host failed to restart")
    }
}
