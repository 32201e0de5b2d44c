//! Which agents exist and how they stand: rows in the store, behind a bounded cache.

mod at_rest;
mod index;
mod summary;

use std::sync::Arc;

use agtp_agent::{Kind, hosting::Binding};
use agtp_model::{AgentId, Failure, Invalid, Profile, PublicKey, Status, Timestamp, Trust};
use agtp_storage::{Batch, Error, Store};
use agtp_wire::log::InclusionProof;
pub use at_rest::AtRest;
pub(crate) use index::{Mark, unused_words};
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use quick_cache::sync::Cache;
use serde_json::Value;
pub use summary::AgentSummary;

use crate::{
    error::internal,
    governance::callers::{self, AllowedCaller},
    peers::Visit,
    reminders,
    rows::{self, AgentRow, Revision, Standing},
    setup::Setup,
};

const AGENTS_CACHED: usize = 16_384;

/// An agent as it stood when it was looked up.
pub(crate) struct Agent {
    pub(crate) profile: Profile,
    pub(crate) standing: Standing,
    pub(crate) trust: Trust,
    /// One that is in the store stays there when its issuer leaves `[trust] issuers`.
    has_trusted_issuer: bool,
    pub(crate) settings: Arc<Value>,
    pub(crate) callers: Option<Vec<AllowedCaller>>,
    pub(crate) sponsor: Option<AgentId>,
    pub(crate) kind_name: Option<String>,
    /// What it serves. `None` also if this program lacks the kind that it names.
    pub(crate) kind: Option<Arc<Kind>>,
    /// Present if another host has it.
    pub(crate) visit: Option<Visit>,
}

impl Agent {
    fn new(row: AgentRow, setup: &Setup) -> Self {
        let callers = callers::listed_for(&row, &setup.config);
        let AgentRow { profile, kind: kind_name, settings, sponsor, standing, .. } = row;
        let kind = setup.programs.of(profile.name.as_str(), kind_name.as_deref());
        let trust = profile.trust.resolve(setup.vouches_for(&profile));
        Self {
            has_trusted_issuer: setup.trusts(&profile.issuer),
            profile,
            standing,
            trust,
            settings: Arc::new(settings.into()),
            callers,
            sponsor,
            kind_name,
            kind,
            visit: None,
        }
    }

    /// Its issuer is trusted, or it would not be here.
    pub(crate) fn visitor(profile: Profile, status: Status, visit: Visit) -> Self {
        let standing = Standing { status, ..Standing::new(Timestamp::now()) };
        let trust = profile.trust.resolve(check_anchor(&profile).is_ok());
        Self {
            profile,
            standing,
            trust,
            has_trusted_issuer: true,
            settings: Arc::default(),
            callers: None,
            sponsor: None,
            kind_name: None,
            kind: None,
            visit: Some(visit),
        }
    }

    /// The endpoint to which its notifications are delivered.
    pub(crate) fn inbox_handler(&self) -> Option<&Binding> {
        Some(&self.kind.as_ref()?.router().find("NOTIFY", &[""; 0])?.to)
    }

    pub(crate) fn may_run(&self) -> Result<(), Failure> {
        if self.standing.is_parked {
            let explanation = "this agent crashed too often and is parked; its operator can clear that with `agtp-host agent restart`";
            return Err(Failure::new(503, "agent-parked", explanation));
        }
        Ok(())
    }

    /// Whether it is granted an operator's power here, whatever one request claims.
    pub(crate) fn is_operator(&self) -> bool {
        let grant = &self.profile.grant;
        self.visit
            .as_ref()
            .map_or(grant.holds_inspect_all(), |visit| visit.reach(grant).holds_inspect_all())
    }

    pub(crate) fn id(&self) -> AgentId {
        self.profile.id
    }

    pub(crate) fn may_serve(&self) -> Result<(), Failure> {
        self.in_service(503, 410).map_err(|failure| failure.with("agent_id", self.id()))
    }

    pub(crate) fn may_call(&self) -> Result<(), Failure> {
        self.in_service(401, 401)?;
        if !self.has_trusted_issuer {
            let Profile { name, issuer, .. } = &self.profile;
            let explanation = format!(
                "this host does not trust the issuer of {name}; its operator can add \"{issuer}\" to [trust] issuers"
            );
            return Err(Failure::new(401, "issuer-not-trusted", explanation));
        }
        Ok(())
    }

    fn in_service(&self, if_suspended: u16, if_retired: u16) -> Result<(), Failure> {
        let (name, Standing { status, since, .. }) = (&self.profile.name, &self.standing);
        let failure = match status {
            Status::Active | Status::Deprecated => return Ok(()),
            Status::Suspended => Failure::new(
                if_suspended,
                "agent-suspended",
                format!("{name} is suspended; its registrar can REINSTATE it"),
            ),
            Status::Retired => Failure::new(
                if_retired,
                "agent-retired",
                format!("{name} is retired for good; use another agent"),
            )
            .with("revoked_at", since),
        };
        Err(failure.with("lifecycle_state", status.label()))
    }
}

pub(crate) struct Directory {
    store: Arc<Store>,
    /// Replaced only while the gate is held for writing.
    setup: RwLock<Arc<Setup>>,
    /// Seals hold this for reading and changes hold it for writing, so no turn is sealed on a
    /// standing that an earlier entry of the log has ended.
    gate: RwLock<Revision>,
    agents: Cache<AgentId, Arc<Agent>>,
    names: Cache<String, AgentId>,
}

impl Directory {
    pub(crate) fn open(store: Arc<Store>, setup: Arc<Setup>) -> Result<Self, Error> {
        let gate = RwLock::new(rows::get(&store, rows::REVISION)?.unwrap_or_default());
        Ok(Self {
            store,
            setup: RwLock::new(setup),
            gate,
            agents: Cache::new(AGENTS_CACHED),
            names: Cache::new(AGENTS_CACHED),
        })
    }

    /// No agent changes while the view lives. Never take a second one meanwhile.
    pub(crate) fn view(&self) -> View<'_> {
        View { directory: self, revision: self.gate.read() }
    }

    pub(crate) fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.setup.read())
    }

    pub(crate) fn edit(&self) -> Edit<'_> {
        Edit { directory: self, revision: self.gate.write() }
    }

    /// Agents in the order of their names, from `first` on. It wakes and caches nobody.
    pub(crate) fn list(&self, first: &str) -> impl Iterator<Item = Result<Agent, Error>> + use<'_> {
        let key = rows::name(first);
        let later = self.store.scan(rows::NAMES, Some(&key)).map(|pair| pair.map(|(_, id)| id));
        let ids = self.store.get(&key).transpose().into_iter().chain(later);
        ids.map(|id| self.uncached(rows::decode(&id?)?))
    }

    /// An agent that must exist, for a list that should not fill the cache.
    pub(crate) fn uncached(&self, id: AgentId) -> Result<Agent, Error> {
        Ok(self.dress(rows::expect(&self.store, &rows::agent(id))?))
    }

    /// Parks an agent or lets it run again, and returns whether that changed anything.
    pub(crate) fn set_parked(&self, id: AgentId, is_parked: bool) -> Result<bool, Error> {
        let edit = self.edit();
        let mut row: AgentRow = rows::expect(&self.store, &rows::agent(id))?;
        let changes = std::mem::replace(&mut row.standing.is_parked, is_parked) != is_parked;
        if changes {
            let mut batch = Batch::default();
            reminders::resume(&self.store, id, &mut batch)?;
            edit.commit(&[row], batch)?;
        }
        Ok(changes)
    }

    pub(crate) fn trusts(&self, issuer: &PublicKey) -> bool {
        self.setup.read().config.trust.issuers.contains(issuer)
    }

    fn dress(&self, row: AgentRow) -> Agent {
        Agent::new(row, &self.setup.read())
    }
}

pub(crate) struct View<'a> {
    directory: &'a Directory,
    revision: RwLockReadGuard<'a, Revision>,
}

impl View<'_> {
    pub(crate) fn revision(&self) -> Revision {
        *self.revision
    }

    pub(crate) fn agent(&self, id: AgentId) -> Result<Option<Arc<Agent>>, Failure> {
        let Directory { store, agents, .. } = self.directory;
        if let Some(agent) = agents.get(&id) {
            return Ok(Some(agent));
        }
        let row = rows::get(store, &rows::agent(id)).map_err(internal)?;
        Ok(row
            .map(|row| Arc::new(self.directory.dress(row)))
            .inspect(|agent| agents.insert(id, Arc::clone(agent))))
    }

    /// An agent of this host, or a visitor as it last stood.
    pub(crate) fn caller(&self, id: AgentId) -> Result<Option<Arc<Agent>>, Failure> {
        Ok(self.agent(id)?.or_else(|| self.directory.setup.read().peers.last_seen(id)))
    }

    /// The agent, or a 404.
    pub(crate) fn known(&self, id: AgentId) -> Result<Arc<Agent>, Failure> {
        self.agent(id)?.ok_or_else(not_found)
    }

    pub(crate) fn named(&self, name: &str) -> Result<Option<Arc<Agent>>, Failure> {
        let Directory { store, names, .. } = self.directory;
        let id = match names.get(name) {
            Some(id) => Some(id),
            None => rows::get(store, &rows::name(name))
                .map_err(internal)?
                .inspect(|id| names.insert(name.to_owned(), *id)),
        };
        id.map_or(Ok(None), |id| self.agent(id))
    }
}

pub(crate) struct Edit<'a> {
    directory: &'a Directory,
    revision: RwLockWriteGuard<'a, Revision>,
}

impl Edit<'_> {
    /// Commits changed agents together with `batch`, and raises the manifest's revision.
    pub(crate) fn commit(self, changed: &[AgentRow], batch: Batch) -> Result<(), Error> {
        self.commit_and(changed, batch, || ())
    }

    /// Like `commit`, and does something more before anything else can be sealed.
    pub(crate) fn commit_and(
        mut self,
        changed: &[AgentRow],
        batch: Batch,
        more: impl FnOnce(),
    ) -> Result<(), Error> {
        self.revise(*self.revision, changed, batch).map(|()| more())
    }

    /// Like `commit`, with a new setup. The revision rises only if the manifest changes, which
    /// the setup's digest tells.
    pub(crate) fn switch(
        mut self,
        changed: &[AgentRow],
        batch: Batch,
        (setup, digest): (Arc<Setup>, agtp_model::Digest),
    ) -> Result<(), Error> {
        if !changed.is_empty() || digest != self.revision.setup {
            self.revise(Revision { setup: digest, ..*self.revision }, changed, batch)?;
        }
        *self.directory.setup.write() = setup;
        self.directory.agents.clear();
        Ok(())
    }

    fn revise(
        &mut self,
        from: Revision,
        changed: &[AgentRow],
        mut batch: Batch,
    ) -> Result<(), Error> {
        index::update(&self.directory.store, changed, &mut batch)?;
        for row in changed {
            rows::put(&mut batch, &rows::agent(row.profile.id), row);
            self.directory.agents.remove(&row.profile.id);
            self.directory.names.remove(row.profile.name.as_str());
        }
        let next = Revision { number: from.number + 1, updated: Timestamp::now(), ..from };
        rows::put(&mut batch, rows::REVISION, &next);
        self.directory.store.commit(batch)?;
        *self.revision = next;
        Ok(())
    }
}

/// An agent that claims to be in a log must prove it. DNS anchors are left to their registrar.
pub(crate) fn check_anchor(profile: &Profile) -> Result<(), Invalid> {
    match profile.trust.is_log_anchored() {
        true => InclusionProof::check(profile.inclusion_proof.as_ref(), profile.id),
        false => Ok(()),
    }
}

pub(crate) fn not_found() -> Failure {
    Failure::new(
        404,
        "agent-not-found",
        "this host has no such agent; DISCOVER /agents lists those that it has",
    )
}
