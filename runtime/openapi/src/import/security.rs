//! An operation's security schemes as its handler's `credentials`.

use serde_json::{Value, json};

use super::files::resolve;
use crate::naming::identifier;

/// Makes the tables of one API. Each variable begins with its name, so that no document can ask for
/// another's secret.
pub(super) struct Security<'a> {
    pub(super) document: &'a Value,
    pub(super) api_name: &'a str,
    pub(super) base_url: &'a str,
}

impl Security<'_> {
    /// For the most convenient of an operation's alternatives. Null if it needs none.
    pub(super) fn credentials(&self, operation: &Value, review: &mut Vec<String>) -> Value {
        let alternatives = operation.get("security").unwrap_or(&self.document["security"]);
        let alternatives = Vec::from_iter(
            alternatives.as_array().into_iter().flatten().filter_map(Value::as_object),
        );
        let table_for = |needed: &&serde_json::Map<String, Value>| {
            let mut table = Value::Null;
            let ranks = needed.iter().map(|(name, scopes)| self.add(name, scopes, &mut table));
            let rank = ranks.collect::<Option<Vec<_>>>()?.into_iter().max()?;
            Some((rank, table))
        };
        let is_optional = alternatives.iter().any(|needed| needed.is_empty());
        match alternatives.iter().filter_map(table_for).min_by_key(|(rank, _)| *rank) {
            Some((_, mut table)) if is_optional => {
                table["optional"] = true.into();
                table
            }
            Some((_, table)) => table,
            None => {
                let note = "The API wants credentials of a kind that the host cannot send.";
                review.extend((!is_optional && !alternatives.is_empty()).then(|| note.to_owned()));
                Value::Null
            }
        }
    }

    /// Returns how inconvenient the scheme is.
    fn add(&self, name: &str, scopes: &Value, table: &mut Value) -> Option<u8> {
        let scheme =
            resolve(self.document, &self.document["components"]["securitySchemes"][name]).ok()?;
        let stem = identifier(&format!("{}_{name}", self.api_name)).to_uppercase();
        let variable = |ending: &str| format!("${{{stem}{ending}}}");
        // No text of the document's may name a variable.
        let text = |key: &str| scheme[key].as_str().filter(|text| !text.contains('$'));
        let http_scheme = text("scheme").unwrap_or_default().to_ascii_lowercase();
        let token_url = scheme["flows"]["clientCredentials"]["tokenUrl"]
            .as_str()
            .and_then(|url| self.absolute(url));
        match (text("type")?, text("in"), token_url) {
            ("apiKey", Some("header"), _) => table["headers"][text("name")?] = variable("").into(),
            ("apiKey", Some("cookie"), _) => {
                let earlier =
                    table["headers"]["Cookie"].as_str().map(|earlier| format!("{earlier}; "));
                let cookie =
                    format!("{}{}={}", earlier.unwrap_or_default(), text("name")?, variable(""));
                table["headers"]["Cookie"] = cookie.into();
                return Some(3);
            }
            ("apiKey", Some("query"), _) => {
                table["query"][text("name")?] = variable("").into();
                return Some(3);
            }
            ("http", ..) if http_scheme == "basic" => {
                table["basic"] =
                    json!({"user": variable("_USER"), "password": variable("_PASSWORD")});
                return Some(1);
            }
            ("oauth2", _, Some(token_url)) => {
                let scopes = Vec::from_iter(
                    scopes.as_array().into_iter().flatten().filter_map(Value::as_str),
                );
                table["oauth"] = json!({"token_url": token_url, "client_id": variable("_CLIENT_ID"), "client_secret": variable("_CLIENT_SECRET"), "scopes": scopes});
            }
            ("http", ..) if http_scheme == "bearer" => {
                table["headers"]["Authorization"] = format!("Bearer {}", variable("")).into();
            }
            // A person has to get this token, and it ends.
            ("oauth2" | "openIdConnect", ..) => {
                table["headers"]["Authorization"] = format!("Bearer {}", variable("")).into();
                return Some(2);
            }
            _ => return None,
        }
        Some(0)
    }

    fn absolute(&self, url: &str) -> Option<String> {
        let origin = Vec::from_iter(self.base_url.splitn(4, '/').take(3)).join("/");
        let url = match url.strip_prefix("http://") {
            Some(rest) => format!("https://{rest}"),
            None if url.contains("://") => url.to_owned(),
            None if url.starts_with('/') => format!("{origin}{url}"),
            None => format!("{}/{url}", self.base_url),
        };
        Some(url).filter(|url| url.starts_with("https://"))
    }
}
