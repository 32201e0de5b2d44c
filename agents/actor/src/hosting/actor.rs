//! The actor of one awake agent. It decides whose turn it is; its mailbox never waits.

use std::{collections::VecDeque, rc::Rc, sync::Arc, time::Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message};
use agtp_model::Failure;
use futures_util::FutureExt;
use serde_json::Value;

use super::{Binding, Call, Ledger, Writes, turn};

/// Runs an agent's turns and seals each onto its chain.
///
/// It keeps no state of the agent's: every turn reads the last seal. So a turn that fails leaves
/// nothing to clean up, and a successor actor needs no handover.
pub struct AgentActor<L: Ledger> {
    ledger: Rc<L>,
    is_writing: bool,
    /// Bounded by the permit that each ticket holds.
    waiting_writers: VecDeque<Turn<L::Ticket>>,
}

/// A checked request for a handler.
pub struct Turn<T> {
    /// The handler.
    pub binding: Arc<Binding>,
    /// Its valid input.
    pub input: Value,
    /// What it is told.
    pub call: Call,
    /// When it must have ended, its wait included.
    pub deadline: Instant,
    /// The host's side of the request.
    pub ticket: T,
}

/// A response that is ready but for its record.
pub struct Answered<T>(pub T);

struct Finished<T> {
    ticket: T,
    was_writer: bool,
    outcome: Result<(Value, Writes), Failure>,
}

impl<L: Ledger> AgentActor<L> {
    /// An actor that goes on from the ledger's last seal.
    pub fn new(ledger: L) -> Self {
        Self { ledger: Rc::new(ledger), is_writing: false, waiting_writers: VecDeque::new() }
    }

    fn begin(&mut self, turn: Turn<L::Ticket>, cx: &mut Context<Self>) {
        let Turn { binding, input, call, deadline, ticket } = turn;
        if let Err(failure) = self.ledger.may_start(&ticket) {
            return self.ledger.seal(ticket, Err(failure));
        }
        let was_writer = binding.writes;
        let mut running = Box::pin(turn::run(binding, input, call, self.ledger.clone(), deadline));
        // Most handlers never wait, and those need no task, timer or second message.
        if let Some(outcome) = running.as_mut().now_or_never() {
            return self.ledger.seal(ticket, outcome);
        }
        self.is_writing |= was_writer;
        let actor = cx.address();
        actix_rt::spawn(async move {
            let outcome = tokio::time::timeout_at(deadline.into(), running).await;
            actor.do_send(Finished {
                ticket,
                was_writer,
                outcome: outcome.unwrap_or_else(|_| Err(turn::too_late())),
            });
        });
    }
}

impl<L: Ledger> Actor for AgentActor<L> {
    type Context = Context<Self>;
}

impl<T> Message for Turn<T> {
    type Result = ();
}

impl<L: Ledger> Handler<Turn<L::Ticket>> for AgentActor<L> {
    type Result = ();

    fn handle(&mut self, turn: Turn<L::Ticket>, cx: &mut Context<Self>) {
        if turn.binding.writes && self.is_writing {
            self.waiting_writers.push_back(turn);
        } else {
            self.begin(turn, cx);
        }
    }
}

impl<T> Message for Answered<T> {
    type Result = ();
}

impl<L: Ledger> Handler<Answered<L::Ticket>> for AgentActor<L> {
    type Result = ();

    fn handle(&mut self, Answered(ticket): Answered<L::Ticket>, _: &mut Context<Self>) {
        self.ledger.seal_answered(ticket);
    }
}

impl<T> Message for Finished<T> {
    type Result = ();
}

impl<L: Ledger> Handler<Finished<L::Ticket>> for AgentActor<L> {
    type Result = ();

    fn handle(&mut self, finished: Finished<L::Ticket>, cx: &mut Context<Self>) {
        self.ledger.seal(finished.ticket, finished.outcome);
        self.is_writing &= !finished.was_writer;
        while !self.is_writing
            && let Some(next) = self.waiting_writers.pop_front()
        {
            self.begin(next, cx);
        }
    }
}
