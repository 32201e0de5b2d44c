//! What operators do, on a cluster.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{LONG_LEASE, Nodes, copy_of, postgres, set_database};
use crate::{
    backup::empty_site,
    export::text,
    harness::*,
    stored_formats,
    support::{Running, Team},
};

#[tokio::test]
async fn what_the_first_release_stored_goes_in_and_comes_out_whole() {
    let site = stored_formats::first_release();
    let Some(nodes) = Nodes::new(site, 2) else { return };
    nodes.all[1].call("reader", "DISCOVER", "/", Value::Null).await.ok();
    stored_formats::check(nodes.leave()).await;
}

#[tokio::test]
async fn keys_deploys_backups_and_archives_work_from_a_follower() {
    let Some(mut nodes) = Nodes::new(cast(Site::new("[storage]\nepoch_entries = 16")), 3) else {
        return;
    };
    if !has("python3", "--version") {
        return;
    }
    let follower = &nodes.all[nodes.follower().await];
    let team = Team::of_new_tenant(&follower.site, "acme", &[]);
    assert!(team.set_secret("TOKEN", "known-to-every-node"));
    team.deploy(include_str!("../tenants/app.py")).json();
    team.run(&["agent", "new", "acme-app", "--kind", "app"]).json();
    let visits = || team.call("COUNT", "/agents/acme-app/visits", json!({})).1["visits"].take();
    assert_eq!(visits(), 1);
    follower.site.run(&["key", "rotate", "DIR"]).json();
    follower.site.run(&["key", "rotate", "DIR", "--registrar"]).json();
    let keys = |node: &Stage| {
        let own = node.deployment();
        Some((own.signing_public_key().ok()?, own.registrar_key().ok()?.public_key()))
    };
    until(async || nodes.all.iter().all(|node| keys(node) == keys(follower))).await;
    follower.site.run(&["cluster", "handover", "DIR"]).json();
    assert_eq!(visits(), 2);
    for value in 0..40 {
        follower.call("writer", "SET", NOTE, json!({"value": value})).await.ok();
    }
    follower.site.run(&["compact", "DIR"]).json();
    until(async || nodes.database.ask("SELECT scrubbed_at >= 0 FROM agtp_host.snapshot") == "t")
        .await;

    let backup = follower.site.path("backup");
    follower.site.run(&["backup", "DIR", "--out", text(&backup)]).json();
    let restored = empty_site(&follower.site);
    restored.run(&["restore", "--accept-loss", text(&backup), "DIR"]).json();
    let Some(database) = postgres() else { return };
    set_database(&restored, &database.url(), LONG_LEASE);
    let restored = Nodes::on(database, restored, 1);
    assert_eq!(restored.all[0].call("reader", "FETCH", NOTE, Value::Null).await.ok()["value"], 39);

    let leader = &nodes.all[nodes.leader().await];
    let archive = leader.site.path("archive");
    let put_away = ["audit", "archive", "DIR", "--to", text(&archive), "--older-than", "1ms"];
    until(async || leader.site.run(&put_away).json()["epochs"] != 0).await;
    leader.site.run(&["audit", "unarchive", "DIR", "--from", text(&archive)]).json();
    let place = nodes.follower().await;
    nodes.restart(place, async |site| std::fs::remove_dir_all(site.path("data")).unwrap()).await;
    assert_eq!(nodes.all[place].verify(&["--whole"])["verdict"], "intact");
}

#[tokio::test]
async fn erased_bytes_leave_the_databases_tables_and_every_nodes_store() {
    const SECRET: &str = "Qz7xK2vB9mW4nR8tY1pL6cH3";
    let Some(mut nodes) = Nodes::new(cast(Site::new("")), 2) else { return };
    let node = &nodes.all[0];
    node.call("writer", "SET", NOTE, json!({"value": SECRET})).await.ok();
    let is_in = |folder: std::path::PathBuf| {
        let has_it =
            |bytes: &Vec<u8>| bytes.windows(SECRET.len()).any(|it| it == SECRET.as_bytes());
        files_below(&folder).values().any(has_it)
    };
    let is_in_tables = || {
        nodes.database.ask("CHECKPOINT");
        let folder = nodes.database.ask("SELECT oid FROM pg_database WHERE datname = 'postgres'");
        is_in(nodes.database.folder.path().join("data/base").join(folder))
    };
    assert!(is_in_tables());
    let hold = "BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$ BEGIN PERFORM pg_sleep(60); END $$";
    let mut older = nodes.database.psql(hold).stderr(Stdio::null()).spawn().unwrap();
    let holders = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    until(async || nodes.database.ask(&format!("SELECT count(*) {holders}")) == "1").await;
    node.call("registrar", "REVOKE", "/agents/notes", json!({"reason": "done"})).await.ok();
    node.site.run(&["agent", "erase", "notes", "--dir", "DIR"]).json();
    let has = |field: &str| {
        nodes.database.ask(&format!("SELECT {field} >= 0 FROM agtp_host.snapshot")) == "t"
    };
    until(async || has("trimmed_at")).await;
    assert!(!has("scrubbed_at"));
    nodes.database.ask(&format!("SELECT pg_terminate_backend(pid) {holders}"));
    older.wait().unwrap();
    until(async || has("scrubbed_at")).await;
    assert!(!is_in_tables());
    until(async || !nodes.all.iter().any(|node| is_in(node.site.path("data")))).await;

    // The journal has been trimmed, so a new node starts from the snapshot.
    nodes.all.push(Stage::on(copy_of(&nodes.all[0].site)));
    let alone = Stage::on(nodes.leave());
    assert_eq!(alone.verify(&["--whole"])["verdict"], "intact");
    assert_eq!(alone.call("writer", "FETCH", NOTE, Value::Null).await.gist(), "410 agent-retired");
}

/// Writes enough that a snapshot is due.
async fn fill_journal(nodes: &Nodes) {
    let value = json!({"value": "x".repeat(1 << 20)});
    for _ in 0..20 {
        nodes.all[0].call("writer", "SET", NOTE, value.clone()).await.ok();
    }
}

fn journal_is_long(nodes: &Nodes) -> bool {
    let sql = "SELECT coalesce(sum(octet_length(content)), 0) > 16 << 20 FROM agtp_host.journal";
    nodes.database.ask(sql) == "t"
}

#[tokio::test]
async fn a_slow_snapshot_does_not_put_off_the_next_that_the_journal_needs() {
    let Some(nodes) = Nodes::new(cast(Site::new("")), 1) else { return };
    let ask = |sql: &str| nodes.database.ask(sql);
    let hold = "BEGIN; LOCK agtp_host.state_chunks; SELECT pg_sleep(120)";
    let mut holder = nodes.database.psql(hold).stderr(Stdio::null()).spawn().unwrap();
    let holders = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    until(async || ask(&format!("SELECT count(*) {holders}")) == "1").await;
    fill_journal(&nodes).await;
    assert!(journal_is_long(&nodes));
    // So long that a rest of four times the snapshot's length would outlast this test's patience.
    let stuck = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'relation' AND query_start < now() - interval '20 s'";
    until(async || ask(stuck) != "0").await;
    ask(&format!("SELECT pg_terminate_backend(pid) {holders}"));
    holder.wait().unwrap();
    until(async || !journal_is_long(&nodes)).await;

    fill_journal(&nodes).await;
    until(async || !journal_is_long(&nodes)).await;
}

#[tokio::test]
async fn the_journal_is_kept_for_a_node_that_is_loading() {
    let Some(nodes) = Nodes::new(cast(Site::new("")), 1) else { return };
    let site = copy_of(&nodes.all[0].site);
    // A node makes this file as it begins to load, and a pipe in its place holds it there.
    std::fs::create_dir_all(site.path("data")).unwrap();
    assert!(Command::new("mkfifo").arg(site.path("data/loading")).status().unwrap().success());
    let process = site
        .command(&["serve", "DIR", "--listen", "127.0.0.1:0"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let loading = Running { process, address: String::new(), others: Vec::new() };
    until(async || each(&nodes.status()["nodes"], "role").to_string().contains("loading")).await;

    // The second snapshot shows that the first has had its turn to trim.
    let reach = || nodes.database.ask("SELECT next_serial FROM agtp_host.snapshot");
    for _ in 0..2 {
        let before = reach();
        fill_journal(&nodes).await;
        until(async || reach() != before).await;
    }
    assert_eq!(nodes.database.ask("SELECT min(serial) FROM agtp_host.journal"), "0");
    drop(loading);
    until(async || !journal_is_long(&nodes)).await;
}
