//! The HTTP gateway, as curl meets it.

use agtp_model::Digest;
use serde_json::{Value, json};

use super::{HTTP, NO_TOKEN, curl, protocols};
use crate::{
    harness::*,
    oauth::{OAUTH, provider},
    python::trials,
};

#[tokio::test]
async fn verbs_map_receipts_come_back_and_no_header_gives_an_identity() {
    if !has("curl", "--version") {
        return;
    }
    let site = probe_site(&format!(
        "{HTTP}[policies.rcns]\nenabled = true\nmode = 'optimistic'\nmin_trust_tier = 2"
    ));
    mirror(&site, "CREATE", "/things", json!({}));
    mirror(&site, "SUBMIT", "/secrets", json!({"required_scopes": ["vault:open"]}));
    let stage = Stage::on(site);

    let made = curl(&stage, ("POST", "/things"), &[], json!({"value": 1}));
    let record = made.record();
    assert_eq!(
        json!([made.body(), record["method"], record["requested_method"], record["caller_proof"]]),
        json!([{"value": 1}, "CREATE", "POST", "gateway"])
    );
    assert_eq!(record["result_hash"], json!(Digest::of(&made.text)));
    let set = curl(&stage, ("PUT", NOTE), &["AGTP-Method: SET"], json!({"value": 2}));
    assert!(
        stage.chain(stage.id("notes")).await.contains(&set.header("audit-id").parse().unwrap())
    );
    assert_eq!(curl(&stage, ("GET", NOTE), &[], Value::Null).body()["value"], 2);
    assert_eq!(
        curl(&stage, ("GET", &format!("{ECHOES}?text=a")), &[], Value::Null).body()["text"],
        "a"
    );
    assert_eq!(curl(&stage, ("GET", "/agents/notes"), &[], Value::Null).body()["name"], "notes");
    assert_eq!(
        curl(
            &stage,
            ("POST", "/agents/notes"),
            &[],
            json!({"action": "fetch_notes", "parameters": {"key": "a"}})
        )
        .body()["result"]["value"],
        2
    );
    assert_eq!(curl(&stage, ("DELETE", NOTE), &[], Value::Null).body()["removed"], true);

    let as_operator =
        call("SUBMIT", "/secrets", Value::Null).to_request(&stage.credentials("operator")).unwrap();
    let stolen = ["Agent-ID", "Request-Signature"]
        .map(|name| format!("{name}: {}", as_operator.headers.get(name).unwrap()));
    let refused = curl(
        &stage,
        ("POST", "/secrets"),
        &["AGTP-Method: SUBMIT", &stolen[0], &stolen[1]],
        Value::Null,
    );
    assert_eq!(
        (refused.gist().as_str(), &refused.record()["caller_agent_id"]),
        ("403 scope-exceeded", &json!(stage.id("writer")))
    );
    let unclaimed = curl(&stage, ("GET", NOTE), &["Authority-Scope: knowledge:write"], Value::Null);
    assert_eq!(
        (unclaimed.gist().as_str(), unclaimed.header("agtp-status")),
        ("403 scope-required", "262")
    );
    assert_eq!(
        curl(&stage, ("GET", "/agents/notes/memos"), &["Allow-RCNS: true"], Value::Null).status,
        404
    );
    assert_ne!(
        stage
            .call_with(
                "writer",
                ("Allow-RCNS", "true"),
                ("FETCH", "/agents/notes/memos"),
                Value::Null
            )
            .await
            .raw()
            .status,
        404
    );
    assert_eq!(
        curl(&stage, ("POST", "/agents/notes"), &["AGTP-Method: REVOKE"], json!({"reason": "r"}))
            .status,
        401
    );

    stage.call("registrar", "DEACTIVATE", "/agents/writer", Value::Null).await.ok();
    assert_eq!(curl(&stage, ("GET", NOTE), &[], Value::Null).gist(), "401 agent-suspended");
}

#[tokio::test]
async fn other_sites_are_kept_away_and_clients_find_their_way() {
    if !has("curl", "--version") {
        return;
    }
    assert_eq!(protocols(&Stage::new("")).await, json!([[], []]));
    let stage = Stage::new(&format!(
        "{HTTP}origins = ['https://app.example']\n[limits]\nbody_bytes = 1000"
    ));
    let url = &stage.host.others[0];
    assert_eq!(protocols(&stage).await, json!([["mcp"], [url]]));
    for path in ["/agents", "/mcp", "/.well-known/agtp"] {
        for (header, gist) in [
            ("Host: rebound.example", "403 host-not-allowed"),
            ("Origin: https://other.example", "403 origin-not-allowed"),
            ("Origin: null", "403 origin-not-allowed"),
            ("Sec-Fetch-Site: cross-site", "403 origin-not-allowed"),
        ] {
            assert_eq!(curl(&stage, ("GET", path), &[header], Value::Null).gist(), gist);
        }
    }
    let shared = curl(&stage, ("GET", "/agents"), &["Origin: https://app.example"], Value::Null);
    assert_eq!(
        (shared.status, shared.header("access-control-allow-origin")),
        (200, "https://app.example")
    );
    assert_eq!(
        curl(&stage, ("POST", NOTE), &[], json!("x".repeat(1000))).gist(),
        "400 body-too-large"
    );

    assert_eq!(
        curl(&stage, ("GET", "/.well-known/agtp"), &[], Value::Null).body()["endpoint"],
        format!("agtp://{}", stage.host.address)
    );
    let document = curl(&stage, ("GET", "/openapi.json"), &[], Value::Null).body();
    assert_eq!(document["servers"][0]["url"], *url);
    let verb = &document["paths"]["/agents/notes/notes/{key}"]["put"]["parameters"][1];
    let header = format!(
        "{}: {}",
        verb["name"].as_str().unwrap(),
        verb["schema"]["default"].as_str().unwrap()
    );
    assert_eq!(curl(&stage, ("PUT", NOTE), &[&header], json!({"value": 1})).status, 200);

    stage.configure(format!("{HTTP}mcp = false\n[limits]\nbody_bytes = 1000")).await;
    assert_eq!(
        (protocols(&stage).await, curl(&stage, ("POST", "/mcp"), &[], json!({})).status),
        (json!([[], [url]]), 404)
    );
}

#[test]
fn a_stream_is_server_sent_events_that_end_with_the_receipt() {
    let Some(stage) = trials(HTTP).filter(|_| has("curl", "--version")) else { return };
    let poured = curl(
        &stage,
        ("POST", "/agents/py/pour"),
        &["AGTP-Method: SET", "Accept: text/event-stream"],
        json!({"value": {"chunks": 2, "size": 1}}),
    );
    let (events, receipt) = poured.text.split_once("event: receipt\ndata: ").unwrap();
    assert_eq!(
        events,
        "id: 1\nevent: chunk\ndata: [0,\"x\"]\n\nid: 2\nevent: chunk\ndata: [1,\"x\"]\n\nevent: result\ndata: 2\n\n"
    );
    let receipt: Value = serde_json::from_str(receipt).unwrap();
    let record =
        agtp_wire::signed::Jws::parse(receipt["attribution_record"].as_str().unwrap()).unwrap();
    assert_eq!(
        (poured.header("content-type"), &record.unverified_payload().unwrap()["chunks"]),
        ("text/event-stream", &json!(2))
    );
}

#[test]
fn a_gateway_that_others_can_reach_needs_a_token_and_keeps_principals_apart() {
    for open in [HTTP.replace("127.0.0.1", "0.0.0.0"), format!("{HTTP}hosts = ['agents.example']")]
    {
        let site = Site::new(&open.replace("[http]", "[http]\nauth = 'none'"));
        assert_will_not_serve(&site, &["agtp-server.toml:2", "loopback"]);
    }
    assert_will_not_serve(&Site::new(HTTP), &["agent new writer"]);
    let site =
        cast(Site::new(&format!("{HTTP}hosts = ['agents.example']\n{OAUTH}jwks = 'jwks.json'")));
    let Some(made) = provider(&site).filter(|_| has("curl", "--version")) else { return };
    let stage = Stage::on(site);
    let set = |token: &Value| {
        let bearer = format!("Authorization: Bearer {}", token.as_str().unwrap());
        curl(
            &stage,
            ("PUT", NOTE),
            &["AGTP-Method: SET", "Host: agents.example", "Idempotency-Key: k", &bearer],
            json!({"value": 1}),
        )
    };
    let nameless = curl(&stage, ("GET", NOTE), &[NO_TOKEN], Value::Null);
    assert_eq!(nameless.gist(), "401 oauth-required");
    let metadata = format!("{}/.well-known/oauth-protected-resource", stage.host.others[0]);
    assert_eq!(
        nameless.header("www-authenticate"),
        format!("Bearer resource_metadata=\"{metadata}\"")
    );
    assert_eq!(set(&made["bad"]["expired"]).gist(), "401 oauth-invalid");
    let seen = [&made["good"]["ES256"], &made["other"], &made["other"]].map(|token| {
        let record = set(token).record();
        json!([record["principal_id"], record["repeat_of"].is_string()])
    });
    assert_eq!(json!(seen), json!([["pat", false], ["sam", false], ["sam", true]]));
}

/// The listener is off loopback, but in a network namespace that has nothing else.
#[test]
fn off_loopback_it_speaks_only_tls() {
    let site = cast(Site::new(&format!(
        "[http]\nlisten = '0.0.0.0:8443'\nagent = 'writer'\n{OAUTH}jwks = 'jwks.json'"
    )));
    let (Some(made), Some(python)) = (provider(&site), python_with("fcntl")) else { return };
    if !std::process::Command::new("unshare")
        .args(["--map-root-user", "--net", "true"])
        .status()
        .is_ok_and(|status| status.success())
    {
        return skip("a network namespace, by unshare");
    }
    let raise_loopback = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', b'lo', 1))";
    let script = r#""$2" -c "$3" && exec "$0" serve "$1""#;
    let mut command = std::process::Command::new("unshare");
    command
        .args(["--map-root-user", "--net", "sh", "-c", script])
        .args([&site.program, site.dir()])
        .args([&python, raise_loopback]);
    let host = site.start(command);
    assert_eq!(host.others, ["https://0.0.0.0:8443"]);
    let fetch = |scheme: &str, token: &str| {
        let mut command = std::process::Command::new("nsenter");
        command.args([
            "--target",
            &host.process.id().to_string(),
            "--net",
            "--user",
            "--preserve-credentials",
            "curl",
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
        ]);
        command.arg("--cacert").arg(site.path("keys/tls.crt")).args(["--oauth2-bearer", token]);
        Ran::of(command.arg(format!("{scheme}://localhost:8443/agents"))).stdout
    };
    let token = made["other"].as_str().unwrap();
    assert_eq!(
        [fetch("https", token), fetch("https", "none"), fetch("http", token)],
        ["200", "401", "000"]
    );
}

#[tokio::test]
async fn even_on_loopback_only_discovery_needs_no_token_and_tokens_can_be_revoked() {
    if !has("curl", "--version") {
        return;
    }
    let stage = Stage::new(HTTP);
    let echo = format!("{ECHOES}?text=a");
    let with_token = |token: &str| {
        curl(&stage, ("GET", &echo), &[&format!("Authorization: Bearer {token}")], Value::Null)
    };
    for line in [
        ("GET", &*echo),
        ("GET", "/notifications"),
        ("PUT", NOTE),
        ("POST", "/mcp"),
        ("POST", "/agents/echo/a2a"),
    ] {
        let refused = curl(&stage, line, &[NO_TOKEN], Value::Null);
        assert_eq!(refused.gist(), "401 token-required", "{line:?}");
        assert!(refused.text.contains("agtp-host token gateway"));
    }
    for path in ["/", "/agents", "/agents/notes", "/openapi.json", "/.well-known/agtp"] {
        assert_eq!(curl(&stage, ("GET", path), &[NO_TOKEN], Value::Null).status, 200, "{path}");
    }
    assert_eq!(
        curl(&stage, ("GET", "/agents"), &[NO_TOKEN], Value::Null).record()["caller_proof"],
        "anonymous"
    );

    let (pats, brief) =
        (stage.gateway_token(&["--principal", "pat"]), stage.gateway_token(&["--ttl", "1ms"]));
    assert_eq!(with_token(&pats).record()["principal_id"], "pat");
    until(async || with_token(&brief).gist() == "401 token-invalid").await;
    let anothers = Stage::new("").gateway_token(&[]);
    let fresh = stage.gateway_token(&["--revoke"]);
    for refused in [&*pats, &anothers, "nonsense"] {
        assert_eq!(with_token(refused).gist(), "401 token-invalid");
    }
    assert_eq!(with_token(&fresh).gist(), "200");
    assert!(!stage.site.log().contains(&fresh));

    stage.configure(format!("{HTTP}auth = 'none'")).await;
    assert_eq!(curl(&stage, ("GET", &echo), &[NO_TOKEN], Value::Null).gist(), "200");
}

#[test]
fn with_oauth_on_loopback_a_client_needs_an_access_token_or_the_hosts_own() {
    let site = cast(Site::new(&format!("{HTTP}{OAUTH}jwks = 'jwks.json'")));
    let Some(made) = provider(&site).filter(|_| has("curl", "--version")) else { return };
    let stage = Stage::on(site);
    let gist = |header: &str| {
        curl(&stage, ("GET", &format!("{ECHOES}?text=a")), &[header], Value::Null).gist()
    };
    let bearing =
        |token: &Value| gist(&format!("Authorization: Bearer {}", token.as_str().unwrap()));
    assert_eq!(gist(NO_TOKEN), "401 oauth-required");
    assert_eq!(bearing(&made["bad"]["ID token"]), "401 oauth-invalid");
    assert_eq!([bearing(&made["other"]), bearing(&stage.gateway_token(&[]).into())], ["200"; 2]);
}

#[tokio::test]
async fn each_principal_has_its_own_inbox_escalations_pauses_and_records() {
    if !has("curl", "--version") {
        return;
    }
    let stage = Stage::new(HTTP);
    let [pat, sam, plain] = [&["--principal", "pat@example.com"][..], &["--principal", "sam"], &[]]
        .map(|flags| format!("Authorization: Bearer {}", stage.gateway_token(flags)));
    let send = |client: &str, method: &str, path: &str, body: Value| {
        curl(
            &stage,
            ("POST", path),
            &[client, &format!("AGTP-Method: {method}"), "Task-ID: t"],
            body,
        )
    };
    let listed = |client: &str, what: &str, field: &str| {
        each(&send(client, "QUERY", &format!("/{what}"), Value::Null).body()[what], field)
    };
    let all = |ask: &dyn Fn(&str) -> Value| json!([&pat, &sam, &plain].map(|client| ask(client)));
    let work = |client: &str| json!(send(client, "QUERY", ECHOES, json!({"text": ""})).status);

    let doubt = json!({"task_id": "t", "reason": "scope_limit", "context": {}});
    let id = send(&pat, "ESCALATE", "/", doubt.clone()).body()["escalation_id"].take();
    assert_eq!(all(&work), json!([409, 200, 200]));
    let path = format!("/escalations/{}", id.as_str().unwrap());
    assert_eq!(
        all(&|client| json!(send(client, "QUERY", &path, Value::Null).status)),
        json!([200, 404, 404])
    );
    stage
        .call("operator", "CONFIRM", "/", json!({"target_id": id, "status": "accepted"}))
        .await
        .ok();
    let id = send(&plain, "ESCALATE", "/", doubt.clone()).body()["escalation_id"].take();
    assert_eq!(all(&work), json!([200, 200, 409]));
    stage
        .call("operator", "CONFIRM", "/", json!({"target_id": id, "status": "accepted"}))
        .await
        .ok();

    stage
        .call("reader", "NOTIFY", "/", json!({"recipient": "sam@writer", "content": 1}))
        .await
        .ok();
    send(&sam, "NOTIFY", "/agents/writer", json!({"content": 2}));
    assert_eq!(
        all(&|client| listed(client, "notifications", "topic")),
        json!([["escalation_outcome"], ["message", "message"], ["escalation_outcome"]])
    );
    let sams = json!({"target_id": listed(&sam, "notifications", "notification_id")[0], "status": "accepted"});
    assert_eq!(
        [&pat, &sam].map(|client| send(client, "CONFIRM", "/", sams.clone()).status),
        [404, 200]
    );

    let to_pat = with(doubt, json!({"recipient": "pat@example.com@writer"}));
    assert_eq!(send(&pat, "ESCALATE", "/", to_pat.clone()).gist(), "403 self-approval");
    let id = send(&sam, "ESCALATE", "/", to_pat).body()["escalation_id"].take();
    assert_eq!(
        all(&|client| listed(client, "escalations", "escalation_id")),
        json!([[id], [], []])
    );
    let decision = json!({"target_id": id, "status": "accepted"});
    assert_eq!(
        all(&|client| json!(send(client, "CONFIRM", "/", decision.clone()).status)),
        json!([200, 403, 403])
    );

    let receipt = send(&pat, "QUERY", ECHOES, json!({"text": ""})).header("audit-id").to_owned();
    let question = json!({"target": "audit", "audit_id": receipt});
    assert_eq!(
        all(&|client| json!(send(client, "INSPECT", "/", question.clone()).status)),
        json!([200, 403, 403])
    );
    let elsewhere = json!({"recipient": "sam@reader", "content": 1});
    assert_eq!(
        stage.call("reader", "NOTIFY", "/", elsewhere).await.gist(),
        "404 recipient-not-found"
    );
}
