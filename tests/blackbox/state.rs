//! An operator's look at an agent's state.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn an_operator_reads_state_in_pages_and_each_look_leaves_a_record() {
    let stage = Stage::with_probe("");
    let state = |words: &[&str]| stage.site.run(&[&["state"], words, &["--dir", "DIR"]].concat());
    let large = "x".repeat(600_000);
    for (key, value) in [("a", json!(large)), ("b", json!(large)), ("c", json!({"n": [1, null]}))] {
        stage
            .call("writer", "SET", &format!("/agents/notes/notes/{key}"), json!({"value": value}))
            .await
            .ok();
    }
    let first = stage.call("operator", "INSPECT", "/agents/notes/state", Value::Null).await;
    assert_eq!(first.record().target_agent_id, Some(stage.id("notes")));
    assert!(stage.chain(stage.host_id().await).await.contains(&first.record().audit_id()));
    assert_eq!(
        (each(&first.ok()["entries"], "key"), &first.ok()["next"]),
        (json!(["a", "b"]), &json!("b"))
    );

    assert_eq!(
        state(&["list", "notes"]).json(),
        json!({"a": large, "b": large, "c": {"n": [1, null]}})
    );
    assert_eq!(state(&["list", "notes", "--prefix", "c"]).json(), json!({"c": {"n": [1, null]}}));
    assert_eq!(state(&["get", "notes", "c"]).json(), json!({"n": [1, null]}));
    assert!(state(&["get", "notes", "d"]).stderr.contains("no key"));
    stage.call("writer", "INSERT", TALLIES, json!({})).await.ok();
    assert!(state(&["list", "probe"]).json().get("$typed").is_some());

    for (caller, refusal) in [("writer", "403 operator-only"), ("notes", "403 operator-only")] {
        assert_eq!(
            stage.call(caller, "INSPECT", "/agents/notes/state", Value::Null).await.gist(),
            refusal
        );
    }
    assert_eq!(state(&["get", "notes", "c", "--as", "anonymous"]).code, Some(1));
}
