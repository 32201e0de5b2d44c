//! Agents' lives: registration, changes of status and of key, succession, parking, DNS anchors, and the erasure of a retired agent's state.

mod anchors;
mod domain;
mod enrol;
mod erasure;
mod key_change;
mod newcomers;
mod on_call;
mod parking;
mod register;
mod restore;
mod sponsor;
mod status_methods;
mod step;
mod stream;
mod succession;

use std::sync::Arc;

use actix::{Handler, Message};
use agtp_core::{actors::Actors, failures::internal, node::Node, shard::Shard};
use agtp_model::{AgentId, Failure};

pub(crate) use self::{
    domain::suspend_domain_method,
    erasure::purge_method,
    key_change::ChangeKey,
    parking::restart_method,
    register::register_method,
    status_methods::{
        activate_method, deactivate_method, deprecate_method, reinstate_method, revoke_method,
    },
    step::StatusChange,
    stream::FinishErasure,
    succession::Succession,
};
pub use self::{
    newcomers::{Import, Newcomers, name_is_taken},
    restore::{LOST_CHANGES, LOST_DECISIONS, LOST_ENDINGS, LostChanges, RESTORES},
    stream::LifecycleStream,
};
use crate::{reminders::Reminders, runs::Runs};

/// Changes the agents of one shard.
pub struct Lifecycle {
    node: Arc<Node>,
    shard: Arc<Shard>,
    reminders: Arc<Reminders>,
    runs: Arc<Runs>,
    streams: Actors<AgentId, LifecycleStream>,
    setup_changed: tokio::sync::Notify,
}

impl Lifecycle {
    pub(crate) fn new(
        node: &Arc<Node>,
        shard: &Arc<Shard>,
        reminders: &Arc<Reminders>,
        runs: &Arc<Runs>,
    ) -> Arc<Self> {
        let make = {
            let node = Arc::clone(node);
            let shard = Arc::clone(shard);
            let reminders = Arc::clone(reminders);
            move |id| LifecycleStream::new(&node, &shard, &reminders, id)
        };
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            reminders: Arc::clone(reminders),
            runs: Arc::clone(runs),
            streams: shard.registry().on_demand("lifecycle stream", make),
            setup_changed: Default::default(),
        })
    }

    /// The actors of the agents whose status is changing.
    pub fn streams(&self) -> &Actors<AgentId, LifecycleStream> {
        &self.streams
    }

    /// Sends a message to an agent's lifecycle stream, and waits for its answer.
    pub(crate) async fn ask<M, T>(&self, agent: AgentId, message: M) -> Result<T, Failure>
    where
        M: Message<Result = Result<T, Failure>> + Send + 'static,
        T: Send + 'static,
        LifecycleStream: Handler<M>,
    {
        let stream =
            self.streams.admit(agent, self.node.limits().waiting_requests_per_agent.get()).await?;
        stream.address.send(message).await.map_err(internal)?
    }
}
