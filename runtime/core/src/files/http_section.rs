//! `[http]`. It is read whichever bridges the program has, so that one which it lacks is a clear fault.

use std::net::SocketAddr;

use agtp_model::AgentName;
use serde::Deserialize;

use super::{
    addresses::{reachable, web_url},
    config::Config,
};

/// `[http]`: the HTTP gateway.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSection {
    /// Its address. With none, it is off.
    pub listen: Option<SocketAddr>,
    /// Whom HTTP clients call as. By default `gateway`, and with no such agent nobody.
    pub(crate) agent: Option<AgentName>,
    pub(crate) auth: HttpAuth,
    /// The values of `Host` under which others reach it. The first is the one that it publishes.
    pub hosts: Vec<String>,
    /// The values of `Origin` from which a browser may call it.
    pub origins: Vec<String>,
    mcp: Option<bool>,
    a2a: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HttpAuth {
    #[default]
    Token,
    None,
}

impl HttpSection {
    /// A reload may change the settings under a listener, so its own address is asked about too.
    pub fn needs_token(&self, bound: Option<SocketAddr>) -> bool {
        self.auth == HttpAuth::Token || bound.is_some_and(|bound| self.is_public(bound))
    }

    /// Whom HTTP clients call as.
    pub fn agent(&self) -> AgentName {
        self.agent.clone().unwrap_or_else(|| "gateway".parse().expect("a valid name"))
    }
    /// Whether it serves MCP.
    pub fn serves_mcp(&self) -> bool {
        self.mcp.unwrap_or(cfg!(feature = "mcp"))
    }

    /// Whether it serves A2A.
    pub fn serves_a2a(&self) -> bool {
        self.a2a.unwrap_or(cfg!(feature = "a2a"))
    }

    /// Whether others than this machine's programs can reach it, directly or through a proxy.
    pub fn is_public(&self, listen: SocketAddr) -> bool {
        !listen.ip().is_loopback() || !self.hosts.is_empty()
    }
}

impl Config {
    /// `bound` counts only where the port was left to the system.
    pub fn http_url(&self, bound: Option<SocketAddr>) -> Option<String> {
        let address = self.http.listen.filter(|listen| listen.port() != 0).or(bound)?;
        Some(match self.http.hosts.first() {
            Some(host) => format!("https://{host}"),
            None => web_url(address).replace(&address.to_string(), &reachable(address).to_string()),
        })
    }

    pub(crate) fn check_bridges(&self, mut refuse: impl FnMut(&[&str], &str)) {
        let http = &self.http;
        for (keys, feature, is_lacking) in [
            (["http", "listen"], "http", http.listen.is_some() && !cfg!(feature = "http")),
            (["http", "mcp"], "mcp", http.serves_mcp() && !cfg!(feature = "mcp")),
            (["http", "a2a"], "a2a", http.serves_a2a() && !cfg!(feature = "a2a")),
            (["server", "quic"], "quic", self.server.quic && !cfg!(feature = "quic")),
        ] {
            if is_lacking {
                refuse(
                    &keys,
                    &format!(
                        "this program was built without the feature {feature}; remove the setting, or use another build"
                    ),
                );
            }
        }
        if http.auth == HttpAuth::None && http.needs_token(http.listen) {
            refuse(
                &["http", "auth"],
                "anyone could act as the gateway's agent; remove auth = \"none\", or listen on loopback with no hosts",
            );
        }
        if http.hosts.iter().any(|host| host.is_empty() || host.contains(['/', '@', '*', ' '])) {
            refuse(
                &["http", "hosts"],
                "hosts takes names, each with any port; write them like agents.example.com:8443",
            );
        }
        if !http.origins.iter().all(|origin| {
            origin
                .split_once("://")
                .is_some_and(|(_, rest)| !rest.is_empty() && !rest.contains(['/', '*']))
        }) {
            refuse(
                &["http", "origins"],
                "origins takes a scheme and a host, with no path; write them like https://app.example.com",
            );
        }
    }
}
