//! PROPOSE, and the life of a contract.

use agtp_client::{Negotiated, Reply};
use serde_json::{Value, json};

use crate::{harness::*, recipes::set};

pub(crate) const GATE: &str = "[policies.rcns]\nenabled = true\nmin_trust_tier = 2\n";
pub(crate) const ALLOW: (&str, &str) = ("Allow-RCNS", "true");

fn fields(names: &[(&str, &str)]) -> Value {
    let properties: serde_json::Map<_, _> =
        names.iter().map(|(name, kind)| ((*name).to_owned(), json!({"type": kind}))).collect();
    json!({"type": "object", "required": Vec::from_iter(properties.keys()), "properties": properties})
}

fn wish(method: &str, path: &str, impact: &str, input: Value, output: Value) -> Value {
    let semantic = json!({"intent": "i", "actor": "agent", "outcome": "o", "capability": "analysis", "confidence": 1, "impact": impact, "is_idempotent": false});
    json!({"method": method, "path": path, "description": "For a test.", "semantic": semantic, "input_schema": input, "output_schema": output})
}

/// `ARCHIVE /memos`, which the recipe `memo` answers.
pub(crate) fn memo() -> Value {
    wish(
        "ARCHIVE",
        "/memos",
        "reversible",
        fields(&[("text", "string")]),
        json!({"type": "object"}),
    )
}

fn write_recipe(site: &Site, version: &str) {
    let recipe = json!({"name": "memo", "version": version, "pattern": {"name_exact": "ARCHIVE", "path_regex": "/memos"}, "steps": [set(version, json!("$input.text"))]});
    site.write("agtp-recipes.toml", toml::to_string(&json!({"recipe": [recipe]})).unwrap());
}

pub(crate) fn stage_with(config: &str) -> Stage {
    let site = probe_site(config);
    site.agent("dealer", &["--scope", "rcns:negotiate,knowledge:*"]);
    write_recipe(&site, "1");
    Stage::on(site)
}

async fn propose(stage: &Stage, caller: &str, endpoint: Value) -> Reply {
    stage.call(caller, "PROPOSE", "/", json!({"endpoint": endpoint})).await
}

#[track_caller]
pub(crate) fn id_of(approved: &Reply) -> String {
    assert!(matches!(approved.response().status, 263 | 461), "{}", approved.body());
    approved.body()["synthesis_id"].as_str().unwrap().to_owned()
}

pub(crate) async fn present(stage: &Stage, caller: &str, id: &str) -> Reply {
    stage
        .call_with(
            caller,
            ("Contract-Synthesized", id),
            ("ARCHIVE", "/memos"),
            json!({"text": "hi"}),
        )
        .await
}

async fn events(stage: &Stage, agent: &str) -> Value {
    stage.chain(stage.id(agent)).await;
    each(
        &stage
            .call("anonymous", "INSPECT", &format!("/agents/{agent}?target=lifecycle"), Value::Null)
            .await
            .ok()["events"],
        "payload",
    )
}

#[tokio::test]
async fn the_seven_checks_come_in_their_order() {
    let stage = stage_with("");
    let mut endpoint = json!({"method": "FROB", "path": "/memos/book", "semantic": {}, "input_schema": {"type": "object", "minimum": "x"}, "output_schema": true});
    for (expected, field) in [
        ("459 method-violation", "method"),
        ("460 endpoint-violation", "path"),
        ("400 invalid-semantic", "semantic"),
        ("400 invalid-schema", "input_schema"),
    ] {
        assert_eq!(propose(&stage, "reader", endpoint.clone()).await.gist(), expected);
        endpoint[field] = memo()[field].clone();
    }
    assert_eq!(propose(&stage, "reader", endpoint.clone()).await.gist(), "455 scope-exceeded");
    let unclaimed = call("PROPOSE", "/", json!({"proposal": endpoint})).scope("".parse().unwrap());
    assert_eq!(stage.send("writer", &unclaimed).await.gist(), "262 scope-required");
    assert_eq!(
        propose(&stage, "writer", with(memo(), json!({"method": "TRANSFER"}))).await.gist(),
        "463 composition-impossible"
    );
    let costly = with(memo(), json!({"output_schema": {"allOf": [{"$ref": "#"}]}}));
    assert_eq!(propose(&stage, "writer", costly).await.gist(), "400 invalid-schema");
    assert_eq!(
        stage
            .call("writer", "PROPOSE", "/", json!({"endpoint": memo(), "name": "ARCHIVE"}))
            .await
            .gist(),
        "400 ambiguous-body"
    );

    let legacy = stage
        .call(
            "writer",
            "PROPOSE",
            "/",
            json!({"parameters": with(memo(), json!({"name": "ARCHIVE"}))}),
        )
        .await;
    let body = legacy.body();
    assert_eq!(
        (legacy.response().status, &body["recipe_lineage"], &body["path"]),
        (263, &json!({"recipe_name": "memo", "recipe_version": "1"}), &json!("/memos"))
    );
    let hashed = agtp_model::canonical::to_bytes(
        &json!({"endpoint": body["endpoint"], "recipe_lineage": body["recipe_lineage"]}),
    );
    assert_eq!(
        (&body["contract_hash"], &body["endpoint"]["required_scopes"]),
        (&json!(agtp_model::Digest::of(hashed)), &json!(["knowledge:write"]))
    );
    let next_turn = stage
        .call_with(
            "writer",
            ("Negotiation-ID", legacy.header("Negotiation-ID")),
            ("PROPOSE", "/"),
            json!({}),
        )
        .await;
    assert_eq!(
        (legacy.header("Negotiation-ID").len(), next_turn.header("Negotiation-ID")),
        (36, legacy.header("Negotiation-ID"))
    );

    for (config, expected) in [
        ("[policies.methods]\ndisallow = ['ARCHIVE']", "463 policy-refused"),
        ("[policies]\nsynthesis_enabled = false", "463 synthesis-disabled"),
    ] {
        stage.site.write("agtp-server.toml", config);
        stage.reload().await;
        assert_eq!(propose(&stage, "writer", memo()).await.gist(), expected);
    }
}

#[tokio::test]
async fn the_planner_chains_schemas_and_never_guesses() {
    let site = probe_site("");
    // Each returns its input, so the one field that it takes is also what it is said to make.
    let link = |method, path, input: &[_], output: &[_]| {
        let output = with(fields(output), json!({"required": null}));
        mirror(
            &site,
            method,
            path,
            json!({"input_schema": fields(input), "output_schema": output}),
        );
    };
    link("QUERY", "/cities", &[("city", "string")], &[("code", "string")]);
    link("QUERY", "/fares", &[("code", "string")], &[("fare", "integer")]);
    link("CHARGE", "/cards", &[("fare", "integer")], &[("slip", "string")]);
    link("RESERVE", "/seats", &[("city", "string")], &[("seat", "string")]);
    link("QUERY", "/windows", &[("seat", "string")], &[("view", "string")]);
    link("QUERY", "/suns", &[("city", "string")], &[("weather", "string")]);
    link("QUERY", "/rains", &[("city", "string")], &[("weather", "string")]);
    let stage = Stage::on(site);
    let (city, gives) = (fields(&[("city", "string")]), |name, kind| fields(&[(name, kind)]));
    let ask = async |method, impact, input: &Value, output| {
        propose(&stage, "reader", wish(method, "/wishes", impact, input.clone(), output)).await
    };
    let paid = ask("CHARGE", "reversible", &city, gives("slip", "string")).await.body();
    assert_eq!(
        (each(&paid["steps"], "path"), paid.get("recipe_lineage")),
        (json!(["/cities", "/fares", "/cards"]), None)
    );
    assert_eq!(
        each(
            &ask("FETCH", "informational", &city, gives("fare", "number")).await.body()["steps"],
            "path"
        ),
        json!(["/cities", "/fares"])
    );
    assert_eq!(
        ask("FETCH", "informational", &city, gives("weather", "string")).await.gist(),
        "463 ambiguous"
    );
    let conditional = fields(&[("city", "string"), ("dry_run", "boolean")]);
    for refused in [
        ask("PAY", "reversible", &city, gives("slip", "string")).await,
        ask("CHARGE", "informational", &city, gives("slip", "string")).await,
        ask("CHARGE", "reversible", &conditional, gives("slip", "string")).await,
        ask("FETCH", "informational", &city, gives("view", "string")).await,
        ask("FETCH", "informational", &city, gives("fare", "string")).await,
    ] {
        assert_eq!(refused.gist(), "463 composition-impossible");
    }

    let plan = async |body| {
        each(&stage.call("reader", "PLAN", "/", body).await.ok()["ordered_steps"], "path")
    };
    assert_eq!(
        plan(json!({"goal": {"input_schema": city, "output_schema": gives("fare", "integer")}}))
            .await,
        json!(["/cities", "/fares"])
    );
    assert_eq!(
        plan(json!({"goal": "charge the card", "constraints": {"inputs": ["city"]}})).await,
        json!(["/cities", "/fares", "/cards"])
    );
    for limit in ["[limits]\nplanner_tries = 3", "[policies]\nmax_synthesis_depth = 2"] {
        stage.site.write("agtp-server.toml", limit);
        let small = Stage::on(probe_copy(&stage));
        let far = wish("CHARGE", "/wishes", "reversible", city.clone(), gives("slip", "string"));
        assert_eq!(propose(&small, "operator", far).await.gist(), "463 composition-impossible");
    }
}

/// A new deployment with the same configuration and endpoint files.
fn probe_copy(stage: &Stage) -> Site {
    let site = probe_site(&std::fs::read_to_string(stage.site.path("agtp-server.toml")).unwrap());
    std::os::unix::fs::symlink(stage.site.path("endpoints"), site.path("endpoints")).unwrap();
    site
}

#[tokio::test]
async fn a_found_plan_runs_and_can_be_written_out_as_files() {
    let stage = stage_with("");
    stage.call("writer", "SET", NOTE, json!({"value": 7})).await.ok();
    let recall = wish(
        "RETRIEVE",
        "/memories/{key}",
        "informational",
        fields(&[("key", "string")]),
        fields(&[("value", "integer")]),
    );
    let id = id_of(&propose(&stage, "reader", recall).await);
    assert_eq!(
        stage.call("reader", "RETRIEVE", "/memories/a", Value::Null).await.ok(),
        json!({"value": 7})
    );
    assert_eq!(
        stage.call("writer", "RETRIEVE", "/memories/a", Value::Null).await.response().status,
        404
    );

    let export = || stage.site.run(&["contract", "export", &id, "--dir", "DIR"]);
    export().json();
    assert_eq!(export().code, Some(1));
    assert_eq!(stage.site.run(&["check", "DIR"]).json()["warnings"], json!([]));
    stage.reload().await;
    let declared = stage.call("writer", "RETRIEVE", "/memories/a", Value::Null).await;
    assert_eq!((declared.ok(), &declared.record().synthesis_id), (json!({"value": 7}), &None));
    id_of(&propose(&stage, "writer", memo()).await);
}

#[tokio::test]
async fn a_contract_is_its_holders_keeps_its_version_and_ends_in_each_way() {
    let stage = stage_with("");
    let mut ids = Vec::new();
    for _ in 0..4 {
        ids.push(id_of(
            &stage
                .call(
                    "writer",
                    "PROPOSE",
                    "/",
                    json!({"endpoint": memo(), "persistent": true, "requested_duration": "90d"}),
                )
                .await,
        ));
    }
    write_recipe(&stage.site, "2");
    let stage = stage.restart();
    let ran = present(&stage, "writer", &ids[0]).await;
    assert_eq!(
        (ran.ok(), ran.header("Contract-Synthesized")),
        (json!({"key": "1"}), ids[0].as_str())
    );
    let inspect = async |caller, id: &str| {
        stage.call(caller, "INSPECT", "/", json!({"target": "contract", "synthesis_id": id})).await
    };
    assert_eq!(inspect("reader", &ids[0]).await.gist(), "403 inspect-forbidden");
    let shown = inspect("writer", &ids[0]).await.ok();
    assert_eq!((&shown["state"], shown.get("recipe")), (&json!("active"), None));
    let record = json!(**ran.record());
    ["synthesis_id", "contract_hash", "negotiation_origin"]
        .iter()
        .for_each(|field| assert!(record[field].is_string() && record[field] == shown[field]));
    let time =
        |field: &str| shown[field].as_str().unwrap().parse::<agtp_host::Timestamp>().unwrap();
    assert_eq!(time("expires_at").since(time("issued_at")).as_secs(), 30 * 86_400);

    let stolen = present(&stage, "dealer", &ids[0]).await;
    assert_eq!(
        (stolen.gist().as_str(), stolen.header("RCNS-Attempt-Id").len()),
        ("464 contract-not-yours", 36)
    );
    assert_eq!(present(&stage, "writer", "syn-none").await.gist(), "404 synthesis-not-found");
    assert_eq!(
        stage
            .call_with("writer", ("Synthesis-Id", &ids[0]), ("SET", NOTE), json!({"value": 1}))
            .await
            .gist(),
        "409 contract-mismatch"
    );
    let fresh = id_of(&propose(&stage, "dealer", memo()).await);
    assert_eq!(present(&stage, "dealer", &fresh).await.ok(), json!({"key": "2"}));
    for (caller, count) in [("writer", 4), ("dealer", 1), ("operator", 5), ("anonymous", 0)] {
        assert_eq!(
            stage
                .call(caller, "DISCOVER", "/contracts", Value::Null)
                .await
                .ok()
                .as_array()
                .unwrap()
                .len(),
            count
        );
    }

    let end = async |caller, method, body| stage.call(caller, method, "/", body).await;
    let (release, revoke) = (
        json!({"synthesis_id": ids[0]}),
        json!({"target": "contract", "synthesis_id": ids[1], "reason": "misuse"}),
    );
    assert_eq!(end("operator", "SUSPEND", release.clone()).await.response().status, 403);
    assert_eq!(end("dealer", "REVOKE", revoke.clone()).await.response().status, 403);
    end("writer", "SUSPEND", release).await.ok();
    end("operator", "REVOKE", revoke).await.ok();
    let sweep = |mode: Value| with(json!({"target": "stale-contracts"}), json!({"mode": mode}));
    assert_eq!(end("writer", "REVOKE", sweep(Value::Null)).await.response().status, 403);
    assert_eq!(end("operator", "REVOKE", sweep(json!("harshly"))).await.response().status, 400);
    assert_eq!(
        each(&end("operator", "REVOKE", sweep(Value::Null)).await.ok()["contracts"], "disposition"),
        json!(["grandfathered", "grandfathered", "unchanged"])
    );
    present(&stage, "writer", &ids[2]).await.ok();
    assert_eq!(
        each(
            &end("operator", "REVOKE", sweep(json!("invalidate"))).await.ok()["contracts"],
            "disposition"
        ),
        json!(["evicted", "evicted", "unchanged"])
    );

    let stage = stage.restart();
    for (id, expected) in ids.iter().zip([
        "404 synthesis-not-found",
        "464 contract-revoked",
        "404 synthesis-not-found",
    ]) {
        assert_eq!(present(&stage, "writer", id).await.gist(), expected);
    }
    let events = events(&stage, "writer").await;
    assert_eq!(
        each(&events, "event_type").as_array().unwrap()[..5],
        ["rcns_release", "rcns_release", "rcns_revoke", "rcns_release", "rcns_propose_accepted"]
    );
    assert_eq!(
        (&events[0]["reason"], &events[0]["authorized_by"]),
        (&json!("policy-change-invalidation"), &json!(format!("agent:{}", stage.id("operator"))))
    );
}

#[tokio::test]
async fn a_contract_ends_with_its_session_its_time_or_one_of_its_verbs() {
    let stage = stage_with("[limits]\ncontracts_per_agent = 3");
    let in_session = async |persistent| {
        id_of(
            &stage
                .call_with(
                    "writer",
                    ("Session-ID", "s"),
                    ("PROPOSE", "/"),
                    json!({"endpoint": memo(), "persistent": persistent}),
                )
                .await,
        )
    };
    let (scoped, lasting) = (in_session(false).await, in_session(true).await);
    let brief = id_of(
        &stage
            .call(
                "writer",
                "PROPOSE",
                "/",
                json!({"endpoint": memo(), "requested_duration": "PT2S"}),
            )
            .await,
    );
    let fourth = call("PROPOSE", "/", json!({"endpoint": memo()}))
        .to_request(&stage.credentials("writer"))
        .unwrap();
    assert_eq!(
        stage.connect("writer").await.exchange(&fourth).await.unwrap().gist(),
        "429 too-many-contracts"
    );
    stage.call("writer", "TERMINATE", "/session", json!({"session_id": "s"})).await.ok();
    assert_eq!(present(&stage, "writer", &scoped).await.gist(), "464 contract-revoked");
    until(async || present(&stage, "writer", &brief).await.gist() == "464 contract-revoked").await;
    present(&stage, "writer", &lasting).await.ok();

    let catalog = |verbs: &[&str]| json!({"version": "2.0.0", "verbs": verbs});
    stage.site.write("old.json", catalog(&["ARCHIVE", "SET", "REMOVE"]));
    stage.site.write("new.json", catalog(&["ARCHIVE", "SET"]));
    let [old, new] =
        ["old.json", "new.json"].map(|file| stage.site.path(file).display().to_string());
    let diff = stage.site.run(&["catalog", "diff", &old, &new, "--against-deployment", "DIR"]);
    assert!(
        diff.code == Some(1) && diff.stdout.contains("recipe memo, step 1: REMOVE is removed"),
        "{diff:?}"
    );
    for config in ["[catalog]\npath = 'new.json'", ""] {
        stage.site.write("agtp-server.toml", config);
        assert!(stage.reload().await.contains("INFO reloaded"));
        assert_eq!(present(&stage, "writer", &lasting).await.gist(), "464 contract-revoked");
    }
    assert_eq!(events(&stage, "writer").await[0]["reason"], "REMOVE was removed from the catalog");
}

#[tokio::test]
async fn our_client_polls_takes_a_counter_proposal_and_escalates_after_three_turns() {
    let stage = stage_with("[synthesis]\nasync_evaluation_enabled = true");
    let deferred = propose(&stage, "writer", memo()).await;
    let (stage, polling) =
        (stage.restart(), deferred.body()["polling_path"].as_str().unwrap().to_owned());
    assert_eq!(
        (
            deferred.response().status,
            stage.call("reader", "QUERY", &polling, Value::Null).await.gist()
        ),
        (261, "404 proposal-not-found".into())
    );
    until(async || {
        stage.call("writer", "QUERY", &polling, Value::Null).await.response().status == 263
    })
    .await;

    let (client, root) = (stage.client("writer"), uri("/"));
    let informal = json!({"proposed_method": "ARCHIVE", "signature": {"path": "/memos"}, "intent": "Keep a memo."});
    let mistyped =
        json!({"endpoint": with(memo(), json!({"input_schema": fields(&[("words", "string")])}))});
    for opening in [informal, mistyped] {
        let ended = client
            .negotiate(&root, opening, |rejection| {
                rejection.details.get("counter_proposal").cloned()
            })
            .await;
        let Ok(Negotiated::Approved(contract)) = ended else { panic!("{ended:?}") };
        present(&stage, "writer", contract["synthesis_id"].as_str().unwrap()).await.ok();
    }
    let (hopeless, mut turns) = (with(memo(), json!({"method": "TRANSFER"})), 1);
    let insist = |_: &_| {
        turns += 1;
        Some(hopeless.clone())
    };
    let ended = client.negotiate(&root, json!({"endpoint": hopeless}), insist).await;
    let pending = stage.call("operator", "QUERY", "/escalations", Value::Null).await.ok();
    assert!(
        matches!(ended, Ok(Negotiated::Escalated(receipt)) if receipt["escalation_id"] == pending["escalations"][0]["escalation_id"])
    );
    assert_eq!(
        (turns, pending["escalations"][0]["context"]["rejections"].as_array().unwrap().len()),
        (3, 3)
    );
}

#[tokio::test]
async fn a_contract_is_no_way_round_a_declared_scope_or_into_another_agents_name() {
    let stage = stage_with(GATE);
    mirror(&stage.site, "ARCHIVE", "/memos", json!({"required_scopes": ["memos:keep"]}));
    stage.reload().await;
    assert_eq!(propose(&stage, "dealer", memo()).await.gist(), "455 scope-exceeded");

    // Only `echo` gives these fields back, and `notes` must not seem to have said so.
    let text = || fields(&[("text", "string")]);
    let at = |path| wish("VERIFY", path, "informational", text(), text());
    id_of(&propose(&stage, "dealer", at("/agents/echo/payments")).await);
    assert_eq!(
        propose(&stage, "dealer", at("/agents/notes/payments")).await.gist(),
        "463 composition-impossible"
    );

    let guess = ("REMOVE", "/agents/notes/notes/other/drafts");
    assert_eq!(
        stage.call_with("dealer", ALLOW, guess, json!({"key": "a"})).await.gist(),
        "464 composition-impossible"
    );
}
