//! The client against a host that lies, changes or goes away.

use std::sync::{Arc, Mutex};

use agtp_client::{Client, Credentials, Error, Verdict};
use agtp_model::{SecretKey, Timestamp};
use agtp_wire::{
    Request, Response,
    signed::{Signer, sign_document},
};
use serde_json::{Value, json};

use crate::{harness::*, support::bare_host};

/// A client of a host that has the real keys, and the lines of the requests that it has had.
async fn impostor(
    site: &Site,
    answer: impl Fn(&Request) -> Option<Response> + Send + Sync + 'static,
) -> (Client, Arc<Mutex<Vec<String>>>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&seen);
    let address = bare_host::start(site.dir(), move |request| {
        noted.lock().unwrap().push(request.method().to_owned());
        answer(request)
    });
    (client(site, &address.await, Credentials::default()), seen)
}

/// A client of a host that gives every request this body, under a true receipt.
async fn always(site: &Site, body: Value) -> Client {
    let signer = bare_host::signer(site.dir());
    impostor(site, move |request| Some(receipted(request, 200, &body, &signer))).await.0
}

pub(crate) fn receipted(request: &Request, status: u16, body: &Value, signer: &Signer) -> Response {
    bare_host::with_receipt(request, Response::new(status, body.to_string().into()), signer)
}

#[track_caller]
fn assert_rejected<T: std::fmt::Debug>(outcome: Result<T, Error>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(matches!(error, Error::Rejected(..)) && error.to_string().contains(words), "{error}");
}

pub(crate) type Lie = fn(&Request, &Signer) -> Response;

/// Each with a word of the error that it must get.
pub(crate) const LIES: [(Lie, &str); 6] = [
    (|_, _| Response::new(200, "{}".into()), "missing"),
    (
        |request, _| receipted(request, 200, &json!({}), &Signer::new(&SecretKey::generate())),
        "not a key that was given",
    ),
    (
        |_, signer| receipted(&Request::new("SET", "/other").unwrap(), 200, &json!({}), signer),
        "the request",
    ),
    (
        |request, signer| {
            receipted(&Request::new("SET", request.target()).unwrap(), 200, &json!({}), signer)
        },
        "Request-ID",
    ),
    (
        |request, signer| {
            let mut response = receipted(request, 200, &json!(1), signer);
            response.body = "2".into();
            response
        },
        "response body",
    ),
    (
        |request, signer| {
            let mut response = receipted(request, 455, &json!({}), signer);
            response.status = 200;
            response
        },
        "status",
    ),
];

#[tokio::test]
async fn a_receipt_must_be_for_this_request_and_this_response() {
    let site = Site::new("");
    for (lie, words) in LIES {
        let signer = bare_host::signer(site.dir());
        let (client, _) = impostor(&site, move |request| Some(lie(request, &signer))).await;
        assert_rejected(client.send(&call("SET", NOTE, Value::Null)).await, words);
    }
}

#[tokio::test]
async fn documents_are_checked_on_their_own_terms() {
    let stage = Stage::new("");
    let site = &stage.site;
    let real = async |path: &str| stage.call("anonymous", "DISCOVER", path, Value::Null).await.ok();
    let changed = |mut document: Value, field: &str, value: Value| {
        document[field] = value;
        document
    };
    let notes = uri(&format!("agtp://{}", stage.id("notes")));

    let genesis = real("/agents/notes/genesis").await;
    always(site, genesis.clone()).await.genesis(&notes).await.unwrap();
    assert_rejected(
        always(site, changed(genesis, "scope", json!(["*:*"]))).await.genesis(&notes).await,
        "signature",
    );
    assert_rejected(
        always(site, real("/agents/echo/genesis").await).await.genesis(&notes).await,
        "not of",
    );

    let identity = real("/agents/notes").await;
    always(site, identity.clone()).await.identity(&notes).await.unwrap();
    assert_rejected(
        always(site, changed(identity, "trust_tier", json!(1))).await.identity(&notes).await,
        "manifest_signature",
    );
    assert_rejected(
        always(site, real("/agents/echo").await).await.identity(&notes).await,
        "not of",
    );

    let (namespace, ask) = (
        real("/agents?format=namespace").await,
        call("DISCOVER", "/agents?format=namespace", Value::Null),
    );
    always(site, namespace.clone()).await.send(&ask).await.unwrap();
    assert_rejected(
        always(site, changed(namespace, "agents", json!([]))).await.send(&ask).await,
        "signature",
    );
    let long_ago = Timestamp::from_unix_micros(Timestamp::now().unix_micros() - 302_000_000);
    let stale = sign_document(
        json!({"document_type": "agtp-namespace", "generated_at": long_ago}),
        &bare_host::signer(site.dir()),
    );
    assert_rejected(always(site, stale).await.send(&ask).await, "stale");

    assert_rejected(
        always(site, changed(real("/").await, "policies", json!({})))
            .await
            .manifest(&uri("/"))
            .await,
        "signature",
    );
}

#[tokio::test]
async fn the_verifier_names_a_dropped_swapped_or_cut_record() {
    let stage = Stage::new("");
    for _ in 0..3 {
        stage.call("reader", "QUERY", ECHOES, json!({"text": ""})).await.ok();
    }
    let real = async |target| {
        stage.call("operator", "INSPECT", "/agents/echo", json!({"target": target})).await.ok()
    };
    let (records, mut all) = (real("chain").await["records"].take(), real("chain_head").await);
    all["events"] = real("lifecycle").await["events"].take();
    for (order, fault) in [
        (&[0, 1, 2][..], None),
        (&[0, 2], Some("link 2")),
        (&[1, 0, 2], Some("link 1")),
        (&[0, 1], Some("not at the head")),
    ] {
        all["records"] = order.iter().map(|&index: &usize| records[index].clone()).collect();
        let report = always(&stage.site, all.clone())
            .await
            .verify_chains(&uri("/"), stage.id("echo"), |_, _| {})
            .await
            .unwrap();
        match (report.verdict, fault) {
            (Verdict::Intact, None) => {}
            (Verdict::Broken(found), Some(fault)) if found.to_string().contains(fault) => {}
            other => panic!("{order:?} gave {other:?}"),
        }
    }
}

#[tokio::test]
async fn only_what_is_safe_is_repeated() {
    let site = Site::new("");
    let (client, seen) = impostor(&site, |_| None).await;
    for method in ["SET", "EXECUTE", "REVOKE", "QUERY"] {
        assert!(matches!(
            client.send(&call(method, NOTE, Value::Null)).await,
            Err(Error::Interrupted(_))
        ));
    }
    assert_eq!(
        *seen.lock().unwrap(),
        ["SET", "EXECUTE", "REVOKE", "QUERY", "QUERY", "QUERY", "QUERY"]
    );

    for (status, reason, side_effects, sent) in [
        (503, "agent-overloaded", "none", 8),
        (503, "agent-overloaded", "unknown", 2),
        (455, "scope-exceeded", "none", 2),
        (410, "agent-retired", "none", 1),
    ] {
        let signer = bare_host::signer(site.dir());
        let failure = json!({"reason": reason, "retryable": true, "side_effects": side_effects, "agent_id": "0".repeat(64)});
        let refuse = move |request: &_| {
            let mut response = receipted(request, status, &failure, &signer);
            response.headers.append("Retry-After", "0").unwrap();
            Some(response)
        };
        let (client, seen) = impostor(&site, refuse).await;
        assert_eq!(
            client.send(&call("SET", NOTE, Value::Null)).await.unwrap().response().status,
            status
        );
        let again = client.send(&call("SET", NOTE, Value::Null)).await;
        assert_eq!(
            (matches!(again, Err(Error::Retired(_))), seen.lock().unwrap().len()),
            (status == 410, sent),
            "{reason}"
        );
    }
}

#[tokio::test]
async fn it_reuses_its_connection_and_refetches_a_changed_manifest() {
    let stage = Stage::new("");
    let builder = Client::builder()
        .home(stage.host.address.parse().unwrap())
        .credentials(stage.credentials("reader"));
    let client = builder.trust(&stage.deployment().tls_certificate().unwrap()).build().unwrap();
    let (root, echo) = (uri("/"), call("QUERY", ECHOES, json!({"text": ""})));
    let first = client.manifest(&root).await.unwrap();
    // The host names its methods only in the first response of a connection.
    assert_eq!(client.send(&echo).await.unwrap().header("Supported-Methods"), "(none)");
    assert!(Arc::ptr_eq(&first, &client.manifest(&root).await.unwrap()));

    stage.site.agent("late", &[]);
    client.send(&echo).await.unwrap().ok();
    client.send(&echo).await.unwrap().ok();
    drop(stage);
    assert!(client.manifest(&root).await.unwrap()["hosted_agents"].to_string().contains("late"));
}

#[tokio::test]
async fn the_client_waits_for_as_long_as_an_endpoint_may_take() {
    let stage = Stage::with_probe("");
    let gate = stage.site.path("gate");
    let held = stage.hold("writer", call("INSERT", TALLIES, json!({"gate": gate})), &gate).await;
    // Only the client's clock moves.
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(24 * 3600)).await;
    tokio::time::resume();
    // A round trip, in which a timer that has run out is noticed.
    stage.call("reader", "DESCRIBE", "/", Value::Null).await.ok();
    std::fs::remove_file(gate).unwrap();
    assert_eq!(held.await.unwrap().expect("the client gave up").ok(), 1);
}

#[test]
fn call_gives_up_when_it_is_told_to() {
    let stage = Stage::with_probe("");
    let orders = json!({"gate": stage.site.path("gate")}).to_string();
    let ran = stage.site.run(&[
        "call",
        "INSERT",
        TALLIES,
        "-d",
        &orders,
        "--dir",
        "DIR",
        "--timeout",
        "200ms",
    ]);
    assert!(ran.code == Some(1) && ran.stderr.contains("no reply came within 200ms"), "{ran:?}");
}
