//! Contracts as rows: issued, listed and ended, each with an event on its holder's stream.

use std::{collections::BTreeSet, time::Duration};

use agtp_core::{
    error::StoreError,
    failures::agent_not_found,
    ids::new_id,
    request::{Authorizer, CallerKey},
    rows::Rows,
    shard::Transaction,
};
use agtp_model::{AgentId, Digest, EventType, Failure, Path, Timestamp};
use agtp_recipes::{Origin, Synthesis};
use serde_json::{Value, json};

use super::{
    Negotiation,
    rows::{CHECKED_VERBS, CONTRACTS, ContractRow, ContractState, HOLDINGS, HeldContractRow},
    synthesis::Plan,
};
use crate::sessions;

const CHECKED_AT_ONCE_MAX: usize = 256;

pub(crate) struct ContractTerms {
    pub(crate) holder: CallerKey,
    pub(crate) target: AgentId,
    pub(crate) origin: Origin,
    pub(crate) is_persistent: bool,
    pub(crate) lifetime: Duration,
    pub(crate) session_id: Option<String>,
    pub(crate) must_be_presented: bool,
    /// Present if it is for every caller.
    pub(crate) published_by: Option<Authorizer>,
}

/// What happens to a contract, why, and on whose word. It goes on its holder's lifecycle stream.
pub(crate) struct ContractEvent {
    pub(crate) event_type: EventType,
    pub(crate) authorized_by: Authorizer,
    pub(crate) reason: Option<String>,
    pub(crate) actor: Option<String>,
}

impl ContractRow {
    pub(crate) fn state(&self, now: Timestamp) -> ContractState {
        let by_time = if self.synthesis.expires_at <= now {
            ContractState::Expired
        } else {
            ContractState::Active
        };
        self.ended.unwrap_or(by_time)
    }

    pub(crate) fn is_active(&self, now: Timestamp) -> bool {
        self.state(now) == ContractState::Active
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
        offer["endpoint"] = self.synthesis.endpoint.clone();
        offer["steps"] = steps.collect();
        offer
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        offer
    }
}

pub(crate) fn find_contract(rows: &Rows, id: &str) -> Result<Option<ContractRow>, StoreError> {
    Ok(rows.get(&CONTRACTS.key(id))?.map(|row| row.value))
}

/// An agent's active contracts, the oldest first.
pub(crate) fn holdings(
    rows: &Rows,
    holder: AgentId,
    now: Timestamp,
) -> Result<Vec<HeldContractRow>, StoreError> {
    let all = rows.values(HOLDINGS.under(holder)).collect::<Result<Vec<_>, _>>()?;
    Ok(all.into_iter().filter(|row| row.until > now).map(|row| row.value).collect())
}

pub(crate) fn contract_not_found() -> Failure {
    Failure::new(
        404,
        "synthesis-not-found",
        "this host has no contract with this synthesis_id; negotiate another",
    )
}

pub(crate) fn issue_contract(
    tx: &mut Transaction<'_>,
    Plan { endpoint, recipe, lineage }: Plan,
    terms: ContractTerms,
) -> Result<ContractRow, Failure> {
    let ContractTerms {
        holder,
        target,
        origin,
        is_persistent,
        lifetime,
        session_id,
        must_be_presented,
        published_by,
    } = terms;
    tx.lock();
    tx.view.caller(holder.agent)?.ok_or_else(agent_not_found)?.may_call()?;
    session_id.as_ref().map_or(Ok(()), |id| sessions::check_open_if_known(tx, id, &holder))?;
    let most = tx.limits().contracts_per_agent.get();
    if holdings(tx.committed(), holder.agent, tx.now)?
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
    let id = format!("syn-{}", new_id());
    let expires_at = tx.now.plus(lifetime);
    let [method, path] =
        ["method", "path"].map(|field| endpoint[field].as_str().unwrap_or_default());
    let method = method.to_owned();
    let path = Path::split_agent(path).1.to_owned();
    let holding = HeldContractRow {
        id: id.clone(),
        is_proven: holder.is_proven,
        target,
        method,
        path,
        session_id: session_id.clone(),
        must_be_presented,
        is_published: published_by.is_some(),
    };
    tx.put_until(&HOLDINGS.key((holder.agent, &id)), &holding, expires_at);
    let authorized_by = published_by.unwrap_or(holder.authorizer());
    let synthesis = Synthesis {
        id,
        endpoint,
        recipe,
        lineage,
        origin,
        is_persistent,
        issued_at: tx.now,
        expires_at,
    };
    let row = ContractRow {
        synthesis,
        holder,
        target,
        session_id,
        ended: None,
        is_published: published_by.is_some(),
    };
    save(tx, &row, expires_at);
    append_event(
        tx,
        &row,
        ContractEvent {
            event_type: EventType::ContractAccepted,
            authorized_by,
            reason: None,
            actor: None,
        },
    )?;
    Ok(row)
}

/// One that is revoked is remembered as such. One that is released is forgotten.
pub(crate) fn end_contract(
    tx: &mut Transaction<'_>,
    mut row: ContractRow,
    ending: ContractEvent,
) -> Result<agtp_model::AuditId, Failure> {
    tx.delete(&HOLDINGS.key((row.holder.agent, &row.synthesis.id)));
    if ending.event_type == EventType::ContractRevoked {
        row.ended = Some(ContractState::Revoked);
        save(tx, &row, tx.now);
    } else {
        tx.delete(&CONTRACTS.key(&row.synthesis.id));
    }
    append_event(tx, &row, ending)
}

/// Ends the contracts that were made in a session. Like any expiry, that has no event.
pub(crate) fn end_with_session(
    tx: &mut Transaction<'_>,
    holder: AgentId,
    session_id: &str,
) -> Result<(), Failure> {
    for held in holdings(tx.committed(), holder, tx.now)?
        .into_iter()
        .filter(|held| held.session_id.as_deref() == Some(session_id))
    {
        tx.delete(&HOLDINGS.key((holder, &held.id)));
        if let Some(row) = find_contract(tx.committed(), &held.id)? {
            save(tx, &ContractRow { ended: Some(ContractState::Expired), ..row }, tx.now);
        }
    }
    Ok(())
}

/// Ends a contract, if it is still active.
pub(crate) fn end_if_active(
    tx: &mut Transaction<'_>,
    id: &str,
    ending: ContractEvent,
) -> Result<(), Failure> {
    match tx.get_unexpired(&CONTRACTS.key(id))?.filter(|row| row.is_active(tx.now)) {
        Some(row) => end_contract(tx, row, ending).map(drop),
        None => Ok(()),
    }
}

impl Negotiation {
    /// Revokes the contracts that use a verb which the catalog has lost. It reads them only if the
    /// catalog's verbs have changed.
    pub fn revoke_for_removed_verbs(&self) -> Result<(), Failure> {
        let setup = self.shard.setup();
        let verbs: BTreeSet<_> =
            setup.catalog.verbs().chain(setup.policy.custom.iter().map(String::as_str)).collect();
        let digest = Digest::of(json!(verbs).to_string());
        let mut after: Option<String> = None;
        while self.shard.rows().get(&CHECKED_VERBS.key(()))? != Some(digest) {
            after = self.shard.transaction(|tx| {
                let mut ids =
                    tx.keys(CONTRACTS.all().after(after.as_deref()), CHECKED_AT_ONCE_MAX)?;
                for id in &ids {
                    let Some(row) = tx.get_unexpired(&CONTRACTS.key(id))? else { continue };
                    if let Some(lost) = row.synthesis.verbs().find(|verb| !verbs.contains(verb)) {
                        let ending = ContractEvent {
                            event_type: EventType::ContractRevoked,
                            authorized_by: Authorizer::Host,
                            reason: Some(format!("{lost} was removed from the catalog")),
                            actor: None,
                        };
                        end_if_active(tx, id, ending)?;
                    }
                }
                if ids.len() < CHECKED_AT_ONCE_MAX {
                    tx.put(&CHECKED_VERBS.key(()), &digest);
                }
                Ok(ids.pop())
            })?;
        }
        Ok(())
    }
}

fn save(tx: &mut Transaction<'_>, row: &ContractRow, ends_at: Timestamp) {
    tx.put_until(
        &CONTRACTS.key(&row.synthesis.id),
        row,
        ends_at.plus(tx.limits().retention_seconds.duration()),
    );
}

fn append_event(
    tx: &mut Transaction<'_>,
    ContractRow { synthesis, holder, target, .. }: &ContractRow,
    ending: ContractEvent,
) -> Result<agtp_model::AuditId, Failure> {
    // Another host's agent has no stream here, so its events go on that of the agent that serves it.
    let subject = tx.view.agent(holder.agent)?.map_or_else(|| tx.view.known(*target), Ok)?;
    let status = subject.standing.status;
    let mut event = ending.authorized_by.event(tx, subject.id());
    event.event_type = ending.event_type;
    event.previous_status = Some(status);
    event.new_status = status;
    event.reason = ending.reason;
    event.actor = ending.actor;
    event.synthesis_id = Some(synthesis.id.clone());
    [event.method, event.path] =
        ["method", "path"].map(|field| synthesis.endpoint[field].as_str().map(String::from));
    event.recipe_lineage = synthesis.lineage.clone();
    event.negotiation_origin = Some(synthesis.origin.as_str().to_owned());
    Ok(tx.append_event(event)?)
}
