//! `agtp-host worker`: runs a tenant's handlers on this machine, and manages the keys for that.

mod keys;
mod machine;
mod serve;

use clap::Args;

use crate::{output::Output, stop::Stop};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Worker {
    #[command(subcommand)]
    keys: Option<keys::Keys>,
    #[command(flatten)]
    serve: serve::Serve,
}

impl Worker {
    pub(crate) fn starts_processes(&self) -> bool {
        self.keys.is_none()
    }

    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        match self.keys {
            Some(keys) => keys.run(output).await,
            None => self.serve.run().await,
        }
    }
}
