//! One request to a server, and what its answer means.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use agtp_agent::{
    Context,
    hosting::{Fault, LARGE_ANSWERS, call_of},
};
use agtp_model::{Failure, Reason, Schema, SideEffects};
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{CallToolResponse, ReadResourceResponse},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{ToolServer, shared::Link};

pub(crate) const ERRORS: [&str; 5] = [
    "tool_error",
    Reason::UpstreamError.as_str(),
    Reason::UpstreamTimeout.as_str(),
    Reason::UpstreamConnectionError.as_str(),
    Reason::UpstreamMalformedResponse.as_str(),
];
/// How long a request waits for a server that is being started again.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Tool {
    pub(crate) server: Arc<ToolServer>,
    pub(crate) name: String,
    pub(crate) acts: bool,
    /// What its `structuredContent` must fit.
    pub(crate) structure: Option<Schema>,
}

impl Tool {
    pub(crate) async fn call(
        self: Arc<Self>,
        arguments: Value,
        cx: &Context,
    ) -> Result<Value, Fault> {
        let mut params = json!({"name": self.name, "arguments": arguments});
        if let Some(traceparent) = cx.traceparent() {
            params["_meta"] = json!({"traceparent": traceparent});
        }
        let params = typed(params)?;
        let peer = self.server.peer(cx).await?;
        if self.acts {
            call_of(cx).port.note_outside(SideEffects::Unknown);
        }
        let CallToolResponse::Complete(result) =
            self.server.await_answer(peer.call_tool_once(params)).await?
        else {
            return Err(wants_more());
        };
        if result.is_error == Some(true) {
            return Err(Fault::Refused(
                Failure::new(422, "tool_error", "the tool reports an error; see content")
                    .with("content", result.content)
                    .with("structuredContent", result.structured_content),
            ));
        }
        let mut output = json!({"content": result.content});
        let mut structured = result.structured_content.unwrap_or_default();
        if let Some(schema) = self.structure.clone() {
            let is_slow = schema.is_slow_for(&structured);
            let check = move || schema.validate(&structured).map(|()| structured);
            structured = LARGE_ANSWERS.run_if(is_slow, check).await.map_err(|fault| {
                fail(
                    Reason::UpstreamMalformedResponse,
                    &format!(
                        "sent what its own output schema does not allow: {}",
                        fault.explanation
                    ),
                )
            })?;
        }
        if !structured.is_null() {
            output["structuredContent"] = structured;
        }
        Ok(output)
    }
}

pub(crate) async fn resources(
    server: Arc<ToolServer>,
    input: Value,
    cx: &Context,
) -> Result<Value, Fault> {
    let peer = server.peer(cx).await?;
    let Some(uri) = input.get("uri").or(input.get("mcp_resource_uri")) else {
        let listed = server
            .await_answer(peer.list_resources(Some(typed(json!({"cursor": input["cursor"]}))?)))
            .await?;
        return Ok(json!({"resources": listed.resources, "nextCursor": listed.next_cursor}));
    };
    match server.await_answer(peer.read_resource_once(typed(json!({"uri": uri}))?)).await? {
        ReadResourceResponse::Complete(read) => Ok(json!({"contents": read.contents})),
        _ => Err(wants_more()),
    }
}

impl ToolServer {
    /// Nothing goes to it before what the turn rests on is durable.
    async fn peer(&self, cx: &Context) -> Result<Peer<RoleClient>, Fault> {
        cx.settle().await?;
        let mut link = self.shared.link.subscribe();
        let is_up = |link: &Link| matches!(link, Link::Up(peer) if !peer.is_transport_closed());
        if let Ok(Ok(link)) = timeout(PATIENCE, link.wait_for(is_up)).await
            && let Link::Up(peer) = &*link
        {
            return Ok(peer.clone());
        }
        let explanation = "the MCP server behind this agent is down, so nothing was done; the operator's log says why";
        Err(Fault::Refused(Failure::new(503, "agent-unavailable", explanation).retry_after(10)))
    }

    /// Whatever ends the wait but an answer, the server is told to stop, and is then looked at.
    async fn await_answer<T>(
        &self,
        answer: impl Future<Output = Result<T, ServiceError>>,
    ) -> Result<T, Fault> {
        let shared = &self.shared;
        let mut suspicion = Suspicion(Some(self));
        let answer = timeout(shared.plan.timeout, answer).await;
        if matches!(answer, Ok(Ok(_) | Err(ServiceError::McpError(_)))) {
            shared.answers.fetch_add(1, Relaxed);
            suspicion.0 = None;
        }
        answer.map_err(|_| fail(Reason::UpstreamTimeout, "did not answer in time"))?.map_err(|cause| match cause {
            ServiceError::McpError(error) => fail(Reason::UpstreamError, &format!("answered error {}: {:.500}", error.code.0, error.message)),
            ServiceError::UnexpectedResponse | ServiceError::ResponseDecode { .. } | ServiceError::ResponseTooLarge { .. } => {
                fail(Reason::UpstreamMalformedResponse, "sent what cannot be read, or is too large")
            }
            cause => {
                tracing::warn!(agent = shared.name, cause = ?shared.without_url(cause), "a call to an MCP server was cut off");
                fail(Reason::UpstreamConnectionError, "was lost during the call")
            }
        })
    }
}

struct Suspicion<'a>(Option<&'a ToolServer>);

impl Drop for Suspicion<'_> {
    fn drop(&mut self) {
        self.0.inspect(|server| server.shared.look_again.notify_one());
    }
}

fn typed<T: DeserializeOwned>(params: Value) -> Result<T, Fault> {
    serde_json::from_value(params).map_err(|cause| Fault::Internal(cause.to_string()))
}

fn wants_more() -> Fault {
    fail(Reason::UpstreamError, "asked for input or began a task, which this host does not carry")
}

fn fail(reason: Reason, what: &str) -> Fault {
    Fault::Refused(Failure::new(422, reason, format!("the MCP server behind this agent {what}")))
}
