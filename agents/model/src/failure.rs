//! The one shape of every refusal and error.

use std::{borrow::Cow, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Whether a failed request changed anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SideEffects {
    /// It changed nothing.
    None,
    /// Some of its work stands.
    Committed,
    /// The host cannot tell.
    #[default]
    Unknown,
}

impl SideEffects {
    /// What two pieces of work have done between them.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Committed, _) | (_, Self::Committed) => Self::Committed,
            (Self::None, Self::None) => Self::None,
            _ => Self::Unknown,
        }
    }
}

/// The body of a response that is not a success.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The status code.
    pub status: u16,
    /// A stable token for programs.
    pub reason: Cow<'static, str>,
    /// The cause and the remedy, for people.
    pub explanation: String,
    /// Whether the same request may succeed later.
    #[serde(default)]
    pub retryable: bool,
    /// Whether anything changed.
    #[serde(default)]
    pub side_effects: SideEffects,
    /// Whether only some steps ran.
    #[serde(default)]
    pub partial: bool,
    /// The fields that belong to this reason.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

impl Failure {
    /// A failure that changed nothing and is not worth repeating.
    pub fn new(
        status: u16,
        reason: impl Into<Cow<'static, str>>,
        explanation: impl ToString,
    ) -> Self {
        Self {
            status,
            reason: reason.into(),
            explanation: explanation.to_string(),
            retryable: false,
            side_effects: SideEffects::None,
            partial: false,
            details: Map::new(),
        }
    }

    /// A 500 that tells the caller nothing of the host's insides.
    pub fn internal() -> Self {
        Self::new(
            500,
            "internal-error",
            "the handler or the host failed; the operator's log has the cause, and for a tenant `agtp-host logs`",
        )
    }

    /// Whether a repeat may succeed, and cannot do anything twice.
    pub fn may_be_repeated(&self) -> bool {
        self.retryable && self.side_effects == SideEffects::None
    }

    /// Adds a field.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.details.insert(name.to_owned(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    /// Says that the same request may succeed after so many seconds.
    #[must_use]
    pub fn retry_after(self, seconds: u64) -> Self {
        Self { retryable: true, ..self }.with("retry_after", seconds)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.status, self.reason, self.explanation)
    }
}

impl std::error::Error for Failure {}
