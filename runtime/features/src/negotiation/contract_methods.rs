//! The inventories of patterns and contracts, and the ways in which a contract is ended.

use agtp_model::{Authority, EventType, Failure};
use agtp_wire::{
    body::{Document, Format},
    header,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Ask, missing,
    page::{self, Cursor},
    refuse_stand_in,
};
use crate::{
    change::Change,
    error::internal,
    host::Host,
    negotiation::{
        OnChange,
        contracts::{self, Ending},
    },
    pipeline::{Answer, Exchange, Reply},
    rows::{self, ContractRow, Expiring, Owner},
    runs::Prepared,
};

/// They are read under the lock on shared rows.
const SWEPT_AT_ONCE_MAX: usize = 1000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct End {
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

pub(super) fn patterns(host: &Host, format: Format) -> Reply {
    let setup = host.setup();
    let entries = setup.recipes.all().filter_map(|shelved| {
        let (recipe, mut entry) = (&shelved.recipe, json!(shelved.pattern.as_ref()?));
        match (entry["path_exact"].is_null(), entry.as_object_mut()?) {
            (true, fields) => _ = fields.entry("path_regex").or_insert("^/".into()),
            (false, fields) => _ = fields.remove("path_regex"),
        }
        entry["method"] = shelved.pattern.as_ref()?.verb().unwrap_or("*".to_owned()).into();
        (entry["recipe_name"], entry["recipe_version"], entry["description"]) =
            (json!(recipe.name), json!(recipe.version), json!(recipe.description));
        entry["required_scopes"] = json!(Prepared::on(host, &setup, recipe).ok()?.scopes);
        Some(entry)
    });
    let policies = &setup.config.policies;
    let all = json!({"rcns_enabled": policies.rcns.enabled && policies.synthesis_enabled, "patterns": Vec::from_iter(entries)});
    Reply::document(&all, Document::Plain, format)
}

/// The caller's active contracts, or to an operator everyone's.
pub(super) fn list(
    host: &Host,
    (caller, is_operator): (Option<Owner>, bool),
    cursor: &Cursor,
    format: Format,
) -> Result<Reply, Failure> {
    let (now, after) = (host.clock.now(), cursor.parse::<String>()?.map(|id| rows::contract(&id)));
    let all: Box<dyn Iterator<Item = Result<ContractRow, Failure>>> = match caller {
        _ if is_operator => {
            let rows = host.store.scan(rows::CONTRACTS, after.as_deref());
            Box::new(rows.map(|pair| {
                pair.and_then(|(_, row)| rows::decode::<Expiring<_>>(&row))
                    .map(|row| row.value)
                    .map_err(internal)
            }))
        }
        Some(caller) => {
            let own = contracts::holdings(host, caller.agent)?
                .into_iter()
                .filter(move |held| held.is_proven == caller.is_proven);
            Box::new(own.filter_map(|held| contracts::find(host, &held.id).transpose()))
        }
        None => Box::new(std::iter::empty()),
    };
    let active = all.filter(|row| row.as_ref().map_or(true, |row| row.state(now) == "active"));
    let (page, next) = page::take(active.map(|row| row.map(|row| row.summary())), None)?;
    let last =
        next.and(page.last()).and_then(|last| last["synthesis_id"].as_str().map(String::from));
    Ok(Reply::document(&page.into(), Document::Plain, format)
        .with(header::CONTINUATION_TOKEN, last))
}

/// SUSPEND with a `synthesis_id`, or REVOKE with a `target`.
pub(super) fn end(
    event_type: EventType,
    input: End,
    ask: &Ask<'_>,
    exchange: &Exchange,
) -> Result<Answer, Failure> {
    let (caller, is_operator) =
        (exchange.owner()?, ask.caller.as_ref().is_some_and(Authority::is_operator));
    refuse_stand_in(exchange)?;
    let is_revoke = event_type == EventType::ContractRevoked;
    match input.target.as_deref() {
        Some("stale-contracts") if is_revoke && is_operator => {
            return sweep(input, caller, Cursor::of(ask.request));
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
    Ok(Answer::at_seal(move |change, exchange| {
        let row = change
            .get_unexpired::<ContractRow>(&rows::contract(&id))?
            .ok_or_else(contracts::not_found)?;
        if row.holder != caller && !(is_revoke && is_operator) {
            return Err(Failure::new(
                403,
                "contract-not-yours",
                "only its holder releases a contract, and only its holder or an operator revokes one",
            ));
        }
        let state = row.state(change.now).to_owned();
        if state != "active" {
            exchange.acts = false;
            return Ok(Reply::result(json!({"synthesis_id": id, "status": state, "noop": true})));
        }
        let audit_id = contracts::end(
            change,
            row,
            Ending {
                event_type,
                authorized_by: caller.label(),
                reason: input.reason,
                actor: input.actor,
            },
        )?;
        let status = if is_revoke { "revoked" } else { "released" };
        Ok(Reply::result(
            json!({"synthesis_id": id, "status": status, "noop": false, "event_type": event_type, "audit_id": audit_id}),
        ))
    }))
}

fn sweep(End { mode, actor, .. }: End, operator: Owner, cursor: Cursor) -> Result<Answer, Failure> {
    let mode = mode.map(OnChange::deserialize).transpose().map_err(|_| {
        Failure::new(400, "invalid-mode", "mode is neither grandfather nor invalidate; give one")
    })?;
    let after = cursor.parse::<String>()?.map(|id| rows::contract(&id));
    Ok(Answer::at_seal(move |change: &mut Change<'_>, _| {
        let setup = change.host.setup();
        let (mode, keys) = (
            mode.unwrap_or(setup.config.policies.rcns.on_policy_change),
            change.keys(rows::CONTRACTS, after.as_deref(), SWEPT_AT_ONCE_MAX)?,
        );
        let mut examined = Vec::new();
        for key in &keys {
            let row = change
                .get_unexpired::<ContractRow>(key)?
                .filter(|row| row.state(change.now) == "active");
            let Some((lineage, row)) =
                row.and_then(|row| Some((row.synthesis.lineage.clone()?, row)))
            else {
                continue;
            };
            let current = setup.recipes.get(&lineage.recipe_name).map(|recipe| &recipe.version);
            let disposition = match mode {
                _ if current == Some(&lineage.recipe_version) => "unchanged",
                OnChange::Grandfather => "grandfathered",
                OnChange::Invalidate => "evicted",
            };
            examined.push(json!({"synthesis_id": row.synthesis.id, "recipe_name": lineage.recipe_name, "recipe_version": lineage.recipe_version,
                "current_version": current, "disposition": disposition}));
            if disposition == "evicted" {
                let (reason, actor) = (
                    Some("policy-change-invalidation".to_owned()),
                    actor.clone().or(Some(operator.agent.to_string())),
                );
                contracts::end(
                    change,
                    row,
                    Ending {
                        event_type: EventType::ContractReleased,
                        authorized_by: operator.label(),
                        reason,
                        actor,
                    },
                )?;
            }
        }
        let last = keys
            .last()
            .filter(|_| keys.len() == SWEPT_AT_ONCE_MAX)
            .map(|key| String::from_utf8_lossy(&key[rows::CONTRACTS.len()..]));
        Ok(Reply::result(json!({"mode": mode, "contracts": examined}))
            .with(header::CONTINUATION_TOKEN, last))
    }))
}
