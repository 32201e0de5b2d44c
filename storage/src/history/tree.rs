//! The hashes of the log's RFC 9162 tree, for every whole subtree of a block or more.
//!
//! They lie in the order in which they were completed, so each has a fixed place and the file
//! only grows. It holds nothing of its own: a missing file is made again from the epochs.

use std::{fs::File, io::Write, os::unix::fs::FileExt, path::Path};

use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use super::ENTRIES_PER_BLOCK;
use crate::{EntryId, Error, error::Result, files};

/// A node of the log's Merkle tree.
pub type TreeHash = [u8; 32];

/// With a CRC-32 of it and its place. A checkpoint with a wrong root could never be taken back.
const HASH_BYTES: u64 = 32 + 4;
pub(super) const BLOCK_LEVEL: u32 = ENTRIES_PER_BLOCK.ilog2();

pub(super) struct Tree {
    file: File,
    path: std::path::PathBuf,
    growth: RwLock<Growth>,
}

#[derive(Default)]
struct Growth {
    leaves: u64,
    /// The whole subtrees that the leaves make up, the largest first.
    peaks: Vec<TreeHash>,
    /// How many hashes the file has.
    stored: u64,
    /// Those that come after them.
    recent: Vec<TreeHash>,
}

impl Tree {
    /// The tree of the sealed blocks. `read_ids` is used only if the file lacks some of it.
    pub(super) fn open(
        path: &Path,
        blocks: u64,
        read_ids: impl Fn(u64) -> Result<Vec<EntryId>>,
    ) -> Result<Self> {
        if !has_all(path, blocks) {
            files::publish(path, |file| {
                let mut growth = Growth::default();
                (0..blocks).try_for_each(|block| {
                    read_ids(block)?.iter().for_each(|id| growth.push(id));
                    Ok(file.write_all(&with_checksums(
                        hashes_in(block),
                        &std::mem::take(&mut growth.recent),
                    ))?)
                })
            })?;
        }
        Self::read(File::options().read(true).write(true).open(path)?, path, blocks)
    }

    /// Refuses a file that [`open`](Self::open) would.
    pub(super) fn check(path: &Path, blocks: u64) -> Result<()> {
        if has_all(path, blocks) {
            Self::read(File::open(path)?, path, blocks)?;
        }
        Ok(())
    }

    fn read(file: File, path: &Path, blocks: u64) -> Result<Self> {
        let leaves = blocks * ENTRIES_PER_BLOCK;
        let stored = hashes_in(blocks);
        let tree = Self {
            file,
            path: path.to_owned(),
            growth: RwLock::new(Growth { leaves, stored, ..Growth::default() }),
        };
        let levels = (BLOCK_LEVEL..u64::BITS).rev().filter(|level| leaves >> level & 1 == 1);
        let peaks = levels
            .map(|level| tree.subtree(level, (leaves >> level) - 1))
            .collect::<Result<_>>()?;
        tree.growth.write().peaks = peaks;
        Ok(tree)
    }

    pub(super) fn extend<'a>(&self, ids: impl Iterator<Item = &'a EntryId>) {
        let mut growth = self.growth.write();
        ids.for_each(|id| growth.push(id));
    }

    /// Moves the hashes of the first blocks from memory to the file. Only one thread may call it.
    pub(super) fn seal(&self, blocks: u64) -> Result<()> {
        let (stored, hashes) = {
            let growth = self.growth.read();
            (growth.stored, growth.recent[..(hashes_in(blocks) - growth.stored) as usize].to_vec())
        };
        self.file.write_all_at(&with_checksums(stored, &hashes), stored * HASH_BYTES)?;
        self.file.sync_data()?;
        let mut growth = self.growth.write();
        growth.recent.drain(..hashes.len());
        growth.stored += hashes.len() as u64;
        Ok(())
    }

    /// The hash of the `index`th subtree of `2^level` leaves.
    pub(super) fn subtree(&self, level: u32, index: u64) -> Result<TreeHash> {
        let height = level - BLOCK_LEVEL;
        let place = hashes_in(((index + 1) << height) - 1) + u64::from(height);
        let growth = self.growth.read();
        if let Some(recent) = place.checked_sub(growth.stored) {
            return growth.recent.get(recent as usize).copied().ok_or(Error::BeyondTheLog);
        }
        drop(growth);
        let mut stored = [0; HASH_BYTES as usize];
        self.file.read_exact_at(&mut stored, place * HASH_BYTES)?;
        let hash = std::array::from_fn(|byte| stored[byte]);
        if with_checksums(place, &[hash]) == stored {
            Ok(hash)
        } else {
            Err(Error::Rebuildable(self.path.clone()))
        }
    }
}

impl Growth {
    fn push(&mut self, id: &EntryId) {
        let mut hash = leaf(id);
        for level in 0..=self.leaves.trailing_ones() {
            if level > 0 {
                hash = node(&self.peaks.pop().unwrap_or_default(), &hash);
            }
            if level >= BLOCK_LEVEL {
                self.recent.push(hash);
            }
        }
        self.peaks.push(hash);
        self.leaves += 1;
    }
}

fn with_checksums(first_place: u64, hashes: &[TreeHash]) -> Vec<u8> {
    let checked = |(hash, place): (&TreeHash, u64)| {
        [&hash[..], &crc32fast::hash(&[&hash[..], &place.to_be_bytes()].concat()).to_be_bytes()]
            .concat()
    };
    hashes.iter().zip(first_place..).flat_map(checked).collect()
}

fn hashes_in(blocks: u64) -> u64 {
    2 * blocks - u64::from(blocks.count_ones())
}

pub(super) fn leaf(id: &EntryId) -> TreeHash {
    Sha256::new().chain_update([0]).chain_update(id).finalize().into()
}

pub(super) fn node(left: &TreeHash, right: &TreeHash) -> TreeHash {
    Sha256::new().chain_update([1]).chain_update(left).chain_update(right).finalize().into()
}

fn has_all(path: &Path, blocks: u64) -> bool {
    path.metadata().is_ok_and(|file| file.len() >= hashes_in(blocks) * HASH_BYTES)
}
