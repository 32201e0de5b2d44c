//! Runs a host as one node of a cluster.

use std::{fs, sync::Arc, time::Duration};

use actix::System;
use agtp_cluster::{About, Member, Standing};
use agtp_core::{
    error::Error,
    files::{ClusterSection, Config, Findings, web_url},
    node::{Disk, Node},
    rows::{Rows, StoredRows},
};
use agtp_storage::Store;
use tokio::sync::watch;

use super::{Listening, Server};
use crate::{
    cluster::{self, Front, refused},
    deployment::{Candidate, check_keys},
    net::{ConnectionTable, Door},
};

/// Long enough for any other node to claim the lead first.
const PAUSE_AFTER_TERM: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(5);
const PAUSE_WHILE_DISK_IS_LOW: Duration = Duration::from_secs(2);
const LOOK_AT_DISK_EVERY: Duration = Duration::from_millis(500);

/// What a host is given while its node leads.
pub(super) struct Term<'a> {
    pub(super) store: Arc<Store>,
    pub(super) front: &'a Front,
    pub(super) standing: watch::Receiver<Standing>,
}

impl Server {
    pub(super) fn run_as_node(
        &self,
        config: &Config,
        section: &ClusterSection,
        ready: impl FnOnce(Listening),
    ) -> Result<(), Error> {
        let deployment = &self.deployment;
        // Faulty files must show now, and not only at a takeover.
        let mut findings = Findings::default();
        let tls = Candidate::read(deployment, &self.library, None, &mut findings)
            .setup
            .tls
            .as_ref()
            .map(|tls| tls.web.clone());
        findings.settle()?;
        let cluster = cluster::open(deployment, section)?;
        let mut front = Front::bind(&self.doors(config), config.limits)?;
        let listening = listening_at(&front, config);
        let address = section
            .advertise(listening.address)
            .map_err(|cause| cluster::setting_fault(deployment, cause))?;
        if front.address(Door::Http).is_some_and(|http| http.ip().is_loopback())
            && !listening.address.ip().is_loopback()
        {
            let cause = "would pass the gateway's plain HTTP on between machines; give [http] listen an address other than loopback, which has TLS";
            return Err(cluster::setting_fault(deployment, cause));
        }
        let folder = deployment.clone();
        let files = Box::new(move || folder.setup_parts().digest().to_string());
        let about = About { address, version: env!("CARGO_PKG_VERSION"), files };
        let mut member = Member::join(&cluster, about, cluster::store_folder(deployment, config))
            .map_err(refused)?;
        self.adopt_keys(&member)?;
        if let Some(store) = member.store() {
            check_keys(deployment, StoredRows::Open(&Rows::of(store)))?;
        }
        front.open(cluster.key(), member.standing(), tls);
        self.write_addresses(&front)?;
        ready(listening);

        let mut last_fault = None;
        while !front.stopping().initialized() {
            if !Disk::has_room_to_start(&deployment.data(), config.storage.free_bytes_min) {
                member.hold_back(PAUSE_WHILE_DISK_IS_LOW);
            }
            let is_leader = member.step().map_err(refused)?;
            // A key may be in the middle of being copied. The next step tries again.
            let fault = self.adopt_keys(&member).err().map(|cause| cause.to_string());
            if fault.is_some() && fault != last_fault {
                tracing::warn!(cause = fault, "this node's keys cannot be brought up to date");
            }
            last_fault = fault;
            let Some(store) = member.store().filter(|_| is_leader).cloned() else { continue };
            let standing = member.standing();
            tracing::info!(term = standing.borrow().term, "this node leads");
            let term = Term { store, front: &front, standing };
            let outcome = System::new().block_on(self.serve(Some(term), async |_, _| {
                member.begin_to_serve();
                std::future::pending().await
            }));
            match &outcome {
                Ok(()) => tracing::info!("this node has passed the lead on"),
                Err(cause) => {
                    tracing::error!(cause = ?cause.to_string(), "this node has stopped leading")
                }
            }
            let is_its_own_fault =
                outcome.is_err() && member.store().is_some_and(|store| store.is_open());
            member.step_down(if is_its_own_fault { PAUSE_AFTER_FAULT } else { PAUSE_AFTER_TERM });
        }
        let _ = fs::remove_file(deployment.address_file());
        drop(member);
        front.drain();
        Ok(())
    }

    /// Gives the folder the keys that the member's store names.
    fn adopt_keys(&self, member: &Member) -> Result<(), Error> {
        let shared = member.standing().borrow().rotated_keys.clone();
        let store = member.store().filter(|_| !shared.is_empty());
        store.map_or(Ok(()), |store| cluster::adopt_keys(&self.deployment, store, &shared))
    }

    fn write_addresses(&self, front: &Front) -> Result<(), Error> {
        let files = [
            (Door::Agtp, self.deployment.address_file()),
            (Door::Admin, self.deployment.admin_address_file()),
        ];
        for (door, file) in files {
            let _ = fs::remove_file(&file);
            front.address(door).map_or(Ok(()), |address| super::write_address(&file, address))?;
        }
        Ok(())
    }
}

impl Term<'_> {
    /// Ends when the leader is to pass on. Meanwhile it stages the keys that other nodes' commands share.
    pub(super) async fn until_asked_to_end(&self, node: &Node, connections: &ConnectionTable) {
        let mut standing = self.standing.clone();
        let watch = async {
            loop {
                let Standing { must_hand_over, rotated_keys, .. } =
                    standing.borrow_and_update().clone();
                if let Err(cause) = cluster::stage_shared_keys(node.deployment(), &rotated_keys) {
                    tracing::error!(%cause, "a rotated key cannot be staged");
                }
                if must_hand_over || standing.changed().await.is_err() {
                    return;
                }
            }
        };
        // The leader cannot tell which connections come through the follower that is stopping.
        let renew_connections = async {
            loop {
                self.front.farewell().await;
                connections.close_after_last_call();
            }
        };
        // A node that has taken the lead with a full disk keeps it, since no other had more room.
        let disk_fills = async {
            node.disk().wait_for_room().await;
            while !node.disk().is_low() {
                node.clock().sleep(LOOK_AT_DISK_EVERY).await;
            }
            tracing::warn!("this node passes the lead on, since its disk is nearly full");
        };
        tokio::select! {
            () = disk_fills => {}
            () = renew_connections => {}
            () = watch => {}
            _ = self.front.stopping().wait() => {}
        }
    }
}

fn listening_at(front: &Front, config: &Config) -> Listening {
    Listening {
        address: front.address(Door::Agtp).unwrap_or(config.listen()),
        admin: front.address(Door::Admin).map(web_url),
        http: front.address(Door::Http).map(web_url),
    }
}
