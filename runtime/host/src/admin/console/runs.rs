//! Runs for the console: a list, and one with its steps.

use agtp_features::runs::{self, RunFilter};
use agtp_model::{AgentId, Failure};
use serde_json::{Value, json};

use super::{Admin, agents::name_of, api::Query};

const RUNS_PER_PAGE: usize = 50;

pub(super) fn list(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let mut filter =
        RunFilter { status: query.get("status")?, agent: None, tenant: query.tenant() };
    if let Some(label) = query.get::<String>("agent")? {
        let view = admin.shard.view();
        let agent = label.parse().map_or_else(|_| view.named(&label), |id| view.agent(id))?;
        let Some(agent) = agent.filter(|agent| query.may_see(agent)) else {
            return Ok(json!({"runs": [], "next": null}));
        };
        filter.agent = Some(agent.id());
    }
    let after = query.get::<String>("after")?;
    let (mut runs, next) =
        runs::list_runs(admin.shard.rows(), filter, after.as_deref(), RUNS_PER_PAGE)?;
    runs.iter_mut().try_for_each(|run| add_names(admin, run))?;
    Ok(json!({"runs": runs, "next": next}))
}

/// Without its result, since the console shows no agent's data.
pub(super) fn one(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let mut run = runs::show_run(&admin.shard, &query.require::<String>("id")?, query.tenant())?;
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
