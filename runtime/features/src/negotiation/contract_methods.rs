//! The inventories of patterns and contracts, and the ways in which a contract is ended.

use std::sync::Arc;

use agtp_core::{
    error::StoreError,
    failures::missing,
    files::OnChange,
    request::{
        Answer, Audience, CallerKey, Cursor, Method, MethodCall, NoInput, Reply, Viewer, take_page,
    },
    setup::MethodSpec,
    shard::Shard,
};
use agtp_model::{Authority, EventType, Failure, Impact};
use agtp_wire::{
    body::{Document, Format},
    header,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Negotiation,
    contracts::{
        ContractEvent, contract_not_found, end_contract, end_if_active, find_contract, holdings,
    },
    rows::{CONTRACTS, ContractRow},
};

/// They are read under the lock on shared rows.
const SWEPT_AT_ONCE_MAX: usize = 1000;

#[derive(Deserialize, JsonSchema)]
struct End {
    /// For REVOKE: `contract` or `stale-contracts`.
    target: Option<String>,
    /// The contract.
    #[schemars(length(max = 256))]
    synthesis_id: Option<String>,
    /// For a sweep: `grandfather` or `invalidate`; by default as configured.
    mode: Option<Value>,
    /// Why, for the event.
    #[schemars(length(max = 1024))]
    reason: Option<String>,
    /// Who is acting, for the event.
    #[schemars(length(max = 256))]
    actor: Option<String>,
}

/// What a sweep has done with a contract.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Disposition {
    Unchanged,
    Grandfathered,
    Evicted,
}

/// DISCOVER: lists the proposals that recipes answer.
pub(crate) fn patterns_method() -> Method<Arc<Negotiation>> {
    let spec =
        MethodSpec::new("DISCOVER", &["/patterns"], "Lists the proposals that recipes answer.");
    Method::new(spec, Negotiation::patterns)
}

/// DISCOVER: lists the caller's contracts.
pub(crate) fn contracts_method() -> Method<Arc<Negotiation>> {
    let spec = MethodSpec::new("DISCOVER", &["/contracts"], "Lists the caller's contracts.");
    Method::new(MethodSpec { output_types: &["array"], ..spec }, Negotiation::contracts)
}

/// SUSPEND: releases a contract.
pub(crate) fn release_method() -> Method<Arc<Negotiation>> {
    let spec = MethodSpec::new("SUSPEND", &["/"], "Releases a contract.");
    Method::new(
        MethodSpec { impact: Impact::Irreversible, chosen_by: &["synthesis_id"], ..spec },
        Negotiation::release,
    )
}

/// REVOKE: revokes a contract, or sweeps stale ones.
pub(crate) fn revoke_method() -> Method<Arc<Negotiation>> {
    let spec = MethodSpec::new("REVOKE", &["/"], "Revokes a contract, or sweeps stale ones.");
    Method::new(
        MethodSpec { impact: Impact::Irreversible, chosen_by: &["synthesis_id", "target"], ..spec },
        Negotiation::revoke,
    )
}

impl Negotiation {
    /// What INSPECT tells of a contract. How it is built is told only to its holder and to operators.
    pub(crate) fn inspect_contract(&self, id: &str, viewer: &Viewer) -> Result<Reply, Failure> {
        let is_own = |row: &ContractRow| viewer.may_see(&row.holder) || viewer.is(row.holder.agent);
        let row = viewer
            .only_if_own(find_contract(self.shard.rows(), id)?, is_own)?
            .ok_or_else(contract_not_found)?;
        let mut shown = if viewer.may_see(&row.holder) { row.offer() } else { row.summary() };
        shown["state"] = json!(row.state(self.shard.clock().now()));
        // An operator's recipe may hold constants that are not the holder's business.
        if viewer.is_operator {
            shown["recipe"] = json!(row.synthesis.recipe);
        }
        Ok(Reply::result(shown))
    }

    async fn patterns(
        self: &Arc<Self>,
        _: NoInput,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let format = call.incoming.format;
        self.node
            .run_blocking(call.caller.is_proven, self, move |this| Ok(this.pattern_list(format)))
            .await
    }

    fn pattern_list(&self, format: Format) -> Reply {
        let setup = self.shard.setup();
        let entries = setup.recipes.all().filter_map(|loaded| {
            let recipe = &loaded.recipe;
            let mut entry = json!(loaded.pattern.as_ref()?);
            match (entry["path_exact"].is_null(), entry.as_object_mut()?) {
                (true, fields) => _ = fields.entry("path_regex").or_insert("^/".into()),
                (false, fields) => _ = fields.remove("path_regex"),
            }
            entry["method"] = loaded.pattern.as_ref()?.verb().unwrap_or("*".to_owned()).into();
            entry["recipe_name"] = json!(recipe.name);
            entry["recipe_version"] = json!(recipe.version);
            entry["description"] = json!(recipe.description);
            entry["required_scopes"] =
                json!(self.shard.directory().recipe_targets(&setup, recipe)?.scopes);
            Some(entry)
        });
        let policies = &setup.config.policies;
        let all = json!({"rcns_enabled": policies.rcns.enabled && policies.synthesis_enabled, "patterns": Vec::from_iter(entries)});
        Reply::document(&all, Document::Plain, format)
    }

    /// The caller's active contracts, or to an operator everyone's.
    async fn contracts(
        self: &Arc<Self>,
        _: NoInput,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let caller = call.caller.key.clone();
        let is_operator = Audience::of(&call) == Audience::Operator;
        let after = Cursor::of(&call).parse::<String>()?;
        let format = call.incoming.format;
        let list = move |shard: &Shard| {
            let rows = shard.rows();
            let now = shard.clock().now();
            let all: Box<dyn Iterator<Item = Result<ContractRow, StoreError>>> = match caller {
                _ if is_operator => Box::new(
                    rows.values(CONTRACTS.all().after(after.as_deref()))
                        .map(|row| row.map(|row| row.value)),
                ),
                Some(caller) => {
                    let own = holdings(rows, caller.agent, now)?
                        .into_iter()
                        .filter(move |held| held.is_proven == caller.is_proven);
                    Box::new(own.filter_map(|held| find_contract(rows, &held.id).transpose()))
                }
                None => Box::new(std::iter::empty()),
            };
            let active = all.filter(|row| row.as_ref().map_or(true, |row| row.is_active(now)));
            let (page, next) = take_page(
                active.map(|row| row.map(|row| (row.summary(), row.synthesis.id))),
                None,
            )?;
            let last = next.and(page.last()).map(|(_, id)| id.clone());
            let summaries = page.into_iter().map(|(summary, _)| summary).collect();
            Ok(Reply::document(&summaries, Document::Plain, format)
                .with_header(header::CONTINUATION_TOKEN, last))
        };
        self.node.run_blocking(call.caller.is_proven, &self.shard, list).await
    }

    async fn release(
        self: &Arc<Self>,
        input: End,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        end_on_request(EventType::ContractReleased, input, &call)
    }

    async fn revoke(self: &Arc<Self>, input: End, call: MethodCall<'_>) -> Result<Answer, Failure> {
        end_on_request(EventType::ContractRevoked, input, &call)
    }
}

/// SUSPEND with a `synthesis_id`, or REVOKE with a `target`.
fn end_on_request(
    event_type: EventType,
    input: End,
    call: &MethodCall<'_>,
) -> Result<Answer, Failure> {
    let caller = call.caller_key()?.clone();
    let is_operator = call.authority.as_ref().is_some_and(Authority::is_operator);
    call.refuse_on_behalf()?;
    let is_revoke = event_type == EventType::ContractRevoked;
    match input.target.as_deref() {
        Some("stale-contracts") if is_revoke && is_operator => {
            return sweep(input, caller, Cursor::of(call));
        }
        Some("stale-contracts") if is_revoke => {
            return Err(Failure::new(
                403,
                "operator-only",
                "only an operator may sweep; call as a proven agent that claims inspect:all",
            ));
        }
        Some("contract") | None => {}
        Some(_) => {
            return Err(Failure::new(
                400,
                "unknown-target",
                "target is neither contract nor stale-contracts; to retire an agent, leave it out",
            ));
        }
    }
    let id = input.synthesis_id.ok_or_else(|| missing("synthesis_id"))?;
    Ok(Answer::at_commit(move |tx, receipt| {
        let row = tx.get_unexpired(&CONTRACTS.key(&id))?.ok_or_else(contract_not_found)?;
        if row.holder != caller && !(is_revoke && is_operator) {
            return Err(Failure::new(
                403,
                "contract-not-yours",
                "only its holder releases a contract, and only its holder or an operator revokes one",
            ));
        }
        if row.is_published {
            let explanation =
                "this contract is published; end it with `agtp-host contract withdraw`";
            return Err(Failure::new(409, "already-published", explanation));
        } else if !row.is_active(tx.now) {
            receipt.set_acts(false);
            return Ok(Reply::result(
                json!({"synthesis_id": id, "status": row.state(tx.now), "noop": true}),
            ));
        }
        let ending = ContractEvent {
            event_type,
            authorized_by: caller.authorizer(),
            reason: input.reason,
            actor: input.actor,
        };
        let audit_id = end_contract(tx, row, ending)?;
        let status = if is_revoke { "revoked" } else { "released" };
        Ok(Reply::result(
            json!({"synthesis_id": id, "status": status, "noop": false, "event_type": event_type, "audit_id": audit_id}),
        ))
    }))
}

/// Holds each active contract against the present version of its recipe.
fn sweep(
    End { mode, actor, .. }: End,
    operator: CallerKey,
    cursor: Cursor,
) -> Result<Answer, Failure> {
    let mode = mode.map(OnChange::deserialize).transpose().map_err(|_| {
        Failure::new(400, "invalid-mode", "mode is neither grandfather nor invalidate; give one")
    })?;
    let after = cursor.parse::<String>()?;
    Ok(Answer::at_commit(move |tx, _| {
        let setup = tx.view.setup();
        let mode = mode.unwrap_or(setup.config.policies.rcns.on_policy_change);
        let ids = tx.keys(CONTRACTS.all().after(after.as_deref()), SWEPT_AT_ONCE_MAX)?;
        let mut examined = Vec::new();
        for id in &ids {
            let row = tx
                .get_unexpired(&CONTRACTS.key(id))?
                .filter(|row| row.is_active(tx.now) && !row.is_published);
            let Some(lineage) = row.and_then(|row| row.synthesis.lineage) else { continue };
            let current = setup.recipes.get(&lineage.recipe_name).map(|recipe| &recipe.version);
            let disposition = match mode {
                _ if current == Some(&lineage.recipe_version) => Disposition::Unchanged,
                OnChange::Grandfather => Disposition::Grandfathered,
                OnChange::Invalidate => Disposition::Evicted,
            };
            examined.push(json!({
                "synthesis_id": id,
                "recipe_name": lineage.recipe_name,
                "recipe_version": lineage.recipe_version,
                "current_version": current,
                "disposition": disposition,
            }));
            if disposition == Disposition::Evicted {
                let ending = ContractEvent {
                    event_type: EventType::ContractReleased,
                    authorized_by: operator.authorizer(),
                    reason: Some("policy-change-invalidation".to_owned()),
                    actor: actor.clone().or(Some(operator.agent.to_string())),
                };
                end_if_active(tx, id, ending)?;
            }
        }
        let last = ids.last().filter(|_| ids.len() == SWEPT_AT_ONCE_MAX);
        Ok(Reply::result(json!({"mode": mode, "contracts": examined}))
            .with_header(header::CONTINUATION_TOKEN, last))
    }))
}
