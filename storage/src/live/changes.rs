//! The writes since the last compaction: a file that has them in the order in which they were
//! saved, and sled, which has each key's newest.

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    database::Database,
    decode, encode,
    extent::{Extent, ExtentFile, Stored},
};
use crate::error::Result;

/// Each start puts all of them into sled again, so these bound its time.
const WRITES_MAX: usize = 100_000;
const SLED_BYTES_MAX: usize = 64 * 1024 * 1024;

pub(super) struct Changes {
    pub(super) number: u64,
    pub(super) file: Arc<ExtentFile>,
    pub(super) database: Database,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    last: Option<Extent>,
    writes: usize,
    sled_bytes: usize,
}

/// Each block names the one before, and the manifest names the last.
#[derive(Serialize, Deserialize)]
struct Block {
    previous: Option<Extent>,
    writes: Vec<(Bytes, Stored)>,
}

impl Changes {
    /// Reads the file's blocks up to `last` into a new database below `scratch`.
    pub(super) fn open(
        number: u64,
        file: Arc<ExtentFile>,
        last: Option<Extent>,
        scratch: &Path,
    ) -> Result<Self> {
        let read = |extent| decode::<Block>(&file.read(extent)?);
        let mut newest_first = Vec::new();
        let mut next = last;
        while let Some(extent) = next {
            newest_first.push(extent);
            next = read(extent)?.previous;
        }
        let database = Database::create(scratch)?;
        let this = Self { number, file: Arc::clone(&file), database, totals: Mutex::default() };
        for extent in newest_first.into_iter().rev() {
            this.apply(extent, &read(extent)?)?;
        }
        Ok(this)
    }

    /// One thread at a time may call this. It does not sync.
    pub(super) fn append(&self, writes: Vec<(Bytes, Option<Bytes>)>) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let stored = writes.into_iter().map(|(key, value)| Ok((key, self.file.store(value)?)));
        let block = Block { previous: self.last(), writes: stored.collect::<Result<_>>()? };
        self.apply(self.file.append(&encode(&block)?)?, &block)
    }

    pub(super) fn last(&self) -> Option<Extent> {
        self.totals.lock().last
    }

    /// Whether it is time for them to move to a table.
    pub(super) fn is_full(&self) -> bool {
        let totals = self.totals.lock();
        totals.writes >= WRITES_MAX || totals.sled_bytes >= SLED_BYTES_MAX
    }

    /// Whether they are a tenth of what would fill it.
    pub(super) fn has_many(&self) -> bool {
        self.totals.lock().writes >= WRITES_MAX / 10
    }

    fn apply(&self, extent: Extent, block: &Block) -> Result<()> {
        let mut bytes = 0;
        for (key, stored) in &block.writes {
            self.database.insert(key, stored)?;
            bytes += key.len() + stored.inline_bytes();
        }
        let mut totals = self.totals.lock();
        totals.last = Some(extent);
        totals.writes += block.writes.len();
        totals.sled_bytes += bytes;
        Ok(())
    }
}
