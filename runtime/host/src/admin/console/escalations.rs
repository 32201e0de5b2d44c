//! The escalations that wait, and the decisions that are made here.

use agtp_core::{failures::internal, files::OPERATOR, request::InternalCall};
use agtp_features::escalations::{self, EscalationRow};
use agtp_model::{Failure, Proof};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admin, Query, Viewer, agents::name_of, exact_json};

const ESCALATIONS_PER_PAGE: usize = 50;
const PAGE_BYTES_MAX: usize = 2 * 1024 * 1024;

/// A page of them, or the one that `id` names.
pub(super) fn waiting(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let rows = admin.shard.rows();
    let mailbox = query.viewer.only_escalations_of().or(query.tenant());
    if let Some(id) = query.text("id") {
        let found = escalations::one_pending(rows, mailbox, id)?;
        let shown = found.map(|row| show(admin, query, &row)).transpose()?;
        return Ok(json!({"escalations": Vec::from_iter(shown)}));
    }
    let mut shown = Vec::<Value>::new();
    let mut bytes = 0;
    for row in escalations::all_pending(rows, mailbox, query.text("after"))? {
        if shown.len() == ESCALATIONS_PER_PAGE || bytes > PAGE_BYTES_MAX {
            let next = shown.last().map(|last| &last["escalation_id"]);
            return Ok(json!({"escalations": shown, "next": next}));
        }
        let escalation = show(admin, query, &row?)?;
        bytes += escalation["context"].as_str().map_or(0, str::len);
        shown.push(escalation);
    }
    Ok(json!({"escalations": shown}))
}

fn show(admin: &Admin, query: &Query, row: &EscalationRow) -> Result<Value, Failure> {
    let mut shown = row.to_json();
    shown["context"] = exact_json(&shown["context"]);
    shown["escalator"] = name_of(admin, row.escalator.agent)?.or(row.foreign_name.clone()).into();
    shown["is_decided_over_http"] = row.recipient_principal.is_some().into();
    if row.is_at_a_peer() {
        shown["is_at_a_peer"] = true.into();
        return Ok(shown);
    }
    shown["may_decide"] = may_decide(admin, &query.viewer, row)?.into();
    shown["flags"] = json!(flags_to_decide(admin, query, row)?);
    Ok(shown)
}

/// Whether to offer the buttons. CONFIRM has the last word.
fn may_decide(admin: &Admin, viewer: &Viewer, row: &EscalationRow) -> Result<bool, Failure> {
    let Some(agent) = viewer.agent.as_ref().filter(|_| viewer.may_decide) else { return Ok(false) };
    let recipient = admin.shard.view().known(row.recipient)?;
    let is_shared = recipient.is_a_tenant() || recipient.profile.name.as_str() == OPERATOR;
    Ok(row.recipient_principal.is_none()
        && (agent.id() == row.recipient || (agent.is_admin && is_shared)))
}

#[derive(Deserialize)]
pub(super) struct Decision {
    escalation_id: String,
    approve: bool,
    reason: Option<String>,
}

/// It is a CONFIRM like any other, by the viewer's agent and with the person as its principal.
pub(super) async fn decide(
    admin: &Admin,
    viewer: Viewer,
    decision: Decision,
) -> Result<Value, Failure> {
    let agent = viewer.agent.filter(|_| viewer.may_decide).ok_or_else(|| {
        let explanation =
            "this link only shows; sign in, or make one with `agtp-host console --decide`";
        Failure::new(403, "read-only", explanation)
    })?;
    let Decision { escalation_id, approve, reason } = decision;
    let row =
        escalations::one_pending(admin.shard.rows(), None, &escalation_id)?.ok_or_else(|| {
            Failure::new(409, "already-resolved", "it is no longer waiting; reload the page")
        })?;
    if viewer.person.is_some() && viewer.person == row.escalator.principal {
        return Err(Failure::new(
            403,
            "self-approval",
            "it was raised for you; have somebody else decide it",
        ));
    }
    let mut call = InternalCall::itself(agent.id());
    call.proof = Proof::Console;
    call.inherited.principal = viewer.person;
    let mut input = json!({"target_id": escalation_id, "status": if approve { "accepted" } else { "rejected" }});
    reason
        .filter(|reason| !reason.trim().is_empty())
        .into_iter()
        .for_each(|it| input["reason"] = it.into());
    let attestation =
        admin.pipeline.dispatcher().call(call, "CONFIRM", "/", &input, None).await.result?;
    admin.shard.durable().await?;
    Ok(attestation)
}

/// What makes `agtp-host escalation` act as the recipient on the host's machine. Without any, it takes
/// the recipient's profile.
fn flags_to_decide(
    admin: &Admin,
    query: &Query,
    row: &EscalationRow,
) -> Result<Vec<String>, Failure> {
    let deployment = admin.node.deployment();
    let recipient = admin.shard.view().known(row.recipient)?;
    let name = &recipient.profile.name;
    if query.viewer.agent.is_some() || !deployment.agent_file(name, "key").exists() {
        return Ok(Vec::new());
    }
    let folder = std::path::absolute(deployment.root()).map_err(internal)?;
    Ok(vec!["--dir".to_owned(), folder.display().to_string(), "--as".to_owned(), name.to_string()])
}
