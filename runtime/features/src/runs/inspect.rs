//! INSPECT of runs, contracts and attempts. What a run made, and how a contract is built, are told
//! only to its owner and to operators.

use agtp_model::Failure;
use agtp_wire::header;
use serde_json::{Value, json};

use super::Viewer;
use crate::{
    error::internal,
    floor::page::{self, Cursor},
    host::Host,
    negotiation::contracts,
    pipeline::{Reply, unnamed},
    rows::{self, Expiring, RunSummary},
    runs,
};

pub(super) fn run(host: &Host, id: &str, viewer: &Viewer) -> Result<Reply, Failure> {
    let row: Option<Expiring<RunSummary>> =
        rows::get(&host.store, &rows::run(id)).map_err(internal)?;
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
pub(super) fn runs(
    host: &Host,
    viewer: &Viewer,
    (limit, cursor): (usize, &Cursor),
) -> Result<Reply, Failure> {
    let caller = viewer.caller.as_ref().ok_or_else(unnamed)?;
    let (prefix, after) = (
        rows::run(&runs::id_prefix(caller.agent)),
        cursor.parse::<String>()?.map(|id| rows::run(&id)),
    );
    let all = host
        .store
        .scan(&prefix, after.as_deref())
        .map(|pair| rows::decode::<Expiring<RunSummary>>(&pair?.1).map(|row| row.value))
        .filter(|run| run.as_ref().map_or(true, |run| is_a_party(viewer, run)))
        .map(|run| run.map(|run| outline(&run)));
    let (page, next) = page::take(all, Some(limit)).map_err(internal)?;
    let last = next.and(page.last()).and_then(|last| last["run_id"].as_str().map(String::from));
    Ok(Reply::result(json!({"runs": page})).with(header::CONTINUATION_TOKEN, last))
}

pub(super) fn contract(host: &Host, id: &str, viewer: &Viewer) -> Result<Reply, Failure> {
    let row = viewer
        .only_if_own(contracts::find(host, id)?, |row| {
            viewer.may_see(&row.holder) || viewer.is(row.holder.agent)
        })?
        .ok_or_else(contracts::not_found)?;
    let mut shown = if viewer.may_see(&row.holder) { row.offer() } else { row.summary() };
    shown["state"] = row.state(host.clock.now()).into();
    // An operator's recipe may hold constants that are not the holder's business.
    if viewer.is_operator {
        shown["recipe"] = json!(row.synthesis.recipe);
    }
    Ok(Reply::result(shown))
}

pub(super) fn attempt(host: &Host, id: &str, viewer: &Viewer) -> Result<Reply, Failure> {
    let unknown = || {
        Failure::new(
            404,
            "rcns-attempt-not-found",
            "this host has no such attempt; it keeps the last 1,024, until it stops",
        )
    };
    viewer
        .only_if_own(host.attempts.find(id), |attempt| {
            viewer.caller.as_ref().is_some_and(|caller| attempt["agent_id"] == json!(caller.agent))
        })?
        .map(Reply::result)
        .ok_or_else(unknown)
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
