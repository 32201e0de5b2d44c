//! `agtp-host check`.

use std::path::PathBuf;

use agtp_agent::Library;
use agtp_server::{Deployment, Error, deployment};
use clap::Args;
use serde_json::{Value, json};

use crate::{output::Output, stop::Stop};

#[derive(Args)]
pub(crate) struct Check {
    /// The deployment's folder
    dir: PathBuf,
    /// The address that `serve` will be given, if not the configured one
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<std::net::SocketAddr>,
}

impl Check {
    pub(super) async fn run(self, library: &Library, output: Output) -> Result<(), Stop> {
        let findings = deployment::check(&Deployment::open(&self.dir)?, library, self.listen).await;
        let faults: Vec<_> = findings.faults.iter().chain(&findings.skipped).collect();
        let report = json!({
            "ok": faults.is_empty(),
            "faults": faults.iter().copied().map(Error::to_json).collect::<Value>(),
            "warnings": findings.warnings.iter().map(Error::to_json).collect::<Value>(),
        });
        output.result(&report, || {
            let warnings = findings.warnings.iter().map(|warning| format!("warning: {warning}"));
            let verdict = match faults.len() {
                0 => "no faults".to_owned(),
                1 => "1 fault".to_owned(),
                count => format!("{count} faults"),
            };
            let verdict = format!("{} has {verdict}.", self.dir.display());
            warnings
                .chain(faults.iter().map(|fault| format!("error: {fault}")))
                .chain([verdict])
                .collect()
        });
        if faults.is_empty() { Ok(()) } else { Err(Stop::Reported) }
    }
}
