//! The newest entries, in the live database under the position of each group's first.

use std::ops::Bound;

use super::block::{self, ENTRIES_PER_BLOCK, Packer};
use crate::{
    Entry, EntryId, Error,
    error::Result,
    live::{Live, Space, Writes},
};

const PREFIX: &[u8] = &[Space::Blocks as u8];

/// Adds a group's entries to `writes`, cut so that no value crosses a block's edge.
pub(crate) fn pack(
    packer: &mut Packer,
    mut position: u64,
    mut entries: &[(Entry, EntryId)],
    writes: &mut Writes,
) -> Result<()> {
    while !entries.is_empty() {
        let room = (ENTRIES_PER_BLOCK - position % ENTRIES_PER_BLOCK) as usize;
        let (part, rest) = entries.split_at(room.min(entries.len()));
        writes.insert(key(position), Some(packer.pack(part)?.into()));
        position += part.len() as u64;
        entries = rest;
    }
    Ok(())
}

/// As much of a block as the tail holds.
pub(super) fn read_block(live: &Live, number: u64) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    while (entries.len() as u64) < ENTRIES_PER_BLOCK {
        let position = number * ENTRIES_PER_BLOCK + entries.len() as u64;
        let Some(part) = live.get(&key(position))? else { break };
        entries.extend(block::unpack(&part)?);
    }
    Ok(entries)
}

pub(super) fn check_ends_at(live: &Live, position: u64) -> Result<()> {
    match live.next(PREFIX, Bound::Included(&key(position)))? {
        Some(_) => Err(Error::damaged(format!("its log has a gap at entry {position}"))),
        None => Ok(()),
    }
}

pub(super) fn keys_before(live: &Live, position: u64) -> Result<Vec<Vec<u8>>> {
    let end = key(position);
    let mut keys = Vec::new();
    loop {
        let after = keys.last().map_or(PREFIX, Vec::as_slice);
        match live.next(PREFIX, Bound::Excluded(after))? {
            Some((key, _)) if key < end => keys.push(key),
            _ => return Ok(keys),
        }
    }
}

fn key(position: u64) -> Vec<u8> {
    Space::Blocks.key(&position.to_be_bytes())
}
