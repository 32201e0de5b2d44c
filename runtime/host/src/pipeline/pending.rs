//! What a request gathers on its way to its seal.

use std::sync::Arc;

use actix::Addr;
use agtp_agent::hosting::AgentActor;
use agtp_core::{
    actors::Permit,
    request::{AtCommit, Receipt, SealParts, Sealed},
};
use agtp_model::Digest;
use tokio::sync::oneshot;

use super::{seal::AgentLedger, standing::InService, turn_port::TurnPort};

/// A request that has not been sealed yet. Whatever stage refuses it, all this goes to the seal.
pub(super) struct Pending {
    pub(super) receipt: Receipt,
    pub(super) parts: SealParts,
    /// Who must stay in service for it. `None` until it is authorized, and for a request that works
    /// for agents that are out of service.
    pub(super) standing: Option<Arc<InService>>,
    /// The hash of the session that it has entered.
    pub(super) session: Option<Digest>,
    /// Present once an agent has admitted it. Its record then goes on that agent's chain.
    pub(super) permit: Option<Permit<AgentActor<AgentLedger>>>,
}

/// What the seal has to do before it signs.
pub(super) enum SealWork {
    None,
    /// Take over what a handler has done.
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
        Box::new(Self { receipt, parts, standing: None, session: None, permit: None })
    }
}

impl Ticket {
    /// A ticket, the actor that it is for, and where the sealed response arrives. `None` if no agent
    /// has admitted the request.
    pub(super) fn new(
        pending: Box<Pending>,
        work: SealWork,
    ) -> Option<(Addr<AgentActor<AgentLedger>>, Self, oneshot::Receiver<Sealed>)> {
        let actor = pending.permit.as_ref()?.address.clone();
        let (sealed, receiver) = oneshot::channel();
        Some((actor, Self { pending, work, sealed }, receiver))
    }
}
