//! sled, as the sorted map of the keys that have changed lately.
//!
//! sled's files cannot be trusted after a loss of power, or after damage: it writes while it reads,
//! its flush is no sync, and it takes a bad checksum for the end of its log. So no database here is
//! ever opened twice. Each start makes a new one from the file of changes.

use std::{fs::Permissions, os::unix::fs::PermissionsExt, path::Path};

use bytes::Bytes;
use tempfile::TempDir;

use super::{decode, encode, extent::Stored};
use crate::{Error, error::Result};

/// What the name of a database's folder begins with.
pub(super) const PREFIX: &str = "sled-";
const CACHE_BYTES: u64 = 8 * 1024 * 1024;

pub(super) struct Database {
    db: sled::Db,
    /// Last, so that it goes after the database.
    folder: TempDir,
}

impl Database {
    /// An empty one, in a new folder below `parent`.
    pub(super) fn create(parent: &Path) -> Result<Self> {
        let folder = scratch_folder(parent)?;
        let config = sled::Config::new().path(folder.path()).cache_capacity(CACHE_BYTES);
        let db = config.temporary(true).flush_every_ms(None).open().map_err(translate)?;
        Ok(Self { db, folder })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Stored>> {
        self.db.get(key).map_err(translate)?.map(|stored| decode(&stored)).transpose()
    }

    /// The first key from `from` on.
    pub(super) fn next(&self, from: &[u8]) -> Result<Option<(Bytes, Stored)>> {
        let found = self.db.range(from..).next().transpose().map_err(translate)?;
        found.map(|(key, stored)| Ok((Bytes::copy_from_slice(&key), decode(&stored)?))).transpose()
    }

    pub(super) fn insert(&self, key: &[u8], stored: &Stored) -> Result<()> {
        self.db.insert(key, encode(stored)?).map(drop).map_err(translate)
    }
}

/// A folder that only this user can read, and that goes when it is dropped.
pub(crate) fn scratch_folder(parent: &Path) -> Result<TempDir> {
    let private = Permissions::from_mode(0o700);
    Ok(tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?)
}

pub(super) fn translate(error: sled::Error) -> Error {
    match error {
        sled::Error::Io(error) => error.into(),
        other => Error::damaged(other),
    }
}
