//! `agtp-host deploy`, `rollback` and `versions`.

use std::path::PathBuf;

use agtp_model::base64url;
use clap::Args;
use serde_json::{Value, json};

use super::{archive, flags::TenantFlags};
use crate::{
    connect::ask,
    output::{Output, table, text},
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct Deploy {
    /// A folder with any of handlers/, endpoints/, agtp-recipes.toml, requirements.txt and package.json, or a .tar.gz of one
    #[arg(default_value = ".")]
    folder: PathBuf,
    #[command(flatten)]
    tenant: TenantFlags,
}

#[derive(Args)]
pub(crate) struct Rollback {
    /// A version's number or digest [default: the one before the present one]
    #[arg(long, value_name = "VERSION")]
    to: Option<String>,
    #[command(flatten)]
    tenant: TenantFlags,
}

#[derive(Args)]
pub(crate) struct Versions {
    #[command(flatten)]
    tenant: TenantFlags,
}

impl Deploy {
    pub(crate) async fn run(self, output: Output) -> Result<(), Stop> {
        let client = self.tenant.host.admin_client()?;
        let path = self.tenant.path("/versions")?;
        let body = json!({"archive": base64url::encode(archive::read(&self.folder)?)});
        archive::near_misses(&self.folder).for_each(|line| output.note(format!("warning: {line}")));
        match ask(&client, "DEPLOY", &path, &body).await {
            Err(agtp_client::Error::Refused(failure)) if failure.details.contains_key("faults") => {
                let faults = &failure.details["faults"];
                print_findings("error", faults, output);
                output.note("Nothing was changed.");
                output.result(&json!({"error": failure.explanation, "faults": faults}), Vec::new);
                Err(Stop::Reported)
            }
            answer => {
                announce(&answer?, output);
                Ok(())
            }
        }
    }
}

impl Rollback {
    pub(crate) async fn run(self, output: Output) -> Result<(), Stop> {
        announce(&self.tenant.ask("ROLLBACK", "/versions", &json!({"to": self.to})).await?, output);
        Ok(())
    }
}

impl Versions {
    pub(crate) async fn run(self, output: Output) -> Result<(), Stop> {
        let versions =
            self.tenant.ask("INSPECT", "/versions", &json!({})).await?["versions"].take();
        let row = |version: &Value| {
            let by = text(&version["deployed_by"]);
            let admin =
                by.strip_prefix("admin:").and_then(|name_and_id| name_and_id.split('/').next());
            [
                text(&version["number"]),
                format!("{:.12}", text(&version["version"])),
                format!("{:.19}Z", text(&version["deployed_at"])),
                admin.unwrap_or("registrar").to_owned(),
                text(&version["open_runs"]),
                if version["current"] == true { "in service" } else { "" }.to_owned(),
            ]
        };
        let heading = ["NO.", "VERSION", "DEPLOYED", "BY", "OPEN RUNS", ""].map(String::from);
        output.result(&versions, || {
            table([heading].into_iter().chain(versions.as_array().into_iter().flatten().map(row)))
        });
        Ok(())
    }
}

fn announce(deployed: &Value, output: Output) {
    print_findings("warning", &deployed["warnings"], output);
    let [tenant, number, version] =
        ["tenant", "number", "version"].map(|field| text(&deployed[field]));
    output.result(deployed, || vec![format!("{tenant} runs version {number}, {version:.12}")]);
}

fn print_findings(label: &str, findings: &Value, output: Output) {
    for finding in findings.as_array().into_iter().flatten() {
        let parts = ["file", "line"].into_iter().filter(|field| !finding[field].is_null());
        let place: String = parts.map(|field| text(&finding[field]) + ":").collect();
        let whole = format!("{label}: {}", format!("{place} {}", text(&finding["message"])).trim());
        whole.lines().for_each(|line| output.note(line));
    }
}
