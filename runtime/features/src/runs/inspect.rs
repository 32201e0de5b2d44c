//! What INSPECT tells of runs. What a run made is told only to its owner and to operators.

use agtp_core::{
    error::StoreError,
    failures::unnamed,
    request::{Cursor, Reply, Viewer, take_page},
    rows::Rows,
};
use agtp_model::{AuditId, Failure};
use agtp_wire::header;
use serde_json::{Value, json};

use super::rows::{RunSummary, SUMMARIES, id_prefix};

/// One run.
pub(crate) fn inspect_run(rows: &Rows, id: &str, viewer: &Viewer) -> Result<Reply, Failure> {
    let row = rows.get(&SUMMARIES.key(id))?;
    let run = viewer
        .only_if_own(row, |row| is_a_party(viewer, &row.value))?
        .ok_or_else(|| {
            Failure::new(
                404,
                "run-not-found",
                "this host has no such run, or has forgotten it; check run_id",
            )
        })?
        .value;
    let mut shown = outline(&run);
    match run.end.filter(|_| viewer.may_see(&run.owner)) {
        Some((Ok(result), _)) => shown["result"] = result,
        Some((Err(failure), _)) => shown["failure"] = json!(failure),
        None => {}
    }
    Ok(Reply::result(shown))
}

/// The caller's own runs, the oldest first, for one that never learnt a run's id.
pub(crate) fn inspect_runs(
    rows: &Rows,
    viewer: &Viewer,
    limit: usize,
    cursor: &Cursor,
) -> Result<Reply, Failure> {
    let caller = viewer.caller.as_ref().ok_or_else(unnamed)?;
    let after = cursor.parse::<String>()?;
    let all = rows
        .values(SUMMARIES.starting_with(id_prefix(caller.agent).as_bytes()).after(after.as_deref()))
        .map(|row| row.map(|row| row.value))
        .filter(|run| run.as_ref().map_or(true, |run| is_a_party(viewer, run)));
    let (page, next) = take_page(all, Some(limit))?;
    let last = next.and(page.last()).map(|last| &last.id);
    Ok(Reply::result(json!({"runs": Vec::from_iter(page.iter().map(outline))}))
        .with_header(header::CONTINUATION_TOKEN, last))
}

/// The last record of a run that has ended.
pub fn last_record(rows: &Rows, id: &str) -> Result<Option<AuditId>, StoreError> {
    Ok(rows.get(&SUMMARIES.key(id))?.and_then(|run| Some(run.value.end?.1)))
}

fn is_a_party(viewer: &Viewer, run: &RunSummary) -> bool {
    viewer.may_see(&run.owner)
        || viewer.is(run.owner.agent)
        || run.answered_by.is_some_and(|agent| viewer.is(agent))
}

fn outline(run: &RunSummary) -> Value {
    let status = match &run.end {
        Some((Ok(_), _)) => "completed",
        Some((Err(_), _)) => "failed",
        None if run.has_waited => "waiting_for_approval",
        None => "running",
    };
    json!({"run_id": run.id, "status": status, "recipe": run.lineage.recipe_name, "recipe_version": run.lineage.recipe_version,
        "caller_agent_id": run.owner.agent, "request_id": run.request_id, "started_at": run.started_at,
        "audit_id": run.end.as_ref().map(|(_, record)| record)})
}
