//! The directory of a deployment whose host is not running.

use std::{collections::BTreeMap, sync::Arc};

use agtp_agent::{Library, hosting::Clock};
use agtp_core::{
    directory::{Agent, AgentSummary, DirectoryChanges},
    error::Error,
    files::Deployment,
    rows::{AGENTS, AgentRow, NAMES, Rows, Standing, StoredRows, TENANTS},
    setup::Setup,
};
use agtp_features::{
    discovery::{describe_endpoints, operators_summary},
    lifecycle,
    lifecycle::{Import, LOST_CHANGES, Newcomers},
    reminders,
    reminders::ReminderSummary,
};
use agtp_model::{AgentId, AgentName};
use agtp_storage::{Batch, Options, Store};
use serde_json::Value;

/// A deployment's agents, as its host will have them at its next start. It locks the store, so it
/// cannot be opened while a host is running. Ask that host instead.
pub struct AtRest {
    deployment: Deployment,
    library: Library,
    /// `None` before the first start.
    store: Option<Arc<Store>>,
}

impl AtRest {
    /// Opens the store, if there is one.
    pub fn open(deployment: &Deployment, library: &Library) -> Result<Self, Error> {
        let store = Store::exists(&deployment.data())
            .then(|| Store::open(&deployment.data(), Options::default()));
        Ok(Self {
            deployment: deployment.clone(),
            library: library.clone(),
            store: store.transpose()?.map(Arc::new),
        })
    }

    /// Refuses a name that the deployment's registrar could not give to a new agent.
    pub fn check_name_is_free(&self, name: &AgentName) -> Result<(), Error> {
        let registrar = self.deployment.registrar_key()?.public_key();
        let (Some(rows), Some(holder)) = (self.rows(), self.stored(name)?) else { return Ok(()) };
        match self
            .newcomers(StoredRows::Open(&rows))?
            .yields_name(&holder, registrar, None, None)?
        {
            true => Ok(()),
            false => Err(Error::Refused(lifecycle::name_is_taken(name))),
        }
    }

    /// All agents, by name.
    pub fn agents(&self) -> Result<Vec<AgentSummary>, Error> {
        let mut summaries = BTreeMap::new();
        if let Some(rows) = self.rows() {
            let setup = self.setup()?;
            for id in rows.values(NAMES.all()) {
                let agent = Agent::new(rows.require(&AGENTS.key(id?))?, &setup);
                summaries.insert(agent.profile.name.clone(), self.summary(&agent)?);
            }
        }
        for agent in self.in_files()? {
            summaries.insert(agent.profile.name.clone(), self.summary(&agent)?);
        }
        Ok(summaries.into_values().collect())
    }

    /// An agent's endpoints, as DESCRIBE lists them. Only a running host loads a tenant's.
    pub fn endpoints(&self, agent: &AgentSummary) -> Result<Vec<Value>, Error> {
        let programs = self.setup()?.programs;
        let kind = programs
            .of(agent.name.as_str(), agent.kind.as_deref())
            .filter(|_| agent.tenant.is_none());
        Ok(kind.iter().flat_map(|kind| describe_endpoints(agent.name.as_str(), kind)).collect())
    }

    /// An agent's reminders.
    pub fn reminders(&self, agent: AgentId) -> Result<Vec<ReminderSummary>, Error> {
        Ok(self.rows().map_or(Ok(Vec::new()), |rows| reminders::summaries(&rows, agent))?)
    }

    /// Lets a parked agent run again, and returns whether it was parked.
    pub fn restart(&self, agent: &AgentName) -> Result<bool, Error> {
        let parked = self.stored(agent)?.filter(|row| row.standing.is_parked);
        let Some((store, mut row)) = self.store.as_ref().zip(parked) else { return Ok(false) };
        let rows = Rows::of(store);
        let mut batch = Batch::default();
        row.standing.is_parked = false;
        reminders::resume_at_rest(&rows, row.profile.id, &mut batch)?;
        DirectoryChanges { agents: vec![row], ..DirectoryChanges::default() }.stage(
            &rows,
            Clock::default().now(),
            &mut batch,
        )?;
        store.commit(batch)?.wait()?;
        Ok(true)
    }

    fn setup(&self) -> Result<Setup, Error> {
        Setup::look(&self.deployment, &self.library, agtp_features::builtins())
    }

    fn newcomers<'a>(&self, stored: StoredRows<'a>) -> Result<Newcomers<'a>, Error> {
        Ok(Newcomers::new(stored, self.deployment.config()?.limits, Clock::default().now()))
    }

    fn rows(&self) -> Option<Rows> {
        self.store.as_ref().map(Rows::of)
    }

    fn stored(&self, name: &AgentName) -> Result<Option<AgentRow>, Error> {
        let Some(rows) = self.rows() else { return Ok(None) };
        Ok(StoredRows::Open(&rows).agent_named(name)?)
    }

    fn in_files(&self) -> Result<Vec<Agent>, Error> {
        let setup = self.setup()?;
        let rows = self.rows();
        let mut newcomers =
            self.newcomers(rows.as_ref().map_or(StoredRows::None, StoredRows::Open))?;
        let merge = |name: &AgentName| {
            let files = self.deployment.agent(name)?;
            let first = Standing {
                status: files.document.status(),
                ..Standing::new(files.profile.issued_at)
            };
            let row = match newcomers.check_import(&files) {
                Ok(Import::Known(stored)) => files.update(&stored),
                _ => files.to_row(first, None),
            };
            Ok(Agent::new(row, &setup))
        };
        let is_hosted =
            |name: &&AgentName| self.deployment.agent_file(name, "genesis.json").exists();
        self.deployment.agent_names()?.iter().filter(is_hosted).map(merge).collect()
    }

    fn summary(&self, agent: &Agent) -> Result<AgentSummary, Error> {
        let Some(rows) = self.rows() else { return Ok(agent.operators_summary(0, 0, false)) };
        let mut summary = operators_summary(&rows, agent, false)?;
        let tenant = agent.tenant_id.map(|id| rows.get(&TENANTS.key(id))).transpose()?;
        summary.tenant = tenant.flatten().map(|tenant| tenant.name);
        let lost = rows.get(&LOST_CHANGES.key(agent.id()))?;
        summary.status = lost.and_then(|lost| lost.status()).unwrap_or(summary.status);
        Ok(summary)
    }
}
