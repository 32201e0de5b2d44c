//! `REGISTER /agents`: how the registrar adds an agent to a host that is running.

use agtp_model::{AgentName, Failure, Genesis, IdentityDocument, Invalid};
use agtp_storage::Batch;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Ask, transition::require_issuer};
use crate::{
    AgentFiles,
    error::internal,
    host::Host,
    lifecycle::{self, Enrolment},
    pipeline::{Exchange, Reply},
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    /// The agent's name on this host.
    #[schemars(with = "String")]
    name: AgentName,
    /// Its Genesis.
    genesis: Map<String, Value>,
    /// Its Identity Document.
    document: Map<String, Value>,
    /// Its kind.
    kind: Option<String>,
}

pub(super) fn reply(
    host: &Host,
    input: Input,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    let registrar = host.registrar.public_key();
    let authorized_by = require_issuer(ask, &registrar, exchange)?;
    let check = || {
        let (genesis, document) = (
            Genesis::verify(input.genesis.into())?,
            IdentityDocument::verify(input.document.into())?,
        );
        if genesis.issuer() != registrar {
            return Err(Invalid::new(
                "another registrar issued this Genesis; put its files in the agents folder",
            ));
        }
        let files = AgentFiles::new(input.name, genesis, document, input.kind)?;
        files.check(&host.directory.kinds)?;
        Ok(files)
    };
    let files = check().map_err(|cause| Failure::new(422, "invalid-input", cause))?;
    let first_event =
        match lifecycle::enrol(host, &files, authorized_by, Batch::default()).map_err(internal)? {
            Enrolment::Issued(audit_id) => Some(audit_id),
            Enrolment::Known => None,
            Enrolment::Conflict(cause) => return Err(Failure::new(409, "agent-exists", cause)),
        };
    exchange.aim_at(host.directory.view().agent(files.profile.id)?.as_ref());
    exchange.acts = true;
    Ok(Reply::result(
        json!({"agent_id": files.profile.id, "name": files.profile.name, "audit_id": first_event}),
    ))
}
