//! MCP's Streamable HTTP at `/mcp`. Each request is let in on its own. A session's id is never looked
//! up: it only tells whose call a cancel means.

use std::{collections::HashMap, sync::Arc};

use agtp_core::{
    ids::new_id,
    node::{FREE_BYTES, Reservation},
    request::{ParsedBody, body_lane, unreadable_body},
};
use agtp_model::{Digest, Failure, json};
use agtp_wire::{HeaderValue, header};
use bytes::Bytes;
use futures_util::stream;
use http_body_util::Full;
use hyper::{Method, header::ACCEPT};
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::{Value, json};
use tokio::sync::SetOnce;

use super::{Answer, reply, request::HttpRequest};
use crate::bridges::mcp::{
    BridgedRequest, KnownTools, ListWatch, RequestSender, Tools, known_tools, mend_message,
};

const SESSION_ID: &str = "mcp-session-id";
const REST_WEIGHT_MAX: usize = 1024 * 1024;

const FORWARDED: [&str; 5] = [
    header::AUTHORITY_SCOPE,
    header::BUDGET_LIMIT,
    header::TRACEPARENT,
    header::TTL,
    header::ZONE_ID,
];

/// What all MCP clients of one listener share.
pub(crate) struct McpState {
    tools: KnownTools,
    /// The calls that are running, by [`call_key`]. Each is set when it is cancelled.
    calls: Mutex<HashMap<Digest, Arc<SetOnce<()>>>>,
}

impl McpState {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { tools: known_tools(), calls: Mutex::default() })
    }
}

/// Sends the MCP library's calls to the pipeline, as the client of one HTTP request.
struct HttpSender {
    http: HttpRequest,
    /// The arguments of a large call. They bypass the library, which would copy them many times.
    arguments: Mutex<Option<Value>>,
    /// The memory reserved for the parsed arguments, until they are serialized again.
    reservation: Mutex<Reservation>,
    /// Present for a call that a later request can cancel.
    call: Option<(Digest, Arc<SetOnce<()>>)>,
}

pub(crate) async fn respond(http: HttpRequest) -> Answer {
    if http.head.method == Method::GET && http.accepts(reply::EVENTS) {
        return tell_of_changes(http).await;
    }
    let (message, arguments, reservation) = match read_message(&http).await {
        Ok(read) => read,
        Err(failure) => return http.connection.refuse(failure).await,
    };
    let state = Arc::clone(&http.connection.mcp);
    let fields = serde_json::from_slice::<Value>(&message).unwrap_or_default();
    let mut call = None;
    match fields["method"].as_str() {
        Some("tools/call") => {
            call = call_key(&http, &fields["id"])
                .map(|key| (key, Arc::clone(state.calls.lock().entry(key).or_default())));
        }
        Some("notifications/cancelled") => {
            let key = call_key(&http, &fields["params"]["requestId"]);
            key.and_then(|key| state.calls.lock().get(&key).map(|call| call.set(())));
        }
        _ => {}
    }
    let mut request = hyper::Request::from_parts(http.head.clone(), Full::new(message));
    request.headers_mut().remove(SESSION_ID);
    // The library wants both types named, though it sends events only to a client that asks for progress.
    if http.accepts("application/json") || http.accepts(reply::EVENTS) {
        let both = hyper::header::HeaderValue::from_static("application/json, text/event-stream");
        request.headers_mut().insert(ACCEPT, both);
    }
    // The listener has checked Host and Origin, and the size.
    let config =
        StreamableHttpServerConfig::default().disable_allowed_hosts().disable_allowed_origins();
    let config = config
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(usize::MAX);
    let sender = Arc::new(HttpSender {
        http,
        arguments: arguments.into(),
        reservation: reservation.into(),
        call,
    });
    let tools = move || Ok(Tools { sender: Arc::clone(&sender), known: Arc::clone(&state.tools) });
    let service =
        StreamableHttpService::new(tools, Arc::new(NeverSessionManager::default()), config);
    let mut response = service.handle(request).await;
    if fields["method"] == "initialize" {
        response.headers_mut().insert(SESSION_ID, new_id().parse().ok()?);
    }
    Some(response)
}

/// The stream on which a client hears that its tools have changed.
async fn tell_of_changes(http: HttpRequest) -> Answer {
    let sender = Arc::new(HttpSender {
        http,
        arguments: None.into(),
        reservation: Mutex::default(),
        call: None,
    });
    let mut watch = ListWatch::default();
    if watch.look(&sender).await.is_err() {
        return Some(reply::bare(405));
    }
    let notices = stream::unfold((watch, sender), |(mut watch, sender)| async {
        watch.changed(&sender).await.ok()?;
        Some((
            json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}),
            (watch, sender),
        ))
    });
    Some(reply::json_events(notices))
}

fn call_key(http: &HttpRequest, id: &Value) -> Option<Digest> {
    let session = http.head.headers.get(SESSION_ID)?.to_str().ok()?;
    Some(Digest::of(json!([http.principal(), session, id]).to_string()))
}

/// Returns the message for the library. A large one comes without its arguments, which are returned beside
/// it with their reservation.
async fn read_message(http: &HttpRequest) -> Result<(Bytes, Option<Value>, Reservation), Failure> {
    if http.body.len() <= FREE_BYTES {
        return Ok((mend_message(&http.body).into(), None, Reservation::default()));
    }
    let ParsedBody { value, reservation } = http.parse_body().await?;
    let mut message = value.map_err(unreadable_body)?;
    let arguments = message.pointer_mut("/params/arguments").filter(|given| given.is_object());
    let arguments = arguments.map(|given| std::mem::replace(given, json!({})));
    if json::is_heavier_than(&message, REST_WEIGHT_MAX) {
        let explanation = "only a tool's arguments may be this large; send less beside them";
        return Err(Failure::new(400, "body-too-large", explanation));
    }
    Ok((message.to_string().into(), arguments, reservation))
}

impl Drop for HttpSender {
    fn drop(&mut self) {
        self.call.as_ref().and_then(|(key, _)| self.http.connection.mcp.calls.lock().remove(key));
    }
}

impl RequestSender for Arc<HttpSender> {
    async fn cancelled(&self) {
        match &self.call {
            Some((_, cancel)) => *cancel.wait().await,
            None => std::future::pending().await,
        }
    }

    fn arguments(&self) -> Option<Value> {
        self.arguments.lock().take()
    }

    fn is_stopping(&self) -> bool {
        self.http.connection.ingress.node.stopping().initialized()
    }

    async fn send(
        &self,
        BridgedRequest { method, target, body, headers, chunks }: BridgedRequest,
    ) -> Result<agtp_wire::Response, Failure> {
        if method == "DISCOVER" {
            self.http.check_token().await?;
        }
        let mut request = self.http.request(&method, &target, &FORWARDED)?;
        headers
            .into_iter()
            .for_each(|(name, value)| request.headers.set(name, HeaderValue::escaped(value)));
        if !body.is_null() {
            let is_large = self.http.body.len() > FREE_BYTES;
            request.body = body_lane(true).run_if(is_large, move || body.to_string().into()).await;
            // The pipeline makes its own reservation for the body.
            *self.reservation.lock() = Reservation::default();
        }
        if chunks.is_some() {
            request.headers.set(header::ACCEPT_STREAM, HeaderValue::escaped("true"));
        }
        let mut replies = self.http.submit(request);
        let answered = loop {
            match (replies.next().await, &chunks) {
                (Some((chunk, _)), Some(chunks)) if chunk.is_chunk() => {
                    let number = chunk
                        .headers
                        .get(header::CONTINUATION_TOKEN)
                        .and_then(|token| token.parse().ok());
                    // It fails only once the call has been given up.
                    let _ = chunks
                        .send((number.unwrap_or(0), crate::bridges::read_reply(&chunk.body)))
                        .await;
                }
                (last, _) => break last.map(|(response, _)| response),
            }
        };
        answered.ok_or_else(|| {
            Failure::new(
                503,
                "unanswered",
                "the host is past a limit, or is stopping; try again later",
            )
        })
    }
}
