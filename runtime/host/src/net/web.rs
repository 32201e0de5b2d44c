//! What the HTTP listeners share: plain text on loopback, and the host's certificate anywhere else.

use std::net::SocketAddr;

use agtp_core::{node::Node, setup::Setup};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

pub(crate) trait WebStream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> WebStream for S {}

pub(crate) async fn secure_web_stream(
    node: &Node,
    setup: &Setup,
    socket: TcpStream,
    bound: SocketAddr,
) -> Option<Box<dyn WebStream>> {
    if bound.ip().is_loopback() {
        return Some(Box::new(socket));
    }
    let handshake = setup.tls.as_ref()?.web.accept(socket);
    Some(Box::new(
        node.clock().timeout(node.limits().handshake_seconds.duration(), handshake).await?.ok()?,
    ))
}
