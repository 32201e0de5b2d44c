//! MCP on standard input and output, as an AGTP client of a running host.

use std::{sync::Arc, time::Duration};

use agtp_client::{Call, Client};
use agtp_core::{error::Error, failures::invalid};
use agtp_model::{Failure, SideEffects};
use agtp_wire::Response;
use rmcp::{Peer, RoleServer, ServiceExt, model::ProtocolVersion};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::{
    changes::ListWatch,
    message::mend_message,
    sender::{BridgedRequest, RequestSender},
    server::{Tools, known_tools},
};

const LINE_BYTES_MAX: u64 = 64 * 1024 * 1024;
/// Before a host that did not answer is asked for its tools again.
const PAUSE: Duration = Duration::from_secs(5);

/// Offers the endpoints that an agent may call as MCP tools, until standard input ends. `client` is
/// asked before each request, since a host that was started again may be at another address.
pub async fn serve_mcp_on_stdio(
    client: impl Fn() -> Result<Arc<Client>, String> + Send + Sync + 'static,
) -> Result<(), Error> {
    let client = Arc::new(client);
    let tools = Tools { sender: Remote(Arc::clone(&client)), known: known_tools() };
    let (input, mended) = tokio::io::duplex(64 * 1024);
    tokio::spawn(mend_input(mended));
    let session = tools.serve((input, tokio::io::stdout())).await;
    let session = session.map_err(|cause| {
        Error::Refused(format!(
            "no MCP client spoke on standard input ({cause}); have one run this command"
        ))
    })?;
    let peer = session.peer().clone();
    // A client of the protocol that has no handshake subscribes for itself.
    let has_shaken_hands = peer
        .peer_info()
        .is_some_and(|info| info.protocol_version <= ProtocolVersion::LATEST_WITH_INITIALIZE);
    tokio::select! {
        ended = session.waiting() => ended.map(drop).map_err(|cause| Error::Refused(cause.to_string())),
        never = tell_of_changes(Remote(client), peer), if has_shaken_hands => never,
    }
}

async fn mend_input(mut mended: DuplexStream) -> std::io::Result<()> {
    let mut input = BufReader::new(tokio::io::stdin());
    loop {
        let mut line = Vec::new();
        if (&mut input).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        mended.write_all(&mend_message(&line)).await?;
    }
}

#[expect(
    clippy::disallowed_methods,
    reason = "it is a client of the host, and has no share in its clock"
)]
async fn tell_of_changes<T>(sender: impl RequestSender, client: Peer<RoleServer>) -> T {
    let mut watch = ListWatch::default();
    loop {
        match watch.changed(&sender).await {
            // A client that has left ends the session.
            Ok(()) => _ = client.notify_tool_list_changed().await,
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

struct Remote<F>(Arc<F>);

impl<F: Fn() -> Result<Arc<Client>, String> + Send + Sync + 'static> RequestSender for Remote<F> {
    async fn send(
        &self,
        BridgedRequest { method, target, body, headers, chunks }: BridgedRequest,
    ) -> Result<Response, Failure> {
        let client = self.0().map_err(|cause| Failure::new(503, "host-unreachable", cause))?;
        let call = Call::new(&method, target.parse().map_err(invalid)?);
        let call = headers
            .iter()
            .fold(if body.is_null() { call } else { call.json(&body) }, |call, (name, value)| {
                call.header(name, value)
            });
        let reply = match chunks {
            Some(chunks) => {
                client
                    .stream_numbered(&call, |number, chunk| _ = chunks.try_send((number, chunk)))
                    .await
            }
            None => client.send(&call).await,
        };
        reply.map(|reply| reply.response().clone()).map_err(|cause| {
            let mut failure = Failure::new(503, "host-unreachable", &cause);
            if matches!(
                cause,
                agtp_client::Error::Interrupted(_)
                    | agtp_client::Error::TimedOut(_)
                    | agtp_client::Error::Rejected(..)
            ) {
                failure.side_effects = SideEffects::Unknown;
            }
            failure
        })
    }
}
