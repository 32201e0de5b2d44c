//! `agtp-host agent`.

mod keys;
mod new;
mod registrar;
mod roster;
mod settings;
mod show;

use agtp_agent::Library;
use agtp_model::AgentName;
use clap::{Args, Subcommand};
use serde_json::json;

pub(super) use self::{
    new::{announce, create, issue},
    roster::{Roster, administered},
};
use crate::{connect::HostFlags, output::Output, stop::Stop};

#[derive(Subcommand)]
pub(crate) enum Agent {
    /// Issue an agent: its Genesis, Identity Document and key
    New(new::New),
    /// List the agents, without waking any
    List {
        /// Only those that are asleep
        #[arg(long)]
        sleeping: bool,
        /// Only this tenant's
        #[arg(long, value_name = "NAME")]
        tenant: Option<AgentName>,
        #[command(flatten)]
        host: HostFlags,
    },
    /// Show one agent, with its endpoints and reminders
    Show(One),
    /// Set the kind, the callers or the settings of an agent that has no files
    Set(settings::Set),
    /// Give an agent a new key, in its files or in a profile [default: NAME.profile]
    RotateKey(keys::RotateKey),
    /// Issue a successor with another scope, which takes over the name, state, reminders and inbox
    Replace(keys::Replace),
    /// Let an agent that was parked for crashing run again
    Restart(One),
    /// Take an agent out of service
    Suspend(registrar::StatusChange),
    /// Return a suspended agent to service
    Resume(registrar::StatusChange),
    /// Retire an agent for good. Its state stays until it is erased
    Retire(registrar::StatusChange),
    /// Suspend every active agent that a registrar has issued for a domain, on a running host
    SuspendDomain(registrar::SuspendDomain),
    /// Erase a retired agent's state for good, on a running host
    Erase(registrar::Erase),
}

#[derive(Args)]
pub(crate) struct One {
    /// Its name
    name: AgentName,
    #[command(flatten)]
    host: HostFlags,
}

impl Agent {
    pub(super) async fn run(self, library: &Library, output: Output) -> Result<(), Stop> {
        match self {
            Self::New(new) => new.run(library, output).await?,
            Self::Set(set) => set.run(output).await?,
            Self::RotateKey(rotate) => rotate.run(output).await?,
            Self::Replace(replace) => replace.run(output).await?,
            Self::Suspend(change) => change.run("DEACTIVATE", output).await?,
            Self::Resume(change) => change.run("REINSTATE", output).await?,
            Self::Retire(change) => change.run("REVOKE", output).await?,
            Self::SuspendDomain(domain) => domain.run(output).await?,
            Self::Erase(erase) => erase.run(output).await?,
            Self::List { sleeping, tenant, host } => {
                let mut agents = Roster::of(&host, library)?.all(tenant.as_ref()).await?;
                agents.retain(|agent| !sleeping || agent.awake != Some(true));
                output.result(&json!(agents), || show::list(&agents));
            }
            Self::Show(One { name, host }) => {
                let roster = Roster::of(&host, library)?;
                let agent = roster.one(&name).await?;
                let endpoints = roster.endpoints(&agent).await?;
                let reminders = roster.reminders(&agent).await?;
                let mut all = json!(agent);
                all["endpoints"] = json!(endpoints);
                all["reminders"] = json!(reminders);
                output.result(&all, || show::one(&agent, &endpoints, &reminders));
            }
            Self::Restart(One { name, host }) => {
                let roster = Roster::of(&host, library)?;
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
