//! Makes a log of millions of records, many times faster than requests would.

use std::{
    fs,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use agtp_model::{AuditId, SecretKey, Timestamp, base64url};
use agtp_storage::{Batch, Entry, Options, Store, Stream};
use agtp_wire::signed::{Record, SignedEntry, Signer};
use uuid::Uuid;

use crate::{
    measure::*,
    support::{Ran, Running, Site},
};

const AGENTS: usize = 1000;
const POLL: Duration = Duration::from_millis(500);

/// The newest record of one agent.
struct Chain {
    stream: Stream,
    head: AuditId,
    record: Record,
    /// The first part of its JWS.
    header: String,
}

/// A deployment with metrics, in which each of 1,000 agents has answered one write.
pub(crate) fn begin() -> Site {
    let site = site();
    let config = fs::read_to_string(site.path("agtp-server.toml")).unwrap();
    site.write("agtp-server.toml", format!("{config}[admin]\nlisten = '127.0.0.1:0'\n"));
    let _host = site.serve();
    register(&site, "memory", 0..AGENTS);
    load(&site, &WRITE_TO_MANY, &["-n", &AGENTS.to_string()]);
    site
}

/// Appends linked copies of those writes' records until the log has `size` entries.
///
/// `vary` may change each, and says whether it needs a true signature. Signing would take most of the
/// time, so the others get random bytes, which take as much room.
pub(crate) fn extend(site: &Site, size: u64, vary: impl Fn(u64, &mut Record) -> bool) {
    let key = fs::read_to_string(site.path("keys/signing.key")).unwrap();
    let signer = Signer::new(&SecretKey::from_pem(&key).unwrap());
    let store = Store::open(&site.path("data"), Options::default()).unwrap();
    let mut chains = newest_writes(&store);
    let mut positions = (store.size()..size).peekable();
    while positions.peek().is_some() {
        let mut batch = Batch::default();
        for (chain, position) in chains.iter_mut().zip(&mut positions) {
            let Chain { stream, head, record, header } = chain;
            let sequence = record.sequence.unwrap() + 1;
            let new_id = || Uuid::now_v7().to_string();
            (record.sequence, record.previous_audit_id) = (Some(sequence), *head);
            (record.request_id, record.response_id) = (new_id(), new_id());
            (record.action_id, record.issued_at) = (Some(new_id()), Timestamp::now());
            let jws = if vary(position, record) {
                record.sign(&signer)
            } else {
                let payload = base64url::encode(serde_json::to_vec(record).unwrap());
                format!("{header}.{payload}.{}", base64url::encode(rand::random::<[u8; 64]>()))
            };
            head.0 = batch.append(Entry::new(*stream, sequence, jws));
        }
        store.commit(batch).unwrap();
        // Unchecked, this would leave the store ever further behind with its epochs.
        wait_for_epochs(site, store.size(), 4);
    }
    store.barrier().wait().unwrap();
    wait_for_epochs(site, store.size(), 0);
    store.close().unwrap();
}

fn newest_writes(store: &Store) -> Vec<Chain> {
    let read = |entry: Entry| {
        let line = str::from_utf8(entry.bytes()?).ok()?;
        let record: Record = SignedEntry::parse(line).ok()?.payload().ok()?;
        let header = line.split_once('.')?.0.to_owned();
        let is_a_write = record.method.as_deref() == Some("SET");
        is_a_write.then(|| Chain {
            stream: entry.stream,
            head: AuditId(entry.id()),
            record,
            header,
        })
    };
    let recent = store.entries(store.size().saturating_sub(2 * AGENTS as u64)..store.size());
    let mut chains = Vec::from_iter(recent.filter_map(|found| read(found.unwrap().1)));
    chains.retain(|it| store.entry(it.stream, it.record.sequence.unwrap() + 1).unwrap().is_none());
    assert_eq!(chains.len(), AGENTS);
    chains
}

/// Until all but `spare` of the log's full epochs have their files.
fn wait_for_epochs(site: &Site, size: u64, spare: u64) {
    let last = (size / Options::default().entries_per_epoch).checked_sub(1 + spare);
    while last.is_some_and(|last| !site.path(&format!("data/epochs/{last:010}.epoch")).exists()) {
        thread::sleep(Duration::from_millis(5));
    }
}

/// Starts a host, and waits until it has built its search index.
pub(crate) fn serve_indexed(site: &Site) -> Running {
    let host = site.serve();
    let url = format!("{}/metrics", host.others[0]);
    let metrics = || Ran::of(Command::new("curl").args(["-sS", "--noproxy", "*", &url])).stdout;
    while !metrics().lines().any(|line| line == "agtp_log_unindexed_entries 0") {
        thread::sleep(POLL);
    }
    host
}

/// Takes history out of the system's cache.
pub(crate) fn evict(site: &Site) {
    for file in ["data/epochs", "data/index", "data/labels"]
        .iter()
        .flat_map(|folder| fs::read_dir(site.path(folder)).unwrap())
    {
        let _ = fs::File::open(file.unwrap().path())
            .map(|file| rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed));
    }
}

pub(crate) fn bytes_in(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(files) => files.map(|file| bytes_in(&file.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().blocks() * 512,
    }
}

/// After gigabytes of writes, a virtual disk goes on stalling for a while. Every reply waits for a sync.
pub(crate) fn wait_for_a_quiet_disk(site: &Site) {
    let file = fs::File::create(site.path("probe")).unwrap();
    rustix::fs::syncfs(&file).unwrap();
    let began = Instant::now();
    let mut last_stall = began;
    while last_stall.elapsed().as_secs() < 15 && began.elapsed().as_secs() < 90 {
        let before = Instant::now();
        file.write_all_at(&[1; 4096], 0).and_then(|()| file.sync_data()).unwrap();
        if before.elapsed().as_millis() > 50 {
            last_stall = Instant::now();
        }
        thread::sleep(Duration::from_millis(10));
    }
}
