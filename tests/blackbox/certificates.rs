//! Agent Certificates: ours, another authority's, and the reference implementation's.

use agtp_client::{Client, Credentials};
use agtp_model::SecretKey;
use serde_json::{Value, json};

use crate::harness::*;

fn presenting(stage: &Stage, caller: &str, pem: &Value, key: SecretKey) -> Client {
    let credentials = stage.credentials(caller).presenting(pem.as_str().unwrap(), key).unwrap();
    client(&stage.site, &stage.host.address, credentials)
}

fn issue(stage: &Stage, name: &str, flags: &[&str]) -> Value {
    stage.site.run(&[&["cert", "issue", name, "--dir", "DIR"], flags].concat()).json()["certificate"].take()
}

fn key_of(stage: &Stage, name: &str) -> SecretKey {
    stage.deployment().agent_key(&name.parse().unwrap()).unwrap()
}

async fn ask(client: &Client) -> String {
    client.send(&call("QUERY", "/agents/notes", json!({"intent": "a"}))).await.unwrap().gist()
}

#[tokio::test]
async fn a_certificate_holds_its_caller_to_its_id_scope_zone_and_time() {
    let stage = Stage::new("");
    let narrow = issue(&stage, "writer", &["--scope", "knowledge:query"]);
    let writer = presenting(&stage, "writer+cert", &narrow, key_of(&stage, "writer"));
    let set = call("SET", NOTE, json!({"value": 1}));
    assert_eq!(ask(&writer).await, "200");
    let refused = writer.send(&set).await.unwrap();
    assert_eq!(refused.gist(), "455 scope-exceeded");
    let shown = stage
        .site
        .run(&[
            "cert",
            "show",
            stage.site.path("agents/writer.crt").to_str().unwrap(),
            "--dir",
            "DIR",
        ])
        .json();
    assert_eq!(json!(refused.record().caller_certificate), shown["fingerprint"]);
    assert_eq!(
        writer.send(&set.clone().scope("knowledge:write".parse().unwrap())).await.unwrap().gist(),
        "455 scope-claim-invalid"
    );
    assert_eq!(
        writer
            .send(&call("DESCRIBE", "/", Value::Null).header("AGTP-Zone-ID", "zone:retail"))
            .await
            .unwrap()
            .gist(),
        "457 zone-violation"
    );
    assert_eq!(
        ask(&presenting(&stage, "reader", &narrow, key_of(&stage, "writer"))).await,
        "401 certificate-mismatch"
    );
    assert_eq!(
        stage
            .site
            .run(&["cert", "issue", "reader", "--dir", "DIR", "--scope", "knowledge:write"])
            .code,
        Some(2)
    );

    stage.configure(format!("[mtls]\nrevoked = [{}]", shown["fingerprint"])).await;
    assert_eq!(ask(&writer).await, "401 certificate-revoked");

    let brief = presenting(
        &stage,
        "writer+cert",
        &issue(&stage, "writer", &["--ttl", "2s"]),
        key_of(&stage, "writer"),
    );
    until(async || ask(&brief).await == "401 certificate-expired").await;
}

#[tokio::test]
async fn another_key_proves_only_a_keyless_agent_and_revocation_closes_connections() {
    let (stage, key) = (Stage::new(""), SecretKey::generate());
    let [guests, readers] = ["guest", "reader"]
        .map(|name| issue(&stage, name, &["--key", &key.public_key().to_string()]));
    let guest = presenting(&stage, "guest", &guests, key.clone());
    let reply = guest.send(&call("QUERY", ECHOES, json!({"text": "a"}))).await.unwrap();
    assert_eq!(reply.record().caller_proof, Some(agtp_model::Proof::Certificate));
    let unsigned = Credentials::keyless(stage.id("reader"), "knowledge:query".parse().unwrap())
        .presenting(readers.as_str().unwrap(), key.clone());
    assert_eq!(
        ask(&client(&stage.site, &stage.host.address, unsigned.unwrap())).await,
        "401 possession-unproven"
    );
    assert_eq!(ask(&presenting(&stage, "reader", &readers, key)).await, "200");

    let mut open = guest.connect(&uri("/")).await.unwrap();
    let request = call("DESCRIBE", "/", Value::Null).to_request(guest.credentials()).unwrap();
    open.exchange(&request).await.unwrap().ok();
    stage.call("registrar", "REVOKE", "/agents/guest", json!({"reason": "stolen"})).await.ok();
    // Well before it would be closed for being idle.
    assert!(tokio::time::timeout(PATIENCE / 2, open.read()).await.unwrap().is_err());
    assert_eq!(ask(&guest).await, "401 agent-retired");
    assert_eq!(stage.site.run(&["cert", "issue", "guest", "--dir", "DIR"]).code, Some(1));
}

#[tokio::test]
async fn another_authoritys_certificates_hold_under_both_sets_of_names() {
    let Some(python) = python_with("cryptography, jwt") else { return };
    let stage = Stage::new("");
    let (key, id) = (stage.site.path("agents/writer.key"), stage.id("writer").to_string());
    let made = run_outsider(
        &python,
        "issuer.py",
        &["certificates", key.to_str().unwrap(), &id, "Example Ltd"],
    );
    stage.site.write("theirs.pem", made["root"].as_str().unwrap());
    stage.configure("[mtls]\nmode = 'required'\nca_bundle_path = 'theirs.pem'").await;
    let holder =
        |name: &str| presenting(&stage, "writer+cert", &made[name], key_of(&stage, "writer"));
    for (name, gist) in [
        ("old names", "200"),
        ("new names", "200"),
        ("expired", "401 certificate-expired"),
        ("other owner", "401 certificate-mismatch"),
        ("other agent", "401 certificate-mismatch"),
        ("impostor", "401 certificate-required"),
        ("no CA", "401 certificate-required"),
        ("unknown critical", "401 certificate-required"),
    ] {
        assert_eq!(ask(&holder(name)).await, gist, "{name}");
    }
    assert_eq!(ask(&stage.client("writer")).await, "401 certificate-required");
    issue(&stage, "operator", &[]);
    stage.site.run(&["call", "QUERY", ECHOES, "-d", r#"{"text": "a"}"#, "--dir", "DIR"]).json();

    let connected = holder("old names");
    assert_eq!(ask(&connected).await, "200");
    stage.configure("[mtls]\nmode = 'required'").await;
    assert_eq!(ask(&connected).await, "401 certificate-required");
}

#[test]
fn the_reference_implementations_certificate_is_read_and_openssl_reads_ours() {
    let Some(folder) = vectors()
        .filter(|_| has("openssl", "version"))
        .map(|vectors| vectors.join("reference/cert"))
    else {
        return;
    };
    let (site, rowan) = (cast(Site::new("")), folder.join("rowan.crt"));
    let show = || site.run(&["cert", "show", rowan.to_str().unwrap(), "--dir", "DIR"]);
    assert!(show().stderr.contains("no trusted authority"));
    site.write("agtp-server.toml", format!("[mtls]\nca_bundle_path = {:?}", folder.join("ca.crt")));
    let shown: Value = serde_json::from_str(&show().stdout).unwrap();
    assert_eq!(
        [&shown["owner_id"], &shown["scope"], &shown["governance_zone"], &shown["fingerprint"]],
        [
            &json!("ops@example.com"),
            &json!(["booking:write", "calendar:read"]),
            &json!("zone:retail"),
            &json!("0e51f144ed65e0e9197746b188a1a71f7b35aafd7b2f625f6fab7f536baa7b4f")
        ]
    );

    site.run(&["cert", "issue", "writer", "--dir", "DIR"]).json();
    let openssl = |arguments: &[&str]| {
        Ran::of(std::process::Command::new("openssl").args(arguments).current_dir(site.dir()))
            .stdout
    };
    assert!(
        openssl(&["verify", "-ignore_critical", "-CAfile", "keys/ca.crt", "agents/writer.crt"])
            .contains("OK")
    );
    let text = openssl(&["x509", "-text", "-in", "agents/writer.crt"]);
    assert!(
        text.contains("2.25.270589222713521482848242912882674957013: critical")
            && text.contains("2.25.268315605531543067570885820853135175300"),
        "{text}"
    );
}
