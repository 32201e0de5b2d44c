//! A deployment's agents: from its host if one is running, and from its folder if not.

use agtp_agent::Library;
use agtp_client::{Call, Client, Error};
use agtp_model::AgentName;
use agtp_server::{AgentSummary, Deployment, ReminderSummary, deployment::AtRest};
use serde_json::{Value, json};

use crate::{
    connect::{self, HostFlags, read_answer},
    stop::Stop,
};

pub(crate) enum Roster {
    Running(Box<Client>),
    AtRest(AtRest),
}

impl Roster {
    pub(super) fn of(host: &HostFlags, library: &Library) -> Result<Self, Stop> {
        match host.deployment()? {
            Some(deployment) => Self::of_folder(&deployment, library),
            None => Ok(Self::Running(Box::new(host.admin_client()?))),
        }
    }

    pub(crate) fn of_folder(deployment: &Deployment, library: &Library) -> Result<Self, Stop> {
        Ok(match deployment.is_served() {
            true => Self::Running(Box::new(connect::local(deployment, "registrar")?)),
            false => Self::AtRest(AtRest::open(deployment, library)?),
        })
    }

    pub(super) async fn all(&self, tenant: Option<&AgentName>) -> Result<Vec<AgentSummary>, Stop> {
        match self {
            Self::Running(client) => administered(client, &json!({"tenant": tenant})).await,
            Self::AtRest(folder) => {
                let mut agents = folder.agents()?;
                agents.retain(|agent| tenant.is_none() || agent.tenant.as_ref() == tenant);
                Ok(agents)
            }
        }
    }

    pub(crate) async fn one(&self, name: &AgentName) -> Result<AgentSummary, Stop> {
        let agents = match self {
            Self::Running(client) => administered(client, &json!({"name": name})).await?,
            Self::AtRest(folder) => folder.agents()?,
        };
        agents.into_iter().find(|agent| agent.name == *name).ok_or_else(|| {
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
                Ok(read_answer(ask(client, "DISCOVER", agent, "/reminders").await?)?)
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
}

/// Those of the agents that an administrator is over which fit a filter.
pub(crate) async fn administered(
    client: &Client,
    filter: &Value,
) -> Result<Vec<AgentSummary>, Stop> {
    let mut agents = Vec::new();
    let add = |mut page: Value| {
        agents.extend(read_answer::<Vec<_>>(page["agents"].take())?);
        Ok(true)
    };
    client.pages(&Call::new("INSPECT", "/hosting/agents".parse()?).json(filter), add).await?;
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
