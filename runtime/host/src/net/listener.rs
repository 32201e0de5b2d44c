//! The actor that accepts connections, gives each its own actor, and drains them all.

use std::{
    collections::HashMap,
    io::{self, ErrorKind},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use actix::{
    Actor, Addr, AsyncContext, Context, Handler, Message, ResponseFuture, SpawnHandle,
    StreamHandler,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::oneshot,
};

use super::{Drain, connection::Connection};
use crate::{Error, host::Host};

const BACKLOG: u32 = 4096;
/// Files that the store must always be able to open, however many clients come.
const FILES_RESERVED: u64 = 128;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);

pub(crate) struct Listener {
    host: Arc<Host>,
    accepting: SpawnHandle,
    connections: HashMap<u64, Addr<Connection>>,
    connections_max: usize,
    accepted: u64,
    turned_away: u64,
    drained: Option<oneshot::Sender<()>>,
}

impl Listener {
    pub(crate) fn start(
        host: &Arc<Host>,
        address: SocketAddr,
    ) -> Result<(Addr<Self>, SocketAddr), Error> {
        let (socket, bound) = bind(address).map_err(|cause| {
            Error::Refused(match cause.kind() {
                ErrorKind::AddrInUse => format!(
                    "{address} is in use; stop what listens there, or choose another with --listen"
                ),
                _ => format!(
                    "cannot listen on {address} ({cause}); choose another address with --listen"
                ),
            })
        })?;
        let incoming = futures_util::stream::unfold(socket, |socket| async {
            loop {
                match socket.accept().await {
                    Ok(accepted) => return Some((accepted, socket)),
                    // One client's reset, or a passing lack of memory.
                    Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
                }
            }
        });
        let listener = Self::create(|cx| Self {
            host: Arc::clone(host),
            accepting: cx.add_stream(incoming),
            connections: HashMap::new(),
            connections_max: host.limits.connections.get().min(files_for_connections()),
            accepted: 0,
            turned_away: 0,
            drained: None,
        });
        Ok((listener, bound))
    }

    fn report_if_drained(&mut self) {
        if let Some(drained) = self.drained.take_if(|_| self.connections.is_empty()) {
            // Whoever asked may have stopped waiting.
            let _ = drained.send(());
        }
    }
}

fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

/// Raises the process's limit on open files as far as it may, and returns what is left over.
fn files_for_connections() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the old limit is what we read back.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    usize::try_from(files.saturating_sub(FILES_RESERVED).max(1)).unwrap_or(usize::MAX)
}

impl Actor for Listener {
    type Context = Context<Self>;
}

impl StreamHandler<(TcpStream, SocketAddr)> for Listener {
    fn handle(&mut self, (socket, from): (TcpStream, SocketAddr), cx: &mut Context<Self>) {
        if self.connections.len() >= self.connections_max {
            self.turned_away += 1;
            if self.turned_away.is_power_of_two() {
                tracing::warn!(
                    turned_away = self.turned_away,
                    limit = self.connections_max,
                    "too many connections"
                );
            }
            return;
        }
        // A socket belongs to one thread's reactor, so it travels as a plain one.
        let Ok(socket) = socket.set_nodelay(true).and_then(|()| socket.into_std()) else { return };
        let Some(tls) = self.host.setup().tls.clone() else { return };
        self.accepted += 1;
        let place = Place { listener: cx.address(), number: self.accepted };
        let host = Arc::clone(&self.host);
        let connection = Connection::start_in_arbiter(self.host.registry.arbiter(), move |cx| {
            Connection::new(host, tls, (socket, from.ip()), place, cx)
        });
        self.connections.insert(self.accepted, connection);
    }
}

impl Handler<Drain> for Listener {
    type Result = ResponseFuture<()>;

    /// Resolves when the last connection has closed.
    fn handle(&mut self, Drain: Drain, cx: &mut Context<Self>) -> Self::Result {
        cx.cancel_future(self.accepting);
        self.connections.values().for_each(|connection| connection.do_send(Drain));
        let (drained, done) = oneshot::channel();
        self.drained = Some(drained);
        self.report_if_drained();
        Box::pin(async { done.await.unwrap_or(()) })
    }
}

/// A connection's place under the cap. It is given back on drop, so also after a panic.
pub(super) struct Place {
    listener: Addr<Listener>,
    number: u64,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.listener.do_send(Closed(self.number));
    }
}

struct Closed(u64);

impl Message for Closed {
    type Result = ();
}

impl Handler<Closed> for Listener {
    type Result = ();

    fn handle(&mut self, Closed(number): Closed, _: &mut Context<Self>) {
        self.connections.remove(&number);
        self.report_if_drained();
    }
}
