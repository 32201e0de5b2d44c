//! ESCALATE: a decision that an agent hands to someone else.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Deadline;

/// An escalation to raise.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
#[must_use]
pub struct Escalation {
    /// Why the agent does not go on by itself.
    pub reason: EscalationReason,
    /// All that the recipient needs in order to decide.
    pub context: Value,
    /// The more urgent are listed first.
    #[serde(default)]
    pub priority: Priority,
    /// An agent's name or id; by default `operator`.
    pub recipient: Option<String>,
    /// When it lapses; by default after a day.
    pub deadline: Option<Deadline>,
}

impl Escalation {
    /// An escalation of normal priority to `operator`, which lapses after a day.
    pub fn new(reason: EscalationReason, context: Value) -> Self {
        Self { reason, context, priority: Priority::default(), recipient: None, deadline: None }
    }

    /// Sends it to the agent with this name or id.
    pub fn to(self, recipient: &str) -> Self {
        Self { recipient: Some(recipient.to_owned()), ..self }
    }

    /// Sets its place in the recipient's list.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Sets when it lapses.
    pub fn deadline(self, deadline: impl Into<Deadline>) -> Self {
        Self { deadline: Some(deadline.into()), ..self }
    }
}

/// The reasons that the protocol knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum EscalationReason {
    ConfidenceThreshold,
    ScopeLimit,
    EthicalFlag,
    AmbiguousInstruction,
    ResourceUnavailable,
}

/// Where an escalation goes in its recipient's list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Priority {
    Urgent,
    #[default]
    Normal,
    Low,
}
