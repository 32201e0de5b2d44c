//! `agtp-host audit archive` and `unarchive`.

use std::path::PathBuf;

use agtp_model::{Period, Timestamp};
use agtp_server::{
    Deployment,
    deployment::{self, Archived},
};
use clap::Args;
use serde_json::json;

use crate::{output::Output, stop::Stop};

#[derive(Args)]
pub(crate) struct Archive {
    /// The deployment folder. Its host may be running
    dir: PathBuf,
    /// The folder that takes them, which is for this host alone
    #[arg(long, value_name = "FOLDER")]
    to: PathBuf,
    /// Only epochs that ended this long ago or more, such as 90d
    #[arg(long, value_name = "TIME")]
    older_than: Period,
}

#[derive(Args)]
pub(crate) struct Unarchive {
    /// The deployment folder. Its host may be running
    dir: PathBuf,
    /// The folder that `archive` wrote to, or one with some of its files
    #[arg(long, value_name = "FOLDER")]
    from: PathBuf,
}

impl Archive {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        let age = i64::try_from(self.older_than.get().as_micros()).unwrap_or(i64::MAX);
        let before =
            Timestamp::from_unix_micros(Timestamp::now().unix_micros().saturating_sub(age));
        report(
            "archived",
            deployment::archive(&Deployment::open(self.dir)?, &self.to, before)?,
            output,
        );
        Ok(())
    }
}

impl Unarchive {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        report(
            "brought back",
            deployment::unarchive(&Deployment::open(self.dir)?, &self.from)?,
            output,
        );
        Ok(())
    }
}

fn report(done: &str, moved: Archived, output: Output) {
    output.result(&json!(moved), || {
        let left = (moved.epochs_not_found > 0)
            .then(|| format!("{} archived epochs are not in that folder", moved.epochs_not_found));
        [format!("{done} {} records, in {} epochs", moved.records, moved.epochs)]
            .into_iter()
            .chain(left)
            .collect()
    });
}
