//! Handlers that misuse a run or pass its limits get a clear error, and the host goes on.

use serde_json::{Value, json};

use super::*;

#[tokio::test]
async fn a_misused_step_raises_an_error_that_names_the_remedy() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("slow");
    for (act, words) in [
        (
            json!(["step_of", "s", [["make", "set"]]]),
            &["StepError", "has run", "set is not JSON"][..],
        ),
        (json!(["step_of", "s", [["make", "nan"]]]), &["StepError", "return JSON"]),
        (json!(["step_of", "s", [["make", "large"]]]), &["StepError", "keep large data elsewhere"]),
        (json!(["step_of", "s", [["put", "a", 1]]]), &["StateError", "return a value"]),
        (json!(["step_of", "s", [post(1)]]), &["StateError", "do that in the handler"]),
        (json!(["step", ""]), &["StepError", "1 to 256 bytes"]),
        (json!(["step", "s", {"retries": 1, "at_most_once": true}]), &["choose one"]),
        (json!(["step", "s", {"timeout": "soon"}]), &["StepError", "soon"]),
        (json!(["step", "slow", {"timeout": 0.05}]), &["TimeoutError", "longer timeout"]),
        (json!(["sleep", 4e6]), &["run_seconds"]),
        (json!(["approval", {"recipient": "nobody"}]), &["StepError", "nobody"]),
    ] {
        assert_says(&desk.play(json!([["try", [act]]])).await.ok()[0], words);
    }
    let plain = desk.send("writer", &script_at("turns", json!([["try", [["step", "s"]]]]))).await;
    assert_says(&plain.ok()[0], &["durable = true"]);
    let uncaught = desk.play(json!([["step_of", "s", [["make", "set"]]]])).await;
    assert_eq!(uncaught.gist(), "500 invalid-step-result");
}

#[tokio::test]
async fn a_step_is_retried_as_often_as_it_says_and_only_operators_see_why_it_failed() {
    let Some(desk) = Desk::open("") else { return };
    desk.play(json!([["step_of", "print", [["raise", 2]], {"retries": 2}]])).await.ok();
    let failed = desk.play(json!([["step_of", "print", [["raise", 99]], {"retries": 1}]])).await;
    assert_eq!((failed.gist().as_str(), desk.model.count()), ("500 internal-error", 5));
    let id = failed.body()["run_id"].take();
    assert_says(&desk.run(id.as_str().unwrap()).await["cause"], &["OutOfInk"]);
    let asked = json!({"target": "run", "run_id": id, "steps": true});
    assert!(!desk.call("writer", "INSPECT", "/", asked).await.ok().to_string().contains("ink"));
}

#[tokio::test]
async fn a_run_past_a_limit_is_told_which() {
    let limits = "[limits]\nrun_operations = 20\nrun_bytes = 200000\nruns_per_agent = 2";
    let Some(desk) = Desk::open(limits) else { return };
    for (act, gist, setting) in [
        (json!(["step", "a"]), "409 too-many-operations", "run_operations"),
        (json!(["step_of", "a", [["make", "some"]]]), "409 run-too-large", "run_bytes"),
    ] {
        let refused = desk.play(json!([["try", [["repeat", 21, [act]]]]])).await;
        assert_eq!(refused.gist(), gist);
        assert_says(&refused.body()["explanation"], &[setting]);
    }
    assert_eq!(desk.model.count(), 20);

    let waiting = json!([["signal", "go"]]);
    let first = desk.start(waiting.clone()).await;
    desk.start(waiting.clone()).await;
    let refused = desk.play(waiting.clone()).await;
    assert_eq!(refused.gist(), "429 too-many-runs");
    assert_says(&refused.body()["explanation"], &["runs_per_agent"]);
    desk.signal(&first, "go", Value::Null).await.ok();
    desk.result(&first).await;
    desk.start(waiting).await;
}

#[tokio::test]
async fn a_run_that_outlives_run_seconds_fails() {
    let Some(desk) = Desk::open("[limits]\nrun_seconds = 2") else { return };
    let id = desk.start(json!([["signal", "go"]])).await;
    assert_eq!(desk.run_when(&id, "failed").await["failure"]["reason"], "run-expired");
}

#[test]
fn an_endpoint_that_cannot_be_durable_is_refused_at_the_start() {
    if !has("python3", "-V") {
        return;
    }
    for (changes, words) in [
        (json!({"durable": true}), &["async def"][..]),
        (json!({"concurrent": true}), &["plain.json", "durable"]),
    ] {
        let site = Site::new("");
        site.write("handlers/plain.py", "def play(cx):\n    return 1\n");
        site.write("endpoints/plain.json", endpoint("SUBMIT", "/plain", "plain.play", changes));
        assert_will_not_serve(&site, words);
    }
}
