//! One operation of one client: how it reads, follows and cancels a task.

use std::time::Duration;

use agtp_core::request::TaskMessage;
use agtp_features::runs::{Task, TaskState, TaskStatus};
use agtp_model::{Failure, RunStatus};
use agtp_wire::{HeaderValue, Request, Response, header};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::error::{self, RpcError};
use crate::bridges::{body_of, http::request::HttpRequest, read_reply};

/// How long a cancel waits for its task's clean-up, before it shows the task as it is.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Exchange {
    pub(super) http: HttpRequest,
    /// As the path names it.
    pub(super) agent: String,
    /// Where events go, if the client has asked for a stream.
    pub(super) events: Option<mpsc::Sender<Result<Value, RpcError>>>,
    /// The status that the stream has told of last. `None` until its first event.
    told: Option<TaskStatus>,
    pub(super) last_chunk: u64,
    pub(super) history_length: Value,
}

impl Exchange {
    pub(super) fn new(http: HttpRequest, agent: String) -> Self {
        Self { http, agent, events: None, told: None, last_chunk: 0, history_length: Value::Null }
    }

    pub(super) async fn get_task(&mut self, mut params: Value) -> Result<Value, RpcError> {
        self.history_length = params["historyLength"].take();
        Ok(json!(self.look(id_in(&params)?).await?))
    }

    pub(super) async fn list_tasks(&mut self, mut params: Value) -> Result<Value, RpcError> {
        if let Some(fields) = params.as_object_mut() {
            fields.retain(|name, value| name != "id" && !value.is_null());
        }
        let request = self.request("INSPECT", &self.agent_path(), &json!({"a2a": params}))?;
        Ok(body_of(&self.submit(request, None, None).await?)?)
    }

    pub(super) async fn cancel_task(&mut self, params: Value) -> Result<Value, RpcError> {
        let mut task = self.look(id_in(&params)?).await?;
        if task.status.state.has_ended() {
            return Err(RpcError::new(error::TASK_NOT_CANCELABLE, "this task has ended already"));
        }
        let cancel = self.request("REVOKE", "/", &json!({"target": "run", "run_id": task.id}))?;
        body_of(&self.submit(cancel, None, None).await?)?;
        let id = task.id.clone();
        let clock = self.http.connection.ingress.node.clock().clone();
        task = match clock.timeout(CANCEL_PATIENCE, self.follow(task, |_| false)).await {
            Some(ended) => ended?,
            None => self.look(&id).await?,
        };
        Ok(json!(task))
    }

    pub(super) async fn subscribe(&mut self, params: Value) -> Result<(), RpcError> {
        let task = self.look(id_in(&params)?).await?;
        if task.status.state.has_ended() {
            return Err(RpcError::new(
                error::UNSUPPORTED_OPERATION,
                "this task has ended; use GetTask",
            ));
        }
        self.last_chunk = last_chunk_of(&task);
        let first = task.status.timestamp;
        let asks_anew = |task: &Task| {
            task.status.state == TaskState::InputRequired && task.status.timestamp != first
        };
        self.follow(task, asks_anew).await.map(drop)
    }

    pub(super) async fn look(&mut self, id: &str) -> Result<Task, RpcError> {
        self.inspect(id, None).await
    }

    /// Follows a task until it has ended, or `is_far_enough`. A stream is told of each change.
    pub(super) async fn follow(
        &mut self,
        mut task: Task,
        is_far_enough: impl Fn(&Task) -> bool,
    ) -> Result<Task, RpcError> {
        loop {
            self.tell_of(&task).await;
            let is_stopping = self.http.connection.ingress.node.stopping().initialized();
            if task.status.state.has_ended() || is_far_enough(&task) || is_stopping {
                return Ok(task);
            }
            task = self.inspect(&task.id, Some(&task)).await?;
        }
    }

    /// With a `known` task, it waits for news of that.
    async fn inspect(&mut self, id: &str, known: Option<&Task>) -> Result<Task, RpcError> {
        let mut asked = json!({"a2a": {"id": id, "historyLength": self.history_length}});
        if let Some(Task { status, .. }) = known {
            asked["known"] = json!({"state": status.state, "timestamp": status.timestamp});
            asked["after"] = self.last_chunk.into();
        }
        let request = self.request("INSPECT", &self.agent_path(), &asked)?;
        let task = body_of(&self.submit(request, None, known).await?)?;
        Ok(serde_json::from_value(task).map_err(|_| Failure::internal())?)
    }

    pub(super) fn agent_path(&self) -> String {
        format!("/agents/{}", self.agent)
    }

    pub(super) fn request(
        &self,
        method: &str,
        target: &str,
        body: &Value,
    ) -> Result<Request, Failure> {
        let mut request =
            self.http.request(method, target, &[header::TRACEPARENT, header::ZONE_ID])?;
        request.body = body.to_string().into();
        Ok(request)
    }

    /// Returns the last response. A stream is told of any chunks, as the progress of `working`.
    pub(super) async fn submit(
        &mut self,
        mut request: Request,
        message: Option<TaskMessage>,
        working: Option<&Task>,
    ) -> Result<Response, Failure> {
        let has_waited = working.is_some();
        let working = working.filter(|_| self.events.is_some());
        if working.is_some() {
            request.headers.set(header::ACCEPT_STREAM, HeaderValue::escaped("true"));
        }
        let mut replies = self.http.submit_with(request, message);
        loop {
            let (response, _reservation) = replies.next().await.ok_or_else(|| {
                Failure::new(
                    503,
                    "unanswered",
                    "the host is past a limit, or is stopping; try again later",
                )
            })?;
            if has_waited {
                self.http.check_token().await?;
            }
            match working.filter(|_| response.is_chunk()) {
                Some(task) => self.tell_of_chunk(task, &response).await,
                None => return Ok(response),
            }
        }
    }

    async fn tell_of_chunk(&mut self, task: &Task, chunk: &Response) {
        if self.told.is_none() {
            self.tell_of(task).await;
        }
        let number =
            chunk.headers.get(header::CONTINUATION_TOKEN).and_then(|token| token.parse().ok());
        self.last_chunk = number.unwrap_or(self.last_chunk);
        let content = read_reply(&chunk.body);
        // It comes as the message of the status that follows.
        if Task::question_in(&content).is_some() {
            return;
        }
        let message = task.agent_message(&format!("chunk-{}", self.last_chunk), content);
        let status =
            TaskStatus { state: TaskState::Working, message: Some(message), timestamp: None };
        self.tell_update("statusUpdate", task, json!({"status": status})).await;
    }

    /// A stream begins with the whole task, and goes on with what has changed.
    pub(super) async fn tell_of(&mut self, task: &Task) {
        let Task { status, metadata, .. } = task;
        match self.told.replace(status.clone()) {
            _ if self.events.is_none() => {}
            None => self.tell(json!({"task": task})).await,
            Some(told) if (told.state, &told.message) == (status.state, &status.message) => {}
            Some(_) => {
                for artifact in &task.artifacts {
                    self.tell_update(
                        "artifactUpdate",
                        task,
                        json!({"artifact": artifact, "lastChunk": true}),
                    )
                    .await;
                }
                self.tell_update(
                    "statusUpdate",
                    task,
                    json!({"status": status, "metadata": metadata}),
                )
                .await;
            }
        }
    }

    async fn tell_update(&self, kind: &str, task: &Task, mut update: Value) {
        update["taskId"] = task.id.as_str().into();
        update["contextId"] = task.context_id.as_str().into();
        self.tell(Value::from_iter([(kind, update)])).await;
    }

    async fn tell(&self, event: Value) {
        if let Some(events) = &self.events {
            // It fails only if the client has left, and then all this is dropped.
            let _ = events.send(Ok(event)).await;
        }
    }
}

/// Whether a task can go on only if somebody else acts.
pub(super) fn needs_others(task: &Task) -> bool {
    task.status.state != TaskState::Working
        || task.metadata["agtp/run-status"] == json!(RunStatus::Blocked)
}

pub(super) fn last_chunk_of(task: &Task) -> u64 {
    task.metadata["agtp/last-chunk"].as_u64().unwrap_or(0)
}

pub(super) fn no_push() -> RpcError {
    RpcError::new(
        error::PUSH_NOT_SUPPORTED,
        "this agent sends no push notifications; use SubscribeToTask or GetTask",
    )
}

fn id_in(params: &Value) -> Result<&str, RpcError> {
    let id = params["id"].as_str().filter(|id| !id.is_empty());
    id.ok_or_else(|| RpcError::new(error::INVALID_PARAMS, "id is missing; give the task's"))
}
