//! What every request shares, and how it is put together from a deployment.

use std::sync::Arc;

use agtp_agent::Kind;
use agtp_model::{AgentId, Failure, GenesisTerms, PublicKey, ScopeSet, SecretKey};
use agtp_storage::{Batch, Options, Store};
use agtp_wire::signed::Signer;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{
    AgentFiles, Deployment, Error,
    deployment::Config,
    directory::Directory,
    error::internal,
    floor::{self, Builtins, ManifestCache},
    lifecycle::{self, Enrolment},
    pipeline::{Budget, Nonces, Throttle},
    registry::Registry,
    rows::{self, HostRow},
};

/// Lists and audit reads run off the arbiters, this many at a time.
const SLOW_READS_MAX: usize = 4;

pub(crate) struct Host {
    pub(crate) config: Config,
    pub(crate) server_id: String,
    /// The host's own agent, on whose chain goes all that the host answers itself.
    pub(crate) agent_id: AgentId,
    pub(crate) signer: Signer,
    pub(crate) registrar: SecretKey,
    pub(crate) store: Arc<Store>,
    pub(crate) directory: Directory,
    pub(crate) registry: Registry,
    pub(crate) builtins: Builtins,
    pub(crate) manifest: ManifestCache,
    pub(crate) nonces: Nonces,
    pub(crate) throttle: Throttle,
    pub(crate) budget: Budget,
    slow_reads: Arc<Semaphore>,
}

impl Host {
    /// Checks the whole folder before it touches the store. Call it inside an actix system.
    pub(crate) fn open(deployment: &Deployment, kinds: Vec<Arc<Kind>>) -> Result<Arc<Self>, Error> {
        let config = deployment.config()?;
        let (signing_key, registrar) = (deployment.signing_key()?, deployment.registrar_key()?);
        let agents = read_agents(deployment, &kinds)?;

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
            directory: Directory::open(Arc::clone(&store), kinds, config.trust.issuers.clone())?,
            registry: Registry::start(&config.limits),
            builtins: Builtins::new(),
            manifest: ManifestCache::default(),
            nonces: Nonces::recover(&store, &config.limits)?,
            throttle: Throttle::new(&config.limits),
            budget: Budget::new(&config.limits),
            slow_reads: Arc::new(Semaphore::new(SLOW_READS_MAX)),
            store,
            config,
        });
        host.import(deployment, newborn, &agents)?;
        Ok(host)
    }

    /// Whether this certificate key is that of a registrar which the host knows.
    pub(crate) fn knows_registrar(&self, key: &PublicKey) -> bool {
        *key == self.registrar.public_key() || self.directory.trusts(key)
    }

    /// Runs work that reads much of the store where it holds up no agent.
    pub(crate) async fn read_slowly<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let _place = self.slow_reads.acquire().await.map_err(internal)?;
        let host = Arc::clone(self);
        tokio::task::spawn_blocking(move || read(&host)).await.map_err(internal)?
    }

    fn import(
        &self,
        deployment: &Deployment,
        own: Option<AgentFiles>,
        agents: &[AgentFiles],
    ) -> Result<(), Error> {
        if let Some(own) = own {
            let row = HostRow {
                agent_id: self.agent_id,
                signing_key: self.signer.public_key(),
                registrar_key: self.registrar.public_key(),
            };
            let mut batch = Batch::default();
            rows::put(&mut batch, rows::HOST, &row);
            lifecycle::enrol(self, &own, "host".to_owned(), batch)?;
        }
        for files in agents {
            if let Enrolment::Conflict(cause) =
                lifecycle::enrol(self, files, "host".to_owned(), Batch::default())?
            {
                return Err(Error::file(
                    &deployment.agent_file(&files.profile.name, "genesis.json"),
                    cause,
                ));
            }
        }
        self.directory.edit().note_setup(floor::setup_digest(self))?;
        Ok(self.store.commit(Batch::default())?.wait()?)
    }
}

fn read_agents(deployment: &Deployment, kinds: &[Arc<Kind>]) -> Result<Vec<AgentFiles>, Error> {
    let read = |name| {
        let files = deployment.agent(name)?;
        let blamed = if files.kind.is_some() { "host.toml" } else { "genesis.json" };
        files
            .check(kinds)
            .map_err(|cause| Error::file(&deployment.agent_file(name, blamed), cause))?;
        Ok(files)
    };
    deployment.agent_names()?.iter().map(read).collect()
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
    let terms =
        GenesisTerms::new("host".parse().expect("a valid name"), owner, ScopeSet::default());
    let stated = json!({"description": "Answers for the host itself.", "agent_public_key": key});
    AgentFiles::issue(&terms, stated, None, registrar)
        .map_err(|cause| Error::Usage(format!("[server] operator: {cause}")))
}
