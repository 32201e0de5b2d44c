//! `agtp-host openapi import` and `export`.

mod changes;
mod choices;
mod import;
mod render;

use std::path::PathBuf;

use agtp_agent::Library;
use agtp_server::{Deployment, deployment};
use clap::Subcommand;

use self::import::ImportCommand;
use crate::{
    output::{Output, pretty},
    stop::Stop,
};

#[derive(Subcommand)]
pub(crate) enum Openapi {
    /// Write an endpoint file for each operation of an OpenAPI 3 or Swagger 2.0 document
    Import(ImportCommand),
    /// Print a deployment's endpoints as an OpenAPI 3.1 document
    Export {
        /// The deployment's folder
        dir: PathBuf,
    },
}

impl Openapi {
    pub(super) fn run(self, library: &Library, output: Output) -> Result<(), Stop> {
        match self {
            Self::Import(command) => command.run(output),
            Self::Export { dir } => {
                let (server_id, endpoints) =
                    deployment::endpoints(&Deployment::open(dir)?, library)?;
                let document = agtp_openapi::export(&server_id, &endpoints);
                output.result(&document, || pretty(&document));
                Ok(())
            }
        }
    }
}
