//! Work that was under way in three crashes waits for the operator.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    harness::*,
    recipes::{count, has_note, set, stage_with},
    reminders::{remind, reminders_of, stage_with_compositions},
};

/// Kills the host three times, each while a handler waits at the gate.
async fn crash_thrice(mut stage: Stage, gate: &Path) -> Stage {
    for _ in 0..3 {
        until(async || gate.exists()).await;
        // Its reply waits until all that came before it is on disk.
        stage.tally().await;
        let Stage { host, site } = stage;
        drop(host);
        std::fs::remove_file(gate).unwrap();
        stage = Stage::on(site);
    }
    stage
}

/// Waits until the operator is asked about work of this kind, and returns the escalation's id.
async fn asked(stage: &Stage, kind: &str) -> String {
    let list = async || stage.call("operator", "QUERY", "/escalations", Value::Null).await.ok();
    until(async || list().await["escalations"][0]["context"]["work"]["kind"] == kind).await;
    list().await["escalations"][0]["escalation_id"].as_str().unwrap().to_owned()
}

fn decide(stage: &Stage, verdict: &str, id: &str) {
    stage.site.run(&["escalation", verdict, id, "--dir", "DIR"]).json();
}

async fn open(gate: &Path) {
    until(async || std::fs::remove_file(gate).is_ok()).await;
}

#[tokio::test]
async fn a_run_is_tried_again_or_undone_as_the_operator_says() {
    for (verdict, status, tally) in [("approve", "200", 1), ("reject", "422 composition_failed", 0)]
    {
        let steps = json!([set("a", json!(1)), count(json!({"gate": "$input.value"}))]);
        let stage = stage_with("", json!([{"name": "stuck", "steps": steps}]));
        let gate = stage.site.path("gate");
        let request =
            call("SUBMIT", "/stuck", json!({"value": gate})).header("Idempotency-Key", "k");
        stage.hold("writer", request.clone(), &gate).await;
        let stage = crash_thrice(stage, &gate).await;
        let id = asked(&stage, "run").await;
        let stage = stage.restart();
        assert_eq!(stage.send("writer", &request).await.gist(), "202");
        assert!(!gate.exists());

        decide(&stage, verdict, &id);
        if verdict == "approve" {
            open(&gate).await;
        }
        until(async || stage.send("writer", &request).await.gist() == status).await;
        assert_eq!((stage.tally().await, has_note(&stage, "a").await), (json!(tally), tally == 1));
    }
}

#[tokio::test]
async fn a_reminder_is_held_until_the_operator_lets_it_fire() {
    let stage = Stage::with_probe("");
    let gate = stage.site.path("gate");
    let alarm = json!({"method": "INSERT", "path": "/tallies", "input": {"gate": gate}});
    remind(&stage, "probe", alarm).await;
    let stage = crash_thrice(stage, &gate).await;
    let id = asked(&stage, "reminder").await;
    until(async || reminders_of(&stage, "probe").await[0]["held"] == true).await;
    assert!(!gate.exists());
    decide(&stage, "approve", &id);
    open(&gate).await;
    until(async || reminders_of(&stage, "probe").await.is_empty()).await;
    assert_eq!(stage.tally().await, 1);
}

#[tokio::test]
async fn a_repeating_reminder_that_is_given_up_once_keeps_its_later_times() {
    let stage = Stage::with_probe("");
    let gate = stage.site.path("gate");
    let mut alarm = json!({"method": "INSERT", "path": "/tallies", "input": {"gate": gate}});
    alarm["every_millis"] = 200.into();
    remind(&stage, "probe", alarm).await;
    let stage = crash_thrice(stage, &gate).await;
    decide(&stage, "reject", &asked(&stage, "reminder").await);
    open(&gate).await;
    until(async || stage.tally().await == 1).await;
}

#[tokio::test]
async fn a_reminders_run_is_set_aside_once_and_runs_once() {
    let stage = stage_with_compositions().await;
    let gate = stage.site.path("gate");
    let alarm = json!({"method": "SUBMIT", "path": "/counts", "input": {"value": gate}});
    remind(&stage, "other", alarm).await;
    let stage = crash_thrice(stage, &gate).await;
    let id = asked(&stage, "run").await;
    decide(&stage, "approve", &id);
    open(&gate).await;
    until(async || stage.tally().await == 1).await;
    until(async || reminders_of(&stage, "other").await.is_empty()).await;
    let pending = stage.call("operator", "QUERY", "/escalations", Value::Null).await.ok();
    assert_eq!((&pending["escalations"], stage.tally().await), (&json!([]), json!(1)));
}

#[tokio::test]
async fn a_notification_becomes_a_failed_delivery_and_the_next_is_delivered() {
    let stage = Stage::with_probe("");
    let gate = stage.site.path("gate");
    for content in [json!({"gate": gate}), json!({})] {
        stage.call("writer", "NOTIFY", "/agents/probe", json!({"content": content})).await.ok();
    }
    let stage = crash_thrice(stage, &gate).await;
    until(async || stage.tally().await == 1).await;
    let failed = stage.call("operator", "QUERY", "/failed-deliveries", Value::Null).await.ok();
    assert_eq!(each(&failed["failed_deliveries"], "cause"), json!(["crashed-the-host"]));
}

#[tokio::test]
async fn a_delegated_task_that_is_given_up_tells_its_callback() {
    let stage = Stage::with_probe("");
    stage.site.agent("boss", &["--scope", "agents:delegate,knowledge:query"]);
    let mint = [
        "token",
        "mint",
        "--dir",
        "DIR",
        "--as",
        "boss",
        "--to",
        "probe",
        "--scope",
        "knowledge:query",
    ];
    let token = Ran::of(&mut stage.site.command(&mint)).stdout;
    let gate = stage.site.path("gate");
    let task = json!({"method": "INSERT", "path": "/tallies", "parameters": {"gate": gate}});
    let delegation = json!({"target_agent_id": "probe", "task": task, "authority_scope": "knowledge:query",
        "delegation_token": token.trim(), "callback": "boss"});
    assert_eq!(stage.call("boss", "DELEGATE", "/", delegation).await.gist(), "202");
    let stage = crash_thrice(stage, &gate).await;
    decide(&stage, "reject", &asked(&stage, "delegation").await);
    until(async || !stage.inbox("boss").await.is_empty()).await;
    let outcome = stage.inbox("boss").await[0]["content"].take();
    assert_eq!(outcome["failure"]["cause"]["reason"], "crashed-the-host");
    assert_eq!(stage.tally().await, 0);
}

#[tokio::test]
async fn a_stop_on_purpose_is_no_crash() {
    let steps = json!([count(json!({"gate": "$input.value"}))]);
    let stage = stage_with("", json!([{"name": "slow", "steps": steps}]));
    let gate = stage.site.path("gate");
    stage.hold("writer", call("SUBMIT", "/slow", json!({"value": gate})), &gate).await;
    stage.tally().await;
    // From here on no request waits for the run, so a stop does not either.
    let Stage { mut host, mut site } = stage;
    for round in 0..4 {
        drop(host);
        std::fs::remove_file(&gate).unwrap();
        let mut stage = Stage::on(site);
        until(async || gate.exists()).await;
        if round < 3 {
            stage.terminate();
            assert!(stage.host.process.wait().unwrap().success());
        }
        Stage { host, site } = stage;
    }
    let stage = Stage { host, site };
    open(&gate).await;
    until(async || stage.tally().await == 1).await;
}
