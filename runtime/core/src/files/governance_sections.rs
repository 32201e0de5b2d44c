//! The settings that say who may call whom: certificates, OAuth, zones, peers and `callers`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use agtp_model::{AgentId, AgentName, Digest, Invalid, PublicKey, ScopeSet, quote};
use jsonwebtoken::Algorithm;
use serde::{Deserialize, Serialize};

use super::limits::Limit;

/// `[mtls]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MtlsSection {
    pub mode: MtlsMode,
    pub(crate) ca_bundle_path: Option<PathBuf>,
    /// The fingerprints of certificates that no longer hold.
    pub revoked: Vec<Digest>,
}

/// Whether the host asks clients for a certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MtlsMode {
    /// It does not ask.
    Disabled,
    /// It asks, and serves a client that has none.
    #[default]
    Optional,
    /// It refuses a client that has none.
    Required,
}

/// `[policies.oauth]`.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OauthSection {
    /// By default, whether anything else is set.
    pub(crate) enabled: Option<bool>,
    pub(crate) required_on_methods: Vec<String>,
    pub(crate) validator: Option<Validator>,
    #[serde(alias = "expected_issuer")]
    pub(crate) issuer: Option<String>,
    #[serde(alias = "expected_audience")]
    pub(crate) audience: Option<String>,
    pub(crate) jwks: Option<String>,
    pub(crate) jwks_refresh_seconds: Option<Limit>,
    #[serde(alias = "allowed_algs")]
    pub(crate) algorithms: Option<Vec<Algorithm>>,
    pub(crate) leeway_seconds: Option<u16>,
    pub(crate) principal_id_claim: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Validator {
    Jwt,
}

impl OauthSection {
    pub(crate) fn is_on(&self) -> bool {
        self.enabled.unwrap_or(*self != Self::default())
    }
}

/// `[policies.governance]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GovernanceSection {
    /// With none, the host's registrar is the governance runtime.
    pub keys: Vec<PublicKey>,
}

/// `[zones]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ZonesSection {
    /// For a zone, the others that its agents may reach.
    crossings: BTreeMap<String, BTreeSet<String>>,
}

impl ZonesSection {
    /// Whether agents of one zone may reach those of another.
    pub(crate) fn allows(&self, from: &str, to: &str) -> bool {
        let mut lists = self.crossings.iter().filter(|(zone, _)| bare_zone(zone) == from);
        lists.any(|(_, others)| others.iter().any(|other| bare_zone(other) == to))
    }
}

/// A zone without its `zone:` prefix.
pub(crate) fn bare_zone(zone: &str) -> &str {
    zone.strip_prefix("zone:").unwrap_or(zone)
}

/// `[peers.NAME]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PeerSection {
    pub(crate) address: String,
    /// Its organization's domain. A URI may name it by that, or by `agtp.` and that.
    pub(crate) domain: Option<String>,
    /// The registrars of its agents. They are trusted for those alone.
    #[serde(default)]
    pub(crate) issuers: Vec<PublicKey>,
    /// The tenants of this host that may call it.
    #[serde(default)]
    pub(crate) tenants: Vec<agtp_model::AgentName>,
    /// Its certificate, or its authority's. Without one, the system's roots.
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) signing_key: Option<PublicKey>,
    /// The names or ids of its agents that may be called or given tasks. `*` is all of them.
    #[serde(default)]
    pub(crate) agents: Vec<String>,
    /// The most that its agents may do here.
    pub(crate) scope: Option<ScopeSet>,
}

/// An entry of `callers`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum AllowedCaller {
    /// An agent of the host's own, or all agents of the tenant that has this name.
    Name(AgentName),
    /// The agent with this id, or all agents of the tenant that has it.
    Id(AgentId),
    /// Any agent with this owner.
    Owner(String),
}

impl TryFrom<String> for AllowedCaller {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let text = text.trim();
        let owner = text.strip_prefix("owner:").map(|owner| Self::Owner(owner.trim().to_owned()));
        owner
            .or_else(|| text.parse().ok().map(Self::Id))
            .or_else(|| text.parse().ok().map(Self::Name))
            .ok_or_else(|| {
                Invalid::new(format!(
                    "{} is no agent's name or id; write an owner like \"owner:Example Ltd\"",
                    quote(text)
                ))
            })
    }
}

impl From<AllowedCaller> for String {
    fn from(caller: AllowedCaller) -> Self {
        match caller {
            AllowedCaller::Name(name) => name.to_string(),
            AllowedCaller::Id(id) => id.to_string(),
            AllowedCaller::Owner(owner) => format!("owner:{owner}"),
        }
    }
}

/// `[webhooks.NAME]`. Both may have `${VARIABLES}`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookSection {
    pub(crate) url: String,
    pub(crate) secret: String,
}

impl std::fmt::Debug for WebhookSection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WebhookSection").finish_non_exhaustive()
    }
}

/// `[admin.sign_in]`. Its secret may have `${VARIABLES}`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SignInSection {
    pub(crate) issuer: String,
    pub(crate) client_id: String,
    pub(crate) client_secret: Option<String>,
    /// The claim that names a person.
    pub(crate) claim: Option<String>,
    /// For each person, the agent or tenant for which they decide.
    pub(crate) people: BTreeMap<String, AgentName>,
}

impl std::fmt::Debug for SignInSection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SignInSection").finish_non_exhaustive()
    }
}
