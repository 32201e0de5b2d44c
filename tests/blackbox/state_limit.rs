//! What an agent may store, and what the store keeps for it.

use agtp_storage::Reader;
use serde_json::{Value, json};

use crate::{
    harness::*,
    reminders::{remind, reminders_of},
};

async fn set(stage: &Stage, key: &str, bytes: usize) -> String {
    let value = json!({"value": "x".repeat(bytes)});
    stage.call("writer", "SET", &format!("{NOTE}{key}"), value).await.gist()
}

fn keys_with(site: &Site, prefix: &str, text: &str) -> usize {
    let has = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(text);
    let reader = Reader::open(&site.path("data")).unwrap();
    let pairs = reader.scan(prefix.as_bytes()).map(Result::unwrap);
    pairs.filter(|(key, value)| has(key) || has(value)).count()
}

#[tokio::test]
async fn a_full_agent_refuses_growth_and_still_reads_and_removes() {
    let stage = Stage::new("[limits]\nstate_bytes_per_agent = 25000");
    assert_eq!([set(&stage, "1", 10_000).await, set(&stage, "2", 10_000).await], ["200"; 2]);
    assert_eq!(set(&stage, "3", 10_000).await, "409 state-full");
    assert_eq!(set(&stage, "2", 20_000).await, "409 state-full");

    let shown = stage.site.run(&["agent", "show", "notes", "--dir", "DIR"]).json();
    assert!((20_000..21_000).contains(&shown["state_bytes"].as_u64().unwrap()), "{shown}");

    stage.site.write("agtp-server.toml", "[limits]\nstate_bytes_per_agent = 12000");
    let stage = stage.restart();
    let fetched = stage.call("reader", "FETCH", &format!("{NOTE}2"), Value::Null).await.ok();
    assert_eq!(fetched["value"].as_str().unwrap().len(), 10_000);
    assert_eq!(
        [set(&stage, "2", 9000).await, set(&stage, "3", 1).await],
        ["200", "409 state-full"]
    );
    stage.call("writer", "REMOVE", &format!("{NOTE}1"), Value::Null).await.ok();
    assert_eq!(set(&stage, "3", 1000).await, "200");
}

#[tokio::test]
async fn a_reminder_that_finds_no_room_fires_once_there_is_some() {
    let site = probe_site("[limits]\nstate_bytes_per_agent = 1000");
    site.agent("probe", &["--kind", "probe"]);
    site.write(
        "endpoints/bell.json",
        endpoint("SET", "/bells", "spend", json!({"agent": "probe"})),
    );
    let stage = Stage::on(site);
    let input = json!({"value": "x".repeat(2000)});
    remind(&stage, "probe", json!({"method": "SET", "path": "/bells", "input": input})).await;
    until(async || stage.site.log().contains("state-full")).await;
    assert_eq!(reminders_of(&stage, "probe").await.len(), 1);

    stage.site.write("agtp-server.toml", "");
    let stage = stage.restart();
    until(async || reminders_of(&stage, "probe").await.is_empty()).await;
    let shown = stage.site.run(&["agent", "show", "probe", "--dir", "DIR"]).json();
    assert!(shown["state_bytes"].as_u64().unwrap() > 2000, "{shown}");
}

#[tokio::test]
async fn state_in_a_session_counts_until_the_session_ends() {
    let stage = Stage::with_probe("[limits]\nstate_bytes_per_agent = 260");
    let visit = async |session| {
        let visits = ("INSERT", "/agents/probe/visits");
        stage.call_with("writer", ("Session-ID", session), visits, Value::Null).await.gist()
    };
    assert_eq!([visit("a").await, visit("b").await], ["200", "409 state-full"]);
    stage.call("writer", "TERMINATE", "/session", json!({"session_id": "a"})).await.ok();
    until(async || visit("b").await == "200").await;
}

#[tokio::test]
async fn a_notification_to_a_group_is_stored_once_and_goes_with_its_last_holder() {
    let config =
        "[groups]\ndesk = ['reader', 'writer', 'operator']\n[limits]\nfailed_deliveries = 1";
    let stage = Stage::new(config);
    let send = async |content: &str| {
        let notice = json!({"recipient": "desk", "content": content});
        stage.call("writer", "NOTIFY", "/", notice).await.ok()["notification_id"].take()
    };
    let confirm = async |member, id: &Value, status| {
        stage.call(member, "CONFIRM", "/", json!({"target_id": id, "status": status})).await.ok();
    };
    let first = send("all-hands").await;
    for (member, status) in
        [("reader", "accepted"), ("writer", "rejected"), ("operator", "accepted")]
    {
        assert_eq!(keys_with(&stage.site, "", "all-hands"), 1);
        assert_eq!(stage.inbox(member).await[0]["content"], "all-hands");
        confirm(member, &first, status).await;
    }
    let failed = stage.call("operator", "QUERY", "/failed-deliveries", Value::Null).await.ok();
    assert_eq!(failed["failed_deliveries"][0]["notification"]["content"], "all-hands");
    confirm("reader", &send("another").await, "rejected").await;
    assert_eq!(keys_with(&stage.site, "", "all-hands"), 0);
}

#[tokio::test]
async fn the_search_index_drops_a_word_with_the_last_agent_that_has_it() {
    let stage = Stage::new("");
    for name in ["first", "second"] {
        stage.site.agent(name, &["--description", "Feeds the zebra."]);
    }
    for (name, words_left) in [("first", 1), ("second", 0)] {
        let path = format!("/agents/{name}");
        stage.call("registrar", "REVOKE", &path, json!({"reason": "done"})).await.ok();
        assert_eq!(keys_with(&stage.site, "term/", "zebra"), words_left);
    }
}
