//! Sleeps, approvals and signals, and the authority that a run has after them.

use serde_json::{Value, json};

use super::*;

#[tokio::test]
async fn a_sleep_outlasts_a_restart_and_ends_no_sooner_than_it_should() {
    let Some(desk) = Desk::open("") else { return };
    let id = desk.start(json!([["sleep", 3], ["step", "a"]])).await;
    let due = desk.run_when(&id, "waiting").await["waiting_for"][0]["until"].take();
    let desk = desk.restart();
    let run = desk.run_when(&id, "completed").await;
    let time = |text: &Value| text.as_str().unwrap().parse::<agtp_model::Timestamp>().unwrap();
    assert!(time(&run["steps"][1]["started_at"]) >= time(&due), "{run}");
    assert_eq!(each(&run["steps"], "kind"), json!(["sleep", "step"]));
}

#[tokio::test]
async fn an_approval_is_answered_with_202_and_gives_the_handler_its_decision() {
    let Some(desk) = Desk::open("") else { return };
    let acts =
        json!([["approval", {"recipient": "reader"}], ["approval"], ["approval", {"deadline": 1}]]);
    let accepted = desk.play(acts).await;
    assert_eq!(
        (accepted.gist().as_str(), &accepted.body()["status"]),
        ("202", &json!("waiting_for_approval"))
    );
    let id = accepted.run_id().unwrap();
    let desk = desk.restart();
    assert_ne!(desk.decide("writer", &id, "accepted").await.gist(), "200");
    desk.decide("reader", &id, "accepted").await.ok();
    until(async || desk.run(&id).await["steps"].as_array().unwrap().len() == 2).await;
    desk.decide("operator", &id, "rejected").await.ok();
    assert_eq!(
        desk.result(&id).await,
        json!(["reader", "rejected: policy", "rejected: nobody decided in time"])
    );
}

#[tokio::test]
async fn signals_are_kept_in_order_and_one_for_an_ended_run_is_refused() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("a");
    let acts = json!([
        ["step", "a"],
        ["signal", "x"],
        ["signal", "y"],
        ["signal", "x"],
        ["try", [["signal", "x", 0.05]]]
    ]);
    let id = desk.start(acts).await;
    for content in [1, 2] {
        desk.signal(&id, "x", json!(content)).await.ok();
    }
    desk.model.release("a");
    assert_eq!(
        desk.run_when(&id, "waiting").await["waiting_for"],
        json!([{"kind": "signal", "name": "y"}])
    );
    let stranger = json!({"run_id": id, "signal": "y"});
    assert_eq!(desk.call("reader", "NOTIFY", "/", stranger).await.gist(), "403 not-your-run");
    desk.signal(&id, "y", json!({"a": "é"})).await.ok();
    let result = desk.result(&id).await;
    assert_eq!(json!(result.as_array().unwrap()[1..4]), json!([1, {"a": "é"}, 2]));
    assert_says(&result[4], &["TimeoutError"]);
    assert_eq!(desk.signal(&id, "x", Value::Null).await.gist(), "409 run-ended");
    assert_eq!(desk.signal("nothing", "x", Value::Null).await.gist(), "404 run-not-found");
}

#[tokio::test]
async fn the_loser_of_a_race_between_waits_is_withdrawn() {
    let Some(desk) = Desk::open("") else { return };
    let id = desk
        .start(json!([["first", [["approval"]], [["signal", "skip"]]], ["signal", "go"]]))
        .await;
    desk.run_when(&id, "waiting_for_approval").await;
    desk.signal(&id, "skip", json!("skipped")).await.ok();
    desk.run_when(&id, "waiting").await;
    let pending = desk.call("operator", "QUERY", "/escalations", Value::Null).await.ok();
    assert_eq!(pending["escalations"], json!([]));
    let desk = desk.restart();
    desk.signal(&id, "go", Value::Null).await.ok();
    assert_eq!(desk.result(&id).await[0], json!(["skipped"]));
}

#[tokio::test]
async fn a_call_to_another_run_waits_for_its_end() {
    let Some(desk) = Desk::open("") else { return };
    let inner = json!({"value": [post(1), ["approval"], ["approval"], post(2)]});
    let accepted =
        desk.play(json!([["on_behalf", "SUBMIT", "/agents/desk2/scripts", inner]])).await;
    let id = accepted.run_id().unwrap();
    let desk = desk.restart();
    let first = desk.run(&id).await["waiting_for"].take();
    desk.decide("operator", &id, "accepted").await.ok();
    until(async || desk.run(&id).await["waiting_for"] != first).await;
    desk.decide("operator", &id, "accepted").await.ok();
    assert_eq!(desk.result(&id).await, json!([[1, "operator", "operator", 3]]));
}

#[tokio::test]
async fn a_run_has_no_more_than_its_callers_scope_and_ends_when_that_caller_is_revoked() {
    let Some(desk) = Desk::open("") else { return };
    let write = json!(["on_behalf", "SET", NOTE, {"value": 1}]);
    let narrow =
        desk.send("reader", &script(json!([["sleep", 0.01], ["try", [write]]]))).await.ok();
    assert_says(&narrow[1], &["CallError"]);

    let id = desk.start(json!([["approval"], ["step", "a"], write])).await;
    desk.run_when(&id, "waiting_for_approval").await;
    desk.call("registrar", "REVOKE", "/agents/writer", json!({"reason": "left"})).await.ok();
    desk.decide("operator", &id, "accepted").await;
    let run = desk.run_when(&id, "failed").await;
    assert_eq!(desk.times_asked(["a"]), [0], "{run}");
    assert!(!crate::recipes::has_note(&desk, "a").await);
}

#[tokio::test]
async fn a_budget_is_spent_once_across_a_replay_and_ends_the_run_when_it_is_gone() {
    let Some(desk) = Desk::open("") else { return };
    let spending = |name| json!(["step_of", name, [["ask", name], ["spend", "tokens=40"]]]);
    let acts =
        json!([spending("a"), ["signal", "go"], spending("b"), spending("c"), spending("d")]);
    let id = desk
        .send("writer", &script(acts).header("Budget-Limit", "tokens=100"))
        .await
        .run_id()
        .unwrap();
    let desk = desk.restart();
    desk.signal(&id, "go", Value::Null).await.ok();
    assert_eq!(desk.run_when(&id, "failed").await["failure"]["status"], 456);
    assert_eq!(desk.times_asked(["a", "b", "c", "d"]), [1, 1, 1, 0]);
}
