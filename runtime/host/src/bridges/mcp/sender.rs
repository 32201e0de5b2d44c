//! How the MCP bridge reaches the host: through the pipeline, or as a client.

use agtp_model::Failure;
use agtp_wire::Response;
use serde_json::Value;

/// A request without its caller, which the [`RequestSender`] adds.
pub(crate) struct BridgedRequest {
    pub(crate) method: String,
    pub(crate) target: String,
    /// Null for none.
    pub(crate) body: Value,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// If present, the request asks for a stream, and each chunk goes here with its number.
    pub(crate) chunks: Option<tokio::sync::mpsc::Sender<(u64, Value)>>,
}

impl BridgedRequest {
    pub(super) fn new(method: &str, target: impl Into<String>, body: Value) -> Self {
        Self {
            method: method.to_owned(),
            target: target.into(),
            body,
            headers: Vec::new(),
            chunks: None,
        }
    }
}

/// Sends requests to the host, always as the same caller.
pub(crate) trait RequestSender: Send + Sync + 'static {
    /// A call's arguments, if the sender has kept them out of its message.
    fn arguments(&self) -> Option<Value> {
        None
    }

    /// Whether the host is stopping. That ends a client's connection, and must not cancel its run.
    fn is_stopping(&self) -> bool {
        false
    }

    /// Waits until the client has cancelled its call by a way that the MCP library does not see.
    fn cancelled(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    fn send(
        &self,
        request: BridgedRequest,
    ) -> impl Future<Output = Result<Response, Failure>> + Send;
}
