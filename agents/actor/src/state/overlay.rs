//! What one turn sees in place of the store.
//!
//! For a writing turn that is its own writes. For a reading turn it is the old values of keys
//! that others have changed since it began, which gives it one consistent view.

use std::{
    cell::{Cell, RefCell},
    ops::Bound,
};

use bytes::Bytes;

use super::{StateError, Writes};

const WRITTEN_BYTES_MAX: usize = 32 * 1024 * 1024;
/// Lower, since an agent may have a thousand readers.
const PRESERVED_BYTES_MAX: usize = 1024 * 1024;
const BYTES_PER_ENTRY: usize = 64;

#[derive(Default)]
pub(crate) struct Overlay {
    entries: RefCell<Writes>,
    bytes: Cell<usize>,
    is_outdated: Cell<bool>,
    /// Set while the function of a step is being polled.
    pub(super) step: RefCell<Option<std::rc::Rc<crate::run_port::StepStart>>>,
}

impl Overlay {
    /// Keeps the value that a key has before another turn changes it.
    pub(crate) fn preserve(&self, key: &[u8], value: &Result<Option<Bytes>, StateError>) {
        if self.is_outdated.get() || self.entries.borrow().contains_key(key) {
            return;
        }
        // One value of any size fits, so that a reader outlasts a write of a large one.
        let has_room = self.bytes.get() <= PRESERVED_BYTES_MAX;
        if !(has_room && value.clone().is_ok_and(|value| self.set(key.to_vec(), value).is_ok())) {
            self.is_outdated.set(true);
            self.entries.take();
        }
    }

    /// The outer `None` means that the store has the answer.
    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Option<Bytes>>, StateError> {
        self.check()?;
        Ok(self.entries.borrow().get(key).cloned())
    }

    pub(super) fn next(&self, from: Bound<&[u8]>) -> Result<Option<Entry>, StateError> {
        self.check()?;
        let entries = self.entries.borrow();
        Ok(entries
            .range::<[u8], _>((from, Bound::Unbounded))
            .next()
            .map(|(key, value)| (key.clone(), value.clone())))
    }

    pub(super) fn set(&self, key: Vec<u8>, value: Option<Bytes>) -> Result<(), StateError> {
        let size = |value: &Option<Bytes>| {
            BYTES_PER_ENTRY + key.len() + value.as_ref().map_or(0, Bytes::len)
        };
        let mut entries = self.entries.borrow_mut();
        let bytes = self.bytes.get() + size(&value) - entries.get(&key).map_or(0, size);
        if bytes > WRITTEN_BYTES_MAX {
            return Err(StateError::TooMuch);
        }
        self.bytes.set(bytes);
        entries.insert(key, value);
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.borrow().is_empty()
    }

    pub(super) fn take(&self) -> Writes {
        self.bytes.set(0);
        self.entries.take()
    }

    pub(super) fn check_not_in_step(&self) -> Result<(), StateError> {
        if self.step.borrow().is_some() { Err(StateError::InStep) } else { Ok(()) }
    }

    fn check(&self) -> Result<(), StateError> {
        self.check_not_in_step()?;
        if self.is_outdated.get() { Err(StateError::Outdated) } else { Ok(()) }
    }
}

type Entry = (Vec<u8>, Option<Bytes>);
