//! Files made of checksummed stretches of bytes. Whoever points at a stretch holds its checksum,
//! so a stretch that is damaged, stale or in the wrong place is never believed.

use std::{
    fs::File,
    io::ErrorKind,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Access;
use crate::{Error, error::Result};

/// A longer value lies apart from its key, so that reading keys never reads it.
const INLINE_BYTES_MAX: usize = 1024;

/// Where some bytes lie in a file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) offset: u64,
    length: usize,
    checksum: u32,
}

/// What a file says of one key.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Stored {
    #[serde(rename = "r")]
    Removed,
    #[serde(rename = "i")]
    Inline(Bytes),
    #[serde(rename = "a")]
    At(Extent),
}

/// A value that has been found, and may not have been read yet.
pub(crate) struct Value(Place);

enum Place {
    Memory(Bytes),
    File(Arc<ExtentFile>, Extent),
}

pub(super) struct ExtentFile {
    pub(super) path: PathBuf,
    file: File,
    /// Whatever lies past this was never published, and is written over.
    length: AtomicU64,
}

impl ExtentFile {
    pub(super) fn create(path: PathBuf) -> Result<Arc<Self>> {
        let file =
            File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        Ok(Arc::new(Self { path, file, length: AtomicU64::new(0) }))
    }

    pub(super) fn open(path: PathBuf, length: u64, access: Access) -> Result<Arc<Self>> {
        let file = access.open(&path)?;
        if file.metadata()?.len() < length {
            return Err(Error::damaged(format!("{} has been cut short", path.display())));
        }
        Ok(Arc::new(Self { path, file, length: length.into() }))
    }

    pub(super) fn length(&self) -> u64 {
        self.length.load(SeqCst)
    }

    /// One thread at a time may call this.
    pub(super) fn append(&self, bytes: &[u8]) -> Result<Extent> {
        let offset = self.length();
        self.file.write_all_at(bytes, offset)?;
        self.length.store(offset + bytes.len() as u64, SeqCst);
        Ok(Extent { offset, length: bytes.len(), checksum: crc32fast::hash(bytes) })
    }

    /// What to keep beside a key for this value. A long one is appended first.
    pub(super) fn store(&self, value: Option<Bytes>) -> Result<Stored> {
        Ok(match value {
            None => Stored::Removed,
            Some(value) if value.len() <= INLINE_BYTES_MAX => Stored::Inline(value),
            Some(value) => Stored::At(self.append(&value)?),
        })
    }

    /// `None` for a removal.
    pub(super) fn value(self: &Arc<Self>, stored: Stored) -> Option<Value> {
        match stored {
            Stored::Removed => None,
            Stored::Inline(bytes) => Some(bytes.into()),
            Stored::At(extent) => Some(Value(Place::File(Arc::clone(self), extent))),
        }
    }

    pub(super) fn read(&self, extent: Extent) -> Result<Bytes> {
        let mut bytes = vec![0; extent.length];
        match self.file.read_exact_at(&mut bytes, extent.offset) {
            Ok(()) if crc32fast::hash(&bytes) == extent.checksum => Ok(bytes.into()),
            Err(cause) if cause.kind() != ErrorKind::UnexpectedEof => Err(cause.into()),
            _ => Err(Error::damaged(format!(
                "{} does not match its checksum at byte {}",
                self.path.display(),
                extent.offset
            ))),
        }
    }

    pub(super) fn sync(&self) -> Result<()> {
        Ok(self.file.sync_data()?)
    }
}

impl Stored {
    /// About how many bytes it takes beside its key.
    pub(super) fn inline_bytes(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Removed | Self::At(_) => size_of::<Extent>(),
        }
    }
}

impl Value {
    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Place::Memory(bytes) => bytes.len(),
            Place::File(_, extent) => extent.length,
        }
    }

    pub(crate) fn read(self) -> Result<Bytes> {
        match self.0 {
            Place::Memory(bytes) => Ok(bytes),
            Place::File(file, extent) => file.read(extent),
        }
    }
}

impl From<Bytes> for Value {
    fn from(bytes: Bytes) -> Self {
        Self(Place::Memory(bytes))
    }
}
