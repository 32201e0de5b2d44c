//! Which proposals a recipe answers.

use agtp_model::{Catalog, Category, Invalid};
use regex::Regex;
use serde::{Deserialize, Serialize, Serializer};

/// Every part that is given must hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pattern {
    #[serde(alias = "method", rename(serialize = "method"))]
    name_exact: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name_regex: Option<Expression>,
    #[serde(skip_serializing_if = "Option::is_none")]
    category: Option<Category>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    has_parameters: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path_exact: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path_regex: Option<Expression>,
}

/// It matches from the start of a text, in linear time.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Expression(Regex);

impl Pattern {
    /// Whether it answers a request for this pair, whose input has the fields that pass `has`.
    pub fn matches(
        &self,
        (method, path): (&str, &str),
        has: impl Fn(&str) -> bool,
        catalog: &Catalog,
    ) -> bool {
        let begins = |expression: &Option<Expression>, text| {
            expression.as_ref().is_none_or(|expression| {
                expression.0.find(text).is_some_and(|found| found.start() == 0)
            })
        };
        self.name_exact.as_ref().is_none_or(|name| name.trim().eq_ignore_ascii_case(method))
            && self.path_exact.as_ref().is_none_or(|exact| exact == path)
            && begins(&self.name_regex, method)
            && begins(&self.path_regex, path)
            && self.category.is_none_or(|category| {
                catalog.categories(method).is_some_and(|its| its.contains(&category))
            })
            && self.has_parameters.iter().all(|name| has(name))
    }

    /// Of two that match, the one that says more is chosen. An exact part counts double.
    pub fn precision(&self) -> usize {
        let parts = [
            self.name_regex.is_some(),
            self.path_regex.is_some(),
            self.category.is_some(),
            !self.has_parameters.is_empty(),
        ];
        2 * (usize::from(self.name_exact.is_some()) + usize::from(self.path_exact.is_some()))
            + parts.into_iter().filter(|is_given| *is_given).count()
    }

    /// The one path that it answers, if it names one.
    pub fn path(&self) -> Option<&str> {
        self.path_exact.as_deref()
    }

    /// The one verb that it answers, if it names one.
    pub fn verb(&self) -> Option<String> {
        self.name_exact.as_ref().map(|name| name.trim().to_ascii_uppercase())
    }
}

impl TryFrom<String> for Expression {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        Regex::new(&text).map(Self).map_err(|cause| {
            Invalid::new(format!(
                "it is not a regular expression ({})",
                cause.to_string().lines().last().unwrap_or_default()
            ))
        })
    }
}

impl Serialize for Expression {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}
