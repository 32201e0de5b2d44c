//! The one small file that says which others make up the state. Replacing it is how a save or a
//! compaction takes effect, so a crash in either leaves the state as it was.

use std::{
    io::{Read, Write},
    path::Path,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Access, decode, extent::Extent, journal::Mark, table::Root};
use crate::{Error, error::Result, files};

const NAME: &str = "manifest";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) mark: Mark,
    /// The layers have every commit up to this serial number. The journal has the rest.
    pub(super) saved: u64,
    /// What the layers' current keys and values weigh.
    pub(super) live_bytes: u64,
    /// The token of the newest erasure whose bytes are in no file.
    pub(super) erasure: Option<Bytes>,
    /// Newest first.
    pub(super) layers: Vec<Listed>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Listed {
    pub(super) number: u64,
    pub(super) length: u64,
    pub(super) shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Shape {
    /// With its last block, if it has one.
    Changes(Option<Extent>),
    Table(Root),
}

impl Manifest {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        Access::Read.open(&folder.join(NAME))?.read_to_end(&mut bytes)?;
        match bytes.split_first_chunk() {
            Some((checksum, rest)) if crc32fast::hash(rest).to_be_bytes() == *checksum => {
                decode(rest)
            }
            _ => Err(Error::damaged("its manifest does not match its checksum")),
        }
    }

    pub(super) fn publish(&self, folder: &Path) -> Result<()> {
        let bytes = rmp_serde::to_vec_named(self).map_err(Error::damaged)?;
        files::publish(&folder.join(NAME), |file| {
            file.write_all(&crc32fast::hash(&bytes).to_be_bytes())?;
            Ok(file.write_all(&bytes)?)
        })
    }
}
