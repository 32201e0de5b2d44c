//! A table: sorted keys with their values, in a file that never changes.
//!
//! It is a tree of blocks. A leaf has keys and values; a block above has each child's last key and
//! extent. So opening a table reads nothing, and a look-up reads one block for each level.

use std::{mem, sync::Arc};

use bytes::Bytes;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::{
    decode, encode,
    extent::{Extent, ExtentFile, Stored},
};
use crate::{Error, error::Result};

const BLOCK_BYTES: usize = 4096;
const BLOCKS_CACHED: usize = 2048;

type Block = Vec<(Bytes, Stored)>;

/// The blocks last used, by their table's number and their offset.
pub(super) struct BlockCache(Cache<(u64, u64), Arc<Block>>);

impl Default for BlockCache {
    fn default() -> Self {
        Self(Cache::new(BLOCKS_CACHED))
    }
}

/// A table's top block.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Root {
    extent: Extent,
    /// How many levels lie below it.
    height: usize,
}

pub(super) struct Table {
    pub(super) number: u64,
    pub(super) file: Arc<ExtentFile>,
    pub(super) root: Root,
    pub(super) cache: Arc<BlockCache>,
}

impl Table {
    /// The first key from `from` on.
    pub(super) fn next(&self, from: &[u8]) -> Result<Option<(Bytes, Stored)>> {
        let mut extent = self.root.extent;
        for _ in 0..self.root.height {
            match self.next_in(extent, from)? {
                Some((_, Stored::At(child))) => extent = child,
                Some(_) => return Err(Error::damaged("a table has a value above its leaves")),
                None => return Ok(None),
            }
        }
        self.next_in(extent, from)
    }

    fn next_in(&self, extent: Extent, from: &[u8]) -> Result<Option<(Bytes, Stored)>> {
        let read = || decode(&self.file.read(extent)?).map(Arc::new);
        let block = self.cache.0.get_or_insert_with(&(self.number, extent.offset), read)?;
        Ok(block.get(block.partition_point(|(key, _)| key < from)).cloned())
    }
}

/// Takes keys in rising order. It holds one unfinished block for each level.
pub(super) struct TableWriter {
    file: Arc<ExtentFile>,
    /// The leaves' first.
    levels: Vec<Level>,
}

#[derive(Default)]
struct Level {
    block: Block,
    bytes: usize,
}

impl TableWriter {
    pub(super) fn new(file: Arc<ExtentFile>) -> Self {
        Self { file, levels: vec![Level::default()] }
    }

    pub(super) fn add(&mut self, key: Bytes, value: Option<Bytes>) -> Result<()> {
        let stored = self.file.store(value)?;
        self.add_at(0, key, stored)
    }

    /// Writes what is left, and syncs the file.
    pub(super) fn finish(mut self) -> Result<Root> {
        let mut height = 0;
        while height + 1 < self.levels.len() {
            self.write_block(height)?;
            height += 1;
        }
        let extent = self.file.append(&encode(&self.levels[height].block)?)?;
        self.file.sync()?;
        Ok(Root { extent, height })
    }

    fn add_at(&mut self, height: usize, key: Bytes, stored: Stored) -> Result<()> {
        if height == self.levels.len() {
            self.levels.push(Level::default());
        }
        let level = &mut self.levels[height];
        level.bytes += key.len() + stored.inline_bytes();
        level.block.push((key, stored));
        if level.bytes >= BLOCK_BYTES { self.write_block(height) } else { Ok(()) }
    }

    fn write_block(&mut self, height: usize) -> Result<()> {
        let Level { block, .. } = mem::take(&mut self.levels[height]);
        let Some((last, _)) = block.last() else { return Ok(()) };
        let extent = self.file.append(&encode(&block)?)?;
        self.add_at(height + 1, last.clone(), Stored::At(extent))
    }
}
