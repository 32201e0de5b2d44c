//! Crashes, deadlines, sleep and blocking work.

use std::{
    sync::{Arc, Barrier},
    time::Duration,
};

use agtp_host::{Context, Endpoint, Kind, TestHost};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Gate, Nothing, gist};
use crate::harness::{soon, until};

const CRASH: Endpoint<Nothing, u32> = Endpoint::new("ABORT", "/work", "Counts, waits and panics.");
const COUNT: Endpoint<Nothing, u32> = Endpoint::new("COUNT", "/work", "Counts.");
const HASTY: Endpoint<Nothing, u32> =
    Endpoint::new("COUNT", "/haste", "Counts within five seconds.").timeout_seconds(5);

fn fragile(gate: &Gate) -> TestHost {
    let gate = gate.clone();
    let crash = async move |count: &mut u32, _, _: &Context| {
        *count += 100;
        gate.pass().await;
        panic!("as it was made to")
    };
    let count = async |count: &mut u32, _, _: &Context| {
        *count += 1;
        Ok(*count)
    };
    TestHost::builder()
        .with(Kind::named("fragile").on(CRASH, crash).on(COUNT, count).on(HASTY, count).build())
        .start()
}

#[tokio::test]
async fn those_who_waited_behind_a_panic_are_served_from_committed_state() {
    let gate = Gate::new();
    let host = fragile(&gate);
    let caller = host.caller("operator");
    let (crashed, counts) = tokio::join!(caller.call("fragile", CRASH, Nothing {}), async {
        gate.reached(1).await;
        tokio::join!(join_all((0..5).map(|_| caller.call("fragile", COUNT, Nothing {}))), async {
            gate.open(1)
        })
        .0
    });
    let mut counts: Vec<_> = counts.into_iter().map(|count| count.unwrap().unwrap()).collect();
    counts.sort_unstable();
    assert_eq!((gist(crashed).as_str(), &counts[..]), ("500 internal-error", &[1, 2, 3, 4, 5][..]));
    assert_eq!(host.audit("fragile")[0].status, 500);
}

#[tokio::test]
async fn a_success_between_crashes_keeps_an_agent_from_being_parked() {
    let gate = Gate::new();
    gate.open(100);
    let host = fragile(&gate);
    let caller = host.caller("operator");
    for round in 1..=3 {
        for _ in 0..4 {
            assert_eq!(gist(caller.call("fragile", CRASH, Nothing {}).await), "500 internal-error");
        }
        assert_eq!(caller.call("fragile", COUNT, Nothing {}).await, Ok(Ok(round)));
    }
    let mut gists: Vec<_> = join_all((0..7).map(|_| caller.call("fragile", CRASH, Nothing {})))
        .await
        .into_iter()
        .map(gist)
        .collect();
    gists.sort_unstable();
    assert_eq!(gists, [&["500 internal-error"; 5][..], &["503 agent-parked"; 2]].concat());
}

#[tokio::test]
async fn a_turn_that_cannot_begin_in_time_is_turned_away_to_try_again() {
    let gate = Gate::new();
    let host = fragile(&gate);
    let caller = host.caller("operator");
    tokio::select! {
        _ = caller.call("fragile", CRASH, Nothing {}) => panic!("the holder has a minute"),
        () = async {
            gate.reached(1).await;
            let clock = async {
                for _ in 0..9 {
                    host.advance(Duration::from_secs(6)).await;
                    caller.send("DESCRIBE", "/", Value::Null).await.unwrap();
                }
            };
            assert_eq!(gist(soon(async { tokio::join!(caller.call("fragile", HASTY, Nothing {}), clock).0 }).await), "503 agent-overloaded");
        } => {}
    }
}

#[tokio::test]
async fn an_idle_agent_sleeps_and_wakes_where_it_was() {
    let host = fragile(&Gate::new());
    let caller = host.caller("operator");
    let is_awake = async || {
        caller.send("DISCOVER", "/agents", Value::Null).await.unwrap()[0]["awake"] == json!(true)
    };
    for count in 1..=2 {
        assert!(!is_awake().await);
        assert_eq!(caller.call("fragile", COUNT, Nothing {}).await, Ok(Ok(count)));
        assert!(is_awake().await);
        host.advance(Duration::from_secs(120)).await;
        until(async || !is_awake().await).await;
    }
}

#[tokio::test]
async fn blocking_work_holds_up_no_thread_of_the_hosts() {
    const TURNS: usize = 32;
    // It opens only when every turn is blocked at once.
    let barrier = Arc::new(Barrier::new(TURNS));
    let block = async move |(): &(), _, cx: &Context| {
        let barrier = Arc::clone(&barrier);
        Ok(cx.blocking(move || u32::from(barrier.wait().is_leader())).await)
    };
    let host =
        TestHost::builder().with(Kind::named("blocker").reading(COUNT, block).build()).start();
    let caller = host.caller("operator");
    let leaders =
        soon(join_all((0..TURNS).map(|_| caller.call("blocker", COUNT, Nothing {})))).await;
    assert_eq!(leaders.into_iter().map(|is_leader| is_leader.unwrap().unwrap()).sum::<u32>(), 1);
}
