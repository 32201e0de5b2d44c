//! Bearer tokens that PyJWT has signed, and Governance Tokens.

use std::sync::Mutex;

use agtp_client::Reply;
use agtp_model::{SecretKey, Timestamp};
use agtp_wire::signed::{GovernanceToken, Signer};
use serde_json::{Value, json};

use crate::{
    harness::*,
    recipes::{compose, set},
    upstreams::{Backend, TRUST},
};

pub(crate) const OAUTH: &str =
    "[policies.oauth]\nissuer = 'https://idp.example'\naudience = 'host'\n";

/// Tokens, and in the folder's `jwks.json` the keys that check them.
pub(crate) fn provider(site: &Site) -> Option<Value> {
    let made = run_outsider(&python_with("cryptography, jwt")?, "issuer.py", &["tokens"]);
    site.write("jwks.json", json!({"keys": Vec::from_iter(made["keys"].as_object()?.values())}));
    Some(made)
}

async fn bearing(stage: &Stage, token: &Value, call: agtp_client::Call) -> Reply {
    stage
        .send(
            "writer",
            &call.header("Authorization", &format!("Bearer {}", token.as_str().unwrap())),
        )
        .await
}

fn note() -> agtp_client::Call {
    call("SET", NOTE, json!({"value": 1}))
}

#[tokio::test]
async fn the_principal_is_recorded_and_the_token_goes_nowhere() {
    let site = probe_site(&format!("{OAUTH}jwks = 'jwks.json'\nrequired_on_methods = ['set']"));
    let Some(made) = provider(&site) else { return };
    compose(&site, json!([{"name": "trip", "steps": [set("a", json!(1))]}]));
    site.write("endpoints/who.json", endpoint("SUBMIT", "/who", "spend", json!({})));
    let (stage, pat) = (Stage::on(site), &made["good"]["ES256"]);
    for token in made["good"].as_object().unwrap().values() {
        assert_eq!(
            bearing(&stage, token, note()).await.record().principal_id.as_deref(),
            Some("pat")
        );
    }
    for (fault, token) in made["bad"].as_object().unwrap() {
        assert_eq!(bearing(&stage, token, note()).await.gist(), "401 oauth-invalid", "{fault}");
    }
    assert_eq!(
        bearing(&stage, pat, call("SUBMIT", "/who", json!({}))).await.ok()["principal"],
        "pat"
    );

    let by_execute = call(
        "EXECUTE",
        "/agents/notes",
        json!({"action": "set_notes", "parameters": {"key": "a", "value": 1}}),
    );
    let trip = call("SUBMIT", "/trip", json!({}));
    for direct in [note(), by_execute] {
        assert_eq!(stage.send("writer", &direct).await.gist(), "401 oauth-required");
    }
    assert_eq!(stage.send("writer", &trip).await.body()["cause"]["reason"], "oauth-required");
    let step = bearing(&stage, pat, trip).await.record().prior_actions[0].audit_id;
    assert_eq!(crate::recipes::record(&stage, step).await["principal_id"], "pat");

    // A key and a session are their principal's, though one agent carries both.
    let keyed = || note().header("Idempotency-Key", "k").header("Session-ID", "s");
    bearing(&stage, pat, keyed()).await.ok();
    assert!(bearing(&stage, pat, keyed()).await.record().repeat_of.is_some());
    assert_eq!(bearing(&stage, &made["other"], keyed()).await.raw().status, 401);

    let log = stage
        .call("operator", "INSPECT", "/", json!({"target": "chain", "agent_id": stage.id("notes")}))
        .await
        .ok();
    let signature = pat.as_str().unwrap().rsplit('.').next().unwrap();
    assert!(!format!("{log}{}", stage.site.log()).contains(signature));
}

#[test]
fn a_registrars_key_excuses_no_agents_call() {
    let site = Site::new(&format!("{OAUTH}jwks = 'jwks.json'\nrequired_on_methods = ['QUERY']"));
    if provider(&site).is_none() {
        return;
    }
    let stage = Stage::on(cast(site));
    let (key, guest) =
        (stage.site.path("keys/registrar.key"), format!("Agent-ID: {}", stage.id("guest")));
    let ran = stage.site.run(&[
        "call",
        "QUERY",
        "/agents/echo/echoes?text=a",
        "--dir",
        "DIR",
        "--auditor-key",
        key.to_str().unwrap(),
        "-H",
        &guest,
        "-H",
        "Authority-Scope:",
    ]);
    assert!(ran.stdout.contains("oauth-required"), "{ran:?}");
}

#[tokio::test]
async fn keys_roll_over_at_a_url_and_outlast_an_outage() {
    static PUBLISHED: Mutex<Option<String>> = Mutex::new(None);
    let stage = Stage::new("");
    let Some(made) = provider(&stage.site) else { return };
    let publish = |name: Option<&str>| {
        *PUBLISHED.lock().unwrap() =
            name.map(|name| json!({"keys": [{"kty": "future"}, made["keys"][name]]}).to_string())
    };
    let issuer = Backend::start(&stage.site, |_| {
        Some(PUBLISHED.lock().unwrap().clone().map_or((500, String::new()), |keys| (200, keys)))
    })
    .await;
    stage
        .configure(format!("{TRUST}{OAUTH}jwks = '{}/keys'\njwks_refresh_seconds = 1", issuer.url))
        .await;
    let gist = async |name: &str| {
        let call = note()
            .header("Authorization", &format!("Bearer {}", made["good"][name].as_str().unwrap()));
        let request = call.to_request(&stage.credentials("writer")).unwrap();
        stage.connect("writer").await.exchange(&request).await.unwrap().gist()
    };
    assert_eq!(gist("RS256").await, "503 oauth-unavailable");
    publish(Some("RS256"));
    until(async || gist("RS256").await == "200").await;
    assert_eq!(gist("ES256").await, "401 oauth-invalid");
    publish(Some("ES256"));
    until(async || gist("ES256").await == "200").await;
    assert_eq!(gist("RS256").await, "401 oauth-invalid");

    publish(None);
    let asked = || issuer.requests.lock().unwrap().len();
    let before = asked();
    until(async || {
        assert_eq!(gist("ES256").await, "200");
        asked() > before
    })
    .await;
    assert_eq!(gist("ES256").await, "200");
}

#[test]
fn oauth_settings_that_would_protect_nothing_are_faults() {
    let site = Site::new("");
    site.write("jwks.json", r#"{"keys": []}"#);
    for (config, word) in [
        ("[policies.oauth]\nrequired_on_methods = ['SET']".to_owned(), "needs issuer"),
        (
            format!("{OAUTH}jwks = 'jwks.json'\nrequired_on_methods = ['PURCHAS']"),
            "not in the method catalog",
        ),
        (format!("{OAUTH}jwks = 'jwks.json'\nalgorithms = ['HS256']"), "HS tokens"),
        (format!("{OAUTH}jwks = 'http://idp.example/keys'"), "https"),
        (format!("{OAUTH}jwks = 'keys/tls.crt'"), "no JWK set"),
    ] {
        site.write("agtp-server.toml", config);
        assert_will_not_serve(&site, &[word]);
    }
}

#[tokio::test]
async fn a_governance_token_allows_one_request_of_one_agent_once() {
    let site = probe_site("");
    mirror(&site, "SUBMIT", "/refunds", json!({"requires_governance_token": true}));
    let stage = Stage::on(site);
    let refund = |amount: u32| call("SUBMIT", "/refunds", json!({"value": amount}));
    let mint = |stage: &Stage, caller: &str| {
        let minted = stage.site.run(&[
            "token",
            "allow",
            "SUBMIT",
            "/refunds",
            "-d",
            r#"{"value":5}"#,
            "--for",
            caller,
            "--dir",
            "DIR",
        ]);
        minted.json()["token"].as_str().unwrap().to_owned()
    };
    let send = async |stage: &Stage, amount, token: &str| {
        stage.send("writer", &refund(amount).header("Governance-Token", token)).await
    };
    assert_eq!(stage.send("writer", &refund(5)).await.gist(), "403 governance-token-required");
    let executed = stage.call("writer", "EXECUTE", "/", json!({"action": "submit_refunds"})).await;
    assert_eq!(executed.gist(), "403 governance-token-required");

    let (deployment, request) =
        (stage.deployment(), refund(5).to_request(&Default::default()).unwrap());
    let (registrar, server_id) =
        (deployment.registrar_key().unwrap(), deployment.server_id().unwrap());
    let sign = |key: &SecretKey, host: &str, age: i64| {
        GovernanceToken::allow(
            (host, stage.id("writer")),
            &request,
            &Signer::new(key),
            Timestamp::from_unix_seconds(Timestamp::now().unix_seconds() - age),
        )
    };
    let claims = agtp_wire::signed::Jws::parse(&sign(&registrar, &server_id, 0))
        .unwrap()
        .unverified_payload()
        .unwrap();
    let altered = |changes| {
        Signer::new(&registrar).sign(with(claims.clone(), changes).to_string().as_bytes())
    };
    for (amount, token, cause) in [
        (6, mint(&stage, "writer"), "another method, path or body"),
        (5, mint(&stage, "reader"), "another agent"),
        (5, sign(&registrar, &server_id, 31), "expired"),
        (5, sign(&registrar, &server_id, -60), "dated ahead"),
        (5, sign(&registrar, "elsewhere", 0), "aud"),
        (5, sign(&SecretKey::generate(), &server_id, 0), "no key"),
        (5, altered(json!({"verdict": "DENY"})), "verdict"),
        (5, altered(json!({"exp": i64::MAX})), "over 30 seconds"),
    ] {
        let refused = send(&stage, amount, &token).await;
        assert_eq!(refused.gist(), "403 governance-token-invalid");
        assert!(
            refused.body()["explanation"].as_str().unwrap().contains(cause),
            "{cause}: {}",
            refused.body()
        );
    }

    let token = mint(&stage, "writer");
    let racing = futures_util::future::join_all((0..8).map(|_| send(&stage, 5, &token))).await;
    assert_eq!(
        racing
            .iter()
            .filter(|reply| reply.gist() == "200" && reply.record().governance_token_jti.is_some())
            .count(),
        1
    );
    let stage = stage.restart();
    assert!(
        send(&stage, 5, &token).await.body()["explanation"]
            .as_str()
            .unwrap()
            .contains("it has been used")
    );

    stage
        .configure(format!(
            "[policies.governance]\nkeys = ['{}']",
            SecretKey::generate().public_key()
        ))
        .await;
    assert_eq!(
        send(&stage, 5, &mint(&stage, "writer")).await.gist(),
        "403 governance-token-invalid"
    );
}
