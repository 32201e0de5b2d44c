//! Tenants, as teams that hold only their profiles meet them.

mod administrators;
mod border;
mod deploys;
mod keys;
mod neighbours;
mod packages;
mod quotas;
mod remote_workers;

use serde_json::{Value, json};

use crate::harness::*;
pub(crate) use crate::support::Team;

pub(crate) const APP: &str = include_str!("app.py");

fn app(version: &str) -> String {
    APP.replace("\"v1\"", &format!("{version:?}"))
}

/// A host with no agent but the operator. `None` if the test is skipped.
fn empty_stage(config: &str) -> Option<Stage> {
    has("python3", "--version").then(|| Stage::on(Site::new(config)))
}

/// A tenant that has deployed [`APP`], and has the agent `NAME-app` of that kind.
fn team(stage: &Stage, name: &str, flags: &[&str]) -> Team {
    let team = Team::of_new_tenant(&stage.site, name, flags);
    team.deploy(APP).json();
    team.run(&["agent", "new", &format!("{name}-app"), "--kind", "app"]).json();
    team
}

#[track_caller]
fn visit(team: &Team, agent: &str) -> Value {
    let (status, body) = team.call("COUNT", &format!("/agents/{agent}/visits"), json!({}));
    assert_eq!(status, 200, "{body}");
    body
}

/// The status and the reason of a call.
fn gist(team: &Team, method: &str, path: &str, body: Value) -> String {
    match team.call(method, path, body) {
        (status @ (200 | 202), _) => status.to_string(),
        (status, body) => format!("{status} {}", body["reason"].as_str().unwrap()),
    }
}

#[track_caller]
fn assert_refused(ran: Ran, words: &str) {
    assert!(ran.code != Some(0) && ran.stderr.contains(words), "{words}: {ran:?}");
}

fn logs(team: &Team) -> String {
    team.run(&["logs"]).stdout
}

fn start_run(team: &Team, path: &str) -> String {
    let (status, body) = team.call("SUBMIT", path, json!({}));
    assert_eq!(status, 202, "{body}");
    body["run_id"].as_str().unwrap().to_owned()
}

async fn run_with_status(team: &Team, id: &str, status: &str) -> Value {
    let show = || team.run(&["run", "show", id]).json();
    until(async || show()["status"] == status).await;
    show()
}

/// An agent's lifecycle events, the newest first.
async fn events(stage: &Stage, agent: &str) -> Value {
    let listed = stage
        .call("operator", "INSPECT", &format!("/agents/{agent}?target=lifecycle"), Value::Null)
        .await;
    each(&listed.ok()["events"], "payload")
}
