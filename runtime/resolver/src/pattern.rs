//! The patterns by which an operator allows hosts.

use std::str::FromStr;

use agtp_model::{Invalid, quote};
use agtp_wire::{HostPort, PORT_DEFAULT};
use serde::Deserialize;

/// `seller.example`, `*.example` or `*`, with `:PORT` or `:*` for other ports than AGTP's own.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct DomainPattern {
    names: Names,
    /// `None` is any.
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
enum Names {
    All,
    /// With its leading dot.
    EndingIn(String),
    /// A domain, and its `agtp.` name.
    One(String),
}

impl DomainPattern {
    /// Whether it allows this host. It never allows one that is written as an address.
    pub fn matches(&self, host: &HostPort) -> bool {
        let name = host.host().trim_end_matches('.');
        let is_named = match &self.names {
            Names::All => true,
            Names::EndingIn(ending) => name.ends_with(ending),
            Names::One(domain) => name == domain || name.strip_prefix("agtp.") == Some(domain),
        };
        is_named && host.is_a_domain() && self.port.is_none_or(|port| port == host.port())
    }
}

impl FromStr for DomainPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bare = text.trim().trim_start_matches("agtp://").trim_end_matches('/').to_lowercase();
        let (names, port) = match bare.split_once(':') {
            None => (&*bare, Some(Some(PORT_DEFAULT))),
            Some((names, "*")) => (names, Some(None)),
            Some((names, port)) => (names, port.parse().ok().map(Some)),
        };
        let is_a_domain = |name: &str| name.parse().is_ok_and(|host: HostPort| host.is_a_domain());
        let names = match names.trim_end_matches('.') {
            "*" => Some(Names::All),
            names if let Some(ending) = names.strip_prefix("*.") => {
                is_a_domain(&format!("a.{ending}")).then(|| Names::EndingIn(format!(".{ending}")))
            }
            name => is_a_domain(name).then(|| Names::One(name.to_owned())),
        };
        names.zip(port).map(|(names, port)| Self { names, port }).ok_or_else(|| {
            Invalid::new(format!(
                "{} is no pattern of domains; write seller.example, *.example or *, and list an address under [peers]",
                quote(text)
            ))
        })
    }
}

impl TryFrom<String> for DomainPattern {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_only_its_domains_and_never_an_address() {
        for (pattern, host, expected) in [
            ("Seller.example", "agtp.seller.example.", true),
            ("seller.example", "x.seller.example", false),
            ("seller.example", "seller.example:22", false),
            ("seller.example:*", "seller.example:22", true),
            ("*.seller.example", "a.b.seller.example", true),
            ("*.seller.example", "otherseller.example", false),
            ("*", "seller.example", true),
            ("*", "localhost", false),
            ("*", "192.0.2.1", false),
            ("*", "0x7f.1", false),
            ("*", "[::1]", false),
        ] {
            let found = pattern.parse::<DomainPattern>().unwrap().matches(&host.parse().unwrap());
            assert_eq!(found, expected, "{pattern} {host}");
        }
        for bad in ["", "10.0.0.1", "a*.example", "a.example:x", "https://a.example"] {
            assert!(bad.parse::<DomainPattern>().is_err(), "{bad}");
        }
    }
}
