//! `agtp-host serve`.

use std::{net::SocketAddr, path::PathBuf};

use agtp_agent::Library;
use agtp_server::{Deployment, Server};
use clap::Args;
use serde_json::json;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::NonBlockingBuilder;

use crate::{output::Output, stop::Stop};

/// Past this, log lines are dropped: a stalled reader of the log must not stall the host.
const LOG_LINES_WAITING_MAX: usize = 4096;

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
}

impl Serve {
    pub(super) fn run(self, library: Library, output: Output) -> Result<(), Stop> {
        let (writer, _flush_at_exit) = NonBlockingBuilder::default()
            .buffered_lines_limit(LOG_LINES_WAITING_MAX)
            .finish(std::io::stderr());
        // A program that embeds us may have set up logging of its own.
        let _ = tracing_subscriber::fmt()
            .with_writer(writer)
            .with_max_level(self.log)
            .with_target(false)
            .try_init();

        let mut server = Server::new(Deployment::open(self.dir)?, library);
        if let Some(address) = self.listen {
            server = server.listen(address);
        }
        Ok(server.run(|address| {
            let uri = format!("agtp://{address}");
            output.result(&json!({"listening": uri}), || vec![format!("listening on {uri}")]);
        })?)
    }
}
