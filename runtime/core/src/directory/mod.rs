//! Which agents exist, and their status: rows in the store, behind a bounded cache.

mod address;
mod agent;
mod index;
mod mail;
mod recipients;
mod remote_agents;
mod remote_documents;
mod summary;

use std::{collections::HashSet, sync::Arc};

use agtp_agent::Kind;
use agtp_model::{AgentId, Digest, Failure, Status, Timestamp};
use agtp_recipes::Recipe;
use agtp_storage::Batch;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use quick_cache::sync::Cache;

use self::remote_agents::RemoteAgents;
pub use self::{
    address::{AgentAddress, Location},
    agent::Agent,
    index::{Mark, unused_words},
    mail::{MailRoute, PeerRecipient},
    recipients::{MAILBOX_AGENT_BYTES, Recipient, Recipients, mailbox_of, mailbox_prefix},
    remote_agents::Found,
    summary::AgentSummary,
};
use crate::{
    error::StoreError,
    failures::agent_not_found,
    files::HOST,
    node::Node,
    rows::{AGENTS, AgentRow, NAMES, REVISION, Revision, Rows},
    setup::{RecipeTargets, Setup, tenants::Tenant},
};

const AGENTS_CACHED: usize = 16_384;

/// The agents of one store, with the setup that serves them.
pub struct Directory {
    node: Arc<Node>,
    rows: Rows,
    host_id: AgentId,
    /// Replaced only while the gate is held for writing.
    setup: RwLock<Arc<Setup>>,
    /// Every transaction holds this for reading, and an edit of the directory for writing. So no
    /// turn is sealed on a status that an earlier entry of the log has ended.
    gate: RwLock<Revision>,
    /// Notified at each edit.
    edited: tokio::sync::Notify,
    agents: Cache<AgentId, Arc<Agent>>,
    names: Cache<String, AgentId>,
    remote: RwLock<Arc<RemoteAgents>>,
}

/// A look at the directory during which no agent changes. A thread that has one must not take a
/// second or begin a transaction, since an edit that waits between the two would block both.
pub struct View<'a> {
    directory: &'a Directory,
    gate: Gate<'a>,
}

enum Gate<'a> {
    Shared(RwLockReadGuard<'a, Revision>),
    Exclusive(RwLockWriteGuard<'a, Revision>),
}

/// What an edit of the directory changes.
#[derive(Default)]
pub struct DirectoryChanges {
    /// The rows of new and changed agents.
    pub agents: Vec<AgentRow>,
    /// The setup that goes into service, with the hash of what the manifest takes from it.
    pub setup: Option<(Arc<Setup>, Digest)>,
    /// The tenants that go into service, or with `None` out of it. The editor writes their rows.
    pub tenants: Vec<(AgentId, Option<Arc<Tenant>>)>,
}

impl Directory {
    pub(crate) fn open(
        node: &Arc<Node>,
        rows: Rows,
        host_id: AgentId,
        setup: Arc<Setup>,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            node: Arc::clone(node),
            gate: RwLock::new(rows.get(&REVISION.key(()))?.unwrap_or_default()),
            edited: Default::default(),
            rows,
            host_id,
            setup: RwLock::new(setup),
            agents: Cache::new(AGENTS_CACHED),
            names: Cache::new(AGENTS_CACHED),
            remote: RwLock::default(),
        })
    }

    /// Waits until the manifest has another revision than this one.
    pub async fn revised(&self, known: u64) {
        loop {
            let edited = self.edited.notified();
            if self.gate.read().number != known {
                return;
            }
            edited.await;
        }
    }

    /// Keeps agents from changing until the view is dropped.
    pub fn view(&self) -> View<'_> {
        View { directory: self, gate: Gate::Shared(self.gate.read()) }
    }

    pub(crate) fn exclusive_view(&self) -> View<'_> {
        View { directory: self, gate: Gate::Exclusive(self.gate.write()) }
    }

    /// The setup that is in service.
    pub fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.setup.read())
    }

    /// The host's own agent, on whose chain goes all that the host answers itself.
    pub fn host_id(&self) -> AgentId {
        self.host_id
    }

    /// Agents in the order of their names, from `first` on. It wakes and caches nobody.
    pub(crate) fn list(
        &self,
        first: &str,
    ) -> impl Iterator<Item = Result<Agent, StoreError>> + use<'_> {
        let later = self.rows.values(NAMES.all().after(Some(first)));
        let ids = self.rows.get(&NAMES.key(first)).transpose().into_iter().chain(later);
        ids.map(|id| self.uncached(id?))
    }

    /// An agent that must exist, for a list that should not fill the cache.
    pub fn uncached(&self, id: AgentId) -> Result<Agent, StoreError> {
        self.to_agent(self.rows.require(&AGENTS.key(id))?)
    }

    /// What the agent with this name or id serves. The outer `None` means that there is no such agent.
    pub fn kind_of(&self, label: &str) -> Option<Option<Arc<Kind>>> {
        let view = self.view();
        let found = if label == HOST { view.agent(self.host_id) } else { view.labelled(label) };
        Some(found.ok()??.kind.clone())
    }

    /// What a recipe calls, with the agents as they are now. `None` if a step leads nowhere.
    pub fn recipe_targets(&self, setup: &Setup, recipe: &Recipe) -> Option<RecipeTargets> {
        RecipeTargets::new(setup, recipe, &|label| self.kind_of(label)).ok()
    }

    /// An agent is out of service for as long as its tenant is.
    fn to_agent(&self, row: AgentRow) -> Result<Agent, StoreError> {
        let mut agent = Agent::new(row, &self.setup.read());
        if let Some(tenant) = agent.tenant_id.filter(|_| agent.standing.status != Status::Retired) {
            let status = self.rows.require(&AGENTS.key(tenant))?.standing.status;
            if matches!(status, Status::Suspended | Status::Retired) {
                agent.standing.status = status;
                agent.shares_tenants_status = true;
            }
        }
        Ok(agent)
    }
}

impl View<'_> {
    /// The version of the manifest.
    pub fn revision(&self) -> Revision {
        match &self.gate {
            Gate::Shared(revision) => **revision,
            Gate::Exclusive(revision) => **revision,
        }
    }

    /// The setup that goes with these agents.
    pub fn setup(&self) -> Arc<Setup> {
        self.directory.setup()
    }

    /// The id of the host's own agent.
    pub fn host_id(&self) -> AgentId {
        self.directory.host_id
    }

    /// The host's own agent.
    pub fn host_agent(&self) -> Result<Arc<Agent>, Failure> {
        self.known(self.host_id())
    }

    /// An agent of this host.
    pub fn agent(&self, id: AgentId) -> Result<Option<Arc<Agent>>, Failure> {
        let Directory { rows, agents, .. } = self.directory;
        if let Some(agent) = agents.get(&id) {
            return Ok(Some(agent));
        }
        let agent =
            rows.get(&AGENTS.key(id))?.map(|row| self.directory.to_agent(row)).transpose()?;
        Ok(agent.map(Arc::new).inspect(|agent| agents.insert(id, Arc::clone(agent))))
    }

    /// An agent of this host, or a peer's agent as it was last seen.
    pub fn caller(&self, id: AgentId) -> Result<Option<Arc<Agent>>, Failure> {
        Ok(self.agent(id)?.or_else(|| self.directory.remote.read().last_seen(id)))
    }

    /// An agent of this host, or a 404.
    pub fn known(&self, id: AgentId) -> Result<Arc<Agent>, Failure> {
        self.agent(id)?.ok_or_else(agent_not_found)
    }

    /// The agent that has this name.
    pub fn named(&self, name: &str) -> Result<Option<Arc<Agent>>, Failure> {
        let Directory { rows, names, .. } = self.directory;
        let id = match names.get(name) {
            Some(id) => Some(id),
            None => rows.get(&NAMES.key(name))?.inspect(|id| names.insert(name.to_owned(), *id)),
        };
        id.map_or(Ok(None), |id| self.agent(id))
    }

    /// The agent that has this id, or else this name.
    pub fn labelled(&self, label: &str) -> Result<Option<Arc<Agent>>, Failure> {
        AgentId::from_hex(label).map_or_else(|| self.named(label), |id| self.agent(id))
    }

    /// Makes committed changes visible. The view must be exclusive.
    pub(crate) fn publish(&mut self, changes: DirectoryChanges, revision: Revision) {
        let Directory { agents, names, setup, remote, .. } = self.directory;
        for AgentRow { profile, .. } in &changes.agents {
            agents.remove(&profile.id);
            names.remove(profile.name.as_str());
        }
        let own_agents = changes.agents.iter().filter(|row| row.tenant == Some(row.profile.id));
        let mut tenants = HashSet::<AgentId>::from_iter(own_agents.map(|row| row.profile.id));
        for (id, tenant) in changes.tenants {
            setup.read().tenants.set(id, tenant);
            tenants.insert(id);
        }
        if !tenants.is_empty() {
            agents.retain(|_, agent| agent.tenant_id.is_none_or(|own| !tenants.contains(&own)));
        }
        if let Some((new, _)) = changes.setup {
            // What the peers said was checked against the old setup's trust.
            if !Arc::ptr_eq(&new, &setup.read()) {
                *remote.write() = Arc::default();
            }
            *setup.write() = new;
            agents.clear();
        }
        if let Gate::Exclusive(current) = &mut self.gate {
            **current = revision;
        }
        self.directory.edited.notify_waiters();
    }
}

impl DirectoryChanges {
    /// Adds the agents' rows and their index to a batch, and returns the manifest's revision after
    /// it. That rises only if the manifest changes.
    pub fn stage(
        &self,
        rows: &Rows,
        now: Timestamp,
        batch: &mut Batch,
    ) -> Result<Revision, StoreError> {
        let current = rows.get(&REVISION.key(()))?.unwrap_or_default();
        let setup = self.setup.as_ref().map_or(current.setup, |(_, digest)| *digest);
        if self.agents.is_empty() && self.tenants.is_empty() && setup == current.setup {
            return Ok(current);
        }
        index::update(rows, &self.agents, batch)?;
        self.agents.iter().for_each(|row| AGENTS.key(row.profile.id).put_in(batch, row));
        let next = Revision { number: current.number + 1, updated: now, setup };
        REVISION.key(()).put_in(batch, &next);
        Ok(next)
    }
}
