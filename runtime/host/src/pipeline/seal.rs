//! The seal: the one place where a response gets its record and its place in the log. Turns,
//! built-ins, runs and refusals all end here, in their agent's actor.

use std::sync::{Arc, OnceLock, atomic::Ordering::Relaxed};

use agtp_agent::{
    StateError,
    hosting::{Clock, Effects, Ledger, Sealing, Storage},
};
use agtp_core::{
    error::StoreError,
    failures::internal,
    node::Node,
    request::{AtCommit, Receipt, Reply, Sealed},
    rows::StateId,
    shard::{Shard, Transaction},
};
use agtp_features::{Features, bodies, governance, sessions};
use agtp_model::{AgentId, Failure};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::{
    pending::{Pending, SealWork, Ticket},
    turn_port::TurnPort,
};

/// One agent's chain and state in the store.
pub(crate) struct AgentLedger {
    node: Arc<Node>,
    shard: Arc<Shard>,
    features: Arc<Features>,
    id: AgentId,
    state_id: OnceLock<StateId>,
}

/// What a request has done, or is to do, that commits with its record.
enum Staged {
    Nothing,
    Turn { port: Arc<TurnPort>, effects: Effects, quoted_cart: Option<String> },
    AtCommit(AtCommit),
}

impl AgentLedger {
    pub(super) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        features: &Arc<Features>,
        id: AgentId,
    ) -> Self {
        Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            features: Arc::clone(features),
            id,
            state_id: OnceLock::new(),
        }
    }

    /// It changes only as the agent is retired, and then no turn of the agent commits.
    fn state_id(&self) -> Result<StateId, StateError> {
        if let Some(known) = self.state_id.get() {
            return Ok(*known);
        }
        let agent = self
            .shard
            .view()
            .known(self.id)
            .map_err(|cause| StateError::Storage(cause.to_string()))?;
        Ok(*self.state_id.get_or_init(|| agent.state_id))
    }

    /// Checks, stages, signs and commits, in one step that never waits.
    fn commit(&self, mut pending: Box<Pending>, staged: Staged) -> Result<Sealed, Failure> {
        let mut tx = self.shard.begin();
        if let Err(failure) = self.stage(&mut tx, &mut pending, staged) {
            pending.receipt.answer(&self.node, Err(failure));
        }
        if !pending.receipt.has_succeeded() {
            tx.discard();
        }
        // The parts are dropped after the commit: a key stays taken until its reply is in the store.
        let Pending { receipt, mut parts, session, request_to_keep, .. } = *pending;
        receipt.sign_and_commit(tx, |tx, sealed| {
            parts.iter_mut().try_for_each(|part| part.record(tx, sealed))?;
            bodies::keep(tx, sealed, request_to_keep)?;
            sessions::add_to_root(tx, sealed, session.is_some())
        })
    }

    /// Repeats the checks whose result may have changed since admission. If the request has
    /// succeeded, adds its writes to `tx`.
    fn stage(
        &self,
        tx: &mut Transaction<'_>,
        pending: &mut Pending,
        staged: Staged,
    ) -> Result<(), Failure> {
        let Pending { receipt, parts, standing, .. } = pending;
        // Skip the checks for an early refusal, and for work that has already taken effect. The
        // caller must learn of that work even if the checks would now fail.
        if !matches!(staged, Staged::Nothing)
            || (receipt.has_succeeded() && !receipt.has_acted_already())
        {
            standing.iter().try_for_each(|standing| standing.check(&tx.view, tx.now))?;
            parts.iter().try_for_each(|part| part.check(tx))?;
        }
        let mut turn = None;
        match staged {
            Staged::Nothing => {}
            Staged::Turn { port, effects, quoted_cart } => {
                turn = Some((port, effects, quoted_cart))
            }
            Staged::AtCommit(work) => {
                parts.iter().try_for_each(|part| part.check_before_work())?;
                let reply = work(tx, receipt)?;
                receipt.answer(&self.node, Ok(reply));
            }
        }
        if !receipt.has_succeeded() {
            return Ok(());
        }
        parts.iter_mut().try_for_each(|part| part.apply(tx))?;
        turn.map_or(Ok(()), |(port, effects, cart)| self.stage_turn(tx, &port, effects, cart))
    }

    fn stage_turn(
        &self,
        tx: &mut Transaction<'_>,
        port: &TurnPort,
        effects: Effects,
        quoted_cart: Option<String>,
    ) -> Result<(), Failure> {
        let buyer = port.handler.caller_key.agent;
        port.handler.stage(tx, &self.features.reminders, effects)?;
        quoted_cart.inspect(|cart| governance::note_quote(tx, self.id, buyer, cart));
        Ok(())
    }

    /// Turns a handler's outcome into the response, and returns the effects to commit with it.
    fn end_turn(&self, port: Arc<TurnPort>, outcome: Sealing, receipt: &mut Receipt) -> Staged {
        receipt.note_turn(port.close());
        receipt.note_log(port.handler.log.get());
        let mut quoted_cart = None;
        let (answer, effects) = match outcome {
            Sealing::Succeeded(output, effects) => {
                if port.request.is_quote {
                    quoted_cart = output["cart_digest"].as_str().map(String::from);
                }
                (Ok(Reply::result(output)), effects)
            }
            Sealing::Failed(failure) => (Err(failure), Effects::default()),
            Sealing::Answered => {
                (Err(internal("a turn ended with no outcome")), Effects::default())
            }
        };
        receipt.answer(&self.node, answer);
        Staged::Turn { port, effects, quoted_cart }
    }
}

impl Ledger for AgentLedger {
    type Ticket = Ticket;

    fn clock(&self) -> &Clock {
        self.node.clock()
    }

    fn may_start(&self, Ticket { pending, .. }: &Ticket) -> Result<(), Failure> {
        if !self.shard.is_open() {
            return Err(internal("the store takes no more commits"));
        }
        let view = self.shard.view();
        pending
            .standing
            .iter()
            .try_for_each(|standing| standing.check(&view, self.clock().now()))?;
        pending.parts.iter().try_for_each(|part| part.check_before_work())?;
        view.known(self.id)?.may_run()
    }

    /// Commits the record even if the caller has hung up.
    fn seal(&self, Ticket { mut pending, work, sealed }: Ticket, outcome: Sealing) {
        let staged = match work {
            SealWork::None => Staged::Nothing,
            SealWork::AtCommit(work) => Staged::AtCommit(work),
            SealWork::Turn(port) => self.end_turn(port, outcome, &mut pending.receipt),
        };
        match self.commit(pending, staged) {
            Ok(response) => drop(sealed.send(response)),
            Err(cause) => {
                tracing::error!(agent = %self.id, %cause, "a response could not be sealed")
            }
        }
    }

    fn keys_written<'a>(&self, ticket: &'a Ticket) -> Vec<&'a [u8]> {
        ticket.pending.parts.iter().flat_map(|part| part.state_keys()).collect()
    }

    fn spawn(&self, turn: LocalBoxFuture<'static, ()>) {
        self.shard.spawn_here(turn);
    }

    fn note_crash(&self) -> u32 {
        self.node.meter().crashes.fetch_add(1, Relaxed);
        self.node.limits().crashes_before_parking.0.get()
    }

    fn park(&self) {
        let outcome = self.features.lifecycle.set_parked(self.id, true);
        tracing::error!(agent = %self.id, failure = outcome.err().map(tracing::field::display), "an agent keeps crashing, and is parked");
    }
}

impl Storage for AgentLedger {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StateError> {
        self.shard.state_value(self.state_id()?, key).map_err(unreadable)
    }

    fn next(
        &self,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> Result<Option<(Vec<u8>, Bytes)>, StateError> {
        self.shard.next_state_value(self.state_id()?, prefix, after).map_err(unreadable)
    }
}

fn unreadable(cause: StoreError) -> StateError {
    StateError::Storage(cause.to_string())
}
