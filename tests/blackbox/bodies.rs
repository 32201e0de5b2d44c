//! Bodies, envelopes, headers and pipelining.

use agtp_wire::body::Format;
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn any_json_survives_the_store_and_a_restart() {
    let stage = Stage::new("");
    let value = json!({
        "numbers": [9_007_199_254_740_993_u64, u64::MAX, i64::MIN, 117.633_311_394_000_17, 1.0],
        "text": "Zoë 株 🌲 \u{0}",
        "empty": [null, {}, []],
        "$serde_json::private::RawValue": "1",
        "long": "x".repeat(300_000),
    });
    let key = format!(
        "/agents/notes/notes/{}",
        agtp_model::encode_segment(&format!("../a/b?{}", "🌲".repeat(100)))
    );
    stage.call("writer", "SET", &key, json!({"value": value})).await.ok();
    stage.call("writer", "SET", NOTE, json!({"value": null})).await.ok();
    let stage = stage.restart();
    assert_eq!(
        stage.call("reader", "FETCH", &key, Value::Null).await.json().unwrap()["value"],
        value
    );
    assert_eq!(stage.call("reader", "FETCH", NOTE, Value::Null).await.ok(), json!({"value": null}));
    for removed in [true, false] {
        assert_eq!(
            stage.call("writer", "REMOVE", NOTE, Value::Null).await.ok(),
            json!({"removed": removed})
        );
    }
}

#[tokio::test]
async fn agents_of_one_kind_do_not_share_state() {
    let stage = Stage::new("");
    stage.site.agent("other", &["--kind", "memory"]);
    stage.call("writer", "SET", NOTE, json!({"value": 1})).await.ok();
    assert_eq!(
        stage.call("reader", "FETCH", "/agents/other/notes/a", Value::Null).await.gist(),
        "422 note_not_found"
    );
}

#[tokio::test]
async fn yaml_goes_in_and_comes_out() {
    let stage = Stage::new("");
    stage
        .send(
            "writer",
            &call("SET", NOTE, Value::Null).body("value:\n  - no\n  - 7\n", Format::Yaml),
        )
        .await
        .ok();
    let reply = stage
        .send(
            "reader",
            &call("FETCH", NOTE, Value::Null).header("Accept", "application/vnd.agtp+yaml"),
        )
        .await;
    assert_eq!(reply.header("Content-Type"), "application/vnd.agtp+yaml");
    assert!(reply.response().body.starts_with(b"value:"));
    assert_eq!(reply.json().unwrap(), json!({"value": ["no", 7]}));
    // The client checks each document's signature, so these also show that YAML loses nothing.
    for path in ["/", "/agents/notes", "/agents/notes/genesis", "/agents?format=namespace"] {
        let reply = stage
            .send(
                "anonymous",
                &call("DISCOVER", path, Value::Null).header("Accept", "application/yaml"),
            )
            .await;
        assert!(
            reply.response().status == 200 && reply.header("Content-Type").ends_with("+yaml"),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_reply_mirrors_the_envelope() {
    let stage = Stage::new("");
    let enveloped =
        json!({"method": "QUERY", "task_id": "t-1", "parameters": {"text": "hi"}, "context": {}});
    let reply = stage.call("reader", "QUERY", ECHOES, enveloped.clone()).await;
    let attribution = json!({"server_id": reply.header("Server-ID"), "agent_id": stage.id("echo"), "response_id": reply.header("Response-ID")});
    assert_eq!(
        reply.ok(),
        json!({"status": 200, "task_id": "t-1", "result": {"text": "hi"}, "attribution": attribution})
    );
    let reply =
        stage.send("reader", &call("QUERY", ECHOES, enveloped).header("Task-ID", "t-2")).await;
    assert_eq!(
        (&reply.ok()["task_id"], reply.record().task_id.as_deref()),
        (&json!("t-2"), Some("t-2"))
    );
}

#[tokio::test]
async fn bad_bodies_are_refused_by_name_and_change_nothing() {
    let stage = Stage::new("");
    let deep = format!(r#"{{"value":{}{}}}"#, "[".repeat(64), "]".repeat(64));
    for (body, expected, names) in [
        (r#"{"value":1,"colour":2}"#, "422 invalid-input", "colour"),
        ("{}", "422 invalid-input", "value"),
        (r#"{"value":1,"key":"b"}"#, "422 invalid-input", "path"),
        ("[1]", "422 invalid-input", "object"),
        (r#"{"value":1,"value":2}"#, "400 invalid-body", "twice"),
        (r#"{"value":18446744073709551617}"#, "400 invalid-body", "as a string"),
        (r#"{"value":"#, "400 invalid-body", "line 1"),
        (&deep, "400 invalid-body", "deeper than 64"),
    ] {
        let reply = stage
            .send("writer", &call("SET", NOTE, Value::Null).body(body.to_owned(), Format::Json))
            .await;
        assert_eq!(reply.gist(), expected, "{body}");
        assert!(reply.failure().unwrap().explanation.contains(names), "{}", reply.body());
    }
    let text = call("SET", NOTE, json!({"value": 1})).header("Content-Type", "text/plain");
    assert_eq!(stage.send("writer", &text).await.gist(), "400 unsupported-media-type");
    assert_eq!(stage.call("reader", "FETCH", NOTE, Value::Null).await.gist(), "422 note_not_found");
}

#[tokio::test]
async fn responses_carry_the_drafts_headers_and_no_secret() {
    let stage = Stage::new("[server]\nserver_id = 'agents.example.com'");
    stage.site.agent("odd", &["--kind", "echo", "--owner", "Zoë\r\nTrust-Tier: 1"]);
    let sent = [
        ("Request-ID", "r-1"),
        ("Task-ID", "tâche"),
        ("Session-ID", "s-1"),
        ("Authorization", "Bearer hunter2"),
    ];
    let with_headers = |call| {
        sent.iter().fold(call, |call: agtp_client::Call, (name, value)| call.header(name, value))
    };
    let reply = stage
        .send(
            "writer",
            &with_headers(call("QUERY", "/agents/odd/echoes?text=private", Value::Null)),
        )
        .await;
    for (name, value) in sent[..3].iter().copied().chain([
        ("Server-ID", "agents.example.com"),
        ("Agent-ID", &stage.id("writer").to_string()),
        ("Owner-ID", "Zo%C3%AB%0D%0ATrust-Tier: 1"),
        ("Trust-Tier", "2"),
        ("Verification-Path", "org-asserted"),
        ("Trust-Warning", "verification-incomplete"),
        ("AGTP-Methods-Version", "1.0"),
        ("Content-Type", "application/vnd.agtp+json"),
    ]) {
        assert_eq!(reply.header(name), value, "{name}");
    }
    assert!(reply.header("Supported-Methods").starts_with("QUERY, DISCOVER, DESCRIBE, INSPECT"));
    let record = json!(**reply.record()).to_string();
    assert!(
        record.contains(r#""caller_owner_id":"Example Ltd""#)
            && !record.contains("hunter2")
            && !record.contains("private")
    );

    assert_eq!(
        stage.send("reader", &with_headers(call("SET", NOTE, Value::Null))).await.gist(),
        "455 scope-exceeded"
    );
    until(async || stage.site.log().contains("scope-exceeded")).await;
    assert!(!stage.site.log().contains("hunter2"));
    let long = call("QUERY", ECHOES, Value::Null).header("Request-ID", &"x".repeat(257));
    assert_eq!(stage.send("writer", &long).await.gist(), "400 value-too-long");
}

#[tokio::test]
async fn pipelined_requests_run_and_are_answered_in_order() {
    let stage = Stage::new("");
    let (credentials, mut bytes) = (stage.credentials("writer+cert"), Vec::new());
    for round in 0..40 {
        for call in [
            call("SET", NOTE, json!({"value": round})),
            call("FROB", "/", Value::Null),
            call("FETCH", NOTE, Value::Null),
        ] {
            call.to_request(&credentials).unwrap().encode(&mut bytes);
        }
    }
    let mut connection = stage.connect("writer+cert").await;
    connection.write(&bytes).await.unwrap();
    for round in 0..40 {
        assert_eq!(connection.read().await.unwrap().ok(), json!({"key": "a"}));
        assert_eq!(connection.read().await.unwrap().status, 459);
        assert_eq!(connection.read().await.unwrap().ok(), json!({"value": round}));
    }
}
