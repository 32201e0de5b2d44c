//! INSPECT, and the verifier that walks it.

use agtp_model::{AuditId, Digest, SecretKey};
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn inspect_finds_each_record_by_id_by_head_and_by_page() {
    let stage = Stage::new("");
    let inspect = |body| call("INSPECT", "/", body);
    let (notes, auditor) = (stage.id("notes"), stage.client("operator"));
    let head = inspect(json!({"target": "chain_head", "agent_id": notes}));
    assert_eq!(auditor.send(&head).await.unwrap().gist(), "404 chain-head-not-found");
    let mut receipts = Vec::new();
    for value in 0..5 {
        let reply = stage
            .call("writer", "SET", &format!("{NOTE}?value=ignored"), json!({"value": value}))
            .await;
        let hashed = format!("SET {NOTE}?value=ignored\n{{\"value\":{value}}}");
        assert_eq!(
            (reply.record().request_hash, reply.record().path.as_deref()),
            (Some(Digest::of(hashed)), Some(NOTE))
        );
        assert_eq!(reply.record().action_id.as_deref(), Some(reply.header("Action-ID")));
        receipts.push(reply.header("Attribution-Record").to_owned());
    }
    let last = AuditId::of(&receipts[4]);
    assert_eq!(
        auditor.send(&head).await.unwrap().ok(),
        json!({"agent_id": notes, "audit_id": last, "sequence": 5})
    );
    let found =
        auditor.send(&inspect(json!({"target": "audit", "audit_id": last}))).await.unwrap().ok();
    assert_eq!(
        [&found["jws"], &found["payload"]["previous_audit_id"]],
        [&json!(receipts[4]), &json!(AuditId::of(&receipts[3]))]
    );

    let mut pages = Vec::new();
    let add = |page: Value| {
        pages.push(
            page["records"]
                .as_array()
                .unwrap()
                .iter()
                .map(|record| record["jws"].clone())
                .collect::<Value>(),
        );
        Ok(true)
    };
    auditor
        .pages(&inspect(json!({"target": "chain", "agent_id": notes, "from": 2, "limit": 3})), add)
        .await
        .unwrap();
    assert_eq!(pages, [json!(receipts[1..4]), json!(receipts[4..])]);

    for (body, expected) in [
        (json!({"target": "audit", "audit_id": AuditId::of("")}), "404 audit-record-not-found"),
        (json!({"target": "audit"}), "400 missing-parameter"),
        (json!({"target": "chain"}), "400 missing-parameter"),
        (json!({"target": "everything"}), "422 invalid-input"),
        (json!({"target": "chain", "agent_id": notes, "limit": 0}), "422 invalid-input"),
        (json!({"target": "chain", "agent_id": notes, "from": u64::MAX}), "200"),
    ] {
        assert_eq!(auditor.send(&inspect(body)).await.unwrap().gist(), expected);
    }
}

#[tokio::test]
async fn verifying_a_public_log_needs_only_the_hosts_public_files() {
    let stage = Stage::new("[audit]\nread_acl = 'public'");
    stage.call("writer", "SET", NOTE, json!({"value": 1})).await.ok();
    let [certificate, key] = ["keys/tls.crt", "keys/signing.pub"]
        .map(|file| stage.site.path(file).display().to_string());
    let verify = |path: &str, key: &[&str]| {
        let uri = format!("agtp://{}{path}", stage.host.address);
        stage.site.run(&[&["audit", "verify", &uri, "--ca", &certificate], key].concat())
    };
    let one = verify("/agents/notes", &["--key", &key]).json();
    assert_eq!(
        [&one["verdict"], &one["agents"][0]["records"], &one["agents"][0]["events"]],
        [&json!("intact"), &json!(1), &json!(1)]
    );
    assert_eq!(verify("", &["--key", &key]).json()["agents"].as_array().unwrap().len(), 7);
    let wrong = verify("", &["--key", &SecretKey::generate().public_key().to_string()]);
    assert!(
        wrong.code == Some(1) && wrong.stderr.contains("not a key that was given"),
        "{wrong:?}"
    );
    assert_eq!(verify("", &[]).code, Some(2));
}
