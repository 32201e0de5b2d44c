//! What a handler sees of its pass. Nothing here waits: it leaves commands for the pass, and takes the
//! events that the pass leaves for it.

use std::{
    collections::HashMap,
    sync::Arc,
    task::{self, Poll, Waker},
    time::Instant,
};

use agtp_agent::{
    StateError,
    hosting::{
        LogLevel, Operation, OperationOutcome, Outbound, OutboundMessage, Port, RunEvent, RunPort,
        Storage,
    },
};
use agtp_core::{
    failures::{internal, invalid},
    ids::new_id,
    request::CallOutcome,
};
use agtp_model::{Cost, Digest, Failure, Invalid, SideEffects, Timestamp};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    Halt,
    driver::LoadedRun,
    recorder::{Question, Recorder},
};
use crate::runs::{
    Runs,
    chunks::{ChunkWriter, Origin},
};

pub(super) struct PassPort {
    pub(super) runs: Arc<Runs>,
    pub(super) run: Arc<LoadedRun>,
    pub(super) needs_own_process: bool,
    /// When it is too late for a worker to take the pass.
    pub(super) start_by: Instant,
    pub(super) shared: Mutex<Shared>,
    /// Notified when `shared` has something new for the pass.
    pub(super) stirred: Notify,
}

/// What the handler and the pass both use.
pub(super) struct Shared {
    pub(super) commands: Vec<Command>,
    /// How many operations the handler has begun.
    pub(super) operations: u32,
    /// Present while the handler can go no further without an event.
    pub(super) waiting_handler: Option<Waker>,
    pub(super) event: Option<RunEvent>,
    /// The first reason to end the pass.
    pub(super) halt: Option<Halt>,
    pub(super) is_over: bool,
    pub(super) shares_a_process: bool,
    pub(super) must_change_worker: bool,
    pub(super) now: Timestamp,
    pub(super) recorder: Recorder,
    pub(super) chunks: ChunkWriter,
    /// Whether the live stretch has sent a chunk.
    pub(super) has_streamed: bool,
    /// How many agents the live stretch has notified.
    pub(super) notified: usize,
    /// What each step has spent, and under `None` the live stretch, until that has its record.
    pub(super) costs: HashMap<Option<u32>, Cost>,
    /// The steps and calls that are running, each with its attempt.
    pub(super) running: HashMap<u32, u32>,
    /// The length and the size of the journal.
    pub(super) journal: (u32, usize),
}

pub(super) enum Command {
    Begin(u32, Operation),
    /// The step, its attempt, and how that ended.
    FinishStep(u32, u32, OperationOutcome),
    FinishCall(u32, Box<CallOutcome>),
    /// The call goes on, and may take hours.
    WaitForPeer(u32),
    Abandon(u32),
}

impl Shared {
    pub(super) fn new(now: Timestamp, chunks: ChunkWriter) -> Self {
        Self {
            commands: Vec::new(),
            operations: 0,
            waiting_handler: None,
            event: None,
            halt: None,
            is_over: false,
            shares_a_process: false,
            must_change_worker: false,
            now,
            recorder: Recorder::default(),
            chunks,
            has_streamed: false,
            notified: 0,
            costs: HashMap::new(),
            running: HashMap::new(),
            journal: (0, 0),
        }
    }
}

impl PassPort {
    pub(super) fn push(&self, command: Command) {
        self.change(|shared| {
            shared.commands.push(command);
            self.stirred.notify_one();
            Ok(())
        });
    }

    /// Refuses a run that would grow past `run_bytes` with so many more.
    pub(super) fn check_room(&self, shared: &Shared, more: usize) -> Result<(), Halt> {
        let most = self.runs.node.limits().run_bytes.get();
        if shared.journal.1 + shared.chunks.bytes + shared.recorder.bytes + more > most {
            let explanation = format!(
                "a run may store {most} bytes of results, chunks and what it has read; store less, split the work into several runs, or ask the operator to raise run_bytes"
            );
            return Err(Failure::new(409, "run-too-large", explanation).into());
        }
        Ok(())
    }

    /// Does something for the handler. If that halts the pass, or the pass is over, it returns `None`.
    /// What the handler does after that no longer counts.
    fn change<T>(&self, change: impl FnOnce(&mut Shared) -> Result<T, Halt>) -> Option<T> {
        let mut shared = self.shared.lock();
        if shared.is_over {
            return None;
        }
        change(&mut shared)
            .map_err(|halt| {
                shared.halt = Some(halt);
                shared.is_over = true;
                self.stirred.notify_one();
            })
            .ok()
    }

    fn read<T>(
        &self,
        read: impl FnOnce(&mut Recorder) -> Result<T, Halt>,
    ) -> Result<T, StateError> {
        let value = self.change(|shared| {
            let value = read(&mut shared.recorder)?;
            self.check_room(shared, 0).map(|()| value)
        });
        value.ok_or_else(|| StateError::Storage(over().explanation))
    }

    fn answer(
        &self,
        question: Question,
        ask: impl FnOnce(&mut usize) -> Result<Value, Failure>,
    ) -> Result<Value, Failure> {
        let answer = self.change(|shared| {
            let Shared { recorder, notified, .. } = shared;
            let answer = recorder.answer(question, || ask(notified))?;
            self.check_room(shared, 0).map(|()| answer)
        });
        answer.unwrap_or_else(|| Err(over()))
    }

    /// A cost that the budget does not cover ends the run, whatever the handler does next.
    fn charge(&self, step: Option<u32>, cost: &Cost) -> Result<(), Failure> {
        let mut refusal = over();
        let charged = self.change(|shared| {
            if shared.recorder.is_replaying {
                return Ok(Ok(()));
            }
            let spent = shared.costs.entry(step).or_default();
            let sum = match spent.plus(cost) {
                Ok(sum) => sum,
                Err(cause) => return Ok(Err(invalid(cause))),
            };
            if let Some(budget) = &self.run.request.inherited.budget {
                budget
                    .spend(cost, self.clock_time())
                    .inspect_err(|failure| refusal = failure.clone())?;
            }
            *spent = sum;
            Ok(Ok(()))
        });
        charged.unwrap_or(Err(refusal))
    }
}

fn over() -> Failure {
    Failure::new(409, "run-stopped", "the run has been stopped here; INSPECT it to see why")
}

impl RunPort for PassPort {
    fn id(&self) -> &str {
        &self.run.row.id
    }

    fn seed(&self) -> Digest {
        self.run.handler.seed
    }

    fn clock_time(&self) -> Timestamp {
        self.runs.node.clock().now()
    }

    fn needs_own_process(&self) -> bool {
        self.needs_own_process
    }

    fn change_worker(&self) {
        self.shared.lock().must_change_worker = true;
        self.stirred.notify_one();
    }

    fn note_shared_process(&self) {
        self.shared.lock().shares_a_process = true;
    }

    fn begin(&self, operation: Operation) -> u32 {
        let most = self.runs.node.limits().run_operations.get();
        let number = self.change(|shared| {
            if shared.operations as usize >= most {
                let explanation = format!(
                    "a run may have {most} operations; split the work into several runs, or ask the operator to raise run_operations"
                );
                return Err(Failure::new(409, "too-many-operations", explanation).into());
            }
            shared.operations += 1;
            shared.commands.push(Command::Begin(shared.operations, operation));
            self.stirred.notify_one();
            Ok(shared.operations)
        });
        number.unwrap_or(0)
    }

    fn finish_step(&self, number: u32, attempt: u32, outcome: OperationOutcome) {
        // Each attempt finishes once, so a worker cannot pile these up.
        let mut shared = self.shared.lock();
        if shared.running.get(&number) == Some(&attempt) {
            shared.running.remove(&number);
            drop(shared);
            self.push(Command::FinishStep(number, attempt, outcome));
        }
    }

    fn abandon(&self, number: u32) {
        self.push(Command::Abandon(number));
    }

    fn poll_event(&self, task: &mut task::Context<'_>) -> Poll<RunEvent> {
        let mut shared = self.shared.lock();
        if let Some(event) = shared.event.take() {
            return Poll::Ready(event);
        }
        if shared.waiting_handler.replace(task.waker().clone()).is_none() {
            self.stirred.notify_one();
        }
        Poll::Pending
    }

    fn stream(&self, step: Option<u32>, chunk: Value) -> Result<(), Failure> {
        let stored = self.change(|shared| {
            // A replay has sent it before, and a step that has ended has no more to say.
            if shared.recorder.is_replaying
                || step.is_some_and(|step| !shared.running.contains_key(&step))
            {
                return Ok(Ok(()));
            }
            self.check_room(shared, chunk.to_string().len())?;
            shared.has_streamed |= step.is_none();
            let origin = step.map_or(Origin::Stretch(shared.journal.0), Origin::Step);
            Ok(shared.chunks.add(&self.runs.shard, origin, &chunk))
        });
        self.runs.watchers.notify(self.id());
        stored.unwrap_or_else(|| Err(over()))
    }

    fn spend_in_step(&self, step: u32, cost: &Cost) -> Result<(), Failure> {
        let is_known = step <= self.shared.lock().operations;
        self.charge(is_known.then_some(step), cost)
    }

    fn budget_left_in_step(&self) -> Option<Cost> {
        self.run.request.inherited.budget.as_ref().map(|budget| budget.left())
    }
}

impl Port for PassPort {
    fn agent_name(&self) -> &str {
        self.run.request.agent.profile.name.as_str()
    }

    /// A replay has logged its lines before, but not a failure that it meets.
    fn log(&self, level: LogLevel, text: &str) {
        if level == LogLevel::Error || !self.shared.lock().recorder.is_replaying {
            self.run.request.log(&self.runs.shard, Some(self.id()), level, text);
        }
    }

    fn now(&self) -> Timestamp {
        self.shared.lock().now
    }

    fn check_own_call(&self, method: &str, path: &str, input: Value) -> Result<(), Invalid> {
        let check = |_: &mut usize| {
            let checked = self.run.request.check_reminder(&self.runs.node, method, path, input);
            checked.map(|()| Value::Null).map_err(invalid)
        };
        self.answer(Question::Reminder, check)
            .map(drop)
            .map_err(|failure| Invalid::new(failure.explanation))
    }

    fn check_message(&self, message: &OutboundMessage) -> Result<String, Failure> {
        let id = self.answer(Question::Message, |notified| {
            self.run.request.check_message(&self.runs.node, &self.runs.shard, message, notified)?;
            Ok(new_id().into())
        })?;
        serde_json::from_value(id).map_err(internal)
    }

    fn traceparent(&self) -> Option<&str> {
        self.run.request.inherited.traceparent.as_deref()
    }

    fn spend(&self, cost: &Cost) -> Result<(), Failure> {
        self.charge(None, cost)
    }

    fn budget_left(&self) -> Option<Cost> {
        let left = self.answer(Question::BudgetLeft, |_| Ok(json!(self.budget_left_in_step())));
        serde_json::from_value(left.ok()?).ok()?
    }

    fn depth(&self) -> usize {
        self.run.handler.waiting.len().max(self.run.row.depth)
    }

    fn has_waited_too_long(&self) -> bool {
        self.start_by <= self.runs.node.clock().instant()
    }

    fn note_outside(&self, _: SideEffects) {}

    fn call(self: Arc<Self>, _: Outbound) -> LocalBoxFuture<'static, Result<Value, Failure>> {
        Box::pin(async { Err(internal("a run made a call that is no operation")) })
    }

    fn emit(self: Arc<Self>, chunk: Value) -> LocalBoxFuture<'static, Result<bool, Failure>> {
        Box::pin(std::future::ready(self.stream(None, chunk).map(|()| true)))
    }

    fn settle(self: Arc<Self>) -> LocalBoxFuture<'static, Result<(), Failure>> {
        Box::pin(async move { Ok(self.runs.shard.durable().await?) })
    }

    fn run(&self) -> Option<&dyn RunPort> {
        Some(self)
    }
}

/// The agent's state, as a pass sees it.
pub(super) struct PassStorage(pub(super) Arc<PassPort>);

impl Storage for PassStorage {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StateError> {
        let PassPort { runs, run, .. } = &*self.0;
        self.0.read(|recorder| {
            recorder.get(key, || runs.shard.state_value(run.request.agent.state_id, key))
        })
    }

    fn next(
        &self,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> Result<Option<(Vec<u8>, Bytes)>, StateError> {
        let PassPort { runs, run, .. } = &*self.0;
        self.0.read(|recorder| {
            recorder.next(prefix, after, || {
                runs.shard.next_state_value(run.request.agent.state_id, prefix, after)
            })
        })
    }
}
