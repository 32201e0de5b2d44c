//! What a handler knows of its turn, and what it can do beyond its own state.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::Duration,
};

use agtp_model::{
    AgentId, Authority, Cost, Escalation, Failure, Notice, Timestamp, fill_path, json,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    CallError, Endpoint, Fired, Schedule, State, StateError,
    effects::{Effects, Message, OutboundMessage},
    lane::Lane,
    operations::{Awaited, Operations},
    port::{LogLevel, Port},
    reminder::{Reminder, ReminderChanges},
    run_port::Operation,
};

const REMINDER_NAME_BYTES_MAX: usize = 256;
const REMINDER_INPUT_BYTES_MAX: usize = 16 * 1024;
const REMINDER_CHANGES_MAX: usize = 10_000;
const MESSAGES_MAX: usize = 1000;
/// The memory that a turn's reminders and messages may take until it commits.
const PENDING_BYTES_MAX: usize = 64 * 1024 * 1024;
const PERIOD_MIN: Duration = Duration::from_millis(100);

/// Threads that all agents' blocking work may use at once.
static BLOCKING: Lane = Lane::new(128);

/// A handler's view of the request and of its own agent. It lasts for one turn.
pub struct Context {
    pub(crate) call: Call,
    pub(crate) state: State,
    pub(crate) operations: Operations,
    session: Option<State>,
    reminders: RefCell<ReminderChanges>,
    messages: RefCell<Vec<Message>>,
    pending_bytes: Cell<usize>,
}

/// What a handler is told of its request.
pub struct Call {
    /// The agent that answers.
    pub agent_id: AgentId,
    /// Its settings.
    pub settings: Arc<Value>,
    /// The caller.
    pub caller: Authority,
    /// The request's session.
    pub session_id: Option<String>,
    /// What the keys of that session's state begin with.
    pub session_space: Option<Vec<u8>>,
    /// The chain that the request came under.
    pub delegation_chain: Option<String>,
    /// The request's task.
    pub task_id: Option<String>,
    /// The reminder that made the request.
    pub reminder: Option<Fired>,
    /// Its way out.
    pub port: Arc<dyn Port>,
}

impl Context {
    pub(crate) fn new(call: Call, state: State) -> Self {
        let session = call.session_space.clone().map(|space| state.beside(space));
        Self {
            call,
            state,
            operations: Operations::default(),
            session,
            reminders: RefCell::default(),
            messages: RefCell::default(),
            pending_bytes: Cell::new(0),
        }
    }

    /// The agent that is answering.
    pub fn agent_id(&self) -> AgentId {
        self.call.agent_id
    }

    /// That agent's name on this host.
    pub fn agent_name(&self) -> &str {
        self.call.port.agent_name()
    }

    /// Writes to the operator's log, with the agent's name and the Audit-ID of the turn's record. A
    /// run's replay writes nothing again.
    pub fn log(&self, text: impl std::fmt::Display) {
        self.call.port.log(LogLevel::Info, &text.to_string());
    }

    /// Who is calling, how that was proven, and with what scope.
    pub fn caller(&self) -> &Authority {
        &self.call.caller
    }

    /// The request's `Session-ID`.
    pub fn session_id(&self) -> Option<&str> {
        self.call.session_id.as_deref()
    }

    /// This agent's keys and values in the request's session, if it has one. They commit with the
    /// turn, and go when the session ends.
    pub fn session(&self) -> Option<&State> {
        self.session.as_ref()
    }

    /// The `Delegation-Chain` that the request came under. It has been verified, and calls on the
    /// caller's behalf carry it on.
    pub fn delegation_chain(&self) -> Option<&str> {
        self.call.delegation_chain.as_deref()
    }

    /// The request's `Task-ID`. Calls from this turn carry it on.
    pub fn task_id(&self) -> Option<&str> {
        self.call.task_id.as_deref()
    }

    /// The W3C `traceparent` of this turn's span, for spans and calls of the handler's own.
    pub fn traceparent(&self) -> Option<&str> {
        self.call.port.traceparent()
    }

    /// Reports a cost, such as `tokens=120`, for the record and against the request's budget.
    ///
    /// If the budget does not cover it, the turn fails with 456 whatever the handler does next.
    /// So report before the work, where its cost is known.
    pub fn spend(&self, cost: &str) -> Result<(), CallError> {
        let port = &self.call.port;
        Ok(match port.run().zip(self.state.step()) {
            Some((run, step)) => run.spend_in_step(step.number, &cost.parse()?),
            None => port.spend(&cost.parse()?),
        }?)
    }

    /// What is left of the request's `Budget-Limit`, if it has one. Its other calls share that.
    pub fn budget_left(&self) -> Option<Cost> {
        match self.call.port.run().filter(|_| self.state.step().is_some()) {
            Some(run) => run.budget_left_in_step(),
            None => self.call.port.budget_left(),
        }
    }

    /// The host's time, which a test can move. In a durable handler, outside its steps, it is the time
    /// at which the last operation ended, so that a replay sees the same.
    pub fn now(&self) -> Timestamp {
        match self.call.port.run().filter(|_| self.state.step().is_some()) {
            Some(run) => run.clock_time(),
            None => self.call.port.now(),
        }
    }

    /// The agent's `[settings]`.
    pub fn settings<T: DeserializeOwned>(&self) -> Result<T, StateError> {
        T::deserialize(&*self.call.settings)
            .map_err(|cause| StateError::Settings(cause.to_string()))
    }

    /// The agent's durable keys and values.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Has one of this agent's own endpoints called later, in place of any reminder of that
    /// name. Like state, it commits with the turn.
    pub fn remind<I: Serialize, O, E>(
        &self,
        name: &str,
        when: Schedule,
        endpoint: Endpoint<I, O, E>,
        input: I,
    ) -> Result<(), StateError> {
        let input =
            serde_json::to_value(input).map_err(|cause| StateError::Encoding(cause.to_string()))?;
        self.remind_at_path(name, when, (endpoint.method, endpoint.path), input)
    }

    /// Like [`remind`](Self::remind), for a method and a path below this agent.
    pub fn remind_at_path(
        &self,
        name: &str,
        when: Schedule,
        (method, path): (&str, &str),
        mut input: Value,
    ) -> Result<(), StateError> {
        self.state.check_not_in_step()?;
        let path =
            fill_path(path, &mut input).map_err(|cause| StateError::Reminder(cause.to_string()))?;
        let text = input.to_string();
        let fault = if when.every.is_some_and(|period| period < PERIOD_MIN) {
            "its period is under 100 ms; lengthen it".to_owned()
        } else if text.len() > REMINDER_INPUT_BYTES_MAX {
            "its input is over 16 KiB; keep the rest in state".to_owned()
        } else if let Err(cause) = self.call.port.check_own_call(method, &path, input) {
            cause.to_string()
        } else {
            self.count_pending(path.len() + text.len())?;
            let (due, counted_from) = when.first(self.now());
            let method = method.to_owned();
            let reminder =
                Reminder { method, path, input: text, due, counted_from, every: when.every };
            return self.change_reminder(name, Some(reminder));
        };
        Err(StateError::Reminder(fault))
    }

    /// Cancels a reminder, if there is one of that name.
    pub fn cancel_reminder(&self, name: &str) -> Result<(), StateError> {
        self.change_reminder(name, None)
    }

    /// The reminder that started this turn, if one did.
    pub fn reminder(&self) -> Option<&Fired> {
        self.call.reminder.as_ref()
    }

    /// Puts a notification in an inbox, and returns its id. It is sent only if the turn commits.
    pub fn notify(&self, notice: Notice) -> Result<String, StateError> {
        self.post(OutboundMessage::Notice(notice))
    }

    /// Hands a decision to someone else, and returns the escalation's id. It is raised only if the
    /// turn commits, and its outcome comes to this agent's `NOTIFY /` handler. Until then, the
    /// caller's requests to this agent with the same `Task-ID` are refused.
    pub fn escalate(&self, escalation: Escalation) -> Result<String, StateError> {
        self.post(OutboundMessage::Escalation(escalation))
    }

    /// Sends the caller a provisional part of the answer, and waits while it is slow to read.
    ///
    /// Returns whether anyone is listening: a caller may not have asked for a stream, or may
    /// have left. The turn goes on either way, so its output should be complete without these.
    pub async fn stream(&self, chunk: &impl Serialize) -> Result<bool, CallError> {
        let chunk = serde_json::to_value(chunk).map_err(agtp_model::Invalid::new)?;
        match self.call.port.run().zip(self.state.step()) {
            Some((run, step)) => Ok(run.stream(Some(step.number), chunk).map(|()| true)?),
            None => Ok(self.call.port.clone().emit(chunk).await?),
        }
    }

    /// Waits until all that this turn has read is on disk. Call it before acting on the world
    /// outside the host; replies and chunks wait by themselves.
    pub async fn settle(&self) -> Result<(), CallError> {
        Ok(self.call.port.clone().settle().await?)
    }

    /// Runs work that blocks or computes at length on a thread of its own, where it holds up no
    /// other agent. If the turn ends first, the work still runs to its end.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        BLOCKING.run(work).await
    }

    /// What the handler has changed and sent since this was last called.
    pub(crate) fn take_effects(&self) -> Result<Effects, StateError> {
        self.pending_bytes.set(0);
        let reminders = self.reminders.take();
        let messages = self.messages.take();
        Ok(Effects { writes: self.state.take_writes()?, reminders, messages })
    }

    /// Begins an operation of the handler's run.
    pub(crate) fn begin(&self, operation: Operation) -> Result<Awaited<'_>, Failure> {
        let explanation = match self.call.port.run() {
            None => {
                "only a durable handler has steps, sleeps, approvals and signals; make its endpoint durable"
            }
            Some(_) if self.state.step().is_some() => {
                "a step cannot make calls, wait, or have steps of its own; do that in the handler"
            }
            Some(run) => return Ok(self.operations.begin(run, operation)),
        };
        Err(Failure::new(500, "invalid-operation", explanation))
    }

    fn post(&self, message: OutboundMessage) -> Result<String, StateError> {
        self.state.check_not_in_step()?;
        let mut messages = self.messages.borrow_mut();
        if !self.state.commits() {
            return Err(StateError::ReadOnly);
        } else if messages.len() == MESSAGES_MAX {
            return Err(StateError::TooMuch);
        }
        self.count_pending(json::weight(match &message {
            OutboundMessage::Notice(notice) => &notice.content,
            OutboundMessage::Escalation(escalation) => &escalation.context,
        }))?;
        let id = self
            .call
            .port
            .check_message(&message)
            .map_err(|failure| StateError::Message(failure.explanation))?;
        messages.push(Message { id: id.clone(), message });
        Ok(id)
    }

    fn count_pending(&self, bytes: usize) -> Result<(), StateError> {
        let all = self.pending_bytes.get() + bytes;
        (all <= PENDING_BYTES_MAX).then(|| self.pending_bytes.set(all)).ok_or(StateError::TooMuch)
    }

    fn change_reminder(&self, name: &str, reminder: Option<Reminder>) -> Result<(), StateError> {
        self.state.check_not_in_step()?;
        let mut changes = self.reminders.borrow_mut();
        if !self.state.commits() {
            return Err(StateError::ReadOnly);
        } else if !(1..=REMINDER_NAME_BYTES_MAX).contains(&name.len()) {
            return Err(StateError::Reminder(format!(
                "its name must have 1 to {REMINDER_NAME_BYTES_MAX} bytes"
            )));
        } else if changes.len() >= REMINDER_CHANGES_MAX {
            return Err(StateError::TooMuch);
        }
        changes.insert(name.to_owned(), reminder);
        Ok(())
    }
}
