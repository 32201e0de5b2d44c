//! What a turn reads from its host's store, and what it gives back to be written.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::StateError;

/// One agent's state, as of its last seal.
pub trait Storage {
    /// The value of a key.
    fn get(&self, key: &[u8]) -> Result<Option<Bytes>, StateError>;

    /// The first key with this prefix that comes after `after`, and its value.
    fn next(
        &self,
        prefix: &[u8],
        after: Option<&[u8]>,
    ) -> Result<Option<(Vec<u8>, Bytes)>, StateError>;
}

/// Keys with their new values, where `None` removes.
pub type Writes = BTreeMap<Vec<u8>, Option<Bytes>>;
