//! A run's hold on its agent. While it lasts, no writing turn begins and no other run holds the agent.

use actix::{Message, Recipient};
use tokio::sync::oneshot;

/// Asks an agent's actor for a hold. Holds are granted in the order in which they were asked for.
pub struct AskForHold {
    /// Where the hold goes. If nobody takes it, the agent is free again at once.
    pub granted: oneshot::Sender<Hold>,
    /// Keeps the actor awake until the hold has ended.
    pub permit: Box<dyn Send + Sync>,
}

/// Dropping it frees the agent.
pub struct Hold {
    pub(super) actor: Recipient<Released>,
    pub(super) permit: Option<Box<dyn Send + Sync>>,
}

pub(super) struct Released(
    #[expect(dead_code, reason = "it is held for its drop")] Option<Box<dyn Send + Sync>>,
);

impl Drop for Hold {
    fn drop(&mut self) {
        self.actor.do_send(Released(self.permit.take()));
    }
}

impl Message for AskForHold {
    type Result = ();
}

impl Message for Released {
    type Result = ();
}
