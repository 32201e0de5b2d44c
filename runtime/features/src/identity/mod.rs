//! One agent's documents: its Identity Document, its Genesis and its status.

#[cfg(feature = "a2a")]
mod agent_card;
mod document;
mod methods;
mod package;

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    error::StoreError,
    failures::internal,
    node::Node,
    rows::{DOCUMENTS, Documents},
    shard::Shard,
};
use agtp_model::{Failure, IdentityDocument, json};
use serde_json::{Value, json};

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
        let document = DocumentSubject::of(agent).identity_document(
            &self.stated(agent)?,
            &self.shard.setup(),
            self.node.server_id(),
            &self.node.registrar(),
        );
        Ok(json!(document.map_err(internal)?.document()))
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
