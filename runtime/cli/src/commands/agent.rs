//! `agtp-host agent`: it asks the host if one is running, and reads the folder if not.

use std::{path::PathBuf, sync::Arc};

use agtp_agent::Kind;
use agtp_client::{Call, Client};
use agtp_model::{AgentName, Invalid, ScopeSet, quote};
use agtp_server::{AgentFiles, AgentSummary, Deployment, NewAgent};
use agtp_wire::Uri;
use clap::{Args, Subcommand};
use serde_json::json;

use crate::{
    connect,
    output::{Output, table},
    stop::Stop,
};

#[derive(Subcommand)]
pub(crate) enum Agent {
    /// Issue an agent: its Genesis, Identity Document and key
    New(New),
    /// List the agents
    List {
        /// The deployment folder
        #[arg(long)]
        dir: PathBuf,
    },
    /// Show one agent, with its endpoints
    Show {
        /// Its name or id
        name: String,
        /// The deployment folder
        #[arg(long)]
        dir: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct New {
    /// Lowercase letters, digits, - and _
    name: AgentName,
    /// The deployment folder
    #[arg(long)]
    dir: PathBuf,
    /// What it serves, such as echo or memory [default: nothing; it only calls]
    #[arg(long)]
    kind: Option<String>,
    /// The most that it may ever claim as a caller
    #[arg(long, value_name = "A,B")]
    scope: Option<ScopeSet>,
    /// Who answers for it [default: the host's operator]
    #[arg(long, value_name = "TEXT")]
    owner: Option<String>,
    /// What it does
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Give it no key, so that anyone who knows its id can act as it
    #[arg(long)]
    keyless: bool,
}

impl Agent {
    pub(super) async fn run(self, kinds: &[Arc<Kind>], output: Output) -> Result<(), Stop> {
        match self {
            Self::New(new) => new.run(kinds, output).await,
            Self::List { dir } => {
                let agents = all(&Deployment::open(dir)?, kinds).await?;
                let heading = ["NAME", "STATUS", "KIND", "TIER", "ID"].map(String::from);
                let row = |agent: &AgentSummary| {
                    let [kind, tier] = [
                        agent.kind.clone().unwrap_or("-".into()),
                        u8::from(agent.trust.trust_tier).to_string(),
                    ];
                    [
                        agent.name.to_string(),
                        agent.status.to_string(),
                        kind,
                        tier,
                        agent.agent_id.to_string(),
                    ]
                };
                output.result(&json!(agents), || {
                    table([heading].into_iter().chain(agents.iter().map(row)))
                });
                Ok(())
            }
            Self::Show { name, dir } => {
                let agents = all(&Deployment::open(dir)?, kinds).await?;
                let agent = agents.iter().find(|agent| {
                    agent.name.as_str() == name || agent.agent_id.to_string() == name
                });
                let agent = agent.ok_or_else(|| {
                    Stop::Failed(format!(
                        "there is no agent {}; `agent list` shows those that there are",
                        quote(&name)
                    ))
                })?;
                show(agent, kinds, output);
                Ok(())
            }
        }
    }
}

impl New {
    async fn run(self, kinds: &[Arc<Kind>], output: Output) -> Result<(), Stop> {
        let mut new = NewAgent::named(self.name);
        (new.kind, new.scope, new.keyless) =
            (self.kind, self.scope.unwrap_or_default(), self.keyless);
        (new.owner, new.description) = (self.owner, self.description);
        let files = create(&Deployment::open(self.dir)?, &new, kinds).await?;
        let (name, id) = (&files.profile.name, files.profile.id);
        output.result(&json!({"name": name, "agent_id": id}), || vec![format!("{name}  {id}")]);
        Ok(())
    }
}

/// Writes an agent's files, and registers it with the host if one is running.
pub(super) async fn create(
    deployment: &Deployment,
    new: &NewAgent,
    kinds: &[Arc<Kind>],
) -> Result<AgentFiles, Stop> {
    if !deployment.is_served() {
        if deployment.has_stored_agent(&new.name)? {
            return Err(Stop::Failed(format!(
                "the store has an agent named {}; choose another name",
                new.name
            )));
        }
        return Ok(deployment.create_agent(new, kinds)?);
    }
    let registrar = connect::local(deployment, "registrar")?;
    let files = deployment.create_agent(new, kinds)?;
    let body = json!({"name": new.name, "kind": files.kind, "genesis": files.genesis.document(), "document": files.document.document()});
    match registrar
        .send(&Call::new("REGISTER", "/agents".parse()?).json(&body))
        .await
        .map(|reply| reply.failure())
    {
        Ok(None) => Ok(files),
        Ok(Some(refusal)) => {
            // They would stop the host's next start.
            deployment.discard_agent(&new.name)?;
            Err(Stop::Failed(refusal.explanation))
        }
        Err(cause) => Err(Stop::Failed(format!(
            "the agent's files are written, and the host will load them at its next start, but {cause}"
        ))),
    }
}

async fn all(deployment: &Deployment, kinds: &[Arc<Kind>]) -> Result<Vec<AgentSummary>, Stop> {
    if !deployment.is_served() {
        return Ok(deployment.agents_at_rest(kinds)?);
    }
    listed(&connect::local(deployment, "registrar")?, &"/".parse()?).await
}

/// The agents that a host shows to this client.
pub(super) async fn listed(client: &Client, host: &Uri) -> Result<Vec<AgentSummary>, Stop> {
    let mut agents = Vec::new();
    let add = |page| {
        let page: Vec<_> = serde_json::from_value(page)
            .map_err(|cause| agtp_client::Error::Rejected("list of agents", Invalid::new(cause)))?;
        agents.extend(page);
        Ok(true)
    };
    client.pages(&Call::new("DISCOVER", host.with_target("/agents")?), add).await?;
    Ok(agents)
}

fn show(agent: &AgentSummary, kinds: &[Arc<Kind>], output: Output) {
    let routes = kinds
        .iter()
        .filter(|kind| Some(kind.name()) == agent.kind.as_deref())
        .flat_map(|kind| kind.router().routes());
    let endpoints: Vec<_> = routes
        .map(|route| {
            (
                &route.method,
                format!("/agents/{}{}", agent.name, route.template),
                &route.to.contract.required_scopes,
            )
        })
        .collect();
    let mut all = json!(agent);
    all["endpoints"] = endpoints.iter().map(|(method, path, scopes)| json!({"method": method, "path": path, "required_scopes": scopes})).collect();
    output.result(&all, || {
        let trust = &agent.trust;
        let warning =
            trust.trust_warning.as_ref().map(|warning| format!(" ({warning})")).unwrap_or_default();
        let facts = [
            ("name", agent.name.to_string()),
            ("id", agent.agent_id.to_string()),
            ("status", agent.status.to_string()),
            ("description", agent.skills_summary.clone()),
            ("owner", agent.owner_id.clone()),
            (
                "trust",
                format!(
                    "tier {}, {}{warning}",
                    u8::from(trust.trust_tier),
                    trust.verification_path
                ),
            ),
            ("kind", agent.kind.clone().unwrap_or("-".into())),
            (
                "scope",
                agent
                    .scope
                    .as_ref()
                    .filter(|scope| !scope.is_empty())
                    .map_or("-".into(), ScopeSet::to_string),
            ),
        ];
        let needs = |scopes: &ScopeSet| {
            if scopes.is_empty() { String::new() } else { format!("  (needs {scopes})") }
        };
        let endpoints = endpoints.iter().map(|(method, path, scopes)| {
            ("endpoint", format!("{method} {path}{}", needs(scopes)))
        });
        table(facts.into_iter().chain(endpoints).map(|(label, value)| [label.to_owned(), value]))
    });
}
