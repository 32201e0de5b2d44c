//! One request to a server: its progress, its cancellation, and what can go wrong with it.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use agtp_agent::{
    Context,
    hosting::{Fault, call_of},
};
use agtp_model::{Failure, Reason, SideEffects};
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{CancelledNotificationParam, ProgressNotificationParam, RequestId, ServerResult},
    service::PeerRequestOptions,
};
use serde_json::{Value, json};
use tokio::{sync::broadcast::error::RecvError, time::timeout};

use crate::{
    offer::client_request,
    shared::{Link, Shared},
};

/// How long a request waits for a server that is being started again.
const PATIENCE: Duration = Duration::from_secs(5);

/// If it is dropped before an answer, the server is told to stop, and is then looked at.
struct Unanswered<'a> {
    shared: &'a Shared,
    request: Option<(Peer<RoleClient>, RequestId)>,
}

impl Shared {
    /// Sends a request, and returns its result. Progress goes to the caller as chunks.
    pub(crate) async fn request(
        &self,
        (method, mut params): (&str, Value),
        acts: bool,
        cx: &Context,
    ) -> Result<Value, Fault> {
        let port = &call_of(cx).port;
        if let Some(traceparent) = cx.traceparent() {
            params["_meta"] = json!({"traceparent": traceparent});
        }
        let peer = self.peer(cx).await?;
        if acts {
            port.note_outside(SideEffects::Unknown);
        }
        let answer = tokio::select! {
            biased;
            answer = timeout(self.plan.timeout, self.exchange(peer, method, params, cx)) => answer,
            () = port.clone().caller_left() => {
                let explanation = "its caller hung up, so the MCP server was told to stop";
                return Err(Fault::Refused(Failure::new(409, "call-cancelled", explanation)));
            }
        };
        let answer = answer.map_err(|_| fail(Reason::UpstreamTimeout, "did not answer in time"))?;
        let result = json!(answer.map_err(|cause| self.explain(cause))?);
        if result["resultType"].as_str().is_some_and(|kind| kind != "complete") {
            let what = "asked for input or began a task, which this host does not carry";
            return Err(fail(Reason::UpstreamError, what));
        }
        Ok(result)
    }

    /// Nothing goes to it before what the turn rests on is durable.
    async fn peer(&self, cx: &Context) -> Result<Peer<RoleClient>, Fault> {
        cx.settle().await?;
        let mut link = self.link.subscribe();
        let is_up = |link: &Link| matches!(link, Link::Up(peer) if !peer.is_transport_closed());
        if let Ok(Ok(link)) = timeout(PATIENCE, link.wait_for(is_up)).await
            && let Link::Up(peer) = &*link
        {
            return Ok(peer.clone());
        }
        let explanation = "the MCP server behind this agent is down, so nothing was done; the operator's log says why";
        Err(Fault::Refused(Failure::new(503, "agent-unavailable", explanation).retry_after(10)))
    }

    async fn exchange(
        &self,
        peer: Peer<RoleClient>,
        method: &str,
        params: Value,
        cx: &Context,
    ) -> Result<ServerResult, ServiceError> {
        // Before the request is sent, since only then is its token known.
        let mut reports = self.progress.subscribe();
        let request = client_request(method, params)?;
        let sent = peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
        let mut unanswered = Unanswered { shared: self, request: Some((peer, sent.id.clone())) };
        let token = sent.progress_token.clone();
        let pass_on_progress = async {
            loop {
                match reports.recv().await {
                    Ok(report) if report.progress_token == token => {
                        // Progress that cannot be sent must not fail the call.
                        let _ = call_of(cx).port.clone().emit(chunk_of(report)).await;
                    }
                    Ok(_) | Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => std::future::pending().await,
                }
            }
        };
        let answer = tokio::select! {
            biased;
            never = pass_on_progress => never,
            answer = sent.await_response() => answer,
        };
        if matches!(answer, Ok(_) | Err(ServiceError::McpError(_))) {
            self.answers.fetch_add(1, Relaxed);
            unanswered.request = None;
        }
        answer
    }

    fn explain(&self, cause: ServiceError) -> Fault {
        match cause {
            ServiceError::McpError(error) => fail(
                Reason::UpstreamError,
                &format!("answered error {}: {:.500}", error.code.0, error.message),
            ),
            ServiceError::UnexpectedResponse
            | ServiceError::ResponseDecode { .. }
            | ServiceError::ResponseTooLarge { .. } => {
                fail(Reason::UpstreamMalformedResponse, "sent what cannot be read, or is too large")
            }
            cause => {
                tracing::warn!(agent = self.name, cause = ?self.without_url(cause), "a call to an MCP server was cut off");
                fail(Reason::UpstreamConnectionError, "was lost during the call")
            }
        }
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Some((peer, id)) = self.request.take() else { return };
        self.shared.look_again.notify_one();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let cancel = CancelledNotificationParam::new(Some(id), None);
            runtime.spawn(async move { timeout(PATIENCE, peer.notify_cancelled(cancel)).await });
        }
    }
}

fn chunk_of(report: ProgressNotificationParam) -> Value {
    json!({"progress": report.progress, "total": report.total, "message": report.message})
}

fn fail(reason: Reason, what: &str) -> Fault {
    Fault::Refused(Failure::new(422, reason, format!("the MCP server behind this agent {what}")))
}
