//! What a worker may ask of its turn. Each is what a Rust handler could do, under that turn's
//! identity; none lets it name another.

use std::time::Duration;

use agtp_agent::{
    CallError, Context, Schedule, State, StateError,
    hosting::{Fault, RunEvent, call_of},
};
use agtp_model::{Escalation, Notice, ScopeSet, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::frame;

const SCAN_ENTRIES_MAX: usize = 256;
const SCAN_BYTES_MAX: usize = 1024 * 1024;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Operation {
    StateGet {
        key: String,
    },
    StatePut {
        key: String,
        value: Value,
    },
    StateDelete {
        key: String,
    },
    StateScan {
        prefix: String,
        after: Option<String>,
    },
    Notify(Notice),
    Escalate(Escalation),
    MigrationBegin {
        version: u32,
    },
    MigrationEnd,
    Call(Call),
    Remind(Remind),
    CancelReminder {
        name: String,
    },
    Stream {
        chunk: Value,
        step: Option<u32>,
    },
    Settle,
    Spend {
        cost: String,
        step: Option<u32>,
    },
    BudgetLeft {
        step: Option<u32>,
    },
    /// Stands for an operation that held a value which the host refuses.
    Unreadable {
        message: String,
    },
}

#[derive(Deserialize)]
pub(crate) struct Call {
    pub(crate) method: String,
    pub(crate) path: String,
    #[serde(default)]
    pub(crate) input: Value,
    #[serde(default)]
    pub(crate) on_behalf: bool,
    pub(crate) scope: Option<ScopeSet>,
}

#[derive(Deserialize)]
struct Remind {
    name: String,
    method: String,
    path: String,
    #[serde(default)]
    input: Value,
    at: Option<Timestamp>,
    after: Option<f64>,
    every: Option<f64>,
}

pub(crate) struct Performed {
    pub(crate) id: String,
    /// The encoded `operation_result`.
    pub(crate) result: Vec<u8>,
    pub(crate) failed_call: Option<CallError>,
    /// The answer to a run's `next`.
    pub(crate) event: Option<RunEvent>,
}

enum Refusal {
    Call(CallError),
    Other(String),
}

impl From<StateError> for Refusal {
    fn from(error: StateError) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<CallError> for Refusal {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

pub(crate) async fn perform(frame: Value, cx: &Context) -> Performed {
    let id = frame["operation_id"].clone();
    let request_id = frame["request_id"].clone();
    let reply = |field: &str, value: Value| {
        let mut reply =
            json!({"type": "operation_result", "request_id": request_id, "operation_id": id});
        reply[field] = value;
        frame::encode(&reply)
    };
    if let Some(run) = call_of(cx).port.run().filter(|_| frame["op"] == "next") {
        let event = std::future::poll_fn(|task| run.poll_event(task)).await;
        let result = reply("value", json!(event))
            .or_else(|too_large| reply("error", too_large.to_string().into()));
        return Performed {
            id: id.to_string(),
            result: result.unwrap_or_default(),
            failed_call: None,
            event: Some(event),
        };
    }
    let (result, failed_call) = match read_and_execute(frame, cx).await {
        Ok(value) => (reply("value", value), None),
        Err(Refusal::Call(error)) => (reply("failure", json!(error.failure())), Some(error)),
        Err(Refusal::Other(message)) => (reply("error", message.into()), None),
    };
    let result = result
        .or_else(|too_large| reply("error", too_large.to_string().into()))
        .unwrap_or_default();
    Performed { id: id.to_string(), result, failed_call, event: None }
}

/// For a write whose worker has not waited for the result. If it is refused, the turn fails.
pub(crate) async fn perform_unanswered(frame: Value, cx: &Context) -> Result<(), Fault> {
    if !matches!(frame["op"].as_str(), Some("state_put" | "state_delete" | "unreadable")) {
        return Err(Fault::Internal(
            "its worker sent an operation with no operation_id".to_owned(),
        ));
    }
    read_and_execute(frame, cx).await.map(drop).map_err(|refusal| match refusal {
        Refusal::Call(error) => Fault::Internal(error.to_string()),
        Refusal::Other(message) => Fault::Internal(message),
    })
}

async fn read_and_execute(frame: Value, cx: &Context) -> Result<Value, Refusal> {
    let keys = if frame["session"] == true { cx.session() } else { Some(cx.state()) };
    match (serde_json::from_value(frame), keys) {
        (Ok(operation), Some(keys)) => execute(operation, keys, cx).await,
        (Ok(_), None) => Err(Refusal::Other("the request has no session".to_owned())),
        (Err(cause), _) => Err(Refusal::Other(cause.to_string())),
    }
}

/// `keys` are the agent's, or the session's.
async fn execute(operation: Operation, keys: &State, cx: &Context) -> Result<Value, Refusal> {
    let state = cx.state();
    if !matches!(operation, Operation::MigrationBegin { .. }) {
        state.assume_first_version()?;
    }
    let run = call_of(cx).port.run();
    match operation {
        Operation::Stream { chunk, step: Some(step) } if let Some(run) = run => {
            return Ok(run
                .stream(Some(step), chunk)
                .map(|()| true.into())
                .map_err(CallError::from)?);
        }
        Operation::Spend { cost, step: Some(step) } if let Some(run) = run => {
            run.spend_in_step(step, &cost.parse().map_err(CallError::from)?)
                .map_err(CallError::from)?;
        }
        Operation::BudgetLeft { step: Some(_) } if let Some(run) = run => {
            return Ok(json!(run.budget_left_in_step()));
        }
        Operation::Call(_) if run.is_some() => {
            return Err(Refusal::Other(
                "a durable handler's call is an operation of its run; use `await cx.acall`"
                    .to_owned(),
            ));
        }
        Operation::Unreadable { message } => return Err(Refusal::Other(message)),
        Operation::StateGet { key } => {
            return Ok(keys.get(&key)?.into_iter().collect::<Vec<Value>>().into());
        }
        Operation::StateScan { prefix, after } => {
            return Ok(scan(keys, &prefix, after.as_deref())?);
        }
        Operation::Notify(notice) => return Ok(cx.notify(notice)?.into()),
        Operation::Escalate(escalation) => return Ok(cx.escalate(escalation)?.into()),
        Operation::MigrationBegin { version } => return Ok(state.begin_migration(version)?.into()),
        Operation::Stream { chunk, .. } => return Ok(cx.stream(&chunk).await?.into()),
        Operation::Call(Call { method, path, input, on_behalf, scope }) => {
            let caller = if on_behalf { cx.on_behalf() } else { cx.as_itself() };
            let caller = scope.into_iter().fold(caller, agtp_agent::Caller::claiming);
            return Ok(caller.send(&method, &path, input).await?);
        }
        Operation::StatePut { key, value } => keys.put(&key, &value)?,
        Operation::StateDelete { key } => keys.delete(&key)?,
        Operation::MigrationEnd => state.end_migration(),
        Operation::Remind(remind) => cx.remind_at_path(
            &remind.name,
            remind.schedule()?,
            (&remind.method, &remind.path),
            remind.input,
        )?,
        Operation::CancelReminder { name } => cx.cancel_reminder(&name)?,
        Operation::Settle => cx.settle().await?,
        Operation::Spend { cost, .. } => cx.spend(&cost)?,
        Operation::BudgetLeft { .. } => return Ok(json!(cx.budget_left())),
    }
    Ok(Value::Null)
}

/// One page of pairs; an empty one is the end.
fn scan(keys: &State, prefix: &str, after: Option<&str>) -> Result<Value, StateError> {
    let mut page = Vec::new();
    let mut bytes = 0;
    for pair in keys.scan_after::<Value>(prefix, after).take(SCAN_ENTRIES_MAX) {
        let pair = json!(pair?);
        bytes += pair.to_string().len();
        page.push(pair);
        if bytes > SCAN_BYTES_MAX {
            break;
        }
    }
    Ok(page.into())
}

impl Remind {
    fn schedule(&self) -> Result<Schedule, StateError> {
        let refused = |fault: &str| StateError::Reminder(fault.to_owned());
        let time = |seconds: Option<f64>| {
            seconds
                .map(Duration::try_from_secs_f64)
                .transpose()
                .map_err(|_| refused("a time is negative or too long"))
        };
        let after = time(self.after)?;
        let every = time(self.every)?;
        let first = match (self.at, after, every) {
            (Some(moment), None, _) => Schedule::at(moment),
            (None, Some(delay), _) | (None, None, Some(delay)) => Schedule::after(delay),
            _ => return Err(refused("give one of at and after, or every")),
        };
        Ok(every.map_or(first, |period| first.then_every(period)))
    }
}

/// How many well-formed operations a worker's bytes begin with. It is for the fuzzer.
pub fn count_operations(bytes: &[u8]) -> usize {
    let mut buffer = bytes.into();
    std::iter::from_fn(|| frame::parse(&frame::split(&mut buffer).ok()??).ok())
        .filter(|frame| Operation::deserialize(frame).is_ok())
        .count()
}
