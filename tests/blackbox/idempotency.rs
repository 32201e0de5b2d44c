//! An action with a key happens once.

use serde_json::{Value, json};

use crate::harness::*;

const KEY: (&str, &str) = ("Idempotency-Key", "k");
const COUNT: (&str, &str) = ("INSERT", TALLIES);

#[tokio::test]
async fn a_repeat_gets_the_first_reply_under_a_record_that_names_it() {
    let stage = Stage::with_probe("");
    let first = stage.call_with("writer", KEY, COUNT, json!({})).await;
    let stage = stage.restart();
    let again = stage.call("writer+cert", COUNT.0, COUNT.1, json!({"idempotency_key": "k"})).await;
    assert_eq!((again.ok(), again.record().repeat_of), (json!(1), Some(first.record().audit_id())));
    assert_eq!((again.record().agent_id, again.header("Action-ID")), (stage.id("probe"), "(none)"));
    assert_eq!(stage.call_with("reader", KEY, COUNT, json!({})).await.ok(), 2);
    assert_eq!(
        stage.call_with("writer", KEY, COUNT, json!({"then": "refuse"})).await.gist(),
        "409 idempotency-conflict"
    );
    assert_eq!(
        stage.call_with("writer", KEY, ("SET", NOTE), json!({"value": 1})).await.gist(),
        "409 idempotency-conflict"
    );
    let elsewhere =
        call(COUNT.0, COUNT.1, json!({})).header(KEY.0, KEY.1).header("Session-ID", "s");
    assert_eq!(stage.send("writer", &elsewhere).await.gist(), "409 idempotency-conflict");
    stage
        .call("writer", COUNT.0, COUNT.1, json!({"idempotency_key": 7}))
        .await
        .assert_names("idempotency_key");
    assert_eq!(stage.tally().await, 2);

    let set = call("SET", NOTE, json!({"value": 1})).header("Idempotency-Key", "scoped");
    stage.send("writer", &set).await.ok();
    assert_eq!(
        stage.send("writer", &set.scope("".parse().unwrap())).await.gist(),
        "262 scope-required"
    );
}

#[tokio::test]
async fn only_successes_and_declared_errors_are_kept_and_only_for_a_time() {
    let stage = Stage::with_probe("[limits]\nidempotency_seconds = 2");
    for (then, is_kept) in [("refuse", true), ("fail", false)] {
        let send = async || {
            stage.call_with("writer", ("Idempotency-Key", then), COUNT, json!({"then": then})).await
        };
        let (first, second) = (send().await, send().await);
        assert_eq!((second.gist(), second.record().repeat_of.is_some()), (first.gist(), is_kept));
    }
    until(async || stage.call_with("writer", KEY, COUNT, json!({})).await.ok() == 2).await;
}

#[tokio::test]
async fn a_concurrent_repeat_waits_for_the_first() {
    let stage = Stage::with_probe("");
    let gate = stage.site.path("gate");
    let count = call(COUNT.0, COUNT.1, json!({"gate": gate})).header(KEY.0, KEY.1);
    let first = stage.hold("writer", count.clone(), &gate).await;
    let mut repeats = Vec::new();
    for _ in 0..4 {
        let (mut connection, mut bytes) = (stage.connect("writer").await, Vec::new());
        count.to_request(&stage.credentials("writer")).unwrap().encode(&mut bytes);
        connection.write(&bytes).await.unwrap();
        repeats.push(connection);
    }
    assert_eq!(stage.tally().await, 0);
    std::fs::remove_file(gate).unwrap();
    assert_eq!(first.await.unwrap().unwrap().ok(), 1);
    for mut repeat in repeats {
        assert_eq!(soon(repeat.read()).await.unwrap().ok(), 1);
    }
}

#[tokio::test]
async fn a_turn_that_is_killed_or_fails_does_not_make_its_call_twice() {
    let site = probe_site("");
    ["probe", "desk"].iter().for_each(|name| drop(site.agent(name, &["--kind", "probe"])));
    let (gate, fault, stage) = (site.path("gate"), site.path("fault"), Stage::on(site));
    let errand = json!({"method": COUNT.0, "path": COUNT.1, "gate": gate, "fail_while": fault});
    let errand = call("SUBMIT", "/agents/desk/errands", errand).header(KEY.0, KEY.1);
    stage.hold("writer", errand.clone(), &gate).await.abort();
    assert_eq!(stage.tally().await, 1);

    let stage = stage.restart();
    std::fs::rename(&gate, &fault).unwrap();
    assert_eq!(stage.send("writer", &errand).await.body()["side_effects"], "committed");
    std::fs::remove_file(fault).unwrap();
    let last = stage.hold("writer", errand, &gate).await;
    std::fs::remove_file(gate).unwrap();
    assert_eq!((last.await.unwrap().unwrap().ok(), stage.tally().await), (json!(1), json!(1)));
}

#[tokio::test]
async fn the_hosts_own_actions_take_keys_too() {
    let stage = Stage::new("");
    let notice = json!({"recipient": "reader", "content": "once"});
    let first = stage.call_with("writer", KEY, ("NOTIFY", "/"), notice.clone()).await.ok();
    let stage = stage.restart();
    assert_eq!(stage.call_with("writer", KEY, ("NOTIFY", "/"), notice).await.ok(), first);
    assert_eq!(each(&Value::from(stage.inbox("reader").await), "content"), json!(["once"]));
}

#[tokio::test]
async fn a_retry_that_fails_tells_of_the_call_that_an_earlier_try_made() {
    let mut stage = crate::recipes::stage_with("", json!([]));
    let [early, late, gate] = ["early", "late", "gate"].map(|file| stage.site.path(file));
    for (key, told) in [("failed", "committed"), ("killed", "unknown")] {
        let mut errand = json!({"method": "INSERT", "path": "/agents/other/tallies", "fail_early_while": early, "fail_while": late});
        errand["gate"] = json!((key == "killed").then_some(&gate));
        let request = call("SUBMIT", "/agents/probe/errands", errand).header(KEY.0, key);
        if key == "killed" {
            stage.hold("writer", request.clone(), &gate).await;
            // Its reply waits until the call is on disk.
            stage.tally().await;
            stage = stage.restart();
        } else {
            std::fs::write(&late, "").unwrap();
            assert_eq!(stage.send("writer", &request).await.body()["side_effects"], "committed");
            std::fs::remove_file(&late).unwrap();
        }
        std::fs::write(&early, "").unwrap();
        for _ in 0..2 {
            let retry = stage.send("writer", &request).await;
            assert_eq!((retry.raw().status, &retry.body()["side_effects"]), (500, &json!(told)));
        }
        std::fs::remove_file(&early).unwrap();
    }
    assert_eq!(stage.call("writer", "QUERY", "/agents/other/tallies", Value::Null).await.ok(), 2);
}

#[tokio::test]
async fn a_callers_kept_replies_are_capped_and_no_used_key_runs_twice() {
    let limits = "[limits]\nkept_reply_bytes_per_caller = 25000\nidempotency_keys_per_caller = 4";
    let site = probe_site(limits);
    mirror(&site, "SUBMIT", "/copies", json!({}));
    let stage = Stage::on(site);
    let send = async |caller, key: usize| {
        let body = json!({"value": key.to_string().repeat(10_000)});
        stage.call_with(caller, (KEY.0, &key.to_string()), ("SUBMIT", "/copies"), body).await
    };
    let mut firsts = Vec::new();
    for key in 0..4 {
        firsts.push(send("writer", key).await);
    }
    for (key, first) in firsts.iter().enumerate() {
        let (again, record) = (send("writer", key).await, first.record().audit_id());
        if key < 2 {
            let told = again.body();
            assert_eq!(again.gist(), "409 reply-not-kept");
            assert_eq!(
                [&told["audit_id"], &told["side_effects"]],
                [&json!(record), &json!("committed")]
            );
        } else {
            assert_eq!((again.ok(), again.record().repeat_of), (first.ok(), Some(record)));
        }
    }
    assert_eq!(send("writer", 4).await.gist(), "429 too-many-keys");
    send("reader", 4).await.ok();
}

#[tokio::test]
async fn an_expired_key_gives_its_room_back() {
    let limits = "[limits]\nidempotency_seconds = 1\nidempotency_keys_per_caller = 1";
    let stage = Stage::with_probe(limits);
    for key in ["a", "b", "c"] {
        let send = async || stage.call_with("writer", (KEY.0, key), COUNT, json!({})).await;
        until(async || send().await.gist() == "200").await;
    }
    assert_eq!(stage.tally().await, 3);
}
