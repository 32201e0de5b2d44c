//! Tiers, packages, names, and several registrars on one host.

use agtp_client::Credentials;
use agtp_model::Digest;
use agtp_server::Deployment;
use serde_json::{Value, json};

use crate::harness::*;

/// Has another deployment's registrar issue an agent, and gives `site` its files.
pub(crate) fn adopt(site: &Site, registrar: &Site, name: &str, flags: &[&str]) {
    registrar.agent(name, flags);
    for part in ["genesis.json", "agent.json", "key"].map(|part| format!("agents/{name}.{part}")) {
        std::fs::copy(registrar.path(&part), site.path(&part)).unwrap();
    }
}

/// Adds another deployment's registrar to `[trust] issuers`.
pub(crate) fn trust(site: &Site, registrar: &Site) {
    let key = Deployment::open(registrar.dir()).unwrap().registrar_key().unwrap().public_key();
    let config = std::fs::read_to_string(site.path("agtp-server.toml")).unwrap();
    site.write("agtp-server.toml", format!("{config}\n[trust]\nissuers = ['{key}']\n"));
}

/// Changes an Identity Document as an operator would.
pub(crate) fn edit_document(site: &Site, name: &str, changes: Value) {
    let file = format!("agents/{name}.agent.json");
    let stated = serde_json::from_slice(&std::fs::read(site.path(&file)).unwrap()).unwrap();
    let unsigned = json!({"manifest_issuer": null, "manifest_issuer_public_key": null, "manifest_signature": null});
    site.write(&file, with(with(stated, unsigned), changes));
}

#[tokio::test]
async fn an_endpoint_may_ask_for_a_tier_of_its_caller_and_of_all_who_act_for_it() {
    let site = probe_site("");
    site.agent("probe", &["--kind", "probe"]);
    mirror(&site, "QUERY", "/vault", json!({"min_trust_tier": 1}));
    mirror(&site, "QUERY", "/lobby", json!({"min_trust_tier": 2}));
    let stage = Stage::on(site);
    stage.site.agent("anchored", &["--log-anchored"]);
    for (caller, path, gist) in [
        ("anchored", "/vault", "200"),
        ("writer", "/vault", "403 trust-tier-insufficient"),
        ("writer", "/lobby", "200"),
        ("guest", "/lobby", "401 possession-unproven"),
    ] {
        assert_eq!(stage.call(caller, "QUERY", path, Value::Null).await.gist(), gist);
    }
    let errand = json!({"method": "QUERY", "path": "/vault", "on_behalf": true});
    assert_eq!(
        stage.call("anchored", "SUBMIT", "/agents/probe/errands", errand).await.ok()["agent_id"],
        json!(stage.id("probe"))
    );
}

#[tokio::test]
async fn a_document_is_served_only_while_its_package_has_its_hash() {
    let site = cast(Site::new(""));
    edit_document(
        &site,
        "echo",
        json!({"package_integrity_hash": format!("sha256:{}", Digest::of("as shipped"))}),
    );
    let stage = Stage::on(site);
    for (package, gist) in [
        (None, "500 package-integrity-failure"),
        (Some("as shipped"), "200"),
        (Some("as altered!"), "500 package-integrity-failure"),
    ] {
        package.inspect(|package| stage.site.write("agents/echo.nomo", package));
        for method in ["DISCOVER", "DESCRIBE"] {
            assert_eq!(
                stage.call("reader", method, "/agents/echo", Value::Null).await.gist(),
                gist
            );
        }
        assert_eq!(stage.site.run(&["check", "DIR"]).code == Some(0), gist == "200");
    }
    until(async || stage.site.log().contains("failed its integrity check")).await;
}

#[tokio::test]
async fn a_name_passes_on_only_after_its_hold_and_never_with_its_history() {
    let stage = Stage::new("");
    let old = stage.id("notes");
    stage.call("writer", "SET", NOTE, json!({"value": "the old agent's"})).await.ok();
    stage.call("registrar", "REVOKE", "/agents/notes", json!({"reason": "done"})).await.ok();
    for name in ["notes", "echo"] {
        stage.deployment().discard_agent(&name.parse().unwrap()).unwrap();
    }
    let renew = |stage: &Stage, name| {
        stage.site.run(&["agent", "new", name, "--dir", "DIR", "--kind", "memory"])
    };
    assert!(renew(&stage, "notes").stderr.contains("90 days"));

    stage
        .site
        .write("agtp-server.toml", "[limits]\nname_hold_seconds = 1\n[templates.any]\nquota = 9");
    let stage = stage.restart();
    let former = format!("notes-{old:.16}");
    let squat = json!({"template": "any", "name": "notes", "public_key": agtp_model::SecretKey::generate().public_key()});
    stage.site.agent("clock", &[]);
    stage.call("registrar", "DEPRECATE", "/agents/clock", Value::Null).await.ok();
    stage.deployment().discard_agent(&"clock".parse().unwrap()).unwrap();
    until(async || renew(&stage, "clock").code == Some(0)).await;
    assert_eq!(
        stage.call("operator", "REGISTER", "/agents", squat).await.gist(),
        "409 agent-exists"
    );
    assert_eq!((renew(&stage, "echo").code, renew(&stage, "notes").code), (Some(1), Some(0)));

    assert_eq!(stage.call("reader", "FETCH", NOTE, Value::Null).await.gist(), "422 note_not_found");
    let stage = stage.restart();
    assert_eq!(
        stage.call("writer", "DESCRIBE", "/agents/notes", Value::Null).await.ok()["agent_id"],
        json!(stage.id("notes"))
    );
    for label in [old.to_string(), former] {
        assert_eq!(
            stage.call("writer", "DESCRIBE", &format!("/agents/{label}"), Value::Null).await.gist(),
            "410 agent-retired"
        );
    }
    assert_eq!(stage.verify(&[])["verdict"], "intact");
}

#[tokio::test]
async fn another_registrar_touches_only_its_own_agents_even_in_one_domain() {
    let (site, other) = (cast(Site::new("")), Site::new(""));
    let key = Deployment::open(other.dir()).unwrap().registrar_key().unwrap();
    site.write("agtp-server.toml", format!("[trust]\nissuers = ['{}']", key.public_key()));
    site.agent("ours", &["--domain", "shop.example"]);
    for (name, domain) in
        [("till", "shop.example"), ("shelf", "Shop.Example"), ("van", "post.example")]
    {
        adopt(&site, &other, name, &["--domain", domain]);
    }
    let stage = Stage::on(site);
    let theirs = client(&stage.site, &stage.host.address, Credentials::registrar(key));
    for (method, below) in [
        ("DEACTIVATE", ""),
        ("REINSTATE", ""),
        ("ACTIVATE", ""),
        ("DEPRECATE", ""),
        ("REVOKE", ""),
        ("PURGE", "/state"),
    ] {
        let order =
            |name| call(method, &format!("/agents/{name}{below}"), json!({"reason": "mine"}));
        assert_eq!(
            theirs.send(&order("ours")).await.unwrap().gist(),
            "403 genesis-issuer-mismatch"
        );
    }
    for (method, path) in [("SNAPSHOT", "/store"), ("RESTART", "/agents/ours")] {
        assert!(matches!(
            theirs.send(&call(method, path, Value::Null)).await.unwrap().raw().status,
            401 | 403
        ));
    }

    let key = other.path("keys/registrar.key");
    let suspend = [
        "agent",
        "suspend-domain",
        "SHOP.example",
        "--reason",
        "it lapsed",
        "--dir",
        "DIR",
        "--registrar-key",
        key.to_str().unwrap(),
    ];
    assert_eq!(
        stage.site.run(&suspend).json()["suspended"],
        json!([stage.id("shelf"), stage.id("till")])
    );
    assert_eq!(stage.site.run(&suspend).json()["suspended"], json!([]));
    for (name, gist) in [("till", "503 agent-suspended"), ("van", "200"), ("ours", "200")] {
        assert_eq!(
            stage.call("reader", "DESCRIBE", &format!("/agents/{name}"), Value::Null).await.gist(),
            gist
        );
    }
    assert_eq!(stage.site.run(&suspend[..7]).json()["suspended"], json!([stage.id("ours")]));
}

#[tokio::test]
async fn an_edited_document_cannot_raise_the_trust_of_its_genesis() {
    let site = cast(Site::new(""));
    edit_document(
        &site,
        "notes",
        json!({"trust_tier": 1, "verification_path": "log-anchored", "role": "wizard"}),
    );
    let stage = Stage::on(site);
    let served = stage.call("reader", "DISCOVER", "/agents/notes", Value::Null).await.ok();
    assert_eq!(
        json!([served["trust_tier"], served["verification_path"]]),
        json!([2, "org-asserted"])
    );
    assert!(served["methods"].as_array().unwrap().contains(&json!("QUOTE")));
    assert!(stage.site.log().contains("its role is unknown"));
    let refused = stage.call("writer", "FROBNICATE", "/", Value::Null).await;
    assert_eq!(
        (refused.raw().status, refused.record().caller_owner_id.as_deref()),
        (459, Some("Example Ltd"))
    );
}

#[tokio::test]
async fn another_registrars_tier_1_needs_an_inclusion_proof_that_holds() {
    let (home, far) = crate::peers::pair("").await;
    mirror(&far.site, "QUERY", "/vault", json!({"min_trust_tier": 1}));
    far.reload().await;
    let registrar = home.deployment().registrar_key().unwrap();
    let issue = |name: &str| {
        home.site.agent(name, &["--log-anchored"]);
        home.deployment().agent(&name.parse().unwrap()).unwrap().genesis
    };
    let anothers = issue("another").document()["log_inclusion_proof"].clone();
    let changed = |changes: Value| move |proof: Value| with(proof, changes.clone());
    let stranger = agtp_model::SecretKey::generate().public_key();
    type Alter<'a> = &'a dyn Fn(Value) -> Value;
    let cases: [(&str, Alter<'_>, bool); 8] = [
        ("sound", &|proof| proof, true),
        ("keyless", &changed(json!({"log_key": null})), false),
        ("missing", &|_| Value::Null, false),
        ("nonsense", &|_| json!("nonsense"), false),
        ("borrowed", &|_| anothers.clone(), false),
        ("moved", &changed(json!({"position": 0})), false),
        ("cut", &changed(json!({"proof": []})), false),
        ("misnamed", &changed(json!({"log_key": stranger})), false),
    ];
    for (name, alter, _) in cases {
        let genesis = issue(name);
        let proof = alter(genesis.document()["log_inclusion_proof"].clone());
        let altered = genesis.with_inclusion_proof(proof, &registrar).unwrap();
        home.site.write(&format!("agents/{name}.genesis.json"), json!(altered.document()));
    }
    home.reload().await;
    let check = async |role: &str| {
        for (name, _, holds) in cases {
            let caller = client(&far.site, &far.host.address, home.credentials(name));
            let reply = caller.send(&call("QUERY", "/vault", Value::Null)).await.unwrap();
            // The key of the peer that hosts it has signed the checkpoint, whatever key the proof names.
            let by_peers_key = role == "a visitor" && ["keyless", "misnamed"].contains(&name);
            let expected =
                if holds || by_peers_key { "200" } else { "403 trust-tier-insufficient" };
            assert_eq!(reply.gist(), expected, "{name} as {role}");
        }
    };
    check("a visitor").await;

    for (name, ..) in cases {
        for file in ["genesis.json", "agent.json"].map(|part| format!("agents/{name}.{part}")) {
            std::fs::copy(home.site.path(&file), far.site.path(&file)).unwrap();
        }
    }
    let logged = far.reload().await;
    check("a hosted agent").await;
    let reply = far.call("reader", "DESCRIBE", "/agents/nonsense", Value::Null).await;
    assert_eq!(
        [reply.header("Trust-Tier"), reply.header("Trust-Warning")],
        ["2", "verification-incomplete"]
    );
    assert!(
        logged.contains("nonsense.genesis.json") && !logged.contains("sound.genesis.json"),
        "{logged}"
    );
}

#[tokio::test]
async fn an_identity_document_shows_only_the_fields_of_the_drafts_and_those_marked_public() {
    let site = cast(Site::new(""));
    let extra = json!({"api_key": "hunter2", "homepage": "https://example.com", "escalation_policy": "ask"});
    edit_document(&site, "notes", extra);
    let stage = Stage::on(site);
    let shown = async || {
        let document = stage.client("anonymous").identity(&uri("/agents/notes")).await.unwrap();
        ["api_key", "homepage", "escalation_policy"]
            .map(|field| document.document().contains_key(field))
    };
    assert_eq!(shown().await, [false, false, true]);
    stage.configure("[agents]\npublic_fields = ['homepage']").await;
    assert_eq!(shown().await, [false, true, true]);
}

#[tokio::test]
async fn a_memory_agent_serves_its_owners_agents_operators_and_those_that_it_lists() {
    let (site, other) = (Site::new(""), Site::new(""));
    trust(&site, &other);
    site.agent("diary", &["--kind", "memory", "--owner", "Acme"]);
    let callers = ["colleague", "named", "known", "partner", "outsider", "namesake", "operator"];
    let flags = |owner| ["--scope", "knowledge:query", "--owner", owner];
    let owners = ["Acme", "Other", "Other", "Partner Ltd", "Other"];
    let ids = Vec::from_iter(
        callers.iter().zip(owners).map(|(name, owner)| site.agent(name, &flags(owner))),
    );
    adopt(&site, &other, "namesake", &flags("Acme"));
    let stage = Stage::on(site);
    let served = async || {
        let mut served = Vec::new();
        for caller in callers {
            let asked =
                stage.call(caller, "QUERY", "/agents/diary", json!({"intent": "anything"})).await;
            let tools = stage
                .call(caller, "DISCOVER", "/agents/diary/tools?callable=true", Value::Null)
                .await
                .ok();
            assert_eq!(
                asked.gist(),
                if tools == json!([]) { "403 caller-not-allowed" } else { "200" },
                "{caller}"
            );
            served.extend((asked.gist() == "200").then_some(caller));
        }
        served
    };
    assert_eq!(served().await, ["colleague", "operator"]);
    let list = format!(
        "kind = 'memory'\ncallers = ['named', '{}', 'owner:Partner Ltd', 'owner:Acme']",
        ids[2]
    );
    stage.site.write("agents/diary.host.toml", list);
    stage.reload().await;
    assert_eq!(served().await, ["colleague", "named", "known", "partner", "operator"]);
    stage.site.write("agents/diary.host.toml", "kind = 'memory'\ncallers = ['Partner Ltd']");
    assert!(stage.reload().await.contains("diary.host.toml:2"));
}

#[tokio::test]
async fn an_agent_of_an_issuer_that_nobody_listed_is_a_fault_and_cannot_call() {
    let (site, other) = (cast(Site::new("")), Site::new(""));
    adopt(&site, &other, "intruder", &["--scope", "*:*,inspect:all"]);
    assert_will_not_serve(&site, &["intruder.genesis.json", "[trust] issuers"]);
    trust(&site, &other);
    let stage = Stage::on(site);
    let intruder = stage.client("intruder");
    let echo = call("QUERY", ECHOES, json!({"text": "a"}));
    intruder.send(&echo).await.unwrap().ok();

    // The store keeps it when its files go.
    stage.deployment().discard_agent(&"intruder".parse().unwrap()).unwrap();
    stage.configure("").await;
    assert_eq!(intruder.send(&echo).await.unwrap().gist(), "401 issuer-not-trusted");
    let log = intruder.send(&call("INSPECT", "/?target=log", Value::Null)).await.unwrap();
    assert_eq!(log.gist(), "403 inspect-forbidden");
}

#[tokio::test]
async fn the_host_can_bar_any_agent_and_neither_registrar_undoes_the_others_word() {
    let (site, other) = (cast(Site::new("")), Site::new(""));
    trust(&site, &other);
    adopt(&site, &other, "till", &[]);
    let stage = Stage::on(site);
    let key = Deployment::open(other.dir()).unwrap().registrar_key().unwrap();
    let (host, issuer) = (
        stage.client("registrar"),
        client(&stage.site, &stage.host.address, Credentials::registrar(key)),
    );
    for (step, (registrar, method, outcome, may_call)) in [
        (&host, "DEACTIVATE", "agent-lifecycle-suspended", false),
        (&issuer, "REINSTATE", "agent-barred", false),
        (&host, "REINSTATE", "agent-lifecycle-reinstated", true),
        (&issuer, "DEACTIVATE", "agent-lifecycle-suspended", false),
        (&host, "REINSTATE", "genesis-issuer-mismatch", false),
        (&host, "DEACTIVATE", "agent-barred", false),
        (&host, "REINSTATE", "agent-unbarred", false),
        (&issuer, "REINSTATE", "agent-lifecycle-reinstated", true),
        (&host, "DEPRECATE", "genesis-issuer-mismatch", true),
        (&issuer, "DEPRECATE", "agent-lifecycle-deprecated", true),
        (&host, "DEACTIVATE", "agent-barred", false),
        (&host, "REINSTATE", "agent-unbarred", true),
        (&host, "REVOKE", "agent-genesis-revoked", false),
    ]
    .into_iter()
    .enumerate()
    {
        let body = registrar
            .send(&call(method, "/agents/till", json!({"reason": "r"})))
            .await
            .unwrap()
            .body();
        assert_eq!(body.get("event_type").unwrap_or(&body["reason"]), outcome, "{step}");
        let called = stage.call("till", "QUERY", ECHOES, json!({"text": "a"})).await;
        assert_eq!(called.raw().status, if may_call { 200 } else { 401 }, "{step}");
    }
    stage.call("registrar", "PURGE", "/agents/till/state", Value::Null).await.ok();
    assert_eq!(stage.verify(&["--whole"])["verdict"], "intact");
}

#[tokio::test]
async fn a_templates_callers_hold_for_the_agents_that_it_has_made_already() {
    let template = "[templates.diary]\nkind = 'memory'\nquota = 1\n";
    let stage = Stage::new(template);
    let key = agtp_model::SecretKey::generate().public_key();
    stage
        .call(
            "operator",
            "REGISTER",
            "/agents",
            json!({"template": "diary", "name": "made", "public_key": key}),
        )
        .await
        .ok();
    let write =
        async || stage.call("writer", "SET", "/agents/made/notes/a", json!({"value": 1})).await;
    assert!(write().await.body()["explanation"].as_str().unwrap().contains("its template"));
    stage.configure(format!("{template}callers = ['writer']")).await;
    write().await.ok();
}
