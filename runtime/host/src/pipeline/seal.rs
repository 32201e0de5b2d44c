//! The seal: the one place where a response gets its record and its place in the log.

use std::sync::Arc;

use agtp_agent::{
    StateError,
    hosting::{AgentActor, Clock, Effects, Ledger, Letter, Message, Sealing, Storage},
};
use agtp_model::{AgentId, AuditId, Failure, SideEffects};
use agtp_storage::{Entry, Store, Stream};
use agtp_wire::{HeaderValue, header, signed::PriorAction};
use bytes::Bytes;
use tokio::sync::oneshot;

use crate::{
    change::Change,
    directory::View,
    error::internal,
    escalations::{self, Origin},
    governance::purchase,
    host::Host,
    inbox,
    pipeline::{Exchange, Outgoing, Reply, Standing},
    registry::Permit,
    reminders,
    rows::{self, Owner},
    sessions, state_size,
};

/// A response that has its record, and its place in the log.
pub(crate) struct Sealed {
    pub(crate) outgoing: Box<Outgoing>,
    pub(crate) record: PriorAction,
    pub(crate) side_effects: SideEffects,
    /// The agent that has proven itself by the request. A registrar counts as the host's own.
    pub(crate) proven: Option<AgentId>,
}

/// A request on its way through an agent's actor.
pub(crate) struct Ticket {
    pub(crate) exchange: Box<Exchange>,
    pub(crate) sealed: oneshot::Sender<Sealed>,
    pub(crate) _permit: Permit<AgentActor<AgentLedger>>,
}

/// One agent's chain and state in the store.
pub(crate) struct AgentLedger {
    host: Arc<Host>,
    id: AgentId,
}

impl AgentLedger {
    pub(crate) fn new(host: Arc<Host>, id: AgentId) -> Self {
        Self { host, id }
    }

    /// Whether the request still has all that it was admitted on.
    fn check_standing(&self, view: &View<'_>, exchange: &Exchange) -> Result<(), Failure> {
        let now = self.host.clock.now();
        Standing::of(exchange).map_or(Ok(()), |standing| standing.check(view, now))?;
        exchange.ties.reminder.as_ref().map_or(Ok(()), |due| due.check_current(&self.host.store))
    }

    /// Puts all that a request does into `change`. `turn` has a handler's effects, if one was to run.
    fn stage(
        &self,
        turn: Option<Effects>,
        exchange: &mut Exchange,
        change: &mut Change<'_>,
    ) -> Result<(), Failure> {
        let deed = exchange.deed.take();
        // A refusal stands, and so does work that has been done, however late it is told.
        let is_plain_success = exchange.has_succeeded() && !exchange.has_acted_already();
        if turn.is_some() || deed.is_some() || is_plain_success {
            self.check_standing(change.view, exchange)?;
            if let Some(session) = &exchange.ties.session {
                change.lock();
                sessions::check_not_ended(&self.host, session.hash())?;
            }
        }
        if let Some(deed) = deed {
            exchange.check_not_paused(&self.host)?;
            let reply = deed(change, exchange)?;
            exchange.answer(&self.host, Ok(reply));
        }
        if !exchange.has_succeeded() {
            change.discard();
            return Ok(());
        }
        self.stage_success(turn.unwrap_or_default(), exchange, change)
    }

    fn stage_success(
        &self,
        effects: Effects,
        exchange: &Exchange,
        change: &mut Change<'_>,
    ) -> Result<(), Failure> {
        let ties = &exchange.ties;
        ties.delivery.as_ref().map_or(Ok(()), |delivery| delivery.complete(change))?;
        state_size::stage(change, self.id, effects.writes)?;
        let itself = Owner::in_person(self.id);
        for Message { id, letter } in effects.messages {
            match letter {
                Letter::Notice(notice) => drop(inbox::send(change, id, &itself, notice)?),
                Letter::Escalation(escalation) => {
                    let origin = Origin::Turn {
                        caller: exchange.owner()?,
                        is_over_http: exchange.is_over_http(),
                        task_id: exchange.record.task_id.clone(),
                    };
                    escalations::raise(change, id, (&itself, origin), escalation)?;
                }
            }
        }
        reminders::stage(
            &self.host,
            self.id,
            (effects.reminders, exchange.inherited.traceparent.as_deref()),
            ties.reminder.as_deref(),
            &mut change.batch,
        )
    }

    /// Whoever asked may have hung up. The record is committed all the same.
    fn commit(&self, ticket: Ticket, change: Change<'_>) {
        match self.sign_and_enqueue(*ticket.exchange, change) {
            Ok(sealed) => drop(ticket.sealed.send(sealed)),
            Err(cause) => {
                tracing::error!(agent = %self.id, %cause, "a response could not be sealed")
            }
        }
    }

    fn sign_and_enqueue(
        &self,
        mut exchange: Exchange,
        mut change: Change<'_>,
    ) -> Result<Sealed, Box<dyn std::error::Error>> {
        let (host, agent, side_effects) =
            (&self.host, change.view.known(self.id)?, exchange.side_effects);
        exchange.settle_cost(&mut change);
        let (span, is_proven) =
            (std::mem::replace(&mut exchange.span, tracing::Span::none()), exchange.is_proven);
        // The key stays taken until its reply is in the store.
        let (mut ties, reason) =
            (std::mem::take(&mut exchange.ties), std::mem::take(&mut exchange.reason));
        let (mut record, mut response, charge) =
            exchange.finish(&agent, change.view.revision().number);
        let stream = rows::records(self.id);
        let (previous, sequence) = next_link(&host.store, stream)?;
        record.previous_audit_id = previous;
        record.sequence = Some(sequence);
        record.issued_at = change.now;
        let jws = record.sign(&host.keys().signer);
        let audit_id = AuditId(change.batch.append(Entry::new(
            stream,
            sequence,
            Bytes::copy_from_slice(jws.as_bytes()),
        )));
        crate::trace::describe(&span, &record, audit_id);
        if let Some(claim) = &ties.claim {
            claim.settle(&mut change, &response, &reason, ((self.id, audit_id), side_effects))?;
        }
        if let Some(conclusion) = &mut ties.conclusion {
            conclusion.stage(&mut change, audit_id);
        }
        if let Some(owner) = &ties.owner {
            sessions::fold(&mut change, (&record, audit_id), owner, ties.session.is_some())?;
        }
        response.headers.set(header::AUDIT_ID, HeaderValue::escaped(audit_id));
        response.headers.set(header::ATTRIBUTION_RECORD, HeaderValue::new(jws)?);
        let mut outgoing = Outgoing::new(response, change.commit()?, charge);
        outgoing.span = span;
        let proven = is_proven.then(|| {
            ties.owner
                .as_ref()
                .filter(|owner| owner.is_proven)
                .map_or(host.agent_id, |owner| owner.agent)
        });
        Ok(Sealed { outgoing, record: PriorAction::new(self.id, audit_id), side_effects, proven })
    }
}

impl Storage for AgentLedger {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StateError> {
        self.host.store.get(&rows::state(self.id, key)).map_err(unreadable)
    }

    fn next(
        &self,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> Result<Option<(Vec<u8>, Bytes)>, StateError> {
        let (whole_prefix, after) =
            (rows::state(self.id, prefix), after.map(|after| rows::state(self.id, after)));
        let found = self
            .host
            .store
            .scan(&whole_prefix, after.as_deref())
            .next()
            .transpose()
            .map_err(unreadable)?;
        Ok(found.map(|(mut key, value)| (key.split_off(whole_prefix.len() - prefix.len()), value)))
    }
}

impl Ledger for AgentLedger {
    type Ticket = Ticket;

    fn clock(&self) -> &Clock {
        &self.host.clock
    }

    fn may_start(&self, ticket: &Ticket) -> Result<(), Failure> {
        if !self.host.store.is_open() {
            return Err(internal("the store takes no more commits"));
        }
        let exchange = &ticket.exchange;
        let view = self.host.directory.view();
        self.check_standing(&view, exchange)?;
        if let Some(session) = &exchange.ties.session {
            sessions::check_not_ended(&self.host, session.hash())?;
        }
        exchange.check_not_paused(&self.host)?;
        view.known(self.id)?.may_run()
    }

    fn seal(&self, mut ticket: Ticket, outcome: Sealing) {
        let host = &self.host;
        let exchange = &mut *ticket.exchange;
        let mut cart = None;
        let turn = match outcome {
            Sealing::Succeeded(output, effects) => {
                cart = purchase::quoted_cart(&exchange.record, &output);
                exchange.answer(host, Ok(Reply::result(output)));
                Some(effects)
            }
            Sealing::Failed(failure) => {
                exchange.answer(host, Err(failure));
                Some(Effects::default())
            }
            Sealing::Answered => None,
        };
        let view = host.directory.view();
        let changes_reminders = exchange.ties.reminder.is_some()
            || turn.as_ref().is_some_and(|effects| !effects.reminders.is_empty());
        let _reminders = changes_reminders.then(|| host.reminders.change());
        let mut change = Change::new(host, &view);
        cart.inspect(|cart| purchase::note_quote(&mut change, cart));
        if let Err(failure) = self.stage(turn, exchange, &mut change) {
            change.discard();
            exchange.answer(host, Err(failure));
        }
        self.commit(ticket, change);
    }

    fn note_crash(&self) -> u32 {
        self.host.meter.crashes.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.host.limits.crashes_before_parking.0.get()
    }

    fn park(&self) {
        let outcome = self.host.directory.set_parked(self.id, true);
        tracing::error!(agent = %self.id, failure = outcome.err().map(tracing::field::display), "an agent keeps crashing, and is parked");
    }
}

/// What the next link of a chain points at, and its number. The store knows the last seal even
/// before it is durable, so a successor actor never starts from an older head.
pub(crate) fn next_link(
    store: &Store,
    stream: Stream,
) -> Result<(AuditId, u64), agtp_storage::Error> {
    Ok(store
        .head(stream)?
        .map_or((AuditId::default(), 1), |head| (AuditId(head.id), head.sequence + 1)))
}

fn unreadable(cause: agtp_storage::Error) -> StateError {
    StateError::Storage(cause.to_string())
}
