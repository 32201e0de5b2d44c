//! `REGISTER /agents`: how agents are added to a host that is running.

use std::sync::Arc;

use agtp_core::{
    failures::{internal, invalid, missing},
    files::AgentFiles,
    request::{Authorizer, Method, MethodCall, Receipt, Reply},
    rows::{AGENTS, DOCUMENTS},
    setup::MethodSpec,
};
use agtp_model::{
    AgentName, Failure, Genesis, IdentityDocument, Impact, Invalid, PublicKey, ScopeSet,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Lifecycle,
    sponsor::{Applicant, require_sponsor},
};

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// One of the operator's templates. Without it, the registrar gives genesis and document.
    template: Option<String>,
    /// With a template: several agents, which are added together or not at all.
    #[schemars(length(min = 1, max = 1000))]
    agents: Option<Vec<Applicant>>,
    /// One agent's name on this host.
    #[schemars(with = "Option<String>")]
    name: Option<AgentName>,
    /// With a template: that agent's Ed25519 key, in base64url.
    #[schemars(with = "Option<String>")]
    public_key: Option<PublicKey>,
    /// With a template: its grant, if less than the template's.
    #[schemars(with = "Option<Vec<String>>")]
    scope: Option<ScopeSet>,
    /// From the registrar: its Genesis.
    genesis: Option<Map<String, Value>>,
    /// From the registrar: its Identity Document.
    document: Option<Map<String, Value>>,
    /// From the registrar: its kind.
    kind: Option<String>,
}

/// REGISTER: adds agents from a template, or one that the registrar has issued.
pub(crate) fn register_method() -> Method<Arc<Lifecycle>> {
    let spec = MethodSpec::new(
        "REGISTER",
        &["/agents"],
        "Adds agents from a template, or one that the registrar has issued.",
    );
    Method::new(
        MethodSpec {
            impact: Impact::Irreversible,
            body_bytes_max: usize::MAX,
            is_open: true,
            refuses_delegation: true,
            ..spec
        },
        Lifecycle::register,
    )
}

impl Lifecycle {
    async fn register(
        self: &Arc<Self>,
        input: Input,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let one = |name: Option<_>| name.ok_or_else(|| missing("name"));
        match input {
            Input {
                template: None,
                agents: None,
                public_key: None,
                scope: None,
                name,
                genesis,
                document,
                kind,
            } => {
                let authorized_by = call.require_issuer(self.node.registrar().public_key())?;
                let documents =
                    genesis.zip(document).ok_or_else(|| missing("genesis or document"))?;
                let (mut registered, genesis) =
                    self.register_issued(one(name)?, kind, documents, authorized_by, call.receipt)?;
                if let Some(genesis) = genesis {
                    registered["genesis"] = self
                        .node
                        .run_blocking(true, self, move |this| this.anchor(&genesis))
                        .await?;
                }
                Ok(Reply::result(json!({"agents": [registered]})))
            }
            Input {
                template: Some(template),
                genesis: None,
                document: None,
                kind: None,
                agents,
                name,
                public_key,
                scope,
            } => {
                let applicants =
                    match (agents, name.is_some() || public_key.is_some() || scope.is_some()) {
                        (Some(agents), false) => agents,
                        (Some(_), true) => {
                            return Err(invalid(
                                "give one agent's fields or a list in agents, not both",
                            ));
                        }
                        (None, _) => vec![Applicant {
                            name: one(name)?,
                            public_key: public_key.ok_or_else(|| missing("public_key"))?,
                            scope,
                        }],
                    };
                let caller = require_sponsor(&call)?;
                let registered = self
                    .node
                    .run_blocking(true, self, move |this| {
                        this.register_from_template(&caller, &template, &applicants)
                    })
                    .await?;
                Ok(Reply::result(json!({"agents": registered})))
            }
            _ => Err(invalid(
                "give a template with names and keys, or else a name with genesis and document",
            )),
        }
    }

    /// An agent that the host has already is left as it is, so the call can be repeated.
    /// Its Genesis is returned if it is to be anchored.
    fn register_issued(
        &self,
        name: AgentName,
        kind: Option<String>,
        (genesis, document): (Map<String, Value>, Map<String, Value>),
        authorized_by: Authorizer,
        receipt: &mut Receipt,
    ) -> Result<(Value, Option<Genesis>), Failure> {
        let check = || {
            let genesis = Genesis::verify(genesis.into())?;
            let document = IdentityDocument::verify(document.into())?;
            if genesis.issuer() != self.node.registrar().public_key() {
                return Err(Invalid::new(
                    "another registrar issued this Genesis; put its files in the agents folder",
                ));
            }
            let files = AgentFiles::new(name, genesis, document, kind)?;
            files.check(&self.shard.setup().programs)?;
            Ok(files)
        };
        let files = check().map_err(invalid)?;
        let id = files.profile.id;
        let name = &files.profile.name;
        let mut enrolments = self.enrol(authorized_by);
        let is_known = enrolments.stored_as(name)?.is_some_and(|stored| stored.profile.id == id);
        let first_event = (!is_known).then(|| enrolments.add(&files, None)).transpose()?;
        enrolments.edit.commit()?;
        receipt.note_target(self.shard.view().agent(id)?.as_ref());
        let registered = json!({"agent_id": id, "name": name, "audit_id": first_event});
        Ok((registered, files.profile.trust.is_log_anchored().then_some(files.genesis)))
    }

    /// Gives a Genesis the proof that the log has its first event, and serves it so from now on.
    pub(crate) fn anchor(&self, genesis: &Genesis) -> Result<Value, Failure> {
        let proof = json!(self.shard.log().anchor_of(genesis.id())?);
        let anchored =
            genesis.with_inclusion_proof(proof, &self.node.registrar()).map_err(internal)?;
        let mut edit = self.shard.edit_directory();
        let key = DOCUMENTS.key(genesis.id());
        let mut documents = self.shard.rows().require(&key)?;
        documents.genesis = String::from_utf8_lossy(&anchored.to_canonical()).into_owned();
        edit.tx.put(&key, &documents);
        let mut row = self.shard.rows().require(&AGENTS.key(genesis.id()))?;
        row.profile.inclusion_proof = anchored.inclusion_proof().cloned();
        edit.changes.agents.push(row);
        edit.commit()?;
        Ok(json!(anchored.document()))
    }
}
