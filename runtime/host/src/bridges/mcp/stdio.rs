//! MCP on standard input and output, as an AGTP client of a running host.

use std::sync::Arc;

use agtp_client::{Call, Client};
use agtp_core::{error::Error, failures::invalid};
use agtp_model::{Failure, SideEffects};
use agtp_wire::Response;
use quick_cache::sync::Cache;
use rmcp::ServiceExt;

use super::{BridgedRequest, RequestSender, TOOLS_CACHED, Tools};

/// Offers the endpoints that an agent may call as MCP tools, until standard input ends. `client` is
/// asked before each request, since a host that was started again may be at another address.
pub async fn serve_mcp_on_stdio(
    client: impl Fn() -> Result<Arc<Client>, String> + Send + Sync + 'static,
) -> Result<(), Error> {
    let tools = Tools { sender: Remote(client), known: Arc::new(Cache::new(TOOLS_CACHED)) };
    let session = tools.serve((tokio::io::stdin(), tokio::io::stdout())).await;
    let session = session.map_err(|cause| {
        Error::Refused(format!(
            "no MCP client spoke on standard input ({cause}); have one run this command"
        ))
    })?;
    session.waiting().await.map(drop).map_err(|cause| Error::Refused(cause.to_string()))
}

struct Remote<F>(F);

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
