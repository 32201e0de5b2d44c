//! `agtp-host serve`.

use std::{net::SocketAddr, path::PathBuf};

use agtp_agent::Library;
use agtp_server::{Deployment, Server};
use clap::Args;
use serde_json::json;
use tracing::level_filters::LevelFilter;

use crate::{
    output::Output,
    stop::Stop,
    telemetry::{LogFormat, Telemetry},
};

#[derive(Args)]
pub(crate) struct Serve {
    /// The deployment folder
    dir: PathBuf,
    /// Where to listen; port 0 picks a free one [default: 127.0.0.1:4480]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// How much to log: off, error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
    /// How to write the log
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// For the demo: serve the console on a free port
    #[arg(long, hide = true)]
    with_console: bool,
}

impl Serve {
    pub(super) fn run(self, library: Library, output: Output) -> Result<(), Stop> {
        let _flush_at_exit = Telemetry::start(self.log, self.log_format)?;

        let mut server = Server::new(Deployment::open(self.dir)?, library);
        if let Some(address) = self.listen {
            server = server.listen(address);
        }
        if self.with_console {
            server = server.with_console();
        }
        Ok(server.run(|listening| {
            let uri = format!("agtp://{}", listening.address);
            output.result(
                &json!({"listening": uri, "admin": listening.admin, "http": listening.http}),
                || {
                    listening
                        .admin
                        .iter()
                        .chain(&listening.http)
                        .chain([&uri])
                        .map(|url| format!("listening on {url}"))
                        .collect()
                },
            );
        })?)
    }
}
