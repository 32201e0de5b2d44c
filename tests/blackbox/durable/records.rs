//! What the log has of a run, and what is left of one after its agent is erased.

use agtp_model::Digest;
use serde_json::{Value, json};

use super::*;
use crate::recipes::record;

#[tokio::test]
async fn each_step_has_a_record_and_the_last_record_leads_to_them_all() {
    let Some(desk) = Desk::open("") else { return };
    let id =
        desk.start(json!([["step", "plan"], post(5), ["put", "a", 1], ["signal", "go"]])).await;
    desk.run_when(&id, "waiting").await;
    desk.signal(&id, "go", json!("a secret")).await.ok();
    let run = desk.run_when(&id, "completed").await;

    let read = async |id: &Value| record(&desk, id.as_str().unwrap().parse().unwrap()).await;
    let mut newer = read(&run["audit_id"]).await;
    assert_eq!(newer["run_records"], 5);
    let mut steps = Vec::new();
    while newer["prior_actions"][0].is_object() {
        newer = read(&newer["prior_actions"][0]["audit_id"]).await;
        assert_eq!([&newer["run_id"], &newer["agent_id"]], [&json!(id), &json!(desk.id("desk"))]);
        assert!(!newer.to_string().contains("secret"));
        steps.insert(0, json!([newer["step"]["kind"], newer["step"]["name"], newer["status"]]));
    }
    let expected = json!([
        ["step", "plan", 200],
        ["call", "INSERT /agents/bank/postings", 200],
        ["writes", null, 200],
        ["signal", "go", 202],
        ["signal", "go", 200],
    ]);
    assert_eq!(json!(steps), expected);
    assert_eq!(newer["result_hash"], json!(Digest::of(b"1")), "{newer}");
    let report = desk.verify(&["--whole"]);
    assert_eq!(
        json!([report["verdict"], report["runs"], report["run_steps"]]),
        json!(["intact", 1, 5])
    );
}

#[tokio::test]
async fn erasing_an_agent_takes_its_runs_journals_from_the_disk() {
    const SECRET: &str = "a-result-that-is-to-be-erased";
    let Some(desk) = Desk::open("") else { return };
    let mut ids = Vec::new();
    for waits in [1, 2] {
        let id = desk.start(json!([["repeat", waits, [["signal", "go"]]]])).await;
        desk.signal(&id, "go", json!(SECRET)).await.ok();
        until(async || desk.run(&id).await["steps"][0]["status"] == "completed").await;
        ids.push(id);
    }
    let is_on_disk = || {
        let has_it =
            |bytes: &Vec<u8>| bytes.windows(SECRET.len()).any(|part| part == SECRET.as_bytes());
        files_below(&desk.site.path("data")).values().any(has_it)
    };
    assert!(is_on_disk());
    desk.call("registrar", "REVOKE", "/agents/desk", json!({"reason": "done"})).await.ok();
    desk.call("registrar", "PURGE", "/agents/desk/state", Value::Null).await.ok();
    desk.call("registrar", "OPTIMIZE", "/store", Value::Null).await.ok();
    for id in ids {
        assert_eq!(desk.signal(&id, "go", Value::Null).await.gist(), "404 run-not-found");
    }
    until(async || !is_on_disk()).await;
    assert_eq!(desk.verify(&["--whole"])["verdict"], "intact");
}
