//! PROPOSE, and the polling of one that was deferred.

use std::sync::Arc;

use agtp_model::{Failure, Period};
use agtp_wire::{
    body::{Document, Format},
    header,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Ask, refuse_stand_in};
use crate::{
    host::{Host, new_id},
    negotiation,
    pipeline::{Answer, Exchange, Reply, unnamed},
    rows::{self, Owner, ProposalRow},
};

/// Only the schema is used. The definition's own checks come with their own status codes.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it is here for the schema")]
pub(super) struct Input {
    /// The definition: method, path, description, semantic, input_schema and output_schema.
    endpoint: Option<Value>,
    /// The same, by its name in the base draft.
    proposal: Option<Value>,
    /// Whether the contract is to outlast the request's session.
    persistent: Option<bool>,
    /// How long it is to last.
    requested_duration: Option<Period>,
    /// Scopes to check now, beside those that its steps need.
    scope_requested: Option<Value>,
    /// In place of a definition, with `signature` and `intent`.
    proposed_method: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Poll {
    /// The `proposal_id` of a 261.
    #[schemars(length(max = 256))]
    id: String,
}

pub(super) async fn reply(
    host: &Arc<Host>,
    parameters: Map<String, Value>,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Answer, Failure> {
    let negotiation = ask
        .request
        .headers
        .get(header::NEGOTIATION_ID)
        .map_or(Ok(uuid::Uuid::now_v7()), str::parse);
    let negotiation = negotiation.map_err(|_| {
        Failure::new(
            400,
            "invalid-negotiation-id",
            "Negotiation-ID is not a UUID; send the one that this host gave, or none",
        )
    })?;
    exchange.warn(header::NEGOTIATION_ID, Some(negotiation.to_string()));
    let (setup, caller, format) =
        (host.setup(), ask.caller.as_ref().ok_or_else(unnamed)?, exchange.format);
    if !setup.config.policies.synthesis_enabled {
        return Err(Failure::new(
            463,
            "synthesis-disabled",
            "this host negotiates no endpoints; use one that DISCOVER /methods lists",
        ));
    } else if ask.agent.as_ref().is_some_and(|agent| agent.visit.is_some()) {
        return Err(Failure::new(
            463,
            "policy-refused",
            "only this host's own agents hold contracts here; use a declared endpoint",
        ));
    }
    refuse_stand_in(exchange)?;
    let row = ProposalRow {
        id: new_id(),
        holder: exchange.owner()?,
        proof: caller.proof(),
        grant: caller.grant().clone(),
        scope: caller.scope().clone(),
        addressed: ask.target.as_ref().map(|agent| agent.profile.name.to_string()),
        session_id: exchange.record.session_id.clone(),
        parameters,
    };
    if setup.config.synthesis.async_evaluation_enabled && !row.sketch()?.is_incomplete() {
        let sketch = row.sketch()?;
        host.work_slowly(exchange.is_proven, move |_| sketch.check(&setup.catalog).map(drop))
            .await?;
        let pending = in_progress(&row.id, format);
        return Ok(Answer::at_seal(move |change, _| {
            negotiation::defer(change, row).map(|()| pending)
        }));
    }
    let approved =
        host.work_slowly(exchange.is_proven, move |host| negotiation::evaluate(host, &row)).await?;
    Ok(Answer::at_seal(move |change, _| {
        Ok(Reply::document(&approved.grant(change)?, Document::Plain, format).status(263))
    }))
}

pub(super) fn poll(Poll { id }: Poll, exchange: &Exchange) -> Result<Answer, Failure> {
    let (caller, format) = (exchange.owner()?, exchange.format);
    Ok(Answer::at_seal(move |change, _| {
        if change.get::<ProposalRow>(&rows::proposing(&id))?.is_some_and(|row| row.holder == caller)
        {
            return Ok(in_progress(&id, format));
        }
        let answered = change
            .get_unexpired::<(Owner, Result<Value, Failure>)>(&rows::proposal(&id))?
            .filter(|(holder, _)| *holder == caller);
        let (_, answer) = answered.ok_or_else(|| {
            Failure::new(
                404,
                "proposal-not-found",
                "the caller has no proposal with this id; check it",
            )
        })?;
        Ok(Reply::document(&answer?, Document::Plain, format).status(263))
    }))
}

fn in_progress(id: &str, format: Format) -> Reply {
    let body = json!({"status": 261, "proposal_id": id, "estimated_duration_seconds": 1, "polling_path": format!("/proposals/{id}")});
    Reply::document(&body, Document::Plain, format).status(261)
}
