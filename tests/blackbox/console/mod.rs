//! The web console: its token, and its pages in a real browser.

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    process::Command,
    time::Duration,
};

use agtp_server::TokenKind;
use serde_json::{Value, json};

use crate::{
    delegation::{HOUR, order},
    harness::*,
    recipes::{set, stage_with},
};

const ADMIN: &str = "[admin]\nlisten = '127.0.0.1:0'\n";
const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

fn link(stage: &Stage) -> String {
    stage.site.run(&["console", "DIR"]).json()["url"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_console_is_off_by_default_and_tells_nothing_without_a_live_token() {
    assert!(Stage::new("").site.run(&["console", "DIR"]).stderr.contains("[admin]"));
    let stage = Stage::new(ADMIN);
    let link = link(&stage);
    let (address, token) = link.strip_prefix("http://").unwrap().split_once("/#token=").unwrap();
    let fetch = |line: &str, token: &str| {
        let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        write!(socket, "{line} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\r\n").unwrap();
        socket.read_to_string(&mut response).unwrap();
        response
    };
    let status = |line: &str, token: &str| fetch(line, token)[9..12].to_owned();
    let of_gateway = stage.deployment().issue_token(TokenKind::Gateway, None, HOUR).unwrap();
    let expired = stage.deployment().issue_token(TokenKind::Console, None, Duration::ZERO).unwrap();
    until(async || status("GET /api/host", &expired) == "401").await;
    for page in [
        "host",
        "agents",
        "escalations",
        "runs",
        &format!("agent?id={}", stage.id("notes")),
        &format!("chain?id={}", stage.id("notes")),
        "tree?id=x",
    ] {
        let line = format!("GET /api/{page}");
        for wrong in ["", &expired, &of_gateway, &token[..token.len() - 2]] {
            assert_eq!(status(&line, wrong), "401", "{page}");
        }
        assert_eq!(
            status(&line, token),
            if page.starts_with("tree") { "404" } else { "200" },
            "{page}"
        );
    }
    assert_eq!([status("POST /api/agents", token), status("GET /", "")], ["405", "200"]);
    assert!(!stage.site.log().contains(token));

    for caller in ["writer", "writer", "reader"] {
        stage.call(caller, "SET", NOTE, json!({"value": 1})).await;
    }
    let host: Value =
        serde_json::from_str(fetch("GET /api/host", token).split_once("\r\n\r\n").unwrap().1)
            .unwrap();
    let counts = each(&host["replies"]["latencies"], "count");
    assert_eq!(counts.as_array().unwrap().iter().filter_map(Value::as_u64).sum::<u64>(), 3);
    assert_eq!(host["replies"]["refusals"], 1);
}

#[tokio::test]
async fn every_page_works_in_chromium_and_agents_text_stays_text() {
    if !has("chromedriver", "--version") || !has("python3", "--version") {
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

    let orders =
        json!({"link": link(&stage), "delegation": delegation, "run": run, "markup": MARKUP});
    let script =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/blackbox/outsiders/browse.py");
    let seen: Value = Ran::of(Command::new("python3").arg(script).arg(orders.to_string())).json();
    assert_eq!(
        seen,
        json!(["agents", "agent", "state", "chain", "tree", "escalations", "runs", "run", "live"])
    );
}

#[test]
fn revoking_ends_every_earlier_link_even_while_no_host_runs() {
    if !has("curl", "--version") {
        return;
    }
    let status = |stage: &Stage, link: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "--oauth2-bearer",
        ]);
        curl.arg(link.split_once("token=").unwrap().1)
            .arg(format!("{}/api/host", stage.host.others[0]));
        Ran::of(&mut curl).stdout
    };
    let stage = Stage::new(ADMIN);
    let first = link(&stage);
    let second = stage.site.run(&["console", "DIR", "--revoke"]).json()["url"].take();
    let second = second.as_str().unwrap();
    assert_eq!([status(&stage, &first), status(&stage, second)], ["401", "200"]);
    let stage = stage.restart();
    assert_eq!(status(&stage, second), "200");
    drop(stage.host);
    stage.site.run(&["console", "DIR", "--revoke"]).json();
    assert_eq!(status(&Stage::on(stage.site), second), "401");
}
