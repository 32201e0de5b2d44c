//! A2A by the base draft's table: a task is a DELEGATE.

use agtp_model::Notification;
use serde_json::{Value, json};

use super::rows::{DelegationRow, TaskStep};
use crate::identity::A2A_TYPE;

const ACTION: &str = "a2a.task";

/// A DELEGATE's `task` that names no method, and has a message, is A2A's. Returns the one step that
/// hands it to the target, and the id that it states.
pub(super) fn read_task(task: &Value) -> Option<(TaskStep, Option<String>)> {
    let is_a2a = task.get("method").is_none()
        && ["message", "history"].iter().any(|key| task.get(key).is_some());
    let id = ["a2a_task_id", "id"].iter().find_map(|key| task.get(key)?.as_str());
    is_a2a.then(|| {
        (
            TaskStep {
                method: "EXECUTE".to_owned(),
                path: "/".to_owned(),
                parameters: carrying(task.clone()),
            },
            id.map(String::from),
        )
    })
}

pub(super) fn is_carried_by(task: &DelegationRow) -> bool {
    matches!(&task.steps[..], [only] if only.parameters["action"] == ACTION && only.parameters["payload_type"] == A2A_TYPE)
}

/// The outcome of an A2A task is an artifact.
pub(super) fn label(task: &DelegationRow, mut outcome: Notification) -> Notification {
    outcome.content_type = is_carried_by(task).then(|| "a2a-artifact".to_owned());
    outcome
}

/// The input of the EXECUTE that hands a task to an agent.
pub fn carrying(task: Value) -> Value {
    Value::from_iter([
        ("action", ACTION.into()),
        ("payload_type", A2A_TYPE.into()),
        ("payload", task),
    ])
}

/// The A2A Task that a handler's output completes.
pub(super) fn completed(task_id: &str, context: Option<&str>, output: Value) -> Value {
    let artifacts = artifacts_of(output);
    json!({"id": task_id, "contextId": context.unwrap_or(task_id), "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": artifacts})
}

/// The output's `artifacts`, if each has `parts`. All the rest of the output is one more.
pub(crate) fn artifacts_of(mut output: Value) -> Vec<Value> {
    let are_artifacts = |all: &Vec<Value>| all.iter().all(|each| each["parts"].is_array());
    let mut artifacts = Vec::new();
    let mut has_more = true;
    if output["artifacts"].as_array().is_some_and(are_artifacts)
        && let Some(fields) = output.as_object_mut()
        && let Some(Value::Array(given)) = fields.remove("artifacts")
    {
        artifacts = given;
        has_more = !fields.is_empty();
    }
    if has_more {
        let part = Value::from_iter([(if output.is_string() { "text" } else { "data" }, output)]);
        artifacts.push(Value::from_iter([("parts", vec![part])]));
    }
    for (number, artifact) in artifacts.iter_mut().filter_map(Value::as_object_mut).enumerate() {
        artifact.entry("artifactId").or_insert_with(|| format!("artifact-{}", number + 1).into());
    }
    artifacts
}
