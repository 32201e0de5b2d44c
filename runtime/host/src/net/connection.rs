//! The actor of one connection: requests go to the pipeline in order, and replies leave in order.
//!
//! The next request starts as soon as the one before is sealed, so pipelined requests share a
//! sync. A reply is written only when it is durable.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use agtp_core::{
    request::{Outgoing, Source},
    setup::tenants::Tunnel,
};
use agtp_wire::{HeaderValue, header};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::{Notify, mpsc},
};

use super::{Ingress, connection_table::ConnectionSlot, frames::Frames};

const REPLIES_WAITING_MAX: usize = 16;
/// A client must read this many bytes within `stall_seconds`, or its connection is closed.
const WRITE_BYTES: usize = 64 * 1024;
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct Connection;

impl Connection {
    pub(crate) fn new(
        ingress: Arc<Ingress>,
        socket: std::net::TcpStream,
        address: IpAddr,
        slot: ConnectionSlot,
        cx: &mut Context<Self>,
    ) -> Self {
        let life = async move {
            if let Err(cause) = converse(&ingress, socket, address, slot).await {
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
    ingress: &Arc<Ingress>,
    socket: std::net::TcpStream,
    address: IpAddr,
    slot: ConnectionSlot,
) -> io::Result<()> {
    let Some(tls) = ingress.shard.setup().tls.as_ref().map(|tls| tls.agtp.clone()) else {
        return Ok(());
    };
    let handshake = Box::pin(tls.accept(TcpStream::from_std(socket)?));
    let stream = tokio::select! {
        done = ingress.node.clock().timeout(ingress.node.limits().handshake_seconds.duration(), handshake) => done.ok_or(io::ErrorKind::TimedOut)??,
        _ = slot.ending() => return Ok(()),
    };
    let source = ingress.source_of(
        address,
        stream.get_ref().1.peer_certificates().unwrap_or_default(),
        &slot,
    );
    let (reader, mut writer) = tokio::io::split(Box::new(stream));
    let mut frames = Frames::new(reader, ingress);
    let (replies, waiting) = mpsc::channel(REPLIES_WAITING_MAX);
    let hung_up = Notify::new();
    // Wait for both halves, so that a client that disconnects cannot cancel a running request.
    let (may_be_sending, written) = tokio::join!(
        take_requests(ingress, &source, &mut frames, replies, &slot, &hung_up),
        send_replies(ingress, &mut writer, waiting, &hung_up)
    );
    if let Some(tunnel) = written? {
        let connection = tokio::io::join(frames.into_stream(), writer);
        return Box::pin(carry_for_worker(ingress, tunnel, connection, slot)).await;
    } else if may_be_sending {
        tokio::select! {
            () = frames.linger(LINGER) => {}
            () = slot.lost() => {}
        }
    }
    Ok(())
}

/// A host that is stopping needs its workers to the last. So it neither asks them to move, nor waits
/// for their connections to close.
async fn carry_for_worker(
    ingress: &Ingress,
    tunnel: Tunnel,
    connection: impl AsyncRead + AsyncWrite,
    slot: ConnectionSlot,
) -> io::Result<()> {
    let stopping = ingress.node.stopping();
    let ending = slot.give_to_remote_worker();
    let must_move = async {
        ending.await;
        if stopping.initialized() {
            std::future::pending().await
        }
    };
    let free_slot = async move {
        stopping.wait().await;
        drop(slot);
        std::future::pending().await
    };
    tokio::select! {
        carried = tunnel.carry(connection, must_move) => carried,
        never = free_slot => never,
    }
}

/// Returns whether the client may still be sending.
async fn take_requests(
    ingress: &Arc<Ingress>,
    source: &Source,
    frames: &mut Frames<impl AsyncRead + Unpin>,
    replies: mpsc::Sender<Box<Outgoing>>,
    slot: &ConnectionSlot,
    hung_up: &Notify,
) -> bool {
    loop {
        tokio::select! {
            biased;
            has_more = frames.has_more(ingress) => if !has_more { return false },
            () = slot.last_call() => return false,
            () = replies.closed() => return false,
        }
        let (mut reply, is_last) =
            match take_request(ingress, source, slot, frames, &replies, Some(hung_up)).await {
                RequestRead::Reply { reply, is_last } => (reply, is_last),
                RequestRead::Unanswered => return true,
                RequestRead::Nothing => return false,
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

/// The outcome of reading and handling one request.
pub(crate) enum RequestRead {
    Reply {
        reply: Box<Outgoing>,
        is_last: bool,
    },
    /// The connection must close with no reply.
    Unanswered,
    /// Its sender stalled or left.
    Nothing,
}

/// `hung_up` is notified if the client closes the connection while a stream is being answered.
pub(crate) async fn take_request(
    ingress: &Arc<Ingress>,
    source: &Source,
    slot: &ConnectionSlot,
    frames: &mut Frames<impl AsyncRead + Unpin>,
    chunks: &mpsc::Sender<Box<Outgoing>>,
    hung_up: Option<&Notify>,
) -> RequestRead {
    let request = tokio::select! {
        biased;
        request = frames.request(ingress, source) => request,
        () = slot.lost() => return RequestRead::Nothing,
    };
    let asked_at = ingress.node.clock().instant();
    let (sealed, is_last) = match request {
        Ok(Some((request, _reservation))) => {
            let is_a_stream = request.headers.get(header::ACCEPT_STREAM).is_some();
            let watch_connection = async {
                frames.closed().await;
                hung_up.inspect(|hung_up| hung_up.notify_one());
                std::future::pending().await
            };
            let sealed = tokio::select! {
                biased;
                sealed = Box::pin(ingress.pipeline.handle(source, request, chunks)) => sealed,
                never = watch_connection, if is_a_stream => never,
            };
            (sealed, slot.is_ending())
        }
        Ok(None) => return RequestRead::Nothing,
        Err(failure) => (Box::pin(ingress.pipeline.refuse_unread(source, failure)).await, true),
    };
    let Some(mut sealed) = sealed else { return RequestRead::Unanswered };
    sealed.proven.inspect(|agent| slot.prove(*agent, false));
    sealed.outgoing.asked_at = Some(asked_at);
    let is_last = is_last || sealed.outgoing.tunnel.is_some();
    RequestRead::Reply { reply: sealed.outgoing, is_last }
}

/// Returns early, with the stream still open, after a reply that has a tunnel.
pub(crate) async fn send_replies(
    ingress: &Ingress,
    mut stream: impl AsyncWrite + Unpin,
    mut waiting: mpsc::Receiver<Box<Outgoing>>,
    hung_up: &Notify,
) -> io::Result<Option<Tunnel>> {
    let stall = ingress.node.limits().stall_seconds.duration();
    let clock = ingress.node.clock();
    let mut greeting = Some(ingress.shard.setup().supported_methods.clone());
    while let Some(mut outgoing) = tokio::select! {
        biased;
        outgoing = waiting.recv() => outgoing,
        () = hung_up.notified() => return Err(io::ErrorKind::BrokenPipe.into()),
    } {
        let (asked_at, tunnel) = (outgoing.asked_at, outgoing.tunnel.take());
        let (mut response, _reservation) = outgoing.durable().await.map_err(io::Error::other)?;
        asked_at.inspect(|asked_at| {
            ingress.node.meter().note(response.status, clock.instant() - *asked_at)
        });
        if let Some(methods) = greeting.take() {
            response.headers.set(header::SUPPORTED_METHODS, methods.clone());
        }
        let mut bytes = Vec::with_capacity(2048 + response.body.len());
        response.encode(&mut bytes);
        drop(response);
        for part in bytes.chunks(WRITE_BYTES) {
            clock.timeout(stall, stream.write_all(part)).await.ok_or(io::ErrorKind::TimedOut)??;
        }
        clock.timeout(stall, stream.flush()).await.ok_or(io::ErrorKind::TimedOut)??;
        if tunnel.is_some() {
            return Ok(tunnel);
        }
    }
    clock.timeout(stall, stream.shutdown()).await.ok_or(io::ErrorKind::TimedOut)?.map(|()| None)
}
