//! A store on a small filesystem of its own, in a mount namespace that ends with the host.

use std::{fs, path::PathBuf, process::Command};

use agtp_model::Timestamp;
use serde_json::{Value, json};

use crate::{
    cluster::{Nodes, copy_of},
    harness::*,
};

const CONFIG: &str = "[storage]\nfree_bytes_min = 33554432\n[admin]\nlisten = '127.0.0.1:0'";

/// The host, and the way to its filesystem from outside.
fn on_a_small_disk(site: Site) -> Option<(Stage, PathBuf)> {
    fs::create_dir(site.path("data")).unwrap();
    let mounted = |then: &str| {
        let mut command = Command::new("unshare");
        let script = format!(r#"mount -t tmpfs -o size=96m tmpfs "$1/data" && exec {then}"#);
        command
            .args(["--map-root-user", "--mount", "sh", "-c", &script])
            .arg(&site.program)
            .arg(site.dir());
        command
    };
    if !mounted("true").output().is_ok_and(|ran| ran.status.success()) {
        skip("to mount a filesystem, by unshare");
        return None;
    }
    let host = site.start(mounted(r#""$0" serve "$1" --listen 127.0.0.1:0"#));
    let disk = format!(
        "/proc/{}/root{}",
        host.process.id(),
        site.path("data").canonicalize().unwrap().display()
    );
    has("curl", "--version").then(|| (Stage { host, site }, disk.into()))
}

fn readiness(stage: &Stage) -> u16 {
    get(&format!("{}/readyz", stage.host.others[0])).0
}

#[tokio::test]
async fn a_host_that_fills_its_disk_refuses_clearly_loses_nothing_and_recovers() {
    let Some((stage, disk)) = on_a_small_disk(cast(Site::new(CONFIG))) else { return };
    fs::write(disk.join("ballast"), vec![1; 32 << 20]).unwrap();
    let (writer, mut acknowledged) = (stage.client("writer"), Vec::new());
    let note = |number: usize| format!("{NOTE}{number}");
    let refusal = loop {
        let reply = writer
            .send(&call("SET", &note(acknowledged.len()), json!({"value": "x".repeat(500_000)})))
            .await
            .unwrap();
        if reply.gist() != "200" {
            break reply;
        }
        acknowledged.push(reply.record().audit_id());
    };
    assert_eq!(
        (refusal.gist(), refusal.header("Retry-After"), readiness(&stage)),
        ("503 disk-full".to_owned(), "30", 503)
    );
    stage.call("registrar", "DEACTIVATE", "/agents/echo", Value::Null).await.ok();

    fs::remove_file(disk.join("ballast")).unwrap();
    until(async || readiness(&stage) == 200).await;
    let chain = stage.chain(stage.id("notes")).await;
    assert!(acknowledged.len() > 4 && acknowledged.iter().all(|id| chain.contains(id)));
    for number in 0..=acknowledged.len() {
        assert_eq!(
            stage.call("reader", "FETCH", &note(number), Value::Null).await.gist() == "200",
            number < acknowledged.len()
        );
    }
}

#[tokio::test]
async fn a_disk_that_another_program_fills_to_the_last_byte_still_gives_receipts() {
    let Some((stage, disk)) = on_a_small_disk(cast(Site::new(CONFIG))) else { return };
    for _ in 0..2 {
        stage.call("writer", "SET", NOTE, json!({"value": 1})).await.ok();
        assert!(fs::write(disk.join("ballast"), vec![1; 96 << 20]).is_err());
        // The first signature of each second is noted in the store.
        let second = Timestamp::now().unix_seconds();
        until(async || Timestamp::now().unix_seconds() > second).await;
        assert_eq!(
            stage.call("writer", "SET", NOTE, json!({"value": 2})).await.gist(),
            "503 disk-full"
        );
        fs::remove_file(disk.join("ballast")).unwrap();
        until(async || readiness(&stage) == 200).await;
    }
    assert_eq!(stage.call("reader", "FETCH", NOTE, Value::Null).await.ok()["value"], 1);
}

#[tokio::test]
async fn an_erasure_that_has_no_room_to_compact_says_so_and_is_finished_later() {
    let Some((stage, disk)) = on_a_small_disk(cast(Site::new(CONFIG))) else { return };
    let gauge = || get(&format!("{}/metrics", stage.host.others[0])).1;
    stage.call("writer", "SET", NOTE, json!({"value": 1})).await.ok();
    stage.call("registrar", "REVOKE", "/agents/notes", json!({"reason": "done"})).await.ok();
    // This leaves less than a compaction needs, even once the reserve has been given up.
    let free = agtp_storage::free_bytes(&disk).unwrap() as usize;
    fs::write(disk.join("ballast"), vec![1; free - (4 << 20)]).unwrap();
    stage.call("registrar", "PURGE", "/agents/notes/state", json!({"reason": "asked"})).await.ok();
    until(async || gauge().contains("agtp_compaction_lacks_room 1")).await;
    until(async || stage.site.log().contains("a compaction waits")).await;
    fs::remove_file(disk.join("ballast")).unwrap();
    until(async || gauge().contains("agtp_compaction_lacks_room 0")).await;
}

#[tokio::test]
async fn a_leader_whose_disk_fills_passes_the_lead_on() {
    let Some(mut nodes) = Nodes::new(cast(Site::new(CONFIG)), 1) else { return };
    let Some((small, disk)) = on_a_small_disk(copy_of(&nodes.all[0].site)) else { return };
    nodes.all.push(small);
    nodes.wait_until_all_have_reported();
    nodes.all[0].site.run(&["cluster", "handover", "DIR"]).json();
    assert_eq!(nodes.leader().await, 1);
    let free = agtp_storage::free_bytes(&disk).unwrap();
    fs::write(disk.join("ballast"), vec![1; free as usize - (24 << 20)]).unwrap();
    until(async || nodes.leader().await == 0).await;
    nodes.all[0].call("writer", "SET", NOTE, json!({"value": 0})).await.ok();
    until(async || nodes.status()["leader"].is_string()).await;
    // Even when it is the only other node, it lets the last leader take the lead back.
    let term = nodes.term();
    let said = nodes.all[0].site.run(&["cluster", "handover", "DIR"]).stderr;
    assert!(said.contains("taken the lead back"), "{said}");
    assert_eq!((nodes.leader().await, nodes.term()), (0, term + 1));
    nodes.all[0].call("writer", "SET", NOTE, json!({"value": 1})).await.ok();
}
