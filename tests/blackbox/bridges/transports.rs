//! One call over every transport, and what QUIC shares with TCP.

use agtp_client::Client;
use agtp_model::Proof;
use serde_json::{Value, json};

use super::{HTTP, curl, mcp_client, mcp_command};
use crate::{harness::*, recipes};

const QUIC: &str = "[server]\nquic = true\n";

fn by_quic(stage: &Stage, caller: &str) -> Client {
    let builder = Client::builder().quic().home(stage.host.address.parse().unwrap());
    builder
        .trust(&stage.deployment().tls_certificate().unwrap())
        .credentials(stage.credentials(caller))
        .build()
        .unwrap()
}

#[tokio::test]
async fn every_transport_gives_the_same_results_refusals_and_chain() {
    let Some(python) = python_with("aioquic, mcp").filter(|_| has("curl", "--version")) else {
        return;
    };
    let site = probe_site(&format!("{QUIC}{HTTP}"));
    mirror(&site, "SUBMIT", "/secrets", json!({"required_scopes": ["vault:open"]}));
    let stage = Stage::on(site);
    let calls = [
        ("SET", NOTE, json!({"value": 1}), "notes__set_notes", json!({"key": "a", "value": 1})),
        ("SET", NOTE, json!({"valu": 1}), "notes__set_notes", json!({"key": "a", "valu": 1})),
        ("FETCH", "/agents/notes/notes/b", json!({}), "notes__fetch_notes", json!({"key": "b"})),
        ("SUBMIT", "/secrets", json!({}), "host__submit_secrets", json!({})),
    ];
    let native = calls.each_ref().map(|(method, path, body, ..)| call(method, path, body.clone()));

    // For each transport: the status, body and Audit-ID of each call.
    let mut seen: Vec<Vec<Value>> = Vec::new();
    for client in [stage.client("writer"), by_quic(&stage, "writer")] {
        let replies =
            futures_util::future::try_join_all(native.iter().map(|call| client.send(call)))
                .await
                .unwrap();
        seen.push(
            replies
                .iter()
                .map(|reply| json!([reply.raw().status, reply.body(), reply.header("Audit-ID")]))
                .collect(),
        );
    }

    let mut arguments =
        vec![stage.host.address.clone(), stage.site.path("keys/tls.crt").display().to_string()];
    arguments.extend(native.iter().map(|call| {
        let mut bytes = Vec::new();
        call.to_request(&stage.credentials("writer")).unwrap().encode(&mut bytes);
        String::from_utf8(bytes).unwrap()
    }));
    let aioquic = Ran::of(outsider(&python, "quic_client.py").args(arguments)).json();
    assert_eq!(aioquic["tickets"], 0, "without a ticket there is no early data");
    seen.push(
        aioquic["replies"]
            .as_array()
            .unwrap()
            .iter()
            .map(|reply| json!([reply["status"], reply["body"], reply["headers"]["Audit-ID"]]))
            .collect(),
    );

    seen.push(Vec::from_iter(calls.iter().map(|(method, path, body, ..)| {
        let fetched =
            curl(&stage, ("POST", path), &[&format!("AGTP-Method: {method}")], body.clone());
        json!([
            fetched.header("agtp-status").parse::<u16>().unwrap(),
            fetched.body(),
            fetched.header("audit-id")
        ])
    })));

    let (tools, url) = (
        calls.iter().map(|(.., tool, input)| json!([tool, input])).collect(),
        format!("{}/mcp", stage.host.others[0]),
    );
    for server in [&mcp_command(&stage.site, "writer")[..], &[&url, &stage.gateway_token(&[])]] {
        let results = mcp_client(&python, "auto", &tools, server)["results"].take();
        seen.push(Vec::from_iter(results.as_array().unwrap().iter().map(|result| {
            let body: Value =
                serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
            json!([result["_meta"]["agtp/status"], body, result["_meta"]["agtp/audit-id"]])
        })));
    }

    assert_eq!(Vec::from_iter(seen[0].iter().map(|outcome| &outcome[0])), [200, 422, 422, 455]);
    let chains = [stage.chain(stage.id("notes")).await, stage.chain(stage.host_id().await).await];
    assert_eq!(chains[0].len(), 3 * seen.len());
    for outcomes in &seen {
        for (outcome, first) in outcomes.iter().zip(&seen[0]) {
            assert_eq!([&outcome[0], &outcome[1]], [&first[0], &first[1]]);
            let audit_id = outcome[2].as_str().unwrap().parse().unwrap();
            assert!(chains[usize::from(outcome[0] == 455)].contains(&audit_id));
            assert_eq!(
                recipes::record(&stage, audit_id).await["caller_agent_id"],
                json!(stage.id("writer"))
            );
        }
    }
}

#[tokio::test]
async fn quic_takes_certificates_large_bodies_and_the_same_limits() {
    let stage = Stage::new(&format!("{QUIC}[limits]\nbody_bytes = 2000000"));
    let (writer, large) = (by_quic(&stage, "writer+cert"), json!({"value": "x".repeat(1_000_000)}));
    let reply = writer.send(&call("SET", NOTE, large.clone())).await.unwrap();
    assert_eq!(reply.record().caller_proof, Some(Proof::Certificate));
    assert_eq!(writer.send(&call("FETCH", NOTE, Value::Null)).await.unwrap().ok(), large);

    let mut connection = writer.connect(&uri("/")).await.unwrap();
    for (head, gist) in [
        ("AGTP/1.0 SET /\r\nContent-Length: 2000001\r\n\r\n", "400 body-too-large"),
        ("AGTP/1.0 DESCRIBE /\r\nContent-Length: 0\r\n\r\n", "200"),
    ] {
        connection.write(head.as_bytes()).await.unwrap();
        assert_eq!(soon(connection.read()).await.unwrap().gist(), gist);
    }
    let ran = stage.site.run(&[
        "call",
        "QUERY",
        ECHOES,
        "-d",
        r#"{"text": "by UDP"}"#,
        "--quic",
        "--dir",
        "DIR",
    ]);
    assert!(ran.code == Some(0) && ran.stdout.contains("by UDP"), "{ran:?}");

    let Stage { mut host, .. } = {
        stage.terminate();
        stage
    };
    assert!(host.process.wait().unwrap().success(), "an open connection does not hold up the stop");
}

#[test]
fn nothing_listens_on_udp_until_quic_is_on() {
    let is_free = |config| std::net::UdpSocket::bind(&Stage::new(config).host.address).is_ok();
    assert_eq!([is_free(""), is_free(QUIC)], [true, false]);
}
