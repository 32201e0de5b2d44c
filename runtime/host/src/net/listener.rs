//! The actor that accepts connections, and gives each an actor of its own.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use actix::{Actor, AsyncContext, Context, StreamHandler};
use agtp_core::error::Error;
use futures_util::{Stream, StreamExt};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::mpsc,
};

use super::{Ingress, connection::Connection};

const BACKLOG: u32 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);

pub(crate) struct Listener {
    ingress: Arc<Ingress>,
}

/// One of a host's TCP listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Door {
    Agtp,
    Http,
    Admin,
}

/// A connection that has been accepted on another thread, and its client's address.
pub(crate) type Handed = (std::net::TcpStream, SocketAddr);

/// Where a listener's connections come from.
pub(crate) enum Entrance {
    Socket(TcpListener),
    /// In a cluster, where the sockets outlast the host.
    Handed(mpsc::Receiver<Handed>),
}

impl Door {
    /// How the operator would choose another address.
    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::Agtp => "--listen",
            Self::Http => "[http] listen",
            Self::Admin => "[admin] listen",
        }
    }
}

impl Entrance {
    pub(crate) async fn accept(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        match self {
            Self::Socket(socket) => socket.accept().await,
            Self::Handed(handed) => {
                let (socket, client) = handed.recv().await.ok_or(ErrorKind::BrokenPipe)?;
                Ok((TcpStream::from_std(socket)?, client))
            }
        }
    }
}

impl Listener {
    /// It listens until the host begins to stop.
    pub(crate) fn start(ingress: &Arc<Ingress>, entrance: Entrance) {
        Self::create(|cx| {
            cx.add_stream(incoming(ingress, entrance));
            Self { ingress: Arc::clone(ingress) }
        });
    }
}

/// `setting` is how the operator would choose another address.
pub(crate) fn bind(address: SocketAddr, setting: &str) -> Result<(TcpListener, SocketAddr), Error> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        Ok((socket.listen(BACKLOG)?, bound))
    };
    bind().map_err(|cause| cannot_listen(address, setting, &cause))
}

pub(crate) fn cannot_listen(address: SocketAddr, setting: &str, cause: &io::Error) -> Error {
    Error::Refused(match cause.kind() {
        ErrorKind::AddrInUse => format!(
            "{address} is in use; stop what listens there, or choose another with {setting}"
        ),
        _ => format!("cannot listen on {address} ({cause}); choose another address with {setting}"),
    })
}

/// Accepts connections until the host begins to stop. It pauses while too many are open.
pub(crate) fn incoming(
    ingress: &Arc<Ingress>,
    socket: Entrance,
) -> impl Stream<Item = (TcpStream, SocketAddr)> + use<> {
    let state = (socket, Arc::clone(ingress));
    let accepted = futures_util::stream::unfold(state, |(mut socket, ingress)| async {
        loop {
            ingress.connections.room().await;
            match socket.accept().await {
                Ok(accepted) => return Some((accepted, (socket, ingress))),
                // One client's reset, or a passing lack of memory.
                Err(_) => ingress.node.clock().sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    });
    let node = Arc::clone(&ingress.node);
    accepted.take_until(async move { *node.stopping().wait().await })
}

impl Actor for Listener {
    type Context = Context<Self>;
}

impl StreamHandler<(TcpStream, SocketAddr)> for Listener {
    fn handle(&mut self, (socket, from): (TcpStream, SocketAddr), _: &mut Context<Self>) {
        let Some(slot) = self.ingress.connections.take(from.ip()) else { return };
        // A tokio socket is tied to one thread's reactor, so it changes threads as a std socket.
        let Ok(socket) = socket.set_nodelay(true).and_then(|()| socket.into_std()) else { return };
        let ingress = Arc::clone(&self.ingress);
        self.ingress.node.arbiters().run(move || {
            Connection::create(|cx| Connection::new(ingress, socket, from.ip(), slot, cx));
        });
    }
}
