//! `delegation_permitted` and `max_delegation_depth` in an Identity Document.

use serde_json::{Value, json};

use crate::{
    delegation::{HOUR, order, with_boss},
    harness::*,
    peers::pair,
    trust::edit_document,
};

async fn set_policy(stage: &Stage, agent: &str, policy: Value) -> String {
    let none = json!({"delegation_permitted": null, "max_delegation_depth": null});
    edit_document(&stage.site, agent, none);
    edit_document(&stage.site, agent, policy);
    stage.reload().await
}

#[tokio::test]
async fn a_chain_goes_no_further_than_each_members_document_allows() {
    let stage = with_boss("");
    let hand = |from, to, scope: &str, under| {
        stage.credentials(from).delegate(stage.id(to), scope.parse().unwrap(), HOUR, under).unwrap()
    };
    let first = hand("boss", "echo", "knowledge:query,knowledge:write", None);
    let second = hand("echo", "reader", "knowledge:write", Some(&first));
    let set = || call("SET", NOTE, json!({"value": 1}));
    for (agent, policy, failing_hop) in [
        ("boss", json!({"delegation_permitted": false}), Some(1)),
        ("boss", json!({"delegation_permitted": false, "max_delegation_depth": 5}), Some(1)),
        ("boss", json!({"max_delegation_depth": 0}), Some(1)),
        ("boss", json!({"delegation_permitted": true, "max_delegation_depth": 1}), Some(2)),
        ("boss", json!({"max_delegation_depth": 2}), None),
        ("echo", json!({"delegation_permitted": false}), Some(2)),
        ("echo", json!({"max_delegation_depth": 1}), None),
        ("reader", json!({"delegation_permitted": false}), None),
    ] {
        set_policy(&stage, agent, policy.clone()).await;
        let reply = stage.send("reader", &set().under(&second)).await;
        let expected = failing_hop.map_or("200", |_| "551 depth-exceeded");
        assert_eq!(reply.gist(), expected, "{agent} {policy}");
        assert_eq!(reply.body()["failing_hop"], json!(failing_hop), "{agent} {policy}");
    }

    let task = json!({"method": "SET", "path": NOTE, "parameters": {"value": 1}});
    let task = order(&hand("boss", "notes", "knowledge:write", None), task);
    for policy in [json!({"delegation_permitted": "no"}), json!({"max_delegation_depth": -1})] {
        assert!(set_policy(&stage, "boss", policy).await.contains("may not delegate"));
        let reply = stage.call("boss", "DELEGATE", "/", task.clone()).await;
        assert_eq!(reply.gist(), "551 depth-exceeded");
    }
}

#[tokio::test]
async fn a_turn_does_not_commit_once_its_delegator_may_not_delegate() {
    let stage = with_boss("");
    let gate = stage.site.path("gate");
    let chain =
        stage.credentials("boss").delegate(stage.id("reader"), Default::default(), HOUR, None);
    let count = call("INSERT", TALLIES, json!({"gate": gate})).under(&chain.unwrap());
    let held = stage.hold("reader", count, &gate).await;
    set_policy(&stage, "boss", json!({"delegation_permitted": false})).await;
    std::fs::remove_file(gate).unwrap();
    assert_eq!(held.await.unwrap().unwrap().gist(), "551 depth-exceeded");
    assert_eq!(stage.tally().await, 0);
}

#[tokio::test]
async fn a_visitor_is_held_to_its_own_document() {
    let (home, far) = pair("").await;
    set_policy(&home, "boss", json!({"delegation_permitted": false})).await;
    let scope = "knowledge:write".parse().unwrap();
    let chain = home.credentials("boss").delegate(far.id("reader"), scope, HOUR, None).unwrap();
    let set = call("SET", NOTE, json!({"value": 1})).under(&chain);
    assert_eq!(far.send("reader", &set).await.gist(), "551 depth-exceeded");
}
