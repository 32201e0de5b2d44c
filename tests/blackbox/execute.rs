//! EXECUTE: an endpoint by its action, and carried payloads.

use agtp_wire::body::Format;
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn an_action_runs_under_its_endpoints_scopes_schema_and_policy() {
    let stage = Stage::with_probe("[policies.methods]\ndisallow = ['REMOVE']");
    let execute = async |caller, agent, body| {
        stage.call(caller, "EXECUTE", &format!("/agents/{agent}"), body).await
    };
    let note = json!({"key": "a", "value": 1});
    for action in ["set_notes", "set", "SET /notes/{key}", "SET /notes/a"] {
        let reply = execute("writer", "notes", json!({"action": action, "parameters": note})).await;
        assert_eq!(
            (&reply.ok()["status"], &reply.ok()["result"]),
            (&json!(200), &json!({"key": "a"}))
        );
        assert_eq!(
            (reply.record().agent_id, reply.record().action.as_deref()),
            (stage.id("notes"), Some("SET /notes/{key}"))
        );
    }
    assert_eq!(
        execute("reader", "notes", json!({"action": "set", "parameters": note})).await.gist(),
        "455 scope-exceeded"
    );
    assert_eq!(
        execute("writer", "notes", json!({"action": "REMOVE /notes/a"})).await.gist(),
        "422 unknown-action"
    );
    assert_eq!(
        execute("writer", "probe", json!({"action": "NOTIFY /"})).await.gist(),
        "422 unknown-action"
    );
    assert_eq!(
        execute("writer", "probe", json!({"action": "insert"})).await.gist(),
        "422 ambiguous-action"
    );
    execute("writer", "notes", json!({"action": "set", "parameters": {"key": "a"}}))
        .await
        .assert_names("value");
    execute("writer", "notes", json!({"parameters": note})).await.assert_names("action");
    execute("writer", "notes", json!({"action": "set", "parameters": 1}))
        .await
        .assert_names("parameters");

    let enveloped = json!({"method": "EXECUTE", "task_id": "t", "parameters": {"action": "insert_tallies", "idempotency_key": "k"}});
    let first = execute("writer", "probe", enveloped.clone()).await.ok();
    let stage = stage.restart();
    assert_eq!(stage.call("writer", "EXECUTE", "/agents/probe", enveloped).await.ok(), first);
    assert_eq!((&first["task_id"], stage.tally().await), (&json!("t"), json!(1)));
}

#[tokio::test]
async fn a_payload_goes_to_the_handler_of_its_type_and_headers_win() {
    let site = probe_site("");
    site.agent("probe", &["--kind", "probe"]);
    mirror(
        &site,
        "SUBMIT",
        "/forms",
        json!({"agent": "probe", "payload_type": "application/vnd.forms+json", "required_scopes": ["knowledge:write"]}),
    );
    let stage = Stage::on(site);
    let execute = |body: Value| call("EXECUTE", "/agents/probe", body);
    let lies = json!({"task_id": "other", "agent_id": stage.id("operator")});
    let typed = execute(
        json!({"task_id": "body", "parameters": {"action": "open", "payload_type": "Text/X-Parcel", "payload": lies}}),
    );
    let reply = stage
        .send(
            "reader",
            &typed.header("Task-ID", "header").header("Content-Type", "application/vnd.forms+json"),
        )
        .await;
    assert_eq!(
        reply.ok()["result"],
        json!({"payload": lies, "caller": stage.id("reader"), "task_id": "header"})
    );

    let raw = execute(Value::Null)
        .body("plain words", Format::Json)
        .header("Content-Type", "text/x-parcel; charset=utf-8");
    assert_eq!(stage.send("reader", &raw).await.ok()["result"]["payload"], "plain words");
    for body in [
        json!({"value": 3}),
        json!({"action": "file", "payload": {"value": 3}, "payload_type": "x/unknown"}),
    ] {
        let form = execute(body).header("Content-Type", "application/vnd.forms+json");
        assert_eq!(stage.send("writer", &form).await.ok()["result"], json!({"value": 3}));
        assert_eq!(stage.send("reader", &form).await.gist(), "455 scope-exceeded");
    }
    let unknown = execute(json!({"action": "file", "payload": {}, "payload_type": "x/unknown"}));
    assert_eq!(stage.send("writer", &unknown).await.gist(), "422 unsupported-payload-type");
}
