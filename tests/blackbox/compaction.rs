//! Disk is given back, and what was removed or erased cannot be found in `data/`.

use serde_json::{Value, json};

use crate::harness::*;

const SECRET: &str = "a-secret-that-must-go";
const MEBIBYTE: u64 = 1024 * 1024;

fn holds_the_secret(site: &Site) -> bool {
    let files = files_below(&site.path("data"));
    files.values().any(|bytes| String::from_utf8_lossy(bytes).contains(SECRET))
}

/// Each takes a mebibyte, but for the first.
async fn write_secrets(stage: &Stage, count: usize) {
    for note in 0..count {
        let value = SECRET.repeat(if note == 0 { 1 } else { 50_000 });
        stage.call("writer", "SET", &format!("{NOTE}{note}"), json!({"value": value})).await.ok();
    }
    assert!(holds_the_secret(&stage.site));
}

async fn remove_secrets(stage: &Stage, count: usize) {
    for note in 0..count {
        stage.call("writer", "REMOVE", &format!("{NOTE}{note}"), Value::Null).await.ok();
    }
}

#[tokio::test]
async fn compact_gives_disk_back_whether_or_not_the_host_runs() {
    let mut stage = Stage::new("");
    stage.call("writer", "SET", NOTE, json!({"value": "kept"})).await.ok();
    assert_eq!(stage.call("operator", "OPTIMIZE", "/store", Value::Null).await.raw().status, 401);
    for is_running in [true, false] {
        write_secrets(&stage, 10).await;
        remove_secrets(&stage, 10).await;
        if !is_running {
            stage.host.process.kill().unwrap();
            stage.host.process.wait().unwrap();
        }
        let done = stage.site.run(&["compact", "DIR"]).json();
        let [before, after] =
            ["bytes_before", "bytes_after"].map(|key| done[key].as_u64().unwrap());
        // 16 MiB of it is the reserve for a full disk.
        assert!(before > 25 * MEBIBYTE && after < 18 * MEBIBYTE, "{done}");
        assert!(!holds_the_secret(&stage.site));
        stage = stage.restart();
        assert_eq!(stage.call("reader", "FETCH", NOTE, Value::Null).await.ok()["value"], "kept");
    }
    assert_eq!(stage.verify(&["--whole"])["verdict"], "intact");
}

#[tokio::test]
async fn erased_text_leaves_the_disk_by_itself() {
    let stage = Stage::new("");
    write_secrets(&stage, 2).await;
    stage.call("writer", "NOTIFY", "/agents/notes", json!({"content": SECRET})).await.ok();
    stage.call("registrar", "REVOKE", "/agents/notes", json!({"reason": "done"})).await.ok();
    stage.site.run(&["agent", "erase", "notes", "--dir", "DIR"]).json();
    let stage = stage.restart();
    until(async || !holds_the_secret(&stage.site)).await;
}

#[tokio::test]
async fn a_store_that_is_mostly_dead_shrinks_by_itself() {
    let stage = Stage::new("");
    write_secrets(&stage, 80).await;
    remove_secrets(&stage, 80).await;
    let state = stage.site.path("data/state");
    let state_bytes = || files_below(&state).values().map(Vec::len).sum::<usize>() as u64;
    until(async || state_bytes() < 20 * MEBIBYTE).await;
}
