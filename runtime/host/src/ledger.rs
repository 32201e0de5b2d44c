//! The seal: the one place where a response gets its record and its place in the log.

use std::sync::Arc;

use agtp_agent::{
    StateError,
    hosting::{AgentActor, Ledger, Storage, Writes},
};
use agtp_model::{AgentId, AuditId, Failure, Timestamp};
use agtp_storage::{Batch, Commit, Entry, Store, Stream};
use agtp_wire::{HeaderValue, Response, header};
use bytes::Bytes;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::{
    directory::View,
    error::internal,
    host::Host,
    pipeline::{Charge, Exchange, Reply},
    registry::Permit,
    rows,
};

/// A response that has its record. It can be had only once that record is durable.
pub(crate) struct Sealed {
    response: Response,
    commit: Commit,
    charge: Charge,
}

impl Sealed {
    pub(crate) async fn durable(self) -> Result<(Response, Charge), agtp_storage::Error> {
        self.commit.durable().await?;
        Ok((self.response, self.charge))
    }

    pub(crate) fn is_large(&self) -> bool {
        !self.charge.is_free()
    }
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

    fn check_standing(&self, view: &View<'_>, exchange: &Exchange) -> Result<(), Failure> {
        if let Some(caller) = exchange.record.caller_agent_id {
            view.known(caller)?.may_call()?;
        }
        view.known(self.id)?.may_serve()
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
        let (host, agent) = (&self.host, view.known(self.id)?);
        let (mut record, mut response, charge) = exchange.finish(&agent, view.revision().number);
        let stream = rows::records(self.id);
        let (previous, sequence) = next_link(&host.store, stream)?;
        record.previous_audit_id = previous;
        record.sequence = Some(sequence);
        record.issued_at = Timestamp::now();
        let jws = record.sign(&host.signer);
        let audit_id = AuditId(batch.append(Entry {
            stream,
            sequence,
            bytes: Bytes::copy_from_slice(jws.as_bytes()),
        }));
        response.headers.set(header::AUDIT_ID, HeaderValue::escaped(audit_id));
        response.headers.set(header::ATTRIBUTION_RECORD, HeaderValue::new(jws)?);
        Ok(Sealed { response, commit: host.store.commit(batch)?, charge })
    }
}

impl Storage for AgentLedger {
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StateError> {
        self.host
            .store
            .get(&rows::state(self.id, key))
            .map_err(|cause| StateError::Storage(cause.to_string()))
    }
}

impl Ledger for AgentLedger {
    type Ticket = Ticket;

    fn may_start(&self, ticket: &Ticket) -> Result<(), Failure> {
        if !self.host.store.is_open() {
            return Err(internal("the store takes no more commits"));
        }
        self.check_standing(&self.host.directory.view(), &ticket.exchange)
    }

    fn seal(&self, mut ticket: Ticket, outcome: Result<(Value, Writes), Failure>) {
        let (output, writes) = match outcome {
            Ok((output, writes)) => (Ok(Reply::result(output)), writes),
            Err(failure) => (Err(failure), Writes::new()),
        };
        let exchange = &mut ticket.exchange;
        exchange.answer(&self.host, output);
        let view = self.host.directory.view();
        if let Err(failure) = self.check_standing(&view, exchange) {
            exchange.answer(&self.host, Err(failure));
        }
        let mut batch = Batch::default();
        for (key, value) in writes.into_iter().filter(|_| exchange.has_succeeded()) {
            match value {
                Some(value) => batch.put(&rows::state(self.id, &key), value),
                None => batch.delete(&rows::state(self.id, &key)),
            }
        }
        self.commit(&view, ticket, batch);
    }

    fn seal_answered(&self, ticket: Ticket) {
        self.commit(&self.host.directory.view(), ticket, Batch::default());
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
