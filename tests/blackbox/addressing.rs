//! Recipients, callbacks and targets that are given as URIs.

use serde_json::{Value, json};

use crate::{
    delegation::{HOUR, order, with_boss},
    harness::*,
    peers::{introduce, pair},
};

const NAMES: &str = "[server]\nserver_id = 'agtp://one.example'\ndomain = 'Shop.Example'\n";

/// What NOTIFY, ESCALATE, DELEGATE and a callback each make of a URI for `notes`.
async fn gists(stage: &Stage, uri: &str) -> Vec<String> {
    let scope = "knowledge:write".parse().unwrap();
    let chain = stage.credentials("boss").delegate(stage.id("notes"), scope, HOUR, None).unwrap();
    let task = order(&chain, json!({"method": "SET", "path": NOTE, "parameters": {"value": 1}}));
    let escalation =
        json!({"recipient": uri, "task_id": uri, "reason": "scope_limit", "context": {}});
    let mut gists = Vec::new();
    for (method, body) in [
        ("NOTIFY", json!({"recipient": uri, "content": 1})),
        ("ESCALATE", escalation),
        ("DELEGATE", with(task.clone(), json!({"target_agent_id": uri}))),
        ("DELEGATE", with(task, json!({"callback": uri}))),
    ] {
        let reply = stage.call("boss", method, "/", body).await;
        if reply.raw().status == 404 {
            let explanation = reply.body()["explanation"].to_string();
            assert!(explanation.contains("another host"), "{explanation}");
        }
        gists.push(reply.gist());
    }
    gists
}

#[tokio::test]
async fn a_uri_reaches_a_local_agent_only_if_it_names_this_host() {
    let stage = with_boss(NAMES);
    let id = stage.id("notes");
    let address = &stage.host.address;
    let port = address.rsplit(':').next().unwrap();
    for uri in [
        "agtp://another.example/agents/notes".to_owned(),
        format!("AGTP://another.example:{port}/agents/notes/notes?a=b"),
        format!("agtp://{id}@another.example"),
        format!("agtp://another.example/agents/{id}"),
        "agtp://shop.example.another.example/agents/notes".to_owned(),
        "agtp://shop.example:1/agents/notes".to_owned(),
        "agtp://127.0.0.1/agents/notes".to_owned(),
    ] {
        let refused = "404 recipient-not-found";
        assert_eq!(
            gists(&stage, &uri).await,
            [refused, refused, "404 agent-not-found", refused],
            "{uri}"
        );
    }
    assert!(stage.inbox("notes").await.is_empty());
    for uri in [
        "/agents/notes".to_owned(),
        format!("agtp://{id}"),
        format!("agtp://{id}@{address}"),
        format!("agtp://{address}/agents/notes"),
        format!("agtp://localhost:{port}/agents/notes"),
        "agtp://one.example/agents/notes".to_owned(),
        "agtp://shop.example./agents/notes".to_owned(),
        format!("agtp://SHOP.example:{port}/agents/notes"),
    ] {
        assert_eq!(gists(&stage, &uri).await, ["200", "202", "200", "202"], "{uri}");
    }
}

#[tokio::test]
async fn a_handler_cannot_reach_a_local_agent_by_another_hosts_uri() {
    if !has("python3", "-V") {
        return;
    }
    let site = cast(Site::new(NAMES));
    site.write("handlers/letters.py", include_str!("handlers/letters.py"));
    site.write("endpoints/send.json", endpoint("SUBMIT", "/letters", "letters.send", json!({})));
    let stage = Stage::on(site);
    for (host, outcome, delivered) in
        [("another.example", "refused", 0), ("shop.example", "sent", 2)]
    {
        let input = json!({"value": format!("agtp://{host}/agents/reader")});
        assert_eq!(
            stage.call("writer", "SUBMIT", "/letters", input).await.ok(),
            json!([outcome, outcome])
        );
        assert_eq!(stage.inbox("reader").await.len(), delivered);
    }
}

#[tokio::test]
async fn a_uri_with_a_peers_host_never_reaches_a_local_namesake() {
    let (home, far) = pair("").await;
    introduce(&home, &far, "agents = ['notes', 'ledger']").await;
    far.site.write(
        "agents/notes.host.toml",
        format!("kind = 'memory'\ncallers = ['{}']", home.id("boss")),
    );
    far.reload().await;
    let delegate = async |to, uri: String| {
        let scope = "knowledge:write".parse().unwrap();
        let chain = home.credentials("boss").delegate(to, scope, HOUR, None).unwrap();
        let task = json!({"method": "SET", "path": "/notes/a", "parameters": {"value": 1}});
        let body = with(order(&chain, task), json!({"target_agent_id": uri}));
        home.call("boss", "DELEGATE", "/", body).await.gist()
    };
    let here = &home.host.address;
    let there = &far.host.address;
    let ours = home.id("notes");
    let theirs = far.id("notes");
    for (to, uri, expected) in [
        (theirs, format!("agtp://{there}/agents/notes"), "200"),
        (theirs, format!("agtp://{theirs}@{there}"), "200"),
        (theirs, format!("agtp://{theirs}"), "200"),
        (ours, format!("agtp://{there}/agents/notes"), "551 link-unverifiable"),
        (ours, format!("agtp://{ours}@{there}"), "404 agent-not-found"),
        (home.id("echo"), format!("agtp://{there}/agents/echo"), "404 agent-not-found"),
        (far.id("ledger"), format!("agtp://{here}/agents/ledger"), "404 agent-not-found"),
        (theirs, format!("agtp://{theirs}@{here}"), "404 agent-not-found"),
    ] {
        assert_eq!(delegate(to, uri.clone()).await, expected, "{uri}");
    }
    assert_eq!(far.call("reader", "FETCH", NOTE, Value::Null).await.ok()["value"], 1);
    assert_eq!(home.call("reader", "FETCH", NOTE, Value::Null).await.gist(), "422 note_not_found");
    let notice = json!({"recipient": format!("agtp://{there}/agents/notes"), "content": 1});
    home.call("boss", "NOTIFY", "/", notice).await.ok();
    until(async || far.inbox("notes").await.len() == 1).await;
    assert_eq!(home.inbox("notes").await, Vec::<Value>::new());
}
