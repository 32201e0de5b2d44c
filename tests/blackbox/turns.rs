//! How an agent's handlers take turns, fail, sleep and drain.

use std::path::PathBuf;

use agtp_client::Reply;
use serde_json::{Value, json};
use tokio::task::{JoinHandle, JoinSet};

use crate::harness::*;

const TALLIES: &str = "/agents/probe/tallies";

/// A handler that has begun, and waits to be let go.
struct Held {
    gate: PathBuf,
    reply: JoinHandle<Reply>,
}

impl Held {
    async fn start(stage: &Stage, method: &str) -> Self {
        let gate = stage.site.path(&format!("gate-{method}"));
        let (client, call) = (stage.client("writer"), call(method, TALLIES, json!({"gate": gate})));
        let reply = tokio::spawn(async move { client.send(&call).await.unwrap() });
        until(async || gate.exists()).await;
        Self { gate, reply }
    }

    async fn release(self) -> Reply {
        std::fs::remove_file(self.gate).unwrap();
        soon(self.reply).await.unwrap()
    }
}

async fn count(stage: &Stage) -> Value {
    stage.call("reader", "QUERY", TALLIES, Value::Null).await.ok()
}

#[tokio::test]
async fn a_failed_turn_is_audited_and_leaves_nothing_behind() {
    let stage = Stage::with_probe("");
    stage.call("writer", "INSERT", TALLIES, Value::Null).await.ok();
    for (path, orders, expected) in [
        (TALLIES, json!({"then": "refuse"}), "422 not_today"),
        (TALLIES, json!({"then": "fail"}), "500 internal-error"),
        (TALLIES, json!({"then": "panic"}), "500 internal-error"),
        ("/agents/probe/hasty", json!({"gate": stage.site.path("never")}), "408 deadline-exceeded"),
    ] {
        let reply = stage.call("writer", "INSERT", path, orders).await;
        assert_eq!(reply.gist(), expected);
        assert!(!reply.body().to_string().contains("inner detail"));
        assert!(stage.chain(stage.id("probe")).await.contains(&reply.record().audit_id()));
        assert_eq!(count(&stage).await, 1);
    }
    until(async || stage.site.log().contains("inner detail")).await;
}

#[tokio::test]
async fn writers_take_turns_while_their_agent_sleeps_and_wakes() {
    // With room for one, every request to another agent puts the probe to sleep if it is free.
    let stage = Stage::with_probe("[limits]\nawake_agents = 1");
    let callers = (0..4).map(|_| {
        let client = stage.client("writer+cert");
        async move {
            let mut counts = Vec::new();
            for _ in 0..100 {
                counts.push(
                    client
                        .send(&call("INSERT", TALLIES, Value::Null))
                        .await
                        .unwrap()
                        .ok()
                        .as_u64()
                        .unwrap(),
                );
                client.send(&call("QUERY", ECHOES, json!({"text": ""}))).await.unwrap().ok();
                client.send(&call("DESCRIBE", "/", Value::Null)).await.unwrap().ok();
            }
            counts
        }
    });
    let mut counts = callers.collect::<JoinSet<_>>().join_all().await.concat();
    counts.sort_unstable();
    assert_eq!(counts, (1..=400).collect::<Vec<_>>());
    assert_eq!(stage.chain(stage.id("probe")).await.len(), 400);
}

#[tokio::test]
async fn readers_see_committed_state_and_a_full_queue_is_a_quick_503() {
    let stage = Stage::with_probe("[limits]\nwaiting_requests_per_agent = 2");
    let writing = Held::start(&stage, "INSERT").await;
    assert_eq!(count(&stage).await, 0);
    let reading = Held::start(&stage, "QUERY").await;
    let third =
        call("QUERY", TALLIES, Value::Null).to_request(&stage.credentials("reader")).unwrap();
    let refused = stage.connect("anonymous").await.exchange(&third).await.unwrap();
    assert_eq!(
        (refused.gist().as_str(), refused.header("Retry-After")),
        ("503 agent-overloaded", "1")
    );
    stage.call("reader", "QUERY", ECHOES, json!({"text": ""})).await.ok();
    assert_eq!([writing.release().await.ok(), reading.release().await.ok()], [1, 0]);
}

#[tokio::test]
async fn a_running_turn_does_not_commit_once_its_agent_or_caller_is_suspended() {
    let stage = Stage::with_probe("");
    for (agent, expected) in
        [("/agents/probe", "503 agent-suspended"), ("/agents/writer", "401 agent-suspended")]
    {
        let held = Held::start(&stage, "INSERT").await;
        stage.call("registrar", "DEACTIVATE", agent, Value::Null).await.ok();
        assert_eq!(held.release().await.gist(), expected);
        stage.call("registrar", "REINSTATE", agent, Value::Null).await.ok();
        assert_eq!(count(&stage).await, 0);
    }
}

#[tokio::test]
async fn a_caller_who_hangs_up_still_leaves_a_finished_turn() {
    let stage = Stage::with_probe("");
    let Held { gate, reply } = Held::start(&stage, "INSERT").await;
    reply.abort();
    assert!(reply.await.unwrap_err().is_cancelled());
    std::fs::remove_file(gate).unwrap();
    until(async || count(&stage).await == 1).await;
}

#[tokio::test]
async fn sigterm_finishes_what_has_begun_and_exits_with_zero() {
    let mut stage = Stage::with_probe("");
    let mut idle = stage.connect("anonymous").await;
    let held = Held::start(&stage, "INSERT").await;
    stage.terminate();
    assert!(soon(idle.read()).await.is_err());
    until(async || std::net::TcpStream::connect(&stage.host.address).is_err()).await;
    let reply = held.release().await;
    assert_eq!((reply.ok(), reply.header("Connection")), (json!(1), "close"));
    until(async || stage.host.process.try_wait().unwrap().is_some()).await;
    assert_eq!(stage.host.process.wait().unwrap().code(), Some(0));
    assert_eq!(count(&stage.restart()).await, 1);
}
