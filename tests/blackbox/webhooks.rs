//! `[webhooks.NAME]`, against the Standard Webhooks library for Python.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::{
    harness::*,
    upstreams::{Backend, TRUST, http_answer},
};

/// Each is 24 bytes of one letter.
const OLD: &str = "whsec_YWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFh";
const NEW: &str = "whsec_YmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJi";

fn serve(site: Site, url: &str) -> Stage {
    let hook = format!("[webhooks.reader]\nurl = '{url}/in/hush'\nsecret = '${{SECRET}}'");
    site.write("agtp-server.toml", format!("{TRUST}{hook}"));
    let mut command = site.command(&["serve", "DIR", "--listen", "127.0.0.1:0"]);
    command.env("SECRET", format!("{OLD} {NEW}"));
    Stage { host: site.start(command), site }
}

#[tokio::test]
async fn an_escalation_is_signed_and_retried_across_a_restart_and_still_waits_for_its_decision() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let Some(python) = python_with("standardwebhooks") else { return };
    let site = cast(Site::new(""));
    let answer = |_: &str| Some(http_answer(if IS_UP.load(SeqCst) { 200 } else { 500 }, "", ""));
    let backend = Backend::answering(&site, answer).await;
    let stage = serve(site, &backend.url);
    let asked = json!({"task_id": "t", "reason": "scope_limit", "context": {"usd": 7}, "recipient": "reader"});
    let id = stage.call("writer", "ESCALATE", "/", asked).await.body()["escalation_id"].take();
    until(async || stage.site.log().contains("it answered 500")).await;
    let first = backend.last();

    drop(stage.host);
    IS_UP.store(true, SeqCst);
    let stage = serve(stage.site, &backend.url);
    until(async || stage.inbox("reader").await.is_empty()).await;
    let [first, last] = [(first, OLD), (backend.last(), NEW)]
        .map(|(request, secret)| run_outsider(&python, "webhook.py", &[secret, &request]));
    assert_eq!(first, last);
    let body = &last["body"];
    assert_eq!(
        json!([body["type"], body["data"]["recipient"], body["data"]["content"]["context"]]),
        json!(["escalation", "reader", {"usd": 7}])
    );
    stage.call("reader", "CONFIRM", "/", json!({"target_id": id, "status": "accepted"})).await.ok();
    assert!(["hush", &OLD[6..]].iter().all(|secret| !stage.site.log().contains(secret)));
}

#[tokio::test]
async fn a_webhook_that_is_gone_makes_a_failed_delivery() {
    let site = cast(Site::new(""));
    let backend = Backend::start(&site, |_| Some((410, String::new()))).await;
    let stage = serve(site, &backend.url);
    stage.call("writer", "NOTIFY", "/agents/reader", json!({"content": "hello"})).await.ok();
    until(async || stage.site.log().contains("webhook-failed")).await;
    assert_eq!(stage.inbox("reader").await, Vec::<Value>::new());
    assert!(backend.last().contains("hello"));
}

#[test]
fn a_faulty_webhook_is_refused_and_its_secret_is_not_shown() {
    for (url, secret, words) in [
        ("http://hooks.example", OLD, "https"),
        ("https://hooks.example", "whsec_hunter2", "openssl rand"),
        ("https://hooks.example", "${AGTP_TEST_UNSET}", "AGTP_TEST_UNSET"),
    ] {
        let site = Site::new(&format!("[webhooks.operator]\nurl = '{url}'\nsecret = '{secret}'"));
        assert_will_not_serve(&site, &["[webhooks.operator]", words]);
        assert!(!try_to_serve(&site).stderr.contains("hunter2"));
    }
}
