//! The verbs that a request may use.

use std::{collections::HashMap, fmt, sync::LazyLock};

use serde::{Deserialize, Serialize};

/// The class of effect that a verb or an endpoint has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Category {
    /// Finds things.
    Discovery,
    /// Gets content.
    Retrieval,
    /// Computes over content.
    Analysis,
    /// Commits value.
    Transaction,
    /// Changes what exists.
    Modification,
    /// Makes something new.
    Creation,
    /// Tells someone.
    Notification,
    /// Coordinates agents.
    Mechanics,
    /// Operates systems.
    DomainSpanning,
}

/// A versioned list of verbs.
#[derive(Debug, Deserialize)]
pub struct Catalog {
    version: String,
    legacy: HashMap<String, Legacy>,
    #[serde(alias = "methods")]
    verbs: HashMap<String, Verb>,
}

#[derive(Debug, Deserialize)]
struct Verb {
    categories: Vec<Category>,
}

#[derive(Debug, Deserialize)]
struct Legacy {
    preferred: String,
}

impl Catalog {
    /// Catalog 1.0.0, with its 425 verbs.
    pub fn standard() -> &'static Self {
        static STANDARD: LazyLock<Catalog> = LazyLock::new(|| {
            serde_json::from_str(include_str!("catalog.json"))
                .expect("the embedded catalog is tested")
        });
        &STANDARD
    }

    /// Its version.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Its verbs, in no order.
    pub fn verbs(&self) -> impl Iterator<Item = &str> {
        self.verbs.keys().map(String::as_str)
    }

    /// A verb's categories, or `None` if the catalog does not have it.
    pub fn categories(&self, verb: &str) -> Option<&[Category]> {
        self.verbs.get(verb).map(|verb| verb.categories.as_slice())
    }

    /// The verb that someone who wrote an HTTP or a lowercase one probably meant.
    pub fn suggest(&self, verb: &str) -> Option<&str> {
        let upper = verb.to_ascii_uppercase();
        let known = self.verbs.get_key_value(&upper).map(|(verb, _)| verb);
        known
            .or_else(|| self.legacy.get(&upper).map(|legacy| &legacy.preferred))
            .map(String::as_str)
    }

    /// Whether a path segment spells a verb, whatever its case, hyphens and underscores.
    pub fn is_spelt_by(&self, segment: &str) -> bool {
        self.verbs.contains_key(&segment.replace(['-', '_'], "").to_ascii_uppercase())
    }
}

macro_rules! floor {
    ($($variant:ident = $verb:literal),*) => {
        /// The eighteen methods that every server knows.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Floor {
            $(#[doc = $verb] $variant),*
        }

        impl Floor {
            /// All of them.
            pub const ALL: [Self; 18] = [$(Self::$variant),*];

            /// The verb on the wire.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $verb),* }
            }

            /// The floor method that a verb names, if any.
            pub fn named(verb: &str) -> Option<Self> {
                match verb { $($verb => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

floor! {
    Query = "QUERY", Discover = "DISCOVER", Describe = "DESCRIBE", Inspect = "INSPECT",
    Summarize = "SUMMARIZE", Plan = "PLAN", Propose = "PROPOSE",
    Execute = "EXECUTE", Delegate = "DELEGATE", Escalate = "ESCALATE", Confirm = "CONFIRM",
    Suspend = "SUSPEND", Notify = "NOTIFY",
    Activate = "ACTIVATE", Deactivate = "DEACTIVATE", Reinstate = "REINSTATE", Revoke = "REVOKE",
    Deprecate = "DEPRECATE"
}

impl Floor {
    /// Whether the protocol promises that it changes nothing, so that it may be repeated.
    pub fn is_safe(self) -> bool {
        matches!(
            self,
            Self::Query
                | Self::Discover
                | Self::Describe
                | Self::Inspect
                | Self::Summarize
                | Self::Plan
        )
    }
}

impl fmt::Display for Floor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_catalog_has_every_verb_and_the_floor() {
        let catalog = Catalog::standard();
        assert_eq!(catalog.verbs().count(), 425);
        assert!(Floor::ALL.iter().all(|floor| catalog.categories(floor.as_str()).is_some()));
        assert!(catalog.is_spelt_by("Check_out") && !catalog.is_spelt_by("checkouts"));
        assert_eq!([catalog.suggest("GET"), catalog.suggest("set")], [Some("FETCH"), Some("SET")]);
    }
}
