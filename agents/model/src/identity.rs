//! The Identity Document, and the profile that it makes together with a Genesis.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    AgentId, AgentName, Genesis, Invalid, PublicKey, ScopeSet, SecretKey, Status, Timestamp,
    TrustClaim, base64url, canonical::Dialect, genesis::object,
};

const SIGNATURE: &str = "manifest_signature";
const OWNER_BYTES_MAX: usize = 256;

/// An Identity Document whose signature, if it has one, has been checked.
#[derive(Clone, Debug)]
pub struct IdentityDocument {
    document: Map<String, Value>,
    fields: Fields,
}

#[derive(Clone, Debug, Deserialize)]
struct Fields {
    agent_id: AgentId,
    description: Option<String>,
    owner_id: Option<String>,
    agent_public_key: Option<PublicKey>,
    status: Option<Status>,
    trust_score: Option<f64>,
    #[serde(default)]
    wildcards: bool,
    requires: Option<Requires>,
    manifest_issuer: Option<String>,
    manifest_issuer_public_key: Option<PublicKey>,
    manifest_signature: Option<String>,
    #[serde(flatten)]
    trust: TrustClaim,
}

/// Where the reference implementation keeps an agent's grant.
#[derive(Clone, Debug, Deserialize)]
struct Requires {
    #[serde(default)]
    scopes: ScopeSet,
    #[serde(default)]
    wildcards: bool,
}

impl IdentityDocument {
    /// Reads a document, and refuses it if it carries a signature that does not hold.
    pub fn verify(document: Value) -> Result<Self, Invalid> {
        let document = object(document)?;
        let fields = Fields::deserialize(&document).map_err(Invalid::new)?;
        if fields.trust_score.is_some_and(|score| !(0.0..=1.0).contains(&score)) {
            return Err(Invalid::new("trust_score is out of range; give a number from 0 to 1"));
        }
        let holds = match (
            &fields.manifest_issuer,
            fields.manifest_issuer_public_key,
            &fields.manifest_signature,
        ) {
            (None, None, None) => true,
            (Some(_), Some(key), Some(signature)) => {
                let signature =
                    base64url::decode(signature.trim_end_matches('=')).unwrap_or_default();
                [Dialect::Rfc8785, Dialect::Reference].iter().any(|dialect| {
                    key.verifies(&dialect.bytes_without(&document, &[SIGNATURE]), &signature)
                })
            }
            _ => false,
        };
        if !holds {
            return Err(Invalid::new(
                "manifest_signature does not match the content; restore the document, or remove its three manifest_ fields",
            ));
        }
        Ok(Self { document, fields })
    }

    /// Signs a document, replacing any signature that it had.
    pub fn sign(
        mut document: Map<String, Value>,
        issuer: &str,
        key: &SecretKey,
    ) -> Result<Self, Invalid> {
        document.insert("manifest_issuer".into(), issuer.into());
        document.insert("manifest_issuer_public_key".into(), json!(key.public_key()));
        let signature = key.sign(&Dialect::Rfc8785.bytes_without(&document, &[SIGNATURE]));
        document.insert(SIGNATURE.into(), base64url::encode(signature).into());
        Ok(Self { fields: Fields::deserialize(&document).map_err(Invalid::new)?, document })
    }

    /// The agent that it describes.
    pub fn agent_id(&self) -> AgentId {
        self.fields.agent_id
    }

    /// The status that it states. A host's store, not this, says where the agent stands.
    pub fn status(&self) -> Status {
        self.fields.status.unwrap_or_default()
    }

    /// The key that signed it, if any did.
    pub fn signer(&self) -> Option<PublicKey> {
        self.fields.manifest_issuer_public_key
    }

    /// How many hops may follow its agent in a delegation chain, if it sets a limit.
    pub fn delegation_hops_max(&self) -> Result<Option<u8>, Invalid> {
        let stated = |field| self.document.get(field).filter(|value| !value.is_null());
        let unfit = |field, remedy| {
            Invalid(format!(
                "{field} cannot be read, so the agent may not delegate; write {remedy}"
            ))
        };
        match stated("delegation_permitted") {
            None | Some(Value::Bool(true)) => {}
            Some(Value::Bool(false)) => return Ok(Some(0)),
            Some(_) => return Err(unfit("delegation_permitted", "true or false")),
        }
        match stated("max_delegation_depth").map(Value::as_f64) {
            None => Ok(None),
            // The cast saturates, far above the length of any chain.
            Some(Some(hops)) if hops >= 0.0 && hops.fract() == 0.0 => Ok(Some(hops as u8)),
            Some(_) => Err(unfit("max_delegation_depth", "a whole number from 0")),
        }
    }

    /// The document, with every field that it came with.
    pub fn document(&self) -> &Map<String, Value> {
        &self.document
    }
}

/// What a host needs to know of an agent, drawn from its checked documents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    /// Its canonical id.
    pub id: AgentId,
    /// Its name on this host.
    pub name: AgentName,
    /// What it does.
    pub description: String,
    /// What its Identity Document lists as its capabilities or skills.
    #[serde(default)]
    pub capabilities: Vec<String>,
    /// Its owner as the Genesis names it, which is what records say.
    pub owner: String,
    /// Its owner as the Identity Document names it, or else the Genesis.
    pub owner_id: String,
    /// The most that it may claim.
    pub grant: ScopeSet,
    /// What it proves itself with. A keyless agent has none.
    pub public_key: Option<PublicKey>,
    /// The key that issued its Genesis.
    pub issuer: PublicKey,
    /// When that was.
    pub issued_at: Timestamp,
    /// Where it is deployed.
    pub governance_zone: Option<String>,
    /// Its organization's domain.
    pub org_domain: Option<String>,
    /// Whether it consents to methods that a host has not declared.
    #[serde(default)]
    pub wildcards: bool,
    /// How many hops may follow it in a delegation chain. With 0 it may not delegate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegation_hops_max: Option<u8>,
    /// Whether its role is `merchant`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_merchant: bool,
    /// The trust that its documents claim.
    pub trust: TrustClaim,
    /// The `log_inclusion_proof` of its Genesis, not yet checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inclusion_proof: Option<Value>,
}

impl Profile {
    /// Joins an agent's two documents. Where both speak, the Identity Document wins, except on
    /// the grant and on trust.
    pub fn new(
        name: AgentName,
        genesis: &Genesis,
        document: &IdentityDocument,
    ) -> Result<Self, Invalid> {
        if document.agent_id() != genesis.id() {
            return Err(Invalid(format!(
                "the Identity Document is for {}, but the Genesis is that of {}; pair the right two",
                document.agent_id(),
                genesis.id()
            )));
        }
        let born = genesis.fields.clone();
        let stated = document.fields.clone();
        let owner = born.owner.or(born.owner_id).unwrap_or_default();
        let owner_id = stated.owner_id.unwrap_or_else(|| owner.clone());
        if [&owner, &owner_id].iter().any(|owner| !(1..=OWNER_BYTES_MAX).contains(&owner.len())) {
            return Err(Invalid(format!(
                "the owner is empty or too long; give 1 to {OWNER_BYTES_MAX} bytes"
            )));
        }
        let listed = ["capabilities", "skills"]
            .iter()
            .find_map(|key| document.document.get(*key)?.as_array());
        let capabilities = listed.into_iter().flatten().filter_map(Value::as_str).map(String::from);
        Ok(Self {
            id: genesis.id(),
            capabilities: capabilities.collect(),
            // A stored document must still load, so a limit that cannot be read is the strictest.
            delegation_hops_max: document.delegation_hops_max().unwrap_or(Some(0)),
            is_merchant: document.document.get("role").is_some_and(|role| role == "merchant"),
            name,
            wildcards: stated.wildcards
                || stated.requires.as_ref().is_some_and(|requires| requires.wildcards),
            description: stated.description.unwrap_or_default(),
            owner,
            owner_id,
            grant: born
                .scope
                .or(stated.requires.map(|requires| requires.scopes))
                .unwrap_or_default(),
            public_key: stated.agent_public_key.or(born.agent_public_key),
            issuer: born.issuer_public_key,
            issued_at: born.issued_at,
            governance_zone: born.governance_zone,
            org_domain: born.org_domain,
            trust: stated.trust.under(born.trust),
            inclusion_proof: genesis.inclusion_proof().cloned(),
        })
    }
}
