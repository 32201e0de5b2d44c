//! The notice that a verb or an endpoint is on its way out.

use serde::{Deserialize, Serialize};

/// When something was deprecated, when it will go, and what takes its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Deprecation {
    /// The version that deprecated it.
    pub deprecated_in: String,
    /// The version that will remove it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed_in: Option<String>,
    /// What to use instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<Successor>,
}

/// Another verb, another path, or both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Successor {
    /// The verb.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

impl Deprecation {
    /// The value of `AGTP-Catalog-Warning` or `AGTP-Endpoint-Warning`.
    pub fn warning(&self) -> String {
        let names = self
            .successor
            .iter()
            .flat_map(|successor| successor.method.iter().chain(&successor.path));
        let successor =
            Some(names.cloned().collect::<Vec<_>>().join(" ")).filter(|names| !names.is_empty());
        let fields = [("successor", successor), ("removed_in", self.removed_in.clone())];
        fields
            .into_iter()
            .filter_map(|(name, value)| Some(format!("; {name}={}", value?)))
            .fold("deprecated".to_owned(), |all, field| all + &field)
    }
}
