//! Agents of other hosts: resolved by their Genesis, and believed only for a short time.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_agent::hosting::Clock;
use agtp_client::{Call, Error};
use agtp_model::{AgentId, AgentName, Failure, IdentityDocument, Invalid, Profile, Status};
use futures_util::{StreamExt, stream::FuturesUnordered};
use quick_cache::sync::Cache;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    Directory,
    agent::{Agent, RemoteHome},
};
use crate::{
    node::Node,
    setup::{LOOK_UP_TIME_MAX, PeerHost, Setup},
};

const REMEMBERED_MAX: usize = 16_384;
/// Anyone can make up an id, so only this many that are new are looked up at once.
const STRANGERS_AT_ONCE_MAX: usize = 32;
const MISS_REMEMBERED: Duration = Duration::from_secs(1);

pub(crate) struct RemoteAgents {
    /// Each with the moment until which it holds.
    seen: Cache<AgentId, (Found, Instant)>,
    /// The last word on each, which outlives its entry in `seen`.
    known: Cache<AgentId, Arc<Agent>>,
    strangers: Semaphore,
}

impl Default for RemoteAgents {
    fn default() -> Self {
        Self {
            seen: Cache::new(REMEMBERED_MAX),
            known: Cache::new(REMEMBERED_MAX),
            strangers: Semaphore::new(STRANGERS_AT_ONCE_MAX),
        }
    }
}

/// What a search for an agent found, here or on a peer.
#[derive(Clone)]
pub enum Found {
    /// The agent.
    Agent(Arc<Agent>),
    /// No host has it.
    Nobody,
    /// A peer that may have it could not be asked.
    Unavailable,
}

impl Directory {
    /// An agent of this host, or else of a peer.
    pub async fn resolve(&self, id: AgentId) -> Result<Found, Failure> {
        let (local, setup, remote) = {
            let view = self.view();
            (view.agent(id)?, view.setup(), Arc::clone(&self.remote.read()))
        };
        Ok(match local {
            Some(agent) => Found::Agent(agent),
            None if setup.peers.is_empty() => Found::Nobody,
            None => Box::pin(remote.find(&self.node, &setup, id)).await,
        })
    }
}

impl RemoteAgents {
    /// An agent as it was when last asked for.
    pub(crate) fn last_seen(&self, id: AgentId) -> Option<Arc<Agent>> {
        self.known.get(&id)
    }

    async fn find(&self, node: &Node, setup: &Setup, id: AgentId) -> Found {
        let seen = &self.seen;
        let began = node.clock().instant();
        seen.remove_if(&id, |(_, until)| *until <= began);
        let ask = async {
            let found = self.ask(node.clock(), setup, id).await;
            Ok::<_, Infallible>(match &found {
                Found::Agent(agent) => {
                    self.known.insert(id, Arc::clone(agent));
                    (found, began + node.limits().peer_recheck_seconds.duration())
                }
                _ => (found, node.clock().instant() + MISS_REMEMBERED),
            })
        };
        let Ok((found, _)) = seen.get_or_insert_async(&id, ask).await;
        found
    }

    /// Only its own host speaks for an agent that has been seen before.
    async fn ask(&self, clock: &Clock, setup: &Setup, id: AgentId) -> Found {
        if let Some(home) =
            self.last_seen(id).and_then(|agent| setup.peers.named(&agent.home.as_ref()?.peer))
        {
            return home.look_up(clock, setup, id).await;
        }
        let Ok(_permit) = self.strangers.try_acquire() else { return Found::Unavailable };
        let mut answers: FuturesUnordered<_> =
            setup.peers.hosts.iter().map(|peer| peer.look_up(clock, setup, id)).collect();
        let mut otherwise = Found::Nobody;
        while let Some(found) = answers.next().await {
            match found {
                Found::Agent(_) => return found,
                Found::Unavailable => otherwise = found,
                Found::Nobody => {}
            }
        }
        otherwise
    }
}

impl PeerHost {
    async fn look_up(&self, clock: &Clock, setup: &Setup, id: AgentId) -> Found {
        let fetched = clock.timeout(LOOK_UP_TIME_MAX, self.fetch(clock, setup, id)).await;
        match fetched.unwrap_or(Err(Error::TimedOut(LOOK_UP_TIME_MAX))) {
            Ok(Some(agent)) => Found::Agent(Arc::new(agent)),
            Ok(None) => Found::Nobody,
            Err(Error::Refused(failure)) if failure.status == 404 => Found::Nobody,
            Err(cause) => {
                tracing::warn!(peer = self.name, cause = ?cause.to_string(), "a peer could not be asked about an agent");
                Found::Unavailable
            }
        }
    }

    async fn fetch(
        &self,
        clock: &Clock,
        setup: &Setup,
        id: AgentId,
    ) -> Result<Option<Agent>, Error> {
        #[derive(Deserialize)]
        struct Standing {
            agent_label: AgentName,
            status: Status,
        }

        let uri = format!("/agents/{id}").parse()?;
        let genesis = self.asker.genesis(&uri).await?;
        let is_its_own = self.declared.issuers.contains(&genesis.issuer());
        if !is_its_own && !setup.config.trust.issuers.contains(&genesis.issuer()) {
            tracing::warn!(peer = self.name, agent = %id, issuer = %genesis.issuer(), "an agent's issuer is not in its peer's issuers, or in [trust] issuers");
            return Ok(None);
        }
        let reply = self
            .asker
            .send(&Call::new("DISCOVER", uri.with_target(&format!("/agents/{id}/status"))?))
            .await?
            .success()?;
        let Standing { agent_label, status } =
            serde_json::from_value(reply.json()?).map_err(Invalid::new)?;
        let document = match status {
            Status::Active | Status::Deprecated => self.asker.identity(&uri).await?,
            Status::Suspended | Status::Retired => {
                IdentityDocument::verify(json!({"agent_id": id}))?
            }
        };
        let home = RemoteHome {
            peer: self.name.clone(),
            is_host_agent: reply.record().agent_id == id,
            has_peers_issuer: is_its_own,
            limit: self.declared.scope.clone(),
        };
        Ok(Some(Agent::remote(
            Profile::new(agent_label, &genesis, &document)?,
            status,
            home,
            clock.now(),
        )))
    }
}
