//! What a search of ten million records takes, and what its index costs writes.

use std::{fs, time::Instant};

use crate::{
    long_log::{self, bytes_in, evict},
    measure::*,
    support::{Running, Site},
};

const RECORDS: u64 = 10_000_000;
const RECORDS_PER_PRINCIPAL: u64 = 100;
const PRINCIPALS: u64 = RECORDS / RECORDS_PER_PRINCIPAL;
const SEARCHES: u64 = 20;

pub(crate) fn find() {
    let site = long_log::begin();
    // The last principals are the ones that are searched for. The host's own entries come first in the log.
    let mut wanted = PRINCIPALS - 2 * SEARCHES..PRINCIPALS;
    long_log::extend(&site, RECORDS, |position, record| {
        record.principal_id = Some(principal(position % PRINCIPALS));
        record.task_id = Some(format!("task-{position}"));
        wanted.contains(&(position % PRINCIPALS))
    });

    let began = Instant::now();
    let host = long_log::serve_indexed(&site);
    println!(
        "The index of {RECORDS} records took {:.0} s to build. Each takes {:.1} bytes, and {:.1} µs of processor time.\n",
        began.elapsed().as_secs_f64(),
        bytes_in(&site.path("data/labels")) as f64 / RECORDS as f64,
        1e6 * indexer_seconds(&host) / RECORDS as f64,
    );

    long_log::wait_for_a_quiet_disk(&site);
    println!(
        "| `audit find --principal`, for 100 records | Median | Slowest of {SEARCHES} |\n|---|---|---|"
    );
    for (name, is_cold) in [("with the files in the system's cache", false), ("with none", true)] {
        let times = Vec::from_iter(wanted.by_ref().take(SEARCHES as usize).map(|number| {
            if is_cold {
                evict(&site);
            }
            find_millis(&site, &principal(number))
        }));
        let slowest = times.iter().copied().fold(0.0, f64::max);
        println!("| {name} | {:.0} ms | {slowest:.0} ms |", median(times));
    }
}

pub(crate) fn writes() {
    let [plain, indexed] = [(); 2].map(|()| long_log::begin());
    let config = fs::read_to_string(plain.path("agtp-server.toml")).unwrap();
    plain.write("agtp-server.toml", format!("{config}[storage]\nsearch_index = false"));
    let [_plain_host, host] = [&plain, &indexed].map(Site::serve);
    let cases = [
        case("writes over 1,000 agents, with no index", &plain, &WRITE_TO_MANY, &[]),
        case("the same, with the index", &indexed, &WRITE_TO_MANY, &[]),
    ];
    print(&cases, &interleave(&cases));

    let host_seconds = || usage(host.process.id()).unwrap().0;
    let before = [host_seconds(), indexer_seconds(&host)];
    load(&indexed, &WRITE_TO_MANY, &["-n", "300000"]);
    println!(
        "Over 300,000 more writes, the indexer took {:.1}% of the host's processor time.",
        100.0 * (indexer_seconds(&host) - before[1]) / (host_seconds() - before[0]),
    );
}

fn principal(number: u64) -> String {
    format!("person-{number}@example.com")
}

/// The whole command, with its start, its connection and its check of each signature.
fn find_millis(site: &Site, principal: &str) -> f64 {
    let began = Instant::now();
    let found = site.run(&["audit", "find", "--principal", principal, "--dir", "DIR"]);
    let millis = began.elapsed().as_secs_f64() * 1e3;
    assert_eq!(found.json().as_array().unwrap().len() as u64, RECORDS_PER_PRINCIPAL);
    millis
}

fn indexer_seconds(host: &Running) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", host.process.id())).unwrap();
    let read = |thread: &fs::DirEntry, file| fs::read_to_string(thread.path().join(file));
    let is_it =
        |thread: &fs::DirEntry| read(thread, "comm").is_ok_and(|it| it.trim() == "store-indexer");
    let times = read(&threads.flatten().find(is_it).unwrap(), "schedstat").unwrap();
    times.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}
