//! How far an agent's identity is vouched for.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Invalid;

const INCOMPLETE: &str = "verification-incomplete";
const UNSUPPORTED: &str = "verification-path-unsupported";

/// A trust tier. In documents it is its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u8", into = "u8")]
pub enum Tier {
    /// 1: anchored by a trusted registrar.
    Verified = 1,
    /// 2: asserted by its organization.
    Asserted,
    /// 3: for experiments.
    Experimental,
}

impl TryFrom<u8> for Tier {
    type Error = Invalid;

    fn try_from(number: u8) -> Result<Self, Invalid> {
        match number {
            1 => Ok(Self::Verified),
            2 => Ok(Self::Asserted),
            3 => Ok(Self::Experimental),
            _ => Err(Invalid(format!("{number} is not a trust tier; use 1, 2 or 3"))),
        }
    }
}

impl From<Tier> for u8 {
    fn from(tier: Tier) -> Self {
        tier as Self
    }
}

/// How an identity was anchored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum VerificationPath {
    /// By control of a DNS domain.
    DnsAnchored,
    /// By a transparency log.
    LogAnchored,
    /// By DNS and a blockchain signature.
    Hybrid,
    /// By its organization's word. The reference implementation says `self-signed`.
    #[serde(alias = "self-signed")]
    OrgAsserted,
    /// By a path that this version does not know. Only a claim can say so.
    #[serde(other)]
    Unsupported,
}

impl fmt::Display for VerificationPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a Genesis or an Identity Document says of its agent's trust.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrustClaim {
    trust_tier: Option<Tier>,
    verification_path: Option<VerificationPath>,
    trust_warning: Option<String>,
}

impl TrustClaim {
    /// An Identity Document can be edited, so it may lower what its Genesis claims, and never raise it.
    pub(crate) fn under(self, genesis: Self) -> Self {
        // Otherwise the document could supply a tier or a path that no registrar has signed.
        let best = match (genesis.trust_tier, genesis.verification_path) {
            (None, _) | (Some(Tier::Verified), None) => Tier::Asserted,
            (Some(tier), _) => tier,
        };
        Self {
            trust_tier: self.trust_tier.max(Some(best)),
            verification_path: genesis.verification_path.or(self.verification_path),
            trust_warning: self.trust_warning.or(genesis.trust_warning),
        }
    }

    /// Whether it rests on a transparency log.
    pub fn is_log_anchored(&self) -> bool {
        self.verification_path == Some(VerificationPath::LogAnchored)
    }

    /// Whether it rests on a record in its domain.
    pub fn is_dns_anchored(&self) -> bool {
        self.verification_path == Some(VerificationPath::DnsAnchored)
    }

    /// The posture that a host reports. Tier 1 needs an anchored path and a trusted issuer.
    pub fn resolve(&self, issuer_is_trusted: bool) -> Trust {
        use VerificationPath::{OrgAsserted, Unsupported};
        let path = self.verification_path.unwrap_or(OrgAsserted);
        let anchored = issuer_is_trusted && !matches!(path, OrgAsserted | Unsupported);
        let (trust_tier, verification_path) = match self.trust_tier {
            Some(Tier::Verified) if anchored => (Tier::Verified, path),
            Some(Tier::Experimental) => (Tier::Experimental, OrgAsserted),
            _ => (Tier::Asserted, OrgAsserted),
        };
        let automatic = if path == Unsupported { UNSUPPORTED } else { INCOMPLETE };
        let automatic = (trust_tier == Tier::Asserted).then(|| automatic.to_owned());
        Trust {
            trust_tier,
            verification_path,
            trust_warning: self.trust_warning.clone().or(automatic),
        }
    }
}

/// An agent's resolved trust posture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trust {
    /// Its tier.
    pub trust_tier: Tier,
    /// Its anchoring.
    pub verification_path: VerificationPath,
    /// Always present at Tier 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust_warning: Option<String>,
}

impl Trust {
    /// Prose to go with the warning.
    pub fn explanation(&self) -> Option<&'static str> {
        self.trust_warning.as_deref().map(|warning| match warning {
            INCOMPLETE => {
                "No registrar that this host trusts has verified the agent's organization."
            }
            UNSUPPORTED => "The agent names a verification path that this host does not know.",
            _ => "The agent's operator set this warning.",
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn resolve(document: Value, genesis: Value, trusted: bool) -> String {
        let [document, genesis] =
            [document, genesis].map(|claim| TrustClaim::deserialize(claim).unwrap());
        let trust = document.under(genesis).resolve(trusted);
        let warning = trust.trust_warning.unwrap_or_default();
        format!("{} {} {warning}", u8::from(trust.trust_tier), trust.verification_path)
    }

    #[test]
    fn the_document_can_only_lower_what_the_genesis_claims() {
        let anchored = || json!({"trust_tier": 1, "verification_path": "dns-anchored"});
        let asserted = "2 org-asserted verification-incomplete";
        assert_eq!(resolve(json!({}), json!({}), true), asserted);
        assert_eq!(resolve(json!({}), anchored(), true), "1 dns-anchored ");
        assert_eq!(resolve(json!({}), anchored(), false), asserted);
        assert_eq!(resolve(json!({"trust_tier": 1}), json!({}), true), asserted);
        assert_eq!(resolve(anchored(), json!({}), true), asserted);
        assert_eq!(resolve(anchored(), json!({"trust_tier": 1}), true), asserted);
        assert_eq!(resolve(json!({"trust_tier": 3}), anchored(), true), "3 org-asserted ");
        assert_eq!(
            resolve(json!({"trust_warning": "on-trial"}), anchored(), true),
            "1 dns-anchored on-trial"
        );
        assert_eq!(
            resolve(anchored(), json!({"verification_path": "hearsay"}), true),
            "2 org-asserted verification-path-unsupported"
        );
    }
}
