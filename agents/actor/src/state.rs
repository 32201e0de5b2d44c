//! An agent's durable keys and values, as one turn sees them.

use std::{cell::RefCell, rc::Rc};

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::hosting::{Storage, Writes};

/// The longest key, in bytes.
pub const KEY_BYTES_MAX: usize = 1024;

/// The first byte of a stored key keeps an author's keys apart from the kind's typed state.
const KEYED: u8 = b'k';
const TYPED: &[u8] = b"t";

/// Why state could not be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// The key is over [`KEY_BYTES_MAX`].
    #[error("a state key of {0} bytes is over the limit of {KEY_BYTES_MAX}; use a shorter one")]
    KeyTooLong(usize),
    /// A handler that was bound with `reading` tried to write.
    #[error("a read-only handler tried to write state; bind it with `on`")]
    ReadOnly,
    /// The value does not fit the type, or cannot be stored.
    #[error("a state value does not fit its type: {0}")]
    Encoding(String),
    /// The store failed.
    #[error("{0}")]
    Storage(String),
}

/// Committed state with this turn's writes on top. They commit with the turn's record, or not
/// at all.
pub struct State {
    storage: Rc<dyn Storage>,
    /// `None` in a read-only turn.
    writes: Option<RefCell<Writes>>,
}

impl State {
    pub(crate) fn new(storage: Rc<dyn Storage>, may_write: bool) -> Self {
        Self { storage, writes: may_write.then(RefCell::default) }
    }

    /// The value of a key.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StateError> {
        self.read(&stored_key(key)?)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// Whether a key has a value.
    pub fn contains(&self, key: &str) -> Result<bool, StateError> {
        Ok(self.read(&stored_key(key)?)?.is_some())
    }

    /// Sets a key.
    pub fn put(&self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), StateError> {
        self.write(stored_key(key)?, Some(encode(value)?))
    }

    /// Removes a key, if it is there.
    pub fn delete(&self, key: &str) -> Result<(), StateError> {
        self.write(stored_key(key)?, None)
    }

    /// The kind's typed state. One with no fields never touches the store.
    pub(crate) fn load<S: DeserializeOwned + Default>(&self) -> Result<S, StateError> {
        let stored = if size_of::<S>() == 0 { None } else { self.read(TYPED)? };
        stored.map_or_else(|| Ok(S::default()), |bytes| decode(&bytes))
    }

    pub(crate) fn save<S: Serialize>(&self, state: &S) -> Result<(), StateError> {
        if size_of::<S>() == 0 { Ok(()) } else { self.write(TYPED.to_vec(), Some(encode(state)?)) }
    }

    pub(crate) fn into_writes(self) -> Writes {
        self.writes.map(RefCell::into_inner).unwrap_or_default()
    }

    fn read(&self, key: &[u8]) -> Result<Option<Bytes>, StateError> {
        let own = self.writes.as_ref().and_then(|writes| writes.borrow().get(key).cloned());
        own.map_or_else(|| self.storage.get(key), Ok)
    }

    fn write(&self, key: Vec<u8>, value: Option<Bytes>) -> Result<(), StateError> {
        self.writes.as_ref().ok_or(StateError::ReadOnly)?.borrow_mut().insert(key, value);
        Ok(())
    }
}

fn stored_key(key: &str) -> Result<Vec<u8>, StateError> {
    if key.len() > KEY_BYTES_MAX {
        return Err(StateError::KeyTooLong(key.len()));
    }
    Ok([&[KEYED], key.as_bytes()].concat())
}

/// With field names, so that a struct can gain and lose fields.
fn encode(value: &(impl Serialize + ?Sized)) -> Result<Bytes, StateError> {
    rmp_serde::to_vec_named(value)
        .map(Bytes::from)
        .map_err(|cause| StateError::Encoding(cause.to_string()))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StateError> {
    rmp_serde::from_slice(bytes).map_err(|cause| StateError::Encoding(cause.to_string()))
}
