//! The actor of one run. It starts the steps that are due, and commits each as it ends.

use std::{rc::Rc, sync::Arc};

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, fut::wrap_future,
};
use agtp_model::{AgentId, AuditId};
use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    Attempt, Ended, Halt, Port, Progress, Settled, Slot, StepRequest,
    progress::Next,
    report,
    step::{StepActor, StepEnded, Tries},
};
use crate::Recipe;

/// Only its steps hold its address. So if one crashes it stops too, and whoever drives it is told.
pub(super) struct RunActor {
    recipe: Arc<Recipe>,
    input: Value,
    progress: Progress,
    port: Rc<dyn Port>,
    under_way: usize,
    /// One entry per step that waits, with any record.
    waiting: Vec<Option<(AgentId, AuditId)>>,
    halted: Option<oneshot::Sender<Halt>>,
}

impl RunActor {
    pub(super) fn new(
        recipe: Arc<Recipe>,
        input: Value,
        progress: Progress,
        port: Rc<dyn Port>,
        halted: oneshot::Sender<Halt>,
    ) -> Self {
        Self {
            recipe,
            input,
            progress,
            port,
            under_way: 0,
            waiting: Vec::new(),
            halted: Some(halted),
        }
    }

    fn advance(&mut self, cx: &mut Context<Self>) {
        while self.under_way == 0 {
            let halt = match self.progress.next(&self.recipe) {
                _ if !self.waiting.is_empty() => Halt::Waiting(
                    self.progress
                        .records()
                        .into_iter()
                        .chain(self.waiting.drain(..).flatten())
                        .collect(),
                ),
                Next::Calls(slots) => {
                    slots.into_iter().for_each(|slot| self.begin(slot, cx));
                    continue;
                }
                Next::Conclude => return self.conclude(cx),
                Next::Report => Halt::Ended(report::failure(&self.recipe, &self.progress)),
            };
            return self.halt(halt, cx);
        }
    }

    fn conclude(&mut self, cx: &mut Context<Self>) {
        let checking = Rc::clone(&self.port).accept(self.progress.aggregate(&self.recipe));
        cx.spawn(wrap_future(checking).map(|checked, this: &mut Self, cx| match checked {
            Ok(result) => {
                let records = this.progress.records();
                let ended = Ended { outcome: Ok(result), records, needs_attention: false };
                this.halt(Halt::Ended(ended), cx);
            }
            Err(failure) => {
                this.settle(Slot::Result, Settled::refused(failure));
                this.advance(cx);
            }
        }));
    }

    fn halt(&mut self, halt: Halt, cx: &mut Context<Self>) {
        self.halted.take().map(|halted| halted.send(halt));
        cx.stop();
    }

    fn begin(&mut self, slot: Slot, cx: &mut Context<Self>) {
        let (Slot::Step(place) | Slot::Undo(place)) = slot else { return };
        let step = &self.recipe.steps[place];
        let (call, timeout, tries) = match step.undo.as_ref().filter(|_| slot == Slot::Undo(place))
        {
            Some(undo) => (undo, None, Tries::Undo),
            None => (
                &step.call,
                step.timeout(),
                Tries::Step(step.retries.filter(|_| self.port.is_idempotent(place)).unwrap_or(0)),
            ),
        };
        match self.progress.fill(&self.recipe, call, &self.input) {
            Ok((path, input)) => {
                let request = StepRequest {
                    slot,
                    attempt: 0,
                    method: call.method.clone(),
                    path,
                    input,
                    timeout,
                };
                let step =
                    StepActor::new(Rc::clone(&self.port), request, tries, cx.address().recipient());
                super::start(&*self.port, step);
                self.under_way += 1;
            }
            Err(failure) => self.settle(slot, Settled::refused(failure)),
        }
    }

    fn settle(&mut self, slot: Slot, settled: Settled) {
        self.port.commit(slot, &settled);
        self.progress.0.insert(slot, settled);
    }
}

impl Actor for RunActor {
    type Context = Context<Self>;

    fn started(&mut self, cx: &mut Context<Self>) {
        self.advance(cx);
    }
}

impl Handler<StepEnded> for RunActor {
    type Result = ();

    fn handle(&mut self, StepEnded(slot, attempt): StepEnded, cx: &mut Context<Self>) {
        self.under_way -= 1;
        match attempt {
            Attempt::Settled(settled) => self.settle(slot, settled),
            Attempt::Waiting(record) => self.waiting.push(record),
        }
        self.advance(cx);
    }
}
