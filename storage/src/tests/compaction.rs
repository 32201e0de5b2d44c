//! Disk is given back, and what was removed cannot be read in any file.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::*;

const SECRET: &str = "a-secret-that-was-removed";

fn put(store: &Store, key: &str, value: Vec<u8>) {
    let mut batch = Batch::default();
    batch.put(key.as_bytes(), value);
    store.commit(batch).unwrap().wait().unwrap();
}

fn removal(keys: impl IntoIterator<Item = String>) -> Batch {
    let mut batch = Batch::default();
    keys.into_iter().for_each(|key| batch.delete(key.as_bytes()));
    batch
}

fn holds_the_secret(folder: &Path) -> bool {
    let files = all_files(folder);
    files.values().any(|bytes| String::from_utf8_lossy(bytes).contains(SECRET))
}

fn disk_bytes(folder: &Path) -> usize {
    all_files(folder).values().map(Vec::len).sum()
}

/// Short and long secrets: in a table, among the changes and in the journal.
fn store_with_secrets(folder: &Path) -> (Store, Vec<String>) {
    let store = open(folder).unwrap();
    let mut keys = Vec::new();
    for round in 0..3 {
        for repeats in [1, 40_000, 40_000, 40_000, 40_000, 40_000] {
            keys.push(format!("{SECRET}/{}", keys.len()));
            put(&store, &keys[keys.len() - 1], SECRET.repeat(repeats).into());
        }
        if round == 0 {
            store.compact().unwrap();
        }
    }
    put(&store, "kept", noise(1, 50_000));
    (store, keys)
}

#[test]
fn after_a_compaction_no_file_has_what_was_removed() {
    let folder = tempfile::tempdir().unwrap();
    let (store, keys) = store_with_secrets(folder.path());
    store.commit(removal(keys)).unwrap();
    assert!(holds_the_secret(folder.path()));
    store.compact().unwrap();
    assert!(!holds_the_secret(folder.path()));
    assert!(disk_bytes(folder.path()) < 2 * 1024 * 1024, "{}", disk_bytes(folder.path()));
    drop(store);
    let store = open(folder.path()).unwrap();
    let left: Vec<_> = store.scan(b"", None).map(Result::unwrap).collect();
    assert!(left == [(b"kept".to_vec(), noise(1, 50_000).into())]);
}

#[test]
fn an_erasure_is_finished_even_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let (store, keys) = store_with_secrets(folder.path());
    let mut batch = removal(keys);
    batch.finish_erasure();
    store.commit(batch).unwrap();
    drop(store);
    let store = open(folder.path()).unwrap();
    until(|| !store.has_erasure_to_finish());
    assert!(!holds_the_secret(folder.path()));
}

#[test]
fn a_small_store_finishes_one_erasure_soon_after_another() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    for _ in 0..2 {
        put(&store, "secret", SECRET.into());
        let mut batch = removal(["secret".to_owned()]);
        batch.finish_erasure();
        store.commit(batch).unwrap().wait().unwrap();
        until(|| !store.has_erasure_to_finish());
        assert!(!holds_the_secret(folder.path()));
    }
}

#[test]
fn a_store_that_is_mostly_dead_compacts_itself() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    (0..40).for_each(|key| put(&store, &key.to_string(), vec![key; 1024 * 1024]));
    store.commit(removal((2..40).map(|key| key.to_string()))).unwrap();
    until(|| store.statistics().compactions > 0);
    assert!(disk_bytes(folder.path()) < 4 * 1024 * 1024, "{}", disk_bytes(folder.path()));
    assert_eq!(store.get(b"1").unwrap().unwrap(), vec![1; 1024 * 1024]);
}

#[test]
fn values_agree_with_a_plain_map_through_saves_compactions_and_restarts() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = SmallRng::seed_from_u64(1);
    let mut expected = BTreeMap::new();
    for round in 0..8 {
        let store = open(folder.path()).unwrap();
        for _ in 0..random.random_range(40..160) {
            let mut batch = Batch::default();
            // Neighbours go together, as from a queue, so that scans find long runs of removals.
            let (first, removes) = (random.random_range(0..1500_u16), random.random_bool(0.4));
            for key in (first..first + 40).map(|key| key.to_be_bytes().to_vec()) {
                let value =
                    vec![random.random::<u8>(); [3, 900, 20_000][random.random_range(0..3)]];
                if removes {
                    batch.delete(&key);
                    expected.remove(&key);
                } else {
                    batch.put(&key, value.clone());
                    expected.insert(key, value);
                }
            }
            store.commit(batch).unwrap();
            let after = random.random_range(0..1500_u16).to_be_bytes().to_vec();
            let found = store.scan_keys(&[], Some(&after)).next().map(Result::unwrap);
            let next = expected.iter().find(|(key, _)| **key > after);
            assert_eq!(found, next.map(|(key, value)| (key.clone(), value.len())));
            if random.random_bool(0.03) {
                store.compact_recent();
            }
        }
        if round % 3 == 2 {
            store.compact().unwrap();
            let live = expected.iter().map(|(key, value)| 16 + 1 + key.len() + value.len());
            assert_eq!(store.state_size().live_bytes, live.sum::<usize>() as u64);
        }
        store.barrier().wait().unwrap();
        let as_vec = |pair: Result<(Vec<u8>, bytes::Bytes), Error>| {
            pair.map(|(key, value)| (key, value.to_vec())).unwrap()
        };
        assert!(store.scan(&[], None).map(as_vec).eq(expected.clone()));
        assert!(Reader::open(folder.path()).unwrap().scan(&[]).map(as_vec).eq(expected.clone()));
    }
}

#[test]
fn writes_during_compactions_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let mut written = 0;
    thread::scope(|scope| {
        let compactor = scope.spawn(|| (0..10).for_each(|_| store.compact().unwrap()));
        while !compactor.is_finished() {
            put(&store, &format!("{}", written % 50), noise(written, 3000));
            written += 1;
        }
    });
    drop(store);
    let store = open(folder.path()).unwrap();
    for last in written.saturating_sub(50)..written {
        let found = store.get(format!("{}", last % 50).as_bytes()).unwrap();
        assert!(found.unwrap() == noise(last, 3000));
    }
}

#[test]
fn an_idle_store_moves_a_burst_of_writes_to_a_table() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let mut batch = Batch::default();
    (0..12_000).for_each(|number| batch.put(format!("key/{number}").as_bytes(), SECRET));
    store.commit(batch).unwrap().wait().unwrap();
    let exists = |ending: &str| {
        let mut files = fs::read_dir(folder.path().join("state")).unwrap();
        files.any(|file| file.unwrap().file_name().to_string_lossy().ends_with(ending))
    };
    until(|| exists(".table") && !exists("0.changes"));
    drop(store);
    let files = all_files(folder.path());
    let holding = files.iter().filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains(SECRET));
    assert_eq!(
        Vec::from_iter(holding.filter_map(|(path, _)| path.extension().or(path.file_name()))),
        ["table"]
    );
    assert_eq!(open(folder.path()).unwrap().scan(b"key/", None).count(), 12_000);
}

#[test]
fn an_early_save_loses_none_of_the_logs_newest_blocks() {
    let folder = tempfile::tempdir().unwrap();
    for count in [40, 80, 120] {
        let store = open(folder.path()).unwrap();
        append(&store, count - 40..count);
        store.compact_recent();
        drop(store);
        assert_holds(&open(folder.path()).unwrap(), count);
    }
}
