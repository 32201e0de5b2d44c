//! Proof and scope.

use agtp_client::{Credentials, Reply};
use agtp_model::{AgentId, Proof, SecretKey, Timestamp};
use agtp_wire::signed::{Signer, sign_request};
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn four_kinds_of_cheating_are_refused_and_each_refusal_is_on_a_chain() {
    let stage = Stage::new("");
    let (writer, set) = (stage.id("writer"), call("SET", NOTE, json!({"value": "stolen"})));
    let scope = || "knowledge:write".parse().unwrap();
    let readers_key = stage.deployment().agent_key(&"reader".parse().unwrap()).unwrap();
    let mut refusals = Vec::new();

    for borrowed in [
        Credentials::keyless(writer, scope()),
        Credentials::signing(writer, scope(), &readers_key),
        Credentials::certificate(writer, scope(), readers_key.clone()),
    ] {
        let reply = client(&stage.site, &stage.host.address, borrowed).send(&set).await.unwrap();
        assert_eq!(
            (reply.record().caller_agent_id, reply.record().caller_proof),
            (Some(writer), Some(Proof::PossessionUnproven))
        );
        refusals.push((reply, "401 possession-unproven"));
    }

    let fetch = call("FETCH", NOTE, Value::Null).to_request(&stage.credentials("writer")).unwrap();
    assert_eq!(
        stage.connect("anonymous").await.exchange(&fetch).await.unwrap().gist(),
        "422 note_not_found"
    );
    let replayed = stage.connect("anonymous").await.exchange(&fetch).await.unwrap();
    let keys = stage.client("anonymous").keys(&uri("/")).await.unwrap();
    refusals.push((Reply::verify(&fetch, replayed, &keys).unwrap(), "401 possession-unproven"));

    refusals
        .push((stage.send("reader", &set.clone().scope(scope())).await, "455 scope-claim-invalid"));

    let suspend = call("DEACTIVATE", "/", json!({"agent_id": stage.id("notes")}));
    refusals.push((stage.send("operator", &suspend).await, "401 genesis-issuer-cert-required"));
    refusals.push((stage.send("operator+cert", &suspend).await, "403 genesis-issuer-mismatch"));

    let chain = stage.chain(stage.host_id().await).await;
    for (reply, expected) in refusals {
        assert_eq!(reply.gist(), expected);
        assert_eq!(reply.record().target_agent_id, Some(stage.id("notes")));
        assert!(
            chain.contains(&reply.record().audit_id()),
            "{expected} is not on the host's chain"
        );
    }
    assert_eq!(stage.call("reader", "FETCH", NOTE, Value::Null).await.gist(), "422 note_not_found");
    assert_eq!(stage.chain(stage.id("notes")).await.len(), 2, "a refusal reached the agent");
}

#[tokio::test]
async fn a_replay_fails_across_a_restart_even_if_dated_ahead() {
    let stage = Stage::new("");
    let (writer, key) =
        (stage.id("writer"), stage.deployment().agent_key(&"writer".parse().unwrap()).unwrap());
    let signed = |seconds_ahead: i64| {
        let unsigned = Credentials::keyless(writer, "knowledge:write".parse().unwrap());
        let mut request = call("SET", NOTE, json!({"value": 1})).to_request(&unsigned).unwrap();
        let time =
            Timestamp::from_unix_micros(Timestamp::now().unix_micros() + seconds_ahead * 1_000_000);
        sign_request(&mut request, writer, &Signer::named(&key, &writer.to_string()), time);
        request
    };
    let used = [signed(200), signed(0)];
    let mut connection = stage.connect("anonymous").await;
    for request in &used {
        connection.exchange(request).await.unwrap().ok();
    }
    let stage = stage.restart();
    let mut connection = stage.connect("anonymous").await;
    for request in used.iter().chain(&[signed(400), signed(-400)]) {
        assert_eq!(connection.exchange(request).await.unwrap().gist(), "401 possession-unproven");
    }
    connection.exchange(&signed(0)).await.unwrap().ok();
}

#[tokio::test]
async fn a_full_nonce_table_refuses_its_caller_alone() {
    let stage = Stage::new("[limits]\nsignatures_per_caller = 2");
    let mut connection = stage.connect("anonymous").await;
    for (caller, expected) in [
        ("writer", "200"),
        ("writer", "200"),
        ("writer", "429 signature-rate-exceeded"),
        ("reader", "200"),
    ] {
        let request = call("QUERY", ECHOES, json!({"text": ""}))
            .to_request(&stage.credentials(caller))
            .unwrap();
        assert_eq!(connection.exchange(&request).await.unwrap().gist(), expected);
    }
}

#[tokio::test]
async fn the_record_says_how_each_caller_was_proven() {
    let stage = Stage::new("");
    let echo = call("QUERY", ECHOES, json!({"text": "hi"}));
    for (caller, proof) in [
        ("writer", Proof::Signature),
        ("writer+cert", Proof::Certificate),
        ("guest", Proof::PossessionUnproven),
    ] {
        let reply = stage.send(caller, &echo).await;
        assert_eq!((reply.ok(), reply.record().caller_proof), (json!({"text": "hi"}), Some(proof)));
    }
    assert_eq!(stage.send("anonymous", &echo).await.gist(), "401 agent-unauthenticated");
    assert_eq!(stage.send("registrar", &echo).await.gist(), "401 agent-unauthenticated");
    let stranger =
        Credentials::signing(AgentId::of("nobody"), Default::default(), &SecretKey::generate());
    let reply = client(&stage.site, &stage.host.address, stranger).send(&echo).await.unwrap();
    assert_eq!(reply.gist(), "401 agent-unauthenticated");
    // A bad signature spoils even a request that needed none, or that a certificate had proven.
    let forged = call("DISCOVER", "/agents", Value::Null).header("Request-Signature", "a.b.c");
    assert_eq!(stage.send("writer+cert", &forged).await.gist(), "401 possession-unproven");
}

#[tokio::test]
async fn what_can_be_claimed_is_262_and_what_cannot_is_455() {
    let stage = Stage::new("");
    let set = call("SET", NOTE, json!({"value": 1}));
    let narrowed =
        stage.send("writer", &set.clone().scope("knowledge:query".parse().unwrap())).await;
    assert_eq!(narrowed.gist(), "262 scope-required");
    assert_eq!(narrowed.failure().unwrap().details["missing_scopes"], json!(["knowledge:write"]));
    assert_eq!(stage.send("reader", &set).await.gist(), "455 scope-exceeded");
    assert_eq!(
        stage.send("writer+cert", &set.clone().header("Authority-Scope", "Knowledge")).await.gist(),
        "400 invalid-scope"
    );
    let unclaimed = format!("AGTP/1.0 FETCH {NOTE}\r\nAgent-ID: {}\r\n\r\n", stage.id("guest"));
    assert_eq!(stage.raw(unclaimed).await.gist(), "262 scope-required");
    assert_eq!(
        stage.send("operator", &set.scope("knowledge:*".parse().unwrap())).await.gist(),
        "200"
    );
}

#[tokio::test]
async fn policy_can_relax_proof_and_claims_but_not_operator_powers() {
    let stage =
        Stage::new("[policies]\ncaller_proof = 'optional'\nscope_required_for_invocation = false");
    let as_bare =
        |line: &str, name| format!("AGTP/1.0 {line}\r\nAgent-ID: {}\r\n\r\n", stage.id(name));
    assert_eq!(stage.raw(as_bare("REMOVE /agents/notes/notes/a", "writer")).await.gist(), "200");
    assert_eq!(
        stage.raw(as_bare("REMOVE /agents/notes/notes/a", "reader")).await.gist(),
        "455 scope-exceeded"
    );
    assert_eq!(stage.raw(as_bare("DISCOVER /agents", "operator")).await.ok()[0].get("kind"), None);
    assert_eq!(
        stage.call("operator", "DISCOVER", "/agents", Value::Null).await.ok()[0]["kind"],
        "echo"
    );
}

#[tokio::test]
async fn a_revoked_key_is_throttled_like_a_stranger() {
    let stage = Stage::new("[limits]\nunproven_requests_per_second = 1");
    stage.call("registrar", "REVOKE", "/agents/reader", json!({"reason": "stolen"})).await.ok();
    let request =
        call("QUERY", ECHOES, Value::Null).to_request(&stage.credentials("reader+cert")).unwrap();
    let mut connection = stage.connect("reader+cert").await;
    until(async || connection.exchange(&request).await.unwrap().gist() == "429 rate-limited").await;
}

#[tokio::test]
async fn a_flood_without_proof_gets_a_few_429s_and_then_nothing() {
    let stage = Stage::new("[limits]\nunproven_requests_per_second = 1");
    let mut flood = stage.connect("anonymous").await;
    flood.write("AGTP/1.0 DESCRIBE /\r\n\r\n".repeat(1000).as_bytes()).await.unwrap();
    let mut gists = Vec::new();
    while let Ok(response) = soon(flood.read()).await {
        gists.push(response.gist());
    }
    assert_eq!(gists[0], "200");
    assert!(gists.contains(&"429 rate-limited".to_owned()) && gists.len() < 1000, "{gists:?}");
    let proven = stage.client("writer");
    for _ in 0..20 {
        proven.send(&call("QUERY", ECHOES, json!({"text": ""}))).await.unwrap().ok();
    }
    until(async || stage.site.log().contains("had their share of refusals")).await;
}

#[tokio::test]
async fn a_signature_over_a_bare_path_proves_no_request_with_a_query() {
    let stage = Stage::new("");
    let signed =
        call("QUERY", ECHOES, Value::Null).to_request(&stage.credentials("writer")).unwrap();
    let mut bytes = Vec::new();
    signed.encode(&mut bytes);
    let altered =
        String::from_utf8(bytes).unwrap().replacen(ECHOES, &format!("{ECHOES}?text=added"), 1);
    let refused = stage.raw(altered).await;
    assert_eq!(refused.gist(), "401 possession-unproven");
    assert!(refused.body().to_string().contains("with its query"));
}
