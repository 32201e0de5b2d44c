//! `[endpoint.approval]`: which requests to an endpoint a person must approve first.

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use crate::{Period, Schema};

/// The approval that an endpoint's requests wait for.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Approval {
    /// The agent that decides. By default it is `operator`.
    pub recipient: Option<String>,
    /// How long it has to decide. By default it has a day.
    pub deadline: Option<Period>,
    /// Only input that fits this schema needs approval. Without it, all input does.
    #[serde(default, deserialize_with = "schema")]
    pub when: Option<Schema>,
}

fn schema<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Schema>, D::Error> {
    Schema::new(Value::deserialize(from)?).map(Some).map_err(D::Error::custom)
}
