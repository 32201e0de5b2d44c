//! A run's calls. Each has a key that no caller can name, so it takes effect once however often the
//! run is replayed.

use std::sync::Arc;

use agtp_agent::hosting::{Operation, OperationOutcome, Outbound};
use agtp_core::request::{CallOutcome, InternalCall, StepMaker, StepOf};
use agtp_model::{RetryPolicy, SideEffects};
use agtp_wire::signed::StepNote;
use tokio::sync::Notify;

use super::Pass;
use crate::runs::{
    durable::{
        journal::call_key,
        port::{Command, PassPort},
    },
    inspect::not_found,
    rows::RUNNING,
};

const RETRIES_MAX: u32 = 5;

/// One call, which goes on in a task of its own so that it is recorded even if its pass ends.
struct RunCall {
    port: Arc<PassPort>,
    number: u32,
    outbound: Outbound,
    traceparent: Option<String>,
    waiting: Vec<agtp_model::AgentId>,
    waits_for_peer: Arc<Notify>,
}

impl Pass<'_> {
    pub(super) fn start_call(&mut self, number: u32) {
        let Some(open) = self.open.get_mut(&number) else { return };
        let Operation::Call(outbound) = &mut open.operation else { return };
        let outbound = Outbound { input: outbound.input.take(), ..outbound.clone() };
        // A run that has waited has let its own callers go.
        let mut waiting =
            if self.has_waited { Vec::new() } else { self.run.handler.waiting.clone() };
        waiting.extend((self.writes && !self.is_concurrent).then(|| self.run.row.agent()));
        let traceparent = open.span.as_ref().and_then(|span| span.traceparent.clone());
        let call = RunCall {
            port: Arc::clone(&self.port),
            number,
            outbound,
            traceparent,
            waiting,
            waits_for_peer: Arc::default(),
        };
        let is_resumed = open.is_resumed;
        open.is_in_flight = true;
        let slots = Arc::clone(&self.call_slots);
        self.port.shared.lock().running.insert(number, 0);
        self.runs.shard.spawn_here(async move {
            let _slot = slots.acquire().await;
            let mut making = std::pin::pin!(call.make(is_resumed));
            let outcome = tokio::select! {
                outcome = &mut making => outcome,
                () = call.waits_for_peer.notified() => {
                    call.port.push(Command::WaitForPeer(number));
                    making.await
                }
            };
            if let Some(outcome) = outcome {
                call.port.push(Command::FinishCall(number, Box::new(outcome)));
            }
        });
    }

    pub(super) fn finish_call(&mut self, number: u32, outcome: CallOutcome) {
        let is_being_cancelled = self.has_a_cancel_to_deliver();
        let Some(open) = self.open.get_mut(&number).filter(|open| open.outcome.is_none()) else {
            return;
        };
        open.record = outcome.record;
        let child = outcome
            .result
            .as_ref()
            .ok()
            .filter(|_| outcome.status == 202)
            .and_then(|body| body["run_id"].as_str());
        match child {
            Some(child) if open.child.is_none() => {
                open.child = Some(child.to_owned());
                self.port.shared.lock().running.remove(&number);
                self.waiting.insert(number);
                self.to_check.insert(number);
            }
            // The run that it called was cancelled with this one, so this is cancelled next.
            None if is_being_cancelled
                && outcome
                    .result
                    .as_ref()
                    .is_err_and(|failure| failure.is(agtp_model::Reason::RunCancelled)) =>
            {
                open.is_in_flight = false;
                self.waiting.remove(&number);
                self.port.shared.lock().running.remove(&number);
            }
            // It has ended with no outcome, so it was erased.
            Some(_) => self.settle(number, OperationOutcome::Failure(not_found())),
            None => self.settle(
                number,
                outcome.result.map_or_else(OperationOutcome::Failure, OperationOutcome::Value),
            ),
        }
    }

    /// Takes the outcome of a run that was called and had to wait, if it has ended.
    pub(super) async fn check_child(
        &mut self,
        number: u32,
        child: &str,
    ) -> Result<(), super::Halt> {
        if self.runs.shard.rows().value_bytes(&RUNNING.key(child))?.is_none() {
            let kept = self.runs.idempotency.recall(call_key(&self.run.row.id, number)).await;
            self.finish_call(number, kept.unwrap_or_else(|| CallOutcome::unrecorded(not_found())));
        }
        Ok(())
    }
}

impl RunCall {
    /// `None` if the run has stopped waiting for it before it was made.
    async fn make(&self, is_resumed: bool) -> Option<CallOutcome> {
        let PassPort { runs, run, shared, .. } = &*self.port;
        // Whatever has become of the target since, a call that took effect is found.
        if is_resumed
            && let Some(outcome) = runs.idempotency.recall(call_key(&run.row.id, self.number)).await
        {
            return Some(outcome);
        }
        let Outbound { method, path, input, scope, .. } = &self.outbound;
        let mut failures = 0;
        while shared.lock().running.contains_key(&self.number) {
            let outcome = runs
                .dispatcher
                .call(self.internal_call(), method, path, input, scope.clone())
                .await;
            let may_pass = outcome.side_effects == SideEffects::None
                && outcome
                    .result
                    .as_ref()
                    .is_err_and(|failure| RetryPolicy::RUN_CALL.is_worth_retrying(failure));
            if !may_pass || failures == RETRIES_MAX {
                return Some(outcome);
            }
            failures += 1;
            runs.node.clock().sleep(RetryPolicy::RUN_CALL.pause_after(failures)).await;
        }
        None
    }

    fn internal_call(&self) -> InternalCall {
        let run = &self.port.run;
        let mut call = run.request.call(self.outbound.on_behalf);
        if run.is_an_approval {
            // It is the caller's own request, and no agent acts for that caller in it.
            call.via.clone_from(&run.row.owner.via);
        }
        call.waiting.clone_from(&self.waiting);
        call.key = Some(call_key(&run.row.id, self.number));
        call.inherited.traceparent.clone_from(&self.traceparent);
        call.step = Some(StepOf {
            note: StepNote::new(run.row.id.clone(), self.number as usize, false),
            agent: run.row.agent(),
            maker: if run.is_an_approval { StepMaker::Approval } else { StepMaker::Handler },
            depth: run.row.depth,
            pinned: Default::default(),
            contract: None,
            waits_for_peer: Some(Arc::clone(&self.waits_for_peer)),
        });
        call
    }
}
