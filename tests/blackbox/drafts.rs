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
