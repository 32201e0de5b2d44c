//! A2A by the base draft's table: a task is a DELEGATE, and an Agent Card an Identity Document.

use agtp_model::{Failure, Notification};
use serde_json::{Value, json};

use super::A2A_TYPE;
use crate::{
    directory::Agent,
    floor,
    host::{Host, new_id},
    rows::{DelegationRow, TaskStep},
};

const ACTION: &str = "a2a.task";

/// A DELEGATE's `task` that names no method, and has a message, is A2A's. Returns the one step that
/// hands it to the target, and the id that it states.
pub(crate) fn read_task(task: &Value) -> Option<(TaskStep, Option<String>)> {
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

pub(crate) fn is_carried_by(task: &DelegationRow) -> bool {
    matches!(&task.steps[..], [only] if only.parameters["action"] == ACTION && only.parameters["payload_type"] == A2A_TYPE)
}

/// The outcome of an A2A task is an artifact.
pub(crate) fn label(task: &DelegationRow, mut outcome: Notification) -> Notification {
    outcome.content_type = is_carried_by(task).then(|| "a2a-artifact".to_owned());
    outcome
}

pub(crate) fn carrying(task: Value) -> Value {
    Value::from_iter([
        ("action", ACTION.into()),
        ("payload_type", A2A_TYPE.into()),
        ("payload", task),
    ])
}

/// The A2A Task that a handler's output completes. An output that has no `artifacts` is one.
pub(crate) fn completed(task_id: &str, context: Option<&str>, mut output: Value) -> Value {
    let mut artifacts = match output.get_mut("artifacts").map(Value::take) {
        Some(Value::Array(artifacts)) => artifacts,
        _ => vec![
            json!({"parts": [if output.is_string() { json!({"text": output}) } else { json!({"data": output}) }]}),
        ],
    };
    for artifact in artifacts.iter_mut().filter_map(Value::as_object_mut) {
        artifact.entry("artifactId").or_insert_with(|| new_id().into());
    }
    json!({"id": task_id, "contextId": context.unwrap_or(task_id), "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": artifacts})
}

/// It informs, and is no credential. Only an agent that takes tasks has interfaces and skills.
pub(crate) fn card(host: &Host, agent: &Agent) -> Result<Value, Failure> {
    let (document, setup) = (floor::identity_document(host, agent)?, host.setup());
    let handler = agent.kind.iter().flat_map(|kind| kind.public()).map(|binding| &binding.contract);
    let handler = Vec::from_iter(
        handler.filter(|contract| contract.payload_type.as_deref() == Some(A2A_TYPE)),
    );
    let interface = |url: String, binding| json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"});
    let over_http = setup
        .config
        .http_url(host.http_address.get().copied())
        .filter(|_| setup.config.http.serves_a2a());
    let over_http = over_http
        .map(|url| interface(format!("{url}/agents/{}/a2a", agent.profile.name), "JSONRPC"));
    let interfaces =
        over_http.into_iter().chain([interface(format!("agtp://{}", agent.id()), "AGTP")]);
    let skills = handler.iter().map(|contract| {
        json!({"id": contract.action, "name": contract.semantic.intent, "description": contract.description, "tags": agent.profile.capabilities})
    });
    let mut card = json!({
        "name": document["name"],
        "description": document["description"],
        "version": document.get("version").unwrap_or(&json!("1.0")),
        "provider": {"organization": agent.profile.owner_id, "url": document["issuer"]},
        "supportedInterfaces": Vec::from_iter(interfaces.filter(|_| !handler.is_empty())),
        "capabilities": {"streaming": false, "pushNotifications": false},
        "defaultInputModes": ["text/plain", "application/json"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": Vec::from_iter(skills),
    });
    let http = &setup.config.http;
    if setup.oauth.is_some() || (http.listen.is_some() && http.needs_token(None)) {
        card["securitySchemes"] = json!({"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer", "bearerFormat": "JWT"}}});
    }
    Ok(card)
}
