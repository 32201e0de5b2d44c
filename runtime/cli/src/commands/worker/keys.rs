//! `agtp-host worker add`, `list` and `remove`.

use std::path::PathBuf;

use agtp_model::AgentName;
use agtp_server::TenantReport;
use clap::Subcommand;
use serde_json::json;

use crate::{
    commands::tenants::TenantFlags,
    connect::{ask, read_answer},
    output::{Output, table},
    profile::NewProfile,
    stop::Stop,
};

#[derive(Subcommand)]
pub(super) enum Keys {
    /// List a new key for a tenant's remote workers, and write its profile
    Add {
        /// Its name, which the tenant's log shows
        name: AgentName,
        /// Where its profile goes [default: NAME.profile]
        #[arg(long, value_name = "FILE")]
        profile_out: Option<PathBuf>,
        #[command(flatten)]
        tenant: TenantFlags,
    },
    /// List a tenant's keys, and the machines that are attached with each
    List {
        #[command(flatten)]
        tenant: TenantFlags,
    },
    /// Withdraw a key, and cut off the machines that have it
    Remove {
        /// Its name
        name: AgentName,
        #[command(flatten)]
        tenant: TenantFlags,
    },
}

impl Keys {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        match self {
            Self::Add { name, profile_out, tenant } => {
                let (client, uri) =
                    (tenant.host.admin_client()?, tenant.path(&format!("/workers/{name}"))?);
                let path = profile_out.unwrap_or_else(|| format!("{name}.profile").into());
                let profile = NewProfile::begin(path.clone(), tenant.host.trust()?, None)?;
                let key = json!({"public_key": profile.public_key()});
                let added = profile.finish(ask(&client, "AUTHORIZE", &uri, &key).await)?;
                output.result(&added, || {
                    let path = path.display();
                    vec![
                        format!("the profile of {name} is {path}; keep that file secret"),
                        format!("on the other machine, run `agtp-host worker --profile {path}`"),
                    ]
                });
            }
            Self::List { tenant } => {
                let report: TenantReport =
                    read_answer(tenant.ask("INSPECT", "", &json!({})).await?)?;
                let all = json!({"keys": report.worker_keys, "machines": report.remote_workers});
                output.result(&all, || list(&report));
            }
            Self::Remove { name, tenant } => {
                let removed = tenant.ask("REMOVE", &format!("/workers/{name}"), &json!({})).await?;
                output.result(&removed, || vec![format!("{name} is withdrawn")]);
            }
        }
        Ok(())
    }
}

fn list(TenantReport { worker_keys, remote_workers, .. }: &TenantReport) -> Vec<String> {
    let attached = remote_workers.iter().map(|own| {
        let [workers, processes] = [own.workers, own.processes].map(|count| count.to_string());
        [
            format!("{}#{}", own.name, own.number),
            own.status.clone(),
            own.address.to_string(),
            workers,
            processes,
        ]
    });
    let unused =
        worker_keys.keys().filter(|name| remote_workers.iter().all(|it| it.name != **name));
    let unused =
        unused.map(|name| [name.as_str(), "not attached", "-", "-", "-"].map(String::from));
    let heading = ["NAME", "STATUS", "ADDRESS", "WORKERS", "PROCESSES"].map(String::from);
    table([heading].into_iter().chain(attached).chain(unused))
}
