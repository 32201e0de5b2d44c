//! One TLS connection, with nothing verified and nothing repeated.

use std::{
    io,
    task::{Context, Waker},
    time::Duration,
};

use agtp_wire::{Decoder, FrameLimits, HostPort, Request, Response};
use bytes::BytesMut;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::Error;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: usize = 128 * 1024 * 1024;
const READ_BYTES_MIN: usize = 4096;

/// For load generators and tests. Most callers want [`Client::send`](crate::Client::send).
#[derive(Debug)]
pub struct Connection {
    stream: TlsStream<TcpStream>,
    decoder: Decoder<Response>,
    buffer: BytesMut,
}

impl Connection {
    pub(crate) async fn open(tls: &TlsConnector, host: &HostPort) -> Result<Self, Error> {
        let connect = async {
            let name = ServerName::try_from(host.host().to_owned()).map_err(io::Error::other)?;
            let socket = TcpStream::connect((host.host(), host.port())).await?;
            socket.set_nodelay(true)?;
            tls.connect(name, socket).await
        };
        let stream = tokio::time::timeout(CONNECT_TIME_MAX, connect)
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let mut limits = FrameLimits::default();
        limits.body_bytes = REPLY_BYTES_MAX;
        Ok(Self {
            stream: stream.map_err(|cause| Error::Unreachable(host.clone(), cause))?,
            decoder: Decoder::new(limits),
            buffer: BytesMut::new(),
        })
    }

    /// Sends a request and waits, without limit, for its response.
    pub async fn exchange(&mut self, request: &Request) -> io::Result<Response> {
        let mut bytes = Vec::with_capacity(1024 + request.body.len());
        request.encode(&mut bytes);
        match self.write(&bytes).await {
            Ok(()) => self.read().await,
            // A host that refuses a body stops reading it, but has said why.
            Err(cause) => self.read().await.map_err(|_| cause),
        }
    }

    /// Sends bytes as they are.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// Waits, without limit, for the next response.
    pub async fn read(&mut self) -> io::Result<Response> {
        loop {
            if let Some(response) =
                self.decoder.decode(&mut self.buffer).map_err(io::Error::other)?
            {
                return Ok(response);
            }
            self.buffer.reserve(READ_BYTES_MIN);
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the host closed the connection",
                ));
            }
        }
    }

    /// An idle connection has nothing to read. If it has, that is its end.
    pub(crate) fn is_alive(&mut self) -> bool {
        let mut byte = [0];
        let read = std::pin::pin!(self.stream.read(&mut byte));
        self.buffer.is_empty() && read.poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}
