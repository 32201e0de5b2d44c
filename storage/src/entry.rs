//! The things that the log holds.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The SHA-256 of an entry's bytes.
pub type EntryId = [u8; 32];

/// A numbered run of entries with one owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stream {
    /// Who appends to it.
    #[serde(with = "serde_bytes")]
    pub owner: [u8; 32],
    /// Tells an owner's streams apart.
    pub kind: u8,
}

impl Stream {
    pub(crate) fn to_bytes(self) -> [u8; 33] {
        let mut bytes = [self.kind; 33];
        bytes[..32].copy_from_slice(&self.owner);
        bytes
    }
}

/// The newest entry of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// Its number in the stream, from 1.
    pub sequence: u64,
    /// Its id.
    #[serde(with = "serde_bytes")]
    pub id: EntryId,
}

/// One item of the log. It never changes, but its bytes may move to an [`Archive`](crate::Archive).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The stream that it extends.
    pub stream: Stream,
    /// Its number in that stream, from 1.
    pub sequence: u64,
    content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Content {
    #[serde(rename = "w")]
    Whole(Bytes),
    #[serde(rename = "a")]
    Archived(#[serde(with = "serde_bytes")] EntryId),
}

impl Entry {
    /// An entry to append.
    pub fn new(stream: Stream, sequence: u64, bytes: impl Into<Bytes>) -> Self {
        Self { stream, sequence, content: Content::Whole(bytes.into()) }
    }

    /// What was appended, unless it is archived.
    pub fn bytes(&self) -> Option<&Bytes> {
        match &self.content {
            Content::Whole(bytes) => Some(bytes),
            Content::Archived(_) => None,
        }
    }

    /// The id by which [`Store::find`](crate::Store::find) knows it.
    pub fn id(&self) -> EntryId {
        match &self.content {
            Content::Whole(bytes) => Sha256::digest(bytes).into(),
            Content::Archived(id) => *id,
        }
    }

    pub(crate) fn archived(self) -> Self {
        Self { content: Content::Archived(self.id()), ..self }
    }
}
