//! Reminders and deliveries happen once, and none is dropped or starved.

use serde_json::{Value, json};

use crate::{
    harness::*,
    recipes::{count, stage_with},
};

/// Has a probe set itself a reminder. `alarm` has at least its `method` and `path`.
pub(crate) async fn remind(stage: &Stage, agent: &str, alarm: Value) {
    stage.call("writer", "SCHEDULE", &format!("/agents/{agent}/alarms"), alarm).await.ok();
}

pub(crate) async fn reminders_of(stage: &Stage, agent: &str) -> Vec<Value> {
    let path = format!("/agents/{agent}/reminders");
    stage.call("operator", "DISCOVER", &path, Value::Null).await.ok().as_array().unwrap().clone()
}

/// The agent `other` has `SUBMIT /counts`, and `quiet` a `NOTIFY /`, that run a recipe which counts on `probe`.
pub(crate) async fn stage_with_compositions() -> Stage {
    let steps = json!([count(json!({"gate": "$input.value"}))]);
    let recipes =
        json!([{"name": "counts", "steps": steps}, {"name": "plain", "steps": [count(json!({}))]}]);
    let stage = stage_with("", recipes);
    stage.site.agent("quiet", &[]);
    for (agent, method, path, recipe) in
        [("other", "SUBMIT", "/counts", "counts"), ("quiet", "NOTIFY", "/", "plain")]
    {
        let handler = json!({"type": "composition", "recipe": recipe});
        let changes = json!({"agent": agent, "handler": handler, "errors": ["composition_failed"]});
        stage.site.write(&format!("endpoints/{agent}.json"), endpoint(method, path, "", changes));
    }
    assert!(stage.reload().await.contains("INFO reloaded"));
    stage
}

#[tokio::test]
async fn a_reminder_or_a_notification_runs_a_composition_once() {
    let stage = stage_with_compositions().await;
    remind(&stage, "other", json!({"method": "SUBMIT", "path": "/counts"})).await;
    until(async || reminders_of(&stage, "other").await.is_empty()).await;
    assert_eq!(stage.tally().await, 1);

    stage.call("writer", "NOTIFY", "/agents/quiet", json!({"content": {}})).await.ok();
    until(async || stage.inbox("quiet").await.is_empty()).await;
    assert_eq!(stage.tally().await, 2);
}

#[tokio::test]
async fn a_reminders_run_that_a_kill_interrupts_is_not_begun_again() {
    let stage = stage_with_compositions().await;
    let gate = stage.site.path("gate");
    remind(
        &stage,
        "other",
        json!({"method": "SUBMIT", "path": "/counts", "input": {"value": gate}}),
    )
    .await;
    until(async || gate.exists()).await;
    assert_eq!(reminders_of(&stage, "other").await.len(), 1);
    let stage = stage.restart();
    until(async || {
        let _ = std::fs::remove_file(&gate);
        reminders_of(&stage, "other").await.is_empty()
    })
    .await;
    let runs = stage.call("other", "INSPECT", "/", json!({"target": "run"})).await.ok();
    assert_eq!(
        (each(&runs["runs"], "status"), stage.tally().await),
        (json!(["completed"]), json!(1))
    );
}

#[tokio::test]
async fn a_reminder_whose_endpoint_is_renamed_waits_for_it_and_the_operator_is_told() {
    let site = probe_site("");
    site.agent("probe", &["--kind", "probe"]);
    let mount = |site: &Site, path| {
        site.write(
            "endpoints/bell.json",
            endpoint("SET", path, "spend", json!({"agent": "probe"})),
        );
    };
    mount(&site, "/bells");
    let stage = Stage::on(site);
    let gate = stage.site.path("gate");
    // The first keeps the second from firing until the endpoint has gone.
    let first =
        json!({"name": "first", "method": "QUERY", "path": "/tallies", "input": {"gate": gate}});
    remind(&stage, "probe", first).await;
    until(async || gate.exists()).await;
    remind(&stage, "probe", json!({"name": "ring", "method": "SET", "path": "/bells"})).await;

    mount(&stage.site, "/gongs");
    let warnings = stage.site.run(&["check", "DIR"]).json()["warnings"].to_string();
    assert!(warnings.contains("ring") && warnings.contains("SET /bells"), "{warnings}");
    assert!(stage.reload().await.contains("INFO reloaded"));
    std::fs::remove_file(&gate).unwrap();
    until(async || each(&json!(reminders_of(&stage, "probe").await), "held") == json!([true]))
        .await;
    until(async || stage.site.log().contains("a reminder cannot fire")).await;

    let stage = stage.restart();
    assert_eq!(reminders_of(&stage, "probe").await[0]["name"], "ring");
    mount(&stage.site, "/bells");
    stage.reload().await;
    until(async || reminders_of(&stage, "probe").await.is_empty()).await;
    let head = json!({"target": "chain_head", "agent_id": stage.id("probe")});
    let last = stage.call("operator", "INSPECT", "/", head).await.ok()["audit_id"].take();
    let record = crate::recipes::record(&stage, serde_json::from_value(last).unwrap()).await;
    assert_eq!([&record["reminder"]["name"], &record["status"]], [&json!("ring"), &json!(200)]);
}

#[tokio::test]
async fn the_hosts_own_method_does_not_stand_in_for_a_reminders_endpoint() {
    let site = probe_site("");
    site.agent("probe", &["--kind", "probe"]);
    let mut file = endpoint(
        "SUMMARIZE",
        "/",
        "mirror",
        json!({"agent": "probe", "input_schema":
        {"type": "object", "properties": {"source": {}}}}),
    );
    file["semantic"]["impact"] = json!("informational");
    site.write("endpoints/own.json", file);
    let stage = Stage::on(site);
    let alarm = json!({"method": "SUMMARIZE", "path": "/", "input": {"source": "A text."},
        "every_millis": 100});
    remind(&stage, "probe", alarm).await;
    std::fs::remove_file(stage.site.path("endpoints/own.json")).unwrap();
    assert!(stage.reload().await.contains("INFO reloaded"));
    until(async || reminders_of(&stage, "probe").await[0]["held"] == true).await;
}

const HANGING: &str = "
import time

def hang(cx):
    time.sleep(3600)

def tick(cx):
    cx.state.put('ticked', True)

def ticked(cx):
    return cx.state.get('ticked', False)

def start(cx):
    cx.remind('alarm', 'SET', cx.input['value'], after=0)
    if cx.input['value'] == '/hang':
        cx.notify(cx.agent_id, {})
";

#[tokio::test]
async fn a_handler_that_hangs_for_many_agents_starves_no_other() {
    const HUNG: usize = 600;
    if !has("python3", "-V") {
        return;
    }
    let limits = "[limits]\npython_workers = 4\nhandler_seconds = 600";
    let site = probe_site(&format!("{limits}\n[templates.many]\nkind = 'many'\nquota = 1000"));
    site.agent("probe", &["--kind", "probe"]);
    site.write("handlers/many.py", HANGING);
    for (method, path, function) in [
        ("SET", "/hang", "hang"),
        ("NOTIFY", "/", "hang"),
        ("SET", "/tick", "tick"),
        ("QUERY", "/tick", "ticked"),
        ("SET", "/alarms", "start"),
    ] {
        let file = endpoint(method, path, &format!("many.{function}"), json!({"kind": "many"}));
        site.write(&format!("endpoints/{method}-{function}.json"), file);
    }
    let stage = Stage::on(site);
    let key = agtp_model::SecretKey::generate().public_key();
    let agents = (0..=HUNG).map(|number| json!({"name": format!("a{number}"), "public_key": key}));
    let many = json!({"template": "many", "agents": Vec::from_iter(agents)});
    stage.call("operator", "REGISTER", "/agents", many).await.ok();
    let operator = stage.client("operator+cert");
    let send = async |method, path: &str, body| {
        soon(operator.send(&call(method, path, body))).await.unwrap().ok()
    };
    for number in 0..HUNG {
        send("SET", &format!("/agents/a{number}/alarms"), json!({"value": "/hang"})).await;
    }

    send("SET", &format!("/agents/a{HUNG}/alarms"), json!({"value": "/tick"})).await;
    until(async || send("QUERY", &format!("/agents/a{HUNG}/tick"), Value::Null).await == true)
        .await;
    send("NOTIFY", "/agents/probe", json!({"content": {}})).await;
    until(async || stage.tally().await == 1).await;
}
