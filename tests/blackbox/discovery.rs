//! DISCOVER and DESCRIBE.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;

fn column(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn the_manifest_is_signed_and_claims_only_what_works() {
    let stage = Stage::new("");
    let reply = stage.call("anonymous", "DISCOVER", "/", Value::Null).await;
    let manifest = reply.ok();
    assert_eq!(reply.header("Content-Type"), "application/vnd.agtp.manifest+json");
    assert_eq!(manifest["document_version"], reply.header("AGTP-API-Version"));
    assert_eq!(*stage.client("anonymous").manifest(&uri("/")).await.unwrap(), manifest);
    assert_eq!(
        column(&manifest["hosted_agents"], "name"),
        ["echo", "guest", "notes", "operator", "reader", "writer"]
    );

    let set = manifest["endpoints"]
        .as_array()
        .unwrap()
        .iter()
        .find(|endpoint| endpoint["method"] == "SET" && endpoint["tier"] == "B")
        .unwrap();
    assert_eq!(
        [&set["path"], &set["required_scopes"][0], &set["semantic"]["impact"]],
        ["/agents/notes/notes/{key}", "knowledge:write", "reversible"]
    );
    assert_eq!(
        [
            &set["input_schema"]["additionalProperties"],
            &set["output_schema"]["additionalProperties"]
        ],
        [false, true]
    );
    assert_eq!(set["handler"], json!({"type": "registered_function"}));

    for floor in agtp_model::Floor::ALL.map(agtp_model::Floor::as_str) {
        let is_claimed =
            each(&manifest["embedded_methods"], "name").as_array().unwrap().contains(&json!(floor));
        assert_eq!(
            ![463, 501]
                .contains(&stage.call("operator", floor, "/", Value::Null).await.response().status),
            is_claimed,
            "{floor}"
        );
    }
    let directory = stage.call("reader", "DISCOVER", "/", Value::Null).await.ok();
    assert_eq!(directory, json!({"directory": manifest["directory"]}));
}

#[tokio::test]
async fn the_api_version_rises_with_each_change_and_only_then() {
    let version = async |stage: &Stage| -> u64 {
        stage
            .call("anonymous", "DESCRIBE", "/", Value::Null)
            .await
            .header("AGTP-API-Version")
            .parse()
            .unwrap()
    };
    let stage = Stage::new("");
    let first = version(&stage).await;
    let stage = stage.restart();
    assert_eq!(version(&stage).await, first);
    stage.site.agent("late", &[]);
    let second = version(&stage).await;
    std::fs::write(stage.site.path("agtp-server.toml"), "[server]\ncontact = 'ops@example.com'")
        .unwrap();
    assert!(first < second && second < version(&stage.restart()).await);
}

#[tokio::test]
async fn pages_add_up_to_the_whole_list() {
    let stage = Stage::new("");
    for path in ["/agents", "/methods", "/agents/notes/methods"] {
        let whole = stage.call("reader", "DISCOVER", path, Value::Null).await;
        assert_eq!(whole.header("Continuation-Token"), "(none)");
        let mut paged = Vec::new();
        let add = |page: Value| {
            assert!(page.as_array().unwrap().len() <= 2);
            paged.extend(page.as_array().unwrap().clone());
            Ok(true)
        };
        stage
            .client("reader")
            .pages(&call("DISCOVER", &format!("{path}?limit=2"), Value::Null), add)
            .await
            .unwrap();
        assert_eq!(json!(paged), whole.ok(), "{path}");
    }
    let methods = stage.call("anonymous", "DISCOVER", "/methods", Value::Null).await.ok();
    assert_eq!(
        column(&methods, "tier").into_iter().collect::<BTreeSet<_>>(),
        ["A", "B"].map(String::from).into()
    );
}

#[tokio::test]
async fn an_agent_has_an_identity_document_a_genesis_and_a_status() {
    let stage = Stage::new("");
    let (client, notes) = (stage.client("anonymous"), uri("/agents/notes"));
    let identity = client.identity(&notes).await.unwrap();
    assert_eq!(identity.signer(), Some(stage.deployment().registrar_key().unwrap().public_key()));
    let required = "agtp_version document_type document_version agent_id name description principal principal_id issuer \
        agent_public_key issued_at updated_at status methods capabilities scopes_accepted trust_score trust_score_computed_at \
        trust_warning trust_explanation";
    for field in required.split_whitespace() {
        assert!(identity.document().contains_key(field), "{field}");
    }
    assert_eq!(
        identity.document()["scopes_accepted"],
        json!(["knowledge:query", "knowledge:write"])
    );
    let described = stage
        .send(
            "reader",
            &call("DESCRIBE", "/agents/notes", Value::Null)
                .header("Accept", "application/vnd.agtp.identity+json"),
        )
        .await;
    assert_eq!(described.ok(), json!(identity.document()));

    let genesis =
        stage.deployment().agent(&"notes".parse().unwrap()).unwrap().genesis.to_canonical();
    let by_id = format!("/genesis?agent_id={}", stage.id("notes"));
    for (caller, path) in
        [("notes", "/genesis"), ("reader", &by_id), ("reader", "/agents/notes?format=certificate")]
    {
        assert_eq!(
            stage.call(caller, "DISCOVER", path, Value::Null).await.response().body,
            genesis,
            "{path}"
        );
    }

    stage.call("writer", "SET", NOTE, json!({"value": 1})).await.ok();
    let status = stage.client("notes").status(&notes).await.unwrap();
    assert_eq!([&status["lifecycle_state"], &status["last_action_method"]], ["Active", "SET"]);
}

#[tokio::test]
async fn describe_gives_the_domains_that_are_asked_for() {
    let stage = Stage::new("");
    let describe = async |body| stage.call("anonymous", "DESCRIBE", "/agents/echo", body).await;
    assert_eq!(column(&describe(Value::Null).await.ok()["endpoints"], "path"), [ECHOES]);
    let some = describe(
        json!({"capability_domains": "version, zones", "version_min": "1.0.1", "context": {}}),
    )
    .await
    .ok();
    assert_eq!(
        (some.get("methods"), &some["version"], &some["version_min_satisfied"]),
        (None, &json!("1.0"), &json!(false))
    );
    assert_eq!(
        describe(json!({"capability_domains": "colours"})).await.gist(),
        "422 invalid-input"
    );
}

#[tokio::test]
async fn a_closed_host_shows_itself_only_to_proven_callers() {
    let stage = Stage::new("[policies]\nanonymous_discovery = false");
    assert_eq!(
        stage.call("anonymous", "DISCOVER", "/", Value::Null).await.gist(),
        "262 anonymous-discovery-disabled"
    );
    let borrowed = format!("AGTP/1.0 DISCOVER /agents\r\nAgent-ID: {}\r\n\r\n", stage.id("writer"));
    assert_eq!(stage.raw(borrowed).await.gist(), "401 possession-unproven");
    assert_eq!(
        stage.client("writer").manifest(&uri("/")).await.unwrap()["policies"]["anonymous_discovery"],
        false
    );
}

#[tokio::test]
async fn an_agent_with_no_history_has_a_neutral_trust_score() {
    let site = cast(Site::new(""));
    let other = Site::new("");
    let read = |name: &str| -> Value {
        let file = site.path(&format!("agents/{name}.agent.json"));
        serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
    };
    let sign_zero = |name: &str, registrar: &Site| {
        let key = agtp_server::Deployment::open(registrar.dir()).unwrap().registrar_key().unwrap();
        let stated = with(read(name), json!({"trust_score": 0.0}));
        let signed =
            agtp_model::IdentityDocument::sign(stated.as_object().unwrap().clone(), "r", &key);
        site.write(&format!("agents/{name}.agent.json"), json!(signed.unwrap().document()));
    };
    assert_eq!(read("echo")["trust_score"], 0.5);
    sign_zero("notes", &site);
    crate::trust::edit_document(&site, "writer", json!({"trust_score": 0.0}));
    crate::trust::edit_document(&site, "guest", json!({"trust_score": null}));
    crate::trust::trust(&site, &other);
    crate::trust::adopt(&site, &other, "foreign", &[]);
    sign_zero("foreign", &other);
    let stage = Stage::on(site);
    // From here on, only the store has its document.
    stage.deployment().discard_agent(&"notes".parse().unwrap()).unwrap();
    let stage = stage.restart();
    // The guest has no key.
    for (name, score) in
        [("echo", 0.5), ("notes", 0.5), ("guest", 0.4), ("writer", 0.0), ("foreign", 0.0)]
    {
        for method in ["DISCOVER", "DESCRIBE"] {
            let reply = stage.call("reader", method, &format!("/agents/{name}"), Value::Null).await;
            assert_eq!(reply.ok()["trust_score"], score, "{method} {name}");
        }
    }
}
