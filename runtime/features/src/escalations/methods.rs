//! ESCALATE, and the reading of escalations.

use std::sync::Arc;

use agtp_core::{
    failures::tenant_not_found,
    ids::new_id,
    request::{Answer, Cursor, Method, MethodCall, PageLimit, Reply, ZoneLimits},
    setup::{HOST_OR_AGENT, MethodSpec, StepRule},
};
use agtp_model::{AgentId, Escalation, Failure, Impact};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    Escalations,
    escalation::{EscalationOrigin, find, overseer_of, raise},
    rows::{PENDING, Verdict},
};
use crate::inbox;

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// The caller's task, which is paused until the decision.
    #[schemars(length(min = 1, max = 256))]
    task_id: String,
    #[serde(flatten)]
    escalation: Escalation,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "One")]
struct EscalationIdInput {
    /// The escalation.
    #[schemars(length(max = 256))]
    id: String,
}

#[derive(Deserialize, JsonSchema)]
struct SharedInput {
    /// Whose escalations; by default those of the caller's own tenant, or the operator's.
    #[schemars(length(max = 64))]
    tenant: Option<String>,
    #[serde(flatten)]
    limit: PageLimit,
}

/// ESCALATE: pauses a task until someone else has decided.
pub(crate) fn escalate_method() -> Method<Arc<Escalations>> {
    let spec =
        MethodSpec::new("ESCALATE", HOST_OR_AGENT, "Pauses a task until someone else has decided.");
    Method::new(
        MethodSpec {
            impact: Impact::Reversible,
            body_bytes_max: inbox::NOTICE_BYTES_MAX,
            ignores_pause: true,
            step: StepRule::WaitsForApproval,
            ..spec
        },
        Escalations::escalate,
    )
}

/// QUERY: lists the escalations that wait for the caller.
pub(crate) fn pending_method() -> Method<Arc<Escalations>> {
    let spec = MethodSpec::new(
        "QUERY",
        &["/escalations"],
        "Lists the escalations that wait for the caller.",
    );
    Method::new(MethodSpec { ignores_pause: true, ..spec }, Escalations::list)
}

/// QUERY: lists the escalations that any of the caller's fellow administrators may decide.
pub(crate) fn shared_pending_method() -> Method<Arc<Escalations>> {
    let spec = MethodSpec::new(
        "QUERY",
        &["/hosting/escalations"],
        "Lists the escalations that wait for an administrator's tenant, or for the operator.",
    );
    Method::new(MethodSpec { ignores_pause: true, ..spec }, Escalations::list_shared)
}

/// QUERY: returns an escalation, and any decision.
pub(crate) fn escalation_method() -> Method<Arc<Escalations>> {
    let spec = MethodSpec::new(
        "QUERY",
        &["/escalations/{id}"],
        "Returns an escalation, and any decision.",
    );
    Method::new(MethodSpec { ignores_pause: true, ..spec }, Escalations::show)
}

impl Escalations {
    async fn escalate(
        self: &Arc<Self>,
        Input { task_id, mut escalation }: Input,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let escalator = call.caller_key()?.clone();
        let of_recipe = call
            .incoming
            .source
            .step()
            .filter(|step| step.maker == agtp_core::request::StepMaker::Recipe);
        let run = of_recipe.map(|step| step.note.run_id.clone());
        // Whoever acts for a caller could otherwise pause its tasks, and hand it an approval.
        if run.is_none() {
            call.refuse_on_behalf()?;
        }
        // The recipe's author is asked, and never the tenant of the caller that it holds up.
        let author = of_recipe.filter(|step| step.contract.is_none()).map(|step| step.agent);
        let is_a_step = run.is_some();
        let origin = EscalationOrigin::Request { task_id, run, is_over_http: call.is_over_http() };
        let zones = ZoneLimits::of(&self.shard.view(), &call)?;
        if let Some(named) = &escalation.recipient {
            // A peer is told only of the caller, and a tenant's recipe reaches only what its tenant may.
            let is_alone = escalator.is_proven && escalator.via.is_empty();
            for sender in [escalator.agent].into_iter().chain(call.incoming.source.directed_by()) {
                self.shard.view().peer_recipient(named, sender, is_alone)?;
            }
        }
        let zone = call.inherited.zone.clone();
        Ok(Answer::at_commit(move |tx, _| {
            zones.check_escalation(&tx.view, &escalation)?;
            if is_a_step && escalation.recipient.is_none() {
                let overseer = overseer_of(&tx.view, author)?;
                let differs = overseer != overseer_of(&tx.view, Some(escalator.agent))?;
                escalation.recipient = differs.then_some(overseer);
            }
            let row = raise(tx, new_id(), &escalator, origin, escalation, zone)?;
            let mut result = json!({
                "escalation_id": row.id,
                "routed_to": row.recipient_name,
                "status": row.status(),
                "task_id": row.task_id,
                "task_paused": row.verdict() != Some(Verdict::Accepted),
                "estimated_review_by": row.deadline,
            });
            row.add_decision_to(&mut result);
            Ok(Reply::result(result).status(202))
        }))
    }

    /// What waits for the caller's decision, the most urgent first.
    async fn list(
        self: &Arc<Self>,
        limit: PageLimit,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        Ok(pending_in(call.mailbox()?, limit, &call))
    }

    async fn list_shared(
        self: &Arc<Self>,
        SharedInput { tenant, limit }: SharedInput,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let power = call.require_admin()?;
        let shared = match tenant {
            None => call.administrator.as_ref().and_then(|admin| admin.shared_mailbox()),
            Some(name) => {
                let id = self
                    .shard
                    .view()
                    .labelled(&name)?
                    .filter(|agent| agent.is_a_tenant())
                    .map(|agent| agent.id());
                Some(
                    id.filter(|id| power.covers(Some(*id)))
                        .ok_or_else(|| tenant_not_found(&name))?,
                )
            }
        };
        Ok(match shared {
            Some(mailbox) => pending_in(mailbox, limit, &call),
            None => Reply::result(json!({"escalations": []})).into(),
        })
    }

    /// One escalation, to its recipient or to the agent that raised it.
    async fn show(
        self: &Arc<Self>,
        EscalationIdInput { id }: EscalationIdInput,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let own = call.mailboxes()?;
        Ok(Answer::at_commit(move |tx, _| {
            let row = find(tx, &id)?.filter(|row| {
                own.contains(&row.recipients_mailbox())
                    || own.first() == Some(&row.escalators_mailbox())
            });
            row.map(|row| Reply::result(row.to_json())).ok_or_else(|| {
                Failure::new(
                    404,
                    "escalation-not-found",
                    "the caller has no escalation with this id; check it, and who is calling",
                )
            })
        }))
    }
}

fn pending_in(mailbox: AgentId, limit: PageLimit, call: &MethodCall<'_>) -> Answer {
    let cursor = Cursor::of(call);
    Answer::at_commit(move |tx, _| {
        cursor.page(tx, "escalations", PENDING.under(mailbox), limit, |tx, (_, _, id)| {
            Ok(find(tx, &id)?.filter(|row| row.decision.is_none()).map(|row| row.to_json()))
        })
    })
}
