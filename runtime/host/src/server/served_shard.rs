//! What every request shares, and how it is put together from a deployment.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use agtp_agent::{Library, hosting::Clock};

use agtp_model::{AgentId, Failure, GenesisTerms, PublicKey, ScopeSet, SecretKey};
use agtp_storage::{Options, Store};
use agtp_wire::signed::Event;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, SetOnce};

use crate::{
    AgentFiles, Deployment, Error, Findings,
    clock_watch::ClockWatch,
    deployment::{Config, EventFormat, Limits},
    directory::Directory,
    disk::Disk,
    error::internal,
    floor::{ManifestCache, Snapshots},
    governance::{Packages, Purses},
    inbox::Courier,
    keyring::Keyring,
    lifecycle::Enrolments,
    meter::Meter,
    negotiation::{self, Attempts, Compiled},
    net::Places,
    pipeline::{Budget, KeysInUse, Nonces, Throttle},
    registry::Registry,
    reminders::Reminders,
    rows::{self, HostRow},
    runs::{self, Runs},
    setup::{Candidate, HOST, Running, Setup, check_keys},
    timers::Timers,
};

/// Long work runs off the arbiters: one piece at a time for strangers, and more for the proven.
const SLOW_WORK_MAX: [usize; 2] = [1, 3];

pub(crate) struct Host {
    /// As they were at the start: a reload does not change them.
    pub(crate) limits: Limits,
    pub(crate) server_id: String,
    /// The host's own agent, on whose chain goes all that the host answers itself.
    pub(crate) agent_id: AgentId,
    /// Replaced only while the directory is being edited.
    pub(crate) keyring: RwLock<Arc<Keyring>>,
    pub(crate) deployment: Deployment,
    pub(crate) meter: Meter,
    pub(crate) registrar: SecretKey,
    pub(crate) clock: Clock,
    pub(crate) clock_watch: ClockWatch,
    pub(crate) store: Arc<Store>,
    pub(crate) directory: Directory,
    pub(crate) registry: Registry,
    pub(crate) reminders: Reminders,
    pub(crate) timers: Timers,
    pub(crate) courier: Courier,
    /// See [`Change`](crate::change::Change).
    pub(crate) shared_rows: Mutex<()>,
    pub(crate) keys_in_use: KeysInUse,
    pub(crate) runs: Runs,
    pub(crate) compiled: Compiled,
    pub(crate) attempts: Attempts,
    pub(crate) manifest: ManifestCache,
    pub(crate) nonces: Nonces,
    pub(crate) throttle: Throttle,
    pub(crate) budget: Budget,
    pub(crate) places: Arc<Places>,
    pub(crate) disk: Disk,
    pub(crate) purses: Purses,
    pub(crate) packages: Packages,
    pub(crate) snapshots: Snapshots,
    pub(crate) compacting: tokio::sync::Mutex<()>,
    /// Where it listens for AGTP, and for HTTP.
    pub(crate) address: OnceLock<SocketAddr>,
    pub(crate) http_address: OnceLock<SocketAddr>,
    #[cfg(feature = "mcp")]
    pub(crate) tools_changed: Arc<tokio::sync::Notify>,
    /// Set when it has been told to stop.
    pub(crate) stopping: SetOnce<()>,
    slow_work: [Semaphore; 2],
}

impl Host {
    /// Checks the folder's files before it touches the store. Call it inside an actix system.
    pub(crate) async fn open(
        deployment: &Deployment,
        library: &Library,
        clock: Clock,
    ) -> Result<Arc<Self>, Error> {
        let mut findings = Findings::default();
        let candidate = Candidate::read(deployment, library, &mut findings);
        findings.settle()?;
        let (setup, registrar) = (&candidate.setup, deployment.registrar_key()?);
        let config = &setup.config;

        let mut options = Options::default();
        options.durability = config.storage.durability;
        options.entries_per_epoch = config.storage.epoch_entries.0.get().into();
        if !deployment.is_served() {
            Disk::make_room_to_open(&deployment.data(), config.storage.free_bytes_min);
        }
        let store = Arc::new(Store::open(&deployment.data(), options)?);
        crate::upgrade::run(&store)?;
        agtp_sandbox::clear_temporary_files(deployment.root());
        // It may be that of a host that was killed.
        let _ = std::fs::remove_file(deployment.address_file());
        let _ = std::fs::remove_file(deployment.admin_address_file());

        let server_id = config.server_id(&registrar.public_key());
        check_keys(deployment, &*store)?;
        let row = rows::get::<HostRow>(&store, rows::HOST)?;
        row.iter().try_for_each(|row| deployment.finish_rotation(row.signing_key))?;
        let signing_key = deployment.signing_key()?;
        let (agent_id, newborn) = match row {
            Some(row) => (row.agent_id, None),
            None => {
                let files =
                    issue_own_agent(config, &server_id, signing_key.public_key(), &registrar)?;
                (files.profile.id, Some(files))
            }
        };
        let host = Arc::new(Self {
            server_id,
            agent_id,
            keyring: RwLock::new(Arc::new(Keyring::open(&store, agent_id, &signing_key)?)),
            deployment: deployment.clone(),
            meter: Meter::default(),
            timers: Timers::default(),
            courier: Courier::default(),
            shared_rows: Mutex::default(),
            keys_in_use: KeysInUse::default(),
            runs: Runs::default(),
            compiled: Compiled::default(),
            attempts: Attempts::default(),
            registrar,
            directory: Directory::open(Arc::clone(&store), Arc::clone(setup))?,
            registry: Registry::start(&config.limits, &clock),
            reminders: Reminders::default(),
            manifest: ManifestCache::default(),
            nonces: Nonces::recover(&store, &config.limits)?,
            throttle: Throttle::new(&config.limits),
            budget: Budget::new(&config.limits),
            places: Places::new(&config.limits),
            disk: Disk::new(deployment.data(), config.storage.free_bytes_min),
            purses: Purses::default(),
            packages: Packages::default(),
            snapshots: Snapshots::default(),
            compacting: Default::default(),
            address: OnceLock::new(),
            http_address: OnceLock::new(),
            #[cfg(feature = "mcp")]
            tools_changed: Arc::default(),
            stopping: SetOnce::new(),
            slow_work: SLOW_WORK_MAX.map(Semaphore::new),
            clock,
            clock_watch: ClockWatch::open(&store)?,
            store,
            limits: config.limits,
        });
        newborn.map_or(Ok(()), |files| host.enrol_own_agent(&files))?;
        let mut findings = Findings::default();
        host.try_out(&candidate, Running::Nothing, &mut findings).await;
        findings.settle()?;
        crate::backup::finish_restore(&host)
            .map_err(|failure| Error::Refused(failure.explanation))?;
        setup.open_socket(deployment, &host.server_id, None)?;
        host.install(&candidate)?;
        Ok(host)
    }

    /// Takes up all that was left to do. Runs come first, since others may repeat their requests.
    pub(crate) fn start_background(self: &Arc<Self>) -> Result<(), Error> {
        runs::resume_all(self)?;
        negotiation::resume_all(self)?;
        actix_rt::spawn(crate::reminders::run(Arc::clone(self)));
        actix_rt::spawn(crate::timers::run(Arc::clone(self)));
        #[cfg(feature = "mcp")]
        actix_rt::spawn(crate::setup::follow_tools(Arc::clone(self)));
        self.offer_waiting_work();
        Ok(crate::delegation::resume_all(self)?)
    }

    /// For a new setup, which may have the endpoints that notifications and reminders wait for.
    pub(crate) fn offer_waiting_work(self: &Arc<Self>) {
        crate::inbox::ring_all(self);
        // A failure is logged, and the next setup tries again.
        let _ = crate::reminders::review_held(self);
    }

    /// Ends a life that is no crash.
    pub(crate) fn close_store(&self) -> Result<(), agtp_storage::Error> {
        let forgotten = crate::set_aside::forget_all(&self.store);
        self.store.close().and(forgotten)
    }

    /// Runs work that nobody waits for, on one of the arbiters.
    pub(crate) fn spawn<F: Future<Output = ()> + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) {
        let host = Arc::clone(self);
        self.registry.arbiter().spawn_fn(move || drop(actix_rt::spawn(work(host))));
    }

    pub(crate) fn keys(&self) -> Arc<Keyring> {
        Arc::clone(&self.keyring.read())
    }

    pub(crate) fn sign_event(&self, event: &Event) -> bytes::Bytes {
        match self.setup().config.audit.mode {
            EventFormat::Jws => event.sign(&self.keys().signer).into(),
            EventFormat::Cose => event.sign_as_cose(&self.keys().signer).into(),
        }
    }

    pub(crate) fn setup(&self) -> Arc<Setup> {
        self.directory.setup()
    }

    /// Whether this certificate key is that of a registrar which the host knows.
    pub(crate) fn knows_registrar(&self, key: &PublicKey) -> bool {
        *key == self.registrar.public_key() || self.directory.trusts(key)
    }

    /// Runs long work where it holds up no agent.
    pub(crate) async fn work_slowly<T: Send + 'static>(
        self: &Arc<Self>,
        is_proven: bool,
        work: impl FnOnce(&Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let _place = self.slow_work[usize::from(is_proven)].acquire().await.map_err(internal)?;
        let host = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&host)).await.map_err(internal)?
    }

    fn enrol_own_agent(&self, files: &AgentFiles) -> Result<(), Error> {
        let mut enrolments = Enrolments::begin(self, HOST.to_owned());
        let row = HostRow {
            agent_id: self.agent_id,
            signing_key: self.keys().signer.public_key(),
            registrar_key: self.registrar.public_key(),
        };
        rows::put(&mut enrolments.batch, rows::HOST, &row);
        enrolments
            .add(files, None)
            .map_err(|refused| Error::Refused(Failure::from(refused).explanation))?;
        Ok(enrolments.commit()?)
    }
}

/// An id for something that the host stores. Later ones sort after earlier ones.
pub(crate) fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

fn issue_own_agent(
    config: &Config,
    server_id: &str,
    key: PublicKey,
    registrar: &SecretKey,
) -> Result<AgentFiles, Error> {
    let owner = config.server.operator.as_deref().unwrap_or(server_id);
    let mut terms =
        GenesisTerms::new(HOST.parse().expect("a valid name"), owner, ScopeSet::default());
    terms.public_key = Some(key);
    AgentFiles::issue(&terms, "Answers for the host itself.", None, registrar)
        .map_err(|cause| Error::Usage(cause.to_string()))
}
