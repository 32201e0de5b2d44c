//! `keep_bodies`: who reads them, and how they go.

use serde_json::{Value, json};

use super::{Shop, assert_has, audit, find};
use crate::{backup::empty_site, export::text, harness::*};

fn kept(stage: &Stage, id: &str, caller: &str) -> Result<Value, String> {
    let ran = audit(stage, &["bodies", id, "--as", caller]);
    if ran.code == Some(0) { Ok(ran.json()) } else { Err(ran.stderr) }
}

fn id_of(reply: &agtp_client::Reply) -> String {
    reply.record().audit_id().to_string()
}

#[tokio::test]
async fn parties_and_auditors_read_them_and_nobody_else_even_in_a_public_log() {
    let shop = Shop::open("[audit]\nread_acl = 'public'");
    let reply = shop.refund("pat", 5).await;
    let unkept = id_of(&shop.stage.call("writer", "SET", NOTE, json!({"value": 1})).await);
    let stage = shop.stage.restart();
    let id = id_of(&reply);
    for caller in ["writer", "operator"] {
        let bodies = kept(&stage, &id, caller).unwrap();
        assert_eq!(bodies["request"], r#"{"value":"usd=5"}"#);
        assert_eq!(bodies["response"].as_str().unwrap().as_bytes(), reply.raw().body);
    }
    for stranger in ["reader", "anonymous"] {
        assert_has(&kept(&stage, &id, stranger).unwrap_err(), &["bodies are read only by"]);
    }
    assert_has(&kept(&stage, &unkept, "operator").unwrap_err(), &["body-not-kept"]);

    let folder = stage.site.path("out");
    audit(&stage, &["bodies", &id[..8], "--out", text(&folder)]).json();
    let [receipt, request, response] =
        ["receipt.jws", "request.body", "response.body"].map(|name| folder.join(name));
    let files =
        ["verify", text(&receipt), "--request", text(&request), "--response", text(&response)];
    assert_eq!(audit(&stage, &files).json()["verdict"], "intact");
}

#[tokio::test]
async fn erasing_a_principals_bodies_leaves_the_log_whole_and_outlasts_a_restore() {
    let shop = Shop::open("");
    let [pats, sams] = [id_of(&shop.refund("pat", 71).await), id_of(&shop.refund("sam", 72).await)];
    let stage = shop.stage;
    let [backup, later] = ["backup", "later"].map(|name| stage.site.path(name));
    stage.site.run(&["backup", "DIR", "--out", text(&backup)]).json();
    assert_has(
        &audit(&stage, &["erase-bodies", "--principal", "pat", "--as", "writer"]).stderr,
        &["403"],
    );
    assert_eq!(audit(&stage, &["erase-bodies", "--principal", "pat"]).json()["erased_records"], 1);
    let event = find(&stage, &["--event-type", "host-bodies-erased"]);
    assert!(
        event[0]["principal_hash"].is_string() && !event.to_string().contains("pat\""),
        "{event}"
    );
    audit(&stage, &["export", "/", "--out", text(&later)]).json();

    let copy = empty_site(&stage.site);
    copy.run(&["restore", text(&backup), "DIR", "--catch-up", text(&later)]).json();
    for stage in [&stage, &Stage::on(copy)] {
        assert_has(&kept(stage, &pats, "operator").unwrap_err(), &["body-not-kept"]);
        assert!(kept(stage, &sams, "operator").is_ok());
        assert_eq!(stage.verify(&["--whole"])["verdict"], "intact");
    }
    assert_eq!(audit(&stage, &["erase-bodies", "--agent", "writer"]).json()["erased_records"], 1);
    assert!(kept(&stage, &sams, "operator").is_err());
}

#[tokio::test]
async fn they_expire_and_an_endpoint_with_no_room_for_them_does_no_work() {
    let site = probe_site("[limits]\nkept_body_bytes_per_agent = 2000");
    mirror(&site, "SUBMIT", "/brief", json!({"keep_bodies": "3s"}));
    let stage = Stage::on(site);
    let send =
        async || stage.call("writer", "SUBMIT", "/brief", json!({"value": "x".repeat(800)})).await;
    let first = id_of(&send().await);
    assert_eq!(send().await.gist(), "409 kept-bodies-full");
    until(async || send().await.gist() == "200").await;
    assert_has(&kept(&stage, &first, "operator").unwrap_err(), &["body-not-kept"]);
}

#[tokio::test]
async fn a_handlers_own_calls_are_found_and_erased_with_its_principal_and_hidden_from_its_caller() {
    if !has("python3", "--version") {
        return;
    }
    let mut shop = Shop::open("");
    shop.stage.site.write("handlers/front.py", FRONT);
    shop.stage = shop.stage.restart();
    shop.stage.site.agent("front", &["--kind", "front"]);
    let order = shop.on_behalf("pat", call("SUBMIT", "/agents/front/orders", json!({})));
    let stage = &shop.stage;
    let reply = stage.send("writer", &order).await;
    let inner =
        Vec::from_iter(reply.record().prior_actions.iter().map(|it| it.audit_id.to_string()));
    assert_eq!(inner.len(), 2, "{}", reply.body());
    for id in &inner {
        assert!(kept(stage, id, "front").is_ok() && kept(stage, id, "writer").is_err());
    }
    let found = find(stage, &["--principal", "pat"]);
    assert_eq!(each(&found, "path"), json!(["/refunds", "/refunds", "/agents/front/orders"]));
    assert_eq!(audit(stage, &["erase-bodies", "--principal", "pat"]).json()["erased_records"], 2);
}

const FRONT: &str = r#"
from agtp_host import Kind

front = Kind("front")

@front.on("SUBMIT", "/orders")
def order(cx) -> str:
    for caller in [cx, cx.on_behalf]:
        caller.call("SUBMIT", "/refunds", {"value": "usd=1"})
    return "done"
"#;
