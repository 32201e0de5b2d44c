//! asyncio's own tools, which depend on the clock or on chance, behave alike in a replay.

use serde_json::{Value, json};

use super::*;

/// The results of these acts, as a replay in another process sees them.
async fn replayed(desk: Desk, acts: Value) -> (Desk, Value) {
    let id = desk.start(json!([["try", acts], ["signal", "go"]])).await;
    until(async || desk.run(&id).await["waiting_for"] == json!([{"kind": "signal", "name": "go"}]))
        .await;
    let desk = desk.restart();
    desk.signal(&id, "go", Value::Null).await.ok();
    let result = desk.result(&id).await[0].take();
    (desk, result)
}

#[tokio::test]
async fn steps_of_one_name_keep_their_own_results() {
    let Some(desk) = Desk::open("") else { return };
    let same = |name| json!(["step_of", "same", [["ask", name]]]);
    let streaming = json!([["repeat", 4, [["stream", "x"]]], same("a")]);
    let names = ["p", "q", "r", "s", "t", "u"];
    let acts = json!([
        ([&["as_completed"][..], &names].concat()),
        ["all", streaming, [same("b"), same("c")]]
    ]);
    let (desk, result) = replayed(desk, acts).await;
    assert!(names.iter().all(|name| result[0][name] == format!("of {name}")), "{result}");
    let [a, b, c] = ["a", "b", "c"].map(|name| desk.answer_to(name));
    assert_eq!(result[1], json!([[null, [a]], [[b], [c]]]));
}

#[tokio::test]
async fn its_timeouts_and_sleeps_are_durable() {
    let Some(desk) = Desk::open("[limits]\nhandler_seconds = 2") else { return };
    desk.model.hold("slow");
    let acts = json!([
        ["wait_for", 2.5, [["step", "slow"]]],
        ["put", "a", 1],
        ["wait_for", 2.5, [["signal", "never"]]],
        ["wait_for", 600, [["step", "quick"]]],
        ["doze", 0.1],
    ]);
    let (desk, result) = replayed(desk, acts).await;
    assert_eq!(result, json!(["too late", null, "too late", [desk.answer_to("quick")], null]));
    assert_eq!(desk.times_asked(["slow", "quick"]), [1, 1]);

    let id = desk.start(json!([["try", [["doze", 600]], [post(1)]]])).await;
    desk.run_when(&id, "waiting").await;
    desk.cancel("writer", &id).await.ok();
    desk.run_when(&id, "cancelled").await;
    assert_eq!(desk.balance().await, 1);
}

#[tokio::test]
async fn an_async_step_that_blocks_has_its_own_timeout_and_runs_once() {
    let Some(desk) = Desk::open("[limits]\nhandler_seconds = 2") else { return };
    desk.model.hold("a");
    let id = desk.start(json!([["step_of", "a", [["block", "a"]]]])).await;
    desk.reached("a", 1).await;
    // This ends only once more than a stretch's time has passed.
    desk.result(&desk.start_at("reading", json!([["sleep", "3s"]])).await).await;
    desk.model.release("a");
    assert_eq!((desk.result(&id).await, desk.model.count()), (json!([[1]]), 1));
}

#[tokio::test]
async fn the_standard_librarys_exceptions_can_be_caught_after_a_replay() {
    let Some(desk) = Desk::open("") else { return };
    let (_, result) =
        replayed(desk, json!([["catch", "http"], ["catch", "file"], ["catch", "stop"]])).await;
    let expected = json!([
        [429, "HTTP Error 429: Too Many Requests"],
        "/missing",
        "the function raised StopIteration"
    ]);
    assert_eq!(result, expected);
}

#[tokio::test]
async fn an_approval_that_is_not_awaited_lets_nothing_through() {
    let Some(desk) = Desk::open("") else { return };
    for next in [post(1), json!(["put", "paid", 1])] {
        let id = desk.start(json!([["forget_await"], next])).await;
        assert_says(&desk.run_when(&id, "failed").await["cause"], &["cx.approval", "await"]);
    }
    assert_eq!([desk.balance().await, desk.state("paid").await], [json!(0), Value::Null]);
}
