//! An `external_service` as an endpoint file writes it, and its checks.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use agtp_model::{Contract, Reason, quote};
use http::{HeaderMap, HeaderName, Method, Uri};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Upstreams,
    credentials::Credentials,
    headers::{header_name, secret_header},
    secrets::Secrets,
    style::FieldFormat,
};

/// How the body is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Encoding {
    /// As JSON.
    #[default]
    Json,
    /// As an HTML form would.
    Form,
    /// As `multipart/form-data`.
    Multipart,
    /// As the one text or file that the caller gives.
    Raw,
}

/// The errors that every such endpoint must declare.
pub const UPSTREAM_ERRORS: [&str; 5] = [
    Reason::UpstreamTimeout.as_str(),
    Reason::UpstreamConnectionError.as_str(),
    Reason::UpstreamMalformedResponse.as_str(),
    Reason::UpstreamAuthenticationFailed.as_str(),
    Reason::UpstreamError.as_str(),
];

const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

/// The `handler` table, without its `type`. Fields are named as the endpoint's input names them.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    pub(crate) url: String,
    method: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default, alias = "input_map")]
    pub(crate) input_transform: BTreeMap<String, String>,
    #[serde(default, alias = "output_map")]
    pub(crate) output_transform: BTreeMap<String, String>,
    #[serde(default)]
    error_map: BTreeMap<String, String>,
    timeout_seconds: Option<f64>,
    #[serde(default)]
    pub(crate) query_fields: Vec<String>,
    #[serde(default)]
    header_fields: BTreeMap<String, String>,
    pub(crate) body_field: Option<String>,
    #[serde(default)]
    pub(crate) encoding: Encoding,
    pub(crate) content_type: Option<String>,
    #[serde(default)]
    pub(crate) optional_body: bool,
    /// Of the fields that go in the URL or a header.
    #[serde(default)]
    styles: BTreeMap<String, FieldFormat>,
    /// Of a form's fields, by the upstream's names.
    #[serde(default)]
    pub(crate) parts: BTreeMap<String, FieldFormat>,
    #[serde(default)]
    pub(crate) comma_fields: Vec<String>,
    #[serde(default)]
    pub(crate) ignore_body: bool,
    #[serde(default)]
    pub(crate) response_headers: Vec<String>,
    strict_output: Option<bool>,
    /// Read by hand, since a parser's error would quote a secret.
    credentials: Option<Value>,
}

/// The key of the `handler` table that is wrong, and what to do. It never quotes a URL or a
/// header's value.
pub type Fault = (&'static str, String);

/// A checked declaration.
pub(crate) struct Plan {
    pub(crate) declared: Declaration,
    pub(crate) method: Method,
    pub(crate) origin: String,
    pub(crate) target: Vec<Piece>,
    pub(crate) headers: HeaderMap,
    pub(crate) header_fields: Vec<(String, HeaderName)>,
    pub(crate) error_map: BTreeMap<u16, String>,
    pub(crate) input_fields: Vec<String>,
    pub(crate) credentials: Credentials,
    pub(crate) secrets: Secrets,
}

/// A part of the URL's path and query.
pub(crate) enum Piece {
    Text(String),
    Field(String),
}

impl Declaration {
    /// How long the upstream has.
    pub fn timeout(&self) -> Duration {
        self.timeout_seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .unwrap_or(Duration::from_secs(30))
    }

    /// Whether an answer that does not fit the output schema is passed on.
    pub fn output_may_drift(&self) -> bool {
        self.strict_output == Some(false)
    }

    pub(crate) fn format_of(&self, field: &str) -> FieldFormat {
        let mut format = self.styles.get(field).cloned().unwrap_or_default();
        if self.comma_fields.iter().any(|each| each == field) {
            format.explode = Some(false);
        }
        format
    }

    /// Its faults, for a program that writes declarations and calls nothing.
    pub fn faults(self, contract: &Contract) -> Vec<Fault> {
        self.check(contract, |_| Some("unread".to_owned()), None).err().unwrap_or_default()
    }

    pub(crate) fn check(
        mut self,
        contract: &Contract,
        variable: impl Fn(&str) -> Option<String>,
        upstreams: Option<&Upstreams>,
    ) -> Result<Plan, Vec<Fault>> {
        let mut faults = Vec::new();
        let secrets = RefCell::new(Secrets::default());
        let variable =
            |name: &str| variable(name).inspect(|value| secrets.borrow_mut().add_variable(value));
        let (origin, target) =
            keep(&mut faults, "url", self.read_url(contract)).unwrap_or_default();
        let method = METHODS
            .iter()
            .find(|known| known.eq_ignore_ascii_case(self.method.trim()))
            .and_then(|known| known.parse().ok());
        let method = keep(
            &mut faults,
            "method",
            method
                .ok_or(format!("method is not an HTTP method; use one of {}", METHODS.join(", "))),
        );

        let header = |(name, value): (&String, &String)| {
            let text = agtp_model::fill_variables(value, variable)
                .map_err(|cause| format!("the header {name} {cause}"))?;
            Ok((header_name(name)?, secret_header(name, &text)?))
        };
        let headers: HeaderMap = self
            .headers
            .iter()
            .filter_map(|each| keep(&mut faults, "headers", header(each)))
            .collect();
        let credentials = Credentials::read(self.credentials.take().as_ref(), variable, upstreams);
        let credentials = keep(&mut faults, "credentials", credentials).unwrap_or_default();
        let from_input = |(field, name): (&String, &String)| match header_name(name)? {
            name if headers.contains_key(&name) => {
                Err(format!("{name} is also in headers, which input may not replace; keep one"))
            }
            name => Ok((field.clone(), name)),
        };
        let header_fields = self
            .header_fields
            .iter()
            .filter_map(|each| keep(&mut faults, "header_fields", from_input(each)))
            .collect();

        let mapped = |(status, error): (&String, &String)| match status.trim().parse() {
            Ok(status @ 300..=599) if contract.errors.contains(error) => {
                Ok((status, error.clone()))
            }
            Ok(300..=599) => Err(format!(
                "error_map gives {}, which is not declared; add it to errors",
                quote(error)
            )),
            _ => Err(format!(
                "{} in error_map is not the status of a failure; use 300 to 599",
                quote(status)
            )),
        };
        let error_map = self
            .error_map
            .iter()
            .filter_map(|each| keep(&mut faults, "error_map", mapped(each)))
            .collect();
        self.check_names(contract, &mut faults);
        match method.filter(|_| faults.is_empty()) {
            Some(method) => Ok(Plan {
                secrets: with_written_secrets(secrets.into_inner(), &headers, &credentials),
                input_fields: contract.input_schema.fields().map(String::from).collect(),
                credentials,
                declared: self,
                method,
                origin,
                target,
                headers,
                header_fields,
                error_map,
            }),
            None => Err(faults),
        }
    }

    fn check_names(&self, contract: &Contract, faults: &mut Vec<Fault>) {
        let undeclared: Vec<_> = UPSTREAM_ERRORS
            .into_iter()
            .filter(|error| !contract.errors.iter().any(|each| each == error))
            .collect();
        if !undeclared.is_empty() {
            faults.push(("type", format!("an external service can fail in ways that are not declared; add to errors {undeclared:?}")));
        }
        if self.timeout_seconds.is_some_and(|seconds| !(0.001..=86_400.0).contains(&seconds)) {
            faults.push((
                "timeout_seconds",
                "timeout_seconds is out of range; give more than 0, and a day at most".to_owned(),
            ));
        }
        let named = (self.input_transform.keys().map(|field| ("input_transform", field)))
            .chain(self.query_fields.iter().map(|field| ("query_fields", field)))
            .chain(self.comma_fields.iter().map(|field| ("comma_fields", field)))
            .chain(self.styles.keys().map(|field| ("styles", field)))
            .chain(self.header_fields.keys().map(|field| ("header_fields", field)))
            .chain(self.body_field.iter().map(|field| ("body_field", field)));
        for (key, field) in named.filter(|(_, field)| !contract.input_schema.declares(field)) {
            faults.push((
                key,
                format!(
                    "{key} names {}, which is not a field of the input; correct it",
                    quote(field)
                ),
            ));
        }
    }

    fn read_url(&self, contract: &Contract) -> Result<(String, Vec<Piece>), String> {
        let rest = self
            .url
            .trim()
            .strip_prefix("https://")
            .ok_or("url does not begin with https://; plain HTTP is not allowed")?;
        let (authority, mut rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if authority.contains(['{', '@']) || self.url.contains("${") {
            return Err("url has a field or a password in its host, or a ${VAR}; keep the host fixed, and put secrets in headers or credentials".to_owned());
        }
        let origin = format!("https://{authority}");
        let mut pieces = Vec::new();
        let mut sample = origin.clone();
        while let Some((text, (name, after))) =
            rest.split_once('{').and_then(|(text, after)| Some((text, after.split_once('}')?)))
        {
            // It may go by the upstream's name for it.
            let renamed = self
                .input_transform
                .iter()
                .find(|(_, theirs)| *theirs == name)
                .map(|(ours, _)| ours.as_str());
            let field = Some(name).filter(|name| contract.input_schema.declares(name)).or(renamed);
            let field = field.ok_or(format!(
                "url has {{{name:.80}}}, which is not a field of the input; add it"
            ))?;
            pieces.extend([Piece::Text(text.to_owned()), Piece::Field(field.to_owned())]);
            sample = format!("{sample}{text}x");
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        sample += rest;
        if sample.contains(['#', '{', '}'])
            || !sample.is_ascii()
            || authority.is_empty()
            || sample.parse::<Uri>().is_err()
        {
            return Err("url is malformed; percent-encode spaces and accents, and leave out any #"
                .to_owned());
        }
        Ok((origin, pieces))
    }
}

fn keep<T>(faults: &mut Vec<Fault>, key: &'static str, checked: Result<T, String>) -> Option<T> {
    checked.map_err(|fault| faults.push((key, fault))).ok()
}

/// Adds the secrets that came from no variable, or were encoded afterwards.
fn with_written_secrets(
    mut secrets: Secrets,
    headers: &HeaderMap,
    credentials: &Credentials,
) -> Secrets {
    const WORDS: [&str; 6] = ["auth", "key", "token", "secret", "cookie", "password"];
    let named =
        headers.iter().filter(|(name, _)| WORDS.iter().any(|word| name.as_str().contains(word)));
    let values = named.chain(&credentials.headers).filter_map(|(_, value)| value.to_str().ok());
    // What follows a scheme such as Bearer.
    values.filter_map(|value| value.rsplit(' ').next()).for_each(|secret| secrets.add_key(secret));
    let pairs = credentials.query.values().flat_map(|pair| form_urlencoded::parse(pair.as_bytes()));
    pairs.for_each(|(name, key)| secrets.add_query_key(&name, &key));
    secrets
}
