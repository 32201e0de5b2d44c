//! What entries can be searched by. The store's user says which labels an entry has.

use std::ops::RangeInclusive;

use sha2::{Digest, Sha256};

use crate::Entry;

/// Adds an entry's labels. It must always give the same ones, since they are stored.
pub type Labeller = fn(&Entry, &mut Labels);

/// The hash of a value in a field. Two may be alike, so a reader checks what it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(pub(crate) u64);

/// The labels of some neighbouring entries.
#[derive(Debug, Default)]
pub struct Labels {
    pub(crate) all: Vec<Label>,
    /// The earliest and the latest.
    pub(crate) times: Option<(u32, u32)>,
    pub(crate) is_incomplete: bool,
}

/// Which entries a reader wants.
#[derive(Clone, Debug)]
pub struct Search {
    /// They have all of these.
    pub labels: Vec<Label>,
    /// Their time is one of these.
    pub times: RangeInclusive<u32>,
    /// Whether they are to come from the end of the log.
    pub is_newest_first: bool,
}

impl Label {
    /// The label of a value in the field with this number.
    pub fn new(field: u8, value: impl AsRef<[u8]>) -> Self {
        let hash = Sha256::new().chain_update([field]).chain_update(value).finalize();
        // The index has uses of its own for low keys, and for the highest.
        Self((u64::from_be_bytes(std::array::from_fn(|byte| hash[byte])) | 1 << 63) & !1)
    }
}

impl Labels {
    /// Gives the entry a label.
    pub fn add(&mut self, label: Label) {
        self.all.push(label);
    }

    /// Gives the entry its time, in any unit.
    pub fn add_time(&mut self, time: u32) {
        let (earliest, latest) = self.times.unwrap_or((time, time));
        self.times = Some((earliest.min(time), latest.max(time)));
    }

    /// For an entry that cannot be read now. Every search will find it.
    pub fn add_unknown(&mut self) {
        self.is_incomplete = true;
    }

    pub(crate) fn of(entries: &[Entry], labeller: Labeller) -> Self {
        let mut labels = Self::default();
        entries.iter().for_each(|entry| labeller(entry, &mut labels));
        labels.all.sort_unstable();
        labels.all.dedup();
        labels
    }

    pub(crate) fn may_have(&self, search: &Search) -> bool {
        let is_in_time =
            |(earliest, latest)| latest >= *search.times.start() && earliest <= *search.times.end();
        self.is_incomplete
            || (self.times.is_none_or(is_in_time)
                && search.labels.iter().all(|label| self.all.binary_search(label).is_ok()))
    }
}

impl Default for Search {
    fn default() -> Self {
        Self { labels: Vec::new(), times: 0..=u32::MAX, is_newest_first: false }
    }
}
