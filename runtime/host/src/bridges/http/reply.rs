//! An AGTP response as HTTP. The body is the same bytes, so its receipt still verifies.

use std::convert::Infallible;

use agtp_core::node::Reservation;
use agtp_wire::{header, is_success};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{
    StatusCode,
    body::Frame,
    header::{
        CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, WWW_AUTHENTICATE,
        X_CONTENT_TYPE_OPTIONS,
    },
};
use serde_json::{Value, json};

use super::{Response, request::Replies};

pub(crate) const EVENTS: &str = "text/event-stream";
const JSON: HeaderValue = HeaderValue::from_static("application/json");

type Message = (agtp_wire::Response, Reservation);

/// Bytes that count against the host's memory until they have been written.
struct ReservedBytes(Bytes, #[expect(dead_code, reason = "it is held for its drop")] Reservation);

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The nearest status that HTTP has. 262 would pass for a success there, and a browser repeats a 408.
fn status_of(agtp: u16) -> u16 {
    match agtp {
        261 => 202,
        263 => 200,
        262 | 455 | 457 | 551 => 403,
        408 => 504,
        456 | 462 => 402,
        458 | 461 => 409,
        459 | 460 => 400,
        463 | 464 => 422,
        550 => 502,
        same => same,
    }
}

pub(crate) fn bare(status: u16) -> Response {
    with_body(status, Full::default())
}

/// A document that is derived from a response, and so has no receipt.
pub(crate) fn document(document: &Value) -> Response {
    let mut response = with_body(200, Full::from(document.to_string()));
    response.headers_mut().insert(CONTENT_TYPE, JSON);
    response
}

pub(crate) fn static_file(media_type: &'static str, body: Bytes) -> Response {
    let mut response = with_body(200, Full::new(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub(crate) fn whole((from, reservation): Message) -> Response {
    let mut response = with_body(
        status_of(from.status),
        Full::new(Bytes::from_owner(ReservedBytes(from.body, reservation))),
    );
    let headers = response.headers_mut();
    let own = from.headers.iter();
    headers.extend(own.filter_map(|(name, value)| {
        Some((name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?))
    }));
    headers.insert("agtp-status", from.status.into());
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if from.headers.get(header::CONTENT_TYPE) == Some("application/vnd.agtp+json") {
        headers.insert(CONTENT_TYPE, JSON);
    }
    if from.status == 401 {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// Each chunk is an event. Then come the `result` or an `error`, and last the `receipt`.
pub(crate) fn events(first: Message, rest: Replies) -> Response {
    let rest = stream::unfold(rest, |mut rest| async { Some((rest.next().await?, rest)) });
    let frames = stream::iter([first]).chain(rest).map(|(message, reservation)| {
        let text = match message.is_chunk() {
            true => format!("id: {}\n{}", message.headers.get(header::CONTINUATION_TOKEN).unwrap_or_default(), event("chunk", &message.body)),
            false => {
                let [audit_id, record] = [header::AUDIT_ID, header::ATTRIBUTION_RECORD].map(|name| message.headers.get(name));
                let receipt = json!({"status": message.status, "audit_id": audit_id, "attribution_record": record});
                event(if is_success(message.status) { "result" } else { "error" }, &message.body) + &event("receipt", receipt.to_string().as_bytes())
            }
        };
        Ok::<_, Infallible>(Frame::data(Bytes::from_owner(ReservedBytes(text.into(), reservation))))
    });
    event_stream(frames)
}

/// Each value is an event with no name, as JSON-RPC's streams have them.
#[cfg(any(feature = "a2a", feature = "mcp"))]
pub(crate) fn json_events(values: impl Stream<Item = Value> + Send + 'static) -> Response {
    let frames = values.map(|value| format!("data: {value}\n\n"));
    // A comment comes first, so that a proxy passes the head on before there is an event.
    let frames = stream::iter([":\n\n".to_owned()]).chain(frames);
    event_stream(frames.map(|text| Ok(Frame::data(text.into()))))
}

fn event_stream(
    frames: impl Stream<Item = Result<Frame<Bytes>, Infallible>> + Send + 'static,
) -> Response {
    // A body must be `Sync`, though only one task ever polls it.
    let mut frames = parking_lot::Mutex::new(Box::pin(frames));
    let frames = stream::poll_fn(move |cx| frames.get_mut().poll_next_unpin(cx));
    let mut response = with_body(200, StreamBody::new(frames));
    response.headers_mut().extend([
        (CONTENT_TYPE, HeaderValue::from_static(EVENTS)),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}

fn event(name: &str, data: &[u8]) -> String {
    let lines: String = String::from_utf8_lossy(data)
        .split(['\n', '\r'])
        .map(|line| format!("data: {line}\n"))
        .collect();
    format!("event: {name}\n{lines}\n")
}

fn with_body(
    status: u16,
    body: impl hyper::body::Body<Data = Bytes, Error = Infallible> + Send + Sync + 'static,
) -> Response {
    let mut response = Response::new(BodyExt::boxed(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
