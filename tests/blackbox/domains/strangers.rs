//! `[trust] strangers`: callers that nobody has listed.

use agtp_client::{Credentials, Reply};
use agtp_model::SecretKey;
use serde_json::{Value, json};

use super::{LET_IN, Network, add_relay, relay, serve};
use crate::{harness::*, recipes::compose};

const SCOPE: [&str; 2] = ["--scope", "mail:send,knowledge:query"];

async fn companies(network: &mut Network) -> (Stage, Stage) {
    let seller = network.site("seller.example", LET_IN);
    mirror(&seller.0, "SEND", "/mail", json!({"required_scopes": ["mail:send"]}));
    mirror(&seller.0, "QUERY", "/news", json!({"required_scopes": ["knowledge:query"]}));
    let buyer =
        network.site("buyer.example", "domains = ['*']\nprivate_networks = ['127.0.0.0/8']");
    network.anchor("buyer.example", &buyer.0);
    network.publish().await;
    add_relay(&buyer.0, &["--domain", "buyer.example", "--dns-anchored"]);
    buyer.0.agent("plain", &SCOPE);
    (serve(seller), serve(buyer))
}

async fn visit(seller: &Stage, credentials: Credentials, home: &str, line: (&str, &str)) -> Reply {
    let client = client(&seller.site, &seller.host.address, credentials);
    let call = call(line.0, line.1, json!({"value": 1})).header("AGTP-Home", home);
    client.send(&call).await.unwrap()
}

#[tokio::test]
async fn a_stranger_gets_the_scope_of_the_tier_that_this_host_can_check() {
    let Some(mut network) = Network::new() else { return };
    let (seller, buyer) = companies(&mut network).await;
    buyer.site.agent("logged", &[SCOPE[0], SCOPE[1], "--log-anchored"]);
    buyer.site.agent("trial", &[SCOPE[0], SCOPE[1], "--tier", "3"]);
    buyer.site.agent("insider", &[SCOPE[0], SCOPE[1], "--zone", "vault"]);
    seller.site.agent("vault", &["--kind", "echo", "--zone", "vault"]);
    let gists = async |name: &str| {
        let mut gists = Vec::new();
        for line in [("QUERY", "/news"), ("SEND", "/mail")] {
            gists.push(visit(&seller, buyer.credentials(name), "buyer.example", line).await.gist());
        }
        gists
    };
    let refused = "455 scope-exceeded";
    assert_eq!(gists("relay").await, ["200", "200"]);
    assert_eq!(gists("plain").await, ["200", refused]);
    assert_eq!(gists("logged").await, ["200", refused]);
    assert_eq!(gists("trial").await, [refused, refused]);
    assert_eq!(relay(&buyer, "SEND", "agtp://seller.example/mail").await, json!({"value": 1}));
    let inside = visit(
        &seller,
        buyer.credentials("insider"),
        "buyer.example",
        ("QUERY", "/agents/vault/echoes"),
    );
    assert_eq!(inside.await.gist(), "457 zone-violation");

    let log = buyer.deployment().signing_public_key().unwrap();
    seller
        .configure(format!("{}{LET_IN}log_keys = ['{log}']", network.settings("seller.example")))
        .await;
    assert_eq!(gists("logged").await, ["200", "200"]);

    network.remove_anchors();
    network.publish().await;
    until(async || gists("relay").await == ["200", refused]).await;
    assert_eq!(gists("plain").await[0], "200");
    buyer.call("registrar", "DEACTIVATE", "/agents/plain", json!({})).await.ok();
    until(async || gists("plain").await[0] == "401 agent-suspended").await;
    seller.configure(network.settings("seller.example")).await;
    assert_eq!(gists("relay").await[0], "401 agent-unauthenticated");
}

#[tokio::test]
async fn a_host_that_copies_an_agents_genesis_cannot_speak_for_it() {
    let Some(mut network) = Network::new() else { return };
    let (seller, buyer) = companies(&mut network).await;
    let issuer = buyer.deployment().registrar_key().unwrap().public_key();
    let copier = network.site("copier.example", &format!("[trust]\nissuers = ['{issuer}']"));
    network.publish().await;
    let key = SecretKey::generate();
    copier.0.write("handlers/none.py", "");
    for name in ["plain", "relay"] {
        let file = format!("agents/{name}.genesis.json");
        std::fs::copy(buyer.site.path(&file), copier.0.path(&file)).unwrap();
        let document = json!({"agent_id": buyer.id(name), "agent_public_key": key.public_key()});
        copier.0.write(&format!("agents/{name}.agent.json"), document);
    }
    let _copier = serve(copier);
    for name in ["plain", "relay"] {
        let forged = Credentials::signing(buyer.id(name), SCOPE[1].parse().unwrap(), &key);
        let news = async |credentials, home| {
            visit(&seller, credentials, home, ("QUERY", "/news")).await.gist()
        };
        assert_eq!(news(forged.clone(), "copier.example").await, "401 agent-unauthenticated");
        assert_eq!(news(buyer.credentials(name), "buyer.example").await, "200");
        assert_eq!(news(forged, "copier.example").await, "401 possession-unproven");
    }
    let by_another_host =
        Credentials::certificate(buyer.id("plain"), SCOPE[1].parse().unwrap(), key);
    let client = client(&seller.site, &seller.host.address, by_another_host);
    let home = buyer.host_id().await.to_string();
    let call = call("QUERY", "/news", Value::Null).header("AGTP-Home-Host", &home);
    assert_eq!(client.send(&call).await.unwrap().gist(), "401 possession-unproven");
}

#[tokio::test]
async fn a_strangers_run_outlasts_a_restart_and_its_rate_is_that_of_the_unproven() {
    let Some(mut network) = Network::new() else { return };
    let (seller, buyer) = companies(&mut network).await;
    let ask = json!({"method": "ESCALATE", "path": "/", "input": {"reason": "scope_limit", "context": {}}});
    let send = json!({"method": "SEND", "path": "/mail", "input": {"value": 7}});
    compose(&seller.site, json!([{"name": "asks", "steps": [ask, send]}]));
    assert!(seller.reload().await.contains("INFO reloaded"));
    let begun =
        visit(&seller, buyer.credentials("relay"), "buyer.example", ("SUBMIT", "/asks")).await;
    let run = begun.run_id().unwrap();

    let settings = network.settings("seller.example") + LET_IN;
    seller.site.write(
        "agtp-server.toml",
        settings.replace("[limits]", "[limits]\nunproven_requests_per_second = 5"),
    );
    let seller = seller.restart_in_place();
    let id =
        seller.site.run(&["escalation", "list", "--dir", "DIR"]).json()[0]["escalation_id"].take();
    seller
        .call("operator", "CONFIRM", "/", json!({"target_id": id, "status": "accepted"}))
        .await
        .ok();
    assert_eq!(
        seller.site.run(&["run", "follow", &run, "--dir", "DIR"]).json()["result"]["value"],
        7
    );

    let credentials = buyer.credentials("relay");
    let mut connection = seller.connect("anonymous").await;
    until(async || {
        let request = call("QUERY", "/news", Value::Null).to_request(&credentials).unwrap();
        connection.exchange(&request).await.unwrap().status == 429
    })
    .await;
}

#[tokio::test]
async fn strangers_are_named_with_their_host_and_share_one_quota_of_escalations() {
    let Some(mut network) = Network::new() else { return };
    let (seller, buyer) = companies(&mut network).await;
    let settings = network.settings("seller.example") + LET_IN;
    let settings = settings.replace("[limits]", "[limits]\nescalations_per_agent = 1");
    seller.site.write("agtp-server.toml", settings);
    let seller = seller.restart_in_place();
    let escalate = async |name| {
        let input = json!({"task_id": "t", "reason": "scope_limit", "context": {}});
        let client = client(&seller.site, &seller.host.address, buyer.credentials(name));
        let call = call("ESCALATE", "/", input).header("AGTP-Home", "buyer.example");
        client.send(&call).await.unwrap().gist()
    };
    assert_eq!(escalate("operator").await, "202");
    assert_eq!(escalate("plain").await, "429 too-many-escalations");
    for command in [["escalation", "list"], ["audit", "find"]] {
        let shown = seller.site.command(&[command[0], command[1], "--dir", "DIR"]).output();
        let shown = String::from_utf8(shown.unwrap().stdout).unwrap();
        assert!(shown.contains("operator@buyer.example"), "{shown}");
    }
}

#[tokio::test]
async fn a_host_knows_itself_by_its_agtp_name() {
    let Some(mut network) = Network::new() else { return };
    let (_, buyer) = companies(&mut network).await;
    buyer.site.agent("echo", &["--kind", "echo"]);
    buyer.reload().await;
    let echo = relay(&buyer, "QUERY", "agtp://agtp.buyer.example/agents/echo/echoes").await;
    assert_eq!(echo["text"], "hi", "{echo}");
}
