//! `[policies.methods]`: which verbs a host accepts, and what it takes them to mean.

use std::collections::BTreeMap;

use agtp_model::{Catalog, Floor, Path, quote};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{findings::Findings, source::SourceFile};

/// The operator's rules about verbs, as they are written.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MethodsSection {
    allow: Option<Verbs>,
    disallow: Vec<Verb>,
    legacy: Option<Verbs>,
    aliases: Option<BTreeMap<Verb, Verb>>,
    redirects: Vec<Redirect>,
    custom: Vec<Verb>,
}

/// A name of a verb's form, in capitals.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Verb(String);

impl TryFrom<String> for Verb {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let verb = name.trim().to_ascii_uppercase();
        let is_a_verb =
            (3..=32).contains(&verb.len()) && verb.bytes().all(|byte| byte.is_ascii_uppercase());
        is_a_verb
            .then_some(Self(verb))
            .ok_or_else(|| format!("{} is not 3 to 32 letters", quote(&name)))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
enum Verbs {
    All,
    Only(Vec<Verb>),
}

impl TryFrom<Value> for Verbs {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_str().map(|word| word.trim().to_ascii_uppercase()).as_deref() {
            Some("*") => Ok(Self::All),
            Some("NONE") => Ok(Self::Only(Vec::new())),
            Some(_) => Err("it takes \"*\", \"NONE\" or a list in brackets".to_owned()),
            None => {
                serde_json::from_value(value).map(Self::Only).map_err(|cause| cause.to_string())
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Redirect {
    from_method: Verb,
    #[serde(skip_serializing_if = "Option::is_none")]
    from_path: Option<String>,
    to_method: Verb,
    #[serde(skip_serializing_if = "Option::is_none")]
    to_path: Option<String>,
}

impl MethodsSection {
    /// The verbs that must be in the catalog for their entries to have an effect, each with its key.
    pub fn named_verbs(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let allowed = match &self.allow {
            Some(Verbs::Only(verbs)) => verbs.as_slice(),
            _ => &[],
        };
        let redirected =
            self.redirects.iter().flat_map(|redirect| [&redirect.from_method, &redirect.to_method]);
        (allowed.iter().map(|verb| ("allow", verb)))
            .chain(self.disallow.iter().map(|verb| ("disallow", verb)))
            .chain(self.aliases.iter().flat_map(BTreeMap::values).map(|verb| ("aliases", verb)))
            .chain(redirected.map(|verb| ("redirects", verb)))
            .map(|(key, verb)| (key, verb.0.as_str()))
    }
}

/// Which verbs the host takes, and which it reads as others.
pub struct MethodPolicy {
    allow: Option<Vec<Verb>>,
    disallow: Vec<Verb>,
    legacy: Vec<Verb>,
    aliases: BTreeMap<String, String>,
    redirects: Vec<Redirect>,
    /// The verbs that the operator has added to the catalog's.
    pub custom: Vec<String>,
}

fn is_http(verb: &str) -> bool {
    Catalog::LEGACY.iter().any(|(http, _)| *http == verb)
}

fn has(verbs: &[Verb], wanted: &str) -> bool {
    verbs.iter().any(|verb| verb.0 == wanted)
}

impl MethodPolicy {
    /// The policy without the entries that the catalog makes void, and the catalog with the
    /// custom methods.
    pub fn new(
        section: MethodsSection,
        catalog: Catalog,
        source: &SourceFile,
        findings: &mut Findings,
    ) -> (Self, Catalog) {
        let fault = |key, fault: String| source.fault(&["methods", key], fault);
        let custom: Vec<_> = section
            .custom
            .iter()
            .map(|verb| verb.0.clone())
            .filter(|verb| !catalog.contains(verb))
            .collect();
        for verb in custom.iter().filter(|verb| is_http(verb)) {
            findings.faults.push(fault(
                "custom",
                format!("{verb} is HTTP's, and no endpoint may use it; list it in legacy"),
            ));
        }
        let catalog = catalog.with_custom(custom.clone());
        let is_known = |verb: &Verb| catalog.contains(&verb.0) || is_http(&verb.0);
        let aliases = merged_aliases(section.aliases.as_ref());
        let is_void = |(_, verb): &(_, &str)| {
            !catalog.contains(verb) && !is_http(verb) && !aliases.contains_key(*verb)
        };
        for (key, verb) in section.named_verbs().filter(is_void) {
            // Skipping a slip of the finger would leave open what the operator meant to close.
            let meant =
                catalog.verbs().filter(|known| strsim::damerau_levenshtein(known, verb) == 1).min();
            if let Some(meant) =
                meant.filter(|_| key == "disallow" && !Catalog::standard().contains(verb))
            {
                findings.faults.push(fault(
                    key,
                    format!("disallow names {verb}, which is no verb; did you mean {meant}?"),
                ));
                continue;
            }
            let message = format!(
                "{verb} is not in method catalog {}, so its entry in {key} is skipped; remove it, or list it in custom",
                catalog.version()
            );
            findings.skipped.push(fault(key, message));
        }
        for (alias, verb) in
            aliases.iter().filter(|(_, verb)| aliases.contains_key(*verb) || is_http(verb))
        {
            findings.faults.push(fault("aliases", format!("the alias {alias} leads to {verb}, and aliases cannot chain; name a verb of the catalog")));
        }
        for redirect in &section.redirects {
            for path in redirect
                .from_path
                .iter()
                .chain(&redirect.to_path)
                .filter(|path| Path::parse(path).is_err())
            {
                findings.faults.push(fault(
                    "redirects",
                    format!("{} is not a path; write it like /rooms", quote(path)),
                ));
            }
        }
        let legacy = match section.legacy {
            Some(Verbs::All) => Catalog::LEGACY.map(|(http, _)| Verb(http.to_owned())).into(),
            Some(Verbs::Only(verbs)) => verbs,
            None => Vec::new(),
        };
        for Verb(verb) in legacy.iter().filter(|verb| !is_http(&verb.0)) {
            findings.faults.push(fault(
                "legacy",
                format!("{verb} is no legacy verb; use GET, POST, PUT, DELETE or PATCH"),
            ));
        }
        let allow = match section.allow {
            Some(Verbs::Only(verbs)) => Some(verbs.into_iter().filter(is_known).collect()),
            _ => None,
        };
        let mut disallow = section.disallow;
        let mut redirects = section.redirects;
        disallow.retain(|verb| is_known(verb) || aliases.contains_key(&verb.0));
        redirects.retain(|redirect| {
            is_known(&redirect.from_method) && catalog.contains(&redirect.to_method.0)
        });
        (Self { allow, disallow, legacy, aliases, redirects, custom }, catalog)
    }

    pub(crate) fn disallows(&self, verb: &str) -> bool {
        has(&self.disallow, verb)
    }

    /// Whether a request may use this verb.
    pub fn admits(&self, verb: &str) -> bool {
        let is_listed = |allow: &Vec<Verb>| has(allow, verb) || Floor::named(verb).is_some();
        !self.disallows(verb) && self.allow.as_ref().is_none_or(is_listed)
    }

    /// What a verb stands for. One of HTTP's stands for nothing unless it is opted in, as all are
    /// for the gateway.
    pub(crate) fn dealias<'a>(&'a self, verb: &'a str, is_over_http: bool) -> &'a str {
        let fallback = self.fallback(verb, is_over_http);
        let alias = self.aliases.get(verb).filter(|_| !is_http(verb) || fallback.is_some());
        alias.map(String::as_str).or(fallback).unwrap_or(verb)
    }

    /// The floor method that an opted-in legacy verb means where its alias has no endpoint.
    pub fn fallback(&self, verb: &str, is_over_http: bool) -> Option<&'static str> {
        let is_opted_in = has(&self.legacy, verb) || (is_over_http && is_http(verb));
        is_opted_in.then_some(if verb == "GET" { "QUERY" } else { "EXECUTE" })
    }

    /// The first redirect for a request, which is known by its verb as sent and as dealiased.
    pub(crate) fn redirect<'a>(
        &'a self,
        verbs: [&str; 2],
        path: &'a str,
    ) -> Option<(&'a str, &'a str)> {
        let found = self
            .redirects_at(path)
            .find(|redirect| verbs.contains(&redirect.from_method.0.as_str()))?;
        Some((&found.to_method.0, found.to_path.as_deref().unwrap_or(path)))
    }

    /// The verbs that are redirected at this path, and the verb that each becomes.
    pub fn redirects_for_path(&self, path: &str) -> BTreeMap<&str, &str> {
        let pairs = self
            .redirects_at(path)
            .map(|redirect| (redirect.from_method.0.as_str(), redirect.to_method.0.as_str()));
        pairs.rev().collect()
    }

    fn redirects_at<'a>(&'a self, path: &str) -> impl DoubleEndedIterator<Item = &'a Redirect> {
        self.redirects
            .iter()
            .filter(move |redirect| redirect.from_path.as_ref().is_none_or(|from| from == path))
    }

    /// As the manifest shows it.
    pub fn to_json(&self) -> Value {
        json!({
            "allow": self.allow.as_ref().map_or(json!("*"), |allow| json!(allow)),
            "disallow": self.disallow,
            "legacy": if self.legacy.is_empty() { json!("NONE") } else { json!(self.legacy) },
            "aliases": self.aliases,
            "redirects": self.redirects,
        })
    }
}

/// The operator's go over the five of HTTP, and an empty table wipes those.
fn merged_aliases(own: Option<&BTreeMap<Verb, Verb>>) -> BTreeMap<String, String> {
    let seed = Catalog::LEGACY
        .iter()
        .filter(|_| own.is_none_or(|own| !own.is_empty()))
        .map(|(http, verb)| ((*http).to_owned(), (*verb).to_owned()));
    seed.chain(own.into_iter().flatten().map(|(alias, verb)| (alias.0.clone(), verb.0.clone())))
        .collect()
}
