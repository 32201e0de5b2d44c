//! What a request was admitted on can lapse while it waits or runs.

use std::cell::{Cell, RefCell};

use agtp_storage::{Batch, Options, Store};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    harness::*,
    recipes::{count, has_note, set, stage_with},
};

const SESSION: (&str, &str) = ("Session-ID", "s");

async fn position(stage: &Stage, audit_id: Value) -> u64 {
    let query = json!({"target": "audit", "audit_id": audit_id});
    stage.call("operator", "INSPECT", "/", query).await.ok()["position"].as_u64().unwrap()
}

#[tokio::test]
async fn a_request_that_is_queued_does_not_pass_a_pause() {
    if !has("curl", "--version") {
        return;
    }
    let stage = Stage::with_probe("[admin]\nlisten = '127.0.0.1:0'");
    let gate = stage.site.path("gate");
    let first = stage.hold("reader", call("INSERT", TALLIES, json!({"gate": gate})), &gate).await;
    let queued = stage.call_with("writer", ("Task-ID", "t"), ("INSERT", TALLIES), Value::Null);
    let pause = async {
        let metrics = format!("{}/metrics", stage.host.others[0]);
        until(async || get(&metrics).1.contains("agtp_waiting_requests_max 2")).await;
        let ask = json!({"task_id": "t", "reason": "scope_limit", "context": {}});
        assert_eq!(stage.call("writer", "ESCALATE", "/", ask).await.gist(), "202");
        std::fs::remove_file(&gate).unwrap();
    };
    let (queued, ()) = tokio::join!(queued, pause);
    assert_eq!(queued.gist(), "409 task-paused");
    assert_eq!(first.await.unwrap().unwrap().ok(), 1);
    assert_eq!(stage.tally().await, 1);
}

#[tokio::test]
async fn the_host_gives_no_answer_of_its_own_after_a_suspension() {
    for (suspended, refusal) in [("writer", "401 agent-suspended"), ("echo", "503 agent-suspended")]
    {
        let stage = Stage::new("");
        let writer = stage.client("writer+cert");
        let source = "Some words that take a while to read. ".repeat(5000);
        let summarize = call("SUMMARIZE", "/agents/echo", json!({"source": source}));
        let (answered, event) = (RefCell::new(Vec::new()), Cell::new(Value::Null));
        let callers = join_all((0..4).map(async |_| {
            loop {
                let reply = writer.send(&summarize).await.unwrap();
                if reply.gist() != "200" {
                    return assert_eq!(reply.gist(), refusal);
                }
                answered.borrow_mut().push(json!(reply.record().audit_id()));
            }
        }));
        let suspend = async {
            until(async || answered.borrow().len() > 4).await;
            let path = format!("/agents/{suspended}");
            let reply = stage.call("registrar", "DEACTIVATE", &path, Value::Null).await;
            event.set(reply.ok()["audit_id"].take());
        };
        tokio::join!(callers, suspend);
        let suspended_at = position(&stage, event.take()).await;
        for answer in answered.take() {
            assert!(position(&stage, answer).await < suspended_at);
        }
    }
}

#[tokio::test]
async fn a_turn_makes_no_call_once_its_session_or_its_caller_has_gone() {
    let stage = stage_with("", json!([]));
    let gate = stage.site.path("gate");
    let errand =
        json!({"method": "INSERT", "path": "/agents/other/tallies", "first": {"gate": gate}});
    let endings = [
        (("writer", "TERMINATE", "/session", json!({"session_id": "s"})), "410 session-terminated"),
        (("registrar", "DEACTIVATE", "/agents/writer", Value::Null), "401 agent-suspended"),
    ];
    for (session, ((caller, method, path, body), refusal)) in ["s", "t"].into_iter().zip(endings) {
        let request = call("SUBMIT", "/agents/probe/errands", errand.clone());
        let held = stage.hold("writer", request.header("Session-ID", session), &gate).await;
        stage.call(caller, method, path, body).await.ok();
        std::fs::remove_file(&gate).unwrap();
        let reply = held.await.unwrap().unwrap();
        assert_eq!((&*reply.gist(), &reply.body()["side_effects"]), (refusal, &json!("none")));
        assert_eq!(
            stage.call("reader", "QUERY", "/agents/other/tallies", Value::Null).await.ok(),
            0
        );
    }
}

#[tokio::test]
async fn a_run_begins_no_step_once_its_session_has_ended_and_is_undone() {
    let steps =
        json!([set("a", json!(1)), count(json!({"gate": "$input.value"})), set("b", json!(2))]);
    let stage = stage_with("", json!([{"name": "three", "steps": steps}]));
    let gate = stage.site.path("gate");
    let request = call("SUBMIT", "/three", json!({"value": gate})).header(SESSION.0, SESSION.1);
    let held = stage.hold("writer", request, &gate).await;
    stage.call_with("writer", SESSION, ("TERMINATE", "/session"), Value::Null).await.ok();
    std::fs::remove_file(&gate).unwrap();
    let failure = held.await.unwrap().unwrap().body();
    assert_eq!(failure["cause"]["reason"], "session-terminated");
    assert!(!has_note(&stage, "a").await && !has_note(&stage, "b").await);
}

#[tokio::test]
async fn an_unreadable_timer_holds_up_no_other() {
    let site = Stage::new("").site;
    let store = Store::open(&site.path("data"), Options::default()).unwrap();
    let mut batch = Batch::default();
    batch.put(b"timer/\0", "too short to have a time");
    batch.put(b"timer/\0\0\0\0\0\0\0\x01session/broken", "");
    batch.put(b"session/broken", "no row");
    store.commit(batch).unwrap().wait().unwrap();
    drop(store);

    let stage = Stage::on(site);
    let notice = json!({"content": "soon gone", "expiry": "PT1S"});
    stage.call("writer", "NOTIFY", "/agents/reader", notice).await.ok();
    until(async || {
        let failed = stage.call("operator", "QUERY", "/failed-deliveries", Value::Null).await.ok();
        failed["failed_deliveries"][0]["cause"] == "expired"
    })
    .await;
    assert!(stage.site.log().contains("a timer failed"));
}
