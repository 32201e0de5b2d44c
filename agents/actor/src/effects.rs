//! What a turn changes and sends, all of which commits together or not at all.

use agtp_model::{Escalation, Notice};

use crate::{reminder::ReminderChanges, state::Writes};

/// What a turn commits with its record.
#[derive(Default)]
pub struct Effects {
    /// Its state.
    pub writes: Writes,
    /// Its reminders.
    pub reminders: ReminderChanges,
    /// Its notifications and escalations.
    pub messages: Vec<Message>,
}

impl Effects {
    /// Whether there is nothing to commit.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.reminders.is_empty() && self.messages.is_empty()
    }
}

/// Something that a turn sends if it commits.
pub struct Message {
    /// The id that its handler was given.
    pub id: String,
    /// What it is.
    pub message: OutboundMessage,
}

/// The things that a turn can send.
pub enum OutboundMessage {
    /// A NOTIFY.
    Notice(Notice),
    /// An ESCALATE.
    Escalation(Escalation),
}
