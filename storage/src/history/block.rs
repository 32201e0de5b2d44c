//! Neighbouring entries, compressed together.

use std::cell::RefCell;

use bytes::Bytes;
use zstd::{
    bulk::{Compressor, Decompressor},
    zstd_safe::CParameter,
};

use crate::{Entry, EntryId, Error, error::Result, live::decode};

/// Enough for neighbours to compress each other, few enough to unpack for one look-up.
pub(crate) const ENTRIES_PER_BLOCK: u64 = 32;
/// Bounds what a damaged length can make us allocate.
const UNPACKED_BYTES_MAX: usize = 256 * 1024 * 1024;
/// What an entry takes beside its bytes, with some to spare.
const FRAMING_BYTES_ABOUT: usize = 96;

pub(crate) struct Packer(Compressor<'static>);

impl Packer {
    pub(crate) fn new() -> Result<Self> {
        Self::at_level(1)
    }

    /// For the tail, which every reply waits for, and which is packed again for its epoch. Below
    /// level 0, zstd looks only for repeats.
    pub(crate) fn quick() -> Result<Self> {
        Self::at_level(-1)
    }

    fn at_level(level: i32) -> Result<Self> {
        let mut compressor = Compressor::new(level)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        Ok(Self(compressor))
    }

    pub(super) fn pack(&mut self, entries: &[(Entry, EntryId)]) -> Result<Vec<u8>> {
        let entries: Vec<_> = entries.iter().map(|(entry, _)| entry).collect();
        let bytes: usize = entries.iter().filter_map(|entry| entry.bytes()).map(Bytes::len).sum();
        let mut encoded = Vec::with_capacity(bytes + entries.len() * FRAMING_BYTES_ABOUT);
        rmp_serde::encode::write(&mut encoded, &entries).map_err(Error::damaged)?;
        self.compress(&encoded)
    }

    pub(crate) fn compress(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        Ok(self.0.compress(bytes)?)
    }
}

pub(super) fn unpack(packed: &[u8]) -> Result<Vec<Entry>> {
    decode(&decompress(packed)?)
}

pub(crate) fn decompress(packed: &[u8]) -> Result<Vec<u8>> {
    thread_local! {
        static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
    }
    let length = zstd::zstd_safe::get_frame_content_size(packed).ok().flatten();
    let length = length.and_then(|length| usize::try_from(length).ok());
    let length = length
        .filter(|&length| length <= UNPACKED_BYTES_MAX)
        .ok_or_else(|| Error::damaged("a log block has no valid length"))?;
    let bytes =
        DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(packed, length));
    bytes.map_err(|cause| Error::damaged(format!("a log block is unreadable: {cause}")))
}
