//! The gate: contracts for requests that ask for an endpoint that is not there.

use serde_json::{Value, json};

use crate::{
    harness::*,
    negotiation::{ALLOW, GATE, id_of, present, stage_with},
};

#[tokio::test]
async fn each_lock_of_the_gate_refuses_in_its_own_way() {
    let stage = stage_with("");
    let knock = async |caller, path| {
        stage.call_with(caller, ALLOW, ("ARCHIVE", path), json!({"text": "hi"})).await
    };
    assert_eq!(
        stage.call("dealer", "ARCHIVE", "/memos", Value::Null).await.gist(),
        "404 endpoint-not-found"
    );
    assert_eq!(knock("dealer", "/memos").await.gist(), "464 rcns-disabled");
    let patterns = stage.call("anonymous", "DISCOVER", "/patterns", Value::Null).await.ok();
    assert_eq!(
        (
            &patterns["rcns_enabled"],
            &patterns["patterns"][0]["method"],
            &patterns["patterns"][0]["path_regex"]
        ),
        (&json!(false), &json!("ARCHIVE"), &json!("/memos"))
    );

    stage.site.write("agtp-server.toml", "[policies.rcns]\nenabled = true");
    stage.reload().await;
    assert_eq!(knock("writer", "/memos").await.gist(), "455 scope-exceeded");
    let unclaimed = call("ARCHIVE", "/memos", Value::Null)
        .header(ALLOW.0, ALLOW.1)
        .scope("knowledge:write".parse().unwrap());
    assert_eq!(stage.send("dealer", &unclaimed).await.gist(), "262 scope-required");
    let untrusted = knock("dealer", "/memos").await;
    let attempt = stage
        .call(
            "operator",
            "INSPECT",
            "/",
            json!({"target": "rcns-attempt", "attempt_id": untrusted.header("RCNS-Attempt-Id")}),
        )
        .await
        .ok();
    assert_eq!(
        (&attempt["reason"], &attempt["locks"]),
        (
            &json!("trust-tier-insufficient"),
            &json!({"opt_in": true, "policy": true, "scope": true, "trust": false})
        )
    );

    stage.site.write("agtp-server.toml", format!("{GATE}rate_limit_per_minute = 3"));
    stage.reload().await;
    assert_eq!(knock("dealer", "/nothing").await.gist(), "464 composition-impossible");
    let id = id_of(&knock("dealer", "/memos").await);
    assert_eq!(
        (id_of(&knock("dealer", "/memos").await), crate::recipes::has_note(&stage, "1").await),
        (id.clone(), false)
    );
    let limited = knock("dealer", "/memos").await;
    assert_eq!((limited.response().status, &limited.body()["scope"]), (429, &json!("rcns")));
    assert_eq!(
        stage.call("dealer", "ARCHIVE", "/memos", json!({"text": "hi"})).await.response().status,
        404
    );
    assert_eq!(
        present(&stage, "dealer", &id).await.record().negotiation_origin.as_deref(),
        Some("rcns-gate")
    );
}

#[tokio::test]
async fn an_optimistic_gate_runs_at_once_and_a_repeat_does_not_run_again() {
    let stage = stage_with(&format!("{GATE}mode = 'optimistic'"));
    let save = call("ARCHIVE", "/memos", json!({"text": "hi"}))
        .header(ALLOW.0, ALLOW.1)
        .header("Idempotency-Key", "k");
    let (first, again) = (stage.send("dealer", &save).await, stage.send("dealer", &save).await);
    assert_eq!(
        (first.ok(), again.record().repeat_of),
        (json!({"key": "1"}), Some(first.record().audit_id()))
    );
    assert!(
        first.header("Contract-Synthesized").starts_with("syn-")
            && again.header("Contract-Synthesized") == first.header("Contract-Synthesized")
    );
    assert_eq!(
        stage.call_with("dealer", ALLOW, ("FETCH", "/notes"), json!({"key": "1"})).await.ok(),
        json!({"value": "hi"})
    );
}
