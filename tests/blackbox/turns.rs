//! How an agent's handlers take turns, fail, sleep and drain.

use std::{path::PathBuf, sync::Arc};

use agtp_client::Reply;
use serde_json::{Value, json};
use tokio::task::{JoinHandle, JoinSet};

use crate::harness::*;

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
async fn ten_thousand_increments_with_sleeps_and_panics_give_the_acknowledged_count() {
    // With room for one, a request to another agent puts the probe to sleep if it is free.
    let stage = Stage::with_probe("[limits]\nawake_agents = 1\ncrashes_before_parking = 1000");
    let (client, mut counts) = (Arc::new(stage.client("writer+cert")), Vec::new());
    for _ in 0..10 {
        let callers = (0..25).map(|caller| {
            let client = Arc::clone(&client);
            async move {
                let mut counts = Vec::new();
                for number in 0..40 {
                    let panics = number == caller;
                    let orders = if panics { json!({"then": "panic"}) } else { Value::Null };
                    let reply = client.send(&call("INSERT", TALLIES, orders)).await.unwrap();
                    assert_eq!(reply.gist(), if panics { "500 internal-error" } else { "200" });
                    counts.extend(reply.body().as_u64());
                    if number % 8 == 0 {
                        client
                            .send(&call("QUERY", ECHOES, json!({"text": ""})))
                            .await
                            .unwrap()
                            .ok();
                    }
                }
                counts
            }
        });
        counts.extend(callers.collect::<JoinSet<_>>().join_all().await.concat());
        until(async || {
            client.send(&call("QUERY", ECHOES, json!({"text": ""}))).await.unwrap().ok();
            stage
                .site
                .run(&["agent", "list", "--dir", "DIR", "--sleeping"])
                .stdout
                .contains("probe")
        })
        .await;
    }
    counts.sort_unstable();
    assert_eq!(counts, (1..=9750).collect::<Vec<_>>());
    assert_eq!(stage.chain(stage.id("probe")).await.len(), 10_000);
    assert_eq!(count(&stage.restart()).await, 9750);
}

#[tokio::test]
async fn a_stalled_agent_under_a_flood_leaves_its_neighbour_and_its_registrar_served() {
    let stage = Stage::with_probe("[limits]\nwaiting_requests_per_agent = 8");
    let held = Held::start(&stage, "INSERT").await;
    let request =
        call("INSERT", TALLIES, Value::Null).to_request(&stage.credentials("writer+cert")).unwrap();
    let mut flood = JoinSet::new();
    for _ in 0..100 {
        let (mut connection, request) = (stage.connect("writer+cert").await, request.clone());
        flood.spawn(async move { connection.exchange(&request).await.unwrap() });
    }
    for _ in 0..93 {
        let refused = soon(flood.join_next()).await.unwrap().unwrap();
        assert_eq!(
            (refused.gist().as_str(), &refused.body()["retryable"]),
            ("503 agent-overloaded", &json!(true))
        );
    }
    stage.call("reader", "QUERY", ECHOES, json!({"text": ""})).await.ok();
    stage.call("registrar", "DEPRECATE", "/agents/probe", Value::Null).await.ok();
    held.release().await.ok();
    assert!(flood.join_all().await.iter().all(|waited| waited.status == 200));
    assert_eq!(count(&stage).await, 8);
}

#[tokio::test]
async fn an_agent_that_keeps_crashing_is_parked_until_an_operator_restarts_it() {
    let mut stage = Stage::with_probe("");
    for restarts_at_rest in [false, true] {
        for _ in 0..5 {
            assert_eq!(
                stage.call("writer", "INSERT", TALLIES, json!({"then": "panic"})).await.gist(),
                "500 internal-error"
            );
        }
        stage = stage.restart();
        assert_eq!(
            stage.call("writer", "INSERT", TALLIES, Value::Null).await.gist(),
            "503 agent-parked"
        );
        stage.call("reader", "QUERY", ECHOES, json!({"text": ""})).await.ok();
        assert_eq!(
            stage.call("writer", "RESTART", "/agents/probe", Value::Null).await.gist(),
            "403 operator-only"
        );
        assert_eq!(
            stage.site.run(&["agent", "show", "probe", "--dir", "DIR"]).json()["parked"],
            true
        );

        let Stage { host, site } = stage;
        let host = Some(host).filter(|_| !restarts_at_rest);
        assert_eq!(
            site.run(&["agent", "restart", "probe", "--dir", "DIR"]).json()["was_parked"],
            true
        );
        stage = Stage { host: host.unwrap_or_else(|| site.serve()), site };
        stage.call("writer", "INSERT", TALLIES, Value::Null).await.ok();
    }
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
    let chain =
        stage.call("operator", "INSPECT", "/agents/probe?target=chain", Value::Null).await.ok();
    let records = chain["records"].as_array().unwrap().iter().map(|record| &record["payload"]);
    assert!(
        records
            .filter(|record| record["method"] == "INSERT")
            .map(|record| &record["status"])
            .eq([200].iter())
    );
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
