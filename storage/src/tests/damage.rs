//! Whatever becomes of a file, a read gives the right value or an error.

use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::*;

const KEYS: usize = 60;
const ENTRIES: u64 = 200;

/// Every third key ends removed.
fn value(key: usize, version: usize) -> Option<Vec<u8>> {
    (version < 2 || !key.is_multiple_of(3))
        .then(|| noise(key + version, [9, 700, 3000][key % 7 % 3]))
}

fn write_version(store: &Store, version: usize) {
    for key in 0..KEYS {
        let mut batch = Batch::default();
        match value(key, version) {
            Some(value) => batch.put(&key.to_be_bytes(), value),
            None => batch.delete(&key.to_be_bytes()),
        }
        store.commit(batch).unwrap();
    }
    store.barrier().wait().unwrap();
}

/// It panics at a wrong answer, and returns the first refusal.
fn read_everything(store: &Store) -> Result<(), Error> {
    assert_eq!(store.size(), ENTRIES);
    for key in 0..KEYS {
        let expected = if key < 5 { Some(b"last".to_vec()) } else { value(key, 2) };
        assert!(store.get(&key.to_be_bytes())?.map(Vec::from) == expected, "key {key}");
    }
    let count = store.scan(b"", None).collect::<Result<Vec<_>, _>>()?.len();
    assert_eq!(count, (0..KEYS).filter(|key| *key < 5 || value(*key, 2).is_some()).count());
    for position in (0..ENTRIES).step_by(7) {
        assert_eq!(store.find(&entry(position).id())?, Some((position, entry(position))));
    }
    assert_eq!(store.snapshot(ENTRIES)?.root()?, root_of(0..ENTRIES));
    Ok(())
}

#[test]
fn a_flipped_bit_or_a_cut_file_gives_the_right_value_or_a_refusal() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    append(&store, 0..ENTRIES);
    wait_for(&folder.path().join("index/0000000002-0000000003.run"));
    // Older values stay in a table and among the changes, ready to be served by mistake.
    write_version(&store, 0);
    store.compact().unwrap();
    write_version(&store, 1);
    store.compact_recent();
    write_version(&store, 2);
    store.save_everything();
    for key in 0..5_usize {
        let mut batch = Batch::default();
        batch.put(&key.to_be_bytes(), "last");
        store.commit(batch).unwrap().wait().unwrap();
    }
    read_everything(&store).unwrap();
    drop(store);

    let sound = all_files(folder.path());
    let mut random = SmallRng::seed_from_u64(1);
    let mut refusals = 0;
    for (name, bytes) in sound.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let used = Vec::from_iter((0..bytes.len()).filter(|place| bytes[*place] != 0));
        for round in 0..12 {
            let place = match round {
                _ if used.is_empty() => 0,
                0 | 1 => used[used.len() - 1],
                _ => used[random.random_range(0..used.len())],
            };
            let mut files = sound.clone();
            let harmed = files.get_mut(name).unwrap();
            match round % 3 {
                0 => harmed.truncate(place),
                _ => harmed[place] ^= 1 << random.random_range(0..8),
            }
            let copy = tempfile::tempdir().unwrap();
            write_files(copy.path(), &files);
            let is_readable = crate::Reader::open(copy.path()).is_ok();
            let opened = open(copy.path());
            assert_eq!(is_readable, opened.is_ok(), "{name:?}, at {place}");
            match opened {
                Ok(store) => refusals += usize::from(read_everything(&store).is_err()),
                Err(_) => {
                    assert!(all_files(copy.path()) == files, "a failed open has changed something");
                    refusals += 1;
                }
            }
        }
    }
    assert!(refusals > 20, "{refusals}");
}
