//! The five lifecycle methods.

use agtp_model::Status;
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn every_method_does_its_part_from_every_status() {
    let stage = Stage::new("");
    let registrar = stage.client("registrar");
    let methods = ["ACTIVATE", "DEACTIVATE", "REINSTATE", "DEPRECATE", "REVOKE"];
    for (from, outcomes) in [
        ("ACTIVATE", ["noop", "suspended", "noop", "deprecated", "retired"]),
        ("DEACTIVATE", ["active", "noop", "active", "409 agent-suspended", "retired"]),
        ("DEPRECATE", ["active", "noop", "active", "noop", "retired"]),
        ("REVOKE", ["422 agent-retired", "noop", "422 agent-retired", "422 agent-retired", "noop"]),
    ] {
        for (method, expected) in methods.iter().zip(outcomes) {
            let id = stage.site.agent(&format!("{from}-{method}").to_lowercase(), &[]);
            let send = async |method| {
                registrar
                    .send(&call(method, "/", json!({"agent_id": id, "reason": "test"})))
                    .await
                    .unwrap()
            };
            send(from).await.ok();
            let reply = send(method).await;
            let outcome = match (reply.failure(), reply.body()) {
                (Some(_), _) => reply.gist(),
                (None, body) if body["noop"] == true && body.get("audit_id").is_none() => {
                    "noop".to_owned()
                }
                (None, body) => body["status"].as_str().unwrap().to_owned(),
            };
            assert_eq!(outcome, expected, "{method} after {from}");
        }
    }
    assert_eq!(
        stage.site.run(&["audit", "verify", "/", "--dir", "DIR"]).json()["verdict"],
        "intact"
    );
}

#[tokio::test]
async fn status_holds_on_open_connections_and_across_a_restart() {
    let stage = Stage::new("");
    let (reader, echo) = (stage.client("reader+cert"), call("QUERY", ECHOES, json!({"text": ""})));
    let change = async |method, name: &str| {
        stage
            .call("registrar", method, &format!("/agents/{name}"), json!({"reason": "test"}))
            .await
            .ok()
    };
    reader.send(&echo).await.unwrap().ok();
    for (method, name, expected) in [
        ("DEACTIVATE", "echo", "503 agent-suspended"),
        ("DEACTIVATE", "reader", "401 agent-suspended"),
        ("REINSTATE", "reader", "503 agent-suspended"),
        ("REINSTATE", "echo", "200"),
        ("REVOKE", "reader", "401 agent-retired"),
    ] {
        change(method, name).await;
        assert_eq!(reader.send(&echo).await.unwrap().gist(), expected, "after {method} {name}");
    }
    change("REVOKE", "echo").await;
    change("DEACTIVATE", "notes").await;

    // The agents' files still say "active".
    let stage = stage.restart();
    assert_eq!(stage.send("writer", &echo).await.gist(), "410 agent-retired");
    assert_eq!(
        stage.call("anonymous", "DISCOVER", "/agents/notes", Value::Null).await.gist(),
        "503 agent-suspended"
    );
    assert_eq!(
        stage.client("reader").status(&uri("/agents/echo")).await.unwrap()["lifecycle_state"],
        "Revoked"
    );
    assert_eq!(
        stage.call("operator", "INSPECT", "/agents/echo?target=chain_head", Value::Null).await.ok()
            ["sequence"],
        2
    );
    let namespace =
        stage.call("anonymous", "DISCOVER", "/agents?format=namespace", Value::Null).await.ok();
    let active: Vec<_> =
        namespace["agents"].as_array().unwrap().iter().map(|agent| &agent["agent_label"]).collect();
    assert_eq!(active, ["guest", "operator", "writer"]);
}

#[tokio::test]
async fn a_deprecated_agent_serves_with_a_warning_and_its_event_says_why() {
    let stage = Stage::new("");
    let (successor, registrar) =
        (stage.id("notes"), stage.deployment().registrar_key().unwrap().public_key());
    let terms = json!({"reason": "remplacé", "actor": "ops", "successor_agent_id": successor, "migration_deadline": "2030-01-01T00:00:00Z"});
    let changed = stage.call("registrar", "DEPRECATE", "/agents/echo", terms).await.ok();
    let reply = stage.call("reader", "QUERY", ECHOES, json!({"text": ""})).await;
    assert_eq!(
        (reply.gist().as_str(), reply.header("AGTP-Agent-Warning")),
        ("200", format!("deprecated; successor={successor}").as_str())
    );
    assert_eq!(
        stage.client("reader").identity(&uri("/agents/echo")).await.unwrap().status(),
        Status::Deprecated
    );

    let events = stage
        .call("anonymous", "INSPECT", "/agents/echo", json!({"target": "lifecycle"}))
        .await
        .ok()["events"]
        .take();
    assert_eq!(
        [&events[0]["audit_id"], &events[1]["payload"]["event_type"]],
        [&changed["audit_id"], &json!("agent-genesis-issued")]
    );
    for (field, value) in [
        ("event_type", json!("agent-lifecycle-deprecated")),
        ("reason", json!("remplacé")),
        ("actor", json!("ops")),
        ("authorized_by", json!(format!("key:{}", registrar.fingerprint()))),
        ("successor_agent_id", json!(successor)),
        ("previous_audit_id", events[1]["audit_id"].clone()),
    ] {
        assert_eq!(events[0]["payload"][field], value, "{field}");
    }
}

#[tokio::test]
async fn incomplete_or_misdirected_requests_change_nothing() {
    let stage = Stage::new("");
    let host = stage.host_id().await;
    for (method, path, body, expected) in [
        ("REVOKE", "/agents/echo", json!({}), "400 missing-parameter"),
        ("DEACTIVATE", "/", json!({}), "400 missing-parameter"),
        ("DEACTIVATE", "/", json!({"agent_id": "echo"}), "400 invalid-canonical-id"),
        ("DEACTIVATE", "/", json!({"agent_id": "0".repeat(64)}), "404 agent-not-found"),
        (
            "DEACTIVATE",
            "/agents/echo",
            json!({"agent_id": stage.id("notes")}),
            "400 conflicting-agent",
        ),
        ("DEPRECATE", "/agents/echo", json!({"migration_deadline": "soon"}), "422 invalid-input"),
        ("DEACTIVATE", "/", json!({"agent_id": host}), "422 host-agent"),
    ] {
        assert_eq!(stage.call("registrar", method, path, body).await.gist(), expected);
    }
    let agents = stage.site.run(&["agent", "list", "--dir", "DIR"]).json();
    assert!(agents.as_array().unwrap().iter().all(|agent| agent["status"] == "active"));
}

#[tokio::test]
async fn another_registrar_changes_its_own_agents_and_anyone_may_if_the_host_is_open() {
    let (site, elsewhere) = (Site::new(""), Site::new(""));
    crate::trust::trust(&site, &elsewhere);
    elsewhere.agent("visitor", &[]);
    for file in ["agents/visitor.genesis.json", "agents/visitor.agent.json"] {
        std::fs::copy(elsewhere.path(file), site.path(file)).unwrap();
    }
    let stage = Stage::on(site);
    let suspend = call("DEACTIVATE", "/agents/visitor", Value::Null);
    let its_own = agtp_server::Deployment::open(elsewhere.dir()).unwrap().registrar_key().unwrap();
    let its_own =
        client(&stage.site, &stage.host.address, agtp_client::Credentials::registrar(its_own));
    assert_eq!(its_own.send(&suspend).await.unwrap().ok()["status"], "suspended");

    stage.site.write("agtp-server.toml", "[audit]\nlifecycle_auth = 'open'");
    crate::trust::trust(&stage.site, &elsewhere);
    let stage = stage.restart();
    let event =
        stage.call("anonymous", "REINSTATE", "/agents/visitor", Value::Null).await.ok()["audit_id"]
            .take();
    let found = stage
        .call("anonymous", "INSPECT", "/", json!({"target": "audit", "audit_id": event}))
        .await
        .ok();
    assert_eq!(found["payload"]["authorized_by"], "unproven");
    assert_eq!(
        stage
            .call(
                "operator+cert",
                "REGISTER",
                "/agents",
                json!({"name": "x", "genesis": {}, "document": {}})
            )
            .await
            .gist(),
        "403 genesis-issuer-mismatch"
    );
}
