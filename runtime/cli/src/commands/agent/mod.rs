//! `agtp-host agent`.

mod registrar;
mod roster;
mod show;

use std::path::PathBuf;

use agtp_agent::Library;
use agtp_client::Call;
use agtp_model::{AgentName, ScopeSet};
use agtp_server::{
    AgentFiles, Deployment, NewAgent,
    deployment::{self, AtRest},
};
use clap::{Args, Subcommand};
pub(super) use roster::{Roster, listed};
use serde_json::json;

use crate::{connect, output::Output, stop::Stop};

#[derive(Subcommand)]
pub(crate) enum Agent {
    /// Issue an agent: its Genesis, Identity Document and key
    New(New),
    /// List the agents, without waking any
    List {
        /// The deployment folder
        #[arg(long)]
        dir: PathBuf,
        /// Only those that are asleep
        #[arg(long)]
        sleeping: bool,
    },
    /// Show one agent, with its endpoints and reminders
    Show(One),
    /// Let an agent that was parked for crashing run again
    Restart(One),
    /// Suspend every active agent that a registrar has issued for a domain, on a running host
    SuspendDomain(registrar::SuspendDomain),
    /// Erase a retired agent's state for good, on a running host
    Erase(registrar::Erase),
}

#[derive(Args)]
pub(crate) struct One {
    /// Its name
    name: AgentName,
    /// The deployment folder
    #[arg(long)]
    dir: PathBuf,
}

#[derive(Args)]
pub(crate) struct New {
    /// Lowercase letters, digits, - and _
    name: AgentName,
    /// The deployment folder
    #[arg(long)]
    dir: PathBuf,
    /// What it serves, such as echo or memory [default: only what endpoint files give it]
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
    /// Its governance zone, to which its searches are limited [default: default]
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// Its organization's domain, by which its registrar can suspend it
    #[arg(long, value_name = "DOMAIN")]
    domain: Option<String>,
    /// Give it the role that PURCHASE needs
    #[arg(long)]
    merchant: bool,
    /// Give it no key, so that anyone who knows its id can act as it
    #[arg(long)]
    keyless: bool,
    /// Make it Tier 1, with a Genesis that is anchored in the running host's log
    #[arg(long)]
    log_anchored: bool,
}

impl Agent {
    pub(super) async fn run(self, library: &Library, output: Output) -> Result<(), Stop> {
        match self {
            Self::New(new) => new.run(library, output).await?,
            Self::SuspendDomain(domain) => domain.run(output).await?,
            Self::Erase(erase) => erase.run(output).await?,
            Self::List { dir, sleeping } => {
                let mut agents = Roster::of(dir, library)?.all().await?;
                agents.retain(|agent| !sleeping || agent.awake != Some(true));
                output.result(&json!(agents), || show::list(&agents));
            }
            Self::Show(One { name, dir }) => {
                let roster = Roster::of(dir, library)?;
                let agent = roster.one(&name).await?;
                let endpoints = roster.endpoints(&agent).await?;
                let reminders = roster.reminders(&agent).await?;
                let mut all = json!(agent);
                all["endpoints"] = json!(endpoints);
                all["reminders"] = json!(reminders);
                output.result(&all, || show::one(&agent, &endpoints, &reminders));
            }
            Self::Restart(One { name, dir }) => {
                let roster = Roster::of(dir, library)?;
                let was_parked = roster.restart(&roster.one(&name).await?).await?;
                let said = if was_parked { "may run again" } else { "was not parked" };
                output.result(&json!({"name": name, "was_parked": was_parked}), || {
                    vec![format!("{name} {said}")]
                });
            }
        }
        Ok(())
    }
}

impl New {
    async fn run(self, library: &Library, output: Output) -> Result<(), Stop> {
        let mut new = NewAgent::named(self.name);
        new.kind = self.kind;
        new.scope = self.scope.unwrap_or_default();
        new.keyless = self.keyless;
        new.owner = self.owner;
        new.description = self.description;
        new.zone = self.zone;
        new.log_anchored = self.log_anchored;
        new.domain = self.domain;
        new.merchant = self.merchant;
        let files = create(&Deployment::open(self.dir)?, &new, library).await?;
        let name = &files.profile.name;
        let id = files.profile.id;
        output.result(&json!({"name": name, "agent_id": id}), || vec![format!("{name}  {id}")]);
        Ok(())
    }
}

/// Writes an agent's files, and registers it with the host if one is running.
pub(super) async fn create(
    deployment: &Deployment,
    new: &NewAgent,
    library: &Library,
) -> Result<AgentFiles, Stop> {
    // Only a running host can enter it in the log, and `connect::local` says so.
    if !deployment.is_served() && !new.log_anchored {
        AtRest::open(deployment, library)?.check_name_is_free(&new.name)?;
        return Ok(deployment::create_agent(deployment, new, library)?);
    }
    let registrar = connect::local(deployment, "registrar")?;
    let files = deployment::create_agent(deployment, new, library)?;
    let body = json!({"name": new.name, "kind": files.kind, "genesis": files.genesis.document(), "document": files.document.document()});
    match registrar
        .send(&Call::new("REGISTER", "/agents".parse()?).json(&body))
        .await
        .map(|reply| (reply.failure(), reply))
    {
        Ok((None, reply)) if new.log_anchored => {
            let genesis =
                agtp_model::Genesis::verify(reply.json()?["agents"][0]["genesis"].take())?;
            deployment.keep_anchored_genesis(&new.name, &genesis)?;
            Ok(deployment.agent(&new.name)?)
        }
        Ok((None, _)) => Ok(files),
        Ok((Some(refusal), _)) => {
            // They would stop the host's next start.
            deployment.discard_agent(&new.name)?;
            Err(Stop::Failed(refusal.explanation))
        }
        Err(cause) => Err(Stop::Failed(format!(
            "the agent's files are written, and the host will load them at its next start, but {cause}"
        ))),
    }
}
