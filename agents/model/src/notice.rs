//! NOTIFY: what a sender gives, and what its recipient gets.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AgentId, Deadline, Timestamp};

/// A notification to send.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
#[must_use]
pub struct Notice {
    /// An agent's name or id, or a group.
    pub recipient: String,
    /// Any JSON.
    pub content: Value,
    /// What kind of thing that is, such as `a2a-artifact` or `acp-message`.
    #[schemars(length(max = 256))]
    pub content_type: Option<String>,
    /// The more urgent are delivered first.
    #[serde(default)]
    pub urgency: Urgency,
    /// What happens when a delivery fails.
    #[serde(default)]
    pub delivery_guarantee: Guarantee,
    /// It is not delivered after this.
    pub expiry: Option<Deadline>,
}

impl Notice {
    /// An informational notice, to be delivered at least once.
    pub fn new(recipient: &str, content: Value) -> Self {
        let (urgency, delivery_guarantee) = Default::default();
        Self {
            recipient: recipient.to_owned(),
            content,
            content_type: None,
            urgency,
            delivery_guarantee,
            expiry: None,
        }
    }

    /// Says what kind of thing its content is.
    pub fn content_type(self, content_type: &str) -> Self {
        Self { content_type: Some(content_type.to_owned()), ..self }
    }

    /// Sets its place in the inbox.
    pub fn urgency(self, urgency: Urgency) -> Self {
        Self { urgency, ..self }
    }

    /// Sets what happens when a delivery fails.
    pub fn guarantee(self, delivery_guarantee: Guarantee) -> Self {
        Self { delivery_guarantee, ..self }
    }

    /// Sets when it is no longer worth delivering.
    pub fn expiry(self, expiry: impl Into<Deadline>) -> Self {
        Self { expiry: Some(expiry.into()), ..self }
    }
}

/// Where a notification goes in its inbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Urgency {
    Critical,
    #[default]
    Informational,
    Background,
}

/// How often a notification may reach its recipient. docs/cooperation.md has the details.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Guarantee {
    AtMostOnce,
    #[default]
    AtLeastOnce,
    ExactlyOnce,
}

/// What a notification is about. Only the host can send any but the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Topic {
    /// Whatever its sender had to say.
    Message,
    /// An escalation that waits for the recipient's decision.
    Escalation,
    /// How the recipient's own escalation ended.
    EscalationOutcome,
    /// How a delegation with a callback ended.
    DelegationOutcome,
}

/// A notification, as its recipient gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Notification {
    /// The same at every attempt to deliver it.
    pub notification_id: String,
    /// What it is about.
    pub topic: Topic,
    /// Who sent it, or whom the host speaks for.
    pub sender: AgentId,
    /// Whether the sender proved its key.
    pub sender_is_proven: bool,
    /// What it says.
    pub content: Value,
    /// What kind of thing that is, if its sender said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
    /// How urgent its sender thought it.
    pub urgency: Urgency,
    /// What its sender asked for.
    pub delivery_guarantee: Guarantee,
    /// When it entered the inbox.
    #[schemars(with = "String")]
    pub sent_at: Timestamp,
    /// When it leaves the inbox at the latest.
    #[schemars(with = "String")]
    pub expiry: Timestamp,
}

impl Notification {
    /// An informational one, to be delivered at least once.
    #[doc(hidden)]
    pub fn new(
        (notification_id, topic): (String, Topic),
        (sender, sender_is_proven): (AgentId, bool),
        content: Value,
        (sent_at, expiry): (Timestamp, Timestamp),
    ) -> Self {
        let (urgency, delivery_guarantee) = Default::default();
        Self {
            notification_id,
            topic,
            sender,
            sender_is_proven,
            content,
            content_type: None,
            urgency,
            delivery_guarantee,
            sent_at,
            expiry,
        }
    }
}
