//! The SDK's HTTP transport, with answers made [readable] and with 400 for a lost session.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{HeaderName, HeaderValue, StatusCode, header};
use reqwest::Response;
use rmcp::{
    model::{ClientJsonRpcMessage, ErrorCode, JsonRpcMessage, ServerJsonRpcMessage},
    transport::streamable_http_client::{
        SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Posted,
    },
};
use sse_stream::{Sse, SseStream};

use crate::message::{MESSAGE_BYTES_MAX, TOO_LARGE, readable};

const SESSION_ID: &str = "mcp-session-id";

type Error = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub(crate) struct HttpClient {
    client: reqwest::Client,
    /// Set until the first request of a session. A 400 for that one is about the request itself.
    is_session_new: Arc<AtomicBool>,
}

impl HttpClient {
    pub(crate) fn new(client: reqwest::Client) -> Self {
        Self { client, is_session_new: Arc::default() }
    }
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Posted, Error> {
        let is_a_request = matches!(message, JsonRpcMessage::Request(_));
        let is_session_new = is_a_request && self.is_session_new.swap(session.is_none(), Relaxed);
        let request = self
            .client
            .post(&*uri)
            .headers(headers.into_iter().collect())
            .header(header::ACCEPT, "text/event-stream, application/json");
        let request = session.iter().fold(request, |request, id| request.header(SESSION_ID, &**id));
        let response = request.json(&message).send().await?;

        let status = response.status();
        let text = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let issued = text(SESSION_ID);
        let media_type = text(header::CONTENT_TYPE.as_str()).unwrap_or_default().to_lowercase();
        if status == StatusCode::NOT_FOUND && session.is_some() {
            return Err(Error::SessionExpired);
        } else if status == StatusCode::ACCEPTED || (status.is_success() && !is_a_request) {
            return Ok(Posted::Accepted);
        } else if status.is_success() && media_type.starts_with("text/event-stream") {
            return Ok(Posted::Sse(events_of(response), issued));
        }
        let answer = readable(&body_of(response).await?);
        let answer =
            answer.and_then(|text| serde_json::from_str::<ServerJsonRpcMessage>(&text).ok());
        let blames_the_request = matches!(&answer, Some(JsonRpcMessage::Error(refusal))
            if [ErrorCode::INVALID_PARAMS, ErrorCode::METHOD_NOT_FOUND].contains(&refusal.error.code));
        // The examples of the official SDKs answer 400 where the protocol says 404.
        let may_be_lost = session.is_some() && !is_session_new && !blames_the_request;
        match (answer, message) {
            _ if status == StatusCode::BAD_REQUEST && may_be_lost => Err(Error::SessionExpired),
            // An error that names no request would leave this one waiting.
            (Some(JsonRpcMessage::Error(refusal)), JsonRpcMessage::Request(request)) => {
                Ok(Posted::Json(JsonRpcMessage::error(refusal.error, Some(request.id)), issued))
            }
            (Some(answer), _) if status.is_success() => Ok(Posted::Json(answer, issued)),
            _ => {
                Err(Error::UnexpectedServerResponse(format!("HTTP {status} with no answer").into()))
            }
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.client.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let events = self.client.get_stream(uri, session, last_event, token, headers).await?;
        Ok(events.map_ok(mend_event).boxed())
    }
}

async fn body_of(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(part) = response.chunk().await? {
        body.extend_from_slice(&part);
        if body.len() > MESSAGE_BYTES_MAX {
            return Err(Error::ResponseBodyTooLarge { max_size: MESSAGE_BYTES_MAX });
        }
    }
    Ok(body)
}

/// The progress and the answer of one request, which share the limit on a message.
fn events_of(response: Response) -> Events {
    let mut bytes = 0;
    let parts = response.bytes_stream().map_err(std::io::Error::other).map(move |part| {
        bytes += part.as_ref().map_or(0, |part| part.len());
        if bytes > MESSAGE_BYTES_MAX { Err(std::io::Error::other(TOO_LARGE)) } else { part }
    });
    SseStream::from_bytes_stream(parts).map_ok(mend_event).boxed()
}

fn mend_event(mut event: Sse) -> Sse {
    event.data = event.data.map(|data| readable(data.as_bytes()).unwrap_or(data));
    event
}
