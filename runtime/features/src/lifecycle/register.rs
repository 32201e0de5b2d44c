//! `REGISTER /agents`: how agents are added to a host that is running.

use std::sync::Arc;

use agtp_model::{AgentName, Failure, Genesis, IdentityDocument, Invalid, PublicKey, ScopeSet};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Ask, missing,
    sponsor::{self, Applicant},
    transition::require_issuer,
};
use crate::{
    AgentFiles,
    error::{internal, invalid},
    host::Host,
    lifecycle::Enrolments,
    pipeline::{Exchange, Reply},
    rows,
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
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

pub(super) async fn reply(
    host: &Arc<Host>,
    input: Input,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    exchange.acts = true;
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
            let authorized_by = require_issuer(ask, &host.registrar.public_key(), exchange)?;
            let documents = genesis.zip(document).ok_or_else(|| missing("genesis or document"))?;
            let (mut registered, genesis) =
                issued(host, (one(name)?, kind), documents, authorized_by, exchange)?;
            if let Some(genesis) = genesis {
                registered["genesis"] =
                    host.work_slowly(true, move |host| anchor(host, &genesis)).await?;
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
            let caller = sponsor::require_proof(ask, exchange)?;
            let registered = host
                .work_slowly(true, move |host| {
                    sponsor::register(host, &caller, &template, &applicants)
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
fn issued(
    host: &Host,
    (name, kind): (AgentName, Option<String>),
    (genesis, document): (Map<String, Value>, Map<String, Value>),
    authorized_by: String,
    exchange: &mut Exchange,
) -> Result<(Value, Option<Genesis>), Failure> {
    let check = || {
        let (genesis, document) =
            (Genesis::verify(genesis.into())?, IdentityDocument::verify(document.into())?);
        if genesis.issuer() != host.registrar.public_key() {
            return Err(Invalid::new(
                "another registrar issued this Genesis; put its files in the agents folder",
            ));
        }
        let files = AgentFiles::new(name, genesis, document, kind)?;
        files.check(&host.setup().programs)?;
        Ok(files)
    };
    let files = check().map_err(invalid)?;
    let (id, name) = (files.profile.id, &files.profile.name);
    let mut enrolments = Enrolments::begin(host, authorized_by);
    let is_known =
        enrolments.stored_as(name).map_err(internal)?.is_some_and(|stored| stored.profile.id == id);
    let first_event = (!is_known).then(|| enrolments.add(&files, None)).transpose()?;
    enrolments.commit().map_err(internal)?;
    exchange.aim_at(host.directory.view().agent(id)?.as_ref());
    let registered = json!({"agent_id": id, "name": name, "audit_id": first_event});
    Ok((registered, files.profile.trust.is_log_anchored().then_some(files.genesis)))
}

/// Gives a Genesis the proof that the log has its first event, and serves it so from now on.
fn anchor(host: &Host, genesis: &Genesis) -> Result<Value, Failure> {
    let anchored = genesis
        .with_inclusion_proof(host.anchor_of(genesis.id())?, &host.registrar)
        .map_err(internal)?;
    let (edit, key, mut batch) =
        (host.directory.edit(), rows::documents(genesis.id()), agtp_storage::Batch::default());
    let mut documents: rows::Documents = rows::expect(&host.store, &key).map_err(internal)?;
    documents.genesis = String::from_utf8_lossy(&anchored.to_canonical()).into_owned();
    rows::put(&mut batch, &key, &documents);
    let mut row: rows::AgentRow =
        rows::expect(&host.store, &rows::agent(genesis.id())).map_err(internal)?;
    row.profile.inclusion_proof = anchored.inclusion_proof().cloned();
    edit.commit(&[row], batch).map_err(internal)?;
    Ok(json!(anchored.document()))
}
