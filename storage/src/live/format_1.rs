//! Converts the state of format 1, which was all in sled, to one table.
//!
//! sled changes its files when it opens them, even if that fails. So it is given a copy.

use std::{fs, panic::catch_unwind, path::Path, sync::Arc};

use bytes::Bytes;
use serde::Deserialize;

use super::{
    database::{scratch_folder, translate},
    decode,
    extent::ExtentFile,
    journal::{Journal, Mark},
    layers::table_path,
    manifest::{Listed, Manifest, Shape},
    opening::publish_first,
    reached::Reached,
    saving::weight,
    table::TableWriter,
};
use crate::{Error, error::Result};

const SEGMENT_BYTES: usize = 2 * 1024 * 1024;
const CACHE_BYTES: u64 = 32 * 1024 * 1024;
/// The journal's mark.
const MARK: &[u8] = b"Mborn";
/// Two serial numbers: up to the first the journal need not go back, and up to the second it must go on.
const SAVED: &[u8] = b"Msaved";
/// Before a key and a number: a piece of that key's value.
const PIECES: u8 = b'P';

#[derive(Deserialize)]
enum Stored {
    Whole(Bytes),
    Pieces(u32),
}

/// Reads the folder `old`, and fills the empty folder `new`.
pub(crate) fn convert(old: &Path, new: &Path) -> Result<()> {
    if !fs::metadata(old.join("db")).is_ok_and(|file| file.len() > 0) {
        return Err(Error::damaged("its live database is missing"));
    }
    let copy = scratch_folder(new)?;
    copy_sled_files(old, copy.path())?;
    Journal::copy(old, new)?;
    catch_unwind(|| write_table(copy.path(), new))
        .map_err(|_| Error::damaged("its live database is unreadable"))?
}

fn copy_sled_files(from: &Path, to: &Path) -> Result<()> {
    for file in fs::read_dir(from)? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        if file.path().is_dir() {
            fs::create_dir(to.join(&name))?;
            copy_sled_files(&file.path(), &to.join(&name))?;
        // A kill during start-up left half a snapshot, which sled would take for the newest.
        } else if !name.starts_with("journal-") && !name.ends_with(".generating") {
            fs::copy(file.path(), to.join(&name))?;
        }
    }
    Ok(())
}

fn write_table(sled_folder: &Path, new: &Path) -> Result<()> {
    let config = sled::Config::new().path(sled_folder).segment_size(SEGMENT_BYTES);
    let config = config.cache_capacity(CACHE_BYTES).temporary(true).flush_every_ms(None);
    let db = config.open().map_err(translate)?;
    let mark = get(&db, MARK)?.and_then(|mark| Mark::try_from(&mark[..]).ok());
    let mark = mark.ok_or_else(|| Error::damaged("its live database reads as empty"))?;
    let (saved, reached) = get(&db, SAVED)?.map_or(Ok((0, 0)), |serials| decode(&serials))?;

    let file = ExtentFile::create(table_path(new, 0))?;
    let mut table = TableWriter::new(Arc::clone(&file));
    let mut live_bytes = 0;
    for key in db.range(..[PIECES]).keys().chain(db.range([PIECES + 1]..).keys()) {
        let key = key.map_err(translate)?;
        if let Some(value) = get(&db, &key)?.filter(|_| key != MARK && key != SAVED) {
            live_bytes += weight(&key, value.len());
            table.add(Bytes::copy_from_slice(&key), Some(value))?;
        }
    }
    let shape = Shape::Table(table.finish()?);
    Reached::open(new)?.write(reached)?;
    let layers = vec![Listed { number: 0, length: file.length(), shape }];
    // It matches no token, so a compaction follows, and clears old erasures from the journal too.
    let erasure = Some(Bytes::new());
    publish_first(Manifest { mark, saved, live_bytes, erasure, layers }, new)
}

fn get(db: &sled::Db, key: &[u8]) -> Result<Option<Bytes>> {
    let read = |key: &[u8]| db.get(key).map_err(translate)?.map(|raw| decode(&raw)).transpose();
    let count = match read(key)? {
        None => return Ok(None),
        Some(Stored::Whole(value)) => return Ok(Some(value)),
        Some(Stored::Pieces(count)) => count,
    };
    let mut value = Vec::new();
    for number in 0..count {
        match read(&[&[PIECES], key, &number.to_be_bytes()].concat())? {
            Some(Stored::Whole(piece)) => value.extend_from_slice(&piece),
            _ => return Err(Error::damaged("a piece of a value is missing")),
        }
    }
    Ok(Some(value.into()))
}
