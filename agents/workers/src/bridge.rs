//! The Rust handler that stands in for a worker's: it sends the request, does what the worker
//! asks of the turn, and reads its answer.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use agtp_agent::{
    Context,
    hosting::{Fault, LogLevel, call_of},
};
use agtp_model::{Failure, Reason, quote};
use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::{
    Remote, Workers, frame, operation,
    pool::{FromWorker, Job},
    run_operation::{Blame, RunOperations},
    supervised::{SharedTurn, Supervisor},
};

/// How long a request waits for a busy worker before another is started.
const PATIENCE: Duration = Duration::from_millis(25);
/// Operations of one turn that may be under way at once.
const OPERATIONS_MAX: usize = 64;
/// The same in a shared worker, where a turn that stopped reading would hold up all the others. It is
/// more than a worker has threads.
const SHARED_OPERATIONS_MAX: usize = 2048;
const FAILURES_KEPT_MAX: usize = 256;

static REQUESTS: AtomicU64 = AtomicU64::new(1);

pub(crate) async fn run(
    workers: Arc<Workers>,
    remote: Arc<Remote>,
    input: Value,
    cx: &Context,
) -> Result<Value, Fault> {
    workers.await_start().await.map_err(Fault::Refused)?;
    let request_id = format!("r{}", REQUESTS.fetch_add(1, Relaxed));
    let request = request(&request_id, &remote, input, cx)?;
    let (to_worker, mut from_worker) =
        send_request(&workers, &remote, cx, &request_id, request).await?;

    let run = call_of(cx).port.run();
    let mut run_operations = RunOperations::default();
    let mut under_way = FuturesUnordered::new();
    let operations_max = match to_worker {
        ToWorker::Own(_) => OPERATIONS_MAX,
        ToWorker::Shared(_) => SHARED_OPERATIONS_MAX,
    };
    // The latest failures, by the id or the number of their operation.
    let mut failures = VecDeque::new();
    loop {
        tokio::select! {
            biased;
            Some(performed) = under_way.next() => {
                let operation::Performed { id, result, failed_call, event } = performed;
                let of_run = event.and_then(|event| run_operations.failure_in(&event));
                failures.extend(failed_call.map(|error| (("operation_id", id), Blame::Call(error))));
                failures.extend(of_run.map(|(number, blame)| (("number", number.to_string()), blame)));
                failures.drain(..failures.len().saturating_sub(FAILURES_KEPT_MAX));
                to_worker.send(result)?;
            }
            frame = from_worker.recv(), if under_way.len() < operations_max => {
                let lost = |cause: &str| Fault::WorkerLost(format!("its worker was lost: {cause}"));
                let frame = match frame {
                    Some(FromWorker::Frame(frame)) => frame,
                    Some(FromWorker::Dismissed) => {
                        run.inspect(|run| run.change_worker());
                        continue;
                    }
                    Some(FromWorker::Lost(cause)) => return Err(lost(&cause)),
                    None => return Err(lost("it has gone, or the host is stopping")),
                };
                let is_ours = frame["request_id"] == request_id;
                match frame["type"].as_str() {
                    Some("operation") if is_ours && frame["op"] == "log" => log(&frame, cx),
                    Some("operation") if is_ours && run.is_none() && frame["operation_id"].is_null() => {
                        Box::pin(operation::perform_unanswered(frame, cx)).await?;
                    }
                    Some("operation") if is_ours => {
                        let frame = match run {
                            Some(run) => run_operations.take(frame, run)?,
                            None => Some(frame),
                        };
                        under_way.extend(frame.map(|frame| Box::pin(operation::perform(frame, cx))));
                    }
                    Some("response") if is_ours => return answer(frame, &remote),
                    Some("error") => return Err(fault(&frame, failures)),
                    other => return Err(Fault::Crashed(format!("its worker sent a {} frame that this turn cannot take", quote(other.unwrap_or_default())))),
                }
            }
        }
    }
}

fn log(frame: &Value, cx: &Context) {
    let level = match frame["level"].as_str() {
        Some("error") => LogLevel::Error,
        Some("warn") => LogLevel::Warn,
        _ => LogLevel::Info,
    };
    call_of(cx).port.log(level, frame["message"].as_str().unwrap_or_default());
}

/// A turn's way to its worker.
enum ToWorker {
    Own(mpsc::Sender<Vec<u8>>),
    Shared(SharedTurn),
}

impl ToWorker {
    /// It never waits, since that could deadlock with a worker that writes and never reads.
    fn send(&self, frame: Vec<u8>) -> Result<(), Fault> {
        match self {
            Self::Shared(turn) => turn.send(frame),
            Self::Own(worker) => {
                if let Err(mpsc::error::TrySendError::Full(_)) = worker.try_send(frame) {
                    return Err(Fault::Crashed("its worker does not read its results".to_owned()));
                }
            }
        }
        Ok(())
    }
}

/// Hands a request to a shared worker if it can have one, and otherwise to one of its own.
async fn send_request(
    workers: &Workers,
    remote: &Remote,
    cx: &Context,
    request_id: &str,
    mut request: Value,
) -> Result<(ToWorker, mpsc::Receiver<FromWorker>), Fault> {
    let encode = |request: Value| {
        frame::encode(&request).map_err(|cause| Fault::Internal(cause.to_string()))
    };
    let run = call_of(cx).port.run();
    let label = remote.label();
    if !run.is_some_and(|run| run.needs_own_process())
        && let Some(supervisor) = workers.supervisor_of(&label)
        && let Some((turn, from_worker)) = join_shared(supervisor, &label, request_id, cx).await?
    {
        run.inspect(|run| run.note_shared_process());
        request["shared"] = true.into();
        turn.send(encode(request)?);
        return Ok((ToWorker::Shared(turn), from_worker));
    }
    let (to_worker, outgoing) = mpsc::channel(OPERATIONS_MAX);
    let (incoming, from_worker) = mpsc::channel(1);
    let to_worker = ToWorker::Own(to_worker);
    to_worker.send(encode(request)?)?;
    find_worker(workers, remote, cx, (outgoing, incoming)).await?;
    Ok((to_worker, from_worker))
}

/// A run does not spend its handler's time on a worker that is slow to start. It asks again later.
async fn join_shared(
    supervisor: &Arc<Supervisor>,
    label: &str,
    request_id: &str,
    cx: &Context,
) -> Result<Option<(SharedTurn, mpsc::Receiver<FromWorker>)>, Fault> {
    let port = &call_of(cx).port;
    loop {
        match tokio::time::timeout(PATIENCE, supervisor.join_shared(label, request_id)).await {
            Ok(joined) => return Ok(joined),
            Err(_) if port.run().is_some() && port.has_waited_too_long() => {
                return Err(no_worker("no worker has started in time"));
            }
            Err(_) => {}
        }
    }
}

fn no_worker(explanation: &str) -> Fault {
    Fault::Refused(Failure::new(503, Reason::WorkerUnavailable, explanation).retry_after(1))
}

type Channels = (mpsc::Receiver<Vec<u8>>, mpsc::Sender<FromWorker>);

async fn find_worker(
    workers: &Workers,
    remote: &Remote,
    cx: &Context,
    (to_worker, from_worker): Channels,
) -> Result<(), Fault> {
    let label = remote.label();
    let (taken, mut is_taken) = oneshot::channel();
    let supervisor = workers.supervisor_of(&label);
    let port = &call_of(cx).port;
    // It is asked for afresh each time, since remote workers may come and go meanwhile.
    let seat = || supervisor.map(|supervisor| supervisor.seat(cx.agent_id(), remote, port.depth()));
    let pool = if supervisor.is_some() { &*workers.pool } else { &workers.modules().pool };
    pool.submit(Job {
        label: label.clone(),
        seat: seat(),
        taken: Some(taken),
        to_worker,
        from_worker,
    });
    while tokio::time::timeout(PATIENCE, &mut is_taken).await.is_err() {
        let may_come = supervisor
            .zip(seat())
            .map_or_else(|| pool.has_attached(&label), |(supervisor, seat)| supervisor.grow(seat));
        let explanation = if !may_come {
            "no worker has this endpoint now; the operator's log says why"
        } else if port.has_waited_too_long() {
            "no worker came free in time, so nothing was done; try again"
        } else {
            continue;
        };
        // Closed first, so that a worker cannot begin a request that has been refused.
        is_taken.close();
        return is_taken.try_recv().map_err(|_| no_worker(explanation));
    }
    Ok(())
}

fn request(request_id: &str, remote: &Remote, input: Value, cx: &Context) -> Result<Value, Fault> {
    let caller = cx.caller();
    let may_write = call_of(cx).port.run().is_none() && cx.state().takes_any_codes_writes();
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
        "turn": {"agent_id": cx.agent_id(), "agent_name": cx.agent_name(), "settings": cx.settings::<Value>()?, "reminder": cx.reminder(), "now": cx.now(),
            "has_session": cx.session().is_some(), "may_write": may_write, "delegation_chain": cx.delegation_chain(), "traceparent": cx.traceparent()},
    });
    if let Some(run) = call_of(cx).port.run() {
        request["run"] = json!({"id": run.id(), "seed": run.seed()});
    }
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

/// A worker may blame one of its operations, but only for what that operation really gave.
fn fault(frame: &Value, failures: VecDeque<((&str, String), Blame)>) -> Fault {
    if frame["code"] == "invalid_input" {
        return Fault::Refused(invalid_input(&frame["details"]));
    }
    let is_blamed = |(field, value): &(&str, String)| {
        frame["code"] == "call_failed" && frame["details"][field].to_string().as_str() == value
    };
    match failures.into_iter().find(|(operation, _)| is_blamed(operation)) {
        Some((_, blame)) => blame.into(),
        None => Fault::Internal(format!(
            "{:.2000}",
            frame["message"].as_str().unwrap_or("its worker gave no reason")
        )),
    }
}

/// For input that fits its schema, and fails a check that only the handler's own types can make.
fn invalid_input(details: &Value) -> Failure {
    let text = |fault: &Value, field| fault[field].as_str().unwrap_or_default().to_owned();
    let faults = details.as_array().into_iter().flatten();
    let faults = faults.map(|fault| (text(fault, "path"), text(fault, "message")));
    agtp_model::input_refusal(faults)
}
