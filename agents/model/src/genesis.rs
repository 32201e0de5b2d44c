//! The signed record of an agent's birth, whose hash is its id.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    AgentId, AgentName, Invalid, PublicKey, ScopeSet, SecretKey, Timestamp, TrustClaim, base64url,
    canonical::Dialect,
};

const UNHASHED: &[&str] = &["agent_id", "signature", "log_inclusion_proof"];
const UNSIGNED: &[&str] = &["signature"];

/// The kind of work that an agent does. It informs; it permits nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Archetype {
    /// Converses and reads.
    Assistant,
    /// Reads and aggregates data.
    Analyst,
    /// Acts on the world.
    Executor,
    /// Directs other agents.
    Orchestrator,
    /// Only observes.
    Monitor,
}

/// What a registrar decides when it issues a Genesis.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GenesisTerms {
    /// The agent's name.
    pub name: AgentName,
    /// Who answers for it.
    pub owner: String,
    /// The most that it may ever claim.
    pub scope: ScopeSet,
    /// Its kind of work.
    pub archetype: Archetype,
    /// Where it is deployed.
    pub governance_zone: String,
    /// Its organization's domain.
    pub org_domain: Option<String>,
    /// The key that it is born with, so that losing its Identity Document cannot leave it keyless.
    pub public_key: Option<PublicKey>,
    /// Makes it Tier 1, on the registrar's promise to enter it in a transparency log.
    pub is_log_anchored: bool,
    /// Makes it Tier 1, on the registrar's word that it has seen the TXT record of `org_domain`.
    pub is_dns_anchored: bool,
    /// The hash of the package that it is made from.
    pub package: Option<crate::Digest>,
    /// Makes it Tier 3, unless it is anchored.
    pub is_experimental: bool,
}

impl GenesisTerms {
    /// Terms for an assistant in `zone:default`.
    pub fn new(name: AgentName, owner: impl Into<String>, scope: ScopeSet) -> Self {
        let archetype = Archetype::Assistant;
        let governance_zone = "zone:default".to_owned();
        Self {
            name,
            owner: owner.into(),
            scope,
            archetype,
            governance_zone,
            org_domain: None,
            public_key: None,
            is_log_anchored: false,
            is_dns_anchored: false,
            package: None,
            is_experimental: false,
        }
    }
}

/// A Genesis whose hash and signature have been checked.
#[derive(Clone, Debug)]
pub struct Genesis {
    id: AgentId,
    dialect: Dialect,
    document: Map<String, Value>,
    pub(crate) fields: Fields,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Fields {
    pub(crate) owner: Option<String>,
    pub(crate) owner_id: Option<String>,
    pub(crate) scope: Option<ScopeSet>,
    pub(crate) governance_zone: Option<String>,
    pub(crate) org_domain: Option<String>,
    pub(crate) issued_at: Timestamp,
    pub(crate) agent_public_key: Option<PublicKey>,
    pub(crate) issuer_public_key: PublicKey,
    signature: String,
    #[serde(flatten)]
    pub(crate) trust: TrustClaim,
}

impl Genesis {
    /// Issues a Genesis, at Tier 2 unless its terms say otherwise.
    pub fn issue(
        terms: &GenesisTerms,
        registrar: &SecretKey,
        now: Timestamp,
    ) -> Result<Self, Invalid> {
        let mut document = object(json!({
            "org_label": terms.name,
            "owner": terms.owner,
            "archetype": terms.archetype,
            "governance_zone": terms.governance_zone,
            "scope": terms.scope,
            "issued_at": now,
            "trust_tier": 2,
            "verification_path": "org-asserted",
            "trust_warning": "verification-incomplete",
            "issuer_public_key": registrar.public_key(),
        }))?;
        document.extend(terms.public_key.map(|key| ("agent_public_key".to_owned(), json!(key))));
        document.extend(
            terms.org_domain.as_ref().map(|domain| ("org_domain".to_owned(), json!(domain))),
        );
        let package = terms.package.map(|hash| json!(format!("sha256:{hash}")));
        document.extend(package.map(|hash| ("package_ref".to_owned(), hash)));
        if terms.is_log_anchored || terms.is_dns_anchored {
            let path = if terms.is_log_anchored { "log-anchored" } else { "dns-anchored" };
            document.extend(object(json!({"trust_tier": 1, "verification_path": path}))?);
            document.remove("trust_warning");
        } else if terms.is_experimental {
            let label = format!("X-{}", terms.name);
            document.extend(object(json!({"trust_tier": 3, "org_label": label}))?);
            document.remove("trust_warning");
        }
        let id = AgentId::of(Dialect::Rfc8785.bytes_without(&document, UNHASHED));
        document.insert("agent_id".into(), json!(id));
        Self::sign(document, registrar)
    }

    /// The same Genesis, under the same id, with the proof that a log has it.
    pub fn with_inclusion_proof(
        &self,
        proof: Value,
        registrar: &SecretKey,
    ) -> Result<Self, Invalid> {
        let mut document = self.document.clone();
        document.insert("log_inclusion_proof".into(), proof);
        Self::sign(document, registrar)
    }

    fn sign(mut document: Map<String, Value>, registrar: &SecretKey) -> Result<Self, Invalid> {
        let signature = registrar.sign(&Dialect::Rfc8785.bytes_without(&document, UNSIGNED));
        document.insert("signature".into(), base64url::encode(signature).into());
        Self::verify(document.into())
    }

    /// Checks a Genesis as it was received, unknown fields included. That its issuer deserves
    /// trust is the caller's to decide.
    pub fn verify(document: Value) -> Result<Self, Invalid> {
        let document = object(document)?;
        let (dialect, unhashed, required): (_, _, &[&str]) =
            if document.contains_key("agtp_genesis_version") {
                (Dialect::Reference, UNSIGNED, &["owner_id"])
            } else {
                let required =
                    &["agent_id", "owner", "archetype", "governance_zone", "scope", "trust_tier"];
                (Dialect::Rfc8785, UNHASHED, required)
            };
        let reissue =
            |cause: String| Invalid(format!("{cause}; restore the Genesis as it was issued"));
        if let Some(field) =
            required.iter().find(|field| document.get(**field).is_none_or(Value::is_null))
        {
            return Err(reissue(format!("the field {field} is missing")));
        }
        let fields = Fields::deserialize(&document).map_err(|cause| reissue(cause.to_string()))?;
        let signature =
            base64url::decode(fields.signature.trim_end_matches('=')).unwrap_or_default();
        if !fields
            .issuer_public_key
            .verifies(&dialect.bytes_without(&document, UNSIGNED), &signature)
        {
            return Err(reissue("the signature does not match the content".into()));
        }
        let id = AgentId::of(dialect.bytes_without(&document, unhashed));
        if document.get("agent_id").is_some_and(|stated| *stated != json!(id)) {
            return Err(reissue(format!("agent_id is not the document's hash, {id}")));
        }
        Ok(Self { id, dialect, document, fields })
    }

    /// The canonical Agent-ID.
    pub fn id(&self) -> AgentId {
        self.id
    }

    /// Its `log_inclusion_proof`, which [`verify`](Self::verify) does not check.
    pub fn inclusion_proof(&self) -> Option<&Value> {
        self.document.get("log_inclusion_proof").filter(|proof| !proof.is_null())
    }

    /// The key that its agent was born with.
    pub fn agent_key(&self) -> Option<PublicKey> {
        self.fields.agent_public_key
    }

    /// The key that signed it.
    pub fn issuer(&self) -> PublicKey {
        self.fields.issuer_public_key
    }

    /// The document, with every field that it came with.
    pub fn document(&self) -> &Map<String, Value> {
        &self.document
    }

    /// The whole document, signature included, in the canonical form of its dialect.
    pub fn to_canonical(&self) -> Vec<u8> {
        self.dialect.bytes_without(&self.document, &[])
    }
}

pub(crate) fn object(document: Value) -> Result<Map<String, Value>, Invalid> {
    match document {
        Value::Object(fields) => Ok(fields),
        _ => Err(Invalid::new("the document is not a JSON object; put its fields between { and }")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_to_a_genesis_is_caught() {
        let terms = GenesisTerms::new("clerk".parse().unwrap(), "Zoë", "a:b".parse().unwrap());
        let registrar = SecretKey::generate();
        let genesis = Genesis::issue(&terms, &registrar, Timestamp::now()).unwrap();
        let reread = serde_json::from_slice(&genesis.to_canonical()).unwrap();
        assert_eq!(Genesis::verify(reread).unwrap().id(), genesis.id());
        for (field, value) in
            [("scope", json!(["*:*"])), ("extra", json!(1)), ("agent_id", json!(AgentId::of("")))]
        {
            let mut document = genesis.document.clone();
            document.insert(field.into(), value);
            assert!(Genesis::verify(document.clone().into()).unwrap_err().0.contains("signature"));
            // Signing again does not let changed content keep the id.
            let signature = registrar.sign(&Dialect::Rfc8785.bytes_without(&document, UNSIGNED));
            document.insert("signature".into(), base64url::encode(signature).into());
            assert!(Genesis::verify(document.into()).unwrap_err().0.contains("hash"));
        }
    }
}
