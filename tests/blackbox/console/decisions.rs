//! Deciding an escalation in the console: by a person's own sign-in, or an administrator's link.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use super::{
    ADMIN,
    browser::{browse, has_browser},
    link,
};
use crate::{auditors::find, harness::*, upstreams::TRUST};

async fn escalate(stage: &Stage, task: &str, recipient: &str) -> Value {
    let asked =
        json!({"task_id": task, "reason": "scope_limit", "context": {}, "recipient": recipient});
    stage.call("writer", "ESCALATE", "/", asked).await.body()["escalation_id"].take()
}

fn decisions(stage: &Stage) -> Value {
    let found = find(stage, &["--method", "CONFIRM", "--status", "200"]);
    let facts = |it: &Value| {
        json!([it["caller_agent_id"], it["caller_proof"], it["principal_id"], it["decision"]])
    };
    found.as_array().unwrap().iter().map(facts).collect()
}

#[tokio::test]
async fn a_person_signs_in_and_decides_only_what_waits_for_them() {
    let Some(python) = python_with("jwt, cryptography").filter(|_| has_browser()) else { return };
    let site = cast(Site::new(""));
    let mut issuer = outsider(&python, "openid_issuer.py");
    let mut issuer =
        issuer.arg(site.dir()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(issuer.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let sign_in = format!(
        "[admin.sign_in]\nissuer = '{url}'\nclient_id = 'console'\nclient_secret = 'hush'\nclaim = 'email'\n\
         people = {{ 'ana@example.com' = 'reader' }}"
    );
    site.write("agtp-server.toml", format!("{ADMIN}{TRUST}{sign_in}"));
    let stage = Stage::on(site);
    escalate(&stage, "for-ana", "reader").await;
    let other = escalate(&stage, "for-the-operator", "operator").await;
    let orders = json!({"certificate": stage.site.path("keys/tls.crt"), "who": stage.site.path("who"), "other": other});
    assert_eq!(browse(&stage, "a_sign_in", orders), json!(["sign-in", "deciding"]));
    assert_eq!(
        decisions(&stage),
        json!([[stage.id("reader"), "console", "ana@example.com", "accepted"]])
    );
    assert!(!stage.site.log().contains("hush"));
    drop(issuer.stdin.take());
    issuer.wait().unwrap();
}

#[tokio::test]
async fn only_a_link_that_was_made_to_decide_can() {
    if !has("curl", "--version") {
        return;
    }
    let stage = Stage::new(ADMIN);
    let id = escalate(&stage, "t", "operator").await;
    let reject = |link: &str, id: &Value| {
        let (origin, token) = link.split_once("/#token=").unwrap();
        let body = json!({"escalation_id": id, "approve": false, "reason": "no"}).to_string();
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "--oauth2-bearer", token, "-d", &body]);
        Ran::of(curl.arg(format!("{origin}/api/decisions"))).json()["reason"].take()
    };
    assert_eq!(reject(&link(&stage), &id), "read-only");
    let deciding = stage.site.run(&["console", "DIR", "--decide"]).json()["url"].take();
    let deciding = deciding.as_str().unwrap();
    assert_eq!(reject(deciding, &escalate(&stage, "u", "reader").await), "not-the-recipient");
    assert_eq!(reject(deciding, &id), "no");
    assert_eq!(reject(deciding, &id), "already-resolved");
    assert_eq!(decisions(&stage), json!([[stage.id("operator"), "console", null, "rejected"]]));
}
