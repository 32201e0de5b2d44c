//! PROPOSE, and the polling of one that was deferred.

use std::sync::Arc;

use agtp_core::{
    ids::new_id,
    request::{Answer, Method, MethodCall, Reply},
    setup::{HOST_OR_AGENT, InputRule, MethodSpec},
};
use agtp_model::{Failure, Impact, Period};
use agtp_wire::{
    body::{Document, Format},
    header,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Negotiation,
    rows::{ANSWERS, PENDING_PROPOSALS, ProposalRow},
};

/// Only the schema is used. The definition's own checks come with their own status codes.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it is here for the schema")]
struct Input {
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
struct Poll {
    /// The `proposal_id` of a 261.
    #[schemars(length(max = 256))]
    id: String,
}

/// PROPOSE: asks for a contract for an endpoint that is not declared.
pub(crate) fn propose_method() -> Method<Arc<Negotiation>> {
    let spec = MethodSpec::new(
        "PROPOSE",
        HOST_OR_AGENT,
        "Asks for a contract for an endpoint that is not declared.",
    );
    Method::new(
        MethodSpec { impact: Impact::Reversible, input: InputRule::Unchecked, ..spec },
        Negotiation::propose,
    )
    .with_schema_of::<Input>()
}

/// QUERY: returns the answer to a deferred proposal.
pub(crate) fn proposal_method() -> Method<Arc<Negotiation>> {
    let spec = MethodSpec::new(
        "QUERY",
        &["/proposals/{id}"],
        "Returns the answer to a deferred proposal.",
    );
    Method::new(spec, Negotiation::poll)
}

impl Negotiation {
    async fn propose(
        self: &Arc<Self>,
        parameters: Map<String, Value>,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let negotiation = call
            .incoming
            .header(header::NEGOTIATION_ID)
            .map_or(Ok(uuid::Uuid::now_v7()), str::parse);
        let negotiation = negotiation.map_err(|_| {
            Failure::new(
                400,
                "invalid-negotiation-id",
                "Negotiation-ID is not a UUID; send the one that this host gave, or none",
            )
        })?;
        call.receipt.set_header(header::NEGOTIATION_ID, Some(negotiation.to_string()));
        let setup = Arc::clone(&call.setup);
        let caller = call.named()?;
        let format = call.incoming.format;
        if !setup.config.policies.synthesis_enabled {
            return Err(Failure::new(
                463,
                "synthesis-disabled",
                "this host negotiates no endpoints; use one that DISCOVER /methods lists",
            ));
        }
        call.refuse_on_behalf()?;
        let row = ProposalRow {
            id: new_id(),
            holder: call.caller_key()?.clone(),
            proof: caller.proof(),
            grant: caller.grant().clone(),
            scope: caller.scope().clone(),
            addressed: call.target.as_ref().map(|agent| agent.profile.name.to_string()),
            session_id: call.ids.session_id.clone(),
            parameters,
        };
        if setup.config.synthesis.async_evaluation_enabled && !row.sketch()?.is_incomplete() {
            let sketch = row.sketch()?;
            self.node
                .run_blocking(call.caller.is_proven, self, move |_| {
                    sketch.check(&setup.catalog).map(drop)
                })
                .await?;
            let this = Arc::clone(self);
            let pending = in_progress(&row.id, format);
            return Ok(Answer::at_commit(move |tx, _| this.defer(tx, row).map(|()| pending)));
        }
        let approved = self
            .node
            .run_blocking(call.caller.is_proven, self, move |this| this.evaluate(&row))
            .await?;
        Ok(Answer::at_commit(move |tx, _| {
            Ok(Reply::document(&approved.grant(tx)?, Document::Plain, format).status(263))
        }))
    }

    async fn poll(
        self: &Arc<Self>,
        Poll { id }: Poll,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let caller = call.caller_key()?.clone();
        let format = call.incoming.format;
        Ok(Answer::at_commit(move |tx, _| {
            if tx.get(&PENDING_PROPOSALS.key(&id))?.is_some_and(|row| row.holder == caller) {
                return Ok(in_progress(&id, format));
            }
            let answered =
                tx.get_unexpired(&ANSWERS.key(&id))?.filter(|(holder, _)| *holder == caller);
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
}

fn in_progress(id: &str, format: Format) -> Reply {
    let body = json!({"status": 261, "proposal_id": id, "estimated_duration_seconds": 1, "polling_path": format!("/proposals/{id}")});
    Reply::document(&body, Document::Plain, format).status(261)
}
