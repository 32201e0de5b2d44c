//! The seal: the one place where a response gets its record and its place in the log.

use std::sync::Arc;

use agtp_agent::{
    StateError,
    hosting::{AgentActor, Clock, Effects, Ledger, Storage},
};
use agtp_model::{AgentId, AuditId, Failure, SideEffects};
use agtp_storage::{Batch, Entry, Store, Stream};
use agtp_wire::{HeaderValue, header, signed::PriorAction};
use bytes::Bytes;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::{
    directory::View,
    error::internal,
    host::Host,
    pipeline::{Exchange, Outgoing, Reply},
    registry::Permit,
    reminders, rows,
};

/// A response that has its record, and its place in the log.
pub(crate) struct Sealed {
    pub(crate) outgoing: Outgoing,
    pub(crate) record: PriorAction,
    pub(crate) side_effects: SideEffects,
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
        for caller in exchange.record.caller_agent_id.iter().chain(&exchange.record.via_agent_ids) {
            view.known(*caller)?.may_call()?;
        }
        view.known(self.id)?.may_serve()?;
        exchange.reminder.as_ref().map_or(Ok(()), |due| due.check_current(&self.host.store))
    }

    fn stage(&self, effects: Effects, exchange: &Exchange) -> Result<Batch, Failure> {
        let mut batch = Batch::default();
        for (key, value) in effects.writes {
            match value {
                Some(value) => batch.put(&rows::state(self.id, &key), value),
                None => batch.delete(&rows::state(self.id, &key)),
            }
        }
        reminders::stage(
            &self.host,
            self.id,
            effects.reminders,
            exchange.reminder.as_deref(),
            &mut batch,
        )?;
        Ok(batch)
    }

    /// Whoever asked may have hung up. The record is committed all the same.
    fn commit(&self, view: &View<'_>, ticket: Ticket, batch: Batch) {
        match self.sign_and_enqueue(view, *ticket.exchange, batch) {
            Ok(sealed) => drop(ticket.sealed.send(sealed)),
            Err(cause) => {
                tracing::error!(agent = %self.id, %cause, "a response could not be sealed")
            }
        }
    }

    fn sign_and_enqueue(
        &self,
        view: &View<'_>,
        exchange: Exchange,
        mut batch: Batch,
    ) -> Result<Sealed, Box<dyn std::error::Error>> {
        let (host, agent, side_effects) = (&self.host, view.known(self.id)?, exchange.side_effects);
        let (mut record, mut response, charge) = exchange.finish(&agent, view.revision().number);
        let stream = rows::records(self.id);
        let (previous, sequence) = next_link(&host.store, stream)?;
        record.previous_audit_id = previous;
        record.sequence = Some(sequence);
        record.issued_at = host.clock.now();
        let jws = record.sign(&host.signer);
        let audit_id = AuditId(batch.append(Entry {
            stream,
            sequence,
            bytes: Bytes::copy_from_slice(jws.as_bytes()),
        }));
        response.headers.set(header::AUDIT_ID, HeaderValue::escaped(audit_id));
        response.headers.set(header::ATTRIBUTION_RECORD, HeaderValue::new(jws)?);
        let outgoing = Outgoing::new(response, host.store.commit(batch)?, charge);
        Ok(Sealed { outgoing, record: PriorAction::new(self.id, audit_id), side_effects })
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
        let view = self.host.directory.view();
        self.check_standing(&view, &ticket.exchange)?;
        view.known(self.id)?.may_run()
    }

    fn seal(&self, mut ticket: Ticket, outcome: Result<(Value, Effects), Failure>) {
        let (output, effects) = match outcome {
            Ok((output, effects)) => (Ok(Reply::result(output)), effects),
            Err(failure) => (Err(failure), Effects::default()),
        };
        let (host, exchange) = (&self.host, &mut ticket.exchange);
        exchange.answer(host, output);
        let view = host.directory.view();
        let _reminders = (!effects.reminders.is_empty() || exchange.reminder.is_some())
            .then(|| host.reminders.change());
        let stage = |()| {
            if exchange.has_succeeded() {
                self.stage(effects, exchange)
            } else {
                Ok(Batch::default())
            }
        };
        let staged = self.check_standing(&view, exchange).and_then(stage);
        let batch = staged.unwrap_or_else(|failure| {
            exchange.answer(host, Err(failure));
            Batch::default()
        });
        self.commit(&view, ticket, batch);
    }

    fn seal_answered(&self, ticket: Ticket) {
        self.commit(&self.host.directory.view(), ticket, Batch::default());
    }

    fn crashes_allowed(&self) -> u32 {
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
