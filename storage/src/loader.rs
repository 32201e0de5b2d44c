//! Makes a new store from the chunks of a dump.

use std::{
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use crate::{
    Batch, Error, Options, Store,
    dump::{Chunk, VERSION},
    error::Result,
    history::decompress,
    live::decode,
};

const PAUSE: Duration = Duration::from_millis(5);

/// Takes a [`Dump`](crate::Dump)'s chunks in their order.
pub struct Loader {
    folder: PathBuf,
    store: Option<Store>,
    values: u64,
    is_whole: bool,
}

impl Loader {
    /// A loader for a folder that holds no store.
    pub fn new(folder: &Path) -> Result<Self> {
        if Store::exists(folder) {
            return Err(Error::InUse(folder.to_owned()));
        }
        Ok(Self { folder: folder.to_owned(), store: None, values: 0, is_whole: false })
    }

    /// Commits one chunk. The last is held against the log's Merkle root.
    pub fn load(&mut self, chunk: &[u8]) -> Result<()> {
        let unreadable = |_| unfit("a part of it is unreadable");
        let bytes = decompress(chunk).map_err(unreadable)?;
        let mut batch = Batch::default();
        let store = match (decode(&bytes).map_err(unreadable)?, &self.store) {
            (Chunk::Begin { version: found, .. }, None) if found > VERSION => {
                return Err(Error::NewerFormat { found, known: VERSION });
            }
            (Chunk::Begin { entries_per_epoch, .. }, None) => {
                let options = Options { entries_per_epoch, ..Options::default() };
                self.store.insert(Store::open(&self.folder, options)?)
            }
            (Chunk::Values(values), Some(store)) if !self.is_whole => {
                self.values += values.len() as u64;
                values.into_iter().for_each(|(key, value)| batch.put(&key, value));
                store
            }
            (Chunk::Entries(entries), Some(store)) if !self.is_whole => {
                entries.into_iter().for_each(|entry| _ = batch.append(entry));
                store
            }
            (Chunk::End { values, size, root }, Some(store)) => {
                if (self.values, store.size()) != (values, size)
                    || store.snapshot(size)?.root()? != root
                {
                    return Err(unfit("its log does not hash to its root"));
                }
                self.is_whole = true;
                store
            }
            _ => return Err(unfit("its parts are out of order")),
        };
        store.commit(batch).map_err(unfit)?.wait()?;
        // Or the whole log would pile up in the live database.
        while store.is_sealing() {
            thread::sleep(PAUSE);
        }
        Ok(())
    }

    /// The store, if every chunk came.
    pub fn finish(self) -> Result<Store> {
        self.store.filter(|_| self.is_whole).ok_or_else(|| unfit("its end is missing"))
    }
}

fn unfit(cause: impl ToString) -> Error {
    Error::BadCopy(cause.to_string())
}
