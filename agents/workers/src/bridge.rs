//! The Rust handler that stands in for a worker's: it sends the request, does what the worker
//! asks of the turn, and reads its answer.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use agtp_agent::{
    CallError, Context,
    hosting::{Fault, call_of},
};
use agtp_model::{Failure, quote};
use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::{Remote, Workers, frame, operation, pool::Job};

/// How long a request waits for a busy worker before another is started.
const PATIENCE: Duration = Duration::from_millis(25);
/// Operations of one turn that may be under way at once.
const OPERATIONS_MAX: usize = 64;

static REQUESTS: AtomicU64 = AtomicU64::new(1);

pub(crate) async fn run(
    workers: Arc<Workers>,
    remote: Arc<Remote>,
    input: Value,
    cx: &Context,
) -> Result<Value, Fault> {
    let request_id = format!("r{}", REQUESTS.fetch_add(1, Relaxed));
    let request = frame::encode(&request(&request_id, &remote, input, cx)?);
    let (to_worker, outgoing) = mpsc::channel(OPERATIONS_MAX);
    let (incoming, mut from_worker) = mpsc::channel(1);
    let _ = to_worker.try_send(request.map_err(|cause| Fault::Internal(cause.to_string()))?);
    find_worker(&workers, &remote, cx, (outgoing, incoming)).await?;

    let mut under_way = FuturesUnordered::new();
    let mut failed_calls = HashMap::new();
    loop {
        tokio::select! {
            biased;
            Some(performed) = under_way.next() => {
                let operation::Performed { id, result, failed_call } = performed;
                if failed_calls.len() < OPERATIONS_MAX {
                    failed_calls.extend(failed_call.map(|error| (id, error)));
                }
                // Waiting here could deadlock with a worker that writes and never reads.
                to_worker.try_send(result).or_else(|full| match full {
                    mpsc::error::TrySendError::Full(_) => Err(Fault::Crashed("its worker does not read its results".to_owned())),
                    mpsc::error::TrySendError::Closed(_) => Ok(()),
                })?;
            }
            frame = from_worker.recv(), if under_way.len() < OPERATIONS_MAX => {
                let frame = frame.unwrap_or(Err("the host is stopping".to_owned()));
                let frame = frame.map_err(|cause| Fault::Crashed(format!("its worker was lost: {cause}")))?;
                let is_ours = frame["request_id"] == request_id;
                match frame["type"].as_str() {
                    Some("operation") if is_ours => under_way.push(operation::perform(frame, cx)),
                    Some("response") if is_ours => return answer(frame, &remote),
                    Some("error") => return Err(fault(&frame, failed_calls)),
                    other => return Err(Fault::Crashed(format!("its worker sent a {} frame that this turn cannot take", quote(other.unwrap_or_default())))),
                }
            }
        }
    }
}

type Channels = (mpsc::Receiver<Vec<u8>>, mpsc::Sender<Result<Value, String>>);

async fn find_worker(
    workers: &Workers,
    remote: &Remote,
    cx: &Context,
    (to_worker, from_worker): Channels,
) -> Result<(), Fault> {
    let label = remote.label();
    let (taken, mut is_taken) = oneshot::channel();
    let python = workers.python.get().filter(|python| python.serves().contains(&label));
    let port = &call_of(cx).port;
    let seat = python.map(|python| python.seat(cx.agent_id(), remote, port.depth()));
    workers.pool.submit(Job {
        label: label.clone(),
        seat,
        taken: Some(taken),
        to_worker,
        from_worker,
    });
    while tokio::time::timeout(PATIENCE, &mut is_taken).await.is_err() {
        let may_come = python
            .zip(seat)
            .map_or_else(|| workers.pool.has_attached(&label), |(python, seat)| python.grow(seat));
        let explanation = if !may_come {
            "no worker has this endpoint now; the operator's log says why"
        } else if port.has_waited_too_long() {
            "no worker came free in time, so nothing was done; try again"
        } else {
            continue;
        };
        // Closed first, so that a worker cannot begin a request that has been refused.
        is_taken.close();
        let refusal = Failure::new(503, "worker-unavailable", explanation).retry_after(1);
        return is_taken.try_recv().map_err(|_| Fault::Refused(refusal));
    }
    Ok(())
}

fn request(request_id: &str, remote: &Remote, input: Value, cx: &Context) -> Result<Value, Fault> {
    let caller = cx.caller();
    let mut request = json!({
        "type": "request",
        "request_id": request_id,
        "envelope": {
            "method": remote.method,
            "path": remote.path,
            "agent_id": caller.id(),
            "principal_id": caller.principal(),
            "authority_scope": caller.scope(),
            "session_id": cx.session_id(),
            "task_id": cx.task_id(),
            "request_id": request_id,
            "headers": {},
        },
        "trust": {"verified": caller.proof().is_proven(), "agent_id": caller.id(), "agent_cert_fingerprint": null, "method": caller.proof()},
        "turn": {"agent_id": cx.agent_id(), "settings": cx.settings::<Value>()?, "reminder": cx.reminder(), "now": cx.now(),
            "has_session": cx.session().is_some(), "delegation_chain": cx.delegation_chain(), "traceparent": cx.traceparent()},
    });
    request["envelope"]["input"] = input;
    Ok(request)
}

fn answer(mut frame: Value, remote: &Remote) -> Result<Value, Fault> {
    let envelope = frame.get_mut("envelope").and_then(Value::as_object_mut);
    let envelope = envelope
        .ok_or_else(|| Fault::Internal("its worker's response has no envelope".to_owned()))?;
    let Some(error) = envelope.get("endpoint_error").filter(|error| !error.is_null()) else {
        return match envelope.get("status").and_then(Value::as_u64) {
            None | Some(200..=204) => Ok(envelope.remove("body").unwrap_or_default()),
            Some(status) => Err(Fault::Internal(format!(
                "its worker answered {status}, which is no declared error"
            ))),
        };
    };
    let code = error["code"].as_str().unwrap_or_default();
    if !remote.errors.iter().any(|declared| declared == code) {
        return Err(Fault::Internal(format!(
            "it refused with {}, which is not among its endpoint's errors",
            quote(code)
        )));
    }
    let failure = Failure::new(422, code.to_owned(), error["message"].as_str().unwrap_or(code));
    Err(Fault::Refused(if error["details"].is_null() {
        failure
    } else {
        failure.with("details", &error["details"])
    }))
}

/// A worker may blame one of its calls, but only for what that call really gave.
fn fault(frame: &Value, mut failed_calls: HashMap<String, CallError>) -> Fault {
    let blamed = failed_calls
        .remove(&frame["details"]["operation_id"].to_string())
        .filter(|_| frame["code"] == "call_failed");
    blamed.map_or_else(
        || {
            Fault::Internal(format!(
                "{:.2000}",
                frame["message"].as_str().unwrap_or("its worker gave no reason")
            ))
        },
        Fault::from,
    )
}
