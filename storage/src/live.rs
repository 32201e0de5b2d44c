//! The live database. Every sled type, and every way round a sled trap, is in this file.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    ops::Bound,
    path::Path,
};

use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Durability, Error, error::Result, files};

/// sled moves a page over a quarter of a segment to a file that it never syncs. A page holds up
/// to about 20 values or 320 keys, so with these sizes and the longest keys it stays under that.
const SEGMENT_BYTES: usize = 2 * 1024 * 1024;
const PIECE_BYTES: usize = 8192;
const CACHE_BYTES: u64 = 32 * 1024 * 1024;
/// Present in every database that we made, so that one which sled reset is noticed.
const BIRTHMARK: &[u8] = b"Mborn";

/// The first byte of a key says what it holds. `M` is for the store's own few keys.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Space {
    Heads = b'H',
    Blocks = b'L',
    Pieces = b'P',
    Values = b'V',
}

impl Space {
    pub(crate) fn key(self, rest: &[u8]) -> Vec<u8> {
        [&[self as u8], rest].concat()
    }
}

/// Keys with their new values; `None` removes.
pub(crate) type Writes = BTreeMap<Vec<u8>, Option<Bytes>>;

#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    Whole(#[serde(with = "serde_bytes")] &'a [u8]),
    Pieces(u32),
}

pub(crate) struct Live {
    db: sled::Db,
    file: File,
    /// Keeps a batch from landing between two pieces of one read.
    applying: RwLock<()>,
}

impl Live {
    pub(crate) fn create(path: &Path) -> Result<()> {
        let live = Self::start(path)?;
        live.apply(&Writes::from([(BIRTHMARK.to_vec(), Some(Bytes::new()))]))?;
        live.flush(Durability::Synced)
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        if !fs::metadata(path.join("db")).is_ok_and(|file| file.len() > 0) {
            return Err(Error::damaged("its live database is missing"));
        }
        // A kill during start-up leaves half a snapshot, which sled would take for the newest.
        for file in fs::read_dir(path)? {
            let file = file?.path();
            if file.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(file)?;
            }
        }
        let live = Self::start(path)?;
        live.get(BIRTHMARK)?.ok_or_else(|| Error::damaged("its live database reads as empty"))?;
        Ok(live)
    }

    fn start(path: &Path) -> Result<Self> {
        // sled's threads keep its lock for a moment after an earlier database here was dropped.
        if let Ok(file) = File::open(path.join("db")) {
            crate::folder::lock_patiently(&file)?;
            file.unlock()?;
        }
        let config =
            sled::Config::new().path(path).segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES);
        let db = config.flush_every_ms(None).open().map_err(translate)?;
        // sled has just written a snapshot, and does not sync it.
        for file in fs::read_dir(path)? {
            files::sync(&file?.path())?;
        }
        files::sync(path)?;
        Ok(Self { db, file: File::open(path.join("db"))?, applying: RwLock::new(()) })
    }

    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let _steady = self.applying.read();
        let stored = self.db.get(key).map_err(translate)?;
        stored.map(|stored| self.assemble(key, &stored)).transpose()
    }

    pub(crate) fn get_decoded<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// The first key within `from` that begins with `prefix`, and its value.
    pub(crate) fn next(
        &self,
        prefix: &[u8],
        from: Bound<&[u8]>,
    ) -> Result<Option<(Vec<u8>, Bytes)>> {
        let _steady = self.applying.read();
        let found = self.db.range::<&[u8], _>((from, Bound::Unbounded)).next();
        match found.transpose().map_err(translate)? {
            Some((key, stored)) if key.starts_with(prefix) => {
                Ok(Some((key.to_vec(), self.assemble(&key, &stored)?)))
            }
            _ => Ok(None),
        }
    }

    /// Applies all writes or none. Only the writer thread calls this.
    pub(crate) fn apply(&self, writes: &Writes) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            if let Some(old) = self.db.get(key).map_err(translate)?
                && let Stored::Pieces(count) = decode(&old)?
            {
                (0..count).for_each(|number| batch.remove(piece_key(key, number)));
            }
            match value {
                None => batch.remove(key.as_slice()),
                Some(value) if value.len() <= PIECE_BYTES => {
                    batch.insert(key.as_slice(), encode(&Stored::Whole(value))?);
                }
                Some(value) => {
                    let mut count = 0;
                    for piece in value.chunks(PIECE_BYTES) {
                        batch.insert(piece_key(key, count), encode(&Stored::Whole(piece))?);
                        count += 1;
                    }
                    batch.insert(key.as_slice(), encode(&Stored::Pieces(count))?);
                }
            }
        }
        let _alone = self.applying.write();
        self.db.apply_batch(batch).map_err(translate)
    }

    pub(crate) fn flush(&self, durability: Durability) -> Result<()> {
        self.db.flush().map_err(translate)?;
        if durability == Durability::Synced {
            // sled's flush ends in sync_file_range, which neither empties the disk's cache nor
            // records the file's length.
            self.file.sync_data()?;
        }
        Ok(())
    }

    fn assemble(&self, key: &[u8], stored: &[u8]) -> Result<Bytes> {
        let count = match decode(stored)? {
            Stored::Whole(value) => return Ok(Bytes::copy_from_slice(value)),
            Stored::Pieces(count) => count,
        };
        let mut value = Vec::new();
        for number in 0..count {
            let piece = self.db.get(piece_key(key, number)).map_err(translate)?;
            match piece.as_deref().map(decode).transpose()? {
                Some(Stored::Whole(piece)) => value.extend_from_slice(piece),
                _ => return Err(Error::damaged("a piece of a value is missing")),
            }
        }
        Ok(value.into())
    }
}

pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
    rmp_serde::to_vec(value).map_err(Error::damaged)
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(Error::damaged)
}

fn piece_key(key: &[u8], number: u32) -> Vec<u8> {
    [&[Space::Pieces as u8], key, &number.to_be_bytes()].concat()
}

fn translate(error: sled::Error) -> Error {
    match error {
        sled::Error::Io(error) => error.into(),
        other => Error::damaged(other),
    }
}
