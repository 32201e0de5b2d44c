//! The actor of one awake agent. It decides whose turn it is; its mailbox never waits.

use std::{
    collections::VecDeque,
    rc::{Rc, Weak},
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, Supervised,
    fut::wrap_future,
};
use futures_util::FutureExt;
use serde_json::Value;

use super::{
    Binding, Call, Ledger, Sealing,
    crashes::{Crashes, Response},
    hold::{AskForHold, Hold, Released},
    turn::{self, TurnEnd},
};
use crate::{State, state::Overlay};

/// After this long without a wait, an agent lets the others on its arbiter have a quarter as long.
const LONG_SPELL: Duration = Duration::from_millis(20);
const REST_MAX: Duration = Duration::from_millis(50);

/// Runs an agent's turns and seals each onto its chain.
///
/// It keeps no state of the agent's: every turn reads the last seal. So after a crash the agent
/// has restarted from committed state already, and a successor actor needs no handover.
pub struct AgentActor<L: Ledger> {
    ledger: Rc<L>,
    /// Whether a writing turn is under way, or a run holds the agent.
    is_writing: bool,
    /// The views of the reading turns that are waiting on something.
    readers: Vec<Weak<Overlay>>,
    /// Bounded by the permit that each ticket holds.
    waiting: VecDeque<Turn<L::Ticket>>,
    /// The runs that wait to hold the agent. Bounded by the limit on open runs.
    holds: VecDeque<AskForHold>,
    crashes: Crashes,
    /// Goes up with each crash that is counted. Turns that die together, as with a worker that they
    /// share, count as one.
    crash_number: u64,
    paused_until: Option<Instant>,
    /// Rings when the pause ends, or a turn has waited too long.
    alarm: Option<(Instant, SpawnHandle)>,
}

/// A checked request for a handler.
pub struct Turn<T> {
    /// The endpoint.
    pub binding: Arc<Binding>,
    /// Its handler.
    pub handler: super::Handler,
    /// Its valid input.
    pub input: Value,
    /// What it is told.
    pub call: Call,
    /// When it is turned away, if it is still waiting.
    pub start_by: Instant,
    /// When it must have ended, its wait included.
    pub deadline: Instant,
    /// Whether it goes ahead of the turns that are waiting.
    pub is_urgent: bool,
    /// The host's side of the request.
    pub ticket: T,
}

/// A response that is ready but for its record.
pub struct Answered<T>(pub T);

struct Finished<T> {
    ticket: T,
    was_writer: bool,
    /// As it was when the turn began.
    crash_number: u64,
    ending: TurnEnd,
}

impl<L: Ledger> AgentActor<L> {
    /// An actor that goes on from the ledger's last seal.
    pub fn new(ledger: L) -> Self {
        Self {
            ledger: Rc::new(ledger),
            is_writing: false,
            readers: Vec::new(),
            waiting: VecDeque::new(),
            holds: VecDeque::new(),
            crashes: Crashes::default(),
            crash_number: 0,
            paused_until: None,
            alarm: None,
        }
    }

    fn must_wait(&self, turn: &Turn<L::Ticket>) -> bool {
        self.paused_until.is_some() || (turn.binding.writes && self.is_writing)
    }

    fn offer(&mut self, turn: Turn<L::Ticket>, cx: &mut Context<Self>) {
        let now = self.ledger.clock().instant();
        if turn.start_by <= now {
            let is_overload = turn.start_by < turn.deadline;
            self.ledger.seal(
                turn.ticket,
                Sealing::Failed(if is_overload { turn::never_began() } else { turn::too_late() }),
            );
        } else if self.must_wait(&turn) {
            self.ring_by(turn.start_by, cx);
            let place = match turn.is_urgent {
                true => self.waiting.partition_point(|earlier| earlier.is_urgent),
                false => self.waiting.len(),
            };
            self.waiting.insert(place, turn);
        } else {
            self.begin(turn, cx);
            self.rest_if_long(now, cx);
        }
    }

    /// The mailbox is read without a break, so a queue of costly turns would hold the arbiter.
    fn rest_if_long(&mut self, began: Instant, cx: &mut Context<Self>) {
        let now = self.ledger.clock().instant();
        if now - began > LONG_SPELL && self.paused_until.is_none() {
            let until = now + REST_MAX.min((now - began) / 4);
            self.paused_until = Some(until);
            self.ring_by(until, cx);
        }
    }

    fn begin(&mut self, turn: Turn<L::Ticket>, cx: &mut Context<Self>) {
        let Turn { binding, handler, input, call, deadline, ticket, .. } = turn;
        if let Err(failure) = self.ledger.may_start(&ticket) {
            return self.ledger.seal(ticket, Sealing::Failed(failure));
        }
        let was_writer = binding.writes;
        let overlay = Rc::<Overlay>::default();
        let view = Rc::downgrade(&overlay);
        let context =
            crate::Context::new(call, State::new(self.ledger.clone(), overlay, was_writer));
        let mut running = Box::pin(turn::run(
            binding,
            handler,
            input,
            context,
            self.ledger.clock().clone(),
            deadline,
        ));
        // Most handlers never wait, and those need no task, timer or second message.
        if let Some(ending) = running.as_mut().now_or_never() {
            return self.end(ticket, ending, self.crash_number, cx);
        }
        let crash_number = self.crash_number;
        let actor = cx.address();
        let clock = self.ledger.clock().clone();
        self.ledger.spawn(Box::pin(async move {
            let ending = turn::within(running, clock, deadline).await;
            actor.do_send(Finished { ticket, was_writer, crash_number, ending });
        }));
        // This comes last, since only a turn that was spawned will report that it has finished.
        self.is_writing |= was_writer;
        self.readers.extend((!was_writer).then_some(view));
    }

    fn end(
        &mut self,
        ticket: L::Ticket,
        ending: TurnEnd,
        crash_number: u64,
        cx: &mut Context<Self>,
    ) {
        match ending {
            TurnEnd::Done(output, effects) => {
                self.crashes.forgive();
                self.preserve_for_readers(effects.writes.keys().map(Vec::as_slice));
                self.ledger.seal(ticket, Sealing::Succeeded(output, effects));
            }
            TurnEnd::Failed(failure) => self.ledger.seal(ticket, Sealing::Failed(failure)),
            TurnEnd::Crashed if crash_number != self.crash_number => {
                self.ledger.seal(ticket, Sealing::Failed(agtp_model::Failure::internal()));
            }
            TurnEnd::Crashed => {
                self.crash_number += 1;
                let now = self.ledger.clock().instant();
                match self.crashes.note(now, self.ledger.note_crash()) {
                    Response::GoOn => {}
                    Response::Pause(pause) => {
                        self.paused_until = Some(now + pause);
                        self.ring_by(now + pause, cx);
                    }
                    Response::Park => self.ledger.park(),
                }
                self.ledger.seal(ticket, Sealing::Failed(agtp_model::Failure::internal()));
            }
        }
    }

    fn preserve_for_readers<'a>(&self, keys: impl IntoIterator<Item = &'a [u8]>) {
        for key in keys.into_iter().filter(|_| !self.readers.is_empty()) {
            let old = self.ledger.get(key);
            self.readers.iter().filter_map(Weak::upgrade).for_each(|view| view.preserve(key, &old));
        }
    }

    /// Lets the next run hold the agent, if that is free.
    fn grant_hold(&mut self, cx: &mut Context<Self>) {
        if !self.is_writing
            && let Some(AskForHold { granted, permit }) = self.holds.pop_front()
        {
            self.is_writing = true;
            let _ = granted.send(Hold { actor: cx.address().recipient(), permit: Some(permit) });
        }
    }

    fn begin_waiting_turns(&mut self, cx: &mut Context<Self>) {
        while self.waiting.front().is_some_and(|next| !self.must_wait(next))
            && let Some(next) = self.waiting.pop_front()
        {
            self.offer(next, cx);
        }
        // A set alarm would keep the actor alive after it is put to sleep.
        if let Some((_, alarm)) =
            self.alarm.take_if(|_| self.waiting.is_empty() && self.paused_until.is_none())
        {
            cx.cancel_future(alarm);
        }
    }

    fn ring_by(&mut self, moment: Instant, cx: &mut Context<Self>) {
        if self.alarm.is_none_or(|(set, _)| moment < set) {
            let sleep = wrap_future(self.ledger.clock().sleep_until(moment));
            let alarm = cx.spawn(sleep.map(|(), this: &mut Self, cx| this.look_again(cx)));
            self.alarm.replace((moment, alarm)).map(|(_, later)| cx.cancel_future(later));
        }
    }

    fn look_again(&mut self, cx: &mut Context<Self>) {
        self.alarm = None;
        self.paused_until.take_if(|end| *end <= self.ledger.clock().instant());
        if let Some(end) = self.paused_until {
            self.ring_by(end, cx);
        }
        // Turns leave the queue one at a time, so a panic loses only the turn that caused it.
        let mut place = 0;
        while let Some(turn) = self.waiting.get(place) {
            if self.must_wait(turn) && self.ledger.clock().instant() < turn.start_by {
                self.ring_by(turn.start_by, cx);
                place += 1;
            } else if let Some(turn) = self.waiting.remove(place) {
                self.offer(turn, cx);
            }
        }
        self.grant_hold(cx);
    }
}

impl<L: Ledger> Actor for AgentActor<L> {
    type Context = Context<Self>;
}

/// The host restarts the actor after a panic in the actor's own code or in its ledger. The mailbox
/// is kept. Turns that have begun go on in their own tasks, so `is_writing` and `readers` stay.
impl<L: Ledger> Supervised for AgentActor<L> {
    fn restarting(&mut self, cx: &mut Context<Self>) {
        // The restart has dropped the alarm's future.
        self.alarm = None;
        // A waiting turn may panic too, so none is offered until the actor is polled again. Unlike
        // `spawn`, `wait` runs before the mailbox is read, so no newer turn gets ahead.
        cx.wait(wrap_future(async {}).map(|(), this: &mut Self, cx| this.look_again(cx)));
    }
}

impl<T> Message for Turn<T> {
    type Result = ();
}

impl<L: Ledger> Handler<Turn<L::Ticket>> for AgentActor<L> {
    type Result = ();

    fn handle(&mut self, turn: Turn<L::Ticket>, cx: &mut Context<Self>) {
        self.offer(turn, cx);
    }
}

impl<T> Message for Answered<T> {
    type Result = ();
}

impl<L: Ledger> Handler<Answered<L::Ticket>> for AgentActor<L> {
    type Result = ();

    fn handle(&mut self, Answered(ticket): Answered<L::Ticket>, _: &mut Context<Self>) {
        if !self.readers.is_empty() {
            self.preserve_for_readers(self.ledger.keys_written(&ticket));
        }
        self.ledger.seal(ticket, Sealing::Answered);
    }
}

impl<T> Message for Finished<T> {
    type Result = ();
}

impl<L: Ledger> Handler<Finished<L::Ticket>> for AgentActor<L> {
    type Result = ();

    fn handle(
        &mut self,
        Finished { ticket, was_writer, crash_number, ending }: Finished<L::Ticket>,
        cx: &mut Context<Self>,
    ) {
        self.readers.retain(|view| view.strong_count() > 0);
        self.is_writing &= !was_writer;
        self.end(ticket, ending, crash_number, cx);
        // Runs and writing turns alternate, so that neither starves the other.
        self.grant_hold(cx);
        self.begin_waiting_turns(cx);
    }
}

impl<L: Ledger> Handler<AskForHold> for AgentActor<L> {
    type Result = ();

    fn handle(&mut self, ask: AskForHold, cx: &mut Context<Self>) {
        self.holds.push_back(ask);
        self.grant_hold(cx);
    }
}

impl<L: Ledger> Handler<Released> for AgentActor<L> {
    type Result = ();

    fn handle(&mut self, _: Released, cx: &mut Context<Self>) {
        self.is_writing = false;
        self.begin_waiting_turns(cx);
        self.grant_hold(cx);
    }
}
