//! `agtp-host tenant`.

use std::path::PathBuf;

use agtp_model::{AgentName, ScopeSet};
use agtp_server::TenantReport;
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::{Value, json};

use super::usage;
use crate::{
    commands::agent::issue,
    connect::{HostFlags, ask, read_answer},
    output::{Output, table, text},
    stop::Stop,
};

#[derive(Subcommand)]
pub(crate) enum Tenant {
    /// Make a tenant
    New {
        #[command(flatten)]
        tenant: One,
        #[command(flatten)]
        settings: Settings,
        /// Also make its first administrator, NAME-admin, and write that one's profile here
        #[arg(long, value_name = "FILE")]
        profile_out: Option<PathBuf>,
    },
    /// List the tenants
    List(HostFlags),
    /// Show one, with its quotas and what it uses
    Show(One),
    /// Change one's scope or quotas
    Set {
        #[command(flatten)]
        tenant: One,
        #[command(flatten)]
        settings: Settings,
    },
    /// Take all of one's agents and administrators out of service, and end its workers
    Suspend(Order),
    /// Return a suspended tenant to service
    Resume(Order),
    /// Retire and erase all of one's agents, and forget its code and secrets, for good
    Remove(One),
}

#[derive(Args)]
pub(crate) struct One {
    /// Its name: lowercase letters, digits, - and _
    name: AgentName,
    #[command(flatten)]
    host: HostFlags,
}

#[derive(Args)]
pub(crate) struct Order {
    #[command(flatten)]
    tenant: One,
    /// Why, for the lifecycle stream
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Args, Serialize)]
pub(crate) struct Settings {
    /// The most that its agents may do [at first: NAME:*]
    #[arg(long, value_name = "A,B")]
    scope: Option<ScopeSet>,
    #[command(flatten)]
    quotas: QuotaFlags,
}

#[derive(Args, Serialize)]
struct QuotaFlags {
    /// How many agents it may have [at first: 1000]
    #[arg(long, value_name = "COUNT")]
    agents: Option<u32>,
    /// How much state they may have together [at first: 1024]
    #[arg(long, value_name = "MIB")]
    state_mib: Option<u32>,
    /// How many open runs they may answer [at first: 5000]
    #[arg(long, value_name = "COUNT")]
    open_runs: Option<u32>,
    /// Its rate of requests [at first: 500]
    #[arg(long, value_name = "COUNT")]
    requests_per_second: Option<u32>,
    /// How many of its plain handlers may run at once [at first: 8]
    #[arg(long, value_name = "COUNT")]
    workers: Option<u32>,
    /// How much memory its workers may have together [at first: 1024]
    #[arg(long, value_name = "MIB")]
    memory_mib: Option<u32>,
}

impl Tenant {
    pub(crate) async fn run(self, output: Output) -> Result<(), Stop> {
        match self {
            Self::New { tenant, settings, profile_out } => {
                tenant.make(&settings, profile_out, output).await
            }
            Self::List(host) => usage::list(&host, output).await,
            Self::Show(tenant) => show(tenant.ask("INSPECT", &json!({})).await?, output),
            Self::Set { tenant, settings } => {
                show(tenant.ask("CONFIGURE", &json!(settings)).await?, output)
            }
            Self::Suspend(order) => order.send("DEACTIVATE", output).await,
            Self::Resume(order) => order.send("REINSTATE", output).await,
            Self::Remove(tenant) => {
                let removed = tenant.ask("REMOVE", &json!({})).await?;
                output.result(&removed, || {
                    vec![format!(
                        "{} is removed, with {} agents",
                        tenant.name, removed["agents_erased"]
                    )]
                });
                Ok(())
            }
        }
    }
}

impl One {
    async fn ask(&self, method: &str, body: &Value) -> Result<Value, Stop> {
        Ok(ask(
            &self.host.admin_client()?,
            method,
            &format!("/hosting/tenants/{}", self.name),
            body,
        )
        .await?)
    }

    async fn make(
        self,
        settings: &Settings,
        profile_out: Option<PathBuf>,
        output: Output,
    ) -> Result<(), Stop> {
        let Self { name, host } = self;
        if let Some(path) = profile_out.as_ref().filter(|path| path.exists()) {
            return Err(Stop::Usage(format!(
                "{} exists; give --profile-out another name",
                path.display()
            )));
        }
        let mut body = json!(settings);
        body["name"] = json!(name);
        let mut made = ask(&host.admin_client()?, "PROVISION", "/hosting/tenants", &body).await?;
        let mut lines = vec![format!("{name}  {}", text(&made["agent_id"]))];
        if profile_out.is_some() {
            let admin = json!({"name": format!("{name}-admin"), "tenant": name, "admin": true});
            let admin = issue(&host, admin, profile_out).await.map_err(|cause| {
                Stop::Failed(format!("{name} is made, and needs `agtp-host admin add NAME --tenant {name}`, since: {cause}"))
            })?;
            lines.push(format!(
                "the profile of {name}-admin is {}; keep that file secret",
                text(&admin["profile"])
            ));
            made["admin"] = admin;
        }
        output.result(&made, || lines);
        Ok(())
    }
}

impl Order {
    /// The tenant is looked up first, so that no plain agent of that name is changed by mistake.
    async fn send(self, method: &str, output: Output) -> Result<(), Stop> {
        let path =
            format!("/agents/{}", text(&self.tenant.ask("INSPECT", &json!({})).await?["agent_id"]));
        let changed =
            ask(&self.tenant.host.admin_client()?, method, &path, &json!({"reason": self.reason}))
                .await?;
        output.result(&changed, || {
            vec![format!("{} is {}", self.tenant.name, text(&changed["status"]))]
        });
        Ok(())
    }
}

fn show(answer: Value, output: Output) -> Result<(), Stop> {
    let tenant: TenantReport = read_answer(answer.clone())?;
    let facts = [
        Some(("name", tenant.name.to_string())),
        Some(("id", tenant.agent_id.to_string())),
        Some(("status", tenant.status.to_string())),
        Some(("scope", tenant.scope.to_string())),
        Some(("version", usage::version(&tenant))),
        tenant.fault.clone().map(|fault| ("fault", fault)),
        Some(("kinds", tenant.kinds.join(", "))),
    ];
    let rows = facts.into_iter().flatten().chain(usage::rows(&tenant));
    output.result(&answer, || table(rows.map(|(label, value)| [label.to_owned(), value])));
    Ok(())
}
