//! A host's life: start, serve, drain, stop.

use std::{fs, io, net::SocketAddr};

use actix::System;
use agtp_agent::Library;
use tokio::signal::unix::{SignalKind, signal};

use crate::{Deployment, Error, host::Host, net::Listener};

/// A host that is ready to run.
#[derive(Debug)]
#[must_use]
pub struct Server {
    deployment: Deployment,
    library: Library,
    listen: Option<SocketAddr>,
    speaks_only_agtp: bool,
}

/// Where a host that is ready can be reached.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listening {
    /// Its AGTP address.
    pub address: SocketAddr,
    /// The URL of its console, metrics and health checks, if those are on.
    pub admin: Option<String>,
    /// The URL of its HTTP gateway, if that is on.
    pub http: Option<String>,
}

impl Server {
    /// A host for a deployment, whose agents run this code.
    pub fn new(deployment: Deployment, library: Library) -> Self {
        Self { deployment, library, listen: None, speaks_only_agtp: false }
    }

    /// Listens here in place of the configured address. Port 0 picks a free one.
    pub fn listen(self, address: SocketAddr) -> Self {
        Self { listen: Some(address), ..self }
    }

    /// Listens on loopback for AGTP over TCP, and for nothing else, whatever is configured.
    #[doc(hidden)]
    pub fn private(self) -> Self {
        Self { speaks_only_agtp: true, ..self.listen((std::net::Ipv4Addr::LOCALHOST, 0).into()) }
    }

    /// Calls `ready` once it listens, and serves until SIGTERM or SIGINT. It then answers the
    /// requests that it has begun, and returns. On SIGHUP it reads the deployment again.
    ///
    /// If the store cannot commit, it returns the cause at once.
    pub fn run(self, ready: impl FnOnce(Listening)) -> Result<(), Error> {
        System::new().block_on(self.serve(ready))
    }

    async fn serve(self, ready: impl FnOnce(Listening)) -> Result<(), Error> {
        let no_signals =
            |cause: io::Error| Error::Refused(format!("cannot listen for signals: {cause}"));
        let mut terminate = signal(SignalKind::terminate()).map_err(no_signals)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(no_signals)?;

        let mut hangup = signal(SignalKind::hangup()).map_err(no_signals)?;
        let host = Host::open(&self.deployment, &self.library, Default::default()).await?;
        host.start_background()?;
        let address = Listener::start(&host, self.listen.unwrap_or(host.setup().config.listen()))?;
        let note = |file: &std::path::Path, address: SocketAddr| {
            fs::write(file, format!("{address}\n")).map_err(|cause| Error::unwritable(file, &cause))
        };
        let mut listening =
            Listening { address: *host.address.get_or_init(|| address), admin: None, http: None };
        #[cfg(feature = "quic")]
        if host.setup().config.server.quic && !self.speaks_only_agtp {
            crate::net::quic::start(&host, address)?;
        }
        #[cfg(feature = "http")]
        if let Some(address) = host.setup().config.http.listen.filter(|_| !self.speaks_only_agtp) {
            let address = crate::bridges::http::start(&host, address)?;
            listening.http = Some(crate::net::web::url(*host.http_address.get_or_init(|| address)));
        }
        if let Some(address) = host.setup().config.admin.listen.filter(|_| !self.speaks_only_agtp) {
            let address = crate::admin::start(&host, address)?;
            listening.admin = Some(crate::net::web::url(address));
            note(&self.deployment.admin_address_file(), address)?;
            tracing::info!(%address, "the console is on; `agtp-host console` gives a link to it");
        }
        let address_file = self.deployment.address_file();
        note(&address_file, address)?;

        tracing::info!(server_id = %host.server_id, agent_id = %host.agent_id, "ready");
        ready(listening);

        let reload_on_request = async {
            while hangup.recv().await.is_some() {
                match host.reload(&self.library).await {
                    Ok(()) => tracing::info!("reloaded"),
                    Err(cause) => {
                        tracing::error!(cause = ?cause.to_string(), "the reload was refused, and the old set is still serving")
                    }
                }
            }
        };
        let stop_gently = async {
            tokio::select! {
                () = reload_on_request => {}
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("draining");
            let _ = host.stopping.set(());
            let limits = &host.limits;
            let grace = limits.handler_seconds.duration() + limits.stall_seconds.duration();
            let drained = async {
                tokio::join!(host.places.drain(), host.reminders.drain(), host.courier.drain())
            };
            if tokio::time::timeout(grace, drained).await.is_err() {
                tracing::warn!("stopping with requests unanswered");
            }
        };
        let outcome = tokio::select! {
            failed = host.store.ended() => failed,
            () = stop_gently => host.close_store(),
        };
        // A file that stays behind does no harm: readers also check the store's lock.
        let _ = fs::remove_file(address_file);
        host.registry.stop();
        Ok(outcome?)
    }
}
