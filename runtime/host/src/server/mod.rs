//! Starts a host, serves requests, and drains and stops it.

mod controls;
mod node;
mod reload;
mod served_shard;
#[cfg(test)]
mod tests;
mod upgrade;

use std::{fs, io, net::SocketAddr, sync::Arc};

use actix::System;
use agtp_agent::{Library, hosting::Clock};
use agtp_core::{
    error::Error,
    files::{Config, Deployment, web_url},
};
use tokio::signal::unix::{SignalKind, signal};

pub use self::controls::Controls;
use self::node::Term;
pub(crate) use self::served_shard::ServedShard;
use crate::{
    admin::Admin,
    net::{self, ConnectionTable, Door, Entrance, Ingress, Listener},
};

/// A host that is ready to run.
#[derive(Debug)]
#[must_use]
pub struct Server {
    deployment: Deployment,
    library: Library,
    listen: Option<SocketAddr>,
    speaks_only_agtp: bool,
    needs_console: bool,
    clock: Clock,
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
        Self {
            deployment,
            library,
            listen: None,
            speaks_only_agtp: false,
            needs_console: false,
            clock: Clock::default(),
        }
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

    /// Serves the console on a free port of loopback, if the settings give it no address.
    #[doc(hidden)]
    pub fn with_console(self) -> Self {
        Self { needs_console: true, ..self }
    }

    /// Gives it a clock that is this far ahead, and that [`Controls::advance`] can move.
    #[doc(hidden)]
    pub fn with_movable_clock(self, ahead: std::time::Duration) -> Self {
        let clock = Clock::movable();
        clock.advance(ahead);
        Self { clock, ..self }
    }

    /// Calls `ready` once it listens, and serves until SIGTERM or SIGINT. It then answers the
    /// requests that it has begun, and returns. On SIGHUP it reads the deployment again.
    ///
    /// If the store cannot commit, it returns the cause at once. With `[cluster]` in the settings it is one
    /// node, and waits for the database instead.
    pub fn run(self, ready: impl FnOnce(Listening)) -> Result<(), Error> {
        let (_, config) = Config::read(&self.deployment.config_file(), &mut Default::default());
        if let Some(section) = config.cluster.as_ref().filter(|_| !self.speaks_only_agtp) {
            return self.run_as_node(&config, section, ready);
        }
        self.run_with(async |listening, _| {
            ready(listening);
            std::future::pending().await
        })
    }

    /// Like [`run`](Self::run), and also stops once `control` returns.
    #[doc(hidden)]
    pub fn run_with(
        self,
        control: impl AsyncFnOnce(Listening, &Controls<'_>),
    ) -> Result<(), Error> {
        System::new().block_on(self.serve(None, control))
    }

    /// With a term, it serves until that ends.
    async fn serve(
        &self,
        term: Option<Term<'_>>,
        control: impl AsyncFnOnce(Listening, &Controls<'_>),
    ) -> Result<(), Error> {
        let no_signals =
            |cause: io::Error| Error::Refused(format!("cannot listen for signals: {cause}"));
        let mut terminate = signal(SignalKind::terminate()).map_err(no_signals)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(no_signals)?;
        let mut hangup = signal(SignalKind::hangup()).map_err(no_signals)?;

        let store = term.as_ref().map(|term| Arc::clone(&term.store));
        let served =
            ServedShard::open_first(&self.deployment, &self.library, self.clock.clone(), store)
                .await?;
        let ServedShard { node, shard, features, .. } = &served;
        let connections = ConnectionTable::new(node.limits(), node.clock());
        node.on_retirement({
            let connections = Arc::clone(&connections);
            move |agent| connections.revoke(agent)
        });
        let started = served.start().await;
        let listening = started
            .and_then(|()| self.start_listeners(&served, &connections, term.as_ref()))
            .inspect_err(|_| drop(node.arbiters().stop()))?;
        tracing::info!(server_id = %node.server_id(), agent_id = %shard.host_id(), "ready");
        let controls = Controls::new(&served, &self.library);
        let reload_on_request = async {
            while hangup.recv().await.is_some() {
                match controls.reload().await {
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
                () = control(listening, &controls) => {}
                () = async { match &term { Some(term) => term.until_asked_to_end(node, &connections).await, None => std::future::pending().await } } => {}
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("draining");
            let _ = node.stopping().set(());
            shard
                .setup()
                .tenants
                .all()
                .iter()
                .for_each(|own| own.activity.machines.start_no_more());
            let grace =
                node.limits().handler_seconds.duration() + node.limits().stall_seconds.duration();
            let drained = async { tokio::join!(connections.drain(), features.drain()) };
            if node.clock().timeout(grace, drained).await.is_none() {
                tracing::warn!("stopping with requests unanswered");
            }
            served.pipeline.hand_over();
        };
        let outcome = tokio::select! {
            failed = shard.ended() => failed,
            () = stop_gently => shard.close(),
        };
        // A file that stays behind does no harm: readers also check the store's lock.
        term.is_none().then(|| fs::remove_file(self.deployment.address_file()));
        node.arbiters().stop();
        Ok(outcome?)
    }

    /// Binds every listener, and writes the files by which commands find them.
    fn start_listeners(
        &self,
        served: &ServedShard,
        connections: &Arc<ConnectionTable>,
        term: Option<&Term<'_>>,
    ) -> Result<Listening, Error> {
        let ServedShard { node, shard, features, pipeline, .. } = served;
        let ingress = Arc::new(Ingress {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            pipeline: Arc::clone(pipeline),
            #[cfg(feature = "http")]
            witnesses: Arc::clone(&features.witnesses),
            connections: Arc::clone(connections),
        });
        let config = &shard.setup().config;
        let doors = self.doors(config);
        let open = |door: Door| match term {
            Some(term) => Ok(term.front.entrance(door)),
            None => {
                let address =
                    doors.iter().find(|(own, _)| *own == door).map(|(_, address)| *address);
                let bound =
                    address.map(|address| net::bind(address, door.setting())).transpose()?;
                Ok::<_, Error>(bound.map(|(socket, address)| (Entrance::Socket(socket), address)))
            }
        };
        let (entrance, address) = open(Door::Agtp)?
            .ok_or_else(|| Error::Refused("the host has no listener".to_owned()))?;
        Listener::start(&ingress, entrance);
        node.listeners().agtp.get_or_init(|| address);
        let mut listening = Listening { address, admin: None, http: None };
        #[cfg(feature = "quic")]
        if config.server.quic && !self.speaks_only_agtp {
            crate::net::quic::start(&ingress, address)?;
        }
        #[cfg(feature = "http")]
        if let Some((entrance, address)) = open(Door::Http)? {
            crate::bridges::http::start(&ingress, entrance, address);
            listening.http = Some(web_url(*node.listeners().http.get_or_init(|| address)));
        }
        if let Some((entrance, address)) = open(Door::Admin)? {
            let admin = Admin {
                node: Arc::clone(node),
                shard: Arc::clone(shard),
                pipeline: Arc::clone(pipeline),
                connections: Arc::clone(connections),
                hosting: Arc::clone(&features.hosting),
                identity: Arc::clone(&features.identity),
                reminders: Arc::clone(&features.reminders),
                witnesses: Arc::clone(&features.witnesses),
                cluster: term.map(|term| term.standing.clone()),
            };
            crate::admin::start(&Arc::new(admin), entrance, address);
            listening.admin = Some(web_url(*node.listeners().admin.get_or_init(|| address)));
            write_address(&self.deployment.admin_address_file(), address)?;
            tracing::info!(%address, "the console is on; `agtp-host console` gives a link to it");
        }
        write_address(&self.deployment.address_file(), address)?;
        Ok(listening)
    }

    /// The TCP listeners that it is to have.
    fn doors(&self, config: &Config) -> Vec<(Door, SocketAddr)> {
        let console = self.needs_console.then_some((std::net::Ipv4Addr::LOCALHOST, 0).into());
        let others =
            [(Door::Http, config.http.listen), (Door::Admin, config.admin.listen.or(console))];
        let others = others.into_iter().filter_map(|(door, address)| Some((door, address?)));
        let own = (Door::Agtp, self.listen.unwrap_or(config.listen()));
        [own].into_iter().chain(others.filter(|_| !self.speaks_only_agtp)).collect()
    }
}

fn write_address(file: &std::path::Path, address: SocketAddr) -> Result<(), Error> {
    fs::write(file, format!("{address}\n")).map_err(|cause| Error::unwritable(file, &cause))
}
