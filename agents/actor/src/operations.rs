//! The operations that a Rust handler is waiting for, and the loop that hands it their events.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{self, Poll, Wake, Waker},
};

use agtp_model::Digest;
use futures_util::task::AtomicWaker;

use crate::run_port::{Operation, OperationOutcome, RunEvent, RunPort, StepStart};

/// The handler's side of one pass over its run.
#[derive(Default)]
pub(crate) struct Operations {
    awaited: RefCell<HashMap<u32, Slot>>,
    /// How many operations have ended. The code between two of those is one stretch.
    stretch: Cell<u32>,
    /// How many random numbers, and how many UUIDs, this stretch has drawn.
    draws: [Cell<u32>; 2],
}

#[derive(Default)]
struct Slot {
    update: Option<Update>,
    waker: Option<Waker>,
}

pub(crate) enum Update {
    Start(Rc<StepStart>),
    Ended(OperationOutcome),
}

/// What is drawn at random. Each has its own sequence, so adding one leaves the other as it was.
#[derive(Clone, Copy)]
pub(crate) enum Draw {
    Number,
    Uuid,
}

/// An operation under way. Dropping it before its end abandons it.
pub(crate) struct Awaited<'a> {
    operations: &'a Operations,
    run: &'a dyn RunPort,
    number: u32,
}

impl Operations {
    pub(crate) fn begin<'a>(&'a self, run: &'a dyn RunPort, operation: Operation) -> Awaited<'a> {
        let number = run.begin(operation);
        self.awaited.borrow_mut().insert(number, Slot::default());
        Awaited { operations: self, run, number }
    }

    /// Random bytes that are the same in every replay.
    pub(crate) fn draw(&self, run: &dyn RunPort, draw: Draw) -> [u8; 32] {
        let counter = &self.draws[draw as usize];
        let count = counter.replace(counter.get().wrapping_add(1));
        let place = [self.stretch.get(), draw as u32, count].map(u32::to_be_bytes);
        Digest::of_parts(&[&run.seed().0, place.as_flattened()]).0
    }

    /// Runs a handler, and gives it one event each time that it has nothing else to do.
    pub(crate) async fn drive<T>(&self, run: &dyn RunPort, handler: impl Future<Output = T>) -> T {
        let mut handler = pin!(handler);
        let woken = Arc::new(Woken::default());
        let waker = Waker::from(Arc::clone(&woken));
        poll_fn(|task| {
            woken.outer.register(task.waker());
            woken.is_set.store(false, SeqCst);
            let polled = handler.as_mut().poll(&mut task::Context::from_waker(&waker));
            let is_idle = polled.is_pending() && !woken.is_set.load(SeqCst);
            if is_idle
                && !self.awaited.borrow().is_empty()
                && let Poll::Ready(event) = run.poll_event(task)
            {
                self.deliver(event);
                task.waker().wake_by_ref();
            }
            polled
        })
        .await
    }

    fn deliver(&self, event: RunEvent) {
        let update = |number, update| {
            if let Some(slot) = self.awaited.borrow_mut().get_mut(&number) {
                slot.update = Some(update);
                slot.waker.take().into_iter().for_each(Waker::wake);
            }
        };
        match event {
            RunEvent::Start(steps) => {
                steps.into_iter().for_each(|step| update(step.number, Update::Start(step.into())))
            }
            RunEvent::Ended { number, outcome, .. } => {
                self.stretch.set(self.stretch.get() + 1);
                self.draws.iter().for_each(|count| count.set(0));
                update(number, Update::Ended(outcome));
            }
        }
    }
}

impl Awaited<'_> {
    pub(crate) fn poll_update(&self, task: &task::Context<'_>) -> Poll<Update> {
        let mut awaited = self.operations.awaited.borrow_mut();
        let Some(slot) = awaited.get_mut(&self.number) else { return Poll::Pending };
        slot.waker = Some(task.waker().clone());
        let Some(update) = slot.update.take() else { return Poll::Pending };
        if matches!(update, Update::Ended(_)) {
            awaited.remove(&self.number);
        }
        Poll::Ready(update)
    }

    /// For an operation that is no step, and so is never told to start.
    pub(crate) async fn outcome(self) -> OperationOutcome {
        loop {
            if let Update::Ended(outcome) = poll_fn(|task| self.poll_update(task)).await {
                return outcome;
            }
        }
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if self.operations.awaited.borrow_mut().remove(&self.number).is_some() {
            self.run.abandon(self.number);
        }
    }
}

/// Notes that the handler was woken while it was being polled, and so has more to do.
#[derive(Default)]
struct Woken {
    is_set: AtomicBool,
    outer: AtomicWaker,
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, SeqCst);
        self.outer.wake();
    }
}
