//! The state that a request builds up in the pipeline, and that its seal needs.

use std::sync::Arc;

use actix::Addr;
use agtp_agent::hosting::AgentActor;
use agtp_core::{
    actors::Permit,
    request::{AtCommit, Receipt, SealParts, Sealed},
};
use agtp_features::standing::InService;
use agtp_model::Digest;
use bytes::Bytes;
use tokio::sync::oneshot;

use super::{seal::AgentLedger, turn_port::TurnPort};

/// A request that has not been sealed yet. This goes to the seal even if a stage refuses the
/// request.
pub(super) struct Pending {
    pub(super) receipt: Receipt,
    pub(super) parts: SealParts,
    /// The agents that must stay in service until the seal. `None` before the request is
    /// authorized, and if it also works for agents that are out of service.
    pub(super) standing: Option<Arc<InService>>,
    /// The hash of the session that it has entered.
    pub(super) session: Option<Digest>,
    /// Its line and its body, if its endpoint keeps those.
    pub(super) request_to_keep: Option<Bytes>,
    /// Present once an agent has admitted it. Its record then goes on that agent's chain.
    pub(super) permit: Option<Permit<AgentActor<AgentLedger>>>,
}

/// What the seal has to do before it signs.
pub(super) enum SealWork {
    None,
    /// Commit what a handler's turn has done.
    Turn(Arc<TurnPort>),
    /// Run a built-in's work on shared rows.
    AtCommit(AtCommit),
}

/// A request in its agent's mailbox.
pub(crate) struct Ticket {
    pub(super) pending: Box<Pending>,
    pub(super) work: SealWork,
    pub(super) sealed: oneshot::Sender<Sealed>,
}

impl Pending {
    pub(super) fn new(receipt: Receipt, parts: SealParts) -> Box<Self> {
        Box::new(Self {
            receipt,
            parts,
            standing: None,
            session: None,
            request_to_keep: None,
            permit: None,
        })
    }
}

impl Ticket {
    /// Returns the actor to send the ticket to, the ticket, and the receiver of the sealed
    /// response. `None` if no agent has admitted the request.
    pub(super) fn new(
        pending: Box<Pending>,
        work: SealWork,
    ) -> Option<(Addr<AgentActor<AgentLedger>>, Self, oneshot::Receiver<Sealed>)> {
        let actor = pending.permit.as_ref()?.address.clone();
        let (sealed, receiver) = oneshot::channel();
        Some((actor, Self { pending, work, sealed }, receiver))
    }
}
