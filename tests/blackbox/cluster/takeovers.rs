//! Who leads, and what callers see when that changes.

use std::cell::Cell;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Nodes, copy_of, postgres, set_database, signal};
use crate::harness::*;

fn counting_site(config: &str) -> Site {
    let site = probe_site(config);
    site.agent("probe", &["--kind", "probe"]);
    site
}

#[tokio::test]
async fn any_node_takes_calls_and_a_handover_under_load_fails_none() {
    let Some(nodes) = Nodes::new(counting_site("[admin]\nlisten = '127.0.0.1:0'"), 3) else {
        return;
    };
    for node in &nodes.all {
        let reply = node.call("writer+cert", "INSERT", TALLIES, Value::Null).await;
        assert_eq!(reply.gist(), "200");
    }
    let roles = || each(&nodes.status()["nodes"], "role").to_string();
    until(async || roles().matches("follower").count() == 2 && roles().contains("leader")).await;
    let leader = nodes.leader().await;
    for (place, node) in nodes.all.iter().enumerate().filter(|_| has("curl", "--version")) {
        let admin = node.host.others[0].trim_end_matches('/');
        assert_eq!(get(&format!("{admin}/readyz")).0, 200);
        let line = format!("cluster_leader {}", u8::from(place == leader));
        let metrics = get(&format!("{admin}/metrics")).1;
        let alerts = include_str!("../../../examples/cluster/alerts.yml").split([' ', '(', ')']);
        let mut series = alerts.filter(|word| word.starts_with("agtp_"));
        assert!(metrics.contains(&line) && series.all(|name| metrics.contains(name)), "{metrics}");
    }

    let (sent, is_over) = (Cell::new(3), Cell::new(false));
    let load = join_all(nodes.all.iter().map(async |node| {
        let client = node.client("writer");
        while !is_over.get() {
            client.send(&call("INSERT", TALLIES, Value::Null)).await.unwrap().ok();
            sent.set(sent.get() + 1);
        }
    }));
    let handovers = async {
        for _ in 0..3 {
            let (leader, so_far) = (nodes.leader().await, sent.get());
            until(async || sent.get() > so_far + 30).await;
            let mut command = nodes.all[0].site.command(&["cluster", "handover", "DIR", "--json"]);
            let status = tokio::task::spawn_blocking(move || Ran::of(&mut command).json()).await;
            assert_ne!(status.unwrap()["leader"], *nodes.all[leader].host.address);
        }
        is_over.set(true);
    };
    tokio::join!(load, handovers);
    assert_eq!(nodes.all[0].tally().await, sent.get());
    assert_eq!(nodes.all[1].verify(&["--whole"])["verdict"], "intact");
}

#[tokio::test]
async fn a_rolling_restart_fails_no_request_and_no_signature_works_twice() {
    let Some(mut nodes) = Nodes::new(counting_site(""), 3) else { return };
    let clients = Vec::from_iter(nodes.all.iter().map(|node| node.client("writer")));
    let (sent, is_over) = (Cell::new(0), Cell::new(false));
    // As a balancer does, each goes on to the next node if one takes no connection.
    let load = join_all((0..3).map(async |mut place| {
        while !is_over.get() {
            match clients[place % 3].send(&call("INSERT", TALLIES, Value::Null)).await {
                Err(agtp_client::Error::Unreachable(..)) => place += 1,
                reply => {
                    reply.unwrap().ok();
                    sent.set(sent.get() + 1);
                }
            }
        }
    }));
    let restarts = async {
        for place in [nodes.follower().await, nodes.leader().await] {
            let so_far = sent.get();
            until(async || sent.get() > so_far + 30).await;
            let credentials = nodes.all[0].credentials("writer");
            let once =
                call("QUERY", ECHOES, json!({"text": "a"})).to_request(&credentials).unwrap();
            let mut connection = nodes.all[place].connect("anonymous").await;
            assert_eq!(connection.exchange(&once).await.unwrap().gist(), "200");
            nodes.all[place].terminate();
            until(async || nodes.all[place].host.process.try_wait().unwrap().is_some()).await;
            let mut connection = nodes.all[(place + 1) % 3].connect("anonymous").await;
            assert_eq!(connection.exchange(&once).await.unwrap().status, 401);
            nodes.restart(place, async |_| {}).await;
        }
        is_over.set(true);
    };
    tokio::join!(load, restarts);
    assert_eq!(nodes.all[0].tally().await, sent.get());
}

#[tokio::test]
async fn a_leader_that_was_frozen_answers_nothing_from_what_it_remembers() {
    let Some(database) = postgres() else { return };
    let site = counting_site("");
    set_database(&site, &database.url(), 5);
    let nodes = Nodes::on(database, site, 2);
    nodes.all[0].call("writer", "SET", NOTE, json!({"value": "old"})).await.ok();
    let [old, new] = [nodes.leader().await, nodes.follower().await].map(|place| &nodes.all[place]);
    let mut connections = [old.connect("writer+cert").await, old.connect("writer+cert").await];
    let request = |method, path| {
        call(method, path, Value::Null).to_request(&old.credentials("writer+cert")).unwrap()
    };
    let requests = [request("FETCH", NOTE), request("INSERT", TALLIES)];
    let term = nodes.term();
    signal(old, Signal::STOP);
    until(async || nodes.term() > term).await;
    new.call("writer", "SET", NOTE, json!({"value": "new"})).await.ok();
    let asked = join_all(connections.iter_mut().zip(&requests).map(|(it, ask)| it.exchange(ask)));
    let (answers, ()) = tokio::join!(soon(asked), async { signal(old, Signal::CONT) });
    assert!(answers.iter().all(Result::is_err), "{answers:?}");

    assert_eq!(old.call("writer", "FETCH", NOTE, Value::Null).await.ok()["value"], "new");
    assert_eq!(old.tally().await, 0);
}

#[tokio::test]
async fn nodes_wait_for_their_database_and_refuse_one_that_has_lost_commits() {
    let Some(database) = postgres() else { return };
    let site = counting_site("[admin]\nlisten = '127.0.0.1:0'");
    set_database(&site, &database.url(), 5);
    let mut nodes = Nodes::on(database, site, 1);
    nodes.all[0].call("writer", "INSERT", TALLIES, Value::Null).await.ok();
    if !has("curl", "--version") {
        return;
    }
    let ready = format!("{}/readyz", nodes.all[0].host.others[0].trim_end_matches('/'));
    nodes.database.crash();
    until(async || nodes.all[0].site.log().contains("waits for the database")).await;
    assert_eq!(get(&ready).0, 503);
    nodes.database.start(&[]);
    assert_eq!(nodes.all[0].tally().await, 1);
    assert_eq!(get(&ready).0, 200);

    // As after a failover to a replica that was behind.
    let Stage { host, site } = nodes.all.remove(0);
    drop(host);
    nodes.database.ask("SET search_path = agtp_host; DELETE FROM journal WHERE serial > 0; DELETE FROM terms WHERE term > 1; UPDATE cluster SET next_serial = 1");
    assert!(super::refusal(&site).contains("commits that the database lacks"));
}

#[tokio::test]
async fn silent_connections_keep_no_caller_out() {
    let Some(nodes) = Nodes::new(counting_site("[limits]\nconnections = 20"), 1) else { return };
    let node = &nodes.all[0];
    assert_eq!(node.tally().await, 0);
    let silent = |_| std::net::TcpStream::connect(&node.host.address).unwrap();
    let _held = Vec::from_iter((0..40).map(silent));
    assert_eq!(node.tally().await, 0);
}

#[tokio::test]
async fn a_handover_waits_for_nodes_that_have_just_started_and_refuses_a_lone_leader() {
    let Some(mut nodes) = Nodes::new(counting_site(""), 1) else { return };
    let handover = |nodes: &Nodes| nodes.all[0].site.run(&["cluster", "handover", "DIR"]);
    let said = handover(&nodes).stderr;
    assert!(said.contains("needs a leader and a follower"), "{said}");

    nodes.all.push(Stage::on(copy_of(&nodes.all[0].site)));
    // The database is like this until each node's next report.
    let unreported = "DELETE FROM agtp_host.nodes; UPDATE agtp_host.cluster SET is_serving = false";
    nodes.database.ask(unreported);
    assert_eq!(handover(&nodes).json()["leader"], *nodes.all[1].host.address);
}

#[cfg(feature = "http")]
#[tokio::test]
async fn a_revoked_token_stays_so_and_a_handover_to_a_broken_node_is_no_success() {
    let Some(nodes) = Nodes::new(counting_site("[http]\nlisten = '127.0.0.1:0'"), 2) else {
        return;
    };
    let [leader, follower] =
        [nodes.leader().await, nodes.follower().await].map(|at| &nodes.all[at]);
    let old = leader.gateway_token(&[]);
    let new = follower.gateway_token(&["--revoke"]);
    let works = |token: &str| {
        let now = agtp_model::Timestamp::now();
        leader.deployment().check_token(agtp_server::TokenKind::Gateway, token, now).is_some()
    };
    until(async || works(&new)).await;
    assert!(!works(&old));

    follower.site.write("endpoints/broken.json", "{");
    let said = leader.site.run(&["cluster", "handover", "DIR"]).stderr;
    assert!(said.contains("could not serve"), "{said}");
    assert_eq!(follower.tally().await, 0);
}
