//! How runs share their agent: steps hold it, waits let go, and no update is lost.

use serde_json::{Value, json};

use super::*;

fn around(name: &str, middle: Value) -> Value {
    json!([
        ["append", "log", format!("{name} begins")],
        middle,
        ["append", "log", format!("{name} ends")]
    ])
}

#[tokio::test]
async fn writing_runs_take_their_agent_in_order_even_across_a_restart() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("a");
    let mut ids = Vec::new();
    for name in ["a", "b", "c"] {
        ids.push(desk.start(around(name, json!(["step", name]))).await);
    }
    desk.reached("a", 1).await;
    assert_eq!(desk.run(&ids[1]).await["status"], "queued");
    desk.send("writer", &script_at("reading", json!([["step", "r"]]))).await.ok();
    let desk = desk.restart();
    desk.model.release("a");
    desk.result(&ids[2]).await;
    assert_eq!(
        desk.state("log").await,
        json!(["a begins", "a ends", "b begins", "b ends", "c begins", "c ends"])
    );
}

#[tokio::test]
async fn a_wait_frees_the_agent_and_so_does_the_step_of_a_concurrent_run() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("b");
    let waiting = desk.start(around("a", json!(["signal", "go"]))).await;
    desk.run_when(&waiting, "waiting").await;
    let stepping = desk.start_at("concurrent", around("b", json!(["step", "b"]))).await;
    desk.reached("b", 1).await;
    desk.send("writer", &script_at("turns", json!([["append", "log", "turn"]]))).await.ok();
    desk.model.release("b");
    desk.result(&stepping).await;
    desk.signal(&waiting, "go", Value::Null).await.ok();
    desk.result(&waiting).await;
    assert_eq!(
        desk.state("log").await,
        json!(["a begins", "b begins", "turn", "b ends", "a ends"])
    );
}

#[tokio::test]
async fn a_write_over_what_another_turn_changed_during_a_wait_fails_and_names_the_key() {
    let Some(mut desk) = Desk::open("") else { return };
    for (theirs, restarts) in [(1, false), (2, true)] {
        let id = desk.start(json!([["get", "stock"], ["signal", "go"], ["put", "stock", 0]])).await;
        desk.run_when(&id, "waiting").await;
        desk.play(json!([["put", "stock", theirs]])).await.ok();
        if restarts {
            desk = desk.restart();
        }
        desk.signal(&id, "go", Value::Null).await.ok();
        let failure = desk.run_when(&id, "failed").await["failure"].take();
        assert_eq!([&failure["reason"], &failure["key"]], ["state-conflict", "stock"]);
        assert_eq!(desk.state("stock").await, theirs);
    }
}

#[tokio::test]
async fn an_error_discards_only_the_last_stretch() {
    let Some(desk) = Desk::open("") else { return };
    let refused =
        desk.play(json!([["put", "a", 1], ["step", "a"], ["put", "b", 1], ["refuse"]])).await;
    assert_eq!(
        (refused.gist().as_str(), &refused.body()["side_effects"]),
        ("422 not_today", &json!("committed"))
    );
    assert_eq!([desk.state("a").await, desk.state("b").await], [json!(1), Value::Null]);
}

#[tokio::test]
async fn a_run_that_calls_its_own_agent_is_refused_and_does_not_hang() {
    let Some(desk) = Desk::open("") else { return };
    for path in ["turns", "scripts"] {
        let again = json!(["call", "SUBMIT", format!("/agents/desk/{path}"), {"value": []}]);
        assert_says(&desk.play(json!([["try", [again]]])).await.ok()[0], &["CallError", "409"]);
    }
}

#[tokio::test]
async fn two_runs_that_call_each_others_agent_do_not_wait_for_ever() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("both");
    let mut ids = Vec::new();
    for (own, other) in [("desk", "desk2"), ("desk2", "desk")] {
        let across = json!(["call", "SUBMIT", format!("/agents/{other}/scripts"), {"value": []}]);
        let acts = json!({"value": [["step", "both"], ["try", [across]]]});
        let request = call("SUBMIT", &format!("/agents/{own}/scripts"), acts).detach();
        ids.push(desk.send("writer", &request).await.run_id().unwrap());
    }
    desk.reached("both", 2).await;
    desk.model.release("both");
    let results = json!([desk.result(&ids[0]).await, desk.result(&ids[1]).await]).to_string();
    assert_eq!(results.matches("call-cycle").count(), 1, "{results}");
}

#[tokio::test]
async fn runs_of_one_agent_all_end_when_only_one_fits_in_memory() {
    let Some(desk) = Desk::open("[limits]\nrunning_runs = 1") else { return };
    let acts = json!([["sleep", 0.3], ["append", "log", 1]]);
    let ids = [desk.start(acts.clone()).await, desk.start(acts).await];
    desk.result(&ids[0]).await;
    desk.result(&ids[1]).await;
}
