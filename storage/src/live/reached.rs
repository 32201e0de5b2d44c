//! How far the journal is known to be synced.
//!
//! A damaged last frame looks like a write that a crash cut short. This note tells them apart: a
//! frame that it covers was whole once, so the store is refused rather than opened without it.

use std::{fs, fs::File, os::unix::fs::FileExt, path::Path};

use crate::error::Result;

const NAME: &str = "reached";

pub(super) struct Reached(File);

impl Reached {
    /// A note that is lost or damaged vouches for nothing, and the journal stands by itself.
    pub(super) fn read(folder: &Path) -> u64 {
        let bytes = fs::read(folder.join(NAME)).unwrap_or_default();
        let serial = bytes.first_chunk().map_or(0, |serial| u64::from_be_bytes(*serial));
        if bytes.starts_with(&with_checksum(serial)) { serial } else { 0 }
    }

    pub(super) fn open(folder: &Path) -> Result<Self> {
        Ok(Self(File::options().write(true).create(true).truncate(false).open(folder.join(NAME))?))
    }

    /// It outlasts the process at once, and a loss of power after [`sync`](Self::sync).
    pub(super) fn write(&self, serial: u64) -> Result<()> {
        Ok(self.0.write_all_at(&with_checksum(serial), 0)?)
    }

    pub(super) fn sync(&self) -> Result<()> {
        Ok(self.0.sync_data()?)
    }
}

fn with_checksum(serial: u64) -> Vec<u8> {
    let serial = serial.to_be_bytes();
    [&serial[..], &crc32fast::hash(&serial).to_be_bytes()].concat()
}
