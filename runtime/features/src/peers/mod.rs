//! Calls that handlers and recipes make to the agents of other hosts.
//!
//! The host has no agent's key, so it calls in that agent's name and proves itself. A peer believes it
//! only for the agents of its own registrar. The call has a record here too, which names the peer's.

mod exchange;

use std::sync::Arc;

use agtp_client::Client;
use agtp_core::{
    failures::internal,
    ids::new_id,
    node::Node,
    request::{Granted, Receipt, Reply, ZoneLimits},
    setup::PeerHost,
    shard::Shard,
};
use agtp_model::{AgentId, Failure, Reason, SideEffects, quote};
use agtp_wire::{HostPort, Uri};

use self::exchange::Exchange;
use crate::{delegation::find_target, runs::Runs};

const TICK: std::time::Duration = std::time::Duration::from_secs(1);

/// Sends calls to peers.
pub struct Peers {
    node: Arc<Node>,
    shard: Arc<Shard>,
    runs: Arc<Runs>,
}

impl Peers {
    pub(crate) fn new(node: &Arc<Node>, shard: &Arc<Shard>, runs: &Arc<Runs>) -> Arc<Self> {
        Arc::new(Self { node: Arc::clone(node), shard: Arc::clone(shard), runs: Arc::clone(runs) })
    }

    /// Makes a call whose caller and scope have been checked. A run's step is tried until the peer
    /// answers, and lasts as long as any run that it begins there.
    pub async fn call(
        &self,
        granted: &Granted<'_>,
        host: &HostPort,
        receipt: &mut Receipt,
    ) -> Result<Reply, Failure> {
        let (peer, client) = self.open(granted, host)?;
        // With a key of its own, any call can be sent again after a broken connection.
        let key = granted.incoming.source.internal().and_then(|call| call.key);
        let key = key.map_or_else(new_id, |key| key.id.to_string());
        let mut exchange = Exchange::new(self, granted, peer, client, key)?;

        // Nothing leaves the host before what led to it is on disk.
        self.shard.durable().await?;
        let clock = self.node.clock();
        let outcome = match granted.time_limit.deadline() {
            Some(deadline) => clock.timeout_at(deadline, exchange.run()).await,
            None => Some(exchange.run().await),
        };
        let outcome = outcome.unwrap_or_else(|| {
            Err(Failure::new(408, Reason::DeadlineExceeded, "the peer did not answer in time"))
        });
        let (receipts, effects) = exchange.finish();
        receipt.note_prior_actions(receipts);
        receipt.set_acts(effects != SideEffects::None);
        match outcome {
            Ok((status, body)) => Ok(Reply::result(body).status(status).with_side_effects(effects)),
            Err(mut failure) => {
                failure.side_effects = effects;
                Err(failure)
            }
        }
    }

    /// The peer at a host and its client, if this caller may call it.
    fn open(
        &self,
        granted: &Granted<'_>,
        host: &HostPort,
    ) -> Result<(Arc<PeerHost>, Arc<Client>), Failure> {
        let peer = granted.setup.peers.at(host).ok_or_else(|| {
            let host = quote(&host.to_string());
            let explanation = format!(
                "{host} is not a peer of this host; the operator can add it with `agtp-host peer add`, or to [reach] domains"
            );
            Failure::new(404, "peer-not-found", explanation)
        })?;
        self.check_caller(granted, &peer)?;
        let keyring = self.shard.keyring();
        let relays = peer.relays(keyring.signer.public_key(), &keyring.credentials);
        Ok((peer, relays.ok_or_else(|| internal("a peer's client cannot be made"))?.for_others))
    }

    /// The peer is told only of the caller, so nobody else may have a hand in the call.
    fn check_caller(&self, granted: &Granted<'_>, peer: &PeerHost) -> Result<(), Failure> {
        let source = granted.incoming.source;
        let is_own = granted.caller.agent.as_ref().is_some_and(|agent| agent.home.is_none());
        if !source.via().is_empty() || !is_own || granted.proven().is_err() {
            let explanation = "only a proven agent of this host can call a peer, and nobody on its behalf; call as the handler's own agent, or use DELEGATE";
            return Err(Failure::new(403, "peer-call-forbidden", explanation));
        }
        let director = source.directed_by().map(|id| self.shard.view().known(id)).transpose()?;
        let parties = granted.caller.agent.iter().chain(&director);
        let mut tenants = parties.filter_map(|agent| agent.tenant.as_ref());
        match tenants.find(|tenant| !peer.is_open_to(&tenant.row.name)) {
            None => Ok(()),
            Some(tenant) => {
                let (tenant, peer) = (&tenant.row.name, peer.section());
                let explanation = format!(
                    "the tenant {tenant} may not call this peer; the operator can add it to {peer} tenants"
                );
                Err(Failure::new(403, "peer-call-forbidden", explanation))
            }
        }
    }

    /// Refuses a target that the settings do not list, or that is outside the caller's zones.
    async fn check_target(
        &self,
        granted: &Granted<'_>,
        peer: &PeerHost,
        uri: &Uri,
    ) -> Result<(), Failure> {
        if !peer.is_listed() {
            return ZoneLimits::of(&self.shard.view(), granted)?.check_unlisted(&peer.name);
        }
        // Anyone may ask a host what it has.
        if uri.agent().is_none() && granted.line.verb == "DISCOVER" && uri.target() == "/" {
            return Ok(());
        }
        if uri.agent().is_none() && !peer.declares("host") {
            let explanation = format!(
                "this is a path of the peer's host, and an agent's begins with /agents/; if you mean the host, the operator can add \"host\" to [peers.{}] agents",
                peer.name
            );
            return Err(Failure::new(403, "peer-call-forbidden", explanation));
        }
        let label = uri.agent().unwrap_or("host");
        // An id may be listed by its name, which `find_target` learns.
        if !peer.declares(label) && label.parse::<AgentId>().is_err() {
            let explanation = format!(
                "{} may not be called; the operator can add it to [peers.{}] agents",
                quote(label),
                peer.name
            );
            return Err(Failure::new(403, "peer-call-forbidden", explanation));
        }
        // A host is in every zone.
        if uri.agent().is_none() {
            return Ok(());
        }
        let address = format!("agtp://{}/agents/{label}", peer.address());
        let target = find_target(&self.node, &self.shard, &address).await?;
        ZoneLimits::of(&self.shard.view(), granted)?.check(&target)
    }

    /// Ends when the run that makes this call is cancelled or has lasted too long. An undo never is.
    async fn stopped(&self, granted: &Granted<'_>) {
        let step = granted.incoming.source.step().filter(|step| !step.note.undo);
        while !step.is_some_and(|step| self.runs.is_stopped(&step.note.run_id).unwrap_or(false)) {
            self.node.clock().sleep(TICK).await;
        }
    }
}
