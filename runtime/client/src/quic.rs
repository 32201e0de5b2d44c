//! A QUIC connection, on which each request has a stream of its own.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use agtp_wire::HostPort;
use quinn::{ClientConfig, Endpoint, RecvStream, crypto::rustls::QuicClientConfig};

#[derive(Debug)]
pub(crate) struct Quic {
    connection: quinn::Connection,
    /// Where the reply to the last request comes.
    pub(crate) reply: Option<RecvStream>,
}

impl Quic {
    /// UDP does not say when nobody listens, so only one address is tried: IPv4, if there is one.
    pub(crate) async fn open(tls: &Arc<rustls::ClientConfig>, host: &HostPort) -> io::Result<Self> {
        let addresses = tokio::net::lookup_host((host.host(), host.port())).await?;
        let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
        let own = if address.is_ipv4() {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        };
        let config = ClientConfig::new(Arc::new(
            QuicClientConfig::try_from(Arc::clone(tls)).map_err(io::Error::other)?,
        ));
        let handshake = Endpoint::client(own)?
            .connect_with(config, address, host.host())
            .map_err(io::Error::other)?;
        Ok(Self { connection: handshake.await?, reply: None })
    }

    pub(crate) async fn send(&mut self, request: &[u8]) -> io::Result<()> {
        let (mut send, reply) = self.connection.open_bi().await?;
        self.reply = Some(reply);
        send.write_all(request).await?;
        Ok(send.finish()?)
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.connection.close_reason().is_none()
    }
}
