//! What passes between a client and its call while that runs: progress one way, and a cancel the other.

use agtp_model::Failure;
use agtp_wire::Response;
use rmcp::{RoleServer, model::ProgressNotificationParam, service::RequestContext};
use serde_json::Value;
use tokio::sync::mpsc;

use super::sender::{BridgedRequest, RequestSender};

/// Progress that a slow client has not taken is dropped past this.
const CHUNKS_WAITING_MAX: usize = 1024;

pub(super) struct Progress<'a> {
    context: &'a RequestContext<RoleServer>,
    /// Whether chunks are an MCP server's own reports.
    has_reports: bool,
    /// MCP wants each report's number above the last.
    last_reported: Option<f64>,
    pub(super) last_chunk: u64,
}

impl<'a> Progress<'a> {
    pub(super) fn new(context: &'a RequestContext<RoleServer>, has_reports: bool) -> Self {
        Self { context, has_reports, last_reported: None, last_chunk: 0 }
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.context.meta.get_progress_token().is_some()
    }

    /// Sends a request as a stream, and reports its chunks.
    pub(super) async fn stream(
        &mut self,
        sender: &impl RequestSender,
        request: BridgedRequest,
    ) -> Result<Response, Failure> {
        let (chunks, mut arriving) = mpsc::channel::<(u64, Value)>(CHUNKS_WAITING_MAX);
        let report_chunks = async {
            while let Some((number, chunk)) = arriving.recv().await {
                self.last_chunk = number;
                match chunk["progress"].as_f64().filter(|_| self.has_reports) {
                    Some(done) => {
                        let message = chunk["message"].as_str().map(String::from);
                        self.send(done, chunk["total"].as_f64(), message).await;
                    }
                    None => {
                        self.say(chunk.as_str().map_or_else(|| chunk.to_string(), String::from))
                            .await
                    }
                }
            }
        };
        tokio::join!(sender.send(BridgedRequest { chunks: Some(chunks), ..request }), report_chunks)
            .0
    }

    pub(super) async fn say(&mut self, message: String) {
        self.send(self.last_reported.unwrap_or(0.0) + 1.0, None, Some(message)).await;
    }

    async fn send(&mut self, done: f64, total: Option<f64>, message: Option<String>) {
        let is_further = self.last_reported.is_none_or(|last| last < done);
        if let Some(token) = self.context.meta.get_progress_token().filter(|_| is_further) {
            self.last_reported = Some(done);
            let mut report = ProgressNotificationParam::new(token, done);
            report.total = total;
            report.message = message;
            // A client that has left is noticed by its cancellation.
            let _ = self.context.peer.notify_progress(report).await;
        }
    }
}

/// Waits until the client has cancelled its call, or has hung up.
pub(super) async fn cancelled(sender: &impl RequestSender, context: &RequestContext<RoleServer>) {
    tokio::select! {
        () = context.ct.cancelled() => {}
        () = sender.cancelled() => {}
    }
}
