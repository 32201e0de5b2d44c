//! What one tenant costs another, and what an idle one costs the host.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use serde_json::{Value, json};

use crate::{
    measure::*,
    support::{Site, Team, children, kibibytes},
};

const APP: &str = include_str!("../blackbox/tenants/app.py");
const IDLE_TENANTS: usize = 200;

/// A tenant with the agents `NAME-0` to `NAME-3`.
fn team(site: &Site, name: &str, flags: &[&str]) -> Team {
    let team = Team::of_new_tenant(site, name, flags);
    assert!(team.set_secret("TOKEN", "a-secret-value"));
    team.deploy(APP).json();
    for number in 0..4 {
        team.run(&["agent", "new", &format!("{name}-{number}"), "--kind", "app"]).json();
    }
    team
}

/// A round of load, whatever its statuses.
fn bench(team: &Team, request: &[&str], flags: &[&str]) -> Value {
    let ran = team.run(&[&["bench", "-s", &SECONDS.to_string()], request, flags].concat());
    serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
}

/// With default quotas.
pub(crate) fn noisy_neighbour() {
    let site = Site::new("");
    let _host = site.serve();
    let [steady, rogue] = ["steady", "rogue"].map(|name| team(&site, name, &[]));
    let measure = || {
        let round =
            bench(&steady, &["COUNT", "/agents/steady-0/visits"], &["-c", "8", "--rate", "100"]);
        assert_eq!(round["statuses"], json!({"200": round["requests"]}));
        round
    };
    measure();
    let spin = || {
        drop(bench(
            &rogue,
            &["CALCULATE", "/agents/rogue-{n}/forever"],
            &["-c", "2", "--spread", "2"],
        ))
    };
    let hog = || drop(rogue.call("RESERVE", "/agents/rogue-2/memory", json!({"kib": 2 << 20})));
    let flood = || drop(bench(&rogue, &["COUNT", "/agents/rogue-3/visits"], &["-c", "256"]));
    let deploy = || assert_eq!(rogue.deploy("def broken(:").code, Some(1));
    let beside_at = |niceness: i32, mischief: &[&(dyn Fn() + Sync)]| {
        let is_over = AtomicBool::new(false);
        thread::scope(|threads| {
            for deed in mischief {
                threads.spawn(|| {
                    // On Linux this holds for the thread, and for the commands that it starts.
                    rustix::process::nice(niceness).unwrap();
                    while !is_over.load(Relaxed) {
                        deed();
                    }
                });
            }
            let round = measure();
            is_over.store(true, Relaxed);
            round
        })
    };
    let beside = |mischief: &[&(dyn Fn() + Sync)]| beside_at(0, mischief);
    // A rollback lets the agents that have been parked run again.
    let afresh = |round: Value| {
        rogue.run(&["rollback", "--to", "1"]).json();
        round
    };
    let cases: [Case<'_>; 7] = [
        ("quiet", Box::new(measure)),
        ("beside deploys with a syntax error", Box::new(|| afresh(beside(&[&deploy])))),
        ("beside two busy loops", Box::new(|| afresh(beside(&[&spin])))),
        ("beside a memory hog", Box::new(|| afresh(beside(&[&hog])))),
        ("beside a flood on 256 connections", Box::new(|| afresh(beside(&[&flood])))),
        ("beside all four", Box::new(|| afresh(beside(&[&deploy, &spin, &hog, &flood])))),
        (
            "the same, with its own commands at the lowest priority",
            Box::new(|| afresh(beside_at(19, &[&deploy, &spin, &hog, &flood]))),
        ),
    ];
    let figures = interleave(&cases);
    println!("| 100 Python writes a second | p50 | p99 | Of the quiet p99 |\n|---|---|---|---|");
    for ((name, _), Figures { p50, p99, .. }) in cases.iter().zip(&figures) {
        println!("| {name} | {p50:.2} ms | {p99:.2} ms | {:.1}× |", p99 / figures[0].p99);
    }
    println!();
}

/// With no rate that holds either back, so that only the host's own limit does.
pub(crate) fn fair_shares() {
    let site = Site::new("");
    let _host = site.serve();
    let teams = [("small", "32"), ("large", "512")].map(|(name, connections)| {
        let team = Team::of_new_tenant(&site, name, &["--requests-per-second", "1000000"]);
        team.run(&["agent", "new", &format!("{name}-echo"), "--kind", "echo"]).json();
        (team, format!("/agents/{name}-echo/echoes"), connections)
    });
    let round = |_| {
        thread::scope(|threads| {
            let loads = teams.each_ref().map(|(team, path, connections)| {
                threads.spawn(move || {
                    bench(team, &["QUERY", path, "-d", ECHO[3]], &["-c", connections])
                })
            });
            loads.map(|load| {
                load.join().unwrap()["statuses"]["200"].as_f64().unwrap() / SECONDS as f64
            })
        })
    };
    let rounds = Vec::from_iter((0..ROUNDS).map(round));
    let [small, large] = [0, 1].map(|team| median(rounds.iter().map(|round| round[team])));
    println!(
        "A tenant with 32 connections got {small:.0} echoes a second, beside one with 512 that got {large:.0}: {:.0}% of all.\n",
        100.0 * small / (small + large)
    );
}

pub(crate) fn idle() {
    let site = Site::new("");
    let host = site.serve();
    let mebibytes = |process| kibibytes(process, "VmRSS").unwrap() as f64 / 1024.0;
    let empty = mebibytes(host.process.id());
    for number in 0..IDLE_TENANTS {
        team(&site, &format!("team{number}"), &[]);
    }
    let report = |when: &str, process| {
        let grown = mebibytes(process) - empty;
        println!(
            "{IDLE_TENANTS} tenants, {when}: {} processes, and {grown:.0} MiB more than a host with none.",
            children(process).len()
        );
    };
    report("just deployed", host.process.id());
    drop(host);
    let began = std::time::Instant::now();
    let host = site.serve();
    report(
        &format!("after a start that took {:.1} s", began.elapsed().as_secs_f64()),
        host.process.id(),
    );
    let first = ["bench", "COUNT", "/agents/team0-0/visits", "--dir", "DIR", "-c", "1", "-n", "1"];
    println!(
        "The first request to one took {:.0} ms.\n",
        site.run(&first).json()["latency_ms"]["p50"].as_f64().unwrap()
    );
}
