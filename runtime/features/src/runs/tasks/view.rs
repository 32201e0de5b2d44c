//! A run as the Task of A2A 1.0.

use agtp_core::shard::{Shard, show_entry};
use agtp_model::{Failure, RunStatus, SideEffects, Timestamp, json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{messages::input_wanted, one_turn::result_in};
use crate::{
    delegation::a2a::artifacts_of,
    runs::{
        chunks,
        inspect::not_found,
        rows::{RunKey, RunSummary},
        task_rows::{LARGE_RESPONSES, MESSAGES},
    },
};

/// An output whose parts take more memory than this is shown as JSON text.
const PARTS_WEIGHT_MAX: usize = 12 * 1024 * 1024;

/// A task, as A2A writes it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// Its run.
    pub id: String,
    /// Its conversation, which is a session.
    pub context_id: String,
    /// Where it stands.
    pub status: TaskStatus,
    /// Its output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Value>,
    /// Its client's latest messages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Value>,
    /// Its receipt, or how far its run has come.
    pub metadata: Value,
}

/// A state, with what the agent says of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskStatus {
    /// The state.
    pub state: TaskState,
    /// A question, a chunk or a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Value>,
    /// Since when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Timestamp>,
}

/// A2A's states.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskState {
    /// In a filter: any.
    #[serde(rename = "TASK_STATE_UNSPECIFIED")]
    Unspecified,
    /// No task here has it, since one that is queued counts as working.
    #[serde(rename = "TASK_STATE_SUBMITTED")]
    Submitted,
    /// It needs nothing from its client.
    #[serde(rename = "TASK_STATE_WORKING")]
    Working,
    /// It waits for a signal.
    #[serde(rename = "TASK_STATE_INPUT_REQUIRED")]
    InputRequired,
    /// It waits for an approval.
    #[serde(rename = "TASK_STATE_AUTH_REQUIRED")]
    AuthRequired,
    /// It has its output.
    #[serde(rename = "TASK_STATE_COMPLETED")]
    Completed,
    /// It was refused, and did nothing.
    #[serde(rename = "TASK_STATE_REJECTED")]
    Rejected,
    /// It failed otherwise.
    #[serde(rename = "TASK_STATE_FAILED")]
    Failed,
    /// It was cancelled.
    #[serde(rename = "TASK_STATE_CANCELED")]
    Canceled,
}

/// What a reader wants of a task.
#[derive(Clone, Copy)]
pub(super) struct Detail {
    pub(super) messages: usize,
    pub(super) has_artifacts: bool,
}

impl TaskState {
    pub(super) fn of(run: &RunSummary) -> Self {
        match (&run.end, run.status) {
            (Some(_), RunStatus::Cancelled) => Self::Canceled,
            (Some((Ok(_), _)), _) => Self::Completed,
            (Some((Err(failure), _)), _) => Self::after(failure),
            _ if input_wanted(run).is_some() => Self::InputRequired,
            (None, RunStatus::WaitingForApproval) => Self::AuthRequired,
            (None, _) => Self::Working,
        }
    }

    /// The state of a task that has ended with this.
    pub fn after(failure: &Failure) -> Self {
        let was_refused = failure.side_effects == SideEffects::None
            && failure.status < 500
            && failure.status != 408;
        if was_refused { Self::Rejected } else { Self::Failed }
    }

    /// Whether it is the last.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Rejected | Self::Failed | Self::Canceled)
    }
}

impl Task {
    pub(super) fn of(shard: &Shard, mut run: RunSummary, detail: Detail) -> Result<Self, Failure> {
        let state = TaskState::of(&run);
        let note = run.task.take().ok_or_else(not_found)?;
        let key = RunKey::of(&run.id);
        let rows = shard.rows();
        let mut history = Vec::new();
        for number in (0..note.messages).rev().take(detail.messages) {
            let Some(message) = rows.get(&MESSAGES.key((key, number)))? else { break };
            history.insert(0, message);
        }
        let mut task = Self {
            id: run.id.clone(),
            context_id: note.context_id,
            status: TaskStatus { state, message: None, timestamp: Some(note.changed_at) },
            artifacts: Vec::new(),
            history,
            metadata: json!({"agtp/run-status": run.status}),
        };
        let (last_chunk, chunk) = match run.end {
            None => chunks::last(rows, key)?.unwrap_or_default(),
            Some(_) => Default::default(),
        };
        let question = Self::question_in(&chunk).filter(|_| last_chunk > note.answered_chunk);
        let said = match (state, &run.end) {
            (_, Some((Err(failure), _))) => Some(json!(failure)),
            (TaskState::InputRequired, _) => {
                question.cloned().or_else(|| Some(json!(input_wanted(&run)?.name)))
            }
            (TaskState::AuthRequired, _) => Some("This task waits for an approval.".into()),
            _ if run.status == RunStatus::Blocked => {
                Some("This task is blocked until an operator resumes it.".into())
            }
            _ => None,
        };
        task.status.message =
            said.map(|said| task.agent_message(&format!("status-{}", note.messages), said));
        let Some((outcome, audit_id)) = run.end else {
            task.metadata["agtp/last-chunk"] = last_chunk.into();
            return Ok(task);
        };
        task.metadata["agtp/status"] =
            outcome.as_ref().map_or_else(|failure| failure.status, |_| 200).into();
        task.metadata["agtp/audit-id"] = json!(audit_id);
        if let Some(entry) = shard.log().find(audit_id)? {
            task.metadata["agtp/attribution-record"] = show_entry(entry)?["jws"].take();
        }
        if let Some(output) = outcome.ok().filter(|_| detail.has_artifacts) {
            let output = match rows.get(&LARGE_RESPONSES.key(key))? {
                Some(text) if is_too_heavy(&text) => String::from_utf8_lossy(&text).into(),
                Some(text) => result_in(&text),
                None if json::is_heavier_than(&output, PARTS_WEIGHT_MAX) => {
                    let text = output.to_string();
                    if is_too_heavy(text.as_bytes()) { text.into() } else { output }
                }
                None => output,
            };
            task.artifacts = artifacts_of(output);
        }
        Ok(task)
    }

    /// What a chunk asks of the task's client, if it is `{"question": …}`.
    pub fn question_in(chunk: &Value) -> Option<&Value> {
        chunk.as_object().filter(|fields| fields.len() == 1)?.get("question")
    }

    /// A message from the agent with one part. `name` tells it from the task's others.
    pub fn agent_message(&self, name: &str, content: Value) -> Value {
        let part = Value::from_iter([(if content.is_string() { "text" } else { "data" }, content)]);
        let Self { id, context_id, .. } = self;
        json!({"messageId": format!("{id}-{name}"), "taskId": id, "contextId": context_id, "role": "ROLE_AGENT", "parts": [part]})
    }
}

fn is_too_heavy(text: &[u8]) -> bool {
    json::weight_of_text(text) > text.len() + PARTS_WEIGHT_MAX
}
