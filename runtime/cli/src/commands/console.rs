//! `agtp-host console`.

use std::{path::PathBuf, time::Duration};

use agtp_server::Deployment;
use clap::Args;
use serde_json::json;

use crate::{output::Output, stop::Stop};

#[derive(Args)]
pub(crate) struct Console {
    /// The deployment folder
    dir: PathBuf,
    /// How long the link works, up to a week. Anyone who has it can read all that the console shows
    #[arg(long, default_value_t = 480, value_parser = clap::value_parser!(u64).range(1..=7 * 24 * 60))]
    minutes: u64,
}

impl Console {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        let link =
            Deployment::open(self.dir)?.console_link(Duration::from_secs(self.minutes * 60))?;
        output.result(&json!({"url": link}), || vec![link.clone()]);
        Ok(())
    }
}
