//! `agtp-host catalog list` and `diff`.

use std::{collections::BTreeMap, path::PathBuf};

use agtp_server::deployment::CatalogDiff;
use clap::Subcommand;
use serde_json::json;

use crate::{
    output::{Output, text},
    stop::Stop,
};

#[derive(Subcommand)]
pub(crate) enum Catalog {
    /// Print the verbs of the standard catalog, by category
    List,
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
        let Self::Diff { old, new, against_deployment } = self else {
            list(output);
            return Ok(());
        };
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

fn list(output: Output) {
    let catalog = agtp_model::Catalog::standard();
    let mut by_category = BTreeMap::<String, Vec<&str>>::new();
    for verb in catalog.verbs() {
        by_category.entry(text(&json!(catalog.category(verb)))).or_default().push(verb);
    }
    by_category.values_mut().for_each(|verbs| verbs.sort_unstable());
    output.result(&json!(by_category), || {
        by_category
            .iter()
            .map(|(category, verbs)| format!("{category}: {}", verbs.join(" ")))
            .collect()
    });
}
