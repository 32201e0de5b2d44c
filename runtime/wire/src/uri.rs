//! The `agtp://` forms, and the path that each puts on the wire.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use agtp_model::{AgentId, Invalid, quote};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// The port that IANA assigned to AGTP.
pub const PORT_DEFAULT: u16 = 4480;

/// A host name or address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    host: String,
    port: u16,
}

impl HostPort {
    /// The name or address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether it is a DNS name of several labels. An address is not, however it is spelled.
    pub fn is_a_domain(&self) -> bool {
        let name = self.host.strip_suffix('.').unwrap_or(&self.host);
        let is_a_word = |last: &str| last.starts_with(|first: char| first.is_ascii_alphabetic());
        name.len() <= 253
            && name.split('.').all(|label| (1..=63).contains(&label.len()))
            && name.rsplit_once('.').is_some_and(|(_, last)| is_a_word(last))
    }
}

impl FromStr for HostPort {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_name = |host: &str| {
            !host.is_empty()
                && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        };
        let parts = match text.strip_prefix('[') {
            Some(rest) => rest.split_once(']').filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok()),
            None => Some(text.split_at(text.find(':').unwrap_or(text.len())))
                .filter(|(host, _)| is_name(host)),
        };
        let parsed = parts.and_then(|(host, port)| {
            let port = if port.is_empty() {
                PORT_DEFAULT
            } else {
                port.strip_prefix(':')?.parse().ok()?
            };
            Some(Self { host: host.to_ascii_lowercase(), port })
        });
        parsed.ok_or_else(|| {
            Invalid::new(format!(
                "{} is not a host; write NAME, NAME:PORT or [IPV6]:PORT",
                quote(text)
            ))
        })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Where a request goes.
///
/// | Written | Host | Target |
/// |---|---|---|
/// | `agtp://ID/x` | none | `/agents/ID/x` |
/// | `agtp://ID@HOST/x` | `HOST` | `/agents/ID/x` |
/// | `agtp://HOST` | `HOST` | `/` |
/// | `agtp://HOST/agents/NAME/x` | `HOST` | `/agents/NAME/x` |
/// | `/x` | none | `/x` |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uri {
    host: Option<HostPort>,
    target: String,
}

impl Uri {
    /// The host that it names. Without one, a client uses the host that it was given.
    pub fn host(&self) -> Option<&HostPort> {
        self.host.as_ref()
    }

    /// The path and query for the request line.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// The name or id of the agent that it addresses.
    pub fn agent(&self) -> Option<&str> {
        self.target.strip_prefix("/agents/")?.split(['/', '?']).next()
    }

    /// The same path on another host.
    #[must_use]
    pub fn at(self, host: HostPort) -> Self {
        Self { host: Some(host), ..self }
    }

    /// Another path on the same host.
    pub fn with_target(&self, target: &str) -> Result<Self, Invalid> {
        Ok(Self { host: self.host.clone(), ..target.parse()? })
    }
}

impl FromStr for Uri {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains('#') {
            return Err(Invalid::new("an AGTP URI has no fragment; write a # that is data as %23"));
        }
        let (host, agent, rest) = match text.split_at_checked("agtp://".len()) {
            _ if text.starts_with('/') => (None, None, text),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("agtp://") => {
                let (locator, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
                let (host, agent) = parse_locator(locator)?;
                (host, agent, rest)
            }
            _ => {
                return Err(Invalid::new(format!(
                    "{} is not an AGTP URI; begin it with agtp://",
                    quote(text)
                )));
            }
        };
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let path = match (agent, path) {
            (Some(agent), "" | "/") => format!("/agents/{agent}"),
            (Some(agent), path) => format!("/agents/{agent}{path}"),
            (None, "") => "/".to_owned(),
            (None, path) => path.to_owned(),
        };
        const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ');
        Ok(Self { host, target: utf8_percent_encode(&(path + query), UNSENDABLE).to_string() })
    }
}

fn parse_locator(locator: &str) -> Result<(Option<HostPort>, Option<AgentId>), Invalid> {
    // No DNS label is this long, so it was meant as an id.
    let is_id = locator.len() >= 64 && !locator.contains(['.', ':']);
    match locator.split_once('@') {
        Some((agent, host)) => Ok((Some(host.parse()?), Some(agent.parse()?))),
        None if is_id => Ok((None, Some(locator.parse()?))),
        None => Ok((Some(locator.parse()?), None)),
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(host) = &self.host {
            write!(f, "agtp://{host}")?;
        }
        f.write_str(&self.target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_becomes_a_host_and_a_path() {
        let id = "ab".repeat(32);
        for (written, meant) in [
            ("agtp://ID", "/agents/ID"),
            ("agtp://ID/notes/a?x=1", "/agents/ID/notes/a?x=1"),
            ("agtp://ID@[::1]:9/?format=json", "agtp://[::1]:9/agents/ID?format=json"),
            ("agtp://127.0.0.1:9", "agtp://127.0.0.1:9/"),
            ("AGTP://Example.org?x", "agtp://example.org:4480/?x"),
            ("agtp://agtp.example.org/agents/clerk", "agtp://agtp.example.org:4480/agents/clerk"),
            ("/agents/clerk/notes/my café", "/agents/clerk/notes/my%20caf%C3%A9"),
        ] {
            assert_eq!(
                written.replace("ID", &id).parse::<Uri>().unwrap().to_string(),
                meant.replace("ID", &id)
            );
        }
        let upper = format!("agtp://{}", id.to_uppercase());
        for bad in [
            "https://a",
            "agtp://",
            "agtp://a:x",
            "agtp://ab@a",
            "agtp://a/#b",
            "agtp://[x]",
            &upper,
        ] {
            assert!(bad.parse::<Uri>().is_err(), "{bad}");
        }
    }
}
