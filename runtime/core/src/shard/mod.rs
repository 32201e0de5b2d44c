//! One store, and what puts its writes in order. A shard holds no feature: they are built on it.

mod agent_state;
mod clock_watch;
mod directory_edit;
mod events;
mod history;
mod keyring;
mod labels;
mod log_identity;
mod reactions;
mod record_notes;
mod search;
mod tenant_usage;
mod timers;
mod transaction;
mod under_way;

use std::sync::{Arc, OnceLock, Weak};

use agtp_agent::hosting::Clock;
use agtp_model::{AgentId, Failure};
use agtp_storage::{Commit, Dump, Statistics, Store};
use parking_lot::{Mutex, RwLock};

pub use self::{
    agent_state::{
        SESSION_STATE, SESSION_STATE_BYTES, STATE, STATE_BYTES, erase_state, session_key_space,
        state_bytes, state_weight,
    },
    directory_edit::DirectoryEdit,
    history::{Log, entry_line, entry_payload, show_entry, try_payload},
    keyring::Keyring,
    labels::label_entry,
    log_identity::{LOG_NAME, LogIdentity, LogName},
    reactions::{FeatureMessage, Reactions},
    record_notes::{Confirmation, RecordNotes},
    search::LogSearch,
    tenant_usage::Resource,
    timers::TIMERS,
    transaction::Transaction,
    under_way::{BackgroundWork, CRASHES_MAX, GIVEN_UP, UnderWay},
};
use self::{clock_watch::ClockWatch, timers::Timers};
use crate::{
    actors::{Registry, Tasks},
    directory::{Directory, View},
    error::{Error, StoreError},
    failures::internal,
    node::Node,
    rows::Rows,
    setup::{Setup, tenants::Loader},
};

/// An open store, with its directory, its actors and its tasks. A process serves one at a time.
pub struct Shard {
    node: Arc<Node>,
    store: Arc<Store>,
    rows: Rows,
    directory: Directory,
    /// Replaced only while the directory is being edited.
    keyring: RwLock<Arc<Keyring>>,
    log_identity: LogIdentity,
    /// The lock on shared tables. Only a [`Transaction`] takes it.
    shared_rows: Mutex<()>,
    timers: Timers,
    clock_watch: ClockWatch,
    tasks: Arc<Tasks>,
    registry: Registry,
    /// Weak, since the features hold the shard.
    reactions: OnceLock<Weak<dyn Reactions>>,
}

impl Shard {
    /// Takes over a store whose rows are up to date. Call it inside an actix system.
    pub fn open(
        node: &Arc<Node>,
        store: Arc<Store>,
        keyring: Keyring,
        setup: Arc<Setup>,
    ) -> Result<Arc<Self>, StoreError> {
        let rows = Rows::of(&store);
        let tasks = Arc::default();
        let log_identity = LogIdentity::new(node.server_id(), Some(&rows), node.log_key())?;
        Ok(Arc::new(Self {
            node: Arc::clone(node),
            store,
            directory: Directory::open(node, rows.clone(), keyring.host_id, setup)?,
            keyring: RwLock::new(Arc::new(keyring)),
            log_identity,
            shared_rows: Mutex::default(),
            timers: Timers::default(),
            clock_watch: ClockWatch::open(&rows)?,
            registry: Registry::start(node, &tasks),
            reactions: OnceLock::new(),
            rows,
            tasks,
        }))
    }

    /// Says who handles its timers and messages. Call it once, before any transaction needs them.
    pub fn connect(&self, reactions: Weak<dyn Reactions>) {
        self.reactions.get_or_init(|| reactions);
    }

    /// Closes the store on purpose, and ends every actor and task that works for it. The store can
    /// be opened again once the shard, and all that was built on it, has been dropped.
    pub fn close(&self) -> Result<(), StoreError> {
        let forgotten = self.forget_work_under_way();
        let closed = self.store.close();
        self.tasks.close();
        closed.map_err(StoreError).and(forgotten)
    }

    /// After [`close`](Self::close), waits until the last task has been dropped.
    pub async fn tasks_ended(&self) {
        self.tasks.ended().await;
    }

    /// Whether the store still takes commits.
    pub fn is_open(&self) -> bool {
        self.store.is_open()
    }

    /// Waits until the store is closed, or has failed.
    pub async fn ended(&self) -> Result<(), StoreError> {
        Ok(self.store.ended().await?)
    }

    /// The process that serves it.
    pub(crate) fn node(&self) -> &Node {
        &self.node
    }

    /// Its rows, to read. Writing takes a [`Transaction`].
    pub fn rows(&self) -> &Rows {
        &self.rows
    }

    /// Its agents.
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Short for `directory().view()`.
    pub fn view(&self) -> View<'_> {
        self.directory.view()
    }

    /// Short for `directory().setup()`.
    pub fn setup(&self) -> Arc<Setup> {
        self.directory.setup()
    }

    /// Short for `directory().host_id()`.
    pub fn host_id(&self) -> AgentId {
        self.directory.host_id()
    }

    /// Runs `work` with what loads tenants' code for the setup that is in service. It blocks.
    pub fn with_loader<T>(&self, work: impl FnOnce(&Loader<'_>) -> T) -> Result<T, Error> {
        let setup = self.setup();
        Ok(work(&Loader::new(self.node.deployment(), &setup, &self.rows, self.node.server_id())?))
    }

    /// The keys that sign its log.
    pub fn keyring(&self) -> Arc<Keyring> {
        Arc::clone(&self.keyring.read())
    }

    /// How witnesses know its log.
    pub fn log_identity(&self) -> &LogIdentity {
        &self.log_identity
    }

    /// The time that its transactions and timers go by.
    pub fn clock(&self) -> &Clock {
        self.node.clock()
    }

    /// The supervisor of its actors.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Runs work on one of the arbiters, until it ends or the shard closes.
    pub fn spawn<F: Future<Output = ()> + 'static>(
        &self,
        work: impl FnOnce() -> F + Send + 'static,
    ) {
        let tasks = Arc::clone(&self.tasks);
        self.node.arbiters().run(move || tasks.spawn_here(work()));
    }

    /// Like [`spawn`](Self::spawn), on this thread.
    pub fn spawn_here(&self, work: impl Future<Output = ()> + 'static) {
        self.tasks.spawn_here(work);
    }

    /// A commit that is durable once everything committed so far is.
    pub fn barrier(&self) -> Commit {
        self.store.barrier()
    }

    /// Waits until everything committed so far is on disk.
    pub async fn durable(&self) -> Result<(), StoreError> {
        Ok(self.store.barrier().durable().await?)
    }

    /// Begins to read the whole store as of one commit, for a backup.
    pub fn dump(&self) -> Result<Dump, StoreError> {
        Ok(self.store.dump()?)
    }

    /// Rewrites the store without what was removed, and returns the size of the current state.
    pub fn compact(&self) -> Result<u64, StoreError> {
        if self.store.progress()?.is_some() {
            // The cluster's other nodes and its database then do the same.
            let mut batch = agtp_storage::Batch::default();
            batch.finish_erasure();
            self.store.commit(batch)?.wait()?;
        }
        self.store.compact()?;
        Ok(self.store.state_size().live_bytes)
    }

    /// The store's counts, for the metrics.
    pub fn statistics(&self) -> Statistics {
        self.store.statistics()
    }

    fn reactions(&self) -> Result<Arc<dyn Reactions>, Failure> {
        let reactions = self.reactions.get().and_then(Weak::upgrade);
        reactions.ok_or_else(|| internal("the shard has been closed"))
    }
}
