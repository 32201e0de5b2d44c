//! The store's promises, on real files.

mod compaction;
mod damage;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use sha2::{Digest, Sha256};

use crate::*;

fn open(path: &Path) -> Result<Store, Error> {
    Store::open(path, Options { entries_per_epoch: 64, ..Options::default() })
}

fn stream(owner: u64) -> Stream {
    Stream { owner: [owner as u8; 32], kind: 0 }
}

/// Entry `position` of a log in which three streams take turns.
fn entry(position: u64) -> Entry {
    Entry::new(stream(position % 3), position / 3 + 1, format!("entry {position}"))
}

fn append(store: &Store, positions: std::ops::Range<u64>) {
    let commits = positions.map(|position| {
        let mut batch = Batch::default();
        batch.append(entry(position));
        store.commit(batch).unwrap()
    });
    commits.collect::<Vec<_>>().last().unwrap().wait().unwrap();
}

fn assert_holds(store: &Store, count: u64) {
    for position in 0..count {
        let expected = entry(position);
        let found = Some((position, expected.clone()));
        assert_eq!(store.find(&expected.id()).unwrap(), found);
        assert_eq!(store.entry(expected.stream, expected.sequence).unwrap(), found);
    }
    let last = entry(count - 1);
    let head = Head { sequence: last.sequence, id: last.id() };
    assert_eq!(store.head(last.stream).unwrap(), Some(head));
    assert_eq!(store.find(&entry(count).id()).unwrap(), None);
}

#[track_caller]
fn until(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
fn wait_for(path: &Path) {
    until(|| path.exists());
}

/// By their paths below the folder.
fn all_files(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|found| found.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else {
                files.insert(path.strip_prefix(root).unwrap().to_owned(), fs::read(path).unwrap());
            }
        }
    }
    files
}

fn write_files(root: &Path, files: &BTreeMap<PathBuf, Vec<u8>>) {
    for (name, bytes) in files {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), bytes).unwrap();
    }
}

fn noise(seed: usize, length: usize) -> Vec<u8> {
    (0..).flat_map(|block| Sha256::digest(format!("{seed} {block}"))).take(length).collect()
}

#[test]
fn entries_are_found_while_and_after_they_move_to_epochs() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    for round in 0..11 {
        append(&store, round * 100..(round + 1) * 100);
        assert_holds(&store, (round + 1) * 100);
    }
    wait_for(&folder.path().join("index/0000000000-0000000016.run"));
    drop(store);
    let store = open(folder.path()).unwrap();
    assert_holds(&store, 1100);
    append(&store, 1100..1110);
    drop(store);
    fs::remove_dir_all(folder.path().join("index")).unwrap();
    assert_holds(&open(folder.path()).unwrap(), 1110);
}

#[test]
fn a_quiet_stream_keeps_its_head_once_its_epoch_is_sealed() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let mut batch = Batch::default();
    let id = batch.append(Entry::new(stream(9), 1, "once"));
    store.commit(batch).unwrap();
    append(&store, 0..200);
    wait_for(&folder.path().join("epochs/0000000002.epoch"));
    assert_eq!(store.head(stream(9)).unwrap(), Some(Head { sequence: 1, id }));
    drop(store);
    assert_eq!(
        open(folder.path()).unwrap().head(stream(9)).unwrap(),
        Some(Head { sequence: 1, id })
    );
}

#[test]
fn a_batch_that_would_fork_a_stream_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    append(&store, 0..3);
    let mut batch = Batch::default();
    batch.put(b"key", "value");
    batch.append(entry(3));
    batch.append(entry(1));
    assert!(matches!(store.commit(batch), Err(Error::OutOfSequence { named: 1, next: 2 })));
    assert_eq!(store.get(b"key").unwrap(), None);
    append(&store, 3..6);
    assert_holds(&store, 6);
}

#[test]
fn reads_see_a_batch_before_it_is_durable() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    for round in 0..500_u32 {
        let key = |round: u32| format!("k/{round:04}").into_bytes();
        let mut batch = Batch::default();
        batch.put(&key(round), round.to_string());
        batch.put(b"l", "outside the prefix");
        batch.delete(&key(round.wrapping_sub(2)));
        store.commit(batch).unwrap();
        assert_eq!(store.get(&key(round)).unwrap().unwrap(), round.to_string());
        let keys = |after| store.scan(b"k/", after).map(|pair| pair.unwrap().0).collect::<Vec<_>>();
        assert_eq!(keys(None), (round.saturating_sub(1)..=round).map(key).collect::<Vec<_>>());
        let last = key(round);
        assert!(keys(Some(&last)).is_empty());
    }
}

#[test]
fn the_longest_keys_hold_values_of_any_length() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let key = |seed| noise(seed, KEY_BYTES_MAX);
    let value = |seed: usize| noise(seed, [0, 1024, 1025, 60_000][seed % 4]);
    for seed in 0..200 {
        let mut batch = Batch::default();
        batch.put(&key(seed), value(seed));
        store.commit(batch).unwrap();
    }
    store.compact().unwrap();
    drop(store);
    let store = open(folder.path()).unwrap();
    for seed in 0..200 {
        assert_eq!(store.get(&key(seed)).unwrap().unwrap(), value(seed));
    }
    let mut batch = Batch::default();
    batch.put(&noise(0, KEY_BYTES_MAX + 1), "");
    assert!(matches!(store.commit(batch), Err(Error::KeyTooLong(_))));
}

#[test]
fn commits_that_nobody_waits_for_cannot_run_far_ahead_of_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let value = bytes::Bytes::from(vec![7; 4 * 1024 * 1024]);
    for position in 0..40 {
        let mut batch = Batch::default();
        batch.append(entry(position));
        batch.put(&position.to_be_bytes(), value.clone());
        store.commit(batch).unwrap();
        // Four are gathering at most, and four being written.
        assert!(position + 1 - store.size() <= 8);
    }
}

/// Changes the file that a new store writes first, up to the end of its last frame.
fn edit_journal(folder: &Path, edit: impl FnOnce(&mut [u8])) {
    let mut bytes = fs::read(folder.join("state/journal-0")).unwrap();
    let end = bytes.iter().rposition(|byte| *byte != 0).unwrap();
    edit(&mut bytes[..=end]);
    fs::write(folder.join("state/journal-0"), bytes).unwrap();
}

/// As if the last frames had never been synced.
fn forget_progress(folder: &Path) {
    fs::remove_file(folder.join("state/reached")).unwrap();
}

#[test]
fn a_gap_ends_the_journal_only_if_nothing_after_it_was_synced() {
    for (durability, size) in
        [(crate::Durability::Process, Some(1)), (crate::Durability::Synced, None)]
    {
        let folder = tempfile::tempdir().unwrap();
        let store =
            Store::open(folder.path(), Options { durability, ..Options::default() }).unwrap();
        (0..3).for_each(|position| append(&store, position..position + 1));
        drop(store);
        forget_progress(folder.path());
        edit_journal(folder.path(), |bytes| bytes[4096..8192].fill(0));
        assert_eq!(open(folder.path()).ok().map(|store| store.size()), size);
        if size.is_some() {
            append(&open(folder.path()).unwrap(), 1..2);
            assert_holds(&open(folder.path()).unwrap(), 2);
        }
    }
}

#[test]
fn damage_to_history_is_an_error_and_never_a_wrong_answer() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    append(&store, 0..200);
    wait_for(&folder.path().join("index/0000000002-0000000003.run"));
    drop(store);
    let read_all = || {
        let store = open(folder.path())?;
        (0..200).try_for_each(|position| {
            assert_eq!(store.find(&entry(position).id())?, Some((position, entry(position))));
            assert_eq!(store.snapshot(position)?.root()?, root_of(0..position));
            Ok::<_, Error>(())
        })
    };
    for file in ["tree", "index/0000000000-0000000001.run"].map(|file| folder.path().join(file)) {
        let mut bytes = fs::read(&file).unwrap();
        bytes[3] ^= 1;
        fs::write(&file, bytes).unwrap();
        assert!(matches!(read_all(), Err(Error::Rebuildable(named)) if named == file));
        fs::remove_file(file).unwrap();
        read_all().unwrap();
    }
    let [first, second] = [0, 1].map(|n| folder.path().join(format!("epochs/000000000{n}.epoch")));
    fs::copy(&second, &first).unwrap();
    assert!(read_all().unwrap_err().to_string().contains("another epoch's"));
    fs::remove_file(first).unwrap();
    assert!(open(folder.path()).err().unwrap().to_string().contains("is missing"));
}

#[test]
fn a_torn_last_write_costs_only_its_own_group() {
    let tears: [fn(&mut [u8]); 4] = [
        |frame| frame[1..].fill(0),
        |frame| frame[..30].fill(0),
        |frame| frame[600..1100].fill(7),
        |frame| *frame.last_mut().unwrap() ^= 1,
    ];
    for tear in tears {
        let folder = tempfile::tempdir().unwrap();
        let store = open(folder.path()).unwrap();
        append(&store, 0..5);
        drop(store);
        let store = open(folder.path()).unwrap();
        let mut batch = Batch::default();
        batch.append(entry(5));
        batch.put(b"torn", noise(0, 2000));
        store.commit(batch).unwrap().wait().unwrap();
        drop(store);
        forget_progress(folder.path());
        edit_journal(folder.path(), |bytes| tear(bytes.chunks_mut(4096).next_back().unwrap()));
        let store = open(folder.path()).unwrap();
        assert_eq!((store.size(), store.get(b"torn").unwrap()), (5, None));
        append(&store, 5..9);
        drop(store);
        assert_holds(&open(folder.path()).unwrap(), 9);
    }
}

#[test]
fn a_store_that_will_not_open_is_never_replaced() {
    let harms: [fn(&Path); 9] = [
        |path| fs::write(path.join("state/journal-0"), "").unwrap(),
        |path| edit_journal(path, |bytes| bytes.fill(0)),
        |path| fs::remove_file(path.join("state/journal-1")).unwrap(),
        |path| edit_journal(path, |bytes| bytes[40] ^= 1),
        |path| fs::remove_dir_all(path.join("state")).unwrap(),
        |path| fs::remove_file(path.join("format")).unwrap(),
        |path| fs::write(path.join("state/manifest"), "").unwrap(),
        |path| fs::remove_file(path.join("state/0000000000.changes")).unwrap(),
        |path| edit_journal(path, |bytes| *bytes.last_mut().unwrap() ^= 1),
    ];
    for harm in harms {
        let folder = tempfile::tempdir().unwrap();
        append(&open(folder.path()).unwrap(), 0..5);
        harm(folder.path());
        for _ in 0..2 {
            assert!(matches!(open(folder.path()).err(), Some(Error::Damaged(_))));
        }
    }
}

#[test]
fn a_newer_format_and_a_second_opener_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    assert!(Store::is_in_use(folder.path()));
    assert!(matches!(open(folder.path()).err(), Some(Error::InUse(_))));
    drop(store);
    assert!(!Store::is_in_use(folder.path()));
    let format = BTreeMap::from([("version", 3)]);
    fs::write(folder.path().join("format"), rmp_serde::to_vec(&format).unwrap()).unwrap();
    assert!(matches!(open(folder.path()).err(), Some(Error::NewerFormat { found: 3, known: 2 })));
}

/// As RFC 9162 defines it, with nothing stored.
fn root_of(positions: std::ops::Range<u64>) -> TreeHash {
    let hash = |parts: &[&[u8]]| Sha256::digest(parts.concat()).into();
    match positions.end - positions.start {
        0 => hash(&[]),
        1 => hash(&[&[0], &entry(positions.start).id()]),
        width => {
            let middle = positions.start + width.next_power_of_two() / 2;
            hash(&[&[1], &root_of(positions.start..middle), &root_of(middle..positions.end)])
        }
    }
}

#[test]
fn the_tree_is_the_same_at_every_size_after_a_restart_and_without_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let check = |store: &Store| {
        for size in 0..=store.size() {
            assert_eq!(store.snapshot(size).unwrap().root().unwrap(), root_of(0..size), "{size}");
        }
        assert!(matches!(store.snapshot(store.size() + 1), Err(Error::BeyondTheLog)));
    };
    let store = open(folder.path()).unwrap();
    append(&store, 0..230);
    wait_for(&folder.path().join("epochs/0000000002.epoch"));
    check(&store);
    drop(store);
    let store = open(folder.path()).unwrap();
    append(&store, 230..400);
    wait_for(&folder.path().join("epochs/0000000005.epoch"));
    check(&store);
    drop(store);
    fs::remove_file(folder.path().join("tree")).unwrap();
    let store = open(folder.path()).unwrap();
    append(&store, 400..520);
    check(&store);
}

#[test]
fn a_dump_is_of_one_moment_whatever_is_committed_meanwhile() {
    let folder = tempfile::tempdir().unwrap();
    let copy = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let set = |changes: &[(usize, Option<usize>)]| {
        let mut batch = Batch::default();
        for (key, seed) in changes {
            match seed {
                Some(seed) => batch.put(&key.to_be_bytes(), vec![*seed as u8; 1024 * 1024]),
                None => batch.delete(&key.to_be_bytes()),
            }
        }
        store.commit(batch).unwrap().wait().unwrap();
    };
    set(&Vec::from_iter((0..12).map(|key| (key * 2, Some(key)))));
    append(&store, 0..200);
    let before: Vec<_> = store.scan(b"", None).map(Result::unwrap).collect();

    let dump = store.dump().unwrap();
    let mut loader = Loader::new(copy.path()).unwrap();
    assert!(matches!(store.dump(), Err(Error::DumpUnderWay)));
    for (round, chunk) in dump.enumerate() {
        loader.load(&chunk.unwrap()).unwrap();
        set(&[(round * 4, None), (20 - round, Some(99)), (22, Some(round)), (23 + round, Some(1))]);
        append(&store, 200 + round as u64..201 + round as u64);
    }
    let restored = loader.finish().unwrap();
    assert!(restored.scan(b"", None).map(Result::unwrap).eq(before));
    assert_holds(&restored, 200);
    assert!(store.dump().is_ok());
}

#[test]
fn a_dump_that_lacks_a_chunk_does_not_load() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let mut batch = Batch::default();
    batch.put(b"key", "value");
    store.commit(batch).unwrap();
    append(&store, 0..10);
    let chunks: Vec<_> = store.dump().unwrap().map(Result::unwrap).collect();
    for left_out in 0..chunks.len() {
        let copy = tempfile::tempdir().unwrap();
        let mut loader = Loader::new(copy.path()).unwrap();
        let mut rest = chunks.iter().enumerate().filter(|(place, _)| *place != left_out);
        let loaded = rest.try_for_each(|(_, chunk)| loader.load(chunk));
        assert!(matches!(loaded.and_then(|()| loader.finish()), Err(Error::BadCopy(_))));
    }
}

#[test]
fn archived_entries_keep_their_places_and_come_back_whole() {
    let [folder, shelf] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let store = open(folder.path()).unwrap();
    append(&store, 0..200);
    wait_for(&folder.path().join("index/0000000002-0000000003.run"));
    let root = store.snapshot(40).unwrap().root().unwrap();
    drop(store);

    assert!(Archive::open(folder.path(), &folder.path().join("epochs")).is_err());
    let archive = Archive::open(folder.path(), shelf.path()).unwrap();
    let stay = |kept| kept == stream(0);
    let put_away = || archive.put_away(|last| last.sequence < 50, stay);
    assert_eq!(put_away().unwrap(), Moved { epochs: 2, entries: 85, ..Moved::default() });
    assert_eq!(put_away().unwrap(), Moved::default());

    // Neither is needed, since both are made again from the ids.
    fs::remove_dir_all(folder.path().join("index")).unwrap();
    fs::remove_file(folder.path().join("tree")).unwrap();
    let store = open(folder.path()).unwrap();
    assert_eq!(store.snapshot(40).unwrap().root().unwrap(), root);
    assert_eq!(store.find(&entry(3).id()).unwrap(), Some((3, entry(3))));
    assert_eq!(store.find(&entry(4).id()).unwrap(), Some((4, entry(4).archived())));

    let [first, second] = [0, 1].map(|n| shelf.path().join(format!("000000000{n}.epoch")));
    let genuine = fs::read(&first).unwrap();
    fs::copy(second, &first).unwrap();
    assert!(matches!(archive.bring_back(stay), Err(Error::WrongArchive(_))));
    fs::write(first, genuine).unwrap();
    assert_eq!(
        archive.bring_back(stay).unwrap(),
        Moved { epochs: 2, entries: 85, ..Moved::default() }
    );
    assert_holds(&store, 200);
}
