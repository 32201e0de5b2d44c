//! A tool call that becomes a run. Its chunks and its waits are sent as progress, and cancelling the
//! call cancels the run.

use agtp_model::{Failure, RunStatus};
use agtp_wire::{HeaderValue, Response, header, is_success};
use rmcp::{RoleServer, model::ProgressNotificationParam, service::RequestContext};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{BridgedRequest, RequestSender};
use crate::bridges::read_reply;

/// Progress that a slow client has not taken is dropped past this.
const CHUNKS_WAITING_MAX: usize = 1024;

pub(super) struct RunCall<'a, D> {
    sender: &'a D,
    context: &'a RequestContext<RoleServer>,
    id: String,
    last_chunk: u64,
    reports: u32,
}

impl<'a, D: RequestSender> RunCall<'a, D> {
    /// Follows the run of a 202, and returns its outcome as if the request had waited for that. A client
    /// that takes no progress gets a 202 once the run waits for somebody else.
    pub(super) async fn finish(
        sender: &'a D,
        context: &'a RequestContext<RoleServer>,
        mut accepted: Response,
    ) -> Result<Response, Failure> {
        let Some(id) = read_reply(&accepted.body)["run_id"].as_str().map(String::from) else {
            return Ok(accepted);
        };
        let mut this = Self { sender, context, id, last_chunk: 0, reports: 0 };
        let run = tokio::select! {
            run = this.follow() => run,
            () = context.ct.cancelled() => {
                let cancel = this.request("REVOKE", json!({"target": "run", "run_id": this.id}));
                return if sender.is_stopping() { Ok(accepted) } else { sender.send(cancel).await };
            }
        };
        let mut run = run.map_err(|failure| failure.with("run_id", &this.id))?;
        let Some(audit_id) = run["audit_id"].as_str().map(String::from) else {
            accepted.body = json!({"run_id": this.id, "status": run["status"]}).to_string().into();
            return Ok(accepted);
        };
        let (status, body) = match run["failure"]["status"].as_u64() {
            Some(status) => (status.try_into().unwrap_or(500), run["failure"].take()),
            None => (200, run["result"].take()),
        };
        let mut response = Response::new(status, body.to_string().into());
        // A host that shows its callers no records gives only the id.
        let record = this
            .ask(this.request("INSPECT", json!({"target": "audit", "audit_id": audit_id})))
            .await;
        if let Some(jws) = record.unwrap_or_default()["jws"].as_str() {
            response.headers.set(header::ATTRIBUTION_RECORD, HeaderValue::escaped(jws));
        }
        response.headers.set(header::AUDIT_ID, HeaderValue::escaped(audit_id));
        Ok(response)
    }

    async fn follow(&mut self) -> Result<Value, Failure> {
        let takes_progress = self.context.meta.get_progress_token().is_some();
        let mut known = RunStatus::Running;
        loop {
            let asked = json!({"target": "run", "run_id": self.id, "wait": true, "after": self.last_chunk, "status": known});
            let (chunks, mut arriving) = mpsc::channel(CHUNKS_WAITING_MAX);
            let request = BridgedRequest {
                chunks: takes_progress.then_some(chunks),
                ..self.request("INSPECT", asked)
            };
            let sender = self.sender;
            let report_chunks = async {
                while let Some((number, chunk)) = arriving.recv().await {
                    self.last_chunk = number;
                    self.report(chunk.as_str().map_or_else(|| chunk.to_string(), String::from))
                        .await;
                }
            };
            let (response, ()) = tokio::join!(sender.send(request), report_chunks);
            let run = body_of(&response?)?;
            let status =
                serde_json::from_value(run["status"].clone()).map_err(|_| Failure::internal())?;
            let waits = run["waiting_for"].as_array().into_iter().flatten();
            let needs_others = waits.clone().any(|wait| wait["kind"] != "sleep");
            known = status;
            if known.has_ended()
                || known == RunStatus::Blocked
                || sender.is_stopping()
                || (needs_others && !takes_progress)
            {
                return Ok(run);
            }
            self.report(format!("run {} is {known}", self.id)).await;
        }
    }

    async fn report(&mut self, message: String) {
        if let Some(token) = self.context.meta.get_progress_token() {
            self.reports += 1;
            let progress =
                ProgressNotificationParam::new(token, self.reports.into()).with_message(message);
            // A client that has left is noticed by its cancellation.
            let _ = self.context.peer.notify_progress(progress).await;
        }
    }

    fn request(&self, method: &str, body: Value) -> BridgedRequest {
        BridgedRequest {
            method: method.to_owned(),
            target: "/".to_owned(),
            body,
            headers: Vec::new(),
            chunks: None,
        }
    }

    async fn ask(&self, request: BridgedRequest) -> Result<Value, Failure> {
        body_of(&self.sender.send(request).await?)
    }
}

fn body_of(response: &Response) -> Result<Value, Failure> {
    let body = read_reply(&response.body);
    match is_success(response.status) {
        true => Ok(body),
        false => Err(serde_json::from_value(body).unwrap_or_else(|_| Failure::internal())),
    }
}
