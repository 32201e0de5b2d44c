//! Contracts as rows: issued, listed and ended, each with an event on its holder's stream.

use std::{sync::Arc, time::Duration};

use agtp_model::{AgentId, Digest, EventType, Failure, Path, Timestamp};
use agtp_recipes::{Origin, Synthesis};
use agtp_wire::signed::Event;
use serde_json::{Value, json};

use super::synthesis::Plan;
use crate::{
    change::Change,
    error::internal,
    host::{Host, new_id},
    rows::{self, ContractRow, Expiring, Holding, Owner},
    sessions,
    setup::HOST,
};

const CHECKED_AT_ONCE_MAX: usize = 256;

pub(super) struct Terms {
    pub(super) holder: Owner,
    pub(super) target: AgentId,
    pub(super) origin: Origin,
    pub(super) is_persistent: bool,
    pub(super) lifetime: Duration,
    pub(super) session_id: Option<String>,
    pub(super) must_be_presented: bool,
}

/// Why, and on whose word, a contract ends.
pub(crate) struct Ending {
    pub(crate) event_type: EventType,
    pub(crate) authorized_by: String,
    pub(crate) reason: Option<String>,
    pub(crate) actor: Option<String>,
}

impl ContractRow {
    pub(crate) fn state(&self, now: Timestamp) -> &str {
        self.ended.as_deref().unwrap_or(if self.synthesis.expires_at <= now {
            "expired"
        } else {
            "active"
        })
    }

    /// What anyone may know of it.
    pub(crate) fn summary(&self) -> Value {
        let mut summary = self.synthesis.summary();
        summary["originating_agent_id"] = json!(self.holder.agent);
        summary
    }

    /// What its holder is given: the endpoint too, and what it will call.
    pub(crate) fn offer(&self) -> Value {
        let steps = self
            .synthesis
            .recipe
            .steps
            .iter()
            .map(|step| json!({"method": step.call.method, "path": step.call.path}));
        let mut offer = self.summary();
        (offer["endpoint"], offer["steps"]) = (self.synthesis.endpoint.clone(), steps.collect());
        offer
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        offer
    }
}

pub(crate) fn find(host: &Host, id: &str) -> Result<Option<ContractRow>, Failure> {
    let row: Option<Expiring<ContractRow>> =
        rows::get(&host.store, &rows::contract(id)).map_err(internal)?;
    Ok(row.map(|row| row.value))
}

/// An agent's active contracts, the oldest first.
pub(crate) fn holdings(host: &Host, holder: AgentId) -> Result<Vec<Holding>, Failure> {
    let rows = host
        .store
        .scan(&rows::contracts_of(holder), None)
        .map(|pair| rows::decode::<Expiring<Holding>>(&pair?.1));
    let (rows, now) = (rows.collect::<Result<Vec<_>, _>>().map_err(internal)?, host.clock.now());
    Ok(rows.into_iter().filter(|row| row.until > now).map(|row| row.value).collect())
}

pub(crate) fn not_found() -> Failure {
    Failure::new(
        404,
        "synthesis-not-found",
        "this host has no contract with this synthesis_id; negotiate another",
    )
}

pub(super) fn issue(
    change: &mut Change<'_>,
    Plan { endpoint, recipe, lineage }: Plan,
    terms: Terms,
) -> Result<ContractRow, Failure> {
    let Terms { holder, target, origin, is_persistent, lifetime, session_id, must_be_presented } =
        terms;
    change.lock();
    change.view.known(holder.agent)?.may_call()?;
    if let Some(session) =
        session_id.as_ref().map(|id| sessions::find(change, id)).transpose()?.flatten()
    {
        session.check_open(change, &holder, true)?;
    }
    let most = change.host.limits.contracts_per_agent.get();
    if holdings(change.host, holder.agent)?
        .iter()
        .filter(|held| held.is_proven == holder.is_proven)
        .count()
        >= most
    {
        let explanation = format!(
            "this agent holds {most} contracts; release one by SUSPEND with its synthesis_id"
        );
        return Err(Failure::new(429, "too-many-contracts", explanation).retry_after(60));
    }
    let (id, expires_at) = (format!("syn-{}", new_id()), change.now.plus(lifetime));
    let [method, path] =
        ["method", "path"].map(|field| endpoint[field].as_str().unwrap_or_default());
    let (method, path) = (method.to_owned(), Path::split_agent(path).1.to_owned());
    let holding = Holding {
        id: id.clone(),
        is_proven: holder.is_proven,
        target,
        method,
        path,
        session_id: session_id.clone(),
        must_be_presented,
    };
    change.put_until(&rows::holding(holder.agent, &id), holding, expires_at);
    let authorized_by = holder.label();
    let synthesis = Synthesis {
        id,
        endpoint,
        recipe,
        lineage,
        origin,
        is_persistent,
        issued_at: change.now,
        expires_at,
    };
    let row = ContractRow { synthesis, holder, target, session_id, ended: None };
    save(change, &row, expires_at);
    note(
        change,
        &row,
        Ending {
            event_type: EventType::ContractAccepted,
            authorized_by,
            reason: None,
            actor: None,
        },
    )?;
    Ok(row)
}

/// One that is revoked is remembered as such. One that is released is forgotten.
pub(crate) fn end(
    change: &mut Change<'_>,
    mut row: ContractRow,
    ending: Ending,
) -> Result<agtp_model::AuditId, Failure> {
    change.delete(&rows::holding(row.holder.agent, &row.synthesis.id));
    if ending.event_type == EventType::ContractRevoked {
        row.ended = Some("revoked".to_owned());
        save(change, &row, change.now);
    } else {
        change.delete(&rows::contract(&row.synthesis.id));
    }
    note(change, &row, ending)
}

/// Like any expiry, it has no event.
pub(crate) fn end_with_session(
    change: &mut Change<'_>,
    holder: AgentId,
    session_id: &str,
) -> Result<(), Failure> {
    for held in holdings(change.host, holder)?
        .into_iter()
        .filter(|held| held.session_id.as_deref() == Some(session_id))
    {
        change.delete(&rows::holding(holder, &held.id));
        if let Some(row) = find(change.host, &held.id)? {
            save(change, &ContractRow { ended: Some("expired".to_owned()), ..row }, change.now);
        }
    }
    Ok(())
}

/// Revokes the contracts that use a verb which the catalog has lost. It reads them only if the
/// catalog's verbs have changed.
pub(crate) fn drop_unspoken(host: &Arc<Host>) -> Result<(), Failure> {
    let setup = host.setup();
    let verbs: std::collections::BTreeSet<_> =
        setup.catalog.verbs().chain(setup.policy.custom.iter().map(String::as_str)).collect();
    let (digest, mut after) = (Digest::of(json!(verbs).to_string()), None);
    while rows::get(&host.store, rows::CONTRACT_VERBS).map_err(internal)? != Some(digest) {
        after = host.change(|change| {
            let mut keys = change.keys(rows::CONTRACTS, after.as_deref(), CHECKED_AT_ONCE_MAX)?;
            for key in &keys {
                let Some(row) = change
                    .get_unexpired::<ContractRow>(key)?
                    .filter(|row| row.state(change.now) == "active")
                else {
                    continue;
                };
                let lost =
                    row.synthesis.verbs().find(|verb| !verbs.contains(verb)).map(String::from);
                if let Some(lost) = lost {
                    let reason = Some(format!("{lost} was removed from the catalog"));
                    end(
                        change,
                        row,
                        Ending {
                            event_type: EventType::ContractRevoked,
                            authorized_by: HOST.to_owned(),
                            reason,
                            actor: None,
                        },
                    )?;
                }
            }
            if keys.len() < CHECKED_AT_ONCE_MAX {
                change.put(rows::CONTRACT_VERBS, &digest);
            }
            Ok(keys.pop())
        })?;
    }
    Ok(())
}

fn save(change: &mut Change<'_>, row: &ContractRow, ends_at: Timestamp) {
    change.put_until(
        &rows::contract(&row.synthesis.id),
        row,
        ends_at.plus(change.host.limits.retention_seconds.duration()),
    );
}

fn note(
    change: &mut Change<'_>,
    ContractRow { synthesis, holder, .. }: &ContractRow,
    ending: Ending,
) -> Result<agtp_model::AuditId, Failure> {
    let status = change.view.known(holder.agent)?.standing.status;
    let mut event =
        Event::first(holder.agent, &change.host.server_id, ending.authorized_by, change.now);
    (event.event_type, event.previous_status, event.new_status) =
        (ending.event_type, Some(status), status);
    (event.reason, event.actor, event.synthesis_id) =
        (ending.reason, ending.actor, Some(synthesis.id.clone()));
    [event.method, event.path] =
        ["method", "path"].map(|field| synthesis.endpoint[field].as_str().map(String::from));
    (event.recipe_lineage, event.negotiation_origin) =
        (synthesis.lineage.clone(), Some(synthesis.origin.as_str().to_owned()));
    change.append_event(event)
}
