//! Moving a deployment into a cluster and out of it, and what commands ask of one.

use std::time::Duration;

use agtp_agent::hosting::Clock;
use agtp_cluster::{Cluster, Role, Status};
use agtp_core::{
    error::Error,
    files::{Deployment, TokenKind},
    rows::{Rows, StoredRows},
    setup::tenants::create_secrets_key,
};
use agtp_storage::{Durability, Store};

use super::preflight::check_keys;
use crate::cluster::{self, refused};

/// Beyond the time that the leader has to drain.
const HANDOVER_TIME_MAX: Duration = Duration::from_secs(30);
/// A node listens a moment before it first reports to the database.
const REPORT_TIME_MAX: Duration = Duration::from_secs(5);
const STATUS_PAUSE: Duration = Duration::from_millis(100);

/// Makes the cluster's tables, and moves the folder's store in, whole.
pub fn cluster_init(deployment: &Deployment) -> Result<(), Error> {
    let config = deployment.config()?;
    config.cluster.as_ref().ok_or_else(|| no_cluster(deployment))?;
    deployment.create_cluster_key()?;
    // The keys that are otherwise made when first needed, so that all copies of this folder have the same.
    create_secrets_key(deployment)?;
    for kind in [TokenKind::Console, TokenKind::Gateway] {
        deployment.issue_token(kind, None, Duration::ZERO)?;
    }
    let cluster = open(deployment)?;
    let mut folder = cluster::store_folder(deployment, &config);
    folder.options.durability = Durability::Synced;
    let store = std::sync::Arc::new(Store::open(&folder.path, folder.options)?);
    check_keys(deployment, StoredRows::Open(&Rows::of(&store)))?;
    cluster.create(&store).map_err(refused)
}

/// Who leads, and how far each node is.
pub fn cluster_status(deployment: &Deployment) -> Result<Status, Error> {
    open(deployment)?.status().map_err(refused)
}

/// Has the leader drain and pass on, and waits until another node serves.
pub fn cluster_handover(deployment: &Deployment) -> Result<Status, Error> {
    let cluster = open(deployment)?;
    let before = wait_for_leader_and_follower(&cluster)?;
    cluster.ask_for_handover(before.term).map_err(refused)?;
    let limits = deployment.config()?.limits;
    let give_up_at =
        Clock::default().instant() + limits.handler_seconds.duration() + HANDOVER_TIME_MAX;
    while Clock::default().instant() < give_up_at {
        std::thread::sleep(STATUS_PAUSE);
        let status = cluster.status().map_err(refused)?;
        if status.term > before.term + 1 {
            let cause = "the node that took over could not serve; see its log, and run `agtp-host check` there";
            return Err(Error::Refused(cause.to_owned()));
        } else if status.term > before.term && status.leader == before.leader {
            let cause =
                "the leader has taken the lead back, since no other node took it; see their logs";
            return Err(Error::Refused(cause.to_owned()));
        } else if status.term > before.term && status.leader.is_some() {
            return Ok(status);
        }
    }
    Err(Error::Refused("no node has taken over; see their logs".to_owned()))
}

fn wait_for_leader_and_follower(cluster: &Cluster) -> Result<Status, Error> {
    let give_up_at = Clock::default().instant() + REPORT_TIME_MAX;
    while Clock::default().instant() < give_up_at {
        let status = cluster.status().map_err(refused)?;
        if status.leader.is_some() && status.nodes.iter().any(|node| node.role == Role::Follower) {
            return Ok(status);
        }
        std::thread::sleep(STATUS_PAUSE);
    }
    Err(Error::Refused("a handover needs a leader and a follower; start another node".to_owned()))
}

/// Brings all that the cluster has into this folder's store, and drops its tables.
pub fn cluster_leave(deployment: &Deployment) -> Result<(), Error> {
    let mut folder = cluster::store_folder(deployment, &deployment.config()?);
    folder.options.durability = Durability::Synced;
    let adopt = |store: &_, keys: &_| {
        cluster::adopt_keys(deployment, store, keys).map_err(|cause| cause.to_string())
    };
    open(deployment)?.leave(&folder, adopt).map_err(refused)
}

/// In a cluster: offers the other nodes the keys that this folder has staged. Returns whether it is in one.
pub fn share_staged_keys(deployment: &Deployment) -> Result<bool, Error> {
    if deployment.config()?.cluster.is_none() {
        return Ok(false);
    }
    let cluster = open(deployment)?;
    let staged = [
        (cluster::SIGNING, deployment.staged_key()?),
        (cluster::REGISTRAR, deployment.staged_registrar()?),
    ];
    for (purpose, key) in staged {
        key.map_or(Ok(()), |key| cluster.share_key(purpose, key.to_pem().as_bytes()))
            .map_err(refused)?;
    }
    Ok(true)
}

/// Ends every token of a kind. In a cluster, it does so on every node.
pub fn revoke_tokens(deployment: &Deployment, kind: TokenKind) -> Result<(), Error> {
    // Faulty settings must not stand in the way of a revocation.
    let is_in_a_cluster =
        deployment.cluster_key().is_ok() && deployment.config()?.cluster.is_some();
    if !is_in_a_cluster {
        return deployment.revoke_tokens(kind);
    }
    let (cluster, secret) = (open(deployment)?, rand::random::<[u8; 32]>());
    // Its caller may be on an async thread, where the database cannot be waited for.
    let share = move || cluster.share_key(cluster::purpose_of(kind), &secret).map_err(refused);
    std::thread::spawn(share)
        .join()
        .map_err(|_| Error::Refused("the revocation was cut short; try again".to_owned()))??;
    deployment.put_token_secret(kind, &secret)
}

fn open(deployment: &Deployment) -> Result<Cluster, Error> {
    cluster::open(deployment, &deployment.config()?.cluster.ok_or_else(|| no_cluster(deployment))?)
}

fn no_cluster(deployment: &Deployment) -> Error {
    let fault = "it has no [cluster] table; add one with database = \"${AGTP_DATABASE}\"";
    Error::file(&deployment.config_file(), fault)
}
