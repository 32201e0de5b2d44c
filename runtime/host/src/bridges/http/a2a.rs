//! A2A 1.0 over JSON-RPC: an Agent Card, and `SendMessage`, whose task ends with its reply.

use agtp_core::{
    ids::new_id,
    node::FREE_BYTES,
    request::{ParsedBody, body_lane},
};
use agtp_features::delegation::a2a;
use agtp_wire::{HeaderValue, header, is_success};
use serde_json::{Value, json};

use super::{Answer, reply, request::HttpRequest};

const FORWARDED: [&str; 6] = [
    header::AUTHORITY_SCOPE,
    header::BUDGET_LIMIT,
    header::IDEMPOTENCY_KEY,
    header::TRACEPARENT,
    header::TTL,
    header::ZONE_ID,
];
const PARSE_ERROR: i32 = -32700;
const INVALID_PARAMS: i32 = -32602;
const UNSUPPORTED_OPERATION: i32 = -32004;

pub(crate) async fn card(http: &HttpRequest, agent: &str) -> Answer {
    match http.request("DISCOVER", &format!("/agents/{agent}?format=agent-card"), &[]) {
        Ok(request) => http.submit(request).next().await.map(reply::whole),
        Err(failure) => http.connection.refuse(failure).await,
    }
}

pub(crate) async fn respond(http: &HttpRequest, agent: &str) -> Answer {
    let (mut call, reservation) = match http.parse_body().await {
        Ok(ParsedBody { value, reservation }) => (value.unwrap_or_default(), reservation),
        Err(no_room) => return http.connection.refuse(no_room).await,
    };
    let message = call.pointer_mut("/params/message").map(Value::take).unwrap_or_default();
    let call_id = call.get("id").filter(|id| id.is_string() || id.is_number()).cloned();
    let answer = |key: &str, value: Value| {
        let mut answer = json!({"jsonrpc": "2.0", "id": call_id});
        answer[key] = value;
        Some(reply::document(&answer))
    };
    let refuse =
        |code: i32, message: &str| answer("error", json!({"code": code, "message": message}));
    // In A2A's schema, an empty string means that the field is absent.
    let field = |name: &str| message[name].as_str().filter(|text| !text.is_empty());
    let id = match (call["method"].as_str(), field("taskId").or(field("messageId"))) {
        (None, _) => return refuse(PARSE_ERROR, "the body is not a JSON-RPC request"),
        (Some("SendMessage"), Some(id)) => &id.to_owned(),
        (Some("SendMessage"), None) => {
            return refuse(INVALID_PARAMS, "the message or its messageId is missing");
        }
        _ => {
            return refuse(
                UNSUPPORTED_OPERATION,
                "this agent takes only SendMessage of A2A 1.0, and keeps no tasks",
            );
        }
    };
    let mut request = match http.request("EXECUTE", &format!("/agents/{agent}"), &FORWARDED) {
        Ok(request) => request,
        Err(failure) => return refuse(INVALID_PARAMS, &failure.explanation),
    };
    // A conversation is a session, and one that the client has not named begins with this task.
    let context = &field("contextId").map_or_else(new_id, String::from);
    request.headers.set(header::TASK_ID, HeaderValue::escaped(id));
    request.headers.set(header::SESSION_ID, HeaderValue::escaped(context));
    let task = Value::from_iter([("id", json!(id)), ("message", message)]);
    let write = move || {
        let text = a2a::carrying(task).to_string();
        // The pipeline makes its own reservation for the message.
        drop((call, reservation));
        text.into()
    };
    request.body = body_lane(true).run_if(http.body.len() > FREE_BYTES, write).await;

    let (response, _reservation) = http.submit(request).next().await?;
    let mut body = crate::bridges::read_reply(&response.body);
    let mut task = match response.status {
        200 => a2a::completed(
            id,
            Some(context),
            body.get_mut("result").map(Value::take).unwrap_or(body),
        ),
        status => {
            let state = match status {
                _ if is_success(status) => "TASK_STATE_WORKING",
                _ if body["side_effects"] == "none" && status < 500 => "TASK_STATE_REJECTED",
                _ => "TASK_STATE_FAILED",
            };
            let told =
                json!({"messageId": new_id(), "role": "ROLE_AGENT", "parts": [{"data": body}]});
            json!({"id": id, "contextId": context, "status": {"state": state, "message": told}})
        }
    };
    let [audit_id, record] =
        [header::AUDIT_ID, header::ATTRIBUTION_RECORD].map(|name| response.headers.get(name));
    task["metadata"] = json!({"agtp/status": response.status, "agtp/audit-id": audit_id, "agtp/attribution-record": record});
    answer("result", json!({"task": task}))
}
