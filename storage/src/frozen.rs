//! The values as they were when a dump began. The writer keeps the old value of each key that it
//! changes before the dump has come to it.

use std::{
    collections::BTreeMap,
    ops::{Bound, RangeBounds},
};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    Error,
    error::Result,
    live::{Live, Space, Value, Writes},
};

const KEPT_BYTES_MAX: usize = 256 * 1024 * 1024;
/// What an item takes beside its content.
pub(crate) const ITEM_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Frozen(Mutex<Option<Kept>>);

struct Kept {
    /// Where the keys begin that the dump has yet to read. `None` once it has read them all.
    unread: Option<Bound<Vec<u8>>>,
    /// A large value is not read until the dump comes to it.
    old: BTreeMap<Vec<u8>, Option<Value>>,
    bytes: usize,
    is_overtaken: bool,
}

impl Frozen {
    pub(crate) fn begin(&self) -> Result<()> {
        let mut kept = self.0.lock();
        if kept.is_some() {
            return Err(Error::DumpUnderWay);
        }
        let unread = Some(first_value());
        *kept = Some(Kept { unread, old: BTreeMap::new(), bytes: 0, is_overtaken: false });
        Ok(())
    }

    pub(crate) fn end(&self) {
        self.0.lock().take();
    }

    /// The writer calls this before it applies these writes.
    pub(crate) fn preserve(&self, writes: &Writes, live: &Live) -> Result<()> {
        let mut guard = self.0.lock();
        let Some(kept @ Kept { unread: Some(_), .. }) = &mut *guard else { return Ok(()) };
        let unread = (kept.unread.clone().unwrap_or(Bound::Unbounded), Bound::Unbounded);
        for key in writes.keys().filter(|key| unread.contains(*key)) {
            if !kept.old.contains_key(key) {
                let old = live.find(key)?;
                kept.bytes += weight(key, &old);
                kept.old.insert(key.clone(), old);
            }
        }
        if kept.bytes > KEPT_BYTES_MAX {
            *kept = Kept { unread: None, old: BTreeMap::new(), bytes: 0, is_overtaken: true };
        }
        Ok(())
    }

    /// The next key, with the value that it had.
    pub(crate) fn next(&self, live: &Live) -> Result<Option<(Vec<u8>, Bytes)>> {
        let mut guard = self.0.lock();
        let kept = guard.as_mut().filter(|kept| !kept.is_overtaken).ok_or(Error::DumpOvertaken)?;
        while let Some(unread) = &kept.unread {
            let now = live.next(&[Space::Values as u8], unread.as_ref().map(Vec::as_slice))?;
            let is_first = |key: &Vec<u8>| now.as_ref().is_none_or(|(live, _)| key <= live);
            let (key, value) = match (kept.old.first_entry().filter(|old| is_first(old.key())), now)
            {
                (Some(old), _) => {
                    kept.bytes -= weight(old.key(), old.get());
                    old.remove_entry()
                }
                (None, Some((key, value))) => (key, Some(value)),
                (None, None) => break,
            };
            kept.unread = Some(Bound::Excluded(key.clone()));
            if let Some(value) = value {
                return Ok(Some((key, value.read()?)));
            }
        }
        kept.unread = None;
        Ok(None)
    }
}

fn weight(key: &[u8], value: &Option<Value>) -> usize {
    ITEM_BYTES + key.len() + value.as_ref().map_or(0, Value::len)
}

/// Where the keys of [`Batch::put`](crate::Batch::put) begin.
fn first_value() -> Bound<Vec<u8>> {
    Bound::Included(Space::Values.key(&[]))
}
