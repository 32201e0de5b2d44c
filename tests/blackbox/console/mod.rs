//! The web console and its token.

mod browser;
mod decisions;

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    time::Duration,
};

use agtp_server::TokenKind;
use serde_json::{Value, json};

use crate::{delegation::HOUR, harness::*, tenants::Team};

const ADMIN: &str = "[admin]\nlisten = '127.0.0.1:0'\n";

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
        "log",
        "record?id=x",
    ] {
        let line = format!("GET /api/{page}");
        for wrong in ["", &expired, &of_gateway, &token[..token.len() - 2]] {
            assert_eq!(status(&line, wrong), "401", "{page}");
        }
        assert_eq!(
            status(&line, token),
            if page.starts_with("record") { "404" } else { "200" },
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

#[tokio::test]
async fn a_tenants_link_searches_only_its_own_part_of_the_log() {
    if !has("curl", "--version") {
        return;
    }
    let stage = Stage::new(ADMIN);
    let [red, blue] = ["red", "blue"].map(|name| Team::of_new_tenant(&stage.site, name, &[]));
    let theirs = stage.call("reader", "SET", NOTE, json!({"value": 1})).await.record().audit_id();
    blue.call("QUERY", "/agents/blue-admin/nothing", json!({}));
    red.call("QUERY", "/agents/red-admin/nothing", json!({}));
    let link = red.run(&["console"]).json()["url"].take();
    let (origin, token) = link.as_str().unwrap().split_once("/#token=").unwrap();
    let ask = |page: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "--oauth2-bearer", token]);
        Ran::of(curl.arg(format!("{origin}/api/{page}"))).json()
    };
    let own = ask("log?method=query")["entries"].take();
    assert_eq!(each(&each(&own, "payload"), "path"), json!(["/agents/red-admin/nothing"]));
    assert_eq!(each(&ask("host")["failing"], "agent"), json!(["red-admin"]));
    let blue_id =
        stage.site.run(&["agent", "show", "blue", "--dir", "DIR"]).json()["agent_id"].take();
    let pages = [
        "log".to_owned(),
        "log?kind=event".to_owned(),
        "log?agent=admin".to_owned(),
        format!("log?tenant={}", blue_id.as_str().unwrap()),
        format!("log?caller={}", stage.id("reader")),
        format!("record?id={}", own[0]["audit_id"].as_str().unwrap()),
        format!("agents?q={:.12}", stage.id("notes")),
    ];
    for page in pages {
        let shown = ask(&page).to_string();
        assert!(
            ["blue", "notes", "explanation"].iter().all(|word| !shown.contains(word)),
            "{page} {shown}"
        );
    }
    assert_eq!(ask(&format!("record?id={theirs}"))["status"], 404);
}
