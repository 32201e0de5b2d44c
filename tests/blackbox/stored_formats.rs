//! What a release has stored opens, whole, in every later one.
//!
//! Each file of `tests/fixtures` is a deployment that an earlier version was killed in, and is never
//! written again. `AGTP_WRITE_FIXTURE=FILE` has the first test here write one.

use std::{
    fs,
    path::{Path, PathBuf},
};

use agtp_client::Call;
use serde_json::{Value, json};

use crate::{
    backup::empty_site,
    faults,
    harness::*,
    recipes::{compose, has_note, set},
};

/// Nothing in a fixture may expire.
const FOR_EVER: &str = "
[storage]
epoch_entries = 32
[limits]
retention_seconds = 4000000000
idempotency_seconds = 4000000000
idle_session_seconds = 4000000000
session_seconds = 4000000000
run_seconds = 4000000000
";
const VISITS: (&str, &str) = ("INSERT", "/agents/probe/visits");
const SESSION: (&str, &str) = ("Session-ID", "s");

fn counted_once() -> Call {
    call("INSERT", TALLIES, Value::Null).header("Idempotency-Key", "k")
}

/// Sixteen take the journal round twice, so that some values are saved and some are not.
fn bulk(number: usize) -> (String, Value) {
    (format!("{NOTE}{number}"), json!({"value": format!("{number:x}").repeat(600_000)}))
}

async fn fill() -> Site {
    let site = probe_site(FOR_EVER);
    site.agent("probe", &["--kind", "probe"]);
    site.agent("bank", &["--kind", "bank"]);
    site.agent("clerk", &["--kind", "clerk"]);
    let ask = json!({"method": "ESCALATE", "input": {"reason": "scope_limit", "context": {}, "deadline": "2150-01-01T00:00:00Z"}});
    compose(&site, json!([{"name": "waits", "steps": [ask, set("approved", json!(1))]}]));
    let stage = Stage::on(site);
    stage.send("writer", &counted_once()).await.ok();
    stage.call_with("writer", SESSION, VISITS, Value::Null).await.ok();
    stage.call("writer", "NOTIFY", "/agents/reader", json!({"content": "kept"})).await.ok();
    stage.call("writer", "SCHEDULE", "/agents/bank/postings", json!({"amount": 1})).await.ok();
    assert_eq!(stage.call("writer", "SUBMIT", "/waits", json!({})).await.gist(), "202");
    let model = StandIn::start(std::time::Duration::ZERO);
    let talk = json!({"name": "a", "model": model.port, "waits": ["signal"], "is_fragile": false});
    stage
        .call("writer", "SUBMIT", "/agents/clerk/conversations", json!({"value": talk}))
        .await
        .run_id()
        .unwrap();
    stage.call("registrar", "REVOKE", "/agents/echo", json!({"reason": "done"})).await.ok();
    stage.site.run(&["key", "rotate", "DIR"]).json();
    for (path, body) in (0..16).map(bulk) {
        stage.call("writer", "SET", &path, body).await.ok();
    }
    for _ in 0..30 {
        stage.call("writer", "SET", NOTE, json!({"value": "last"})).await.ok();
    }
    stage
        .site
        .write("checkpoint", stage.site.run(&["audit", "checkpoint", "/", "--dir", "DIR"]).stdout);
    let [export, backup] =
        ["export", "backup"].map(|file| stage.site.path(file).display().to_string());
    stage.site.run(&["audit", "export", "/", "--out", &export, "--dir", "DIR"]).json();
    // The log names the paths of the machine that wrote it, which no fixture should keep.
    fs::remove_file(stage.site.path("host.log")).unwrap();
    stage.site.run(&["backup", "DIR", "--out", &backup]).json();
    until(async || stage.site.path("data/index/0000000001-0000000002.run").exists()).await;
    let archive = stage.site.path("archive").display().to_string();
    assert_eq!(
        stage
            .site
            .run(&["audit", "archive", "DIR", "--to", &archive, "--older-than", "1ms"])
            .json()["epochs"],
        2
    );
    stage.site
}

/// Its store, its archive, its backup and its export.
pub(crate) async fn check(site: Site) {
    let [export, backup, checkpoint] =
        ["export", "backup", "checkpoint"].map(|file| site.path(file).display().to_string());
    assert_eq!(
        site.run(&["audit", "verify", &export, "--whole", "--dir", "DIR"]).json()["verdict"],
        "intact"
    );
    assert_eq!(
        site.run(&["audit", "unarchive", "DIR", "--from", site.path("archive").to_str().unwrap()])
            .json()["epochs"],
        2
    );
    let restored = empty_site(&site);
    restored.run(&["restore", "--accept-loss", &backup, "DIR"]).json();
    let stages = [restored, site].map(|site| {
        renew_certificate(&site);
        // `writer` has another owner.
        site.write("agents/notes.host.toml", "kind = 'memory'\ncallers = ['writer']");
        site.write("agtp-server.toml", format!("{FOR_EVER}state_bytes_per_agent = 10000000"));
        Stage::on(site)
    });
    for stage in &stages {
        assert_eq!(stage.verify(&["--whole", "--checkpoint", &checkpoint])["verdict"], "intact");
        for (path, body) in (0..16).map(bulk).chain([(NOTE.to_owned(), json!({"value": "last"}))]) {
            assert!(stage.call("reader", "FETCH", &path, Value::Null).await.ok() == body, "{path}");
        }
        assert!(stage.send("writer", &counted_once()).await.record().repeat_of.is_some());
        assert_eq!(
            (
                stage.tally().await,
                stage.call_with("writer", SESSION, VISITS, Value::Null).await.ok()
            ),
            (json!(1), json!(2))
        );
        assert_eq!(stage.inbox("reader").await[0]["content"], "kept");
        assert_eq!(
            stage.call("operator", "DISCOVER", "/agents/bank/reminders", Value::Null).await.ok()[0]
                ["name"],
            "later"
        );
        assert_eq!(
            stage.call("reader", "QUERY", ECHOES, json!({"text": "a"})).await.gist(),
            "410 agent-retired"
        );
        // Its notes take 9.6 MB already.
        assert_eq!(stage.call("writer", "SET", NOTE, bulk(0).1).await.gist(), "409 state-full");
        let waiting = stage.call("operator", "QUERY", "/escalations", Value::Null).await.ok();
        stage.call("operator", "CONFIRM", "/", json!({"target_id": waiting["escalations"][0]["escalation_id"], "status": "accepted"})).await.ok();
        until(async || has_note(stage, "approved").await).await;
        // The first release had no durable handlers.
        if stage.site.path("agents/clerk.host.toml").exists() {
            let runs = stage
                .call("operator", "INSPECT", "/agents/clerk", json!({"target": "run"}))
                .await
                .ok();
            let id = runs["runs"][0]["run_id"].as_str().unwrap();
            stage.signal(id, "go", json!(0)).await.ok();
            assert_eq!(stage.result(id).await.as_array().unwrap().len(), 3);
        }
    }
}

#[tokio::test]
async fn what_this_version_stores_opens() {
    let site = fill().await;
    if let Some(file) = std::env::var_os("AGTP_WRITE_FIXTURE") {
        ["data/reserve", "data/address"]
            .iter()
            .for_each(|file| fs::remove_file(site.path(file)).unwrap());
        let mut tar = tar::Builder::new(
            zstd::Encoder::new(fs::File::create_new(file).unwrap(), 19).unwrap().auto_finish(),
        );
        tar.append_dir_all(".", site.dir()).unwrap();
    }
    check(site).await;
}

#[tokio::test]
async fn what_each_release_stored_opens() {
    let fixtures = fs::read_dir(fixtures()).unwrap().map(|file| file.unwrap().path());
    let fixtures = Vec::from_iter(fixtures);
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        check(unpack(&fixture)).await;
    }
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures")
}

pub(crate) fn first_release() -> Site {
    let site = unpack(&fixtures().join("format-1.tar.zst"));
    renew_certificate(&site);
    site
}

/// A fixture's own may have expired.
fn renew_certificate(site: &Site) {
    ["keys/tls.crt", "keys/tls.key"]
        .iter()
        .for_each(|file| fs::remove_file(site.path(file)).unwrap());
    site.run(&["init", "DIR"]).json();
}

fn unpack(fixture: &Path) -> Site {
    let site = empty_site(&probe_site(""));
    let tar = zstd::Decoder::new(fs::File::open(fixture).unwrap()).unwrap();
    tar::Archive::new(tar).unpack(site.dir()).unwrap();
    site
}

#[tokio::test]
async fn an_upgrade_that_loses_power_is_made_again() {
    if !has("strace", "-V") {
        return;
    }
    let mut dice = faults::dice();
    for _ in 0..faults::short_or_long(1, 40) {
        let site = unpack(&fixtures().join("format-1.tar.zst"));
        check(faults::cut_a_start(site, &mut dice).await).await;
    }
}

#[test]
fn a_first_format_store_is_left_as_it_is_unless_its_upgrade_succeeds() {
    for file in ["db", "journal-1"] {
        let site = unpack(&fixtures().join("format-1.tar.zst"));
        let harmed = fs::File::options().write(true).open(site.path("data/live").join(file));
        harmed.unwrap().set_len(300_000).unwrap();
        let before = files_below(&site.path("data"));
        let ran = try_to_serve(&site);
        assert!(ran.code == Some(1) && ran.stderr.contains("damaged"), "{file}: {ran:?}");
        assert!(files_below(&site.path("data")) == before, "{file}");
    }
}

#[test]
fn a_newer_format_is_refused_and_left_as_it_is() {
    let site = Stage::new("").site;
    // MessagePack for {"version": 3}.
    fs::write(site.path("data/format"), b"\x81\xa7version\x03").unwrap();
    let stored = || files_below(&site.path("data"));
    let (before, ran) = (stored(), try_to_serve(&site));
    assert!(
        ran.code == Some(1)
            && ran.stderr.contains("format 3 and this version reads format 2; upgrade"),
        "{ran:?}"
    );
    assert!(stored() == before);
}
