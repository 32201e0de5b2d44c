//! The directory of a deployment whose host is not running.

use std::{collections::BTreeMap, sync::Arc};

use agtp_agent::Library;
use agtp_model::{AgentId, AgentName};
use agtp_storage::{Options, Store};
use serde_json::Value;

use super::{Agent, AgentSummary, Directory};
use crate::{
    Deployment, Error, ReminderSummary, reminders,
    rows::{self, AgentRow, LostChanges, Standing},
    setup::Setup,
};

/// A deployment's agents, as its host will have them at its next start. It holds the store, so
/// it cannot be had while a host is running: ask that host.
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
        let (newcomer, limits) = (
            (self.deployment.registrar_key()?.public_key(), None),
            self.deployment.config()?.limits,
        );
        match self
            .stored(name)?
            .filter(|holder| !holder.yields_name(newcomer, &limits, agtp_model::Timestamp::now()))
        {
            Some(_) => Err(Error::Refused(crate::lifecycle::name_is_taken(name))),
            None => Ok(()),
        }
    }

    /// All agents, by name.
    pub fn agents(&self) -> Result<Vec<AgentSummary>, Error> {
        let mut summaries = BTreeMap::new();
        if let Some(directory) = self.directory()? {
            for agent in directory.list("") {
                let agent = agent?;
                summaries.insert(agent.profile.name.clone(), self.summary(&agent)?);
            }
        }
        for agent in self.in_files()? {
            summaries.insert(agent.profile.name.clone(), self.summary(&agent)?);
        }
        Ok(summaries.into_values().collect())
    }

    /// An agent's endpoints, as DESCRIBE lists them.
    pub fn endpoints(&self, agent: &AgentSummary) -> Result<Vec<Value>, Error> {
        let programs = Setup::look(&self.deployment, &self.library)?.programs;
        let kind = programs.of(agent.name.as_str(), agent.kind.as_deref());
        Ok(kind
            .iter()
            .flat_map(|kind| crate::floor::describe_endpoints(agent.name.as_str(), kind))
            .collect())
    }

    /// An agent's reminders.
    pub fn reminders(&self, agent: AgentId) -> Result<Vec<ReminderSummary>, Error> {
        Ok(self.store.as_ref().map_or(Ok(Vec::new()), |store| reminders::list(store, agent))?)
    }

    /// Lets a parked agent run again, and returns whether it was parked.
    pub fn restart(&self, agent: &AgentName) -> Result<bool, Error> {
        let (Some(directory), Some(row)) = (self.directory()?, self.stored(agent)?) else {
            return Ok(false);
        };
        let was_parked = directory.set_parked(row.profile.id, false)?;
        directory.store.barrier().wait()?;
        Ok(was_parked)
    }

    fn directory(&self) -> Result<Option<Directory>, Error> {
        let Some(store) = &self.store else { return Ok(None) };
        let setup = Setup::look(&self.deployment, &self.library)?;
        Ok(Some(Directory::open(Arc::clone(store), Arc::new(setup))?))
    }

    fn stored(&self, name: &AgentName) -> Result<Option<AgentRow>, Error> {
        let Some(store) = &self.store else { return Ok(None) };
        Ok((&**store as &dyn rows::Stored).agent_named(name)?)
    }

    fn in_files(&self) -> Result<Vec<Agent>, Error> {
        let setup = Setup::look(&self.deployment, &self.library)?;
        let merge = |name: &AgentName| {
            let files = self.deployment.agent(name)?;
            let first = Standing {
                status: files.document.status(),
                ..Standing::new(files.profile.issued_at)
            };
            let row = self
                .stored(name)?
                .filter(|stored| stored.profile.id == files.profile.id)
                .map_or_else(|| files.to_row(first, None), |stored| files.update(&stored));
            Ok(Agent::new(row, &setup))
        };
        let is_hosted =
            |name: &&AgentName| self.deployment.agent_file(name, "genesis.json").exists();
        self.deployment.agent_names()?.iter().filter(is_hosted).map(merge).collect()
    }

    fn summary(&self, agent: &Agent) -> Result<AgentSummary, Error> {
        let Some(store) = &self.store else { return Ok(agent.summary_with(0, 0, false)) };
        let mut summary = agent.operators_summary(store, false)?;
        let lost: Option<LostChanges> = rows::get(store, &rows::lost_changes(agent.id()))?;
        summary.status = lost.and_then(|lost| lost.status()).unwrap_or(summary.status);
        Ok(summary)
    }
}
