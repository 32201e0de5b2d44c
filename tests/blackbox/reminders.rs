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
async fn stage_with_compositions() -> Stage {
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
