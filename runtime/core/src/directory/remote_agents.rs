//! Agents of other hosts: which host is asked about one, and for how long its answer is believed.

use std::{
    convert::Infallible,
    io::ErrorKind,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_agent::hosting::Clock;
use agtp_client::Error;
use agtp_model::{AgentId, Failure, Reason};
use agtp_wire::HostPort;
use futures_util::{StreamExt, stream::FuturesUnordered};
use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

use super::{Directory, agent::Agent, remote_documents::Lead};
use crate::{
    node::Node,
    setup::{LOOK_UP_TIME_MAX, PeerHost, Setup},
};

const REMEMBERED_MAX: usize = 16_384;
/// Anyone can make up an id, so only this many that are new are looked up at once.
const NEW_AT_ONCE_MAX: usize = 32;
const MISS_REMEMBERED: Duration = Duration::from_secs(1);
const REGISTRY_ANSWER_REMEMBERED: Duration = Duration::from_secs(60);

pub(crate) struct RemoteAgents {
    /// Each with the moment until which it holds. A miss at one host says nothing of another.
    seen: Cache<(AgentId, Search), (Found, Instant)>,
    /// The last word on each, which outlives its entry in `seen`.
    known: Cache<AgentId, Arc<Agent>>,
    in_registries: Cache<AgentId, (HostPort, Instant)>,
    /// These are apart, so that slow strangers cannot keep out the agents of listed peers.
    new_at_peers: Semaphore,
    new_strangers: Semaphore,
}

impl Default for RemoteAgents {
    fn default() -> Self {
        Self {
            seen: Cache::new(REMEMBERED_MAX),
            known: Cache::new(REMEMBERED_MAX),
            in_registries: Cache::new(REMEMBERED_MAX),
            new_at_peers: Semaphore::new(NEW_AT_ONCE_MAX),
            new_strangers: Semaphore::new(NEW_AT_ONCE_MAX),
        }
    }
}

/// Where an agent is looked for.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Search {
    /// At the host that had it last, or else at the listed peers.
    Known,
    /// After those, as a stranger: at this host, or with `None` by the registries.
    Stranger(Option<HostPort>),
}

/// What a search for an agent found, here or on a peer.
#[derive(Clone)]
pub enum Found {
    /// The agent.
    Agent(Arc<Agent>),
    /// No host has it.
    Nobody,
    /// A host that may have it could not be asked.
    Unavailable,
}

impl Directory {
    /// An agent of this host, or else of a listed peer.
    pub async fn resolve(&self, id: AgentId) -> Result<Found, Failure> {
        self.search(id, Search::Known).await
    }

    /// The same, or else a stranger if those are let in. `home` is the host that it says it is from.
    pub async fn resolve_caller(
        &self,
        id: AgentId,
        home: Option<HostPort>,
    ) -> Result<Found, Failure> {
        self.search(id, Search::Stranger(home)).await
    }

    /// The other host that has an agent: a listed peer, or the one that a registry names.
    pub async fn host_of(&self, id: AgentId) -> Result<Option<HostPort>, Failure> {
        let setup = self.setup();
        let at_peers = self.resolve(id).await?;
        if let Found::Agent(agent) = &at_peers {
            let Some(home) = &agent.home else { return Ok(None) };
            let listed = || Some(setup.peers.named(&home.peer)?.address().clone());
            return Ok(home.of_stranger.as_ref().map(|it| it.host.clone()).or_else(listed));
        }
        let remote = Arc::clone(&self.remote.read());
        match (remote.ask_registries(self.node.clock(), &setup, id).await, at_peers) {
            (Ok(Some(host)), _) => Ok(Some(host)),
            (Ok(None), Found::Nobody) => Ok(None),
            _ => {
                let explanation = "a peer or a registry that may know this id could not be asked; try again shortly";
                Err(Failure::new(503, Reason::PeerUnreachable, explanation).retry_after(5))
            }
        }
    }

    async fn search(&self, id: AgentId, search: Search) -> Result<Found, Failure> {
        let (local, setup, remote) = {
            let view = self.view();
            (view.agent(id)?, view.setup(), Arc::clone(&self.remote.read()))
        };
        let may_be_new = setup.config.trust.strangers && remote.last_seen(id).is_none();
        let search = if may_be_new { search } else { Search::Known };
        Ok(match local {
            Some(agent) => Found::Agent(agent),
            None if !setup.peers.may_have_callers() => Found::Nobody,
            None => Box::pin(remote.find(&self.node, &setup, id, search)).await,
        })
    }
}

impl RemoteAgents {
    /// An agent as it was when last asked for.
    pub(crate) fn last_seen(&self, id: AgentId) -> Option<Arc<Agent>> {
        self.known.get(&id)
    }

    async fn find(&self, node: &Node, setup: &Setup, id: AgentId, search: Search) -> Found {
        let seen = &self.seen;
        let began = node.clock().instant();
        let key = (id, search);
        seen.remove_if(&key, |(_, until)| *until <= began);
        let ask = async {
            let found = self.ask(node.clock(), setup, id, &key.1).await;
            let Found::Agent(agent) = &found else {
                return Ok::<_, Infallible>((found, node.clock().instant() + MISS_REMEMBERED));
            };
            self.known.insert(id, Arc::clone(agent));
            let answer = (found, began + node.limits().peer_recheck_seconds.duration());
            if key.1 != Search::Known {
                seen.insert((id, Search::Known), answer.clone());
            }
            Ok(answer)
        };
        let Ok((found, _)) = seen.get_or_insert_async(&key, ask).await;
        found
    }

    async fn ask(&self, clock: &Clock, setup: &Setup, id: AgentId, search: &Search) -> Found {
        // Only its own host speaks for an agent that has been seen before.
        if let Some(home) = self.last_seen(id).as_ref().and_then(|agent| agent.home.as_ref()) {
            let (host, lead) = match &home.of_stranger {
                Some(own) => (setup.peers.home_of_stranger(&own.host), Lead::Proven),
                None => (setup.peers.named(&home.peer).cloned(), Lead::Listed),
            };
            let Some(host) = host else { return Found::Nobody };
            return host.look_up(clock, setup, id, lead).await;
        }
        match (self.ask_peers(clock, setup, id).await, search) {
            (found @ Found::Agent(_), _) | (found, Search::Known) => found,
            // It must not become a stranger only because its peer is away.
            (Found::Unavailable, Search::Stranger(Some(home)))
                if setup.peers.listed_at(home).is_some() =>
            {
                Found::Unavailable
            }
            (at_peers, Search::Stranger(home)) => {
                match self.ask_about_stranger(clock, setup, id, home.as_ref()).await {
                    Found::Nobody => at_peers,
                    found => found,
                }
            }
        }
    }

    async fn ask_peers(&self, clock: &Clock, setup: &Setup, id: AgentId) -> Found {
        let Ok(_permit) = self.new_at_peers.try_acquire() else { return Found::Unavailable };
        let peers = setup.peers.listed.iter();
        let mut answers: FuturesUnordered<_> =
            peers.map(|peer| peer.look_up(clock, setup, id, Lead::Listed)).collect();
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

    async fn ask_about_stranger(
        &self,
        clock: &Clock,
        setup: &Setup,
        id: AgentId,
        named: Option<&HostPort>,
    ) -> Found {
        let Ok(_permit) = self.new_strangers.try_acquire() else { return Found::Unavailable };
        let home = match named {
            Some(home) => home.clone(),
            None => match self.ask_registries(clock, setup, id).await {
                Ok(Some(home)) => home,
                Ok(None) => return Found::Nobody,
                Err(_) => return Found::Unavailable,
            },
        };
        // What the operator has said of a listed peer is all that its agents get.
        let host = setup.peers.home_of_stranger(&home);
        match host.filter(|_| setup.peers.listed_at(&home).is_none()) {
            Some(host) => host.look_up(clock, setup, id, Lead::Named).await,
            None => Found::Nobody,
        }
    }

    async fn ask_registries(
        &self,
        clock: &Clock,
        setup: &Setup,
        id: AgentId,
    ) -> std::io::Result<Option<HostPort>> {
        let now = clock.instant();
        if let Some((host, _)) = self.in_registries.get(&id).filter(|(_, until)| now < *until) {
            return Ok(Some(host));
        }
        let found = setup.peers.ask_registries(id).await?;
        let until = now + REGISTRY_ANSWER_REMEMBERED;
        Ok(found.inspect(|host| self.in_registries.insert(id, (host.clone(), until))))
    }
}

impl PeerHost {
    async fn look_up(&self, clock: &Clock, setup: &Setup, id: AgentId, lead: Lead) -> Found {
        let fetch = self.fetch_agent(setup, id, lead, clock.now());
        let fetched = clock.timeout(LOOK_UP_TIME_MAX, fetch).await;
        match fetched.unwrap_or(Err(Error::TimedOut(LOOK_UP_TIME_MAX))) {
            Ok(Some(agent)) => Found::Agent(Arc::new(agent)),
            Ok(None) => Found::Nobody,
            Err(Error::Refused(failure)) if failure.status == 404 => Found::Nobody,
            Err(error) => {
                let cause = format!("{:.500}", error.to_string());
                tracing::warn!(
                    peer = self.name,
                    ?cause,
                    "a peer could not be asked about an agent"
                );
                // Trying again will not open a private network.
                match error {
                    Error::Unreachable(_, cause) if cause.kind() == ErrorKind::PermissionDenied => {
                        Found::Nobody
                    }
                    _ => Found::Unavailable,
                }
            }
        }
    }
}
