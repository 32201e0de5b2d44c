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
