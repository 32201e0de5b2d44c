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
    setup::{HOST, Purpose, Setup},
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
        let setup = Arc::new(Setup::load(deployment, library, Purpose::Serving, &mut findings));
        let keys =
            (findings.keep(deployment.signing_key()), findings.keep(deployment.registrar_key()));
        let agents = deployment.checked_agents(&setup.programs, &mut findings);
        findings.settle()?;
        let (config, Some(mut signing_key), Some(registrar)) = (&setup.config, keys.0, keys.1)
        else {
            return Err(Error::Usage("the host's keys cannot be read".to_owned()));
        };

        let mut options = Options::default();
        options.durability = config.storage.durability;
        options.entries_per_epoch = config.storage.epoch_entries.0.get().into();
        if !deployment.is_served() {
            Disk::make_room_to_open(&deployment.data(), config.storage.free_bytes_min);
        }
        let store = Arc::new(Store::open(&deployment.data(), options)?);
        crate::upgrade::run(&store)?;
        // It may be that of a host that was killed.
        let _ = std::fs::remove_file(deployment.address_file());
        let _ = std::fs::remove_file(deployment.admin_address_file());

        let server_id = config.server_id(&registrar.public_key());
        let (agent_id, newborn) = match rows::get::<HostRow>(&store, rows::HOST)? {
            Some(row) => {
                deployment.finish_rotation(row.signing_key)?;
                signing_key = deployment.signing_key()?;
                (check_keys(&row, deployment, &signing_key, &registrar)?, None)
            }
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
            directory: Directory::open(Arc::clone(&store), Arc::clone(&setup))?,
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
            store,
            limits: config.limits,
        });
        newborn.map_or(Ok(()), |files| host.enrol_own_agent(&files))?;
        let mut findings = Findings::default();
        #[cfg(feature = "mcp")]
        setup.start_tool_servers(None, &host.tools_changed, &mut findings).await;
        host.check_mounts(&setup, &agents, &mut findings);
        setup.start_python(deployment, &host.server_id, &mut findings).await;
        findings.settle()?;
        setup.open_socket(deployment, &host.server_id, None)?;
        host.install(deployment, setup, &agents)?;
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
        crate::inbox::ring_all(self);
        Ok(crate::delegation::resume_all(self)?)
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

/// With another key, the host would sign links that its own history does not verify with.
pub(crate) fn check_keys(
    row: &HostRow,
    deployment: &Deployment,
    signing: &SecretKey,
    registrar: &SecretKey,
) -> Result<AgentId, Error> {
    for (file, key, stored) in
        [("signing.key", signing, row.signing_key), ("registrar.key", registrar, row.registrar_key)]
    {
        if key.public_key() != stored {
            let fault = format!(
                "it is not the key that this store was made with; restore the one with the id {}",
                stored.key_id()
            );
            return Err(Error::file(&deployment.key_file(file), fault));
        }
    }
    Ok(row.agent_id)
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
