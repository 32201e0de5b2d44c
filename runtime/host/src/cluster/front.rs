//! A node's listeners, which outlast its terms. Each connection goes to this node's own host while it leads,
//! and otherwise to the leader as bytes, so that TLS ends there. While nobody leads, it waits.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc, time::Duration};

use agtp_agent::hosting::Clock;
use agtp_cluster::{ClusterKey, Standing};
use agtp_core::{error::Error, files::Limits};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
    sync::{Notify, Semaphore, SetOnce, mpsc, watch},
};
use tokio_rustls::TlsAcceptor;

use super::{
    preamble::{self, Preamble},
    standby,
};
use crate::net::{self, ConnectionTable, Door, Entrance, Handed};

const PAUSE: Duration = Duration::from_millis(20);
/// For the last replies of a leader that has passed on.
const AFTER_TERM: Duration = Duration::from_millis(500);
const FAREWELL_PAUSE: Duration = Duration::from_millis(500);
const FAREWELLS: usize = 3;
/// No limit: those that wait have their own, and the leader's bounds those that are passed on.
const PLACES: u32 = 1 << 24;

pub(crate) struct Front {
    runtime: Runtime,
    bound: HashMap<Door, SocketAddr>,
    /// Bound, and not taking connections yet.
    waiting: Vec<(Door, TcpListener)>,
    /// To this node's own host, while it leads.
    own: watch::Sender<HashMap<Door, mpsc::Sender<Handed>>>,
    stopping: Arc<SetOnce<()>>,
    places: Arc<Semaphore>,
    limits: Limits,
    /// Present once it takes connections.
    routes: Option<Arc<Routes>>,
    farewells: Arc<Notify>,
}

/// What each connection needs.
struct Routes {
    key: ClusterKey,
    standing: watch::Receiver<Standing>,
    own: watch::Receiver<HashMap<Door, mpsc::Sender<Handed>>>,
    stopping: Arc<SetOnce<()>>,
    farewells: Arc<Notify>,
    /// The connections that no host has yet, within the limits for callers that have proven nothing.
    waiting: Arc<ConnectionTable>,
    clock: Clock,
    patience: Duration,
    /// Present unless the admin listener is on loopback.
    admin_tls: Option<TlsAcceptor>,
}

impl Front {
    /// Binds the listeners, and from now on takes SIGTERM and SIGINT as a request to stop.
    pub(crate) fn bind(doors: &[(Door, SocketAddr)], limits: Limits) -> Result<Self, Error> {
        let failed =
            |cause: io::Error| Error::Refused(format!("cannot start the listeners: {cause}"));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime
            .worker_threads(1)
            .thread_name("cluster-front")
            .enable_all()
            .build()
            .map_err(failed)?;
        let _entered = runtime.enter();
        let stopping = Arc::new(SetOnce::new());
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let mut signal = signal(kind).map_err(failed)?;
            let stopping = Arc::clone(&stopping);
            tokio::spawn(async move { signal.recv().await.map(|()| stopping.set(())) });
        }
        // A follower has nothing to reload, and must not die of being asked to.
        drop(signal(SignalKind::hangup()).map_err(failed)?);
        let mut bound = HashMap::new();
        let mut waiting = Vec::new();
        for (door, address) in doors {
            let (listener, address) = net::bind(*address, door.setting())?;
            bound.insert(*door, address);
            waiting.push((*door, listener));
        }
        let places = Arc::new(Semaphore::new(PLACES as usize));
        Ok(Self {
            runtime,
            bound,
            waiting,
            own: Default::default(),
            stopping,
            places,
            limits,
            routes: None,
            farewells: Arc::default(),
        })
    }

    /// Begins to take connections.
    pub(crate) fn open(
        &mut self,
        key: &ClusterKey,
        standing: watch::Receiver<Standing>,
        tls: Option<TlsAcceptor>,
    ) {
        let routes = Arc::new(Routes {
            admin_tls: tls
                .filter(|_| self.address(Door::Admin).is_some_and(|it| !it.ip().is_loopback())),
            key: key.clone(),
            standing,
            own: self.own.subscribe(),
            stopping: Arc::clone(&self.stopping),
            farewells: Arc::clone(&self.farewells),
            waiting: ConnectionTable::new(&self.limits, &Clock::default()),
            clock: Clock::default(),
            patience: self.limits.handshake_seconds.duration(),
        });
        for (door, listener) in self.waiting.drain(..) {
            // Health checks must get through a crowd of clients.
            let places = match door {
                Door::Admin => Arc::new(Semaphore::new(standby::CONNECTIONS_MAX)),
                _ => Arc::clone(&self.places),
            };
            self.runtime.spawn(accept(Arc::clone(&routes), door, listener, places));
        }
        self.routes = Some(routes);
    }

    pub(crate) fn address(&self, door: Door) -> Option<SocketAddr> {
        self.bound.get(&door).copied()
    }

    /// Set once the process has been told to stop.
    pub(crate) fn stopping(&self) -> &SetOnce<()> {
        &self.stopping
    }

    /// A listener's connections go to this node's host, until that drops what is returned.
    pub(crate) fn entrance(&self, door: Door) -> Option<(Entrance, SocketAddr)> {
        let (sender, receiver) = mpsc::channel(1);
        self.own.send_modify(|own| _ = own.insert(door, sender));
        Some((Entrance::Handed(receiver), self.address(door)?))
    }

    /// Ends when a follower says that it is stopping.
    pub(crate) async fn farewell(&self) {
        self.farewells.notified().await;
    }

    /// Waits until the leader has answered and closed what this node has passed on.
    pub(crate) fn drain(self) {
        let grace = self.limits.handler_seconds.duration() + self.limits.stall_seconds.duration();
        let clock = Clock::default();
        let all_closed = self.places.acquire_many(PLACES);
        // Again, for a connection that was only just being taken.
        let farewells = async {
            for routes in std::iter::repeat_n(&self.routes, FAREWELLS).flatten() {
                let _ = tokio::join!(
                    clock.timeout(FAREWELL_PAUSE, routes.tell_leader(Preamble::Farewell)),
                    clock.sleep(FAREWELL_PAUSE)
                );
            }
            clock.sleep(grace).await;
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = all_closed => {}
                () = farewells => {}
            }
        });
        self.runtime.shutdown_background();
    }
}

async fn accept(routes: Arc<Routes>, door: Door, listener: TcpListener, places: Arc<Semaphore>) {
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = routes.stopping.wait(), if door != Door::Admin => return,
        };
        let Ok((socket, client)) = accepted else {
            routes.clock.sleep(PAUSE).await;
            continue;
        };
        let Ok(place) = Arc::clone(&places).try_acquire_owned() else { continue };
        let routes = Arc::clone(&routes);
        tokio::spawn(async move {
            if let Err(cause) = routes.route(door, socket, client).await {
                tracing::debug!(%client, %cause, "a connection was not passed on");
            }
            drop(place);
        });
    }
}

impl Routes {
    async fn route(&self, door: Door, socket: TcpStream, client: SocketAddr) -> io::Result<()> {
        socket.set_nodelay(true)?;
        if door == Door::Admin {
            return self.route_to_admin(socket, client).await;
        }
        let Some(slot) = self.waiting.take(client.ip()) else { return Ok(()) };
        let to_relay = tokio::select! {
            found = self.clock.timeout(self.patience, self.find_host(door, socket, client)) => found.ok_or(io::ErrorKind::TimedOut)??,
            () = slot.lost() => None,
            () = async { self.stopping.wait().await; self.clock.sleep(2 * AFTER_TERM).await } => None,
        };
        drop(slot);
        match to_relay {
            Some((client, leader, term)) => self.relay(client, leader, term).await,
            None => Ok(()),
        }
    }

    async fn route_to_admin(&self, socket: TcpStream, client: SocketAddr) -> io::Result<()> {
        let own = self.own.borrow().get(&Door::Admin).filter(|own| !own.is_closed()).cloned();
        if let Some(own) = own {
            let sent = own.send((socket.into_std()?, client)).await;
            return sent.map_err(|_| io::ErrorKind::BrokenPipe.into());
        }
        let Self { standing, stopping, .. } = self;
        match &self.admin_tls {
            Some(tls) => {
                let stream = self
                    .clock
                    .timeout(self.patience, tls.accept(socket))
                    .await
                    .ok_or(io::ErrorKind::TimedOut)??;
                standby::answer(stream, standing, stopping).await
            }
            None => standby::answer(socket, standing, stopping).await,
        }
    }

    /// Hands a connection to this node's host, or else returns it with one to the leader, and that one's term.
    async fn find_host(
        &self,
        door: Door,
        mut socket: TcpStream,
        client: SocketAddr,
    ) -> io::Result<Option<(TcpStream, TcpStream, i64)>> {
        let said = if door == Door::Agtp { self.read_preamble(&mut socket).await? } else { None };
        match said {
            Some(Preamble::Farewell) => self.farewells.notify_waiters(),
            // It is never passed on a second time. Its follower learns of the new leader, and tries there.
            Some(Preamble::Client(door, client)) => {
                let own = self.own_host(door).await;
                socket.write_all(&[preamble::TAKEN]).await?;
                own.send((socket.into_std()?, client));
            }
            None => tokio::select! {
                biased;
                own = self.own_host(door) => drop(own.send((socket.into_std()?, client))),
                (leader, term) = self.leader(door, client) => return Ok(Some((socket, leader, term))),
            },
        }
        Ok(None)
    }

    /// `None` if the connection is a client's own.
    async fn read_preamble(&self, socket: &mut TcpStream) -> io::Result<Option<Preamble>> {
        let mut bytes = [0; preamble::BYTES];
        if socket.peek(&mut bytes[..1]).await? == 0 || bytes[0] != preamble::FIRST_BYTE {
            return Ok(None);
        }
        socket.read_exact(&mut bytes).await?;
        let read = Preamble::read(&self.key, &bytes, self.clock.now());
        read.map(Some).ok_or_else(|| {
            io::Error::other("its preamble is not a node's, or its clock is five minutes off")
        })
    }

    /// Waits until this node's host has room for a connection.
    async fn own_host(&self, door: Door) -> mpsc::OwnedPermit<Handed> {
        let mut own = self.own.clone();
        loop {
            let sender = own.borrow_and_update().get(&door).cloned();
            if let Some(sender) = sender
                && let Ok(permit) = sender.reserve_owned().await
            {
                return permit;
            }
            if own.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Waits until another node that leads has taken the connection, and returns its term too.
    async fn leader(&self, door: Door, client: SocketAddr) -> (TcpStream, i64) {
        loop {
            let term = self.standing.borrow().term;
            let offer = async {
                let mut socket = self.tell_leader(Preamble::Client(door, client)).await?;
                (socket.read_u8().await.ok()? == preamble::TAKEN).then_some(socket)
            };
            tokio::select! {
                taken = offer => match taken {
                    Some(socket) => return (socket, term),
                    None => self.clock.sleep(PAUSE).await,
                },
                () = self.end_of(term) => {}
            }
        }
    }

    /// `None` unless another node leads, and can be reached.
    async fn tell_leader(&self, preamble: Preamble) -> Option<TcpStream> {
        let leader = self.standing.borrow().leader.clone()?;
        let mut socket = TcpStream::connect(leader).await.ok()?;
        socket.set_nodelay(true).ok()?;
        socket.write_all(&preamble.write(&self.key, self.clock.now())).await.ok()?;
        Some(socket)
    }

    async fn relay(
        &self,
        mut client: TcpStream,
        mut leader: TcpStream,
        term: i64,
    ) -> io::Result<()> {
        let (mut from_client, mut to_client) = client.split();
        let (mut from_leader, mut to_leader) = leader.split();
        let requests = async {
            let _ = tokio::io::copy(&mut from_client, &mut to_leader).await;
            let _ = to_leader.shutdown().await;
            std::future::pending().await
        };
        tokio::select! {
            copied = tokio::io::copy(&mut from_leader, &mut to_client) => copied.map(drop),
            // A leader that is frozen would never close it.
            () = async { self.end_of(term).await; self.clock.sleep(AFTER_TERM).await } => Ok(()),
            never = requests => never,
        }
    }

    async fn end_of(&self, term: i64) {
        if self.standing.clone().wait_for(|standing| standing.term != term).await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
