//! A look at a store's keys and values that changes nothing, even while a host has it open.

use std::{env, ops::Bound, path::Path};

use bytes::Bytes;
use tempfile::TempDir;

use crate::{
    Options, Store,
    error::Result,
    folder::{self, Format},
    history::History,
    live::{self, Access, Live, Space},
};

/// A host that saves or compacts just then can spoil a reading.
const TRIES_MAX: usize = 10;

/// A store's keys and values as of one commit. It has none of the log.
pub struct Reader {
    live: Live,
    _scratch: TempDir,
}

impl Reader {
    /// Reads the store in a folder, which it neither locks nor upgrades.
    pub fn open(path: &Path) -> Result<Self> {
        let mut outcome = Self::try_to_open(path);
        for _ in 1..TRIES_MAX {
            if outcome.is_err() && Store::is_in_use(path) {
                outcome = Self::try_to_open(path);
            }
        }
        outcome
    }

    /// The value of a key.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.live.get(&Space::Values.key(key))
    }

    /// The keys that begin with `prefix`, in order, with their values.
    pub fn scan(&self, prefix: &[u8]) -> impl Iterator<Item = Result<(Vec<u8>, Bytes)>> + use<'_> {
        let prefix = Space::Values.key(prefix);
        let mut from = Bound::Included(prefix.clone());
        let mut next = move || {
            let found = self.live.next(&prefix, from.as_ref().map(Vec::as_slice))?;
            let Some((key, value)) = found else { return Ok(None) };
            let pair = (key[1..].to_vec(), value.read()?);
            from = Bound::Excluded(key);
            Ok(Some(pair))
        };
        std::iter::from_fn(move || next().transpose())
    }

    fn try_to_open(path: &Path) -> Result<Self> {
        let scratch = live::scratch_folder(&env::temp_dir())?;
        let mut state = folder::state(path);
        let format = Format::read(path)?;
        if format.is_first() {
            live::convert_format_1(&folder::first_state(path), scratch.path())?;
            state = scratch.path().to_owned();
        }
        let live = Live::open(&state, Access::Read, scratch.path(), Options::default())?;
        History::check(path, &live, format.entries_per_epoch)?;
        Ok(Self { live, _scratch: scratch })
    }
}
