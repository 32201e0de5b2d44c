//! Runs for the console: a list, and one with its steps.

use agtp_features::{
    audit::resolve,
    runs::{self, RunFilter},
};
use agtp_model::{AgentId, Failure};
use agtp_wire::log::SHORT_RUN_ID_BYTES;
use serde_json::{Value, json};

use super::{
    Admin, Query,
    agents::{name_of, named_by},
    records::run_ending_in,
};

const RUNS_PER_PAGE: usize = 50;

pub(super) fn list(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let filter = RunFilter {
        status: query.get("status")?,
        agent: named_by(admin, query, "agent")?,
        tenant: query.tenant(),
    };
    let (mut runs, next) =
        runs::list_runs(admin.shard.rows(), filter, query.text("after"), RUNS_PER_PAGE)?;
    runs.iter_mut().try_for_each(|run| add_names(admin, run))?;
    Ok(json!({"runs": runs, "next": next}))
}

/// Without its result, since the console shows no agent's data.
pub(super) fn one(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let mut id = query.require::<String>("id")?;
    if id.len() == SHORT_RUN_ID_BYTES {
        let (_, entry) = resolve(admin.shard.log(), &id, &|entry| query.may_read(entry))?;
        id = run_ending_in(&entry, &id).unwrap_or(id);
    }
    let mut run = runs::show_run(&admin.shard, &id, query.tenant())?;
    run["result"].take();
    let failure = run["failure"].take();
    if !failure.is_null() {
        run["failure"] = json!({"status": failure["status"], "reason": failure["reason"], "explanation": failure["explanation"]});
    }
    run["now"] = json!(admin.node.clock().now());
    add_names(admin, &mut run).map(|()| run)
}

fn add_names(admin: &Admin, run: &mut Value) -> Result<(), Failure> {
    for (name, field) in [("agent", "agent_id"), ("caller", "caller_agent_id")] {
        if let Some(id) = run[field].as_str().and_then(|id| id.parse::<AgentId>().ok()) {
            run[name] = name_of(admin, id)?.into();
        }
    }
    Ok(())
}
