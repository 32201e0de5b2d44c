//! Puts a store into service: its shard, the features on that, and the pipeline over them.

use std::sync::Arc;

use agtp_agent::{Library, hosting::Clock};
use agtp_core::{
    error::Error,
    files::{AgentFiles, Config, Deployment, Findings, HOST},
    node::{Disk, Node},
    request::{Authorizer, Dispatcher},
    rows::{HOST_ROW, HostRow, Rows, StoredRows},
    shard::{Keyring, Shard, label_entry},
};
use agtp_features::Features;
use agtp_model::{EventType, Failure, GenesisTerms, PublicKey, ScopeSet, SecretKey, Timestamp};
use agtp_storage::{Options, Store};
use tokio::sync::Notify;

use super::upgrade::upgrade_rows;
use crate::{
    deployment::{Candidate, Running, check_keys},
    pipeline::Pipeline,
};

/// A shard with all that was built on it. Only the server and the test host have one, and they hand
/// each part to whoever needs it.
#[derive(Clone)]
pub(crate) struct ServedShard {
    pub(crate) node: Arc<Node>,
    pub(crate) shard: Arc<Shard>,
    pub(crate) features: Arc<Features>,
    pub(crate) pipeline: Arc<Pipeline>,
    /// Notified when an MCP server has a new list of tools.
    pub(super) tools_changed: Arc<Notify>,
}

impl ServedShard {
    /// Starts a node, and opens the deployment's store on it. It checks the folder's files before it
    /// touches the store. A cluster's leader has that open already. Call it inside an actix system.
    pub(crate) async fn open_first(
        deployment: &Deployment,
        library: &Library,
        clock: Clock,
        of_cluster: Option<Arc<Store>>,
    ) -> Result<Self, Error> {
        let mut findings = Findings::default();
        let candidate = Candidate::read(deployment, library, None, &mut findings);
        findings.settle()?;
        let store = match of_cluster {
            Some(store) => upgrade_rows(&store).map(|()| store)?,
            None => {
                let store = open_store(deployment, &candidate.setup.config)?;
                // A host that was killed may have left these files behind.
                let _ = std::fs::remove_file(deployment.address_file());
                let _ = std::fs::remove_file(deployment.admin_address_file());
                store
            }
        };
        agtp_sandbox::clear_temporary_files(deployment.root());
        let node = Node::start(deployment, &candidate.setup.config, clock)?;
        // A cluster's node tries again, and must not gather threads.
        Self::open(&node, store, &candidate).await.inspect_err(|_| drop(node.arbiters().stop()))
    }

    /// Builds a shard on a node, and puts the candidate into service. Timers and unfinished work
    /// wait for [`start`](Self::start).
    pub(super) async fn open(
        node: &Arc<Node>,
        store: Arc<Store>,
        candidate: &Candidate,
    ) -> Result<Self, Error> {
        let (keyring, own_files) = open_keyring(node, &store, &candidate.setup.config)?;
        let shard = Shard::open(node, store, keyring, Arc::clone(&candidate.setup))?;
        let dispatcher = Dispatcher::new(node, &shard);
        let features = Features::new(node, &shard, &dispatcher);
        let pipeline = Pipeline::new(node, &shard, &features, &dispatcher)?;
        let this = Self {
            node: Arc::clone(node),
            shard,
            features,
            pipeline,
            tools_changed: Arc::default(),
        };

        own_files.map_or(Ok(()), |files| this.enrol_own_agent(&files))?;
        this.features.hosting.load_tenants()?;
        let mut findings = Findings::default();
        this.try_out(candidate, Running::Nothing, &mut findings).await;
        findings.settle()?;
        this.features
            .lifecycle
            .finish_restore()
            .await
            .map_err(|failure| Error::Refused(failure.explanation))?;
        candidate.setup.open_socket(node.deployment(), node.server_id())?;
        this.install(candidate, EventType::Started)?;
        Ok(this)
    }

    /// Resumes unfinished work and starts the background tasks, which run until the shard is
    /// closed.
    pub(crate) async fn start(&self) -> Result<(), Error> {
        self.features.start().await?;
        self.shard.start_timers();
        #[cfg(feature = "mcp")]
        self.shard.spawn_here(self.clone().follow_tool_lists());
        Ok(())
    }

    /// Moves a movable clock. Waits until the reminders and notifications that then are due have had
    /// their turns, and the runs that it wakes have gone as far as they can.
    pub(crate) async fn advance(&self, time: std::time::Duration) {
        let clock = self.node.clock();
        let waiting = self.features.runs.waiting_runs();
        clock.advance(time);
        self.shard.timers_caught_up(clock.now()).await;
        self.features.caught_up(clock.now()).await;
        for id in waiting {
            self.features.runs.run_at_rest(&id).await;
        }
    }

    fn enrol_own_agent(&self, files: &AgentFiles) -> Result<(), Error> {
        let mut enrolments = self.features.lifecycle.enrol(Authorizer::Host);
        let row = HostRow {
            agent_id: self.shard.host_id(),
            signing_key: self.shard.keyring().signer.public_key(),
            registrar_key: self.node.registrar().public_key(),
            former_registrar_keys: self.node.deployment().former_registrars()?,
        };
        enrolments.edit.tx.put(&HOST_ROW.key(()), &row);
        enrolments
            .add(files, None)
            .map_err(|refused| Error::Refused(Failure::from(refused).explanation))?;
        Ok(enrolments.edit.commit()?)
    }
}

/// Opens the store, and brings the rows of an earlier release up to date.
pub(super) fn open_store(deployment: &Deployment, config: &Config) -> Result<Arc<Store>, Error> {
    // With no store, a node's folder would begin a second history under the cluster's key.
    let is_a_node = config.cluster.is_some() || !Store::exists(&deployment.data());
    if is_a_node && deployment.cluster_key().is_ok() {
        let cause = "this folder is a cluster's node, since it has keys/cluster.key; start it with `agtp-host serve` and [cluster] in its settings";
        return Err(Error::Refused(cause.to_owned()));
    }
    let mut options = Options::default();
    options.durability = config.storage.durability;
    options.entries_per_epoch = config.storage.epoch_entries.0.get().into();
    options.labeller = config.storage.search_index.then_some(label_entry);
    if !deployment.is_served() {
        Disk::make_room_to_open(&deployment.data(), config.storage.free_bytes_min);
    }
    let store = Arc::new(Store::open(&deployment.data(), options)?);
    if store.progress()?.is_some() {
        return Err(agtp_storage::Error::InACluster.into());
    }
    upgrade_rows(&store)?;
    Ok(store)
}

/// The store's keyring. For a new store, also the host's own agent, which is yet to be enrolled.
fn open_keyring(
    node: &Node,
    store: &Arc<Store>,
    config: &Config,
) -> Result<(Keyring, Option<AgentFiles>), Error> {
    let deployment = node.deployment();
    let rows = Rows::of(store);
    check_keys(deployment, StoredRows::Open(&rows))?;
    let stored = rows.get(&HOST_ROW.key(()))?;
    stored.iter().try_for_each(|row| deployment.finish_rotation(row.signing_key))?;
    let key = deployment.signing_key()?;
    if let Some(row) = stored {
        return Ok((Keyring::open(store, row.agent_id, &key)?, None));
    }
    let files = issue_own_agent(
        config,
        node.server_id(),
        key.public_key(),
        &node.registrar(),
        node.clock().now(),
    )?;
    Ok((Keyring::open(store, files.profile.id, &key)?, Some(files)))
}

fn issue_own_agent(
    config: &Config,
    server_id: &str,
    key: PublicKey,
    registrar: &SecretKey,
    now: Timestamp,
) -> Result<AgentFiles, Error> {
    let owner = config.server.operator.as_deref().unwrap_or(server_id);
    let mut terms =
        GenesisTerms::new(HOST.parse().expect("a valid name"), owner, ScopeSet::default());
    terms.public_key = Some(key);
    AgentFiles::issue(&terms, "Answers for the host itself.", None, registrar, now)
        .map_err(|cause| Error::Usage(cause.to_string()))
}
