//! Handlers and recipes that call another host's agents, and `peer add`.

use serde_json::{Value, json};

use crate::{
    auditors::find,
    export::{export, text},
    harness::*,
    recipes::compose,
};

const LIMITS: &str = "[limits]\npeer_recheck_seconds = 1\n";
const NOTE_THERE: &str = "agtp://seller.example/agents/notes/notes/a";
const PAYMENTS: &str = "agtp://seller.example/payments";

const BUYER: &str = r#"
from dataclasses import dataclass
from agtp_host import CallError, Kind

buyer = Kind("buyer")

@dataclass
class Order:
    method: str
    uri: str
    value: str = ""
    on_behalf: bool = False

@buyer.on("RELAY", "/calls")
async def in_a_turn(order: Order, cx) -> dict:
    caller = cx.on_behalf if order.on_behalf else cx
    try:
        return {"result": await caller.acall(order.method, order.uri, {"value": order.value})}
    except CallError as error:
        return {"refused": f"{error.status} {error.reason}"}

@buyer.on("RELAY", "/news")
def tell(order: Order, cx) -> str:
    cx.notify(order.uri, order.value)
    return "told"

@buyer.on("RELAY", "/approvals", durable=True)
async def ask(order: Order, cx) -> str:
    return (await cx.approval("scope_limit", {"value": order.value}, recipient=order.uri))["reason"]

@buyer.on("RELAY", "/errands", durable=True)
async def in_a_run(order: Order, cx) -> dict:
    return await cx.acall(order.method, order.uri, {"value": order.value})
"#;

fn add_peer(own: &Stage, other: &Stage, flags: &[&str]) -> Value {
    let url = format!("agtp://{}", other.host.address);
    let certificate = other.site.path("keys/tls.crt");
    let command = ["peer", "add", &url, "--dir", "DIR", "--ca", text(&certificate)];
    own.site.run(&[&command, flags].concat()).json()
}

/// A buyer's host and a seller's. At the seller, a payment of 100 or more waits for its operator.
async fn companies() -> Option<(Stage, Stage)> {
    if !has("python3", "--version") {
        return None;
    }
    let ours = probe_site(LIMITS);
    ours.write("handlers/buyer.py", BUYER);
    let buyer = ours.agent("buyer", &["--kind", "buyer", "--scope", "knowledge:write,mail:send"]);
    let theirs = probe_site(LIMITS);
    theirs.write("agents/notes.host.toml", format!("kind = 'memory'\ncallers = ['{buyer}']"));
    let approval = json!({"when": {"properties": {"value": {"minLength": 7}}}});
    let terms = json!({"approval": approval, "required_scopes": ["knowledge:write"]});
    theirs.write("endpoints/pay.json", endpoint("SUBMIT", "/payments", "spend", terms));
    mirror(&theirs, "SEND", "/mail", json!({"required_scopes": ["mail:send"]}));
    let [ours, theirs] = [ours, theirs].map(Stage::on);
    add_peer(&ours, &theirs, &["--domain", "seller.example", "--agents", "notes,host,reader"]);
    add_peer(&theirs, &ours, &["--name", "buyer", "--scope", "knowledge:write"]);
    for stage in [&ours, &theirs] {
        assert!(stage.reload().await.contains("INFO reloaded"));
    }
    Some((ours, theirs))
}

fn order(path: &str, method: &str, uri: &str, value: &str) -> agtp_client::Call {
    let body = json!({"method": method, "uri": uri, "value": value});
    call("RELAY", &format!("/agents/buyer{path}"), body)
}

fn verify_both(ours: &Stage, theirs: &Stage) -> Value {
    export(ours, "log", &[]);
    export(theirs, "log", &[]);
    let files =
        [ours, theirs].map(|stage| ["log", "keys/signing.pub"].map(|it| stage.site.path(it)));
    let [[own, own_key], [other, other_key]] =
        files.each_ref().map(|it| it.each_ref().map(|it| text(it)));
    let alone = ours.site.run(&["audit", "verify", own, "--key", own_key]);
    assert!(alone.stdout.contains("indeterminate") && alone.stdout.contains("--peer"), "{alone:?}");
    let both = ["audit", "verify", own, "--peer", other, "--key", own_key, "--key", other_key];
    ours.site.run(&both).json()["verdict"].take()
}

#[tokio::test]
async fn a_call_carries_its_caller_scope_budget_and_key_and_both_logs_link_up() {
    let Some((ours, theirs)) = companies().await else { return };
    let pay = order("/calls", "SUBMIT", PAYMENTS, "usd=3")
        .header("Budget-Limit", "usd=10")
        .header("Task-ID", "t");
    let reply = ours.send("writer", &pay).await;
    assert_eq!(reply.ok()["result"]["left"], "usd=7", "{}", reply.body());
    assert_eq!(json!(reply.record().budget_spent), "usd=3");
    let there = find(&theirs, &["--method", "SUBMIT"])[0].take();
    assert_eq!(
        json!([there["caller_agent_id"], there["caller_proof"], there["scope"], there["task_id"]]),
        json!([ours.id("buyer"), "home-host", ["knowledge:write"], "t"])
    );
    assert_eq!(find(&ours, &["--method", "SUBMIT"])[0]["peer"], "seller.example:4480");

    let refusal = async |call| ours.send("writer", &call).await.ok()["refused"].take();
    assert_eq!(refusal(order("/calls", "SET", NOTE_THERE, "a")).await, Value::Null);
    let on_behalf = json!({"method": "SET", "uri": NOTE_THERE, "on_behalf": true});
    for (call, expected) in [
        (order("/calls", "SEND", "agtp://seller.example/mail", ""), "455 scope-exceeded"),
        (
            order("/calls", "QUERY", "agtp://agtp.seller.example/agents/echo/echoes", ""),
            "403 peer-call-forbidden",
        ),
        (
            order("/calls", "SET", "agtp://other.example/agents/notes/notes/a", ""),
            "404 peer-not-found",
        ),
        (order("/calls", "SET", NOTE_THERE, "").header("AGTP-Zone-ID", "zone:default"), ""),
        (call("RELAY", "/agents/buyer/calls", on_behalf), "403 peer-call-forbidden"),
    ] {
        assert_eq!(refusal(call).await.as_str().unwrap_or_default(), expected);
    }
    assert_eq!(verify_both(&ours, &theirs), "intact");

    theirs.call("registrar", "DEACTIVATE", "/agents/notes", json!({})).await.ok();
    assert_eq!(refusal(order("/calls", "SET", NOTE_THERE, "")).await, "503 agent-suspended");
    drop(theirs);
    assert_eq!(refusal(order("/calls", "SUBMIT", PAYMENTS, "usd=1")).await, "503 peer-unreachable");
}

#[tokio::test]
async fn a_run_outlasts_a_kill_of_either_host_and_pays_once() {
    let Some((ours, theirs)) = companies().await else { return };
    let Stage { host, site } = theirs;
    let serve = site.command(&["serve", "DIR", "--listen", &host.address]);
    drop(host);
    let errand = order("/errands", "SUBMIT", PAYMENTS, "usd=500").detach();
    let run = ours.send("writer", &errand).await.run_id().unwrap();
    until(async || ours.site.log().contains("a run waits for a peer")).await;
    let local = order("/news", "", "reader", "the agent is not held up");
    ours.send("writer", &local).await.ok();
    let theirs = Stage { host: site.start(serve), site };

    let waiting = || theirs.site.run(&["escalation", "list", "--dir", "DIR"]).json();
    until(async || waiting() != json!([])).await;
    let id = waiting()[0]["escalation_id"].take();
    ours.send("writer", &local).await.ok();
    let ours = ours.restart_in_place();
    let theirs = theirs.restart_in_place();
    theirs
        .call("operator", "CONFIRM", "/", json!({"target_id": id, "status": "accepted"}))
        .await
        .ok();
    assert!(ours.result(&run).await.get("left").is_some());
    let costs = each(&find(&theirs, &["--method", "SUBMIT"]), "cost");
    assert_eq!(costs.as_array().unwrap().iter().filter(|cost| **cost == "usd=500").count(), 1);
    assert_eq!(verify_both(&ours, &theirs), "intact");
}

#[tokio::test]
async fn a_notification_waits_for_its_peer_across_a_restart_and_arrives_once() {
    let Some((ours, theirs)) = companies().await else { return };
    let Stage { host, site } = theirs;
    let serve = site.command(&["serve", "DIR", "--listen", &host.address]);
    drop(host);
    let reader = "agtp://seller.example/agents/reader";
    ours.send("writer", &order("/news", "", reader, "from a turn")).await.ok();
    let notify = async |caller, recipient| {
        let notice = json!({"recipient": recipient, "content": "from a caller"});
        ours.call(caller, "NOTIFY", "/", notice).await.gist()
    };
    assert_eq!(notify("writer", reader).await, "200");
    assert_eq!(notify("guest", reader).await, "403 peer-call-forbidden");
    assert_eq!(
        notify("writer", "agtp://seller.example/agents/echo").await,
        "403 peer-call-forbidden"
    );
    until(async || find(&ours, &["--method", "NOTIFY", "--status", "503"]) != json!([])).await;

    let ours = ours.restart_in_place();
    let theirs = Stage { host: site.start(serve), site };
    until(async || theirs.inbox("reader").await.len() >= 2).await;
    let mut mail = Vec::from_iter(
        theirs.inbox("reader").await.into_iter().map(|it| json!([it["content"], it["sender"]])),
    );
    mail.sort_by_key(Value::to_string);
    assert_eq!(
        mail,
        [json!(["from a caller", ours.id("writer")]), json!(["from a turn", ours.id("buyer")])]
    );
}

#[tokio::test]
async fn a_peers_agent_cannot_accept_its_own_request() {
    let Some((ours, theirs)) = companies().await else { return };
    let errand = order("/approvals", "", "agtp://seller.example/agents/reader", "tea").detach();
    let remote = client(&ours.site, &ours.host.address, theirs.credentials("reader"));
    let run = remote.send(&errand).await.unwrap().run_id().unwrap();
    let waiting = async || {
        theirs.call("reader", "QUERY", "/escalations", Value::Null).await.ok()["escalations"].take()
    };
    until(async || waiting().await != json!([])).await;
    let escalation = waiting().await[0].take();
    assert_eq!(escalation["escalator_name"], "buyer@buyer");
    let decision = json!({"target_id": escalation["escalation_id"], "status": "accepted"});
    theirs.call("reader", "CONFIRM", "/", decision).await.ok();
    let shown = || ours.site.run(&["run", "show", &run, "--dir", "DIR"]).json();
    until(async || shown()["status"] == "failed").await;
    assert!(shown().to_string().contains("anyone but its caller"), "{}", shown());
}

#[tokio::test]
async fn cancelling_a_run_cancels_the_one_that_it_began_at_the_peer() {
    let Some((ours, theirs)) = companies().await else { return };
    let errand = order("/errands", "SUBMIT", PAYMENTS, "usd=500").detach();
    let run = ours.send("writer", &errand).await.run_id().unwrap();
    let statuses = || each(&theirs.site.run(&["run", "list", "--dir", "DIR"]).json(), "status");
    until(async || statuses() == json!(["waiting_for_approval"])).await;
    ours.site.run(&["run", "cancel", &run, "--dir", "DIR"]).json();
    ours.run_when(&run, "cancelled").await;
    until(async || statuses() == json!(["cancelled"])).await;
}

#[tokio::test]
async fn a_recipes_step_and_its_undo_reach_a_peer() {
    let Some((ours, theirs)) = companies().await else { return };
    let path = "agtp://seller.example/agents/notes/notes/{key}";
    let keep = json!({
        "method": "SET", "path": path, "input": {"key": "a", "value": "$input.value"},
        "undo": {"method": "REMOVE", "path": path, "input": {"key": "a"}},
    });
    let fail = json!({"method": "FETCH", "path": "/agents/notes/notes/none"});
    compose(
        &ours.site,
        json!([{"name": "keeps", "steps": [keep]}, {"name": "fails", "steps": [keep, fail]}]),
    );
    assert!(ours.reload().await.contains("INFO reloaded"));
    ours.call("buyer", "SUBMIT", "/keeps", json!({"value": 1})).await.ok();
    assert_eq!(theirs.call("operator", "FETCH", NOTE, Value::Null).await.ok()["value"], 1);
    assert_eq!(
        ours.call("operator", "SUBMIT", "/keeps", json!({"value": 1})).await.body()["cause"]["status"],
        403
    );

    ours.site.write("agents/notes.host.toml", "kind = 'memory'\ncallers = ['buyer']");
    ours.site.agent("other", &["--scope", "knowledge:write,knowledge:query"]);
    let id = ours.id("other");
    theirs.site.write("agents/notes.host.toml", format!("kind = 'memory'\ncallers = ['{id}']"));
    theirs.reload().await;
    assert_eq!(
        ours.call("other", "SUBMIT", "/fails", json!({"value": 2})).await.body()["undone"],
        json!([1])
    );
    assert_ne!(theirs.call("operator", "FETCH", NOTE, Value::Null).await.gist(), "200");

    let unlisted = json!({"method": "QUERY", "path": "agtp://seller.example/agents/echo/echoes"});
    compose(
        &ours.site,
        json!([{"name": "keeps", "steps": [keep]}, {"name": "fails", "steps": [unlisted]}]),
    );
    assert!(ours.reload().await.contains("[peers.seller] agents"));
}

#[tokio::test]
async fn a_host_calls_only_for_its_own_agents_and_only_with_its_own_key() {
    let Some((ours, theirs)) = companies().await else { return };
    let home = ours.host_id().await;
    let key = crate::export::signing_key(&ours.site);
    let speak = async |key, caller: agtp_model::AgentId| {
        let scope = "knowledge:write".parse().unwrap();
        let credentials = agtp_client::Credentials::certificate(caller, scope, key);
        let call = call("SUBMIT", "/payments", json!({"value": "usd=1"}));
        let call = call.header("AGTP-Home-Host", &home.to_string());
        client(&theirs.site, &theirs.host.address, credentials).send(&call).await.unwrap().gist()
    };
    assert_eq!(speak(key.clone(), ours.id("writer")).await, "200");
    assert_eq!(speak(key.clone(), theirs.id("writer")).await, "401 possession-unproven");
    let forged = agtp_model::SecretKey::generate();
    assert_eq!(speak(forged, ours.id("writer")).await, "401 possession-unproven");
    ours.call("registrar", "REVOKE", "/agents/writer", json!({"reason": "left"})).await.ok();
    until(async || speak(key.clone(), ours.id("writer")).await == "401 agent-retired").await;
}

#[cfg(feature = "http")]
#[test]
fn peer_add_follows_the_bootstrap_document_and_keeps_the_settings() {
    let theirs = Stage::new(
        "[server]\ndomain = 'localhost'\n[http]\nlisten = '0.0.0.0:0'\nagent = 'writer'\nhosts = ['localhost']",
    );
    let ours = Site::new("# a comment that stays\n[limits]\nid_bytes = 99");
    let url = theirs.host.others[0].replace("0.0.0.0", "localhost");
    let certificate = theirs.site.path("keys/tls.crt");
    let add = |flags: &[&str]| {
        let mut command = ours.command(&["peer", "add", &url, "--dir", "DIR", "--json"]);
        Ran::of(command.args(flags).env("no_proxy", "*"))
    };
    assert!(add(&[]).stderr.contains("cannot be asked"));
    let trust = ["--ca", text(&certificate)];
    let found = add(&[&trust[..], &["--dry-run"]].concat()).json();
    assert_eq!(
        found["entry"]["issuers"],
        json!([theirs.deployment().registrar_key().unwrap().public_key()])
    );
    assert_eq!(add(&trust).json(), found);
    assert!(add(&trust).stderr.contains("there already"));
    let config = std::fs::read_to_string(ours.path("agtp-server.toml")).unwrap();
    assert!(config.starts_with("# a comment") && config.contains("scope = []"), "{config}");
    ours.run(&["check", "DIR"]).json();
}

#[tokio::test]
async fn an_escalation_is_decided_at_the_peer_across_a_kill_of_either_host() {
    let Some((ours, theirs)) = companies().await else { return };
    let reader = "agtp://seller.example/agents/reader";
    let run = ours
        .send("writer", &order("/approvals", "", reader, "tea").detach())
        .await
        .run_id()
        .unwrap();
    let ask = |recipient| json!({"task_id": "t", "reason": "scope_limit", "context": {}, "recipient": recipient});
    let own =
        ours.call("writer", "ESCALATE", "/", ask(reader)).await.body()["escalation_id"].take();
    for (caller, recipient) in [("guest", reader), ("writer", "agtp://seller.example/agents/echo")]
    {
        assert_eq!(
            ours.call(caller, "ESCALATE", "/", ask(recipient)).await.gist(),
            "403 peer-call-forbidden"
        );
    }
    let waiting = async |theirs: &Stage| {
        theirs.call("reader", "QUERY", "/escalations", Value::Null).await.ok()["escalations"].take()
    };
    until(async || waiting(&theirs).await.get(1).is_some()).await;
    let [ours, theirs] = [ours, theirs].map(Stage::restart_in_place);
    for each in waiting(&theirs).await.as_array().unwrap() {
        let status = if each["context"]["value"] == "tea" { "accepted" } else { "rejected" };
        let decision =
            json!({"target_id": each["escalation_id"], "status": status, "reason": "as agreed"});
        theirs.call("reader", "CONFIRM", "/", decision).await.ok();
    }
    assert_eq!(ours.result(&run).await, "as agreed");
    let path = format!("/escalations/{}", own.as_str().unwrap());
    let shown = async || ours.call("writer", "QUERY", &path, Value::Null).await.ok();
    until(async || shown().await["status"] == "rejected").await;
    assert_eq!(shown().await["decided_by"], json!(theirs.id("reader")));
    assert_eq!(waiting(&theirs).await, json!([]));
    assert_eq!(verify_both(&ours, &theirs), "intact");
}
