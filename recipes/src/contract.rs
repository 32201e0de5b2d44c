//! A contract: an endpoint that one agent has negotiated, with the recipe as it was then.

use agtp_model::{Digest, Lineage, Timestamp, canonical};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Recipe;

/// How a contract came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// From a request for an endpoint that was not there.
    RcnsGate,
    /// From PROPOSE.
    Propose,
}

impl Origin {
    /// As records and events say it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RcnsGate => "rcns-gate",
            Self::Propose => "propose",
        }
    }
}

/// What never changes of a contract.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Synthesis {
    /// Its `synthesis_id`.
    pub id: String,
    /// The endpoint's definition, with its whole path.
    pub endpoint: Value,
    /// What runs.
    pub recipe: Recipe,
    /// `None` if the planner found the recipe.
    pub lineage: Option<Lineage>,
    /// How it came about.
    pub origin: Origin,
    /// Whether it outlasts the session that it was made in.
    pub is_persistent: bool,
    /// When it was made.
    pub issued_at: Timestamp,
    /// When it ends at the latest.
    pub expires_at: Timestamp,
}

impl Synthesis {
    /// The SHA-256 of the canonical `{endpoint, recipe_lineage}`.
    pub fn hash(&self) -> Digest {
        Digest::of(canonical::to_bytes(
            &json!({"endpoint": self.endpoint, "recipe_lineage": self.lineage}),
        ))
    }

    /// Every verb that it needs the catalog to have.
    pub fn verbs(&self) -> impl Iterator<Item = &str> {
        self.recipe
            .calls()
            .map(|(_, call)| call.method.as_str())
            .chain(self.endpoint["method"].as_str())
    }

    /// The fields that every reply about it has.
    pub fn summary(&self) -> Value {
        json!({
            "synthesis_id": self.id, "method": self.endpoint["method"], "path": self.endpoint["path"],
            "recipe_lineage": self.lineage, "contract_hash": self.hash(), "negotiation_origin": self.origin,
            "persistent": self.is_persistent, "issued_at": self.issued_at, "expires_at": self.expires_at,
        })
    }
}
