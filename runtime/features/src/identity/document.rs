//! One agent's documents: Identity Document, Genesis and status.

use std::collections::BTreeSet;

use agtp_agent::Kind;
use agtp_model::{
    AgentId, Failure, IdentityDocument, Invalid, Profile, ScopeSet, SecretKey, Timestamp, Trust,
    json,
};
use agtp_wire::{
    body::{Document, Format},
    signed::sign_document,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::table;
use crate::{
    directory::Agent,
    error::internal,
    host::Host,
    pipeline::Reply,
    rows::{self, Documents, Standing},
};

/// The fields that the drafts define, and last those that the reference implementation's client reads.
const PUBLIC_FIELDS: &str = "agtp_version document_type document_version agent_id name description principal \
    principal_id issuer agent_public_key issued_at updated_at status methods capabilities scopes_accepted trust_score \
    trust_score_computed_at trust_score_dimensions trust_tier verification_path trust_warning trust_explanation owner_id \
    role org_domain governance_zone cert_fingerprint cert_status dns_anchor_record log_inclusion_proof log_uri \
    package_format package_integrity_hash audit_log_uri escalation_policy delegation_permitted max_delegation_depth \
    pricing_manifest_uri version wildcards skills requires";

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    pub(super) format: Option<View>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum View {
    #[default]
    Manifest,
    Json,
    Certificate,
    Status,
    #[cfg(feature = "a2a")]
    #[serde(rename = "agent-card")]
    AgentCard,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct GenesisInput {
    /// Whose Genesis; by default the caller's, or else the host's own.
    #[schemars(with = "Option<String>")]
    pub(super) agent_id: Option<AgentId>,
}

/// What an Identity Document is made from.
pub(crate) struct Subject<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) kind: Option<&'a Kind>,
    pub(crate) standing: &'a Standing,
    pub(crate) trust: &'a Trust,
}

impl<'a> Subject<'a> {
    pub(super) fn of(agent: &'a Agent) -> Self {
        Self {
            profile: &agent.profile,
            kind: agent.kind.as_deref(),
            standing: &agent.standing,
            trust: &agent.trust,
        }
    }

    /// The stated document, with its gaps filled and the host's present knowledge put in, signed
    /// anew. Of its other fields, it keeps those in `also_public`. One that another registrar signed is
    /// returned as it is, since that registrar has published it.
    pub(crate) fn identity_document(
        &self,
        stated: &IdentityDocument,
        also_public: &BTreeSet<String>,
        server_id: &str,
        registrar: &SecretKey,
    ) -> Result<IdentityDocument, Invalid> {
        if stated.signer().is_some_and(|signer| signer != registrar.public_key()) {
            return Ok(stated.clone());
        }
        let Self { profile, standing, trust, .. } = self;
        let contracts =
            || self.kind.iter().flat_map(|kind| kind.public()).map(|binding| &binding.contract);
        let stated_issue =
            stated.document().get("issued_at").and_then(|time| time.as_str()?.parse().ok());
        let defaults = json!({
            "agtp_version": "1.0",
            "document_version": "1.0",
            "description": profile.description,
            "principal": profile.owner,
            "principal_id": profile.owner_id,
            "issuer": format!("agtp://{}", server_id.trim_start_matches("agtp://")),
            "issued_at": profile.issued_at,
            "capabilities": stated.document().get("skills").unwrap_or(&json!([])),
            "trust_score_computed_at": profile.issued_at,
            "trust_explanation": trust.explanation(),
            "role": "agent",
            "governance_zone": profile.governance_zone,
            "org_domain": profile.org_domain,
        });
        let present = json!({
            "document_type": "agtp-identity",
            "name": profile.name,
            "agent_public_key": profile.public_key,
            "owner_id": profile.owner_id,
            "status": standing.status,
            "successor_agent_id": standing.successor,
            "updated_at": standing.updated_at.max(stated_issue.unwrap_or(profile.issued_at)),
            "methods": self.methods(),
            "scopes_accepted": contracts().flat_map(|contract| contract.required_scopes.iter().cloned()).collect::<ScopeSet>(),
            "trust_score": stated.trust_score(&registrar.public_key()),
            "trust_tier": trust.trust_tier,
            "verification_path": trust.verification_path,
            "trust_warning": trust.trust_warning,
        });
        let mut public = stated.document().clone();
        public.retain(|field, _| {
            PUBLIC_FIELDS.split(' ').any(|known| known == field) || also_public.contains(field)
        });
        let layers = [defaults.as_object(), Some(&public), present.as_object()];
        let mut document: serde_json::Map<_, _> =
            layers.into_iter().flatten().flat_map(Clone::clone).collect();
        document.retain(|_, value| !value.is_null());
        IdentityDocument::sign(document, server_id, registrar)
    }

    pub(super) fn methods(&self) -> BTreeSet<&'a str> {
        let builtins = table::Builtins::standard().router().routes().iter();
        let builtins = builtins
            .filter(|route| route.template.as_str().starts_with("/agents/{agent}"))
            .map(|route| route.method.as_str());
        table::floor_methods()
            .into_iter()
            .chain(builtins)
            .chain(self.kind.into_iter().flat_map(table::verbs))
            .collect()
    }
}

pub(super) fn reply(
    host: &Host,
    agent: &Agent,
    view: View,
    format: Format,
) -> Result<Reply, Failure> {
    if view == View::Certificate {
        return genesis(host, agent, format);
    }
    #[cfg(feature = "a2a")]
    if view == View::AgentCard {
        return Ok(Reply::document(
            &crate::bridges::a2a::card(host, agent)?,
            Document::Plain,
            format,
        ));
    }
    let document = document(host, agent)?;
    Ok(match (view, format) {
        (View::Manifest, Format::Json) => {
            Reply::encoded(format!("{document:#}\n").into(), Document::Identity, format)
        }
        _ => Reply::document(&document, Document::Identity, format),
    })
}

/// The Identity Document as it is served.
pub(crate) fn document(host: &Host, agent: &Agent) -> Result<Value, Failure> {
    let document = Subject::of(agent).identity_document(
        &stated(host, agent)?,
        &host.setup().config.agents.public_fields,
        &host.server_id,
        &host.registrar,
    );
    Ok(json!(document.map_err(internal)?.document()))
}

/// The stored document, checked again before anything of it is served.
pub(super) fn stated(host: &Host, agent: &Agent) -> Result<IdentityDocument, Failure> {
    let document =
        IdentityDocument::verify(parse(&documents(host, agent)?.identity)?).map_err(internal)?;
    host.packages.check(&host.deployment, &agent.profile.name, &document).map_err(|cause| {
        tracing::error!(cause = ?cause.to_string(), "a package failed its integrity check");
        Failure::new(500, "package-integrity-failure", "the agent's package is not the one that its Identity Document names; tell the host's operator")
    })?;
    Ok(document)
}

/// As JSON it is the canonical bytes that were loaded.
pub(super) fn genesis(host: &Host, agent: &Agent, format: Format) -> Result<Reply, Failure> {
    let canonical = documents(host, agent)?.genesis;
    Ok(match format {
        Format::Json => Reply::encoded(canonical.into(), Document::Plain, format),
        _ => Reply::document(&parse(&canonical)?, Document::Plain, format),
    })
}

/// The last action comes from a record, so it is told only to one who may read that.
pub(super) fn status(
    host: &Host,
    (agent, may_inspect): (&Agent, bool),
    format: Format,
) -> Result<Reply, Failure> {
    let stream = rows::records(agent.id());
    let last = match host.length(stream)? {
        newest @ 1.. if may_inspect => {
            crate::history::payload(&host.link(stream, newest)?.1).unwrap_or_default()
        }
        _ => Value::Null,
    };
    let document = json!({
        "document_type": "agtp-status",
        "canonical_id": agent.id(),
        "agent_label": agent.profile.name,
        "org_domain": agent.profile.org_domain.clone().or(host.setup().config.server.domain.clone()),
        "lifecycle_state": agent.standing.status.label(),
        "status": agent.standing.status,
        "parked": agent.standing.is_parked,
        "status_since": agent.standing.since,
        "successor_agent_id": agent.standing.successor,
        "last_action_method": last["method"],
        "last_action_timestamp": last["issued_at"],
        "generated_at": Timestamp::now(),
    });
    Ok(Reply::document(&sign_document(document, &host.keys().signer), Document::Plain, format))
}

fn documents(host: &Host, agent: &Agent) -> Result<Documents, Failure> {
    rows::expect(&host.store, &rows::documents(agent.id())).map_err(internal)
}

fn parse(text: &str) -> Result<Value, Failure> {
    json::parse(text.as_bytes(), usize::MAX).map_err(internal)
}
