//! `agtp-host admin`: the administrators of the host, and of each tenant.

use std::path::PathBuf;

use agtp_model::{AgentName, Status};
use clap::Subcommand;
use serde_json::json;

use super::agent::{administered, announce, issue};
use crate::{
    connect::{HostFlags, ask},
    output::{Output, table},
    stop::Stop,
};

#[derive(Subcommand)]
pub(crate) enum Admin {
    /// Make an administrator, and write its profile
    Add {
        /// Its name, which events show. No agent may have it
        name: AgentName,
        /// The tenant that it manages [default: the profile's, or else the whole host]
        #[arg(long, value_name = "NAME")]
        tenant: Option<AgentName>,
        /// Where its profile goes [default: NAME.profile]
        #[arg(long, value_name = "FILE")]
        profile_out: Option<PathBuf>,
        #[command(flatten)]
        host: HostFlags,
    },
    /// List the administrators
    List {
        /// Those of this tenant [default: the profile's, or else the host's]
        #[arg(long, value_name = "NAME")]
        tenant: Option<AgentName>,
        #[command(flatten)]
        host: HostFlags,
    },
    /// Withdraw an administrator for good. Its profile and its console links stop working at once
    Remove {
        /// Its name
        name: AgentName,
        /// Why, for the lifecycle stream
        #[arg(long, value_name = "TEXT", default_value = "withdrawn")]
        reason: String,
        #[command(flatten)]
        host: HostFlags,
    },
}

impl Admin {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        match self {
            Self::Add { name, tenant, profile_out, host } => {
                let path = profile_out.unwrap_or_else(|| format!("{name}.profile").into());
                let admin = issue(
                    &host,
                    json!({"name": name, "tenant": tenant, "admin": true}),
                    Some(path),
                )
                .await?;
                output.result(&admin, || announce(&admin));
            }
            Self::List { tenant, host } => {
                let mut admins =
                    administered(&host.admin_client()?, &json!({"tenant": tenant, "admins": true}))
                        .await?;
                admins.retain(|admin| admin.status != Status::Retired);
                let rows = admins.iter().map(|admin| {
                    [admin.name.to_string(), admin.status.to_string(), admin.agent_id.to_string()]
                });
                output.result(&json!(admins), || {
                    table([["NAME", "STATUS", "ID"].map(String::from)].into_iter().chain(rows))
                });
            }
            Self::Remove { name, reason, host } => {
                let client = host.admin_client()?;
                let found = administered(&client, &json!({"name": name}))
                    .await?
                    .pop()
                    .filter(|agent| agent.admin);
                let admin = found.ok_or_else(|| {
                    Stop::Failed(format!("{name} is no administrator; `admin list` shows those"))
                })?;
                let path = format!("/agents/{}", admin.agent_id);
                let retired = ask(&client, "REVOKE", &path, &json!({"reason": reason})).await?;
                output.result(&retired, || vec![format!("{name} is withdrawn")]);
            }
        }
        Ok(())
    }
}
