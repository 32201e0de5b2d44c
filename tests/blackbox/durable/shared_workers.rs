//! The workers that `async` handlers share.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_few_workers_carry_many_runs_at_once() {
    const RUNS: usize = 300;
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("a");
    let client = desk.client("writer+cert");
    let request = script_at("reading", json!([["step", "a"], ["pid"]])).detach();
    let mut ids = Vec::new();
    for _ in 0..RUNS {
        ids.push(client.send(&request).await.unwrap().run_id().unwrap());
    }
    desk.reached("a", RUNS).await;
    desk.model.release("a");
    let mut workers = HashSet::new();
    for id in ids {
        workers
            .insert(client.wait_for_run(&uri("/"), &id).await.unwrap().result[1].as_u64().unwrap());
    }
    assert!(workers.len() <= 2, "{workers:?}");
}

#[tokio::test]
async fn a_handler_that_blocks_the_loop_is_logged_and_new_turns_go_elsewhere() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("a");
    let blocking = script_at("looks", json!([["block", "a"], ["pid"]]));
    let other = async {
        until(async || desk.site.log().contains("blocks the event loop at handlers/scripts.py:"))
            .await;
        let pid = desk.send("writer", &script_at("looks", json!([["pid"]]))).await.ok()[0].take();
        desk.model.release("a");
        pid
    };
    let (blocked, other) = tokio::join!(desk.send("writer", &blocking), other);
    assert_ne!(blocked.ok()[1], other);
}

#[tokio::test]
async fn when_a_worker_dies_its_turns_get_500_and_its_runs_go_on() {
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("a");
    let requests = [script_at("looks", json!([["ask", "a"]])), script(json!([["step", "a"]]))];
    let kill = async {
        desk.reached("a", 2).await;
        desk.kill_workers();
        desk.reached("a", 3).await;
        desk.model.release("a");
    };
    let replies = join_all(requests.iter().map(|request| desk.send("writer", request)));
    let (replies, ()) = tokio::join!(replies, kill);
    assert_eq!([replies[0].gist(), replies[1].gist()], ["500 internal-error", "200"]);
}

#[tokio::test]
async fn turns_that_die_together_do_not_park_their_agent() {
    const TURNS: usize = 12;
    let Some(desk) = Desk::open("") else { return };
    desk.model.hold("a");
    let request = script_at("looks", json!([["ask", "a"]]));
    let kill = async {
        desk.reached("a", TURNS).await;
        desk.kill_workers();
    };
    let (replies, ()) =
        tokio::join!(join_all((0..TURNS).map(|_| desk.send("writer", &request))), kill);
    assert!(replies.iter().all(|reply| reply.gist() == "500 internal-error"));
    desk.model.release("a");
    assert_eq!(desk.send("writer", &request).await.gist(), "200");
}

#[tokio::test]
async fn a_run_that_hangs_outside_a_step_fails_and_takes_no_other_run_with_it() {
    let Some(desk) = Desk::open("[limits]\nhandler_seconds = 3") else { return };
    desk.model.hold("calm");
    let calm = desk.start_at("reading", json!([["step", "calm"]])).await;
    desk.reached("calm", 1).await;
    let id = desk.start(json!([["step", "a"], ["hang"]])).await;
    desk.reached("a", 1).await;
    assert_says(
        &desk.run_when(&id, "failed").await["failure"]["explanation"],
        &["put slow work in a step"],
    );
    desk.model.release("calm");
    desk.result(&calm).await;
}
