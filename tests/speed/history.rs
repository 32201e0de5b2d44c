//! Whether anything costs more as the log grows to ten million records.

use std::{fs, process::Command, time::Instant};

use agtp_storage::{EntryId, Options, Store};
use rand::RngExt;

use crate::{
    long_log::{self, bytes_in, evict},
    measure::*,
    support::Site,
};

const SIZES: [u64; 3] = [100_000, 1_000_000, 10_000_000];
const LOOK_UPS: usize = 5000;
const COLD_LOOK_UPS: usize = 200;

pub(crate) fn run() {
    let growing = long_log::begin();
    let empty = copy(&growing);
    let grow_to = |size| {
        long_log::extend(&growing, size, |_, _| false);
        drop(long_log::serve_indexed(&growing));
    };
    let [small, middling] = [SIZES[0], SIZES[1]].map(|size| {
        grow_to(size);
        copy(&growing)
    });
    grow_to(SIZES[2]);
    long_log::wait_for_a_quiet_disk(&growing);
    let sites = [small, middling, growing];

    let stores = Vec::from_iter(
        sites.iter().map(|site| Store::open(&site.path("data"), Options::default()).unwrap()),
    );
    let places = Vec::from_iter(stores.iter().zip(&sites));
    let look_ups = rounds(&places, |(store, _)| look_up_micros(store, &sample(store).0, || ()));
    let cold = rounds(&places, |(store, site)| {
        look_up_micros(store, &sample(store).0[..COLD_LOOK_UPS], || evict(site))
    });
    let lengths = Vec::from_iter(stores.iter().map(|store| (store.size(), sample(store).1)));
    drop(stores);
    let disk = Vec::from_iter(
        sites
            .iter()
            .zip(&lengths)
            .map(|(site, (size, _))| bytes_in(&site.path("data")) as f64 / *size as f64),
    );
    let starts = rounds(&sites, start_millis);
    println!(
        "| Records | Look-up by Audit-ID | With nothing cached | Ready after kill -9 | Disk per record | Of its JWS |\n|---|---|---|---|---|---|"
    );
    for (place, size) in SIZES.iter().enumerate() {
        println!(
            "| {size} | {:.0} µs | {:.0} µs | {:.0} ms | {:.0} bytes | {:.2}× |",
            look_ups[place],
            cold[place],
            starts[place],
            disk[place],
            disk[place] / lengths[place].1
        );
    }
    println!();

    let write_to = |site: &Site| {
        let _host = site.serve();
        load(site, &WRITE_TO_MANY, &[])
    };
    let cases: [Case<'_>; 2] = [
        ("writes over 1,000 agents, to an empty log", Box::new(|| write_to(&copy(&empty)))),
        ("the same, after 10,000,000", Box::new(|| write_to(&sites[2]))),
    ];
    print(&cases, &interleave(&cases));
}

/// The median of each subject, measured in turn.
fn rounds<T>(subjects: &[T], measure: impl Fn(&T) -> f64) -> Vec<f64> {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| Vec::from_iter(subjects.iter().map(&measure))));
    (0..subjects.len()).map(|place| median(rounds.iter().map(|round| round[place]))).collect()
}

/// Ids from all over the log, and the mean length of their records.
fn sample(store: &Store) -> (Vec<EntryId>, f64) {
    let entry = |_| {
        let position = rand::rng().random_range(0..store.size());
        store.entries(position..position + 1).next().unwrap().unwrap().1
    };
    let entries = Vec::from_iter((0..LOOK_UPS).map(entry));
    let bytes: usize = entries.iter().map(|entry| entry.bytes().unwrap().len()).sum();
    (entries.iter().map(|entry| entry.id()).collect(), bytes as f64 / LOOK_UPS as f64)
}

/// In the store itself, since a request's own record and sync would hide a difference.
fn look_up_micros(store: &Store, ids: &[EntryId], before_each: impl Fn()) -> f64 {
    let time = |id| {
        before_each();
        let began = Instant::now();
        assert!(store.find(id).unwrap().is_some());
        began.elapsed().as_secs_f64() * 1e6
    };
    ids.iter().map(time).sum::<f64>() / ids.len() as f64
}

/// Each kill comes at another point of the journal and of the epoch.
fn start_millis(site: &Site) -> f64 {
    let host = site.serve();
    load(site, &WRITE_TO_MANY, &["-n", "13000"]);
    drop(host);
    let began = Instant::now();
    let _host = site.serve();
    began.elapsed().as_secs_f64() * 1e3
}

fn copy(from: &Site) -> Site {
    let to = Site::new("");
    assert!(
        Command::new("cp").arg("-a").arg(from.path(".")).arg(to.dir()).status().unwrap().success()
    );
    rustix::fs::syncfs(fs::File::open(to.dir()).unwrap()).unwrap();
    to
}
