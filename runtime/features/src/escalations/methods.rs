//! ESCALATE, and the reading of escalations.

use agtp_model::{Escalation, Failure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{
    Ask,
    page::{Cursor, Limit},
};
use crate::{
    escalations::{self, Origin},
    governance::ZoneLimits,
    host::new_id,
    pipeline::{Answer, Exchange, Reply},
    rows,
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    /// The caller's task, which is paused until the decision.
    #[schemars(length(min = 1, max = 256))]
    task_id: String,
    #[serde(flatten)]
    escalation: Escalation,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct One {
    /// The escalation.
    #[schemars(length(max = 256))]
    id: String,
}

pub(super) fn raise(
    Input { task_id, escalation }: Input,
    exchange: &Exchange,
) -> Result<Answer, Failure> {
    let (escalator, run) =
        (exchange.owner()?, exchange.record.step.as_ref().map(|step| step.run_id.clone()));
    // Whoever acts for a caller could otherwise pause its tasks, and hand it an approval.
    if run.is_none() {
        super::refuse_stand_in(exchange)?;
    }
    Ok(Answer::at_seal(move |change, exchange| {
        ZoneLimits::of(change.host, change.view, exchange)?.check_escalation(
            change.host,
            change.view,
            &escalation,
        )?;
        let row = escalations::raise(
            change,
            new_id(),
            (&escalator, Origin::Request { task_id, run, is_over_http: exchange.is_over_http() }),
            escalation,
        )?;
        let receipt = json!({"escalation_id": row.id, "routed_to": row.recipient_name, "status": row.status(),
            "task_id": row.task_id, "task_paused": row.verdict() != Some(rows::Verdict::Accepted), "estimated_review_by": row.deadline});
        Ok(Reply::result(receipt).status(202))
    }))
}

/// What waits for the caller's decision, the most urgent first.
pub(super) fn list(limit: Limit, ask: &Ask<'_>, exchange: &Exchange) -> Result<Answer, Failure> {
    let (pending, cursor) = (rows::pending(ask.mailbox(exchange)?), Cursor::of(ask.request));
    Ok(Answer::at_seal(move |change, _| {
        cursor.page(change, ("escalations", &pending), limit, |change, place| {
            let row =
                escalations::find(change, &String::from_utf8_lossy(&place[pending.len() + 1..]))?;
            Ok(row.filter(|row| row.decision.is_none()).map(|row| row.to_json()))
        })
    }))
}

/// One escalation, to its recipient or to the agent that raised it.
pub(super) fn show(One { id }: One, ask: &Ask<'_>, exchange: &Exchange) -> Result<Answer, Failure> {
    let reader = ask.mailbox(exchange)?;
    Ok(Answer::at_seal(move |change, _| {
        let row = escalations::find(change, &id)?
            .filter(|row| [row.recipients_mailbox(), row.escalators_mailbox()].contains(&reader));
        row.map(|row| Reply::result(row.to_json())).ok_or_else(|| {
            Failure::new(
                404,
                "escalation-not-found",
                "the caller has no escalation with this id; check it, and who is calling",
            )
        })
    }))
}
