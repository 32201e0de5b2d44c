//! What a search of ten million records takes, and what its index costs writes.

use std::{fs, os::unix::fs::FileExt, process::Command, thread, time::Instant};

use agtp_model::{AuditId, SecretKey, Timestamp};
use agtp_storage::{Batch, Entry, Options, Store, Stream};
use agtp_wire::signed::{Record, SignedEntry, Signer};
use rand::RngExt;

use crate::{
    history::{bytes_in, copy, evict},
    measure::*,
    support::{Ran, Running, Site},
};

const RECORDS: usize = 10_000_000;
const RECORDS_PER_PRINCIPAL: usize = 100;
const PRINCIPALS: usize = RECORDS / RECORDS_PER_PRINCIPAL;
const FILLERS: usize = 2;

pub(crate) fn run() {
    let indexed = site();
    let host = indexed.serve();
    register(&indexed, "memory", 0..1000);
    load(&indexed, &WRITE_TO_MANY, &["-n", "1000"]);
    drop(host);
    fill(&indexed);
    let plain = copy(&indexed);
    let config = fs::read_to_string(plain.path("agtp-server.toml")).unwrap();
    plain.write("agtp-server.toml", format!("{config}[storage]\nsearch_index = false"));
    indexed.write("agtp-server.toml", format!("{config}[admin]\nlisten = '127.0.0.1:0'"));

    let began = Instant::now();
    let host = indexed.serve();
    while !is_indexed(&host) {
        thread::sleep(std::time::Duration::from_millis(500));
    }
    let building = indexer_seconds(&host);
    println!(
        "The index of {RECORDS} records took {:.0} s to build, and takes {:.1} bytes for each.\n",
        began.elapsed().as_secs_f64(),
        bytes_in(&indexed.path("data/labels")) as f64 / RECORDS as f64,
    );

    wait_for_a_quiet_disk(&indexed);
    println!(
        "| `audit find --principal`, for 100 records | Median | Slowest of 20 |\n|---|---|---|"
    );
    for (name, is_cold) in [("with the files in the system's cache", false), ("with none", true)] {
        let times = Vec::from_iter((0..20).map(|_| {
            if is_cold {
                evict(&indexed);
            }
            find_millis(&indexed)
        }));
        let slowest = times.iter().copied().fold(0.0, f64::max);
        println!("| {name} | {:.0} ms | {slowest:.0} ms |", median(times));
    }
    println!();

    let _plain_host = plain.serve();
    load(&plain, &WRITE_TO_MANY, &[]);
    load(&indexed, &WRITE_TO_MANY, &[]);
    wait_for_a_quiet_disk(&indexed);
    let cases = [
        case("writes over 1,000 agents, with no index", &plain, &WRITE_TO_MANY, &[]),
        case("the same, with the index", &indexed, &WRITE_TO_MANY, &[]),
    ];
    print(&cases, &interleave(&cases));

    let host_seconds = || usage(host.process.id()).unwrap().0;
    let before = [host_seconds(), indexer_seconds(&host)];
    load(&indexed, &WRITE_TO_MANY, &["-n", "300000"]);
    let spent = host_seconds() - before[0];
    println!(
        "Over 300,000 more writes, the indexer took {:.1}% of the host's processor time. At the rate of the whole build, with its largest merges, it would take {:.1}%.\n",
        100.0 * (indexer_seconds(&host) - before[1]) / spent,
        100.0 * (building / RECORDS as f64) / (spent / 300_000.0),
    );
}

/// Appends copies of real records, signed and linked, each with a principal and a task. That takes
/// a quarter of the time that requests would.
fn fill(site: &Site) {
    let key = fs::read_to_string(site.path("keys/signing.key")).unwrap();
    let signer = Signer::new(&SecretKey::from_pem(&key).unwrap());
    let store = Store::open(&site.path("data"), Options::default()).unwrap();
    let read = |entry: Entry| -> Option<(Stream, AuditId, Record)> {
        let line = str::from_utf8(entry.bytes()?).ok()?;
        let record: Record = SignedEntry::parse(line).ok()?.payload().ok()?;
        let is_newest = store.entry(entry.stream, entry.sequence + 1).unwrap().is_none();
        let is_a_write = record.method.as_deref() == Some("SET");
        (is_a_write && is_newest).then(|| (entry.stream, AuditId(entry.id()), record))
    };
    let all = store.entries(0..store.size());
    let mut chains = Vec::from_iter(all.filter_map(|found| read(found.unwrap().1)));
    assert_eq!(chains.len(), 1000);
    thread::scope(|scope| {
        for (filler, chains) in chains.chunks_mut(1000 / FILLERS).enumerate() {
            let (store, signer) = (&store, &signer);
            scope.spawn(move || {
                let mut numbers = (filler..RECORDS).step_by(FILLERS).peekable();
                while numbers.peek().is_some() {
                    let mut batch = Batch::default();
                    for ((stream, head, record), number) in chains.iter_mut().zip(&mut numbers) {
                        let sequence = record.sequence.unwrap() + 1;
                        record.sequence = Some(sequence);
                        record.previous_audit_id = *head;
                        record.issued_at = Timestamp::now();
                        record.response_id = uuid::Uuid::now_v7().to_string();
                        record.principal_id = Some(principal(number % PRINCIPALS));
                        record.task_id = Some(format!("task-{number}"));
                        head.0 = batch.append(Entry::new(*stream, sequence, record.sign(signer)));
                    }
                    store.commit(batch).unwrap();
                }
            });
        }
    });
    // This writes faster than a host can, so the store is behind with its epochs.
    store.barrier().wait().unwrap();
    let last = store.size() / Options::default().entries_per_epoch - 1;
    while !site.path(&format!("data/epochs/{last:010}.epoch")).exists() {
        thread::sleep(std::time::Duration::from_millis(500));
    }
    store.close().unwrap();
}

fn principal(number: usize) -> String {
    format!("person-{number}@example.com")
}

/// The whole command, with its start, its connection and its check of each signature.
fn find_millis(site: &Site) -> f64 {
    let principal = principal(rand::rng().random_range(0..PRINCIPALS));
    let began = Instant::now();
    let found = site.run(&["audit", "find", "--principal", &principal, "--dir", "DIR"]);
    let millis = began.elapsed().as_secs_f64() * 1e3;
    assert_eq!(found.json().as_array().unwrap().len(), RECORDS_PER_PRINCIPAL);
    millis
}

/// After gigabytes of writes, a virtual disk goes on stalling for a while. Every reply waits for a sync.
fn wait_for_a_quiet_disk(site: &Site) {
    let file = fs::File::create(site.path("probe")).unwrap();
    rustix::fs::syncfs(&file).unwrap();
    let began = Instant::now();
    let mut last_stall = began;
    while last_stall.elapsed().as_secs() < 15 && began.elapsed().as_secs() < 120 {
        let before = Instant::now();
        file.write_all_at(&[1; 4096], 0).and_then(|()| file.sync_data()).unwrap();
        if before.elapsed().as_millis() > 50 {
            last_stall = Instant::now();
        }
        thread::sleep(std::time::Duration::from_millis(10));
    }
    println!("The disk was waited for, for {:.0} s.\n", began.elapsed().as_secs_f64());
}

fn is_indexed(host: &Running) -> bool {
    let url = format!("{}/metrics", host.others[0]);
    let metrics = Ran::of(Command::new("curl").args(["-sS", "--noproxy", "*", &url])).stdout;
    let mut lines = metrics.lines();
    lines.find_map(|line| line.strip_prefix("agtp_log_unindexed_entries ")).unwrap() == "0"
}

fn indexer_seconds(host: &Running) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", host.process.id())).unwrap();
    let read = |thread: &fs::DirEntry, file| fs::read_to_string(thread.path().join(file));
    let is_it =
        |thread: &fs::DirEntry| read(thread, "comm").is_ok_and(|it| it.trim() == "store-indexer");
    let times = read(&threads.flatten().find(is_it).unwrap(), "schedstat").unwrap();
    times.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}
