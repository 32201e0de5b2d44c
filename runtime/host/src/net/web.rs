//! What the HTTP listeners share: plain text on loopback, and the host's certificate anywhere else.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};

use crate::host::Host;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

pub(crate) fn url(bound: SocketAddr) -> String {
    format!("{}://{bound}", if bound.ip().is_loopback() { "http" } else { "https" })
}

pub(crate) async fn secure(
    host: &Host,
    socket: TcpStream,
    bound: SocketAddr,
) -> Option<Box<dyn Stream>> {
    if bound.ip().is_loopback() {
        return Some(Box::new(socket));
    }
    let handshake = host.setup().tls.as_ref()?.web.accept(socket);
    Some(Box::new(timeout(host.limits.handshake_seconds.duration(), handshake).await.ok()?.ok()?))
}
