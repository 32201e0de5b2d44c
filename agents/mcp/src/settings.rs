//! `[settings]` of an agent of the kind `mcp`.

use std::{
    collections::{BTreeMap, HashMap},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use agtp_model::{ScopeSet, quote};
use http::{HeaderName, HeaderValue, Uri};
use serde::Deserialize;
use serde_json::Value;

/// As the operator writes them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    command: Option<String>,
    args: Vec<String>,
    /// Untyped, like `headers`, so that no error quotes a secret.
    env: Value,
    uid: Option<u32>,
    gid: Option<u32>,
    url: Option<String>,
    headers: Value,
    scope: Option<String>,
    tools: BTreeMap<String, String>,
    resource_scope: Option<String>,
    timeout_seconds: Option<f64>,
}

/// Settings that have been checked. They may hold secrets.
#[derive(Clone)]
pub struct Plan {
    pub(crate) reach: Reach,
    pub(crate) scope: ScopeSet,
    pub(crate) tool_scopes: BTreeMap<String, ScopeSet>,
    pub(crate) resource_scope: ScopeSet,
    pub(crate) timeout: Duration,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Reach {
    Command(Launch),
    Url(String, HashMap<HeaderName, HeaderValue>),
}

#[derive(Clone, PartialEq)]
pub(crate) struct Launch {
    pub(crate) program: PathBuf,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) folder: PathBuf,
    pub(crate) identity: Option<(u32, u32)>,
}

/// The key to blame, and what is wrong.
type Fault = (&'static str, String);

impl Settings {
    /// `folder` is the deployment's, as a whole path. Without `is_to_run`, no program and no
    /// variable is looked for.
    pub fn check(self, folder: &Path, is_to_run: bool) -> Result<Plan, Fault> {
        let scope =
            |key, text: &str| text.parse::<ScopeSet>().map_err(|cause| (key, cause.to_string()));
        let reach = match (self.command.as_deref().map(str::trim), &self.url) {
            (Some(command), None) if self.headers.is_null() && self.uid.is_some() == self.gid.is_some() => Reach::Command(Launch {
                program: if is_to_run { find_program(command, folder)? } else { command.into() },
                env: texts("env", &self.env, is_to_run)?,
                args: self.args,
                folder: folder.to_owned(),
                identity: self.uid.zip(self.gid),
            }),
            (None, Some(url)) if self.env.is_null() && self.args.is_empty() => {
                Reach::Url(check_url(url.trim())?, headers(texts("headers", &self.headers, is_to_run)?)?)
            }
            _ => return Err(("settings", "[settings] takes a command, with any args, env, and uid with gid, or else a url, with any headers; give one of the two".to_owned())),
        };
        let timeout = match self.timeout_seconds.unwrap_or(50.0) {
            seconds @ 0.1..=86_400.0 => Duration::from_secs_f64(seconds),
            _ => {
                return Err((
                    "timeout_seconds",
                    "timeout_seconds is out of range; give from 0.1 to a day".to_owned(),
                ));
            }
        };
        let tool_scopes =
            self.tools.into_iter().map(|(tool, text)| Ok((tool, scope("tools", &text)?)));
        Ok(Plan {
            reach,
            scope: scope("scope", self.scope.as_deref().unwrap_or("mcp:tools:execute"))?,
            tool_scopes: tool_scopes.collect::<Result<_, Fault>>()?,
            resource_scope: scope(
                "resource_scope",
                self.resource_scope.as_deref().unwrap_or("documents:query"),
            )?,
            timeout,
        })
    }
}

impl Plan {
    /// Whether it is reached over the network.
    pub fn has_url(&self) -> bool {
        matches!(self.reach, Reach::Url(..))
    }
}

/// On the host's `PATH`, which the child does not get.
fn find_program(command: &str, folder: &Path) -> Result<PathBuf, Fault> {
    let places = match command.contains('/') {
        true => vec![folder.to_owned()],
        false => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect(),
    };
    let can_run = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    places.iter().filter_map(|place| std::path::absolute(place.join(command)).ok()).find(can_run).ok_or_else(|| {
        ("command", format!("there is no program {}; install it or give its path, and put its arguments in args", quote(command)))
    })
}

fn check_url(url: &str) -> Result<String, Fault> {
    let is_fit = url.parse::<Uri>().is_ok_and(|uri| {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost"
            || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback());
        uri.authority().is_some_and(|authority| !authority.as_str().contains('@'))
            && (uri.scheme_str() == Some("https") || (uri.scheme_str() == Some("http") && is_local))
    });
    is_fit.then(|| url.to_owned()).ok_or((
        "url",
        "url must be https, or http on loopback; put any credentials in headers".to_owned(),
    ))
}

fn headers(texts: BTreeMap<String, String>) -> Result<HashMap<HeaderName, HeaderValue>, Fault> {
    let header = |(name, value): (String, String)| {
        let both = name.parse::<HeaderName>().ok().zip(value.trim().parse::<HeaderValue>().ok());
        let (name, mut value) = both.ok_or_else(|| {
            ("headers", format!("the header {} is malformed; correct it", quote(&name)))
        })?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    texts.into_iter().map(header).collect()
}

/// A table of texts, in which `${NAME}` is a variable of the host's.
fn texts(
    key: &'static str,
    table: &Value,
    is_to_run: bool,
) -> Result<BTreeMap<String, String>, Fault> {
    let table: Option<BTreeMap<String, String>> =
        serde_json::from_value(table.clone()).map_err(|_| {
            (key, format!("{key} is not a table of texts; write it like {{ NAME = \"value\" }}"))
        })?;
    let variable =
        |name: &str| if is_to_run { std::env::var(name).ok() } else { Some(String::new()) };
    let fill = |(name, template): (String, String)| match agtp_model::fill_variables(
        &template, variable,
    ) {
        Ok(value) => Ok((name, value)),
        Err(cause) => Err((key, format!("{} {cause}", quote(&name)))),
    };
    table.into_iter().flatten().map(fill).collect()
}
