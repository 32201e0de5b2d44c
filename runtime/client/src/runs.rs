//! Runs, from their caller's side: look, follow, cancel, signal and resume.

use std::time::{Duration, Instant};

use agtp_model::{AuditId, Failure, RunStatus};
use agtp_wire::{Uri, header};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Call, Client, Error, Reply};

/// A follower goes on after the host has been away for up to this long, as for a restart.
const OUTAGE_MAX: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);

/// A run, as INSPECT shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// Its id.
    pub run_id: String,
    /// Where it stands.
    pub status: RunStatus,
    /// Its output, once it has completed.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub result: Value,
    /// Why it failed or was cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// Its last record, once it has ended.
    pub audit_id: Option<AuditId>,
    /// All else that the host says of it, such as `waiting_for` and `blocked_reason`.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Call {
    /// Has the host answer 202 as soon as it has stored the run. [`Reply::run_id`] has its id.
    pub fn detach(self) -> Self {
        self.header(header::PREFER, "respond-async")
    }
}

impl Reply {
    /// The run that the call began, if it began one that has not ended yet.
    pub fn run_id(&self) -> Option<String> {
        let body = self.json().ok().filter(|_| self.response().status == 202)?;
        // In an envelope, it is under `result`.
        body["run_id"].as_str().or(body["result"]["run_id"].as_str()).map(String::from)
    }
}

impl Client {
    /// A run of a URI's host, as it stands now.
    pub async fn run(&self, uri: &Uri, id: &str) -> Result<Run, Error> {
        read(self.send(&about("INSPECT", uri, json!({"target": "run", "run_id": id}))?).await?)
    }

    /// Waits until a run has ended or is blocked.
    pub async fn wait_for_run(&self, uri: &Uri, id: &str) -> Result<Run, Error> {
        self.follow_run(uri, id, u32::MAX.into(), |_, _| {}).await
    }

    /// The same, and hands `on_chunk` each chunk after the number `after`, with its own number. It
    /// goes on from where it was if the connection is lost.
    pub async fn follow_run(
        &self,
        uri: &Uri,
        id: &str,
        mut after: u64,
        mut on_chunk: impl FnMut(u64, Value) + Send,
    ) -> Result<Run, Error> {
        let mut last_reached = None::<Instant>;
        loop {
            let call =
                about("INSPECT", uri, json!({"target": "run", "run_id": id, "after": after}))?;
            let each = |number, chunk| {
                after = number;
                on_chunk(number, chunk);
            };
            match self.stream_numbered(&call, each).await.and_then(read) {
                Ok(run) if run.status.has_ended() || run.status == RunStatus::Blocked => {
                    return Ok(run);
                }
                // A host that is stopping answers at once, and is then away.
                Ok(_) | Err(Error::Interrupted(_)) => last_reached = Some(Instant::now()),
                Err(Error::Unreachable(..))
                    if last_reached.is_some_and(|time| time.elapsed() < OUTAGE_MAX) => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Cancels a run, and the runs that it has called. It may still be cleaning up when this returns.
    pub async fn cancel_run(&self, uri: &Uri, id: &str) -> Result<Run, Error> {
        read(self.send(&about("REVOKE", uri, json!({"target": "run", "run_id": id}))?).await?)
    }

    /// Sends a run a signal. It is kept until the run waits for it.
    pub async fn signal_run(
        &self,
        uri: &Uri,
        id: &str,
        name: &str,
        content: Value,
    ) -> Result<Run, Error> {
        let call = about("NOTIFY", uri, json!({"run_id": id, "signal": name, "content": content}))?;
        // So that it can be sent again if the connection is lost, and still arrive once.
        read(
            self.send(&call.header(header::IDEMPOTENCY_KEY, &uuid::Uuid::now_v7().to_string()))
                .await?,
        )
    }

    /// Resumes a blocked run. Only an operator may.
    pub async fn resume_run(&self, uri: &Uri, id: &str) -> Result<Run, Error> {
        read(self.send(&about("REINSTATE", uri, json!({"target": "run", "run_id": id}))?).await?)
    }
}

fn about(method: &str, uri: &Uri, body: Value) -> Result<Call, Error> {
    Ok(Call::new(method, uri.with_target("/")?).json(&body))
}

fn read(reply: Reply) -> Result<Run, Error> {
    serde_json::from_value(reply.success()?.json()?)
        .map_err(|cause| Error::Rejected("run", agtp_model::Invalid::new(cause)))
}
