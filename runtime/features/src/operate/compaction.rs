//! Compaction on request: of a running host's store, or of one at rest.

use std::{fs, path::Path};

use agtp_storage::{Options, Store};
use serde::{Deserialize, Serialize};

use crate::{Deployment, Error};

/// What a compaction has done.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Compacted {
    /// The size of `data/` before it.
    pub bytes_before: u64,
    /// The size of `data/` after it.
    pub bytes_after: u64,
    /// How much of that is current state. Most of the rest is the log.
    pub live_state_bytes: u64,
}

impl Deployment {
    /// Compacts the store while no host is running. A running one is asked by `OPTIMIZE /store`.
    pub fn compact_at_rest(&self) -> Result<Compacted, Error> {
        if !Store::exists(&self.data()) {
            let cause = "this deployment has no store yet, so there is nothing to compact";
            return Err(Error::Refused(cause.to_owned()));
        }
        Ok(compact(&Store::open(&self.data(), Options::default())?, &self.data())?)
    }
}

pub(crate) fn compact(store: &Store, data: &Path) -> Result<Compacted, agtp_storage::Error> {
    let bytes_before = folder_bytes(data);
    store.compact()?;
    let live_state_bytes = store.state_size().live_bytes;
    Ok(Compacted { bytes_before, bytes_after: folder_bytes(data), live_state_bytes })
}

/// A file that goes while it is counted counts as nothing.
fn folder_bytes(folder: &Path) -> u64 {
    let size = |file: fs::DirEntry| match file.metadata() {
        Ok(found) if found.is_dir() => folder_bytes(&file.path()),
        found => found.map_or(0, |found| found.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
