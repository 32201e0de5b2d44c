//! An Identity Document as the host serves it: what its files state, with what the host knows.

use std::collections::BTreeSet;

use agtp_agent::Kind;
use agtp_core::{
    directory::Agent,
    rows::Standing,
    setup::{Builtins, Setup, floor_methods},
};
use agtp_model::{
    AgentId, AgentName, IdentityDocument, Invalid, Profile, PublicKey, ScopeSet, SecretKey, Status,
    Tier, Timestamp, Trust,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::trust_score::TrustScore;

/// The fields that the drafts define, and last those that the reference implementation's client reads.
const PUBLIC_FIELDS: &str = "agtp_version document_type document_version agent_id name description principal \
    principal_id issuer agent_public_key issued_at updated_at status methods capabilities scopes_accepted trust_score \
    trust_score_computed_at trust_score_dimensions trust_tier verification_path trust_warning trust_explanation owner_id \
    role org_domain governance_zone cert_fingerprint cert_status dns_anchor_record log_inclusion_proof log_uri \
    package_format package_integrity_hash audit_log_uri escalation_policy delegation_permitted max_delegation_depth \
    pricing_manifest_uri version wildcards skills requires";

/// What an Identity Document is made from.
pub struct DocumentSubject<'a> {
    /// What its documents say.
    pub profile: &'a Profile,
    /// Its kind, whose endpoints the document lists.
    pub kind: Option<&'a Kind>,
    /// Its status.
    pub standing: &'a Standing,
    /// Its trust tier, as this host has verified it.
    pub trust: &'a Trust,
    /// The time of its score.
    pub now: Timestamp,
    /// Where its claims can be checked.
    pub anchors: Anchors<'a>,
}

/// What only a running host knows of an agent. Stated fields go before these.
#[derive(Default, Serialize)]
pub struct Anchors<'a> {
    pub(super) org_domain: Option<&'a str>,
    pub(super) dns_anchor_record: Option<String>,
    pub(super) log_inclusion_proof: Option<&'a Value>,
    pub(super) audit_log_uri: Option<String>,
    pub(super) cert_fingerprint: Option<agtp_model::Digest>,
    pub(super) cert_status: Option<&'static str>,
}

/// The fields that the host fills in where the stated document has none.
#[derive(Serialize)]
struct DefaultFields<'a> {
    agtp_version: &'static str,
    document_version: &'static str,
    description: &'a str,
    principal: &'a str,
    principal_id: &'a str,
    issuer: String,
    issued_at: Timestamp,
    capabilities: &'a Value,
    trust_score_computed_at: Timestamp,
    trust_explanation: Option<&'a str>,
    role: &'static str,
    governance_zone: Option<&'a str>,
    org_domain: Option<&'a str>,
}

/// The fields in which the host's own knowledge replaces what is stated.
#[derive(Serialize)]
struct CurrentFields<'a> {
    document_type: &'static str,
    name: &'a AgentName,
    agent_public_key: Option<PublicKey>,
    owner_id: &'a str,
    status: Status,
    successor_agent_id: Option<AgentId>,
    updated_at: Timestamp,
    methods: BTreeSet<&'a str>,
    scopes_accepted: ScopeSet,
    trust_tier: Tier,
    verification_path: agtp_model::VerificationPath,
    trust_warning: Option<&'a str>,
}

impl<'a> DocumentSubject<'a> {
    pub(crate) fn of(agent: &'a Agent, now: Timestamp) -> Self {
        Self {
            profile: &agent.profile,
            kind: agent.kind.as_deref(),
            standing: &agent.standing,
            trust: &agent.trust,
            now,
            anchors: Anchors::default(),
        }
    }

    /// The stated document, with its gaps filled and the host's present knowledge put in, signed
    /// anew. Of its other fields, it keeps those in `[agents] public_fields`. One that another registrar signed is
    /// returned as it is, since that registrar has published it.
    pub fn identity_document(
        &self,
        stated: &IdentityDocument,
        setup: &Setup,
        server_id: &str,
        registrar: &SecretKey,
    ) -> Result<IdentityDocument, Invalid> {
        if stated.signer().is_some_and(|signer| setup.heir_of(signer) != registrar.public_key()) {
            return Ok(stated.clone());
        }
        let Self { profile, standing, trust, .. } = self;
        let contracts =
            || self.kind.iter().flat_map(|kind| kind.public()).map(|binding| &binding.contract);
        let stated_issue =
            stated.document().get("issued_at").and_then(|time| time.as_str()?.parse().ok());
        let defaults = json!(DefaultFields {
            agtp_version: "1.0",
            document_version: "1.0",
            description: &profile.description,
            principal: &profile.owner,
            principal_id: &profile.owner_id,
            issuer: format!("agtp://{}", server_id.trim_start_matches("agtp://")),
            issued_at: profile.issued_at,
            capabilities: stated.document().get("skills").unwrap_or(&json!([])),
            trust_score_computed_at: profile.issued_at,
            trust_explanation: trust.explanation(),
            role: "agent",
            governance_zone: profile.governance_zone.as_deref(),
            org_domain: profile.org_domain.as_deref(),
        });
        let present = json!(CurrentFields {
            document_type: "agtp-identity",
            name: &profile.name,
            agent_public_key: profile.public_key,
            owner_id: &profile.owner_id,
            status: standing.status,
            successor_agent_id: standing.successor,
            updated_at: standing.updated_at.max(stated_issue.unwrap_or(profile.issued_at)),
            methods: self.methods(setup.builtins),
            scopes_accepted: contracts()
                .flat_map(|contract| contract.required_scopes.iter().cloned())
                .collect(),
            trust_tier: trust.trust_tier,
            verification_path: trust.verification_path,
            trust_warning: trust.trust_warning.as_deref(),
        });
        let also_public = &setup.config.agents.public_fields;
        let mut public = stated.document().clone();
        public.retain(|field, _| {
            PUBLIC_FIELDS.split(' ').any(|known| known == field) || also_public.contains(field)
        });
        let mut anchors = json!(self.anchors);
        anchors.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
        let score = self.score(stated, setup).unwrap_or_default();
        let layers = [
            defaults.as_object(),
            anchors.as_object(),
            Some(&public),
            present.as_object(),
            score.as_object(),
        ];
        let mut document: serde_json::Map<_, _> =
            layers.into_iter().flatten().flat_map(Clone::clone).collect();
        document.retain(|_, value| !value.is_null());
        IdentityDocument::sign(document, server_id, registrar)
    }

    /// The fields of its trust score, unless its operator or another registrar has given it one.
    pub(crate) fn score(&self, stated: &IdentityDocument, setup: &Setup) -> Option<Value> {
        let is_own = stated.signer().map(|signer| setup.own_registrars().contains(&signer));
        let is_stated = match is_own {
            Some(false) => stated.document().contains_key("trust_score"),
            _ => TrustScore::is_overruled_in(stated),
        };
        (!is_stated).then(|| {
            json!(TrustScore::of(self.profile, self.trust.trust_tier, self.standing, self.now))
        })
    }

    /// The verbs that work at the agent's paths.
    pub(crate) fn methods(&self, builtins: &'a Builtins) -> BTreeSet<&'a str> {
        let builtins = builtins.router().routes().iter();
        let builtins = builtins
            .filter(|route| route.template.as_str().starts_with("/agents/{agent}"))
            .map(|route| route.method.as_str());
        floor_methods()
            .into_iter()
            .chain(builtins)
            .chain(
                self.kind
                    .into_iter()
                    .flat_map(Kind::public)
                    .map(|binding| binding.contract.method.as_str()),
            )
            .collect()
    }
}
