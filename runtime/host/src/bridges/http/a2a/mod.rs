//! A2A 1.0 over JSON-RPC. A task is a run, and each operation is a few AGTP requests by the client's agent.

mod error;
mod exchange;
mod send;

use agtp_core::request::ParsedBody;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::{error::RpcError, exchange::Exchange};
use super::{Answer, reply, request::HttpRequest};

const VERSION_HEADER: &str = "a2a-version";
const OLD_VERSION: &str = "this agent speaks A2A 1.0; use a client of that version";

pub(crate) async fn card(http: &HttpRequest, agent: &str) -> Answer {
    match http.request("DISCOVER", &format!("/agents/{agent}?format=agent-card"), &[]) {
        Ok(request) => http.submit(request).next().await.map(reply::whole),
        Err(failure) => http.connection.refuse(failure).await,
    }
}

pub(crate) async fn respond(http: HttpRequest, agent: String) -> Answer {
    let ParsedBody { value, reservation } = match http.parse_body().await {
        Ok(parsed) => parsed,
        Err(no_room) => return http.connection.refuse(no_room).await,
    };
    let id = value
        .iter()
        .filter_map(|call| call.get("id"))
        .find(|id| id.is_string() || id.is_number())
        .cloned();
    let envelope = move |outcome: Result<Value, RpcError>| {
        let mut answer = json!({"jsonrpc": "2.0", "id": id});
        match outcome {
            Ok(result) => answer["result"] = result,
            Err(error) => answer["error"] = json!(error),
        }
        answer
    };
    let (method, params) = match read_call(&http, value.ok()) {
        Ok(call) => call,
        Err(error) => return Some(reply::document(&envelope(Err(error)))),
    };
    let mut exchange = Exchange::new(http, agent);
    let outcome = match method.as_str() {
        "SendMessage" => {
            exchange.send_message(params, reservation).await.map(|task| json!({"task": task}))
        }
        "GetTask" => exchange.get_task(params).await,
        "ListTasks" => exchange.list_tasks(params).await,
        "CancelTask" => exchange.cancel_task(params).await,
        "SendStreamingMessage" | "SubscribeToTask" => {
            let (events, mut arriving) = mpsc::channel(1);
            let work = async move {
                exchange.events = Some(events.clone());
                let ended = match method.as_str() {
                    "SubscribeToTask" => exchange.subscribe(params).await,
                    _ => exchange.send_message(params, reservation).await.map(drop),
                };
                if let Err(error) = ended {
                    // It fails only if the client has left.
                    let _ = events.send(Err(error)).await;
                }
            };
            // The work is part of the stream, so that it stops when the client leaves.
            let work = work.boxed().into_stream().filter_map(|()| std::future::ready(None));
            let mut events =
                stream::select(stream::poll_fn(move |cx| arriving.poll_recv(cx)), work);
            match events.next().await? {
                Ok(first) => {
                    return Some(reply::json_events(
                        stream::iter([Ok(first)]).chain(events).map(envelope),
                    ));
                }
                refusal => refusal,
            }
        }
        other => Err(unknown_method(other)),
    };
    Some(reply::document(&envelope(outcome)))
}

fn read_call(http: &HttpRequest, call: Option<Value>) -> Result<(String, Value), RpcError> {
    let mut call = call.ok_or_else(|| {
        RpcError::new(error::PARSE_ERROR, "the body is not JSON; send a JSON-RPC request")
    })?;
    let version = http.head.headers.get(VERSION_HEADER).and_then(|version| version.to_str().ok());
    if version.is_some_and(|version| !matches!(version.trim().split('.').next(), Some("1" | ""))) {
        return Err(RpcError::new(error::VERSION_NOT_SUPPORTED, OLD_VERSION));
    }
    let params = call.get_mut("params").map(Value::take).filter(|params| !params.is_null());
    match (call["method"].as_str(), params.unwrap_or(json!({}))) {
        (Some(method), params) if params.is_object() => Ok((method.to_owned(), params)),
        (Some(_), _) => Err(RpcError::new(
            error::INVALID_PARAMS,
            "params is not an object; name each parameter",
        )),
        (None, _) => Err(RpcError::new(
            error::INVALID_REQUEST,
            "the body has no method; send one JSON-RPC request",
        )),
    }
}

fn unknown_method(method: &str) -> RpcError {
    match method {
        "GetExtendedAgentCard" => {
            RpcError::new(error::UNSUPPORTED_OPERATION, "this agent has only its public card")
        }
        _ if method.contains("PushNotification") => exchange::no_push(),
        // Those of A2A 0.3, such as message/send.
        _ if method.starts_with("message/") || method.starts_with("tasks/") => {
            RpcError::new(error::VERSION_NOT_SUPPORTED, OLD_VERSION)
        }
        _ => RpcError::new(error::METHOD_NOT_FOUND, "A2A 1.0 has no such method; check its name"),
    }
}
