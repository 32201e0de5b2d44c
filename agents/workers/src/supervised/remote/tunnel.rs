//! Joins a TLS connection to a local socket, so that all other code deals only in local sockets.

use std::{convert::Infallible, io};

use tokio::{
    io::{AsyncRead, AsyncWrite, copy},
    net::UnixStream,
    sync::{mpsc, oneshot},
};

use super::messages::Order;
use crate::frame::Framed;

/// What a connection is to carry once its ATTACH has been answered.
pub struct Tunnel {
    /// Of std, since it may go to another thread's runtime.
    socket: std::os::unix::net::UnixStream,
    cut: oneshot::Receiver<Infallible>,
    /// Present on a machine's first connection.
    pub(super) orders: Option<mpsc::WeakSender<Order>>,
}

/// Dropping it closes its tunnel at once, even if the other side has stopped reading.
pub(super) type Lifeline = oneshot::Sender<Infallible>;

impl Tunnel {
    pub(super) fn new() -> io::Result<(Self, Framed, Lifeline)> {
        let (socket, ours) = UnixStream::pair()?;
        let (lifeline, cut) = oneshot::channel();
        Ok((Self { socket: socket.into_std()?, cut, orders: None }, Framed::new(ours), lifeline))
    }

    /// Returns once either side has closed. When `ending` is ready, the machine is asked to move to
    /// new connections, and these close as their work ends.
    pub async fn carry(
        self,
        connection: impl AsyncRead + AsyncWrite,
        ending: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let ask_to_move = async {
            ending.await;
            if let Some(orders) = self.orders.and_then(|orders| orders.upgrade()) {
                let _ = orders.try_send(Order::Reattach);
            }
            std::future::pending().await
        };
        tokio::select! {
            copied = relay(connection, UnixStream::from_std(self.socket)?) => copied,
            _ = self.cut => Ok(()),
            never = ask_to_move => never,
        }
    }
}

/// Copies both ways until either side closes.
pub(super) async fn relay(
    connection: impl AsyncRead + AsyncWrite,
    mut socket: UnixStream,
) -> io::Result<()> {
    let (mut from_connection, mut to_connection) = tokio::io::split(connection);
    let (mut from_socket, mut to_socket) = socket.split();
    tokio::select! {
        copied = copy(&mut from_connection, &mut to_socket) => copied.map(drop),
        copied = copy(&mut from_socket, &mut to_connection) => copied.map(drop),
    }
}
