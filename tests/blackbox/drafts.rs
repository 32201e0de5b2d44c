//! Small rules of the drafts that belong to no feature.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn the_base_drafts_standard_verbs_are_methods_and_may_still_be_paths() {
    let verbs = ["COLLABORATE", "LEARN", "LOG", "MAP", "SEND", "SYNC", "TRANSLATE"];
    let site = probe_site("");
    for verb in verbs {
        mirror(&site, verb, &format!("/{}", verb.to_lowercase()), json!({}));
    }
    let stage = Stage::on(site);
    for verb in verbs {
        stage.call("writer", verb, &format!("/{}", verb.to_lowercase()), json!({})).await.ok();
    }
    assert_eq!(stage.call("writer", "RUN", "/run", json!({})).await.raw().status, 404);
}

#[tokio::test]
async fn describe_with_no_path_gives_a_retired_agents_410() {
    let stage = Stage::new("");
    stage.call("registrar", "REVOKE", "/agents/guest", json!({"reason": "done"})).await.ok();
    let ask = async |verb| {
        stage
            .raw(format!("AGTP/1.0 {verb}\r\nAgent-ID: {}\r\n\r\n", stage.id("guest")))
            .await
            .gist()
    };
    assert_eq!(
        [ask("DESCRIBE").await, ask("QUERY").await],
        ["410 agent-retired", "401 agent-retired"]
    );
}

#[tokio::test]
async fn propose_needs_an_agent_and_takes_an_endpoint_as_its_body() {
    let stage = Stage::new("");
    let endpoint = json!({"method": "FETCH", "path": "/nothing"});
    let wrapped = json!({"endpoint": endpoint});
    let anonymous = stage.call("anonymous", "PROPOSE", "/", wrapped.clone()).await;
    assert_eq!(anonymous.gist(), "262 authorization-required");
    let media_type = ("Content-Type", "application/vnd.agtp.endpoint+json");
    let bare = stage.call_with("writer", media_type, ("PROPOSE", "/"), endpoint.clone()).await;
    assert_eq!(bare.body(), stage.call("writer", "PROPOSE", "/", wrapped).await.body());
    assert_ne!(bare.body(), stage.call("writer", "PROPOSE", "/", endpoint).await.body());
}

#[tokio::test]
async fn an_experiment_keeps_its_tier_and_archetype_when_it_is_replaced() {
    let stage = Stage::new("");
    stage.site.agent("trial", &["--kind", "echo", "--tier", "3", "--archetype", "monitor"]);
    for _ in 0..2 {
        let reply = stage.call("operator", "DISCOVER", "/agents/trial/genesis", Value::Null).await;
        let genesis = reply.ok();
        assert_eq!([&genesis["archetype"], &genesis["org_label"]], ["monitor", "X-trial"]);
        assert_eq!(reply.header("Trust-Tier"), "3");
        stage.site.run(&["agent", "replace", "trial", "--scope", "a:b", "--dir", "DIR"]).json();
    }
    let refused = stage.site.run(&["agent", "new", "x", "--archetype", "poet", "--dir", "DIR"]);
    assert!(refused.stderr.contains("orchestrator"), "{refused:?}");
}

#[test]
fn call_unverified_talks_to_a_host_whose_receipt_cannot_be_checked_and_says_so() {
    let stage = Stage::new("");
    let stranger = agtp_model::SecretKey::generate().public_key().to_string();
    let call = ["call", "DESCRIBE", "/", "--dir", "DIR", "--key", &stranger];
    assert_eq!(stage.site.run(&call).code, Some(1));
    let ran = stage.site.run(&[&call[..], &["--unverified"]].concat());
    assert!(ran.json()["verified"] == false && ran.stderr.contains("NOT verified"), "{ran:?}");
}

#[tokio::test]
async fn confirm_takes_an_action_id() {
    let stage = Stage::new("");
    let written = stage.call("writer", "SET", NOTE, json!({"value": 1})).await;
    let confirm = async |id: &str| {
        stage.call("writer", "CONFIRM", "/", json!({"target_id": id, "status": "accepted"})).await
    };
    let receipt = confirm(written.header("Action-ID")).await.ok();
    assert_eq!(receipt["target_type"], "record");
    assert_eq!(confirm(written.header("Action-ID")).await.ok(), receipt);
    assert_eq!(confirm(written.header("Response-ID")).await.gist(), "404 target-not-found");
}

#[tokio::test]
async fn a_published_contract_is_in_the_manifest_and_serves_every_caller_within_its_scope() {
    use crate::negotiation::{id_of, memo, stage_with};
    let stage = stage_with("");
    let id = id_of(&stage.call("writer", "PROPOSE", "/", json!({"endpoint": memo()})).await);
    let archive = async |stage: &Stage, caller| {
        stage.call(caller, "ARCHIVE", "/memos", json!({"text": "a"})).await.gist()
    };
    let manifest = async |stage: &Stage| {
        let reply = stage.call("anonymous", "DISCOVER", "/", Value::Null).await;
        let is_listed = each(&reply.ok()["endpoints"], "path").to_string().contains("/memos");
        (reply.header("AGTP-API-Version").to_owned(), is_listed)
    };
    let before = manifest(&stage).await;
    assert!(!before.1 && archive(&stage, "dealer").await.starts_with("404"));
    let path = format!("/hosting/contracts/{id}");
    assert_eq!(stage.call("writer", "PUBLISH", &path, json!({})).await.gist(), "403 admin-only");
    let publish = ["contract", "publish", &id, "--dir", "DIR"];
    let published = stage.site.run(&publish).json()["synthesis_id"].take();
    assert!(stage.site.run(&publish).stderr.contains("withdraw that first"));
    stage.call("writer", "SUSPEND", "/", json!({"synthesis_id": id})).await.ok();

    let stage = stage.restart();
    let during = manifest(&stage).await;
    assert!(during.1 && during.0 != before.0);
    assert_eq!(archive(&stage, "dealer").await, "200");
    assert_eq!(archive(&stage, "reader").await, "455 scope-exceeded");
    stage.site.run(&["contract", "withdraw", published.as_str().unwrap(), "--dir", "DIR"]).json();
    let after = manifest(&stage).await;
    assert!(!after.1 && after.0 != during.0 && archive(&stage, "dealer").await.starts_with("404"));
    assert_eq!(stage.verify(&[])["verdict"], "intact");
}

#[tokio::test]
async fn a_document_has_its_certificate_and_a_score_that_no_request_moves() {
    let site = cast(Site::new(""));
    site.run(&["cert", "issue", "echo", "--dir", "DIR"]).json();
    let stage = Stage::on(site);
    let document =
        async || stage.call("anonymous", "DISCOVER", "/agents/echo", Value::Null).await.ok();
    let before = document().await;
    assert_eq!(before["cert_status"], "active");
    assert_eq!(
        before["trust_score_dimensions"],
        json!({"provenance": 0.5, "behavioral_history": 0.5})
    );
    for method in ["QUERY", "SET", "NONSENSE"] {
        stage.call("echo", method, ECHOES, json!([])).await;
    }
    assert_eq!(document().await["trust_score"], 0.5);
    let fingerprint = &before["cert_fingerprint"];
    stage.configure(format!("[mtls]\nrevoked = [{fingerprint}]")).await;
    assert_eq!(document().await["cert_status"], "revoked");
}
