//! `[settings]` of an agent of the kind `mcp`.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use agtp_model::{AgentName, ScopeSet, quote};
use agtp_sandbox::{ChildSettings, Fault, Launcher, Sandbox};
use http::{HeaderName, HeaderValue, Uri};
use serde::Deserialize;
use serde_json::Value;

const EITHER_OR: &str = "[settings] takes a command, with any args, env, read, write, and uid with gid, or else a url, with any headers; give one of the two";

/// As the operator writes them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    command: Option<String>,
    args: Vec<String>,
    /// Untyped, like `headers`, so that no error quotes a secret.
    env: Value,
    read: Vec<String>,
    write: Vec<String>,
    uid: Option<u32>,
    gid: Option<u32>,
    url: Option<String>,
    headers: Value,
    scope: Option<String>,
    tools: BTreeMap<String, String>,
    resource_scope: Option<String>,
    timeout_seconds: Option<f64>,
    /// By tool.
    approval: BTreeMap<String, agtp_model::Approval>,
}

/// Settings that have been checked. They may hold secrets.
#[derive(Clone)]
pub struct Plan {
    pub(crate) reach: Reach,
    pub(crate) scope: ScopeSet,
    pub(crate) tool_scopes: BTreeMap<String, ScopeSet>,
    pub(crate) resource_scope: ScopeSet,
    pub(crate) timeout: Duration,
    pub(crate) approvals: BTreeMap<String, agtp_model::Approval>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Reach {
    Command(Box<Launcher>),
    /// A command that is not to be run.
    Unprepared,
    Url(String, HashMap<HeaderName, HeaderValue>),
}

impl Settings {
    /// Without a sandbox it is only to be listed, so no program and no variable is looked for.
    pub fn check(self, name: &AgentName, sandbox: Option<&Sandbox>) -> Result<Plan, Fault> {
        let scope =
            |key, text: &str| text.parse::<ScopeSet>().map_err(|cause| (key, cause.to_string()));
        let is_for_a_command = !self.env.is_null()
            || [&self.args, &self.read, &self.write].iter().any(|list| !list.is_empty());
        let reach = match (&self.command, &self.url) {
            (Some(command), None)
                if self.headers.is_null() && self.uid.is_some() == self.gid.is_some() =>
            {
                match sandbox {
                    Some(sandbox) => {
                        Reach::Command(Box::new(self.prepare(name, command.trim(), sandbox)?))
                    }
                    None => Reach::Unprepared,
                }
            }
            (None, Some(url)) if !is_for_a_command => {
                Reach::Url(check_url(url.trim())?, headers(&self.headers, sandbox.is_some())?)
            }
            _ => return Err(("settings", EITHER_OR.to_owned())),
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
            approvals: self.approval,
        })
    }

    fn prepare(
        &self,
        name: &AgentName,
        command: &str,
        sandbox: &Sandbox,
    ) -> Result<Launcher, Fault> {
        let child = ChildSettings {
            name: &format!("mcp-{name}"),
            command: command.as_ref(),
            args: &self.args,
            code: None,
            env: &self.env,
            read: &self.read,
            write: &self.write,
            identity: self.uid.zip(self.gid),
        };
        sandbox.prepare(child).map_err(|fault| match fault {
            ("command", cause) => (
                "command",
                format!("{cause}; install it or give its path, and put its arguments in args"),
            ),
            other => other,
        })
    }
}

impl Plan {
    /// Whether it is reached over the network.
    pub fn has_url(&self) -> bool {
        matches!(self.reach, Reach::Url(..))
    }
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

fn headers(table: &Value, is_to_run: bool) -> Result<HashMap<HeaderName, HeaderValue>, Fault> {
    let variable =
        |name: &str| if is_to_run { std::env::var(name).ok() } else { Some(String::new()) };
    let texts = agtp_model::fill_table("headers", table, variable)
        .map_err(|cause| ("headers", cause.to_string()))?;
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
