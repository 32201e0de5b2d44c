//! SendMessage. A message begins a task, or answers the one that it names.

use agtp_core::{
    node::{FREE_BYTES, Reservation},
    request::{TaskMessage, body_lane},
};
use agtp_features::{
    delegation::a2a::carrying,
    runs::{Task, TaskState, TaskStatus, ids_for_message},
};
use agtp_model::{Failure, json};
use agtp_wire::{HeaderValue, Response, header, is_success};
use bytes::Bytes;
use serde_json::{Value, json};

use super::{
    error::{self, RpcError},
    exchange::{Exchange, last_chunk_of, needs_others, no_push},
};
use crate::bridges::body_of;

const FORWARDED: [&str; 5] = [
    header::AUTHORITY_SCOPE,
    header::BUDGET_LIMIT,
    header::TRACEPARENT,
    header::TTL,
    header::ZONE_ID,
];
/// A task's history has a larger message without its content.
const KEPT_WEIGHT_MAX: usize = 64 * 1024;
const ID_BYTES_MAX: usize = 256;

/// A client's message, and the memory that it takes.
struct Message {
    whole: Value,
    id: String,
    context_id: Option<String>,
    reservation: Reservation,
}

impl Exchange {
    pub(super) async fn send_message(
        &mut self,
        mut params: Value,
        reservation: Reservation,
    ) -> Result<Task, RpcError> {
        let whole = params["message"].take();
        let configuration = &params["configuration"];
        if configuration["taskPushNotificationConfig"].is_object() {
            return Err(no_push());
        }
        let is_detached = configuration["returnImmediately"] == true && self.events.is_none();
        self.history_length = configuration["historyLength"].as_u64().into();
        drop(params);
        let has_parts = whole["parts"].as_array().is_some_and(|parts| !parts.is_empty());
        let Some(id) = id_field(&whole, "messageId")?.filter(|_| has_parts) else {
            return Err(RpcError::new(
                error::INVALID_PARAMS,
                "the message needs a messageId and parts",
            ));
        };
        let task_id = id_field(&whole, "taskId")?;
        let message =
            Message { id, context_id: id_field(&whole, "contextId")?, whole, reservation };
        let task = match task_id {
            Some(task_id) => self.answer(&task_id, message).await?,
            None => self.begin(message).await?,
        };
        self.follow(task, |task| is_detached || needs_others(task)).await
    }

    async fn begin(&mut self, message: Message) -> Result<Task, RpcError> {
        let caller = self.http.caller().unwrap_or_default();
        let (id, new_context) =
            ids_for_message(caller, self.http.principal(), &self.agent, &message.id);
        let context_id = message.context_id.clone().unwrap_or(new_context);
        let mut request = self.http.request("EXECUTE", &self.agent_path(), &FORWARDED)?;
        for (name, value) in [
            (header::TASK_ID, id.as_str()),
            (header::IDEMPOTENCY_KEY, &id),
            (header::SESSION_ID, &context_id),
            (header::PREFER, "respond-async"),
        ] {
            request.headers.set(name, HeaderValue::escaped(value));
        }
        let status = TaskStatus { state: TaskState::Working, message: None, timestamp: None };
        let task = Task {
            id,
            context_id,
            status,
            artifacts: Vec::new(),
            history: Vec::new(),
            metadata: json!({}),
        };
        let noted = message.noted_for(&task);
        let payload = json!({"id": task.id, "contextId": task.context_id});
        request.body = self
            .write(message, move |message| {
                let mut payload = payload;
                payload["message"] = message;
                carrying(payload)
            })
            .await;

        let response = self.submit(request, Some(noted), Some(&task)).await?;
        let failure = (!is_success(response.status)).then(|| body_of(&response).err()).flatten();
        if failure.as_ref().is_some_and(|failure| failure.reason == "idempotency-conflict") {
            return Err(RpcError::new(
                error::INVALID_PARAMS,
                "another message has had this messageId; give each its own",
            ));
        }
        match (self.look(&task.id).await, failure) {
            (Err(_), Some(failure)) => Ok(refused(task, &failure, &response)),
            (found, _) => found,
        }
    }

    async fn answer(&mut self, task_id: &str, message: Message) -> Result<Task, RpcError> {
        let task = self.look(task_id).await?;
        if message.context_id.as_ref().is_some_and(|stated| *stated != task.context_id) {
            return Err(RpcError::new(
                error::INVALID_PARAMS,
                "this task is in another context; leave out contextId",
            ));
        }
        self.last_chunk = last_chunk_of(&task);
        let noted = message.noted_for(&task);
        let mut request = self.request("NOTIFY", "/", &Value::Null)?;
        // The host takes the signal's name from what the task waits for.
        let signal = json!({"run_id": task.id, "signal": "a2a"});
        request.body = self
            .write(message, move |message| {
                let mut signal = signal;
                signal["content"] = message;
                signal
            })
            .await;
        body_of(&self.submit(request, Some(noted), None).await?)?;
        self.look(task_id).await
    }

    /// The body of the request that carries a message. The pipeline makes its own reservation for that.
    async fn write(
        &self,
        message: Message,
        wrap: impl FnOnce(Value) -> Value + Send + 'static,
    ) -> Bytes {
        let write = move || {
            let Message { whole, reservation: _held, .. } = message;
            wrap(whole).to_string().into()
        };
        body_lane(true).run_if(self.http.body.len() > FREE_BYTES, write).await
    }
}

impl Message {
    fn noted_for(&self, task: &Task) -> TaskMessage {
        let mut kept = match json::is_heavier_than(&self.whole, KEPT_WEIGHT_MAX) {
            true => {
                json!({"messageId": self.id, "role": "ROLE_USER", "parts": [{"data": {"content_omitted": true}}]})
            }
            false => self.whole.clone(),
        };
        kept["taskId"] = task.id.as_str().into();
        kept["contextId"] = task.context_id.as_str().into();
        TaskMessage {
            task_id: task.id.clone(),
            context_id: task.context_id.clone(),
            message_id: self.id.clone(),
            kept,
        }
    }
}

/// In A2A's schema, an empty string means that the field is absent.
fn id_field(message: &Value, name: &str) -> Result<Option<String>, RpcError> {
    match &message[name] {
        Value::Null => Ok(None),
        Value::String(id) if id.len() <= ID_BYTES_MAX => {
            Ok(Some(id.clone()).filter(|id| !id.is_empty()))
        }
        _ => Err(RpcError::new(
            error::INVALID_PARAMS,
            format!("{name} must be text of up to {ID_BYTES_MAX} bytes"),
        )),
    }
}

/// A message that was refused before it began a task. Nothing is kept, so it may be sent again.
fn refused(mut task: Task, failure: &Failure, response: &Response) -> Task {
    let [audit_id, record] =
        [header::AUDIT_ID, header::ATTRIBUTION_RECORD].map(|name| response.headers.get(name));
    task.status.state = TaskState::after(failure);
    task.status.message = Some(task.agent_message("refusal", json!(failure)));
    task.metadata = json!({"agtp/status": response.status, "agtp/audit-id": audit_id, "agtp/attribution-record": record});
    task
}
