//! A deployment's agents: from its host if one is running, and from its folder if not.

use std::path::PathBuf;

use agtp_agent::Library;
use agtp_client::{Call, Client, Error};
use agtp_model::{AgentName, Invalid};
use agtp_server::{AgentSummary, Deployment, ReminderSummary, deployment::AtRest};
use agtp_wire::{Uri, header};
use serde_json::Value;

use crate::{connect, stop::Stop};

pub(crate) enum Roster {
    Running(Box<Client>),
    AtRest(AtRest),
}

impl Roster {
    pub(crate) fn of(dir: PathBuf, library: &Library) -> Result<Self, Stop> {
        let deployment = Deployment::open(dir)?;
        Ok(match deployment.is_served() {
            true => Self::Running(Box::new(connect::local(&deployment, "registrar")?)),
            false => Self::AtRest(AtRest::open(&deployment, library)?),
        })
    }

    pub(super) async fn all(&self) -> Result<Vec<AgentSummary>, Stop> {
        self.from(None).await
    }

    pub(crate) async fn one(&self, name: &AgentName) -> Result<AgentSummary, Stop> {
        let found = self.from(Some(name)).await?.into_iter().find(|agent| agent.name == *name);
        found.ok_or_else(|| {
            Stop::Failed(format!(
                "there is no agent {name}; `agent list` shows those that there are"
            ))
        })
    }

    pub(super) async fn endpoints(&self, agent: &AgentSummary) -> Result<Vec<Value>, Stop> {
        match self {
            Self::Running(client) => match ask(client, "DESCRIBE", agent, "").await {
                // One that is out of service offers none.
                Err(Error::Refused(failure)) if matches!(failure.status, 410 | 503) => {
                    Ok(Vec::new())
                }
                described => Ok(described?["endpoints"].as_array().cloned().unwrap_or_default()),
            },
            Self::AtRest(folder) => Ok(folder.endpoints(agent)?),
        }
    }

    pub(super) async fn reminders(
        &self,
        agent: &AgentSummary,
    ) -> Result<Vec<ReminderSummary>, Stop> {
        match self {
            Self::Running(client) => {
                Ok(serde_json::from_value(ask(client, "DISCOVER", agent, "/reminders").await?)
                    .map_err(unreadable)?)
            }
            Self::AtRest(folder) => Ok(folder.reminders(agent.agent_id)?),
        }
    }

    pub(super) async fn restart(&self, agent: &AgentSummary) -> Result<bool, Stop> {
        match self {
            Self::Running(client) => {
                Ok(ask(client, "RESTART", agent, "").await?["was_parked"] == true)
            }
            Self::AtRest(folder) => Ok(folder.restart(&agent.name)?),
        }
    }

    async fn from(&self, only: Option<&AgentName>) -> Result<Vec<AgentSummary>, Stop> {
        match self {
            Self::Running(client) => listed(client, &"/".parse()?, only).await,
            Self::AtRest(folder) => Ok(folder.agents()?),
        }
    }
}

/// The agents that a host shows to this client, or only the first from a name on.
pub(crate) async fn listed(
    client: &Client,
    host: &Uri,
    only: Option<&AgentName>,
) -> Result<Vec<AgentSummary>, Stop> {
    let call = match only {
        Some(name) => Call::new("DISCOVER", host.with_target("/agents?limit=1")?)
            .header(header::CONTINUATION_TOKEN, name.as_str()),
        None => Call::new("DISCOVER", host.with_target("/agents")?),
    };
    let mut agents = Vec::new();
    let add = |page| {
        agents.extend(serde_json::from_value::<Vec<_>>(page).map_err(unreadable)?);
        Ok(only.is_none())
    };
    client.pages(&call, add).await?;
    Ok(agents)
}

async fn ask(
    client: &Client,
    method: &str,
    agent: &AgentSummary,
    below: &str,
) -> Result<Value, Error> {
    client
        .send(&Call::new(method, format!("/agents/{}{below}", agent.agent_id).parse()?))
        .await?
        .success()?
        .json()
}

fn unreadable(cause: serde_json::Error) -> Error {
    Error::Rejected("list", Invalid::new(cause))
}
