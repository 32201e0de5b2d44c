//! What INSPECT and the console tell of runs. What a run made is told only to its parties.

use agtp_core::{
    error::StoreError,
    failures::unnamed,
    request::{Cursor, Reply, Viewer, take_page},
    rows::Rows,
    shard::Shard,
};
use agtp_model::{AgentId, AuditId, Failure, Invalid};
use agtp_wire::header;
use serde_json::{Value, json};

use super::{
    rows::{
        BY_AGENT, BY_TENANT, ListPlace, RunStatus, RunSummary, SUMMARIES, TOTAL_COUNT, id_prefix,
        ids_with_status,
    },
    timeline,
};

/// Which runs a list has.
#[derive(Clone, Copy, Default)]
pub struct RunFilter {
    /// Only those with this status.
    pub status: Option<RunStatus>,
    /// Only those that this agent answers.
    pub agent: Option<AgentId>,
    /// Only those that this tenant's agents answer.
    pub tenant: Option<AgentId>,
}

/// One run.
pub(crate) fn inspect_run(
    shard: &Shard,
    id: &str,
    with_steps: bool,
    viewer: &Viewer,
) -> Result<Reply, Failure> {
    let row = shard.rows().get(&SUMMARIES.key(id))?.map(|row| row.value);
    let run = viewer.only_if_own(row, |run| is_a_party(viewer, run))?.ok_or_else(not_found)?;
    // A recipe's steps are its caller's own requests, so its agent is not shown what they gave.
    let may_see_all = viewer.may_see(&run.owner)
        || (run.route.as_ref().is_some_and(|route| route.approval.is_none())
            && viewer.is(run.agent()));
    let is_for_operator = viewer.oversees(run.agent());
    Ok(Reply::result(match may_see_all {
        true => in_full(shard, run, with_steps, is_for_operator)?,
        false => outline(&run),
    }))
}

/// All that an operator, or else this tenant's administrators, may know of a run, with its steps.
pub fn show_run(shard: &Shard, id: &str, tenant: Option<AgentId>) -> Result<Value, Failure> {
    let run = shard.rows().get(&SUMMARIES.key(id))?.map(|row| row.value);
    let filter = RunFilter { tenant, ..RunFilter::default() };
    in_full(shard, run.filter(|run| filter.passes(run)).ok_or_else(not_found)?, true, true)
}

/// A caller's own runs, oldest first. An operator that filters or asks for all gets everybody's, a
/// tenant's administrator that tenant's, and an agent that names itself those that it answers. Those
/// lists have the newest first.
pub(crate) fn inspect_runs(
    rows: &Rows,
    viewer: &Viewer,
    filter: RunFilter,
    wants_all: bool,
    limit: usize,
    cursor: &Cursor,
) -> Result<Reply, Failure> {
    let is_beyond_own = match filter.agent {
        Some(agent) => viewer.is_operator || viewer.is(agent),
        None => {
            (viewer.is_operator || viewer.tenant().is_some())
                && (wants_all || filter.status.is_some())
        }
    };
    let after = cursor.parse::<String>()?;
    let (runs, next) = match is_beyond_own {
        true => list_runs(
            rows,
            RunFilter { tenant: viewer.tenant(), ..filter },
            after.as_deref(),
            limit,
        )?,
        false => list_own(rows, viewer, filter, after.as_deref(), limit)?,
    };
    Ok(Reply::result(json!({"runs": runs})).with_header(header::CONTINUATION_TOKEN, next))
}

/// One page of everybody's runs, newest first, and the token of the next page.
pub fn list_runs(
    rows: &Rows,
    filter: RunFilter,
    after: Option<&str>,
    limit: usize,
) -> Result<(Vec<Value>, Option<String>), Failure> {
    let after = after.map(str::parse::<ListPlace>).transpose();
    let after = after.map_err(|cause| Failure::new(400, "invalid-continuation-token", cause))?;
    let by_owner = filter
        .agent
        .map(|agent| (BY_AGENT, agent))
        .or(filter.tenant.map(|tenant| (BY_TENANT, tenant)));
    let is_by_status = by_owner.is_none();
    let places: Box<dyn Iterator<Item = Result<ListPlace, StoreError>>> = match by_owner {
        Some((index, agent)) => {
            let after = after.as_ref().map(|place| (agent, place.time, place.id.as_str()));
            Box::new(
                rows.keys(index.under(agent).after(after))
                    .map(|key| key.map(|(_, time, id)| ListPlace { time, id })),
            )
        }
        None => {
            let statuses = RunStatus::ALL
                .into_iter()
                .filter(|status| filter.status.is_none_or(|wanted| wanted == *status));
            let firsts = statuses
                .flat_map(|status| ids_with_status(rows, status, after.as_ref()).take(limit + 1));
            let mut places = firsts.collect::<Result<Vec<_>, _>>()?;
            places.sort();
            // A run that changed its status meanwhile was found twice.
            places.dedup();
            Box::new(places.into_iter().map(Ok))
        }
    };
    let found = places.filter_map(|place| {
        let read = |place: ListPlace| {
            let run = rows.get(&SUMMARIES.key(&place.id))?.map(|row| row.value);
            // The index has filtered by status already, and a page must not come out short.
            Ok::<_, StoreError>(
                run.filter(|run| is_by_status || filter.passes(run))
                    .map(|run| (place, outline(&run))),
            )
        };
        place.and_then(read).transpose()
    });
    let (page, next) = take_page(found, Some(limit))?;
    let next = next.and(page.last()).map(|(last, _)| format!("{}:{}", last.time, last.id));
    Ok((page.into_iter().map(|(_, run)| run).collect(), next))
}

fn list_own(
    rows: &Rows,
    viewer: &Viewer,
    filter: RunFilter,
    after: Option<&str>,
    limit: usize,
) -> Result<(Vec<Value>, Option<String>), Failure> {
    let caller = viewer.caller.as_ref().ok_or_else(unnamed)?;
    let all = rows
        .values(SUMMARIES.starting_with(id_prefix(caller.agent).as_bytes()).after(after))
        .map(|row| row.map(|row| row.value))
        .filter(|run| {
            run.as_ref().map_or(true, |run| is_a_party(viewer, run) && filter.passes(run))
        })
        .map(|run| run.map(|run| (outline(&run), run.id)));
    let (page, next) = take_page(all, Some(limit))?;
    let next = next.and(page.last()).map(|(_, last)| last.clone());
    Ok((page.into_iter().map(|(run, _)| run).collect(), next))
}

/// How many runs are open, and how many of those are blocked.
pub fn count_runs(rows: &Rows) -> Result<(usize, usize), StoreError> {
    let open = rows.get(&TOTAL_COUNT.key(()))?.unwrap_or(0);
    Ok((open, ids_with_status(rows, RunStatus::Blocked, None).count()))
}

/// The last record of a run that has ended.
pub fn last_record(rows: &Rows, id: &str) -> Result<Option<AuditId>, StoreError> {
    Ok(rows.get(&SUMMARIES.key(id))?.and_then(|run| Some(run.value.end?.1)))
}

/// Refuses all but a run's caller, its agent and operators.
pub(super) fn find_own(run: Option<RunSummary>, viewer: &Viewer) -> Result<RunSummary, Failure> {
    let run = run.ok_or_else(not_found)?;
    if !(viewer.may_see(&run.owner) || viewer.is(run.agent())) {
        let explanation =
            "only a run's caller, its agent and operators may do this; call as one of those";
        return Err(Failure::new(403, "not-your-run", explanation));
    }
    Ok(run)
}

pub(super) fn not_found() -> Failure {
    Failure::new(
        404,
        "run-not-found",
        "this host has no such run, or has forgotten it; check run_id",
    )
}

fn is_a_party(viewer: &Viewer, run: &RunSummary) -> bool {
    viewer.may_see(&run.owner) || viewer.is(run.owner.agent) || viewer.is(run.agent())
}

fn in_full(
    shard: &Shard,
    run: RunSummary,
    with_steps: bool,
    is_for_operator: bool,
) -> Result<Value, Failure> {
    let mut shown = outline(&run);
    if with_steps {
        let (steps, left_out) = timeline::of(shard, &run, is_for_operator)?;
        shown["steps"] = json!(steps);
        shown["steps_left_out"] = left_out.into();
    }
    let (result, failure) = match run.end {
        Some((Ok(result), _)) => (Some(result), None),
        Some((Err(failure), _)) => (None, Some(json!(failure))),
        None => (None, None),
    };
    for (name, value) in [
        ("result", result),
        ("failure", failure),
        ("waiting_for", (!run.waits.is_empty()).then(|| json!(run.waits))),
        ("blocked_reason", run.blocked_reason.map(Value::from)),
        ("cause", run.cause.filter(|_| is_for_operator).map(Value::from)),
    ] {
        value.into_iter().for_each(|value| shown[name] = value);
    }
    Ok(shown)
}

fn outline(run: &RunSummary) -> Value {
    let mut shown = json!({
        "run_id": run.id,
        "status": run.status,
        "agent_id": run.answered_by,
        "caller_agent_id": run.owner.agent,
        "request_id": run.request_id,
        "started_at": run.started_at,
        "ended_at": run.ended_at,
        "audit_id": run.end.as_ref().map(|(_, record)| record),
    });
    if let Some(lineage) = &run.lineage {
        shown["recipe"] = json!(lineage.recipe_name);
        shown["recipe_version"] = json!(lineage.recipe_version);
    }
    run.route
        .iter()
        .for_each(|route| shown["endpoint"] = format!("{} {}", route.method, route.path).into());
    run.route
        .iter()
        .flat_map(|route| route.version)
        .for_each(|version| shown["version"] = json!(version));
    run.parent.iter().for_each(|parent| shown["parent_run_id"] = json!(parent));
    run.cancelled_by.iter().for_each(|agent| shown["cancelled_by"] = json!(agent));
    shown
}

impl RunFilter {
    fn passes(self, run: &RunSummary) -> bool {
        self.status.is_none_or(|status| run.status == status)
            && self.agent.is_none_or(|agent| run.agent() == agent)
            && self.tenant.is_none_or(|tenant| run.tenant == Some(tenant))
    }
}

impl std::str::FromStr for ListPlace {
    type Err = Invalid;

    fn from_str(token: &str) -> Result<Self, Invalid> {
        let place = token
            .split_once(':')
            .and_then(|(time, id)| Some(Self { time: time.parse().ok()?, id: id.to_owned() }));
        place.ok_or_else(|| Invalid::new("the Continuation-Token is not from this list; send the one that its last page gave"))
    }
}
