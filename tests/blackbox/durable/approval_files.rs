//! `[endpoint.approval]`: an approval that takes no code.

use serde_json::{Value, json};

use crate::{
    harness::*,
    recipes::{compose, record},
};

fn payments(approval: Value) -> Site {
    let site = probe_site("");
    let changes = json!({"approval": approval, "required_scopes": ["knowledge:write"]});
    site.write("endpoints/pay.json", endpoint("SUBMIT", "/payments", "spend", changes));
    site
}

fn pay(amount: u32) -> agtp_client::Call {
    call("SUBMIT", "/payments", json!({"value": format!("usd={amount}")}))
}

#[tokio::test]
async fn a_matching_request_waits_and_then_runs_as_its_caller_with_its_own_input() {
    let when = json!({"properties": {"value": {"minLength": 7}}});
    let stage = Stage::on(payments(json!({"recipient": "reader", "when": when})));
    assert_eq!(stage.send("writer", &pay(5)).await.gist(), "200");
    assert_eq!(stage.send("guest", &pay(500)).await.raw().status, 455);

    let request = pay(500).header("Idempotency-Key", "k");
    let id = stage.send("writer", &request).await.run_id().unwrap();
    let stage = stage.restart();
    assert_eq!(stage.send("writer", &request).await.run_id().unwrap(), id);
    let pending = stage.call("reader", "QUERY", "/escalations", Value::Null).await.ok();
    let contexts = each(&pending["escalations"], "context");
    assert_eq!(each(&contexts, "input"), json!([{"value": "usd=500"}]));
    stage.decide("reader", &id, "accepted").await.ok();
    let run = stage.run_when(&id, "completed").await;

    let read = async |id: &Value| record(&stage, id.as_str().unwrap().parse().unwrap()).await;
    let step = read(&run["steps"][1]["audit_id"]).await;
    let made = read(&step["prior_actions"][1]["audit_id"]).await;
    assert_eq!(made["caller_agent_id"], json!(stage.id("writer")), "{made}");
    assert_eq!([&made["path"], &made["status"]], [&json!("/payments"), &json!(200)]);
    assert_eq!(stage.verify(&["--whole"])["verdict"], "intact");
}

#[tokio::test]
async fn a_rejection_or_the_deadline_ends_it_and_nothing_has_run() {
    let stage = Stage::on(payments(json!({})));
    let id = stage.send("writer", &pay(1)).await.run_id().unwrap();
    stage.decide("operator", &id, "rejected").await.ok();
    let failure = stage.run_when(&id, "failed").await["failure"].take();
    assert_eq!([&failure["reason"], &failure["side_effects"]], ["approval-rejected", "none"]);

    let stage = Stage::on(payments(json!({"deadline": "1s"})));
    let id = stage.send("writer", &pay(1)).await.run_id().unwrap();
    assert_eq!(stage.run_when(&id, "failed").await["failure"]["reason"], "approval-expired");
}

#[tokio::test]
async fn a_recipes_step_and_execute_wait_for_it_too() {
    let site = payments(json!({}));
    let step = json!({"method": "SUBMIT", "path": "/payments", "input": {"value": "usd=1"}});
    compose(&site, json!([{"name": "trip", "steps": [step]}]));
    let stage = Stage::on(site);
    let action = json!({"action": "SUBMIT /payments", "parameters": {"value": "usd=1"}});
    for request in [call("SUBMIT", "/trip", json!({})), call("EXECUTE", "/", action)] {
        let id = stage.send("writer", &request).await.run_id().unwrap();
        stage.decide("operator", &id, "accepted").await.ok();
        assert!(stage.result(&id).await.get("left").is_some());
    }
}

#[test]
fn a_faulty_approval_table_is_refused_with_its_remedy() {
    for (approval, words) in [
        (json!({"recipent": "reader"}), &["pay.json", "recipient"][..]),
        (json!({"when": {"type": "nothing"}}), &["pay.json", "when"]),
        (json!({"when": {"anyOf": [{"required": ["valeu"]}]}}), &["pay.json", "valeu"]),
        (json!({"when": {"value": {"minimum": 5}}}), &["pay.json", "under properties"]),
        (json!({"deadline": "soon"}), &["pay.json", "4h"]),
    ] {
        assert_will_not_serve(&payments(approval), words);
    }
    let checked = payments(json!({"recipient": "nobody"})).run(&["check", "DIR"]).json();
    assert!(checked["warnings"].to_string().contains("approval of nobody"), "{checked}");
}
