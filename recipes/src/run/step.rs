//! The actor of one step or undo. It tries its call as often as is safe, and tells its run.

use std::rc::Rc;

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Message, Recipient,
    fut::wrap_future,
};
use agtp_model::{AgentId, AuditId, Failure, RetryPolicy, SideEffects};

use super::{Attempt, Port, Slot, StepRequest};

const UNDO_RETRIES: u32 = 5;

#[derive(Clone, Copy)]
pub(super) enum Tries {
    /// So many retries, each a request of its own, which only an idempotent endpoint can bear.
    Step(u32),
    /// Retries of one and the same request, which any endpoint can bear.
    Undo,
}

pub(super) struct StepActor {
    port: Rc<dyn Port>,
    request: StepRequest,
    tries: Tries,
    failures: u32,
    /// Of the attempts that have failed.
    records: Vec<(AgentId, AuditId)>,
    side_effects: SideEffects,
    run: Recipient<StepEnded>,
}

pub(super) struct StepEnded(pub(super) Slot, pub(super) Attempt);

impl Message for StepEnded {
    type Result = ();
}

impl StepActor {
    pub(super) fn new(
        port: Rc<dyn Port>,
        request: StepRequest,
        tries: Tries,
        run: Recipient<StepEnded>,
    ) -> Self {
        Self {
            port,
            request,
            tries,
            failures: 0,
            records: Vec::new(),
            side_effects: SideEffects::None,
            run,
        }
    }

    fn attempt(&mut self, cx: &mut Context<Self>) {
        cx.spawn(
            wrap_future(Rc::clone(&self.port).call(self.request.clone()))
                .map(|attempt, this: &mut Self, cx| this.judge(attempt, cx)),
        );
    }

    fn judge(&mut self, mut attempt: Attempt, cx: &mut Context<Self>) {
        if let Attempt::Settled(settled) = &mut attempt {
            self.records.append(&mut settled.records);
            self.side_effects = self.side_effects.and(settled.side_effects);
            let retries = match self.tries {
                Tries::Step(retries) if self.port.has_time_left() => retries,
                Tries::Step(_) => 0,
                Tries::Undo => UNDO_RETRIES,
            };
            let may_pass = |failure: &Failure| RetryPolicy::STEP.is_worth_retrying(failure);
            if self.failures < retries && settled.outcome.as_ref().is_err_and(may_pass) {
                self.failures += 1;
                let pause = self.port.sleep(RetryPolicy::STEP.pause_after(self.failures));
                self.request.attempt += u32::from(matches!(self.tries, Tries::Step(_)));
                cx.spawn(wrap_future(pause).map(|(), this: &mut Self, cx| this.attempt(cx)));
                return;
            }
            settled.records = std::mem::take(&mut self.records);
            settled.side_effects = self.side_effects;
        }
        self.run.do_send(StepEnded(self.request.slot, attempt));
        cx.stop();
    }
}

impl Actor for StepActor {
    type Context = Context<Self>;

    fn started(&mut self, cx: &mut Context<Self>) {
        self.attempt(cx);
    }
}
