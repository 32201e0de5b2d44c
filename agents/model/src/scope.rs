//! Scope tokens, and when one covers another.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Invalid, quote};

/// An operator's power. No wildcard stands in for it.
const INSPECT_ALL: &str = "inspect:all";

/// One token, such as `knowledge:write` or `booking:*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Scope(String);

impl Scope {
    /// A final `*` covers one or more segments, and any other `*` exactly one.
    pub fn covers(&self, wanted: &Self) -> bool {
        if wanted.0 == INSPECT_ALL {
            return self == wanted;
        }
        let mut held = self.0.split(':').peekable();
        let mut wanted = wanted.0.split(':');
        loop {
            match (held.next(), wanted.next()) {
                (None, None) => return true,
                (Some("*"), Some(_)) if held.peek().is_none() => return true,
                (Some(held), Some(wanted)) if held == "*" || held == wanted => {}
                _ => return false,
            }
        }
    }
}

impl TryFrom<String> for Scope {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        let is_segment =
            |part: &str| part == "*" || (!part.is_empty() && part.bytes().all(allowed));
        if text.contains(':') && text.split(':').all(is_segment) {
            return Ok(Self(text));
        }
        Err(Invalid(format!(
            "{} is not a scope; write it in lowercase as domain:action",
            quote(&text)
        )))
    }
}

impl FromStr for Scope {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A grant, a claim or a need. Cheap to clone. As text, its tokens are joined by commas.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScopeSet(Arc<[Scope]>);

impl ScopeSet {
    /// Whether some token covers `wanted`.
    pub fn covers(&self, wanted: &Scope) -> bool {
        self.iter().any(|held| held.covers(wanted))
    }

    /// The tokens of `wanted` that this set does not cover.
    pub fn lacks(&self, wanted: &Self) -> Option<Self> {
        let lacking: Vec<_> = wanted.iter().filter(|scope| !self.covers(scope)).cloned().collect();
        (!lacking.is_empty()).then(|| Self(lacking.into()))
    }

    /// Whether it is within `parent`, and lacks something of it.
    pub fn is_strict_subset_of(&self, parent: &Self) -> bool {
        parent.lacks(self).is_none() && self.lacks(parent).is_some()
    }

    /// The tokens of either set that the other covers.
    #[must_use]
    pub fn within(&self, limit: &Self) -> Self {
        let own = self.iter().filter(|scope| limit.covers(scope));
        own.chain(limit.iter().filter(|scope| self.covers(scope))).cloned().collect()
    }

    /// The same, less the operator's power.
    #[must_use]
    pub fn without_inspect_all(&self) -> Self {
        self.iter().filter(|scope| scope.0 != INSPECT_ALL).cloned().collect()
    }

    /// Whether it holds `inspect:all`, which makes a proven agent an operator.
    pub fn holds_inspect_all(&self) -> bool {
        self.iter().any(|scope| scope.0 == INSPECT_ALL)
    }

    /// Its tokens.
    pub fn iter(&self) -> impl Iterator<Item = &Scope> {
        self.0.iter()
    }

    /// Whether it has no token.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Scope> for ScopeSet {
    fn from_iter<I: IntoIterator<Item = Scope>>(scopes: I) -> Self {
        let mut scopes: Vec<_> = scopes.into_iter().collect();
        scopes.sort_unstable();
        scopes.dedup();
        Self(scopes.into())
    }
}

impl FromStr for ScopeSet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.split(',')
            .map(str::trim_ascii)
            .filter(|token| !token.is_empty())
            .map(str::parse)
            .collect()
    }
}

impl fmt::Display for ScopeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separators = std::iter::once("").chain(std::iter::repeat(", "));
        separators
            .zip(self.iter())
            .try_for_each(|(separator, scope)| write!(f, "{separator}{scope}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_cover_what_they_should_and_no_more() {
        for (held, wanted, covered) in [
            ("a:b", "a:b", true),
            ("a:b", "a:b:c", false),
            ("a:b", "a:*", false),
            ("a:*", "a:b:c", true),
            ("a:*", "a:*", true),
            ("a:b:*", "a:b", false),
            ("a:b:*", "a:*", false),
            ("*:read", "a:read", true),
            ("*:read", "a:b:read", false),
            ("a:*:c", "a:*", false),
            ("*:*", "a:b:c", true),
            ("*:*", "inspect:all", false),
            ("inspect:*", "inspect:all", false),
            ("inspect:all", "inspect:all", true),
        ] {
            let held: Scope = held.parse().unwrap();
            assert_eq!(held.covers(&wanted.parse().unwrap()), covered, "{held} over {wanted}");
        }
    }

    #[test]
    fn lists_ignore_spacing_and_refuse_bad_tokens() {
        assert_eq!("b:c,\ta:b , a:b".parse::<ScopeSet>().unwrap().to_string(), "a:b, b:c");
        for bad in ["a", "A:b", "a:", "a:b c:d", "a:b*", "*"] {
            assert!(bad.parse::<ScopeSet>().is_err(), "{bad}");
        }
    }
}
