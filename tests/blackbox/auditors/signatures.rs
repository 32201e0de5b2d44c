//! Callers' own signatures in the log, against a host that invents or repeats a call.

use agtp_model::{SecretKey, base64url};
use agtp_wire::signed::Signer;
use serde_json::{Value, json};

use super::assert_has;
use crate::{
    export::{entry, export, reseal, resign, signing_key, text, verify_lines},
    harness::*,
};

#[tokio::test]
async fn a_host_cannot_invent_alter_or_repeat_a_signed_call() {
    let stage = Stage::new("");
    let writer = stage.id("writer");
    for value in [1, 2] {
        stage.call("writer", "SET", NOTE, json!({"value": value})).await.ok();
    }
    let honest = export(&stage, "log", &[]);
    let key = signing_key(&stage.site);
    let genesis = stage.site.path("agents/writer.genesis.json");
    let report = verify_lines(&stage.site, &honest, &["--genesis", text(&genesis)]);
    assert_eq!([&report["verdict"], &report["signed_calls"]], [&json!("intact"), &json!(2)]);

    let last = honest.iter().rposition(|line| entry(line).1["method"] == "SET").unwrap();
    let [first, second] = [last - 1, last].map(|place| entry(&honest[place]).1);
    let stranger = SecretKey::generate();
    let signed = second["request_signature"]["jws"].as_str().unwrap().split('.').nth(1).unwrap();
    let jws =
        Signer::named(&stranger, &writer.to_string()).sign(&base64url::decode(signed).unwrap());
    let by_the_host = json!({"key": stranger.public_key(), "jws": jws});
    let by_another_key =
        with(second["request_signature"].clone(), json!({"key": stranger.public_key()}));
    let repeated = json!({
        "request_signature": first["request_signature"], "request_hash": first["request_hash"],
        "request_id": first["request_id"],
    });
    for (changes, words) in [
        (json!({"path": "/agents/notes/notes/b"}), "signature does not hold"),
        (json!({"method": "REMOVE"}), "signature does not hold"),
        (json!({"caller_agent_id": stage.id("reader")}), "signature does not hold"),
        (json!({"request_signature": by_another_key}), "signature does not hold"),
        (json!({"request_signature": by_the_host}), "was not given"),
        (repeated, "same signature"),
    ] {
        let mut lines = honest[..=last].to_vec();
        resign(&mut lines[last], &key, changes.clone());
        reseal(&mut lines, &key);
        let report = verify_lines(&stage.site, &lines, &[]);
        assert_eq!(report["verdict"], "broken", "{changes}");
        assert_has(&report["fault"].to_string(), &[words]);
    }

    // With no signature at all, it can only be counted.
    assert_eq!(report["unsigned_calls"], json!({}));
    let mut lines = honest[..=last].to_vec();
    resign(&mut lines[last], &key, json!({"request_signature": null, "parent_response_id": "x"}));
    reseal(&mut lines, &key);
    let report = verify_lines(&stage.site, &lines, &["--genesis", text(&genesis)]);
    assert_eq!(report["unsigned_calls"], json!({writer.to_string(): 1}));
}

#[tokio::test]
async fn a_query_stays_out_of_the_log() {
    let stage = Stage::new("");
    let reply =
        stage.call("writer", "QUERY", &format!("{ECHOES}?text=confidential"), Value::Null).await;
    let kept = json!(reply.record().request_signature);
    let signed = kept["jws"].as_str().unwrap().split('.').nth(1).unwrap();
    let signed = String::from_utf8(base64url::decode(signed).unwrap()).unwrap();
    assert!(signed.contains(ECHOES) && !signed.contains("confidential"), "{signed}");
    assert_eq!(stage.verify(&["--whole"])["verdict"], "intact");
}
