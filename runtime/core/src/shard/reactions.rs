//! What a shard asks of the features above it.

use agtp_model::{AgentId, Failure};

use super::{transaction::Transaction, under_way::BackgroundWork};

/// Handles timers and messages. The list of all features is its one implementation.
pub trait Reactions: Send + Sync {
    /// Hands a timer to the feature whose row it names. Returns whether there is such a feature.
    fn on_timer(&self, tx: &mut Transaction<'_>, row: &[u8]) -> Result<bool, Failure>;

    /// Hands a message to the feature that it is for, within the sender's transaction.
    fn on_message(&self, tx: &mut Transaction<'_>, message: FeatureMessage) -> Result<(), Failure>;

    /// Reschedules what was counted from a time that the clock has gone back behind.
    fn on_clock_set_back(&self) -> Result<(), Failure>;
}

/// News for a feature that the sender does not hold. See [`Transaction::send`].
pub enum FeatureMessage {
    /// A session has ended, so the contracts that were made in it end too.
    SessionEnded {
        /// The agent whose session it was.
        holder: AgentId,
        /// The session.
        session_id: String,
    },
    /// An agent that has a `NOTIFY /` handler has a notification to take.
    MailArrived(AgentId),
    /// The decision that this work was waiting for has been made.
    WorkMayContinue(BackgroundWork),
}
