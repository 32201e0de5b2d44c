//! Archiving old records, and erasing a retired agent's state.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn archived_records_leave_what_verifies_and_come_back_whole() {
    let (stage, shelf) =
        (Stage::new("[storage]\nepoch_entries = 32"), tempfile::tempdir().unwrap());
    let (writer, shelf) = (stage.client("writer"), shelf.path().to_str().unwrap());
    let first = writer.send(&call("SET", NOTE, json!({"value": 0}))).await.unwrap();
    stage.call("registrar", "DEPRECATE", "/agents/echo", Value::Null).await.ok();
    stage.site.write("early", stage.site.run(&["audit", "checkpoint", "/", "--dir", "DIR"]).stdout);
    stage.site.write("receipt", first.header("Attribution-Record"));
    stage.site.run(&["key", "rotate", "DIR"]).json();
    for value in 1..100 {
        writer.send(&call("SET", NOTE, json!({"value": value}))).await.unwrap().ok();
    }
    until(async || stage.site.path("data/index/0000000002-0000000003.run").exists()).await;

    let archive = |age| {
        stage.site.run(&["audit", "archive", "DIR", "--to", shelf, "--older-than", age]).json()
    };
    assert_eq!(archive("1d")["epochs"], 0);
    let moved = archive("1ms");
    assert_eq!(moved["epochs"], 3);
    let stage = stage.restart();
    let [early, receipt, export] = ["early", "receipt", "export"]
        .map(|name| stage.site.path(name).to_str().unwrap().to_owned());
    let report = stage.verify(&["--checkpoint", &early, "--receipt", &receipt]);
    assert_eq!(
        [&report["verdict"], &report["archived"], &report["events"], &report["rotations"]],
        [&json!("intact"), &moved["records"], &json!(10), &json!(1)]
    );
    assert_eq!(stage.verify(&["--whole"])["verdict"], "indeterminate");
    assert_eq!(
        stage.site.run(&["audit", "verify", "/agents/notes", "--dir", "DIR"]).json()["records"],
        100
    );
    let (id, auditor) = (first.record().audit_id(), stage.client("reader"));
    let look_up = async || {
        stage
            .call("operator", "INSPECT", "/", json!({"target": "audit", "audit_id": id}))
            .await
            .gist()
    };
    assert_eq!(look_up().await, "410 record-archived");
    auditor
        .inclusion(&uri("/"), id, &auditor.checkpoint(&uri("/")).await.unwrap().0)
        .await
        .unwrap();
    assert!(
        stage
            .site
            .run(&["audit", "export", "/", "--out", &export, "--method", "SET", "--dir", "DIR"])
            .stderr
            .contains("archived")
    );

    let (file, copy) = (format!("{shelf}/backup"), format!("{shelf}/copy"));
    stage.site.run(&["backup", "DIR", "--out", &file]).json();
    stage.site.run(&["restore", "--accept-loss", &file, &copy]).json();
    let elsewhere = tempfile::tempdir().unwrap();
    assert_eq!(
        stage
            .site
            .run(&["audit", "unarchive", "DIR", "--from", elsewhere.path().to_str().unwrap()])
            .json()["epochs_not_found"],
        3
    );
    for site in ["DIR", &copy] {
        assert_eq!(stage.site.run(&["audit", "unarchive", site, "--from", shelf]).json(), moved);
    }
    assert_eq!(
        (look_up().await, &stage.verify(&["--whole"])["verdict"]),
        ("200".to_owned(), &json!("intact"))
    );
}

#[tokio::test]
async fn only_the_hosts_key_can_pass_a_record_off_as_archived() {
    let stage = Stage::new("");
    let reply = stage.call("writer", "SET", NOTE, json!({"value": 0})).await;
    let file = stage.site.path("export").to_str().unwrap().to_owned();
    stage.site.run(&["audit", "export", "/", "--out", &file, "--dir", "DIR"]).json();
    let facts = json!({"archived_audit_id": reply.record().audit_id(), "agent_id": stage.id("notes"), "sequence": 1, "issued_at": reply.record().issued_at});
    let stand_in = agtp_wire::signed::Signer::new(&agtp_model::SecretKey::generate())
        .sign(facts.to_string().as_bytes());
    fs::write(
        &file,
        fs::read_to_string(&file).unwrap().replace(reply.header("Attribution-Record"), &stand_in),
    )
    .unwrap();
    assert_eq!(stage.site.run(&["audit", "verify", &file, "--dir", "DIR"]).code, Some(1));
}

#[tokio::test]
async fn a_retired_agents_state_is_erased_and_its_stream_says_so() {
    let stage = Stage::with_probe("");
    stage
        .call_with("writer", ("Session-ID", "s"), ("INSERT", "/agents/probe/visits"), Value::Null)
        .await
        .ok();
    stage.call("writer", "INSERT", TALLIES, Value::Null).await.ok();
    stage.call("writer", "SET", NOTE, json!({"value": "another's"})).await.ok();
    let erase =
        || stage.site.run(&["agent", "erase", "probe", "--reason", "on request", "--dir", "DIR"]);
    assert!(erase().stderr.contains("REVOKE it first"));
    stage.call("registrar", "REVOKE", "/agents/probe", json!({"reason": "done"})).await.ok();
    assert_eq!(
        stage.call("operator", "PURGE", "/agents/probe/state", Value::Null).await.raw().status,
        401
    );

    // Its typed state, its count, their version, and its visits in the session.
    let erased = erase().json();
    assert_eq!(erased["erased_keys"], 4);
    let stage = stage.restart();
    let last =
        stage.call("reader", "INSPECT", "/agents/probe", json!({"target": "lifecycle"})).await.ok()
            ["events"][0]
            .take();
    assert_eq!(
        [&last["audit_id"], &last["payload"]["event_type"], &last["payload"]["reason"]],
        [&erased["audit_id"], &json!("agent-state-erased"), &json!("on request")]
    );
    assert_eq!(
        stage.call("registrar", "PURGE", "/agents/probe/state", Value::Null).await.ok()["erased_keys"],
        0
    );
    assert_eq!(stage.call("reader", "FETCH", NOTE, Value::Null).await.ok()["value"], "another's");
    assert_eq!(stage.verify(&["--whole"])["verdict"], "intact");
}
