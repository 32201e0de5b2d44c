//! Agents register others from a template.

use agtp_client::Credentials;
use agtp_model::SecretKey;
use serde_json::{Value, json};

use crate::harness::*;

const CONFIG: &str = "
[policies]
caller_proof = 'optional'

[templates.customer]
kind = 'memory'
scope = ['knowledge:query', 'knowledge:write']
name_prefix = 'c-'
quota = 600
";

fn stage() -> Stage {
    let site = cast(Site::new(CONFIG));
    site.agent(
        "sponsor",
        &["--scope", "agents:register,knowledge:*,payments:*", "--owner", "Tenant One"],
    );
    Stage::on(site)
}

fn applicant(name: &str) -> Value {
    json!({"name": name, "public_key": SecretKey::generate().public_key()})
}

fn bulk(applicants: impl IntoIterator<Item = Value>) -> Value {
    json!({"template": "customer", "agents": applicants.into_iter().collect::<Value>()})
}

#[tokio::test]
async fn a_new_agent_has_its_sponsors_owner_and_calls_with_its_own_key() {
    let (stage, key) = (stage(), SecretKey::generate());
    let body = json!({"template": "customer", "name": "c-1", "public_key": key.public_key(), "scope": ["knowledge:write"]});
    let made =
        stage.call("sponsor", "REGISTER", "/agents", body.clone()).await.ok()["agents"][0].take();
    let again = stage.call("sponsor", "REGISTER", "/agents", body.clone()).await.ok();
    assert_eq!(
        [&again["agents"][0]["agent_id"], &again["agents"][0]["audit_id"]],
        [&made["agent_id"], &Value::Null]
    );

    let stage = stage.restart();
    let genesis = stage.client("anonymous").genesis(&uri("/agents/c-1")).await.unwrap();
    assert_eq!(
        [&genesis.document()["owner"], &genesis.document()["scope"]],
        [&json!("Tenant One"), &json!(["knowledge:write"])]
    );
    let itself = client(
        &stage.site,
        &stage.host.address,
        Credentials::signing(genesis.id(), "knowledge:write".parse().unwrap(), &key),
    );
    itself.send(&call("SET", "/agents/c-1/notes/a", json!({"value": 1}))).await.unwrap().ok();
    let event = stage
        .call("anonymous", "INSPECT", "/", json!({"target": "audit", "audit_id": made["audit_id"]}))
        .await
        .ok();
    assert_eq!(event["payload"]["authorized_by"], format!("agent:{}", stage.id("sponsor")));
    assert!(!stage.site.path("agents/c-1.genesis.json").exists());

    stage.call("registrar", "REVOKE", "/agents/c-1", json!({"reason": "gone"})).await.ok();
    assert_eq!(stage.call("sponsor", "REGISTER", "/agents", body).await.response().status, 409);
}

#[tokio::test]
async fn a_bulk_is_added_whole_or_not_at_all_within_scope_and_quota() {
    let stage = stage();
    let many = |range: std::ops::Range<u32>| {
        bulk(range.map(|number| applicant(&format!("c-{number}-{}", "x".repeat(50)))))
    };
    assert_eq!(
        stage.call("sponsor", "REGISTER", "/agents", many(0..598)).await.ok()["agents"]
            .as_array()
            .unwrap()
            .len(),
        598
    );
    let stage = stage.restart();

    let wide = json!({"name": "c-wide", "public_key": applicant("")["public_key"], "scope": ["payments:send"]});
    let register = |body| call("REGISTER", "/agents", body);
    let good = || bulk([applicant("c-good")]);
    for (caller, call, expected) in [
        ("sponsor", register(many(600..603)), "403 quota-exceeded"),
        ("sponsor", register(many(597..599)), "409 agent-exists"),
        ("sponsor", register(bulk([applicant("c-twin"), applicant("c-twin")])), "409 agent-exists"),
        ("sponsor", register(bulk([applicant("c-good"), wide])), "455 scope-exceeds-parent"),
        (
            "sponsor",
            register(good()).scope("agents:register".parse().unwrap()),
            "455 scope-exceeds-parent",
        ),
        ("sponsor", register(bulk([applicant("other")])), "422 invalid-input"),
        ("sponsor", register(bulk([json!({"name": "c-keyless"})])), "422 invalid-input"),
        (
            "sponsor",
            register(json!({"template": "nothing", "agents": [applicant("c-good")]})),
            "404 template-not-found",
        ),
        ("writer", register(good()), "455 scope-exceeded"),
        ("anonymous", register(good()), "401 agent-unauthenticated"),
        (
            "anonymous",
            register(good()).header("Agent-ID", &stage.id("sponsor").to_string()),
            "401 possession-unproven",
        ),
    ] {
        assert_eq!(stage.send(caller, &call).await.gist(), expected);
    }
    let agents = stage.site.run(&["agent", "list", "--dir", "DIR", "--sleeping"]).json();
    assert_eq!(agents.as_array().unwrap().len(), 598 + 7);
}
