//! `agtp-host console`.

use std::{path::PathBuf, time::Duration};

use agtp_server::{Deployment, TokenKind, deployment};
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
    /// End every earlier link first
    #[arg(long)]
    revoke: bool,
}

impl Console {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        let deployment = Deployment::open(self.dir)?;
        if self.revoke {
            deployment.revoke_tokens(TokenKind::Console)?;
            output.note("Every earlier link has ended.");
        }
        let link =
            match deployment::console_link(&deployment, Duration::from_secs(self.minutes * 60)) {
                // What was asked for is done, though there is no console to link to.
                Err(_) if self.revoke => {
                    output.result(&json!({"url": null}), Vec::new);
                    return Ok(());
                }
                link => link?,
            };
        output.result(&json!({"url": link}), || vec![link.clone()]);
        Ok(())
    }
}
