//! A published contract: a copy that the host itself holds, for every caller and with no end. It is in
//! the manifest, so it comes and goes with a new `AGTP-API-Version`.

use std::sync::Arc;

use agtp_core::{
    error::StoreError,
    request::{CallerKey, Method, MethodCall, Reply},
    rows::AGENTS,
    setup::MethodSpec,
    shard::{Shard, Transaction},
};
use agtp_model::{AgentId, EventType, Failure, Impact};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Negotiation,
    contracts::{
        ContractEvent, ContractTerms, contract_not_found, end_contract, find_contract, holdings,
        issue_contract,
    },
    rows::ContractRow,
    synthesis::Plan,
};

const PATHS: &[&str] = &["/hosting/contracts/{id}"];

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "ContractId")]
struct Input {
    /// Its `synthesis_id`.
    #[schemars(length(max = 256))]
    id: String,
}

/// PUBLISH: makes a contract's endpoint one that any caller may use.
pub(crate) fn publish_method() -> Method<Arc<Negotiation>> {
    let spec = MethodSpec::new(
        "PUBLISH",
        PATHS,
        "Puts a contract's endpoint in the manifest, for every caller.",
    );
    Method::new(
        MethodSpec { impact: Impact::Reversible, is_open: true, refuses_delegation: true, ..spec },
        Negotiation::publish,
    )
}

/// REVOKE: withdraws a published contract.
pub(crate) fn withdraw_method() -> Method<Arc<Negotiation>> {
    let spec = MethodSpec::new("REVOKE", PATHS, "Withdraws a published contract.");
    Method::new(
        MethodSpec {
            impact: Impact::Irreversible,
            is_open: true,
            refuses_delegation: true,
            ..spec
        },
        Negotiation::withdraw,
    )
}

/// The endpoint of each published contract, with the agent that serves it.
pub(crate) fn published_endpoints(shard: &Shard) -> Result<Vec<(AgentId, Value)>, StoreError> {
    let mut endpoints = Vec::new();
    for held in holdings(shard.rows(), shard.host_id(), shard.clock().now())? {
        if let Some(row) = find_contract(shard.rows(), &held.id)?.filter(|row| row.is_published) {
            let mut endpoint = row.synthesis.endpoint;
            endpoint["synthesis_id"] = held.id.into();
            endpoints.push((row.target, endpoint));
        }
    }
    Ok(endpoints)
}

impl Negotiation {
    async fn publish(
        self: &Arc<Self>,
        Input { id }: Input,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let authorized_by = call.require_admin()?.require_host()?.authorized_by;
        self.change_manifest(id, move |tx, ContractRow { synthesis, target, .. }| {
            let host = tx.view.host_id();
            let is_the_same = |endpoint: &Value| {
                ["method", "path"].iter().all(|field| endpoint[field] == synthesis.endpoint[field])
            };
            for held in holdings(tx.committed(), host, tx.now)?.iter().filter(|it| it.is_published)
            {
                let other = find_contract(tx.committed(), &held.id)?;
                if other.is_some_and(|other| is_the_same(&other.synthesis.endpoint)) {
                    let explanation = format!(
                        "{} is published for this verb and path; withdraw that first",
                        held.id
                    );
                    return Err(Failure::new(409, "already-published", explanation));
                }
            }
            let terms = ContractTerms {
                holder: CallerKey::in_person(host),
                target,
                origin: synthesis.origin,
                is_persistent: true,
                lifetime: std::time::Duration::MAX,
                session_id: None,
                must_be_presented: false,
                published_by: Some(authorized_by),
            };
            let plan = Plan {
                endpoint: synthesis.endpoint,
                recipe: synthesis.recipe,
                lineage: synthesis.lineage,
            };
            Ok(issue_contract(tx, plan, terms)?.offer())
        })
        .await
    }

    async fn withdraw(
        self: &Arc<Self>,
        Input { id }: Input,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let authorized_by = call.require_admin()?.require_host()?.authorized_by;
        self.change_manifest(id, move |tx, row| {
            if !row.is_published {
                let explanation = "this contract is not a published one; give the synthesis_id that the manifest shows";
                return Err(Failure::new(409, "not-published", explanation));
            }
            let id = row.synthesis.id.clone();
            let ending = ContractEvent { event_type: EventType::ContractRevoked, authorized_by, reason: None, actor: None };
            Ok(json!({"synthesis_id": id, "status": "revoked", "audit_id": end_contract(tx, row, ending)?}))
        })
        .await
    }

    /// Commits a change to an active contract together with a new revision of the manifest.
    async fn change_manifest(
        &self,
        id: String,
        change: impl FnOnce(&mut Transaction<'_>, ContractRow) -> Result<Value, Failure>
        + Send
        + 'static,
    ) -> Result<Reply, Failure> {
        let commit = move |shard: &Shard| {
            let mut edit = shard.edit_directory();
            let row = find_contract(shard.rows(), &id)?.filter(|row| row.is_active(edit.tx.now));
            let result = change(&mut edit.tx, row.ok_or_else(contract_not_found)?)?;
            edit.changes.agents.push(shard.rows().require(&AGENTS.key(shard.host_id()))?);
            edit.commit()?;
            Ok(Reply::result(result))
        };
        self.node.run_blocking(true, &self.shard, commit).await
    }
}
