//! MCP's Streamable HTTP at `/mcp`. It keeps no sessions, so each request is let in on its own.

use std::sync::Arc;

use agtp_core::{
    node::{FREE_BYTES, Reservation},
    request::{ParsedBody, body_lane, unreadable_body},
};
use agtp_model::{Failure, json};
use agtp_wire::{HeaderValue, header};
use bytes::Bytes;
use http_body_util::Full;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::{Value, json};

use super::{Answer, request::HttpRequest};
use crate::bridges::mcp::{BridgedRequest, Listed, RequestSender, TOOLS_CACHED, Tools};

const REST_WEIGHT_MAX: usize = 1024 * 1024;

const FORWARDED: [&str; 5] = [
    header::AUTHORITY_SCOPE,
    header::BUDGET_LIMIT,
    header::TRACEPARENT,
    header::TTL,
    header::ZONE_ID,
];

pub(crate) type Known = Arc<Cache<String, Arc<Listed>>>;

pub(crate) fn known() -> Known {
    Arc::new(Cache::new(TOOLS_CACHED))
}

/// Sends the MCP library's calls to the pipeline, as the client of one HTTP request.
struct HttpSender {
    http: HttpRequest,
    /// The arguments of a large call. They bypass the library, which would copy them many times.
    arguments: Mutex<Option<Value>>,
    /// The memory reserved for the parsed arguments, until they are serialized again.
    reservation: Mutex<Reservation>,
}

pub(crate) async fn respond(http: HttpRequest) -> Answer {
    let mut message = http.body.clone();
    let mut arguments = None;
    let mut reservation = Reservation::default();
    if message.len() > FREE_BYTES {
        match take_arguments(&http).await {
            Ok((rest, taken, held)) => (message, arguments, reservation) = (rest, taken, held),
            Err(failure) => return http.connection.refuse(failure).await,
        }
    }
    let request = hyper::Request::from_parts(http.head.clone(), Full::new(message));
    // The listener has checked Host and Origin, and the size.
    let config =
        StreamableHttpServerConfig::default().disable_allowed_hosts().disable_allowed_origins();
    let config = config
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(usize::MAX);
    let known = Arc::clone(&http.connection.tools);
    let sender =
        Arc::new(HttpSender { http, arguments: arguments.into(), reservation: reservation.into() });
    let tools = move || Ok(Tools { sender: Arc::clone(&sender), known: Arc::clone(&known) });
    let service =
        StreamableHttpService::new(tools, Arc::new(NeverSessionManager::default()), config);
    Some(service.handle(request).await)
}

/// Splits a large message. Returns it without its arguments, the arguments, and their reservation.
async fn take_arguments(
    http: &HttpRequest,
) -> Result<(Bytes, Option<Value>, Reservation), Failure> {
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

impl RequestSender for Arc<HttpSender> {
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
