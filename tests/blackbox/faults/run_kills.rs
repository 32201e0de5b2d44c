//! `kill -9` for the host and its workers, under durable conversations in Rust and in Python.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::{Value, json};

use super::{
    conversation::{Caller, Tally},
    dice, report, short_or_long,
};
use crate::harness::*;

const CLERK: &str = include_str!("../handlers/clerk.py");
pub(super) const AGENTS: [(&str, &str); 4] =
    [("rust-a", "clerk"), ("rust-b", "clerk"), ("python-a", "scribe"), ("python-b", "scribe")];
/// Three for each agent, so that runs also queue.
pub(super) const CALLERS: usize = 12;
const ROUNDS_PER_UPGRADE: u32 = 10;

#[tokio::test]
async fn no_stored_step_runs_twice_no_call_takes_effect_twice_and_every_run_ends() {
    if !has("python3", "-V") {
        return;
    }
    let rounds = short_or_long(ROUNDS_PER_UPGRADE, 250);
    let mut dice = dice();
    let model = StandIn::start(Duration::from_millis(5));
    let new_caller = |number| {
        Caller::new(number, AGENTS[number % AGENTS.len()].0, SmallRng::from_rng(&mut dice))
    };
    let mut callers = Vec::from_iter((0..CALLERS).map(new_caller));
    let mut stage = serve(site(), false);
    let mut worker_kills = 0;
    for round in 1..=rounds {
        let client = stage.client("operator+cert");
        let converse = join_all(callers.iter_mut().map(async |caller| {
            while caller.finish(&client, &model).await.is_some() {
                assert!(caller.open.is_none(), "a run is blocked by code that has not changed");
                caller.begin();
            }
        }));
        let kill = async {
            loop {
                let count = model.count() + dice.random_range(1..60);
                until(async || model.count() >= count).await;
                if dice.random_bool(0.6) {
                    let Stage { host, site } = stage;
                    drop(host);
                    return site;
                }
                stage.kill_workers();
                worker_kills += 1;
            }
        };
        let (_, mut site) = tokio::join!(converse, kill);
        if round % ROUNDS_PER_UPGRADE == 0 {
            // The open runs go on under other code, and those which that blocks under the old again.
            for is_second_edition in [true, false] {
                let stage = serve(site, is_second_edition);
                let client = stage.client("operator+cert");
                soon(join_all(callers.iter_mut().map(|caller| caller.finish(&client, &model))))
                    .await;
                if !is_second_edition {
                    check_totals(&stage, &callers).await;
                }
                site = stage.site;
            }
        }
        stage = serve(site, false);
    }

    let sum =
        |figure: fn(&Tally) -> u64| callers.iter().map(|caller| figure(&caller.tally)).sum::<u64>();
    let runs = sum(|tally| tally.runs);
    let verified = stage.verify(&["--whole"]);
    assert_eq!([&verified["verdict"], &verified["runs"]], [&json!("intact"), &json!(runs)]);
    assert!(callers.iter().all(|caller| caller.tally.runs > 0));
    let steps = sum(|tally| tally.steps);
    report(format!(
        "run kills: {rounds} of the host, {worker_kills} of its workers; {runs} runs, {steps} steps, {} attempts cut off; {} runs blocked by crashes, {} by an upgrade",
        model.count() - steps,
        sum(|tally| tally.blocked_by_crashes),
        sum(|tally| tally.blocked_by_code),
    ));
}

pub(super) fn site() -> Site {
    let site = probe_site("");
    write_scribe(|file, text| site.write(file, text));
    for (name, kind) in AGENTS.into_iter().chain([("bank", "bank")]) {
        site.agent(name, &["--kind", kind]);
    }
    site
}

/// The files of the Python kind.
pub(super) fn write_scribe(write: impl Fn(&str, String)) {
    write("handlers/clerk.py", CLERK.to_owned());
    for (method, function) in [("SUBMIT", "converse"), ("QUERY", "total")] {
        let changes = json!({"kind": "scribe", "durable": method == "SUBMIT"});
        let file = endpoint(method, "/conversations", &format!("clerk.{function}"), changes);
        write(&format!("endpoints/{function}.json"), file.to_string());
    }
}

fn serve(site: Site, is_second_edition: bool) -> Stage {
    let mut command = site.command(&["serve", "DIR", "--listen", "127.0.0.1:0"]);
    command.envs(is_second_edition.then_some(("CLERK_SECOND_EDITION", "")));
    let edition = if is_second_edition { "EDITION = True" } else { "EDITION = False" };
    site.write("handlers/clerk.py", CLERK.replace("EDITION = False", edition));
    Stage { host: site.start(command), site }
}

/// With no run open, the bank and each agent have exactly what the runs' results add up to.
pub(super) async fn check_totals(stage: &Stage, callers: &[Caller]) {
    assert!(callers.iter().all(|caller| caller.open.is_none()));
    let ask = async |path: &str| {
        stage.call("operator", "QUERY", path, Value::Null).await.ok().as_u64().unwrap()
    };
    let tallies = || callers.iter().map(|caller| &caller.tally);
    assert_eq!(
        ask("/agents/bank/postings").await,
        tallies().map(|tally| tally.in_bank).sum::<u64>()
    );
    for agent in BTreeSet::from_iter(callers.iter().map(|caller| caller.agent)) {
        let own = callers.iter().filter(|caller| caller.agent == agent);
        let expected = own.map(|caller| caller.tally.in_state).sum::<u64>();
        assert_eq!(ask(&format!("/agents/{agent}/conversations")).await, expected, "{agent}");
    }
    let letters = tallies().map(|tally| tally.letters).sum::<u64>();
    until(async || ask("/agents/bank/letters").await >= letters).await;
    assert_eq!(ask("/agents/bank/letters").await, letters);
    for status in ["queued", "running", "waiting", "waiting_for_approval", "blocked", "failed"] {
        let listed = stage
            .call("operator", "INSPECT", "/", json!({"target": "run", "status": status}))
            .await;
        assert_eq!(listed.ok()["runs"], json!([]), "{status}");
    }
}
