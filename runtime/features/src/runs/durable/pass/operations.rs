//! An operation from its beginning until its outcome is known, and all that is particular to steps.

use std::time::Duration;

use agtp_agent::{
    Step,
    hosting::{Operation, OperationOutcome, RunEvent, StepStart, invalid_step_result},
};
use agtp_core::{ids::new_id, request::StepSpan};
use agtp_model::{Digest, Failure, Reason, RetryPolicy, SideEffects, Timestamp, canonical, quote};
use agtp_wire::signed::{PriorAction, StepKind};
use serde_json::json;

use super::Pass;
use crate::runs::{
    chunks::Origin,
    durable::{Halt, KillMoment, journal::Begun},
};

const NAME_BYTES_MAX: usize = 256;
const RETRIES_MAX: u32 = 100;
/// The longest name of a call that a record has.
const CALL_NAME_CHARS_MAX: usize = 256;

/// An operation that the handler waits for.
pub(super) struct Open {
    pub(super) operation: Operation,
    pub(super) begun: Begun,
    /// Whether an earlier pass began it, and so may have done its work.
    pub(super) is_resumed: bool,
    /// Whether it is a call that may be taking effect. A cancel waits for its outcome.
    pub(super) is_in_flight: bool,
    /// Whether it is a call that waits for a peer, and so need not keep the agent.
    pub(super) waits_for_peer: bool,
    pub(super) attempts: u32,
    /// Its place in the timers.
    pub(super) due: Option<Timestamp>,
    pub(super) span: Option<StepSpan>,
    /// The run that a call has started, while that one waits.
    pub(super) child: Option<String>,
    /// Present once its outcome is known.
    pub(super) outcome: Option<OperationOutcome>,
    /// The record of a call.
    pub(super) record: Option<PriorAction>,
}

impl Pass<'_> {
    pub(super) fn begin_operation(
        &mut self,
        number: u32,
        operation: Operation,
    ) -> Result<(), Halt> {
        let operation = check(&operation)
            .map_or_else(|fault| Operation::Invalid(fault.to_owned()), |()| operation);
        let asked = describe(number, &operation, self.runs.node.clock().now());
        let stored = self.match_with_journal(&asked)?;
        let is_resumed = stored.is_some();
        if !is_resumed {
            self.new.push(asked.clone());
        }
        let begun = stored.unwrap_or(asked);
        let open = Open {
            is_in_flight: is_resumed && begun.kind == StepKind::Call,
            operation,
            begun,
            is_resumed,
            waits_for_peer: false,
            attempts: 0,
            due: None,
            span: None,
            child: None,
            outcome: None,
            record: None,
        };
        self.open.insert(number, open);
        Ok(())
    }

    /// Sets a stored operation going.
    pub(super) async fn activate(&mut self, number: u32) -> Result<(), Halt> {
        let Some(open) = self.open.get_mut(&number).filter(|open| open.outcome.is_none()) else {
            return Ok(());
        };
        if self.runs.kill_points.take(KillMoment::Before, &open.begun) {
            return Err(Halt::Again);
        }
        let kind = open.begun.kind;
        let name = open
            .begun
            .name
            .as_ref()
            .map_or_else(|| kind.to_string(), |name| format!("{kind} {name}"));
        open.span = Some(StepSpan::begin(&name, self.run.request.inherited.traceparent.as_deref()));
        // After a cancel, a handler may clean up, but it may not wait.
        let may_go_on =
            |through: &u32| number > *through && matches!(kind, StepKind::Step | StepKind::Call);
        if let Some(through) = self.cancelled_through.filter(|through| !may_go_on(through)) {
            self.settle(number, OperationOutcome::Cancelled(through));
            return Ok(());
        }
        match &open.operation {
            Operation::Invalid(explanation) => {
                let failure = Failure::new(500, "invalid-operation", explanation);
                self.settle(number, OperationOutcome::Failure(failure));
            }
            Operation::Step(step)
                if open.is_resumed && (step.is_at_most_once || open.begun.is_at_most_once) =>
            {
                let explanation = format!(
                    "a crash cut off {}, which may run at most once; check what it did",
                    open.begun
                );
                let mut failure = Failure::new(409, Reason::OutcomeUnknown, explanation);
                failure.side_effects = SideEffects::Unknown;
                self.settle(number, OperationOutcome::Failure(failure));
            }
            Operation::Step(_) => self.to_start.push(number),
            Operation::Call(_) => self.start_call(number),
            Operation::Sleep(_) | Operation::Approval(_) | Operation::Signal { .. } => {
                self.begin_wait(number).await?
            }
        }
        Ok(())
    }

    /// Tells the handler to run the steps that are due, once all that came before them is on disk.
    pub(super) async fn start_steps(&mut self) -> Result<(), Halt> {
        self.runs.shard.durable().await?;
        self.run.check_authority(&self.runs)?;
        let now = self.runs.node.clock().now();
        let mut starts = Vec::new();
        for number in std::mem::take(&mut self.to_start) {
            let Some(open) = self.open.get_mut(&number).filter(|open| open.outcome.is_none())
            else {
                continue;
            };
            let Operation::Step(Step { timeout, .. }) = open.operation else { continue };
            open.attempts += 1;
            let key =
                Digest::of_parts(&[b"step", self.run.row.id.as_bytes(), &number.to_be_bytes()]);
            let traceparent = open.span.as_ref().and_then(|span| span.traceparent.clone());
            starts.push(StepStart {
                number,
                attempt: open.attempts,
                key: format!("{key:.32}"),
                traceparent,
            });
            let mut shared = self.port.shared.lock();
            shared.running.insert(number, open.attempts);
            shared.chunks.discard(&self.runs.shard, Origin::Step(number))?;
            drop(shared);
            self.set_timer(number, Some(now.plus(timeout)));
        }
        self.runs.watchers.notify(&self.run.row.id);
        self.deliver(RunEvent::Start(starts));
        Ok(())
    }

    pub(super) fn finish_step(&mut self, number: u32, attempt: u32, outcome: OperationOutcome) {
        let Some(open) = self
            .open
            .get(&number)
            .filter(|open| open.attempts == attempt && open.outcome.is_none())
        else {
            return;
        };
        let Operation::Step(step) = &open.operation else { return };
        let most = self.runs.node.limits().body_bytes.get();
        let about_the_step = |mut failure: Failure| {
            failure.explanation =
                format!("the step {} has run, but {}", quote(&step.name), failure.explanation);
            OperationOutcome::Failure(failure.with("step", &step.name))
        };
        let outcome = match outcome {
            OperationOutcome::Raised(raised) if !raised.is_final && attempt <= step.retries => {
                return self.retry_later(number);
            }
            OperationOutcome::Failure(failure) => about_the_step(failure),
            outcome if agtp_core::rows::encode(&outcome).len() > most => {
                about_the_step(invalid_step_result(format!("it is over {most} bytes")))
            }
            outcome => outcome,
        };
        self.settle(number, outcome);
    }

    /// An operation's time has come: a step's timeout or its next attempt, or the end of a wait.
    pub(super) fn on_timer(&mut self, number: u32) {
        self.set_timer(number, None);
        let Some(open) = self.open.get(&number) else { return };
        let Operation::Step(step) = &open.operation else {
            self.to_check.insert(number);
            return;
        };
        let was_running = self.port.shared.lock().running.remove(&number).is_some();
        if !was_running {
            self.to_start.push(number);
        } else if open.attempts <= step.retries {
            self.retry_later(number);
        } else {
            let explanation = format!(
                "{} did not end within {:?}; give it a longer timeout",
                open.begun, step.timeout
            );
            let mut failure =
                Failure::new(408, Reason::StepTimedOut, explanation).with("step", &step.name);
            failure.side_effects = SideEffects::Unknown;
            self.settle(number, OperationOutcome::Failure(failure));
        }
    }

    fn retry_later(&mut self, number: u32) {
        let failures = self.open.get(&number).map_or(1, |open| open.attempts);
        let pause = RetryPolicy::STEP.pause_after(failures);
        self.set_timer(number, Some(self.runs.node.clock().now().plus(pause)));
    }

    /// Ends every operation whose outcome is not known yet. If there is none, the next one is cancelled.
    pub(super) fn cancel_if_requested(&mut self) {
        if !self.has_a_cancel_to_deliver() || self.has_a_call_in_flight() {
            return;
        }
        let through = self.open.keys().next_back().copied().unwrap_or(0);
        let unsettled = self.open.iter().filter(|(_, open)| open.outcome.is_none());
        for number in Vec::from_iter(unsettled.map(|(number, _)| *number)) {
            self.cancelled_through = Some(through);
            self.settle(number, OperationOutcome::Cancelled(through));
        }
    }

    pub(super) fn has_a_cancel_to_deliver(&self) -> bool {
        self.is_cancel_requested && self.cancelled_through.is_none()
    }

    /// A handler that cleans up must know what its calls have done, so it hears of those first.
    fn has_a_call_in_flight(&self) -> bool {
        self.open.values().any(|open| open.is_in_flight)
    }

    /// The next operation to set going. While a cancel waits for calls, nothing new begins.
    pub(super) fn next_to_activate(&mut self) -> Option<u32> {
        if !self.has_a_cancel_to_deliver() {
            return self.to_activate.pop_front();
        }
        let is_in_flight = |number| self.open.get(number).is_some_and(|open| open.is_in_flight);
        let place = self.to_activate.iter().position(is_in_flight)?;
        self.to_activate.remove(place)
    }

    /// Notes an operation's outcome, to be stored in its turn.
    pub(super) fn settle(&mut self, number: u32, outcome: OperationOutcome) {
        self.stop_watching(number);
        if let Some(open) = self.open.get_mut(&number).filter(|open| open.outcome.is_none()) {
            open.outcome = Some(outcome);
            self.settled.push_back(number);
        }
    }

    pub(super) fn abandon(&mut self, number: u32) {
        let abandoned = self.close(number);
        self.abandoned
            .extend(abandoned.is_some().then_some(number).filter(|_| self.replay.is_none()));
        self.to_withdraw.extend(abandoned.and_then(|open| open.begun.escalation));
    }

    /// The handler no longer waits for this operation.
    pub(super) fn close(&mut self, number: u32) -> Option<Open> {
        self.stop_watching(number);
        self.open.remove(&number)
    }

    fn stop_watching(&mut self, number: u32) {
        self.set_timer(number, None);
        self.waiting.remove(&number);
        self.port.shared.lock().running.remove(&number);
    }

    pub(super) fn set_timer(&mut self, number: u32, due: Option<Timestamp>) {
        let Some(open) = self.open.get_mut(&number) else { return };
        std::mem::replace(&mut open.due, due)
            .inspect(|earlier| _ = self.timers.remove(&(*earlier, number)));
        self.timers.extend(due.map(|due| (due, number)));
    }
}

fn check(operation: &Operation) -> Result<(), &'static str> {
    match operation {
        Operation::Step(Step { name, .. }) | Operation::Signal { name, .. }
            if !(1..=NAME_BYTES_MAX).contains(&name.len()) =>
        {
            Err("the name of a step or a signal must have 1 to 256 bytes")
        }
        Operation::Step(step) if step.retries > RETRIES_MAX => {
            Err("a step may have 100 retries at most")
        }
        Operation::Step(step) if step.retries > 0 && step.is_at_most_once => {
            Err("a step that runs at most once cannot have retries; choose one of the two")
        }
        Operation::Step(step) if step.timeout == Duration::ZERO => {
            Err("a step's timeout must be more than 0")
        }
        _ => Ok(()),
    }
}

/// What the journal is to say of an operation that begins now.
fn describe(number: u32, operation: &Operation, now: Timestamp) -> Begun {
    let of_kind = |kind, name| Begun {
        number,
        kind,
        name,
        fingerprint: None,
        until: None,
        escalation: None,
        is_at_most_once: false,
    };
    let fingerprint = |value| Some(Digest::of(canonical::to_bytes(&value)));
    match operation {
        Operation::Step(step) => Begun {
            is_at_most_once: step.is_at_most_once,
            ..of_kind(StepKind::Step, Some(step.name.clone()))
        },
        Operation::Invalid(_) => of_kind(StepKind::Step, None),
        Operation::Call(call) => {
            // A record never has a query, which may hold what a body would.
            let line =
                format!("{} {}", call.method, call.path.split('?').next().unwrap_or_default());
            let whole = json!([call.method, call.path, call.input, call.on_behalf]);
            Begun {
                fingerprint: fingerprint(whole),
                ..of_kind(StepKind::Call, Some(format!("{line:.CALL_NAME_CHARS_MAX$}")))
            }
        }
        Operation::Sleep(time) => {
            Begun { until: Some(now.plus(*time)), ..of_kind(StepKind::Sleep, None) }
        }
        Operation::Signal { name, timeout } => Begun {
            until: timeout.map(|time| now.plus(time)),
            ..of_kind(StepKind::Signal, Some(name.clone()))
        },
        Operation::Approval(escalation) => Begun {
            fingerprint: fingerprint(json!([
                escalation.reason,
                escalation.context,
                escalation.recipient
            ])),
            escalation: Some(new_id()),
            ..of_kind(StepKind::Approval, None)
        },
    }
}
