//! What a deployment would serve, and what would stop it, found without serving it.

use agtp_agent::Library;
use agtp_storage::{Reader, Store};
use serde_json::Value;

use super::{Candidate, HOST, Purpose, Running, Setup, whole_path};
use crate::{
    Deployment, Error, Findings, floor,
    reminders::{Obstacles, obstacle},
    rows::{self, AgentRow},
};

impl Deployment {
    /// Finds every fault, and what is unfit for the configured address or for `listen`. It imports
    /// the Python handlers, so it needs a tokio runtime.
    pub async fn check(&self, library: &Library, listen: Option<std::net::SocketAddr>) -> Findings {
        let mut findings = Findings::default();
        let candidate = Candidate::read(self, library, &mut findings);
        let Candidate { setup, agents } = &candidate;
        findings.warnings.extend(setup.warn_of_exposure(
            self,
            agents,
            listen.unwrap_or(setup.config.listen()),
        ));
        let packages = crate::governance::Packages::default();
        findings.skipped.extend(
            agents.iter().filter_map(|files| {
                packages.check(self, &files.profile.name, &files.document).err()
            }),
        );
        let stored = Store::exists(&self.data()).then(|| Reader::open(&self.data()));
        let stored = findings.keep(stored.transpose().map_err(Error::from)).flatten();
        #[cfg(feature = "mcp")]
        let tools_changed = Default::default();
        let trial = candidate.try_out(
            self,
            &stored,
            if self.is_served() { Running::Elsewhere } else { Running::Nothing },
            #[cfg(feature = "mcp")]
            &tools_changed,
            &mut findings,
        );
        trial.await;
        let stranded =
            stored.and_then(|stored| findings.keep(stranded_reminders(&candidate, &stored)));
        findings
            .warnings
            .extend(stranded.into_iter().flat_map(Obstacles::lines).map(Error::Refused));
        findings
    }

    /// The host's id, and the public endpoints of the agents that have files, as a manifest
    /// lists them.
    pub fn endpoints(&self, library: &Library) -> Result<(String, Vec<Value>), Error> {
        let mut findings = Findings::default();
        let setup = Setup::load(self, library, Purpose::Looking, &mut findings);
        let agents = self.checked_agents(&setup.programs, &mut findings);
        findings.settle()?;
        let named = agents.iter().map(|files| (files.profile.name.as_str(), files.kind.as_deref()));
        let mut endpoints = Vec::new();
        for (name, kind) in [(HOST, None)].into_iter().chain(named) {
            let kind = setup.programs.of(name, kind);
            let contracts =
                kind.iter().flat_map(|kind| kind.public()).map(|binding| &binding.contract);
            let offered = contracts.filter(|contract| setup.offers(&contract.method));
            endpoints.extend(offered.map(|contract| {
                floor::project(&whole_path(name, contract.path.as_str()), contract, "B")
            }));
        }
        Ok((setup.config.server_id(&self.registrar_key()?.public_key()), endpoints))
    }
}

/// The stored reminders that could not fire under this candidate.
fn stranded_reminders(
    Candidate { setup, agents }: &Candidate,
    stored: &Reader,
) -> Result<Obstacles, Error> {
    let mut obstacles = Obstacles::default();
    for found in stored.scan(rows::REMINDERS) {
        let (key, reminder) = found?;
        let Some((id, name)) = rows::agent_and_name(&key[rows::REMINDERS.len()..]) else {
            continue;
        };
        let Some(row) = stored.get(&rows::agent(id))? else { continue };
        let mut row: AgentRow = rows::decode(&row)?;
        if let Ok(place) =
            agents.binary_search_by(|files| files.profile.name.cmp(&row.profile.name))
        {
            row = agents[place].update(&row);
        }
        let agent = row.profile.name.as_str();
        let kind = setup.programs.of(agent, row.kind.as_deref());
        if let Some(cause) =
            obstacle(setup, kind.as_deref(), &row.profile.grant, &rows::decode(&reminder)?)
        {
            obstacles.add(agent, name, cause);
        }
    }
    Ok(obstacles)
}
