//! Keys and scopes change, and the agent stays.

use std::fs;

use agtp_model::Genesis;

use super::*;

#[tokio::test]
async fn a_rotated_key_stays_ended_through_old_files_and_a_restore() {
    let stage = Stage::new("");
    let outside = tempfile::tempdir().unwrap();
    let [backup, export] =
        ["backup", "log.jsonl"].map(|file| outside.path().join(file).display().to_string());
    stage.site.run(&["backup", "DIR", "--out", &backup]).json();
    let (id, old) = (stage.id("writer"), stage.credentials("writer"));
    let old_document = fs::read(stage.site.path("agents/writer.agent.json")).unwrap();
    let rotated = stage.site.run(&["agent", "rotate-key", "writer", "--dir", "DIR"]).json();
    let new = stage.credentials("writer");
    let event = events(&stage, "writer").await[0].take();
    assert_eq!(
        [&event["event_type"], &event["public_key"], &event["agent_id"]],
        [&json!("agent-key-rotated"), &rotated["public_key"], &json!(id)]
    );
    let only_the_new_key_works = async |stage: &Stage| {
        for (key, gist) in [(&old, "401 possession-unproven"), (&new, "200")] {
            let client = client(&stage.site, &stage.host.address, key.clone());
            assert_eq!(
                client.send(&call("SET", NOTE, json!({"value": 1}))).await.unwrap().gist(),
                gist
            );
        }
    };
    only_the_new_key_works(&stage).await;
    fs::write(stage.site.path("agents/writer.agent.json"), old_document).unwrap();
    let stage = stage.restart();
    only_the_new_key_works(&stage).await;

    stage.site.run(&["audit", "export", "/", "--dir", "DIR", "--out", &export]).json();
    let Stage { host, site } = stage;
    drop(host);
    fs::remove_dir_all(site.dir()).unwrap();
    site.run(&["restore", &backup, "DIR", "--catch-up", &export]).json();
    only_the_new_key_works(&Stage::on(site)).await;
}

#[tokio::test]
async fn a_successor_takes_over_the_name_state_reminders_and_inbox() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    visit(&acme, "acme-app");
    acme.call("SCHEDULE", "/agents/acme-app/later", json!({}));
    assert_eq!(
        gist(&acme, "NOTIFY", "/", json!({"recipient": "acme-app", "content": "hello"})),
        "200"
    );
    let run = start_run(&acme, "/agents/acme-app/orders");
    let replace = ["agent", "replace", "acme-app", "--scope", "acme:read"];
    assert_refused(acme.run(&replace), "open runs");
    acme.run(&["run", "signal", &run, "go"]).json();
    run_with_status(&acme, &run, "completed").await;

    let first = acme.run(&replace).json();
    let itself = Team::made_by(&stage.site, acme.command(&replace));
    let stage = stage.restart_in_place();
    let shown = acme.run(&["agent", "show", "acme-app"]).json();
    assert_eq!(
        [&shown["scope"], &each(&shown["reminders"], "name")],
        [&json!(["acme:read"]), &json!(["again"])]
    );
    assert_eq!(
        itself.call("QUERY", "/notifications", json!({})).1["notifications"][0]["content"],
        "hello"
    );
    let [oldest, middle] =
        ["predecessor_agent_id", "agent_id"].map(|field| first[field].as_str().unwrap());
    let last = events(&stage, middle).await[0].take();
    assert_eq!(
        [&last["new_status"], &last["successor_agent_id"]],
        [&json!("retired"), &shown["agent_id"]]
    );
    assert_eq!(events(&stage, "acme-app").await[0]["predecessor_agent_id"], middle);
    assert_eq!(
        gist(&acme, "COUNT", &format!("/agents/{oldest}/visits"), json!({})),
        "410 agent-retired"
    );
    for retired in [oldest, middle] {
        assert_eq!(acme.run(&["agent", "erase", retired]).json()["erased_keys"], 0);
    }
    assert_eq!(visit(&acme, "acme-app")["visits"], 2);
    assert_eq!(acme.run(&["usage"]).json()["usage"]["agents"], 2);
    assert_eq!(stage.verify(&[])["verdict"], "intact");
}

#[tokio::test]
async fn an_agent_with_files_is_replaced_whether_or_not_those_are_written_anew() {
    let stage = Stage::new("");
    stage.call("writer", "SET", NOTE, json!({"value": 1})).await.ok();
    stage
        .site
        .run(&["agent", "replace", "writer", "--scope", "knowledge:query", "--dir", "DIR"])
        .json();
    let dana =
        Team::made_by(&stage.site, stage.site.command(&["admin", "add", "dana", "--dir", "DIR"]));
    let successor = dana.run(&["agent", "replace", "notes", "--scope", "a:b"]).json();
    let Stage { host, site } = stage;
    drop(host);
    site.run(&["check", "DIR"]).json();
    assert_eq!(
        site.run(&["agent", "show", "notes", "--dir", "DIR"]).json()["agent_id"],
        successor["agent_id"]
    );
    let stage = Stage::on(site);
    assert_eq!(stage.call("writer", "FETCH", NOTE, Value::Null).await.ok()["value"], 1);
    assert_eq!(
        stage.call("writer", "SET", NOTE, json!({"value": 2})).await.gist(),
        "455 scope-exceeded"
    );
}

#[tokio::test]
async fn the_registrar_is_handed_over_and_what_it_issued_still_holds() {
    let mut stage = Stage::new("");
    let server_id = stage.deployment().server_id().unwrap();
    let first_issuer = stage.deployment().registrar_key().unwrap().public_key();
    for (is_running, newcomer) in [(true, "second"), (false, "third")] {
        let old = stage.credentials("registrar");
        if !is_running {
            stage.terminate();
            stage.host.process.wait().unwrap();
        }
        let rotated = stage.site.run(&["key", "rotate", "DIR", "--registrar"]).json();
        if !is_running {
            stage = stage.restart();
        }
        let by_old_key = client(&stage.site, &stage.host.address, old);
        let refused =
            by_old_key.send(&call("DEACTIVATE", "/agents/echo", json!({}))).await.unwrap();
        assert_eq!(refused.gist(), "403 genesis-issuer-mismatch");
        for method in ["DEACTIVATE", "REINSTATE"] {
            stage.call("registrar", method, "/agents/notes", json!({})).await.ok();
        }
        // A memory agent serves only its own registrar's and owner's agents.
        stage.site.agent(newcomer, &["--scope", "knowledge:write"]);
        stage.call(newcomer, "SET", NOTE, json!({"value": 1})).await.ok();
        let genesis =
            stage.call("reader", "DISCOVER", "/agents/notes/genesis", Value::Null).await.ok();
        assert_eq!(Genesis::verify(genesis).unwrap().issuer(), first_issuer);
        let event =
            crate::auditors::find(&stage, &["--event-type", "host-registrar-rotated", "-n", "1"])
                [0]
            .take();
        assert_eq!(
            [&event["public_key"], &event["server_id"]],
            [&rotated["public_key"], &json!(server_id)]
        );
        assert!(stage.reload().await.contains("INFO reloaded"));
    }
    assert_eq!(stage.verify(&[])["verdict"], "intact");
    fs::remove_file(stage.site.path("keys/registrar.former.pub")).unwrap();
    assert!(stage.site.run(&["check", "DIR"]).stdout.contains(&first_issuer.to_string()));
}

#[tokio::test]
async fn a_profile_follows_the_hosts_new_signing_key_and_is_never_overwritten_by_another() {
    let stage = Stage::on(Site::new(""));
    let acme = Team::of_new_tenant(&stage.site, "acme", &[]);
    stage.site.run(&["key", "rotate", "DIR"]).json();
    assert_refused(
        acme.run(&["agent", "new", "extra", "--profile-out", "own.profile"]),
        "own.profile exists",
    );
    acme.run(&["agent", "replace", "acme-admin", "--scope", "acme:read"]).json();
    assert_eq!(acme.run(&["admin", "list"]).json()[0]["scope"], json!(["acme:read"]));
    let mode = std::os::unix::fs::MetadataExt::mode(&acme.path("own.profile").metadata().unwrap());
    assert_eq!(mode & 0o777, 0o600);
    assert_eq!(files_below(&acme.path("")).len(), 1);
}

#[tokio::test]
async fn a_restore_from_before_a_replacement_keeps_the_state_unless_the_successors_was_erased() {
    let stage = Stage::on(Site::new(""));
    let acme = Team::of_new_tenant(&stage.site, "acme", &["--scope", "knowledge:*"]);
    let [backup, export] =
        ["backup", "log.jsonl"].map(|file| acme.path(file).display().to_string());
    let ids = ["notes", "gone"].map(|name| {
        let made = acme.run(&["agent", "new", name, "--kind", "memory"]).json();
        assert_eq!(
            gist(&acme, "SET", &NOTE.replacen("notes", name, 1), json!({"value": 1})),
            "200"
        );
        made["agent_id"].as_str().unwrap().to_owned()
    });
    stage.site.run(&["backup", "DIR", "--out", &backup]).json();
    for name in ["notes", "notes", "gone"] {
        acme.run(&["agent", "replace", name, "--scope", "knowledge:query"]).json();
    }
    for command in [["erase", &ids[0]], ["retire", "gone"], ["erase", "gone"]] {
        acme.run(&["agent", command[0], command[1]]).json();
    }
    stage.site.run(&["audit", "export", "/", "--dir", "DIR", "--out", &export]).json();
    let Stage { host, site } = stage;
    drop(host);
    fs::remove_dir_all(site.dir()).unwrap();
    let done = site.run(&["restore", &backup, "DIR", "--catch-up", &export]).json();
    assert_eq!(done["caught_up"]["suspended"], json!([ids[0]]));
    assert!(done["caught_up"]["erased"].as_array().unwrap().contains(&json!(ids[1])));
    let stage = Stage::on(site);
    assert_eq!(events(&stage, &ids[1]).await[0]["new_status"], "retired");
    stage.site.run(&["agent", "resume", "notes", "--dir", "DIR"]).json();
    let mut profile: Value =
        serde_json::from_slice(&fs::read(acme.path("own.profile")).unwrap()).unwrap();
    profile["address"] = json!(stage.host.address);
    acme.write("own.profile", profile);
    assert_eq!(acme.call("FETCH", NOTE, json!({})).1["value"], 1);
}

#[tokio::test]
async fn a_tenant_is_issued_only_so_many_agents() {
    let stage = Stage::on(Site::new(""));
    Team::of_new_tenant(&stage.site, "acme", &["--agents", "1"]);
    let replace = async || {
        stage
            .call(
                "registrar",
                "REPLACE",
                "/hosting/agents/acme-admin",
                json!({"scope": ["acme:read"]}),
            )
            .await
            .gist()
    };
    for _ in 1..100 {
        assert_eq!(replace().await, "200");
    }
    assert_eq!(replace().await, "403 quota-exceeded");
}
