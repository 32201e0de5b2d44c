//! sled. Every type of its, and every way round one of its traps, is in this file.

use std::{
    fs::{self, File},
    ops::Bound,
    path::Path,
};

use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::{Space, Writes, decode, encode};
use crate::{Error, error::Result, files};

/// sled moves a page over a quarter of a segment to a file that it never syncs. A page holds up
/// to about 20 values or 320 keys, so with these sizes and the longest keys it stays under that.
const SEGMENT_BYTES: usize = 2 * 1024 * 1024;
const PIECE_BYTES: usize = 8192;
const CACHE_BYTES: u64 = 32 * 1024 * 1024;

#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    Whole(#[serde(with = "serde_bytes")] &'a [u8]),
    Pieces(u32),
}

pub(super) struct Database {
    db: sled::Db,
    file: File,
    /// Keeps a batch from landing between two pieces of one read.
    applying: RwLock<()>,
    /// The system reports a failed sync only once, so a second try would seem to work.
    failure: std::sync::OnceLock<Error>,
}

impl Database {
    pub(super) fn open(path: &Path) -> Result<Self> {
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
        Self::create(path)
    }

    pub(super) fn create(path: &Path) -> Result<Self> {
        // sled's threads keep its lock for a moment after an earlier database here was dropped.
        if let Ok(file) = File::open(path.join("db")) {
            crate::folder::lock_patiently(&file)?;
            file.unlock()?;
            files::distrust_cache(&file)?;
        }
        let config =
            sled::Config::new().path(path).segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES);
        let opened = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            config.flush_every_ms(None).open()
        }));
        let db = opened
            .map_err(|_| Error::damaged("its live database is unreadable"))?
            .map_err(translate)?;
        // sled has just renamed a snapshot, and does not sync its name.
        files::sync(path)?;
        Ok(Self {
            db,
            file: File::open(path.join("db"))?,
            applying: RwLock::new(()),
            failure: Default::default(),
        })
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let _steady = self.applying.read();
        let stored = self.db.get(key).map_err(translate)?;
        stored.map(|stored| self.assemble(key, &stored)).transpose()
    }

    /// The first key within `from`.
    pub(super) fn next_key(&self, from: Bound<&[u8]>) -> Result<Option<Vec<u8>>> {
        let found = self.db.range::<&[u8], _>((from, Bound::Unbounded)).next();
        Ok(found.transpose().map_err(translate)?.map(|(key, _)| key.to_vec()))
    }

    /// Makes all writes durable or none. One thread at a time may call this.
    ///
    /// sled reuses space once it believes the replacement durable, which is true only after our
    /// own sync. Within a batch it believes nothing, so every write is in one.
    pub(super) fn apply(&self, writes: &Writes) -> Result<()> {
        self.failure
            .get()
            .cloned()
            .map_or_else(|| self.try_to_apply(writes), Err)
            .inspect_err(|error| _ = self.failure.set(error.clone()))
    }

    fn try_to_apply(&self, writes: &Writes) -> Result<()> {
        let (mut batch, mut changes) = (sled::Batch::default(), false);
        for (key, value) in writes {
            let old = self.db.get(key).map_err(translate)?;
            changes |= old.is_some() || value.is_some();
            if let Some(Stored::Pieces(count)) = old.as_deref().map(decode).transpose()? {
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
        if !changes {
            return Ok(());
        }
        let alone = self.applying.write();
        self.db.apply_batch(batch).map_err(translate)?;
        drop(alone);
        self.db.flush().map_err(translate)?;
        // sled's flush ends in sync_file_range, which neither empties the disk's cache nor
        // records the file's length.
        Ok(self.file.sync_data()?)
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

fn piece_key(key: &[u8], number: u32) -> Vec<u8> {
    [&[Space::Pieces as u8], key, &number.to_be_bytes()].concat()
}

fn translate(error: sled::Error) -> Error {
    match error {
        sled::Error::Io(error) => error.into(),
        other => Error::damaged(other),
    }
}
