//! A tool call that becomes a run. Its chunks and its waits are sent as progress, and cancelling the
//! call cancels the run.

use agtp_model::{Failure, RunStatus};
use agtp_wire::{HeaderValue, Response, header};
use rmcp::{RoleServer, service::RequestContext};
use serde_json::{Value, json};

use super::{
    progress::{Progress, cancelled},
    sender::{BridgedRequest, RequestSender},
};
use crate::bridges::{body_of, read_reply};

pub(super) struct RunCall<'a, D> {
    sender: &'a D,
    id: String,
    progress: Progress<'a>,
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
        let mut this = Self { sender, id, progress: Progress::new(context, false) };
        let run = tokio::select! {
            run = this.follow() => run,
            () = cancelled(sender, context) => {
                let cancel = BridgedRequest::new("REVOKE", "/", json!({"target": "run", "run_id": this.id}));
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
        let asked = json!({"target": "audit", "audit_id": audit_id});
        let record = sender
            .send(BridgedRequest::new("INSPECT", "/", asked))
            .await
            .and_then(|response| body_of(&response));
        if let Some(jws) = record.unwrap_or_default()["jws"].as_str() {
            response.headers.set(header::ATTRIBUTION_RECORD, HeaderValue::escaped(jws));
        }
        response.headers.set(header::AUDIT_ID, HeaderValue::escaped(audit_id));
        Ok(response)
    }

    async fn follow(&mut self) -> Result<Value, Failure> {
        let takes_progress = self.progress.is_wanted();
        let mut known = RunStatus::Running;
        loop {
            let asked = json!({"target": "run", "run_id": self.id, "wait": true, "after": self.progress.last_chunk, "status": known});
            let request = BridgedRequest::new("INSPECT", "/", asked);
            let sender = self.sender;
            let response = match takes_progress {
                true => self.progress.stream(sender, request).await,
                false => sender.send(request).await,
            };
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
            self.progress.say(format!("run {} is {known}", self.id)).await;
        }
    }
}
