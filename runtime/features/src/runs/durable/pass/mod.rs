//! One pass of a handler over its run. The handler and the pass run side by side in one task. The pass
//! acts only while the handler waits for an event, and gives it one event at a time.

mod calls;
mod commit;
mod operations;
mod replay;
mod waits;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_agent::hosting::{Call, Fault, LogLevel, OperationOutcome, RunContext, RunEvent};
use agtp_core::{failures::internal, shard::session_key_space};
use agtp_model::{Failure, Reason, Timestamp};
use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::{Semaphore, oneshot};

use self::{operations::Open, replay::Replay};
use super::{
    Halt,
    driver::{Code, Driver, LoadedRun},
    journal::Begun,
    port::{Command, PassPort, PassStorage, Shared},
};
use crate::runs::{Runs, chunks::ChunkWriter, rows::RunKey};

/// More calls than this wait their turn.
const CALLS_AT_ONCE_MAX: usize = 256;

struct Pass<'a> {
    driver: &'a mut Driver,
    runs: Arc<Runs>,
    run: Arc<LoadedRun>,
    port: Arc<PassPort>,
    cx: &'a RunContext,
    writes: bool,
    is_concurrent: bool,
    /// How long the handler may run with nothing to wait for.
    stretch_time: Duration,
    busy_since: Instant,
    /// Present until the journal has been replayed.
    replay: Option<Replay>,
    /// The operations that the handler waits for.
    open: BTreeMap<u32, Open>,
    /// Those that the live stretch has begun.
    new: Vec<Begun>,
    /// Those that it has stopped waiting for.
    abandoned: Vec<u32>,
    /// Those that are stored, and have yet to be set going.
    to_activate: VecDeque<u32>,
    /// The steps that are to be run, for the first time or again.
    to_start: Vec<u32>,
    /// Those whose outcome is known, and has yet to be stored.
    settled: VecDeque<u32>,
    /// Those that need neither the agent nor a worker.
    waiting: BTreeSet<u32>,
    /// The waits that may have ended.
    to_check: BTreeSet<u32>,
    /// The approvals that the handler no longer waits for.
    to_withdraw: Vec<String>,
    timers: BTreeSet<(Timestamp, u32)>,
    call_slots: Arc<Semaphore>,
    is_cancel_requested: bool,
    /// Once the handler has heard of the cancel: the last operation that was cancelled with it.
    cancelled_through: Option<u32>,
    /// Present while the run's status says that it waits: when the pass gives up its memory.
    lingers_until: Option<Timestamp>,
    is_marked_running: bool,
    has_waited: bool,
}

/// Runs the handler from its top, until the run ends or the pass has to.
pub(super) async fn run(
    driver: &mut Driver,
    run: Arc<LoadedRun>,
    code: Code,
    input: Value,
    needs_own_process: bool,
) -> Halt {
    let runs = Arc::clone(&driver.runs);
    let clock = runs.node.clock();
    let binding = code.binding.as_deref();
    let stretch_time = binding
        .and_then(|binding| binding.timeout)
        .unwrap_or(runs.node.limits().handler_seconds.duration());
    let chunks =
        match ChunkWriter::open(runs.shard.rows(), RunKey::of(&run.row.id), run.row.agent()) {
            Ok(chunks) => chunks,
            Err(error) => return error.into(),
        };
    let writes = binding.is_some_and(|binding| binding.writes);
    if writes && let Err(halt) = driver.hold_agent(run.row.agent()).await {
        return halt;
    }
    let _running = runs.handlers.subscribe();
    let port = Arc::new(PassPort {
        runs: Arc::clone(&runs),
        run: Arc::clone(&run),
        needs_own_process,
        start_by: clock.instant() + stretch_time / 2,
        shared: Shared::new(clock.now(), chunks).into(),
        stirred: Default::default(),
    });
    let cx =
        RunContext::new(call_for(&run, &port), Rc::new(PassStorage(Arc::clone(&port))), writes);
    let mut pass = Pass {
        driver,
        runs: Arc::clone(&runs),
        run,
        port: Arc::clone(&port),
        cx: &cx,
        writes,
        is_concurrent: binding.is_some_and(|binding| binding.contract.is_concurrent),
        stretch_time,
        busy_since: clock.instant(),
        replay: None,
        open: BTreeMap::new(),
        new: Vec::new(),
        abandoned: Vec::new(),
        to_activate: VecDeque::new(),
        to_start: Vec::new(),
        settled: VecDeque::new(),
        waiting: BTreeSet::new(),
        to_check: BTreeSet::new(),
        to_withdraw: Vec::new(),
        timers: BTreeSet::new(),
        call_slots: Arc::new(Semaphore::new(CALLS_AT_ONCE_MAX)),
        is_cancel_requested: false,
        cancelled_through: None,
        lingers_until: None,
        is_marked_running: false,
        has_waited: false,
    };
    if let Err(halt) = pass.begin() {
        return halt;
    }
    let (returned, result) = oneshot::channel();
    let mut handler = Box::pin(async {
        let schema = binding.map(|binding| &binding.contract.output_schema);
        let _ = returned.send(cx.run(&code.handler, input, schema).await);
        std::future::pending::<()>().await;
    });
    // The handler never ends this, so the pass is never dropped in the middle of a commit.
    let halt = tokio::select! {
        biased;
        () = &mut handler => Halt::Again,
        Err(halt) = pass.drive(result) => halt,
    };
    let costs = {
        let mut shared = port.shared.lock();
        shared.is_over = true;
        shared.running.clear();
        std::mem::take(&mut shared.costs)
    };
    let cost = &mut pass.driver.cost;
    costs.values().for_each(|more| *cost = cost.plus(more).unwrap_or_else(|_| cost.clone()));
    // What the handler holds may panic as it is dropped.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(handler)));
    halt
}

fn call_for(run: &LoadedRun, port: &Arc<PassPort>) -> Call {
    let LoadedRun { request, handler, .. } = run;
    Call {
        agent_id: request.agent.id(),
        settings: Arc::clone(&request.agent.settings),
        caller: request.caller.clone(),
        session_id: handler.session_id.clone(),
        session_space: handler.session.map(session_key_space),
        delegation_chain: request.chain.clone(),
        task_id: request.task_id.clone(),
        reminder: handler.reminder.clone(),
        port: Arc::clone(port) as _,
    }
}

impl Driver {
    async fn hold_agent(&mut self, agent: agtp_model::AgentId) -> Result<(), Halt> {
        if self.hold.is_none() {
            let place = self.runs.dispatcher.ask_for_hold(agent).await?;
            self.hold = tokio::select! {
                hold = place => Some(hold.map_err(internal)?),
                _ = self.runs.node.stopping().wait() => return Err(Halt::Suspended),
            };
        }
        Ok(())
    }
}

impl Pass<'_> {
    fn begin(&mut self) -> Result<(), Halt> {
        let summary =
            self.runs.shard.transaction(|tx| self.runs.mark_running(tx, &self.run.row.id))?;
        self.is_marked_running = true;
        self.is_cancel_requested = summary.ok_or(Halt::Suspended)?.cancelled_by.is_some();
        self.load_next_stretch()
    }

    async fn drive(
        &mut self,
        mut result: oneshot::Receiver<Result<Value, Fault>>,
    ) -> Result<std::convert::Infallible, Halt> {
        let runs = Arc::clone(&self.runs);
        let clock = runs.node.clock();
        loop {
            self.take_commands()?;
            if let Ok(result) = result.try_recv() {
                return Err(Box::pin(self.end(result)).await.unwrap_or_else(|halt| halt));
            }
            if self.driver.guard.news().now_or_never().is_some() {
                self.take_news()?;
            }
            let is_idle =
                !self.open.is_empty() && self.port.shared.lock().waiting_handler.is_some();
            let pause = if is_idle {
                match Box::pin(self.advance()).await? {
                    Some(pause) => pause,
                    None => continue,
                }
            } else {
                self.time_left_in_stretch()?
            };
            let mut returned = None;
            let is_stopping = runs.node.stopping().initialized();
            tokio::select! {
                biased;
                () = self.port.stirred.notified() => {}
                ended = &mut result => returned = ended.ok(),
                () = self.driver.guard.news() => self.take_news()?,
                _ = runs.node.stopping().wait(), if !is_stopping => {}
                () = clock.sleep(pause) => {}
            }
            if let Some(result) = returned {
                self.take_commands()?;
                return Err(Box::pin(self.end(result)).await.unwrap_or_else(|halt| halt));
            }
        }
    }

    fn take_commands(&mut self) -> Result<(), Halt> {
        let (commands, halt) = {
            let mut shared = self.port.shared.lock();
            (std::mem::take(&mut shared.commands), shared.halt.take())
        };
        for command in commands {
            // The handler's own time begins again, whatever its step or its wait has taken.
            if matches!(command, Command::FinishStep(..) | Command::Abandon(_)) {
                self.busy_since = self.runs.node.clock().instant();
            }
            match command {
                Command::Begin(number, operation) => self.begin_operation(number, operation)?,
                Command::FinishStep(number, attempt, outcome) => {
                    self.finish_step(number, attempt, outcome)
                }
                Command::FinishCall(number, outcome) => self.finish_call(number, *outcome),
                Command::WaitForPeer(number) => {
                    self.open.entry(number).and_modify(|open| open.waits_for_peer = true);
                }
                Command::Abandon(number) => self.abandon(number),
            }
        }
        // After the commands, since an operation that differs says more than what followed from it.
        halt.map_or(Ok(()), Err)
    }

    /// The run has been woken: by a cancel, a decision, a signal, its timer, or a run that it called.
    fn take_news(&mut self) -> Result<(), Halt> {
        let summary = self.runs.summary(&self.run.row.id)?.ok_or(Halt::Suspended)?;
        self.is_cancel_requested = summary.cancelled_by.is_some();
        self.to_check.clone_from(&self.waiting);
        self.lingers_until = None;
        Ok(())
    }

    /// Does the next thing for a handler that is waiting. If there is nothing to do, it returns how
    /// long to wait for something.
    async fn advance(&mut self) -> Result<Option<Duration>, Halt> {
        if self.replay.is_some() {
            return self.replay_next();
        }
        let is_stopping = self.runs.node.stopping().initialized();
        let must_end = is_stopping || self.port.shared.lock().must_change_worker;
        let is_ending = must_end && !self.owes_a_first_attempt();
        if is_ending && self.has_nothing_under_way() {
            return Err(if is_stopping { Halt::Suspended } else { Halt::Again });
        }
        if self.commit_stretch().await? {
            return Ok(None);
        }
        if self.is_concurrent {
            self.driver.hold = None;
        }
        self.withdraw_abandoned()?;
        self.cancel_if_requested();
        if !is_ending {
            if let Some(number) = self.next_to_activate() {
                return self.activate(number).await.map(|()| None);
            } else if !self.to_start.is_empty() {
                return self.start_steps().await.map(|()| None);
            }
        }
        if let Some(number) = self.settled.pop_front() {
            return self.end_operation(number).await.map(|()| None);
        } else if let Some(number) = self.to_check.pop_first() {
            return self.check_wait(number).await.map(|()| None);
        }
        let needs_no_agent =
            |(number, open): (&u32, &Open)| open.waits_for_peer || self.waiting.contains(number);
        if self.waiting.len() < self.open.len() && self.open.iter().all(needs_no_agent) {
            self.driver.hold = None;
        }
        let now = self.runs.node.clock().now();
        let next_timer = self.timers.first().copied();
        if let Some((_, number)) = next_timer.filter(|(due, _)| *due <= now) {
            self.on_timer(number);
            return Ok(None);
        }
        let mut until = next_timer.map_or(Timestamp::NEVER, |(due, _)| due);
        if self.waiting.len() == self.open.len() {
            match self.wait(until)? {
                Some(lingers_until) => until = until.min(lingers_until),
                None => return Ok(None),
            }
        }
        Ok(Some(until.since(now)))
    }

    /// Whether the journal has a step that may run at most once, and has not started. The next pass
    /// could not tell that from one that a crash had cut off.
    fn owes_a_first_attempt(&self) -> bool {
        let mut stored = self.to_activate.iter().chain(&self.to_start);
        stored.any(|number| {
            self.open
                .get(number)
                .is_some_and(|open| open.begun.is_at_most_once && open.attempts == 0)
        })
    }

    /// A cost that the handler has reported is stored first, or the next pass would report it again.
    fn has_nothing_under_way(&self) -> bool {
        let shared = self.port.shared.lock();
        self.settled.is_empty() && shared.running.is_empty() && !shared.costs.contains_key(&None)
    }

    /// Hands the handler an event.
    fn deliver(&mut self, event: RunEvent) {
        self.busy_since = self.runs.node.clock().instant();
        let mut shared = self.port.shared.lock();
        if let RunEvent::Ended { now, .. } = &event {
            shared.now = *now;
        }
        shared.event = Some(event);
        shared.waiting_handler.take().into_iter().for_each(std::task::Waker::wake);
    }

    fn deliver_end(&mut self, number: u32, outcome: OperationOutcome, now: Timestamp) {
        if let OperationOutcome::Cancelled(through) = outcome {
            self.cancelled_through = Some(through);
        }
        self.close(number);
        self.deliver(RunEvent::Ended { number, outcome, now });
    }

    fn time_left_in_stretch(&self) -> Result<Duration, Halt> {
        let clock = self.runs.node.clock();
        // A step that blocks keeps its handler from asking for the next event, and has its own timeout.
        let running = Vec::from_iter(self.port.shared.lock().running.keys().copied());
        let last_due = running.iter().filter_map(|number| self.open.get(number)?.due).max();
        if let Some(left) =
            last_due.map(|due| due.since(clock.now())).filter(|left| !left.is_zero())
        {
            return Ok(left);
        }
        let busy_for = clock.instant() - self.busy_since;
        self.stretch_time.checked_sub(busy_for).filter(|left| !left.is_zero()).ok_or_else(|| {
            let explanation = format!(
                "the handler ran for {:?} outside any step; put slow work in a step, or raise timeout_seconds",
                self.stretch_time
            );
            match self.port.shared.lock().shares_a_process {
                true => Halt::WorkerLost(explanation),
                false if self.replay.is_some() => Halt::Blocked(format!("in its replay, {explanation}")),
                false => Failure::new(408, Reason::DeadlineExceeded, explanation).into(),
            }
        })
    }

    /// The handler has returned or failed.
    async fn end(&mut self, result: Result<Value, Fault>) -> Result<Halt, Halt> {
        let (failure, cause) = match result {
            Err(Fault::WorkerLost(cause)) => return Ok(Halt::WorkerLost(cause)),
            Err(Fault::Refused(failure))
                if failure.is(Reason::WorkerUnavailable)
                    && self.port.shared.lock().operations == 0 =>
            {
                return Ok(Halt::NoWorker);
            }
            Ok(output) => {
                self.check_replay_has_ended("returned")?;
                self.run.check_authority(&self.runs)?;
                return Ok(Halt::Returned(output, self.take_live_effects().await?));
            }
            Err(Fault::Refused(failure)) => (failure, None),
            Err(Fault::Internal(cause) | Fault::Crashed(cause)) => {
                tracing::error!(agent = %self.run.row.agent(), run = self.run.row.id, ?cause, "a durable handler failed");
                if self.run.request.agent.tenant.is_some() {
                    self.run.request.log(
                        &self.runs.shard,
                        Some(&self.run.row.id),
                        LogLevel::Error,
                        &cause,
                    );
                }
                (Failure::internal(), Some(cause))
            }
        };
        self.check_replay_has_ended(&format!("failed with {}", failure.reason))?;
        Ok(Halt::Failed(failure, cause))
    }
}
