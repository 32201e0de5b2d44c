//! An agent's name on its host.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{AgentId, Invalid, quote};

const BYTES_MAX: usize = 128;

/// A name that is safe in a path, a file name and a header, and cannot be taken for an id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AgentName(String);

impl AgentName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for AgentName {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        let fits = (1..=BYTES_MAX).contains(&text.len()) && !text.starts_with('-');
        if !fits || !text.bytes().all(allowed) {
            return Err(Invalid(format!(
                "{} is not an agent name; use 1 to {BYTES_MAX} lowercase letters, digits, _ and (not first) -",
                quote(&text)
            )));
        }
        if text.parse::<AgentId>().is_ok() {
            return Err(Invalid::new(
                "64 hex digits would read as an Agent-ID; choose another name",
            ));
        }
        Ok(Self(text))
    }
}

impl FromStr for AgentName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
