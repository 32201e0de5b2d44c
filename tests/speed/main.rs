//! `cargo bench`: every figure of docs/performance.md. `cargo bench -- NAME` runs one suite.

// A benchmark that cannot be set up should stop where it fails.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod chart;
mod cluster;
mod dbos;
mod history;
mod long_log;
mod measure;
mod memory;
mod peer;
mod remote_workers;
mod requests;
mod restate;
mod runs;
mod scaling;
mod search;
mod tenants;
mod verify;

const SUITES: [(&str, fn()); 18] = [
    ("requests/rates", requests::rates),
    ("requests/latency", requests::latency),
    ("runs/conversations", runs::conversations),
    ("runs/steps", runs::idle_steps),
    ("runs/asleep", runs::sleepers),
    ("runs/long", runs::long_run),
    ("scaling", scaling::run),
    ("tenants/neighbour", tenants::noisy_neighbour),
    ("tenants/shares", tenants::fair_shares),
    ("tenants/idle", tenants::idle),
    ("cluster/nodes", cluster::run),
    ("cluster/workers", remote_workers::run),
    ("history", history::run),
    ("search/find", search::find),
    ("search/writes", search::writes),
    ("memory/each", memory::of_each),
    ("memory/million", memory::of_a_million),
    ("verify", verify::run),
];

fn main() {
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let names = SUITES.map(|(name, _)| name);
    let is_named = |name: &str, word: &str| name == word || name.split('/').next() == Some(word);
    let is_known = |word: &String| names.iter().any(|name| is_named(name, word));
    assert!(wanted.iter().all(is_known), "the suites are {names:?}");
    for (name, run) in SUITES {
        if wanted.is_empty() || wanted.iter().any(|word| is_named(name, word)) {
            println!("\n## {name}\n");
            let (began, before) = (std::time::Instant::now(), measure::ticks_busy_and_stolen());
            run();
            let after = measure::ticks_busy_and_stolen();
            let [busy, stolen] = [0, 1].map(|kind| after[kind] - before[kind]);
            println!(
                "This took {:.0} s. A hypervisor took {:.0}% of the processor time that was asked for.",
                began.elapsed().as_secs_f64(),
                100.0 * stolen / (busy + stolen)
            );
        }
    }
}
