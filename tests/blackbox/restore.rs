//! What a restore does about all that came after its backup.

use std::fs;

use serde_json::{Value, json};

use crate::{
    backup::empty_site,
    harness::*,
    negotiation,
    trust::{adopt, trust},
};

fn export(stage: &Stage, name: &str, flags: &[&str]) -> String {
    let file = stage.site.path(name).display().to_string();
    stage
        .site
        .run(&[&["audit", "export", "/", "--dir", "DIR", "--out", &file], flags].concat())
        .json();
    file
}

fn back_up(stage: &Stage) -> String {
    let file = stage.site.path("backup").display().to_string();
    stage.site.run(&["backup", "DIR", "--out", &file]).json();
    file
}

async fn events(stage: &Stage, agent: impl ToString) -> Value {
    let question = json!({"target": "lifecycle", "agent_id": agent.to_string()});
    each(&stage.call("anonymous", "INSPECT", "/", question).await.ok()["events"], "payload")
}

#[tokio::test]
async fn catching_up_applies_later_revocations_suspensions_and_erasures_again() {
    let (site, other) = (cast(Site::new("")), Site::new(""));
    trust(&site, &other);
    adopt(&site, &other, "foreign", &[]);
    adopt(&site, &other, "lapsed", &["--domain", "lapsed.example"]);
    let stage = Stage::on(site);
    let secret = "a note that must stay erased";
    stage.call("writer", "SET", NOTE, json!({"value": secret})).await.ok();
    stage.site.run(&["key", "rotate", "DIR"]).json();
    let backup = back_up(&stage);
    stage.site.agent("newcomer", &[]);
    let theirs = other.path("keys/registrar.key").display().to_string();
    stage
        .site
        .run(&[
            "agent",
            "suspend-domain",
            "lapsed.example",
            "--dir",
            "DIR",
            "--registrar-key",
            &theirs,
        ])
        .json();
    for (method, path) in [
        ("REVOKE", "writer"),
        ("REVOKE", "newcomer"),
        ("REVOKE", "notes"),
        ("PURGE", "notes/state"),
        ("DEACTIVATE", "reader"),
        ("DEACTIVATE", "foreign"),
        ("DEACTIVATE", "lapsed"),
        ("DEACTIVATE", "echo"),
        ("REINSTATE", "echo"),
    ] {
        stage
            .call("registrar", method, &format!("/agents/{path}"), json!({"reason": "why"}))
            .await
            .ok();
    }
    stage.site.run(&["key", "rotate", "DIR"]).json();
    let later = export(&stage, "later", &[]);

    let copy = empty_site(&stage.site);
    let done = copy.run(&["restore", &backup, "DIR", "--catch-up", &later]).json();
    let caught_up = &done["caught_up"];
    assert_eq!(
        json!([caught_up["erased"], caught_up["key_rotations"]]),
        json!([[stage.id("notes")], 1])
    );
    let is_there = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains(secret);
    assert!(!files_below(&copy.path("data")).values().any(is_there));
    // The operator brings back the files of an agent that is newer than the backup.
    for file in ["genesis.json", "agent.json", "key"].map(|part| format!("agents/newcomer.{part}"))
    {
        fs::copy(stage.site.path(&file), copy.path(&file)).unwrap();
    }
    let statuses =
        |site: &Site| each(&site.run(&["agent", "list", "--dir", "DIR"]).json(), "status");
    assert_eq!(statuses(&copy), statuses(&stage.site));
    let copy = Stage::on(copy).restart();
    assert_eq!(statuses(&copy.site), statuses(&stage.site));
    assert_eq!(
        copy.call("writer", "QUERY", ECHOES, json!({"text": "a"})).await.gist(),
        "401 agent-retired"
    );
    assert_eq!(
        each(&events(&copy, copy.id("notes")).await, "event_type"),
        json!(["agent-state-erased", "agent-genesis-revoked", "agent-genesis-issued"])
    );
    // The host can lift its own bar, and not an issuer's suspension beneath it.
    for (path, status) in [("/agents/foreign", "active"), ("/agents/lapsed", "suspended")] {
        assert_eq!(
            copy.call("registrar", "REINSTATE", path, Value::Null).await.ok()["status"],
            status
        );
    }

    let own = events(&copy, copy.host_id().await).await;
    let started = "host-started";
    assert_eq!(
        each(&own, "event_type"),
        json!([started, started, "host-restored", started, "agent-genesis-issued"])
    );
    assert_eq!(
        json!([own[2]["restore"]["backup"]["root"], own[2]["restore"]["caught_up_to"]]),
        json!([done["root"], caught_up["log"]])
    );
    let report = copy.verify(&["--whole"]);
    assert_eq!(json!([report["verdict"], report["restores"]]), json!(["intact", 1]));
}

#[tokio::test]
async fn a_restore_needs_a_whole_later_export_of_its_own_log_or_the_loss_accepted() {
    let stage = Stage::new("");
    let older = export(&stage, "older", &[]);
    let backup = back_up(&stage);
    stage.call("registrar", "REVOKE", "/agents/writer", json!({"reason": "stolen"})).await.ok();
    let filtered = export(&stage, "filtered", &["--agent", "echo"]);
    let whole = fs::read_to_string(export(&stage, "whole", &[])).unwrap();
    let lines = Vec::from_iter(whole.lines());
    let [cut, thinned] = ["cut", "thinned"].map(|name| stage.site.path(name).display().to_string());
    fs::write(&cut, lines[..lines.len() - 2].join("\n")).unwrap();
    fs::write(&thinned, [&lines[..lines.len() - 4], &lines[lines.len() - 3..]].concat().join("\n"))
        .unwrap();
    let stranger = Stage::new("");
    for _ in 0..20 {
        stranger.call("reader", "QUERY", ECHOES, json!({"text": "a"})).await.ok();
    }

    let copy = empty_site(&stage.site);
    let undecided = copy.run(&["restore", &backup, "DIR"]);
    assert!(
        undecided.code == Some(2)
            && ["--catch-up", "--accept-loss"].iter().all(|flag| undecided.stderr.contains(flag))
    );
    for (export, words) in [
        (older, "older than the backup"),
        (filtered, "not a whole export"),
        (cut, "another export"),
        (thinned, "broken"),
        (export(&stranger, "log", &[]), "the backup's log"),
    ] {
        let ran = copy.run(&["restore", &backup, "DIR", "--catch-up", &export]);
        assert!(
            ran.code == Some(1) && ran.stderr.contains(words) && !copy.dir().exists(),
            "{words} {ran:?}"
        );
    }
    copy.run(&["restore", &backup, "DIR", "--accept-loss"]).json();
    let copy = Stage::on(copy);
    let event = &events(&copy, copy.host_id().await).await[1];
    assert_eq!(
        json!([event["event_type"], event["restore"]["caught_up_to"]]),
        json!(["host-restored", null])
    );
    assert!(copy.verify(&[])["not_proven"].to_string().contains("its restore"));
}

#[tokio::test]
async fn a_contract_that_was_revoked_after_the_backup_stays_revoked() {
    let stage = negotiation::stage_with("");
    let id = negotiation::id_of(
        &stage.call("writer", "PROPOSE", "/", json!({"endpoint": negotiation::memo()})).await,
    );
    let backup = back_up(&stage);
    stage
        .call("operator", "REVOKE", "/", json!({"target": "contract", "synthesis_id": id}))
        .await
        .ok();
    let copy = empty_site(&stage.site);
    copy.run(&["restore", &backup, "DIR", "--catch-up", &export(&stage, "later", &[])]).json();
    let shown = Stage::on(copy)
        .call("writer", "INSPECT", "/", json!({"target": "contract", "synthesis_id": id}))
        .await;
    assert_eq!(shown.ok()["state"], "revoked");
}
