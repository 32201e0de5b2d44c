//! `agtp-host mcp`.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use agtp_agent::Library;
use agtp_client::Client;
use agtp_model::AgentName;
use agtp_server::{Deployment, Server};
use clap::Args;
use rustix::process::{Signal, getpid, kill_process};
use tracing::level_filters::LevelFilter;

use crate::{
    connect,
    stop::Stop,
    telemetry::{LogFormat, Telemetry},
};

#[derive(Args)]
pub(crate) struct Mcp {
    /// The deployment folder. If no host is serving it, this command does while it runs
    #[arg(long)]
    dir: PathBuf,
    /// The agent whose scope the MCP client gets
    #[arg(long = "as", value_name = "NAME")]
    caller: AgentName,
}

/// The way to the folder's host, whichever process that is at the time.
struct Way {
    deployment: Deployment,
    library: Library,
    caller: AgentName,
    client: Option<(SocketAddr, Arc<Client>)>,
    own_host: Option<JoinHandle<()>>,
}

impl Mcp {
    pub(super) fn run(self, library: Library) -> Result<(), Stop> {
        let _flush_at_exit = Telemetry::start(LevelFilter::WARN, LogFormat::Text)?;
        let deployment = Deployment::open(self.dir)?;
        deployment.agent(&self.caller)?;
        let mut way =
            Way { deployment, library, caller: self.caller, client: None, own_host: None };
        way.client()?;
        let way = Arc::new(Mutex::new(way));
        let shared = Arc::clone(&way);
        let client = move || {
            shared
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .client()
                .map_err(|stop| stop.to_string())
        };
        let served = super::block_on(async { Ok(agtp_server::serve_mcp_on_stdio(client).await?) });
        if let Some(host) = way
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .own_host
            .take()
            .filter(|host| !host.is_finished())
        {
            // It drains as any host does.
            let _ = kill_process(getpid(), Signal::TERM).map(|()| host.join());
        }
        served
    }
}

impl Way {
    fn client(&mut self) -> Result<Arc<Client>, Stop> {
        let address = self.deployment.address().map_or_else(|| self.find_or_start(), Ok)?;
        let client = match self.client.take().filter(|(known, _)| *known == address) {
            Some((_, client)) => client,
            None => Arc::new(connect::local(&self.deployment, self.caller.as_str())?),
        };
        self.client = Some((address, Arc::clone(&client)));
        Ok(client)
    }

    fn find_or_start(&mut self) -> Result<SocketAddr, Stop> {
        let began = Instant::now();
        while began.elapsed() < connect::START_TIME_MAX {
            match self.deployment.address() {
                Some(address) => return Ok(address),
                None if self.deployment.is_served() => thread::sleep(Duration::from_millis(50)),
                // Unless another has got there first.
                None => self
                    .start()
                    .or_else(|stop| if self.deployment.is_served() { Ok(()) } else { Err(stop) })?,
            }
        }
        Err(Stop::Failed(
            "the folder's store is in use, but no host answers for it; stop what holds it"
                .to_owned(),
        ))
    }

    fn start(&mut self) -> Result<(), Stop> {
        let server = Server::new(self.deployment.clone(), self.library.clone()).private();
        let (report, started) = mpsc::channel();
        self.own_host = Some(thread::spawn(move || {
            let ended = server.run(|_| _ = report.send(Ok(())));
            // With nobody to report to, it had been ready, and a signal or a failure has stopped it.
            if let Err(unheard) = report.send(ended) {
                unheard.0.err().inspect(|cause| tracing::error!(%cause, "the host has stopped"));
            }
        }));
        Ok(started.recv().map_err(|_| Stop::Failed("the host did not start".to_owned()))??)
    }
}
