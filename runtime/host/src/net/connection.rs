//! The actor of one connection: requests go to the pipeline in order, and replies leave in order.
//!
//! The next request starts as soon as the one before is sealed, so pipelined requests share a
//! sync. A reply is written only when it is durable.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use agtp_wire::{HeaderValue, header};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
    time::timeout,
};

use super::{frames::Frames, places::Place, tls};
use crate::{
    host::Host,
    pipeline::{self, Outgoing, Peer},
};

const REPLIES_WAITING_MAX: usize = 16;
/// A client must take this much within the stall limit.
const WRITE_BYTES: usize = 64 * 1024;
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Connection;

impl Connection {
    pub(super) fn new(
        host: Arc<Host>,
        (socket, address): (std::net::TcpStream, IpAddr),
        place: Place,
        cx: &mut Context<Self>,
    ) -> Self {
        let life = async move {
            if let Err(cause) = converse(&host, socket, address, &place).await {
                tracing::debug!(%address, %cause, "a connection ended early");
            }
        };
        cx.spawn(life.into_actor(&Self).map(|(), _, cx| cx.stop()));
        Self
    }
}

impl Actor for Connection {
    type Context = Context<Self>;
}

async fn converse(
    host: &Arc<Host>,
    socket: std::net::TcpStream,
    address: IpAddr,
    place: &Place,
) -> io::Result<()> {
    let Some(tls) = host.setup().tls.as_ref().map(|tls| tls.agtp.clone()) else { return Ok(()) };
    let handshake = Box::pin(tls.accept(TcpStream::from_std(socket)?));
    let stream = tokio::select! {
        done = timeout(host.limits.handshake_seconds.duration(), handshake) => done??,
        _ = place.ending() => return Ok(()),
    };
    let peer = tls::peer(
        &host.setup(),
        address,
        stream.get_ref().1.peer_certificates().unwrap_or_default(),
    );
    peer.certified_agent(host).inspect(|agent| place.prove(*agent, true));
    let (reader, writer) = tokio::io::split(Box::new(stream));
    let mut frames = Frames::new(reader, host);
    let (replies, waiting) = mpsc::channel(REPLIES_WAITING_MAX);
    // Joined, not raced: a client that leaves cannot cut a request short.
    let (may_be_sending, written) = tokio::join!(
        take_requests(host, &peer, &mut frames, replies, place),
        send_replies(host, writer, waiting)
    );
    written?;
    if may_be_sending {
        tokio::select! {
            () = frames.linger(LINGER) => {}
            () = place.lost() => {}
        }
    }
    Ok(())
}

/// Returns whether the client may still be sending.
async fn take_requests(
    host: &Arc<Host>,
    peer: &Peer,
    frames: &mut Frames<impl AsyncRead + Unpin>,
    replies: mpsc::Sender<Box<Outgoing>>,
    place: &Place,
) -> bool {
    loop {
        tokio::select! {
            biased;
            has_more = frames.has_more(host) => if !has_more { return false },
            _ = place.ending() => return false,
            () = replies.closed() => return false,
        }
        let (mut reply, is_last) = match take_request((host, peer, place), frames, &replies).await {
            Taken::Reply { reply, is_last } => (reply, is_last),
            Taken::Unanswered => return true,
            Taken::Nothing => return false,
        };
        let is_large = reply.is_large();
        if is_last {
            reply.add_header(header::CONNECTION, HeaderValue::escaped("close"));
        }
        if replies.send(reply).await.is_err() || is_last {
            return true;
        }
        // Large replies do not pile up behind a slow reader.
        if is_large && replies.reserve_many(REPLIES_WAITING_MAX).await.is_err() {
            return false;
        }
    }
}

/// What has come of a request that had begun.
pub(super) enum Taken {
    Reply {
        reply: Box<Outgoing>,
        is_last: bool,
    },
    /// The connection must close with no reply.
    Unanswered,
    /// Its sender stalled or left.
    Nothing,
}

pub(super) async fn take_request(
    (host, peer, place): (&Arc<Host>, &Peer, &Place),
    frames: &mut Frames<impl AsyncRead + Unpin>,
    chunks: &mpsc::Sender<Box<Outgoing>>,
) -> Taken {
    let request = tokio::select! {
        biased;
        request = frames.request(host, peer) => request,
        () = place.lost() => return Taken::Nothing,
    };
    let asked_at = std::time::Instant::now();
    let (sealed, is_last) = match request {
        Ok(Some((request, _charge))) => {
            (Box::pin(pipeline::handle(host, peer, request, Some(chunks))).await, place.is_ending())
        }
        Ok(None) => return Taken::Nothing,
        Err(failure) => (Box::pin(pipeline::refuse_unread(host, peer, failure)).await, true),
    };
    let Some(mut sealed) = sealed else { return Taken::Unanswered };
    sealed.proven.inspect(|agent| place.prove(*agent, false));
    sealed.outgoing.asked_at = Some(asked_at);
    Taken::Reply { reply: sealed.outgoing, is_last }
}

pub(super) async fn send_replies(
    host: &Host,
    mut stream: impl AsyncWrite + Unpin,
    mut waiting: mpsc::Receiver<Box<Outgoing>>,
) -> io::Result<()> {
    let stall = host.limits.stall_seconds.duration();
    let mut greeting = Some(host.setup().supported_methods.clone());
    while let Some(outgoing) = waiting.recv().await {
        let asked_at = outgoing.asked_at;
        let (mut response, _charge) = outgoing.durable().await.map_err(io::Error::other)?;
        asked_at.inspect(|asked_at| host.meter.note(response.status, asked_at.elapsed()));
        if let Some(methods) = greeting.take() {
            response.headers.set(header::SUPPORTED_METHODS, methods.clone());
        }
        let mut bytes = Vec::with_capacity(2048 + response.body.len());
        response.encode(&mut bytes);
        drop(response);
        for part in bytes.chunks(WRITE_BYTES) {
            timeout(stall, stream.write_all(part)).await??;
        }
        timeout(stall, stream.flush()).await??;
    }
    timeout(stall, stream.shutdown()).await?
}
