//! `audit verify` beside the bare signature checks that it cannot do without, and what the
//! log's tree adds to each request.

use std::{
    fs,
    hint::black_box,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use agtp_model::AuditId;
use agtp_wire::{
    log::merkle::{Frontier, leaf},
    signed::{KeySet, SignedEntry},
};
use serde_json::Value;

use crate::{
    measure::{ECHO, usage},
    support::Site,
};

const SIGNATURES_PER_THREAD: usize = 100_000;

pub(crate) fn run() {
    let site = Site::new("");
    site.agent("echo", &["--kind", "echo"]);
    let (host, file) = (site.serve(), site.path("log.jsonl"));
    let (path, cores) = (file.to_str().unwrap(), thread::available_parallelism().unwrap().get());
    println!(
        "| Records | Exported/s | Verified/s | Of the bare signature rate | Cores busy | Peak memory |\n|---|---|---|---|---|---|"
    );
    let mut records = 0;
    for more in [100_000, 900_000] {
        site.run(
            &[
                &["bench"],
                &ECHO[..],
                &["--dir", "DIR", "--proof", "certificate", "-n", &more.to_string()],
            ]
            .concat(),
        )
        .json();
        records += more;
        let started = Instant::now();
        site.run(&["audit", "export", "/", "--dir", "DIR", "--out", path]).json();
        let exported = f64::from(more) / started.elapsed().as_secs_f64();
        let (before, (seconds, busy, peak), after) =
            (bare_rate(&site, cores), watch(&site, path), bare_rate(&site, cores));
        let rate = f64::from(records) / seconds;
        println!(
            "| {records} | {exported:.0} | {rate:.0} | {:.0}% | {:.1} of {cores} | {} MiB |",
            200.0 * rate / (before + after),
            busy / seconds,
            peak / 1024
        );
    }

    let (mut tree, started) = (Frontier::default(), Instant::now());
    (0..records).for_each(|_| tree.push(leaf(black_box(AuditId::default()))));
    black_box(tree.root());
    let hashing = started.elapsed().as_secs_f64();
    let (all, _) = usage(host.process.id()).unwrap();
    println!(
        "\nThe tree's hashing is {:.2}% of the host's processor time for those requests.",
        100.0 * hashing / all
    );
}

/// Checks per second on every core, of one of the host's records that has been decoded already.
fn bare_rate(site: &Site, cores: usize) -> f64 {
    let reply: Value = site.run(&[&["call"], &ECHO[..], &["--dir", "DIR"]].concat()).json();
    let entry =
        SignedEntry::parse(reply["headers"]["Attribution-Record"].as_str().unwrap()).unwrap();
    let keys =
        KeySet::from_iter(fs::read_to_string(site.path("keys/signing.pub")).unwrap().parse());
    let started = Instant::now();
    thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| {
                (0..SIGNATURES_PER_THREAD).for_each(|_| black_box(&entry).check(&keys).unwrap())
            });
        }
    });
    (cores * SIGNATURES_PER_THREAD) as f64 / started.elapsed().as_secs_f64()
}

/// Verifies a file, and returns the seconds that passed, those on a processor, and the peak in KiB.
fn watch(site: &Site, path: &str) -> (f64, f64, u64) {
    let (started, mut last) = (Instant::now(), (0.0, 0));
    let mut verifier = site
        .command(&["audit", "verify", path, "--dir", "DIR"])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while let Some(now) = usage(verifier.id()) {
        last = now;
        thread::sleep(Duration::from_millis(20));
    }
    assert!(verifier.wait().unwrap().success());
    (started.elapsed().as_secs_f64(), last.0, last.1)
}
