//! Durable Python handlers, beside Restate and DBOS doing the same.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    dbos,
    measure::{self, Case, interleave, load, median, register},
    peer::Peer,
    restate,
    support::{Running, Site, StandIn, children, endpoint, kibibytes},
};

type StartPeer = fn() -> Option<Peer>;

const PEERS: [(&str, StartPeer); 2] = [("Restate", restate::start), ("DBOS", dbos::start)];
const STEP_TIME: Duration = Duration::from_secs(1);
const STEPS: u64 = 5;
/// A runtime that has not got through its conversations by then is given up on.
const TIME_MAX: Duration = Duration::from_secs(60);
const IDLE_STEPS: u32 = 20;
const SLEEPERS: usize = 100_000;
const DETACH: [&str; 2] = ["-H", "Prefer: respond-async"];

pub(crate) fn conversations() {
    println!(
        "| Conversations at once | Runtime | Refused | All done in | Memory at the peak |\n|---|---|---|---|---|"
    );
    converse(500, false);
    converse(10_000, true);
    println!();
}

/// A host with so many agents `chat-NUMBER`, one for each conversation.
fn start_host(agents: usize) -> (Running, Site) {
    let site = measure::site();
    site.write("handlers/chat.py", include_str!("programs/chat.py"));
    for name in ["converse", "idle", "doze", "march"] {
        let changes = json!({"kind": "chat", "durable": true});
        let file = endpoint("SUBMIT", &format!("/{name}"), &format!("chat.{name}"), changes);
        site.write(&format!("endpoints/{name}.json"), file);
    }
    site.write("agtp-server.toml", "[templates.chat]\nkind = 'chat'\nquota = 1000000");
    let host = site.serve();
    register(&site, "chat", 0..agents);
    (host, site)
}

/// Callers either wait, each on its own connection, or start their runs over 64 connections.
fn converse(count: usize, is_detached: bool) {
    let connections = if is_detached { 64 } else { count };
    let measure = |name: &str, processes: &[Running], send: &dyn Fn(&str) -> usize| {
        let model = StandIn::start(STEP_TIME);
        let wanted = STEPS * count as u64;
        let began = Instant::now();
        let (refused, peak) = with_peak_memory(processes, || {
            let refused = send(&json!({"value": model.port}).to_string());
            if is_detached {
                while model.count() < wanted && began.elapsed() < TIME_MAX {
                    thread::sleep(Duration::from_millis(10));
                }
                thread::sleep(STEP_TIME);
            }
            refused
        });
        let seconds = began.elapsed().as_secs_f64();
        let done = match model.count() {
            asked if asked < wanted => {
                format!("{}% of the steps in {seconds:.0} s", 100 * asked / wanted)
            }
            _ => format!("{seconds:.1} s"),
        };
        println!("| {count} | {name} | {refused} | {done} | {peak} MiB |");
    };

    let (host, site) = start_host(count);
    let host = [host];
    measure("agtp-host", &host, &|body| {
        let [count, connections] = [count, connections].map(|number| number.to_string());
        let flags = ["-n", &count, "--spread", &count, "-c", &connections];
        let flags = [&flags[..], if is_detached { &DETACH } else { &[] }].concat();
        let sent = load(&site, &["SUBMIT", "/agents/chat-{n}/converse", "-d", body], &flags);
        (sent["requests"].as_u64().unwrap() - sent["succeeded"].as_u64().unwrap()) as usize
    });
    wait_for_runs(&site, "completed", count);
    drop(host);
    for (name, start) in PEERS {
        let Some(peer) = start() else { continue };
        let path = if is_detached { "/chat/{n}/converse/send" } else { "/chat/{n}/converse" };
        measure(name, &peer.processes, &|body| {
            peer.send(connections, path, body, count, |sent| sent < count, TIME_MAX).1
        });
    }
}

pub(crate) fn idle_steps() {
    let (_host, site) = start_host(1000);
    let body = json!({"value": IDLE_STEPS}).to_string();
    let request = ["SUBMIT", "/agents/chat-{n}/idle", "-d", &body, "--spread", "1000"];
    let peers =
        Vec::from_iter(PEERS.into_iter().filter_map(|(name, start)| Some((name, start()?))));
    let mut cases: Vec<Case<'_>> = vec![measure::case("agtp-host", &site, &request, &[])];
    for (name, peer) in &peers {
        cases.push((name, Box::new(|| peer.load("/chat/{n}/idle", &body, 1000))));
    }
    let figures = interleave(&cases);
    println!("| Steps that do nothing | A second | agtp-host has |\n|---|---|---|");
    for ((name, _), own) in cases.iter().zip(&figures) {
        println!(
            "| {name} | {:.0} | {:.1}× |",
            own.rate * f64::from(IDLE_STEPS),
            figures[0].rate / own.rate
        );
    }
    println!();
}

/// Two deployments with the same agents, started in turn.
pub(crate) fn sleepers() {
    let sites = [0, SLEEPERS].map(|count| {
        let (host, site) = start_host(1000);
        if count > 0 {
            let flags = ["-n", &count.to_string(), "--spread", "1000", DETACH[0], DETACH[1]];
            load(&site, &["SUBMIT", "/agents/chat-{n}/doze"], &flags);
            wait_for_runs(&site, "waiting", count);
        }
        // For the store to move what it has in memory to its files.
        thread::sleep(Duration::from_secs(15));
        (resident_mebibytes(&[host]), site)
    });
    let start = |site: &Site| {
        let began = Instant::now();
        let host = site.serve();
        let seconds = began.elapsed().as_secs_f64();
        thread::sleep(Duration::from_secs(2));
        [seconds, resident_mebibytes(&[host])]
    };
    let rounds =
        Vec::from_iter((0..measure::ROUNDS).map(|_| [start(&sites[0].1), start(&sites[1].1)]));
    println!(
        "| Runs asleep | Start after kill -9 | Memory then | Memory in the host that took them |\n|---|---|---|---|"
    );
    for (place, count) in [0, SLEEPERS].into_iter().enumerate() {
        let [seconds, memory] =
            [0, 1].map(|figure| median(rounds.iter().map(|round| round[place][figure])));
        println!("| {count} | {seconds:.2} s | {memory:.0} MiB | {:.0} MiB |", sites[place].0);
    }
    println!();
}

pub(crate) fn long_run() {
    let (_host, site) = start_host(1);
    let march = ["call", "SUBMIT", "/agents/chat-0/march", "--wait", "--dir", "DIR"];
    let rounds =
        Vec::from_iter((0..measure::ROUNDS).map(|_| site.run(&march).json()["body"].take()));
    let [first, last] =
        [0, 4].map(|place| median(rounds.iter().map(|round| round[place].as_f64().unwrap())));
    println!(
        "A run of 5,000 steps: {first:.2} s for its first thousand, and {last:.2} s for its last.\n"
    );
}

/// Waits until no run is under way. All of them must then have this status.
fn wait_for_runs(site: &Site, status: &str, count: usize) {
    let list = |status: &str, limit: usize| {
        let listed = site.run(&[
            "run",
            "list",
            "--dir",
            "DIR",
            "--status",
            status,
            "--limit",
            &limit.to_string(),
        ]);
        listed.json().as_array().map_or(0, Vec::<Value>::len)
    };
    while list("queued", 1) + list("running", 1) > 0 {
        thread::sleep(Duration::from_millis(200));
    }
    assert_eq!(list(status, count), count);
}

/// Of these processes and their children together, sampled ten times a second.
fn with_peak_memory<T>(processes: &[Running], work: impl FnOnce() -> T) -> (T, u64) {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let sampler = scope.spawn(|| {
            let mut peak = 0.0_f64;
            while !is_done.load(Relaxed) {
                peak = peak.max(resident_mebibytes(processes));
                thread::sleep(Duration::from_millis(100));
            }
            peak as u64
        });
        let result = work();
        is_done.store(true, Relaxed);
        (result, sampler.join().unwrap())
    })
}

fn resident_mebibytes(processes: &[Running]) -> f64 {
    let parents = processes.iter().map(|running| running.process.id());
    let all = parents.flat_map(|parent| children(parent).into_iter().chain([parent]));
    all.filter_map(|process| kibibytes(process, "VmRSS")).sum::<u64>() as f64 / 1024.0
}
