//! One agent's documents: its Identity Document, its Genesis and its status.

#[cfg(feature = "a2a")]
mod agent_card;
mod document;
mod methods;
mod package;
mod trust_score;

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    error::StoreError,
    failures::internal,
    node::Node,
    rows::{DOCUMENTS, Documents},
    setup::{Setup, anchor_name},
    shard::Shard,
};
use agtp_model::{Failure, IdentityDocument, Timestamp, VerificationPath, json};
use agtp_wire::certificate::Vouched;
use serde_json::{Value, json};

use self::document::Anchors;
pub(crate) use self::methods::{document_method, genesis_method, status_method};
pub use self::{document::DocumentSubject, package::Packages};

/// The `payload_type` of the endpoint that takes an agent's A2A tasks.
pub(crate) const A2A_TYPE: &str = "application/vnd.a2a+json";

/// Serves agents' documents.
pub struct Identity {
    node: Arc<Node>,
    shard: Arc<Shard>,
    packages: Packages,
}

impl Identity {
    pub(crate) fn new(node: &Arc<Node>, shard: &Arc<Shard>) -> Arc<Self> {
        Arc::new(Self {
            node: Arc::clone(node),
            shard: Arc::clone(shard),
            packages: Packages::default(),
        })
    }

    /// An agent's Identity Document as it is served.
    pub fn document(&self, agent: &Agent) -> Result<Value, Failure> {
        self.document_at(agent, self.shard.clock().now())
    }

    /// The same, with the score that it had at some time.
    pub(crate) fn document_at(&self, agent: &Agent, now: Timestamp) -> Result<Value, Failure> {
        let setup = self.shard.setup();
        let anchors = self.anchors(agent, &setup, now);
        let document = DocumentSubject { anchors, ..DocumentSubject::of(agent, now) }
            .identity_document(
                &self.stated(agent)?,
                &setup,
                self.node.server_id(),
                &self.node.registrar(),
            );
        Ok(json!(document.map_err(internal)?.document()))
    }

    fn anchors<'a>(&self, agent: &'a Agent, setup: &'a Setup, now: Timestamp) -> Anchors<'a> {
        let Agent { profile, trust, .. } = agent;
        let own_domain = setup.config.server.domain.as_deref();
        let is_by = |path| trust.verification_path == path;
        let anchored_in =
            profile.org_domain.as_deref().filter(|_| is_by(VerificationPath::DnsAnchored));
        let certificate =
            self.node.deployment().kept_certificate(&profile.name, &setup.authorities);
        let certificate = certificate.filter(|it| it.certificate.agent_id == agent.id());
        let status =
            |it: &Vouched| match setup.config.mtls.revoked.contains(&it.certificate.fingerprint) {
                false if it.holds_at(now) => "active",
                false => "expired",
                true => "revoked",
            };
        Anchors {
            org_domain: profile.org_domain.as_deref().or(own_domain),
            dns_anchor_record: anchored_in.map(anchor_name),
            log_inclusion_proof: profile
                .inclusion_proof
                .as_ref()
                .filter(|_| is_by(VerificationPath::LogAnchored)),
            audit_log_uri: own_domain.map(|domain| format!("agtp://{}@{domain}", agent.id())),
            cert_fingerprint: certificate.as_ref().map(|it| it.certificate.fingerprint),
            cert_status: certificate.as_ref().map(status),
        }
    }

    /// The stored document, checked again before anything of it is served.
    pub(crate) fn stated(&self, agent: &Agent) -> Result<IdentityDocument, Failure> {
        let document =
            IdentityDocument::verify(parse(&self.stored(agent)?.identity)?).map_err(internal)?;
        self.packages.check(self.node.deployment(), &agent.profile.name, &document).map_err(|cause| {
            tracing::error!(cause = ?cause.to_string(), "a package failed its integrity check");
            let explanation = "the agent's package is not the one that its Identity Document names; tell the host's operator";
            Failure::new(500, "package-integrity-failure", explanation)
        })?;
        Ok(document)
    }

    fn stored(&self, agent: &Agent) -> Result<Documents, StoreError> {
        self.shard.rows().require(&DOCUMENTS.key(agent.id()))
    }
}

fn parse(text: &str) -> Result<Value, Failure> {
    json::parse(text.as_bytes(), usize::MAX).map_err(internal)
}
