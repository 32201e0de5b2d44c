//! Old history: one immutable file per epoch, opened only to answer a read.
//!
//! A file is its blocks, then the offset of each block and of the table itself, then its number.

use std::{
    fs::File,
    io::{self, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use super::block::{self, ENTRIES_PER_BLOCK, Packer};
use crate::{Entry, EntryId, Error, error::Result, files};

const OFFSET_BYTES: u64 = 8;
/// Compressed, with its share of the index, and with some to spare.
const ENTRY_BYTES_ABOUT: u64 = 512;

pub(super) struct Epochs {
    folder: PathBuf,
    blocks_per_epoch: u64,
}

impl Epochs {
    pub(super) fn new(folder: PathBuf, entries_per_epoch: u64) -> Self {
        Self { folder, blocks_per_epoch: entries_per_epoch.div_ceil(ENTRIES_PER_BLOCK) }
    }

    pub(super) fn exists(&self, epoch: u64) -> bool {
        self.path(epoch).exists()
    }

    /// The numbers of an epoch's blocks, counted over the whole log.
    pub(super) fn blocks(&self, epoch: u64) -> Range<u64> {
        epoch * self.blocks_per_epoch..(epoch + 1) * self.blocks_per_epoch
    }

    pub(super) fn write(
        &self,
        epoch: u64,
        mut read_block: impl FnMut(u64) -> Result<Vec<(Entry, EntryId)>>,
    ) -> Result<()> {
        let mut packer = Packer::new()?;
        files::publish(&self.path(epoch), |file| {
            let mut offset = 0_u64;
            let mut table = offset.to_be_bytes().to_vec();
            for number in self.blocks(epoch) {
                let entries = read_block(number)?;
                if entries.len() as u64 != ENTRIES_PER_BLOCK {
                    return Err(Error::damaged(format!("log block {number} is incomplete")));
                }
                let packed = packer.pack(&entries)?;
                file.write_all(&packed)?;
                offset += packed.len() as u64;
                table.extend(offset.to_be_bytes());
            }
            table.extend(epoch.to_be_bytes());
            Ok(file.write_all(&table)?)
        })
    }

    pub(super) fn read_block(&self, number: u64) -> Result<Vec<Entry>> {
        let path = self.path(number / self.blocks_per_epoch);
        let packed = File::open(&path)
            .and_then(|file| self.read_packed(&file, number))
            .map_err(|cause| Error::damaged(format!("{}: {cause}", path.display())))?;
        block::unpack(&packed)
    }

    pub(super) fn entries(&self, epoch: u64) -> impl Iterator<Item = Result<Entry>> {
        self.blocks(epoch).flat_map(|block| match self.read_block(block) {
            Ok(entries) => entries.into_iter().map(Ok).collect(),
            Err(cause) => vec![Err(cause)],
        })
    }

    pub(super) fn has_room(&self) -> bool {
        files::has_room(&self.folder, self.blocks_per_epoch * ENTRIES_PER_BLOCK * ENTRY_BYTES_ABOUT)
    }

    fn read_packed(&self, file: &File, number: u64) -> io::Result<Vec<u8>> {
        let epoch = number / self.blocks_per_epoch;
        let slot = number % self.blocks_per_epoch;
        let bad_table = || io::Error::other("its table of blocks is wrong");
        let table_bytes = (self.blocks_per_epoch + 2) * OFFSET_BYTES;
        let table = file.metadata()?.len().checked_sub(table_bytes).ok_or_else(bad_table)?;
        let mut own_number = [0; OFFSET_BYTES as usize];
        file.read_exact_at(&mut own_number, table + table_bytes - OFFSET_BYTES)?;
        if own_number != epoch.to_be_bytes() {
            return Err(io::Error::other("it is another epoch's file"));
        }
        let mut offsets = [[0; OFFSET_BYTES as usize]; 2];
        file.read_exact_at(offsets.as_flattened_mut(), table + slot * OFFSET_BYTES)?;
        let [start, end] = offsets.map(u64::from_be_bytes);
        if start > end || end > table {
            return Err(bad_table());
        }
        let mut packed = vec![0; (end - start) as usize];
        file.read_exact_at(&mut packed, start)?;
        Ok(packed)
    }

    pub(super) fn path(&self, epoch: u64) -> PathBuf {
        self.folder.join(format!("{epoch:010}.epoch"))
    }
}
