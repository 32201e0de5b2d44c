//! `agtp-host catalog diff`.

use std::path::PathBuf;

use agtp_server::deployment::CatalogDiff;
use clap::Subcommand;
use serde_json::json;

use crate::{output::Output, stop::Stop};

#[derive(Subcommand)]
pub(crate) enum Catalog {
    /// Show what a new catalog changes. Exits with 1 if that breaks the deployment
    Diff {
        /// The catalog in use
        old: PathBuf,
        /// The candidate
        new: PathBuf,
        /// Look for endpoint files and policy entries that would break
        #[arg(long, value_name = "DIR")]
        against_deployment: Option<PathBuf>,
    },
}

impl Catalog {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        let Self::Diff { old, new, against_deployment } = self;
        let diff = CatalogDiff::between(&old, &new, against_deployment.as_deref())?;
        output.result(&json!(diff), || {
            let changes = [
                ("added", &diff.added),
                ("removed", &diff.removed),
                ("newly deprecated", &diff.newly_deprecated),
            ]
            .map(|(change, verbs)| {
                let names = Vec::from_iter(verbs.iter().map(String::as_str)).join(", ");
                format!("{change}: {}", if verbs.is_empty() { "none" } else { &names })
            });
            changes
                .into_iter()
                .chain(diff.conflicts().map(|conflict| format!("breaks: {conflict}")))
                .collect()
        });
        diff.conflicts().next().map_or(Ok(()), |_| Err(Stop::Reported))
    }
}
