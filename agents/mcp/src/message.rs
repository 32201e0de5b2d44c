//! Makes what a server sends readable, so that one odd message costs at most its own call.

use agtp_model::json::mend;
use serde::Deserialize;
use serde_json::{Value, json};

/// The SDK's own limit.
pub(crate) const MESSAGE_BYTES_MAX: usize = 16 * 1024 * 1024;
pub(crate) const TOO_LARGE: &str = "its result is over 16 MiB; ask for less";
/// JSON-RPC's internal error.
const UNREADABLE_CODE: i32 = -32603;

#[derive(Deserialize)]
struct Envelope {
    #[serde(rename = "jsonrpc")]
    _version: String,
    id: Option<Value>,
    method: Option<String>,
}

/// The message that `sent` is, if it is one. An answer that the SDK would drop becomes an error, so that
/// its call need not wait for the timeout.
pub(crate) fn readable(sent: &[u8]) -> Option<String> {
    let text = mend(&String::from_utf8_lossy(sent)).into_owned();
    let Envelope { id, method, .. } = serde_json::from_str(&text).ok()?;
    match (id, method, serde_json::from_str::<rmcp::model::ServerJsonRpcMessage>(&text)) {
        (Some(id), None, Err(_)) => Some(error_for(id, "its answer is not one that MCP allows")),
        _ => Some(text),
    }
}

/// An error in place of the answer to a request.
pub(crate) fn error_for(id: Value, message: &str) -> String {
    let error = json!({"code": UNREADABLE_CODE, "message": message});
    json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string() + "\n"
}
