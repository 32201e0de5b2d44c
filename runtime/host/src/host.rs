//! What every request shares, and how it is put together from a deployment.

use std::sync::Arc;

use agtp_agent::{Library, hosting::Clock};
use agtp_model::{AgentId, Failure, GenesisTerms, PublicKey, ScopeSet, SecretKey};
use agtp_storage::{Options, Store};
use agtp_wire::signed::Signer;
use agtp_workers::{Python, StartError};
use tokio::sync::Semaphore;

use crate::{
    AgentFiles, Deployment, Error,
    deployment::Config,
    directory::Directory,
    error::internal,
    floor::{self, Builtins, ManifestCache},
    lifecycle::{Enrolments, Refused},
    pipeline::{Budget, Nonces, Throttle},
    programs::{HOST, Programs},
    registry::Registry,
    reminders::Reminders,
    rows::{self, HostRow},
};

/// Long work runs off the arbiters: one piece at a time for strangers, and more for the proven.
const SLOW_WORK_MAX: [usize; 2] = [1, 3];

pub(crate) struct Host {
    pub(crate) config: Config,
    pub(crate) server_id: String,
    /// The host's own agent, on whose chain goes all that the host answers itself.
    pub(crate) agent_id: AgentId,
    pub(crate) signer: Signer,
    pub(crate) registrar: SecretKey,
    pub(crate) clock: Clock,
    pub(crate) store: Arc<Store>,
    pub(crate) directory: Directory,
    pub(crate) registry: Registry,
    pub(crate) reminders: Reminders,
    pub(crate) builtins: Builtins,
    pub(crate) manifest: ManifestCache,
    pub(crate) nonces: Nonces,
    pub(crate) throttle: Throttle,
    pub(crate) budget: Budget,
    slow_work: [Semaphore; 2],
}

impl Host {
    /// Checks the folder's files before it touches the store. Call it inside an actix system.
    pub(crate) async fn open(
        deployment: &Deployment,
        library: &Library,
        clock: Clock,
    ) -> Result<Arc<Self>, Error> {
        let config = deployment.config()?;
        let (signing_key, registrar) = (deployment.signing_key()?, deployment.registrar_key()?);
        let programs = Programs::load(deployment, library)?;
        let agents = deployment.checked_agents(&programs)?;
        for (name, template) in &config.templates {
            let checked = programs.check(template.kind.as_deref(), &template.settings);
            checked.map_err(|cause| {
                Error::file(&deployment.config_file(), format!("[templates.{name}]: {cause}"))
            })?;
        }

        let mut options = Options::default();
        options.durability = config.storage.durability;
        let store = Arc::new(Store::open(&deployment.data(), options)?);
        // It may be that of a host that was killed.
        let _ = std::fs::remove_file(deployment.address_file());

        let server_id = config.server_id(&registrar.public_key());
        let (agent_id, newborn) = match rows::get(&store, rows::HOST)? {
            Some(row) => (check_keys(&row, deployment, &signing_key, &registrar)?, None),
            None => {
                let files =
                    issue_own_agent(&config, &server_id, signing_key.public_key(), &registrar)?;
                (files.profile.id, Some(files))
            }
        };
        let host = Arc::new(Self {
            server_id,
            agent_id,
            signer: Signer::new(&signing_key),
            registrar,
            builtins: Builtins::new(&programs),
            directory: Directory::open(Arc::clone(&store), programs, config.trust.issuers.clone())?,
            registry: Registry::start(&config.limits, &clock),
            reminders: Reminders::default(),
            manifest: ManifestCache::default(),
            nonces: Nonces::recover(&store, &config.limits)?,
            throttle: Throttle::new(&config.limits),
            budget: Budget::new(&config.limits),
            slow_work: SLOW_WORK_MAX.map(Semaphore::new),
            clock,
            store,
            config,
        });
        host.import(deployment, newborn, &agents)?;
        host.check_mounts()?;
        host.start_workers(deployment).await?;
        Ok(host)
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

    fn import(
        &self,
        deployment: &Deployment,
        own: Option<AgentFiles>,
        agents: &[AgentFiles],
    ) -> Result<(), Error> {
        for files in own.iter().chain(agents) {
            let mut enrolments = Enrolments::begin(self, HOST.to_owned());
            if files.profile.id == self.agent_id {
                let row = HostRow {
                    agent_id: self.agent_id,
                    signing_key: self.signer.public_key(),
                    registrar_key: self.registrar.public_key(),
                };
                rows::put(&mut enrolments.batch, rows::HOST, &row);
            }
            enrolments.import(files).map_err(|refused| match refused {
                Refused::Conflict(cause) => {
                    Error::file(&deployment.agent_file(&files.profile.name, "genesis.json"), cause)
                }
                Refused::Store(cause) => cause.into(),
            })?;
            enrolments.commit()?;
        }
        self.directory.edit().note_setup(floor::setup_digest(self))?;
        Ok(self.store.barrier().wait()?)
    }

    /// An endpoint for an agent that is not there would silently serve nobody.
    fn check_mounts(&self) -> Result<(), Error> {
        for (name, kind, file) in self.directory.programs.mounts() {
            let fault = match self
                .directory
                .view()
                .named(name)
                .map_err(|failure| Error::Refused(failure.explanation))?
            {
                Some(agent) if agent.kind_name.as_deref().unwrap_or_default() == kind => continue,
                Some(_) => format!(
                    "{name} has a kind that agents/{name}.host.toml does not name; name it there"
                ),
                None => {
                    format!("there is no agent {name}; make it with `agtp-host agent new {name}`")
                }
            };
            return Err(Error::file(file, fault));
        }
        Ok(())
    }

    async fn start_workers(&self, deployment: &Deployment) -> Result<(), Error> {
        let (config, root) = (&self.config, deployment.root());
        let root = std::path::absolute(root).map_err(|cause| Error::file(root, cause))?;
        // A bare name is looked up on PATH, and any other path from the deployment.
        let interpreter = config.python.interpreter.clone().unwrap_or("python3".into());
        let interpreter =
            if interpreter.components().count() > 1 { root.join(interpreter) } else { interpreter };
        let socket = config.gateway.socket.as_ref().map(|socket| deployment.root().join(socket));
        let python = Python {
            interpreter,
            root,
            workers_max: config.limits.python_workers.get(),
            identity: config.python.uid.zip(config.python.gid),
        };
        let started =
            self.directory.programs.workers.start(python, socket.as_deref(), &self.server_id).await;
        started.map_err(|StartError { file, fault }| {
            file.map_or_else(|| Error::Usage(fault.to_string()), |file| Error::file(&file, &fault))
        })
    }
}

/// With another key, the host would sign links that its own history does not verify with.
fn check_keys(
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
