//! The Python and Node clients against a host that lies, changes or goes away, as in `client.rs`.

use std::sync::{Arc, Mutex};

use agtp_model::Timestamp;
use agtp_wire::{Request, Response, signed::sign_document};
use serde_json::{Value, json};

use super::*;
use crate::{
    client::{LIES, receipted},
    support::bare_host,
};

/// Makes the command that sends one call.
type Driver = Box<dyn Fn() -> Command>;

/// How one call to such a host ends, and the Idempotency-Key of each request that it took.
async fn call_impostor(
    driver: &Driver,
    site: &Site,
    (method, path): (&str, &str),
    answer: impl Fn(&Request) -> Option<Response> + Send + Sync + 'static,
) -> (Value, Vec<Option<String>>) {
    let keys = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&keys);
    let address = bare_host::start(site.dir(), move |request| {
        noted.lock().unwrap().push(request.headers.get("Idempotency-Key").map(String::from));
        answer(request)
    });
    let mut command = driver();
    command.arg(site.dir()).args([&address.await, method, path]);
    let ended = tokio::task::spawn_blocking(move || Ran::of(&mut command).json()).await.unwrap();
    (ended, keys.lock().unwrap().clone())
}

async fn receipts_must_fit(driver: &Driver, site: &Site) {
    for (lie, words) in LIES {
        let signer = bare_host::signer(site.dir());
        let (ended, _) =
            call_impostor(driver, site, ("SET", NOTE), move |request| Some(lie(request, &signer)))
                .await;
        assert!(
            ended["error"] == "Unverified" && ended["message"].as_str().unwrap().contains(words),
            "{words}: {ended}"
        );
    }
}

async fn documents_must_hold(driver: &Driver, stage: &Stage) {
    let site = &stage.site;
    let real = async |path: &str| stage.call("anonymous", "DISCOVER", path, Value::Null).await.ok();
    let identity = format!("/agents/{}", stage.id("notes"));
    let genesis = format!("{identity}/genesis");
    let namespace = "/agents?format=namespace";
    let long_ago = Timestamp::from_unix_micros(Timestamp::now().unix_micros() - 302_000_000);
    let stale = json!({"document_type": "agtp-namespace", "generated_at": long_ago});
    for (path, document, is_true) in [
        (&*genesis, real(&genesis).await, true),
        (&genesis, with(real(&genesis).await, json!({"scope": ["*:*"]})), false),
        (&genesis, real("/agents/echo/genesis").await, false),
        (&identity, real(&identity).await, true),
        (&identity, with(real(&identity).await, json!({"trust_tier": 1})), false),
        (&identity, real("/agents/echo").await, false),
        (namespace, real(namespace).await, true),
        (namespace, with(real(namespace).await, json!({"agents": []})), false),
        (namespace, sign_document(stale, &bare_host::signer(site.dir())), false),
        ("/", real("/").await, true),
        ("/", with(real("/").await, json!({"policies": {}})), false),
    ] {
        let signer = bare_host::signer(site.dir());
        let answer = move |request: &_| Some(receipted(request, 200, &document, &signer));
        let (ended, _) = call_impostor(driver, site, ("DISCOVER", path), answer).await;
        assert!(
            if is_true { ended["status"] == 200 } else { ended["error"] == "Unverified" },
            "{path}: {ended}"
        );
    }
}

async fn only_what_is_safe_is_repeated(driver: &Driver, site: &Site) {
    let (ended, keys) = call_impostor(driver, site, ("SET", NOTE), |_| None).await;
    assert_eq!(ended["error"], "Interrupted");
    assert!(keys.len() > 1 && keys.iter().all(|key| key.is_some() && *key == keys[0]), "{keys:?}");

    for (status, side_effects, error, sent) in [
        (503, "none", "Busy", 4),
        (503, "unknown", "Busy", 1),
        (455, "none", "Forbidden", 1),
        (410, "none", "NotFound", 1),
    ] {
        let signer = bare_host::signer(site.dir());
        let failure =
            json!({"reason": "a-reason", "retryable": true, "side_effects": side_effects});
        let refuse = move |request: &_| {
            let mut response = receipted(request, status, &failure, &signer);
            response.headers.append("Retry-After", "0").unwrap();
            Some(response)
        };
        let (ended, keys) = call_impostor(driver, site, ("SET", NOTE), refuse).await;
        assert_eq!(
            (ended["error"].as_str(), keys.len()),
            (Some(error), sent),
            "{status} {side_effects}"
        );
    }
}

async fn check(driver: Driver) {
    let stage = Stage::new("");
    receipts_must_fit(&driver, &stage.site).await;
    documents_must_hold(&driver, &stage).await;
    only_what_is_safe_is_repeated(&driver, &stage.site).await;
}

#[tokio::test]
async fn the_python_client_trusts_nothing_unproven() {
    let Some(python) = python_with("cryptography") else { return };
    check(Box::new(move || {
        let mut command = outsider(&python, "one_call.py");
        command.env("PYTHONPATH", in_checkout("agents/workers/python"));
        command
    }))
    .await;
}

#[tokio::test]
async fn the_node_client_trusts_nothing_unproven() {
    let Some(_) = node_modules() else { return };
    check(Box::new(|| {
        let mut command = Command::new("node");
        command.arg(in_checkout("agents/workers/node/test/one-call.ts"));
        command
    }))
    .await;
}
