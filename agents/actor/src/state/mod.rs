//! An agent's durable keys and values, as one turn sees them.

mod overlay;
mod storage;
mod version;

use std::{borrow::Cow, cell::Cell, ops::Bound, rc::Rc};

use bytes::Bytes;
pub(crate) use overlay::Overlay;
use serde::{Serialize, de::DeserializeOwned};
pub use storage::{Storage, Writes};
pub use version::OldState;

use crate::run_port::StepStart;

/// The longest key, in bytes.
pub const KEY_BYTES_MAX: usize = 1024;

/// The first byte of a stored key keeps an author's keys apart from the kind's typed state, and
/// from the version of both. A session's keys begin as its host says.
pub const KEYED: &[u8] = b"k";
/// The key of a Rust kind's typed state.
pub const TYPED: &[u8] = b"t";
/// The key of the version of an agent's state.
pub const VERSION: &[u8] = b"v";

/// Why state, settings or reminders could not be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// The key is over [`KEY_BYTES_MAX`].
    #[error("a state key of {0} bytes is over the limit of {KEY_BYTES_MAX}; use a shorter one")]
    KeyTooLong(usize),
    /// A read-only handler tried to change state or reminders.
    #[error(
        "a read-only handler tried to write; bind it with `on`, or give its endpoint an impact other than informational"
    )]
    ReadOnly,
    /// A step tried to use state, reminders or messages.
    #[error(
        "a step cannot use state, reminders or messages, since a replay skips it; return a value, and use that in the handler"
    )]
    InStep,
    /// The turn has changed more than one commit may hold.
    #[error(
        "a turn may change 32 MiB of state and 10,000 reminders, and send 1,000 messages, with 64 MiB in those reminders and messages; spread the work over several"
    )]
    TooMuch,
    /// A read-only turn has lasted so long that the state it began with is gone.
    #[error("too much has changed since this read-only turn began; read before the slow part")]
    Outdated,
    /// The state was written by later code.
    #[error("the state has version {0}, which is newer than this code's; run the newer code")]
    Newer(u32),
    /// The value does not fit the type, or cannot be stored.
    #[error("a state value does not fit its type: {0}")]
    Encoding(String),
    /// The agent's settings do not fit the type.
    #[error("the agent's settings do not fit: {0}")]
    Settings(String),
    /// The reminder cannot be set.
    #[error("the reminder is refused: {0}")]
    Reminder(String),
    /// The notification or escalation cannot be sent.
    #[error("the message is refused: {0}")]
    Message(String),
    /// The store failed.
    #[error("{0}")]
    Storage(String),
}

/// The state as it was when the turn began, with this turn's writes on top. They commit with
/// the turn's record, or not at all. A turn pays only for the keys that it touches.
pub struct State {
    storage: Rc<dyn Storage>,
    overlay: Rc<Overlay>,
    /// What each of its keys begins with in the store.
    space: Cow<'static, [u8]>,
    commits: bool,
    /// A migration may write even in a read-only turn, which then keeps the result to itself.
    is_migrating: Cell<bool>,
    /// The version of the code, once it has named one.
    version: Cell<Option<u32>>,
}

impl State {
    pub(crate) fn new(storage: Rc<dyn Storage>, overlay: Rc<Overlay>, commits: bool) -> Self {
        Self {
            storage,
            overlay,
            space: KEYED.into(),
            commits,
            is_migrating: Cell::new(false),
            version: Cell::new(None),
        }
    }

    /// Other keys in the same turn.
    pub(crate) fn beside(&self, space: Vec<u8>) -> Self {
        Self {
            space: space.into(),
            ..Self::new(Rc::clone(&self.storage), Rc::clone(&self.overlay), self.commits)
        }
    }

    /// The value of a key.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StateError> {
        self.read_as(&self.stored_key(key)?)
    }

    /// The same, for a value that is only to be passed on.
    pub(crate) fn get_encoded(&self, key: &str) -> Result<Option<Encoded>, StateError> {
        Ok(self.read(&self.stored_key(key)?)?.map(Encoded))
    }

    /// Whether a key has a value.
    pub fn contains(&self, key: &str) -> Result<bool, StateError> {
        Ok(self.read(&self.stored_key(key)?)?.is_some())
    }

    /// Sets a key.
    pub fn put(&self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), StateError> {
        self.write(self.stored_key(key)?, Some(encode(value)?))
    }

    /// Removes a key, if it is there.
    pub fn delete(&self, key: &str) -> Result<(), StateError> {
        self.write(self.stored_key(key)?, None)
    }

    /// The keys that begin with `prefix`, in order, with their values. It reads as it goes.
    pub fn scan<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = Result<(String, T), StateError>> + use<'_, T> {
        self.scan_after(prefix, None)
    }

    /// Like [`scan`](Self::scan), but only the keys after one that an earlier page ended with.
    pub fn scan_after<T: DeserializeOwned>(
        &self,
        prefix: &str,
        after: Option<&str>,
    ) -> impl Iterator<Item = Result<(String, T), StateError>> + use<'_, T> {
        let decoded = |(key, value): (String, Bytes)| Ok((key, decode(&value)?));
        self.scan_stored(prefix, after).map(move |found| found.and_then(decoded))
    }

    /// The same, with values as they are stored.
    pub(crate) fn scan_stored(
        &self,
        prefix: &str,
        after: Option<&str>,
    ) -> impl Iterator<Item = Result<(String, Bytes), StateError>> + use<'_> {
        let keyed = |key: &str| [&self.space, key.as_bytes()].concat();
        let mut after = after.filter(|after| *after >= prefix).map(keyed);
        let prefix = keyed(prefix);
        let mut has_failed = false;
        std::iter::from_fn(move || {
            let found = (!has_failed).then(|| self.next(&prefix, &mut after))?;
            has_failed = found.is_err();
            found.transpose()
        })
    }

    /// Keeps the kind's typed state. One with no fields never touches the store.
    pub(crate) fn save<S: Serialize>(&self, state: &S) -> Result<(), StateError> {
        if size_of::<S>() == 0 { Ok(()) } else { self.write(TYPED.to_vec(), Some(encode(state)?)) }
    }

    pub(crate) fn load<S: DeserializeOwned + Default>(&self) -> Result<S, StateError> {
        Ok(if size_of::<S>() == 0 { None } else { self.read_as(TYPED)? }.unwrap_or_default())
    }

    /// The step whose function is running at this moment.
    pub(crate) fn step(&self) -> Option<Rc<StepStart>> {
        self.overlay.step.borrow().clone()
    }

    /// Runs part of a step's function. The state is out of its reach.
    pub(crate) fn in_step<T>(&self, step: &Rc<StepStart>, work: impl FnOnce() -> T) -> T {
        self.overlay.step.replace(Some(Rc::clone(step)));
        let result = work();
        self.overlay.step.take();
        result
    }

    pub(crate) fn check_not_in_step(&self) -> Result<(), StateError> {
        self.overlay.check_not_in_step()
    }

    pub(crate) fn commits(&self) -> bool {
        self.commits
    }

    pub(crate) fn take_writes(&self) -> Result<Writes, StateError> {
        if !self.commits || self.overlay.is_empty() {
            return Ok(Writes::new());
        }
        self.stamp()?;
        Ok(self.overlay.take())
    }

    fn next(
        &self,
        prefix: &[u8],
        after: &mut Option<Vec<u8>>,
    ) -> Result<Option<(String, Bytes)>, StateError> {
        loop {
            let own = self
                .overlay
                .next(after.as_deref().map_or(Bound::Included(prefix), Bound::Excluded))?;
            let own = own.filter(|(key, _)| key.starts_with(prefix));
            let stored =
                self.storage.next(prefix, after.as_deref())?.map(|(key, value)| (key, Some(value)));
            let Some((key, value)) = own.into_iter().chain(stored).min_by(|a, b| a.0.cmp(&b.0))
            else {
                return Ok(None);
            };
            let key = after.insert(key);
            if let Some(value) = value {
                return Ok(Some((
                    String::from_utf8_lossy(&key[self.space.len()..]).into_owned(),
                    value,
                )));
            }
        }
    }

    fn read_as<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, StateError> {
        self.read(key)?.map(|bytes| decode(&bytes)).transpose()
    }

    fn read(&self, key: &[u8]) -> Result<Option<Bytes>, StateError> {
        self.overlay.get(key)?.map_or_else(|| self.storage.get(key), Ok)
    }

    fn write(&self, key: Vec<u8>, value: Option<Bytes>) -> Result<(), StateError> {
        if !self.commits && !self.is_migrating.get() {
            return Err(StateError::ReadOnly);
        }
        self.check_not_in_step()?;
        self.overlay.set(key, value)
    }

    fn stored_key(&self, key: &str) -> Result<Vec<u8>, StateError> {
        if key.len() > KEY_BYTES_MAX {
            return Err(StateError::KeyTooLong(key.len()));
        }
        Ok([&self.space, key.as_bytes()].concat())
    }
}

/// With field names, so that a struct can gain and lose fields.
pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Bytes, StateError> {
    rmp_serde::to_vec_named(value)
        .map(Bytes::from)
        .map_err(|cause| StateError::Encoding(cause.to_string()))
}

/// A value as it is stored. It serializes with no decoded copy, which could be thirty times as large.
pub struct Encoded(pub Bytes);

impl Serialize for Encoded {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        serde_transcode::transcode(&mut rmp_serde::Deserializer::from_read_ref(&self.0), to)
    }
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StateError> {
    rmp_serde::from_slice(bytes).map_err(|cause| StateError::Encoding(cause.to_string()))
}
