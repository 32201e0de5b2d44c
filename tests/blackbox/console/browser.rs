//! The console's pages in a real browser. `outsiders/browse.py` has the tours.

use std::{path::Path, time::Duration};

use agtp_model::SecretKey;
use agtp_storage::{Batch, Entry, Options, Store};
use agtp_wire::signed::Signer;
use serde_json::{Value, json};

use super::{ADMIN, link};
use crate::{
    auditors::Shop,
    delegation::{HOUR, order},
    export::signing_key,
    harness::*,
    recipes::{compose, set, stage_with},
};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

pub(super) fn has_browser() -> bool {
    has("chromedriver", "--version") && has("python3", "--version")
}

/// Returns the names of the pages that the tour has seen.
#[track_caller]
pub(super) fn browse(stage: &Stage, tour: &str, orders: Value) -> Value {
    let orders = with(json!({"link": link(stage)}), orders).to_string();
    run_outsider("python3", "browse.py", &[tour, &orders])
}

#[tokio::test]
async fn every_page_works_in_chromium_and_agents_text_stays_text() {
    if !has_browser() {
        return;
    }
    let failing = json!({"method": "FETCH", "path": "/agents/notes/notes/none"});
    let stage =
        stage_with(ADMIN, json!([{"name": "trip", "steps": [set("a", json!(1)), failing]}]));
    stage.site.agent(
        "notary",
        &[
            "--kind",
            "echo",
            "--log-anchored",
            "--description",
            MARKUP,
            "--owner",
            MARKUP,
            "--scope",
            "a:b,a:c",
        ],
    );
    stage
        .call(
            "registrar",
            "DEACTIVATE",
            "/agents/notary",
            json!({"reason": MARKUP, "actor": MARKUP}),
        )
        .await
        .ok();
    let run = stage.call("writer", "SUBMIT", "/trip", json!({})).await.body()["run_id"].take();
    stage
        .call(
            "writer",
            "ESCALATE",
            "/",
            json!({"task_id": "t", "reason": "scope_limit", "context": {"note": MARKUP}}),
        )
        .await;

    stage.site.agent("boss", &["--scope", "agents:delegate,knowledge:write"]);
    let token = stage.credentials("boss").delegate(
        stage.id("probe"),
        "knowledge:write".parse().unwrap(),
        HOUR,
        None,
    );
    let task = order(&token.unwrap(), json!({"method": "QUERY", "path": TALLIES}));
    let delegation = stage.call("boss", "DELEGATE", "/", task).await.record().audit_id();

    stage.site.agent("diary", &["--kind", "memory"]);
    stage
        .call("operator", "SET", "/agents/diary/notes/monday", json!({"value": MARKUP}))
        .await
        .ok();
    stage.site.agent("clerk", &["--kind", "clerk"]);
    stage.site.agent("bank", &["--kind", "bank"]);
    let model = StandIn::start(Duration::from_millis(200));
    let talk = json!({"name": "a", "model": model.port, "waits": ["signal"], "is_fragile": false});
    stage
        .call("writer", "SUBMIT", "/agents/clerk/conversations", json!({"value": talk}))
        .await
        .run_id()
        .unwrap();

    let orders = json!({"delegation": delegation, "run": run, "markup": MARKUP});
    let seen =
        ["agents", "agent", "state", "chain", "record", "escalations", "runs", "run", "live"];
    assert_eq!(browse(&stage, "every_page", orders), json!(seen));
}

#[tokio::test]
async fn a_person_finds_a_record_follows_its_links_and_keeps_the_place() {
    if !has_browser() {
        return;
    }
    let shop = Shop::open(ADMIN);
    let stage = &shop.stage;
    mirror(&stage.site, "QUERY", "/rooms/{value}", json!({}));
    mirror(&stage.site, "QUERY", "/rooms/secret", json!({}));
    let ask = json!({"method": "ESCALATE", "input": {"reason": "scope_limit", "context": {}}});
    let peek = json!({"method": "QUERY", "path": "/rooms/{value}", "input": "$input"});
    let recipes = [("asks", ask), ("peeks", peek)]
        .map(|(name, step)| json!({"name": name, "steps": [set("a", json!(1)), step]}));
    compose(&stage.site, json!(recipes));
    stage.reload().await;
    let refund = shop.refund("pat", 500).await.run_id().unwrap();
    stage.decide("reader", &refund, "accepted").await.ok();
    stage.result(&refund).await;
    for _ in 0..60 {
        shop.refund("sam", 5).await.ok();
    }
    let rejected = stage.call("writer", "SUBMIT", "/asks", json!({})).await.run_id().unwrap();
    stage.decide("operator", &rejected, "rejected").await.ok();
    stage.run_when(&rejected, "failed").await;
    let misrouted = stage.call("writer", "SUBMIT", "/peeks", json!({"value": "secret"})).await;
    let orders = json!({
        "rejected": rejected, "misrouted": misrouted.body()["run_id"], "writer": stage.id("writer"),
    });
    assert_eq!(browse(stage, "an_audit", orders), json!(["log", "links", "rejected", "events"]));
}

#[tokio::test]
async fn an_escalation_is_shown_exactly_and_its_command_runs_as_shown() {
    if !has_browser() {
        return;
    }
    let site = cast(Site::new(ADMIN));
    // A folder whose name a shell would split and expand.
    let folder = tempfile::tempdir().unwrap();
    let odd = folder.path().join("it's a $site");
    std::os::unix::fs::symlink(site.dir(), &odd).unwrap();
    let serve = site.command(&["serve", odd.to_str().unwrap(), "--listen", "127.0.0.1:0"]);
    let stage = Stage { host: site.start(serve), site };
    let client = stage.client("writer+cert");
    let mut last = Value::Null;
    for number in 0..205_u64 {
        let context = json!({"amount": u64::MAX - number, "to": "\u{202e}321"});
        let asked = json!({"task_id": format!("t{number}"), "reason": "scope_limit", "context": context, "recipient": "reader"});
        last = client.send(&call("ESCALATE", "/", asked)).await.unwrap().body()["escalation_id"]
            .take();
    }
    let programs = stage.site.program.parent().map(Path::to_owned);
    assert_eq!(browse(&stage, "escalations", json!({"programs": programs})), json!(["last"]));
    let path = format!("/escalations/{}", last.as_str().unwrap());
    assert_eq!(stage.call("reader", "QUERY", &path, Value::Null).await.ok()["status"], "accepted");
}

#[tokio::test]
async fn live_names_what_fails_and_says_when_the_host_hangs() {
    if !has_browser() {
        return;
    }
    let stage = Stage::with_probe(ADMIN);
    assert_eq!(
        stage.call("writer", "INSERT", TALLIES, json!({"then": "fail"})).await.raw().status,
        500
    );
    stage.call("reader", "SET", NOTE, json!({"value": 1})).await;
    let orders = json!({"process": stage.host.process.id()});
    assert_eq!(browse(&stage, "a_hang", orders), json!(["failing", "hung"]));
}

#[tokio::test]
async fn over_https_a_damaged_record_is_marked() {
    if !has_browser() {
        return;
    }
    let stage = Stage::new("[admin]\nlisten = '0.0.0.0:0'\n");
    let reply = stage.call("writer", "SET", NOTE, json!({"value": 1})).await;
    let Stage { host, site } = stage;
    drop(host);
    let store = Store::open(&site.path("data"), Options::default()).unwrap();
    let stream = store.find(&reply.record().audit_id().0).unwrap().unwrap().1.stream;
    let record = |changes| with(json!(**reply.record()), changes).to_string();
    let forged = record(json!({"sequence": 2, "previous_audit_id": reply.record().audit_id()}));
    let damaged = [
        Signer::new(&SecretKey::generate()).sign(forged.as_bytes()),
        Signer::new(&signing_key(&site)).sign(record(json!({"sequence": 3})).as_bytes()),
        "not a record".to_owned(),
    ];
    let mut batch = Batch::default();
    for (sequence, entry) in (2..).zip(damaged) {
        batch.append(Entry::new(stream, sequence, entry));
    }
    store.commit(batch).unwrap().wait().unwrap();
    drop(store);

    let stage = Stage::on(site);
    assert!(link(&stage).starts_with("https://"));
    let orders = json!({"certificate": stage.site.path("keys/tls.crt")});
    assert_eq!(browse(&stage, "damage", orders), json!(["marks"]));
}
