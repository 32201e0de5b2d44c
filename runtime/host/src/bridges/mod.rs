//! Other protocols, each translated into requests for the one pipeline.

#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;

/// A reply's body, for a bridge that wraps it in a message of its own. Wrapping makes several copies,
/// so a body of very many parts is passed on as text.
#[cfg(any(feature = "mcp", all(feature = "a2a", feature = "http")))]
pub(crate) fn read_reply(body: &[u8]) -> serde_json::Value {
    const PARTS_WEIGHT_MAX: usize = 16 * 1024 * 1024;
    if agtp_model::json::weight_of_text(body) > body.len() + PARTS_WEIGHT_MAX {
        return String::from_utf8_lossy(body).into();
    }
    serde_json::from_slice(body).unwrap_or_default()
}

/// The body of a success, or the failure.
#[cfg(any(feature = "mcp", all(feature = "a2a", feature = "http")))]
pub(crate) fn body_of(
    response: &agtp_wire::Response,
) -> Result<serde_json::Value, agtp_model::Failure> {
    let body = read_reply(&response.body);
    match agtp_wire::is_success(response.status) {
        true => Ok(body),
        false => {
            Err(serde_json::from_value(body).unwrap_or_else(|_| agtp_model::Failure::internal()))
        }
    }
}
