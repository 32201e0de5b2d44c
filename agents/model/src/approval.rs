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

impl Approval {
    /// Refuses a `when` that names a field which the input cannot have. A slip there would let every
    /// request through.
    pub fn check_against(&self, input: &Schema) -> Result<(), crate::Invalid> {
        let is_closed = input.document()["additionalProperties"] == false;
        let mut parts =
            Vec::from_iter(self.when.iter().filter(|_| is_closed).map(Schema::document));
        while let Some(part) = parts.pop() {
            let listed =
                part["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
            let required =
                part["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            if let Some(name) = listed.chain(required).find(|name| !input.declares(name)) {
                return Err(crate::Invalid::new(format!(
                    "when names {}, which the input does not have; correct it",
                    crate::quote(name)
                )));
            }
            let mut keywords = part.as_object().into_iter().flatten();
            if let Some((name, _)) = keywords.find(|(name, value)| {
                value.is_object()
                    && input.declares(name)
                    && !["properties", "not", "if", "then", "else"].contains(&name.as_str())
            }) {
                return Err(crate::Invalid::new(format!(
                    "when is a JSON Schema, so {} has no effect there; put it under properties",
                    crate::quote(name)
                )));
            }
            parts.extend(
                ["allOf", "anyOf", "oneOf"]
                    .into_iter()
                    .filter_map(|key| part[key].as_array())
                    .flatten(),
            );
            parts.extend(["not", "if", "then", "else"].into_iter().filter_map(|key| part.get(key)));
        }
        Ok(())
    }
}

fn schema<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Schema>, D::Error> {
    Schema::new(Value::deserialize(from)?).map(Some).map_err(D::Error::custom)
}
