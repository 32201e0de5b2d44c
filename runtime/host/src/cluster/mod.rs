//! A host on several machines. Each node follows the journal, and passes its connections on to the leader.
//! When it leads, it runs a whole host for as long as its term lasts.

mod front;
mod keys;
mod preamble;
mod standby;

use agtp_cluster::{Cluster, ClusterKey, StoreFolder};
use agtp_core::{
    error::Error,
    files::{ClusterSection, Config, Deployment},
    shard::label_entry,
};
use agtp_storage::{Durability, Options};

pub(crate) use self::{
    front::Front,
    keys::{REGISTRAR, SIGNING, adopt_keys, purpose_of, stage_shared_keys},
    standby::cluster_metrics,
};

/// The cluster that a deployment's settings name. Nothing is connected yet.
pub(crate) fn open(deployment: &Deployment, section: &ClusterSection) -> Result<Cluster, Error> {
    let database = section.database().map_err(|cause| setting_fault(deployment, cause))?;
    let key = ClusterKey::new(deployment.cluster_key()?.seed());
    Cluster::new(&database, deployment.root(), section.name(), key, section.lease())
        .map_err(|cause| setting_fault(deployment, cause))
}

pub(crate) fn setting_fault(deployment: &Deployment, cause: impl std::fmt::Display) -> Error {
    Error::file(&deployment.config_file(), format!("[cluster] {cause}"))
}

/// The database has every commit before the store does, so a node need not sync its own.
pub(crate) fn store_folder(deployment: &Deployment, config: &Config) -> StoreFolder {
    let mut options = Options::default();
    options.durability = Durability::Process;
    options.entries_per_epoch = config.storage.epoch_entries.0.get().into();
    options.labeller = config.storage.search_index.then_some(label_entry);
    StoreFolder { path: deployment.data(), options }
}

pub(crate) fn refused(cause: agtp_cluster::Error) -> Error {
    Error::Refused(cause.to_string())
}
