//! The escalations that wait, each with how to decide it.

use agtp_core::failures::internal;
use agtp_features::escalations::{self, EscalationRow};
use agtp_model::Failure;
use serde_json::{Value, json};

use super::{Admin, Query, agents::name_of, exact_json};

const ESCALATIONS_PER_PAGE: usize = 50;
const PAGE_BYTES_MAX: usize = 2 * 1024 * 1024;

/// A page of them, or the one that `id` names.
pub(super) fn waiting(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let rows = admin.shard.rows();
    if let Some(id) = query.text("id") {
        let found = escalations::one_pending(rows, query.tenant(), id)?;
        let shown = found.map(|row| show(admin, query, &row)).transpose()?;
        return Ok(json!({"escalations": Vec::from_iter(shown)}));
    }
    let mut shown = Vec::<Value>::new();
    let mut bytes = 0;
    for row in escalations::all_pending(rows, query.tenant(), query.text("after"))? {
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
    shown["escalator"] = name_of(admin, row.escalator.agent)?.into();
    shown["is_decided_over_http"] = row.recipient_principal.is_some().into();
    shown["flags"] = json!(flags_to_decide(admin, query, row)?);
    Ok(shown)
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
    // An operator decides what waits for a tenant's administrators.
    let name = match recipient.is_a_tenant() {
        true => "operator".parse().map_err(internal)?,
        false => recipient.profile.name.clone(),
    };
    if query.viewer.is_some() || !deployment.agent_file(&name, "key").exists() {
        return Ok(Vec::new());
    }
    let folder = std::path::absolute(deployment.root()).map_err(internal)?;
    Ok(vec!["--dir".to_owned(), folder.display().to_string(), "--as".to_owned(), name.to_string()])
}
