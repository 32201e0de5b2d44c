//! AGTP over QUIC: one stream for each request, under the same certificates and limits as TCP.

use std::{net::SocketAddr, sync::Arc};

use agtp_core::{error::Error, request::Source};
use futures_util::{StreamExt, stream::FuturesUnordered};
use quinn::{
    Connection, Endpoint, Incoming, RecvStream, SendStream, ServerConfig, TransportConfig, VarInt,
    crypto::rustls::QuicServerConfig,
};
use tokio::sync::{Notify, mpsc};

use super::{
    Ingress,
    connection::{RequestRead, send_replies, take_request},
    connection_table::ConnectionSlot,
    frames::Frames,
    listener::cannot_listen,
};

/// As many as a TCP connection may have waiting.
const STREAMS_MAX: u32 = 16;
/// What a client may send ahead of the host's reading.
const WINDOW_BYTES: u32 = 256 * 1024;
const HANDSHAKES_WAITING_MAX: usize = 1024;
const CHUNKS_WAITING_MAX: usize = 4;

pub(crate) fn start(ingress: &Arc<Ingress>, address: SocketAddr) -> Result<(), Error> {
    let endpoint = config(ingress).and_then(|config| Endpoint::server(config, address));
    let endpoint =
        endpoint.map_err(|cause| cannot_listen(address, "--listen, for UDP too", &cause))?;
    let ingress = Arc::clone(ingress);
    actix_rt::spawn(async move {
        while let Some(incoming) = endpoint.accept().await {
            // Rate and connection limits go by address, so the sender must first prove its address.
            if !incoming.remote_address_validated() {
                let _ = incoming.retry();
                continue;
            }
            ingress.connections.room().await;
            match ingress.connections.take(incoming.remote_address().ip()) {
                Some(slot) => {
                    let own = Arc::clone(&ingress);
                    ingress
                        .node
                        .arbiters()
                        .spawn(async move || _ = converse(&own, incoming, &slot).await);
                }
                None => incoming.refuse(),
            }
        }
    });
    Ok(())
}

/// Builds the configuration with the current certificate. It issues no session tickets, so there is
/// no early data.
fn config(ingress: &Ingress) -> std::io::Result<ServerConfig> {
    let setup = ingress.shard.setup();
    let idle = ingress.node.limits().idle_connection_seconds.duration();
    let tls = setup.tls.as_ref().ok_or(std::io::ErrorKind::NotFound)?.agtp.config();
    let mut config = ServerConfig::with_crypto(Arc::new(
        QuicServerConfig::try_from(Arc::clone(tls)).map_err(std::io::Error::other)?,
    ));
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(STREAMS_MAX.into())
        .max_concurrent_uni_streams(0_u32.into())
        .datagram_receive_buffer_size(None);
    transport
        .stream_receive_window(WINDOW_BYTES.into())
        .receive_window(WINDOW_BYTES.into())
        .send_window(WINDOW_BYTES.into());
    // A slow handler must not look like a dead connection, so `converse` judges idleness itself.
    transport
        .max_idle_timeout(idle.try_into().ok())
        .keep_alive_interval(Some((idle / 3).min(std::time::Duration::from_secs(10))));
    config.transport_config(Arc::new(transport)).max_incoming(HANDSHAKES_WAITING_MAX);
    config.incoming_buffer_size(u64::from(WINDOW_BYTES));
    Ok(config)
}

async fn converse(ingress: &Arc<Ingress>, incoming: Incoming, slot: &ConnectionSlot) -> Option<()> {
    let address = incoming.remote_address().ip();
    let handshake = incoming.accept_with(Arc::new(config(ingress).ok()?)).ok()?;
    let connection = tokio::select! {
        done = ingress.node.clock().timeout(ingress.node.limits().handshake_seconds.duration(), handshake) => done?.ok()?,
        _ = slot.ending() => return None,
    };
    let chain = connection
        .peer_identity()
        .and_then(|chain| chain.downcast::<Vec<_>>().ok())
        .unwrap_or_default();
    let source = ingress.source_of(address, &chain, slot);
    let mut requests = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            _ = slot.ending() => break,
            Some(()) = requests.next() => {}
            stream = connection.accept_bi(), if requests.len() < STREAMS_MAX as usize => match stream {
                Ok(stream) => requests.push(answer(ingress, &source, slot, &connection, stream)),
                Err(_) => break,
            },
            () = ingress.node.clock().sleep(ingress.node.limits().idle_connection_seconds.duration()), if requests.is_empty() => break,
        }
    }
    // Finish the open requests, so that a client that disconnects cannot cancel them.
    requests.count().await;
    connection.close(VarInt::from_u32(0), b"");
    Some(())
}

async fn answer(
    ingress: &Arc<Ingress>,
    source: &Source,
    slot: &ConnectionSlot,
    connection: &Connection,
    (mut send, receive): (SendStream, RecvStream),
) {
    let (replies, waiting) = mpsc::channel(CHUNKS_WAITING_MAX);
    // Each request ends its own stream, so a client that has left is noticed only by a write.
    let hung_up = &Notify::new();
    let take = async move {
        match take_request(
            ingress,
            source,
            slot,
            &mut Frames::new(receive, ingress),
            &replies,
            None,
        )
        .await
        {
            RequestRead::Reply { reply, .. } => _ = replies.send(reply).await,
            RequestRead::Unanswered => connection.close(VarInt::from_u32(0), b""),
            RequestRead::Nothing => {}
        }
    };
    if tokio::join!(take, send_replies(ingress, &mut send, waiting, hung_up)).1.is_ok() {
        // To close before the client has the reply would lose it.
        let _ = ingress
            .node
            .clock()
            .timeout(ingress.node.limits().stall_seconds.duration(), send.stopped())
            .await;
    } else {
        let _ = send.reset(VarInt::from_u32(0));
    }
}
