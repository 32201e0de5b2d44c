//! One connection, with nothing verified and nothing repeated.

use std::{
    io,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use agtp_wire::{Decoder, FrameLimits, HostPort, Request, Response};
use bytes::BytesMut;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Chain, Join, ReadHalf, WriteHalf},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{Error, Locator, Place};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);
/// For a place that has another after it.
const EARLIER_PLACE_TIME_MAX: Duration = Duration::from_secs(2);
/// A reply may take hours. Probes keep a NAT from dropping the connection meanwhile, and end the
/// wait if the host's machine is gone.
const KEEP_ALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));
const READ_BYTES_MIN: usize = 4096;

/// For load generators and tests. Most callers want [`Client::send`](crate::Client::send).
#[derive(Debug)]
pub struct Connection {
    stream: Stream,
    decoder: Decoder<Response>,
    buffer: BytesMut,
}

/// A connection that carries AGTP no more. It reads first what came with the last response.
pub type Upgraded = Join<Chain<io::Cursor<BytesMut>, ReadHalf<Tls>>, WriteHalf<Tls>>;
type Tls = Box<TlsStream<TcpStream>>;

#[derive(Debug)]
enum Stream {
    Tcp(Tls),
    #[cfg(feature = "quic")]
    Quic(crate::quic::Quic),
}

/// How a client opens its connections.
pub(crate) struct Dialler {
    pub(crate) tls: TlsConnector,
    pub(crate) locator: Option<Arc<dyn Locator>>,
    pub(crate) reply_bytes_max: usize,
    #[cfg(feature = "quic")]
    pub(crate) by_quic: bool,
}

impl Dialler {
    pub(crate) async fn open(&self, host: &HostPort) -> Result<Connection, Error> {
        let connect = async {
            #[cfg(feature = "quic")]
            if self.by_quic {
                return crate::quic::Quic::open(self.tls.config(), host).await.map(Stream::Quic);
            }
            match &self.locator {
                Some(locator) => self.first_to_answer(locator.locate(host).await).await,
                None => {
                    self.secure(host.host(), TcpStream::connect((host.host(), host.port())).await?)
                        .await
                }
            }
        };
        let stream = tokio::time::timeout(CONNECT_TIME_MAX, connect)
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let mut limits = FrameLimits::default();
        limits.body_bytes = self.reply_bytes_max;
        Ok(Connection {
            stream: stream.map_err(|cause| Error::Unreachable(host.clone(), cause))?,
            decoder: Decoder::new(limits),
            buffer: BytesMut::new(),
        })
    }

    async fn first_to_answer(&self, places: Vec<io::Result<Place>>) -> io::Result<Stream> {
        let mut causes = Vec::new();
        let last = places.len().saturating_sub(1);
        for (number, place) in places.into_iter().enumerate() {
            let connect = async {
                let Place { name, addresses } = place?;
                self.secure(&name, TcpStream::connect(&*addresses).await?).await
            };
            let patience = if number == last { CONNECT_TIME_MAX } else { EARLIER_PLACE_TIME_MAX };
            match tokio::time::timeout(patience, connect)
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(stream) => return Ok(stream),
                Err(cause) => causes.push(cause),
            }
        }
        // A refusal to dial says more than a name that does not exist.
        let is_barred = |cause: &io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
        let kind = if causes.iter().any(is_barred) {
            io::ErrorKind::PermissionDenied
        } else {
            io::ErrorKind::Other
        };
        Err(io::Error::new(kind, Vec::from_iter(causes.iter().map(ToString::to_string)).join("; ")))
    }

    async fn secure(&self, name: &str, socket: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEP_ALIVE)?;
        Ok(Stream::Tcp(Box::new(self.tls.connect(name, socket).await?)))
    }
}

impl Connection {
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
        match &mut self.stream {
            Stream::Tcp(stream) => {
                stream.write_all(bytes).await?;
                stream.flush().await
            }
            #[cfg(feature = "quic")]
            Stream::Quic(quic) => quic.send(bytes).await,
        }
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
            let read = match &mut self.stream {
                Stream::Tcp(stream) => stream.read_buf(&mut self.buffer).await?,
                #[cfg(feature = "quic")]
                Stream::Quic(quic) => {
                    AsyncReadExt::read_buf(
                        quic.reply.as_mut().ok_or(io::ErrorKind::NotConnected)?,
                        &mut self.buffer,
                    )
                    .await?
                }
            };
            if read == 0 {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the host closed the connection",
                ));
            }
        }
    }

    pub(crate) fn into_upgraded(self) -> Result<Upgraded, agtp_model::Invalid> {
        match self.stream {
            Stream::Tcp(stream) => {
                let (reader, writer) = tokio::io::split(stream);
                Ok(tokio::io::join(
                    AsyncReadExt::chain(io::Cursor::new(self.buffer), reader),
                    writer,
                ))
            }
            #[cfg(feature = "quic")]
            Stream::Quic(_) => Err(agtp_model::Invalid::new("this needs TCP; leave QUIC off")),
        }
    }

    /// An idle connection has nothing to read. If it has, that is its end.
    pub(crate) fn is_alive(&mut self) -> bool {
        self.buffer.is_empty()
            && match &mut self.stream {
                Stream::Tcp(stream) => std::pin::pin!(stream.read(&mut [0]))
                    .poll(&mut Context::from_waker(Waker::noop()))
                    .is_pending(),
                #[cfg(feature = "quic")]
                Stream::Quic(quic) => quic.is_alive(),
            }
    }
}
