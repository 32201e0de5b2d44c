//! The verbs that a request may use.

use std::{collections::HashMap, fmt, sync::LazyLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Deprecation, Failure, Invalid, Successor, quote};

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
#[derive(Clone, Debug)]
pub struct Catalog {
    version: String,
    verbs: HashMap<String, Verb>,
    /// One host's own. They are methods there, but no path is barred from spelling them.
    custom: Vec<String>,
}

#[derive(Clone, Debug, Default)]
struct Verb {
    categories: Vec<Category>,
    deprecation: Option<Deprecation>,
    /// For a verb that the base draft lists and catalog 1.0.0 does not, so that `/sync` stays a path.
    is_allowed_in_paths: bool,
}

impl Verb {
    /// Categories that this version does not know are passed over: nothing is enforced by them.
    fn read(name: &str, fields: &Value) -> Result<(String, Self), Invalid> {
        if !(3..=32).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        {
            return Err(Invalid(format!(
                "{} is not a verb; use 3 to 32 capital letters",
                quote(name)
            )));
        }
        let text = |key| match &fields[key] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone())),
            _ => Err(Invalid(format!("{key} of {name} is not text; put it in quotes"))),
        };
        let removed_in = text("removed_in")?;
        let successor = text("successor")?.map(|verb| Successor { method: Some(verb), path: None });
        let deprecation = text("deprecated_in")?.map(|deprecated_in| Deprecation {
            deprecated_in,
            removed_in,
            successor,
        });
        let named =
            fields["categories"].as_array().into_iter().flatten().chain([&fields["category"]]);
        Ok((
            name.to_owned(),
            Self {
                categories: named.filter_map(|name| Category::deserialize(name).ok()).collect(),
                deprecation,
                is_allowed_in_paths: fields["allowed_in_paths"] == true,
            },
        ))
    }
}

impl Catalog {
    /// HTTP's five verbs, each with the one to use in its place.
    pub const LEGACY: [(&str, &str); 5] = [
        ("GET", "FETCH"),
        ("POST", "CREATE"),
        ("PUT", "REPLACE"),
        ("DELETE", "REMOVE"),
        ("PATCH", "MODIFY"),
    ];

    /// Catalog 1.0.0, with its 425 verbs, and the eight more that the base draft lists as standard.
    pub fn standard() -> &'static Self {
        static STANDARD: LazyLock<Catalog> = LazyLock::new(|| {
            let document = serde_json::from_str(include_str!("catalog.json")).ok();
            document
                .and_then(|document| Catalog::read(&document).ok())
                .expect("the embedded catalog is tested")
        });
        &STANDARD
    }

    /// Reads a catalog whose verbs are under `verbs` or `methods`, as a map or as a list. The
    /// floor is part of every catalog.
    pub fn read(document: &Value) -> Result<Self, Invalid> {
        let version = document["version"]
            .as_str()
            .ok_or_else(|| Invalid::new("it has no version; add one, such as \"1.1.0\""))?;
        let mut verbs: HashMap<_, _> = match document.get("verbs").or(document.get("methods")) {
            Some(Value::Object(verbs)) => {
                verbs.iter().map(|(name, fields)| Verb::read(name, fields)).collect()
            }
            Some(Value::Array(verbs)) => verbs
                .iter()
                .map(|verb| {
                    Verb::read(verb.as_str().or(verb["name"].as_str()).unwrap_or_default(), verb)
                })
                .collect(),
            _ => Err(Invalid::new("it has no verbs; list them under \"verbs\" or \"methods\"")),
        }?;
        for floor in Floor::ALL {
            verbs.entry(floor.to_string()).or_default();
        }
        Ok(Self { version: version.to_owned(), verbs, custom: Vec::new() })
    }

    /// The catalog with one host's own methods.
    #[must_use]
    pub fn with_custom(self, custom: Vec<String>) -> Self {
        Self { custom, ..self }
    }

    /// Whether a verb is in it, or is a custom method.
    pub fn contains(&self, verb: &str) -> bool {
        self.verbs.contains_key(verb) || self.custom.iter().any(|custom| custom == verb)
    }

    /// Refuses with 459 a verb that it does not have.
    pub fn require(&self, verb: &str) -> Result<(), Failure> {
        if self.contains(verb) {
            return Ok(());
        }
        let remedy = self.suggest(verb).unwrap_or("a verb of the catalog");
        let explanation =
            format!("{} is not in method catalog {}; use {remedy}", quote(verb), self.version);
        Err(Failure::new(459, "method-violation", explanation)
            .with("method", verb)
            .with("catalog_version", &self.version))
    }

    /// A verb's main category, or `None` if it has no such verb.
    pub fn category(&self, verb: &str) -> Option<Category> {
        self.contains(verb).then(|| {
            self.categories(verb)
                .and_then(<[_]>::first)
                .copied()
                .unwrap_or(Category::DomainSpanning)
        })
    }

    /// The notice on a verb that is deprecated.
    pub fn deprecation(&self, verb: &str) -> Option<&Deprecation> {
        self.verbs.get(verb)?.deprecation.as_ref()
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
        known.map(String::as_str).or_else(|| {
            Self::LEGACY.iter().find(|(http, _)| *http == upper).map(|(_, preferred)| *preferred)
        })
    }

    /// Whether a path segment spells a verb, whatever its case, hyphens and underscores.
    pub fn is_spelt_by(&self, segment: &str) -> bool {
        self.bars_from_paths(&segment.replace(['-', '_'], "").to_ascii_uppercase())
    }

    /// Whether it has this verb, and no path may spell it.
    pub fn bars_from_paths(&self, verb: &str) -> bool {
        self.verbs.get(verb).is_some_and(|verb| !verb.is_allowed_in_paths)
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
        assert_eq!(catalog.verbs().count(), 433);
        assert!(Floor::ALL.iter().all(|floor| catalog.categories(floor.as_str()).is_some()));
        assert!(catalog.is_spelt_by("Check_out") && !catalog.is_spelt_by("checkouts"));
        assert_eq!([catalog.suggest("GET"), catalog.suggest("set")], [Some("FETCH"), Some("SET")]);
    }
}
