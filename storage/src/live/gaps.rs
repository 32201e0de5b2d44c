//! Ranges of keys that are known to hold nothing.
//!
//! A removal stays in its file until a compaction, and a scan must step over it. A queue that is
//! read from its front, such as the timers, would step over all that it ever held, each time.

use std::{collections::BTreeMap, ops::Range};

const GAPS_MAX: usize = 4096;

/// Each range's start, with its end. None touches another.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<Vec<u8>, Vec<u8>>);

impl Gaps {
    /// The end of the gap that a key is in.
    pub(super) fn end_of(&self, key: &[u8]) -> Option<&Vec<u8>> {
        self.last_up_to(key).map(|(_, end)| end).filter(|end| key < end.as_slice())
    }

    pub(super) fn add(&mut self, Range { mut start, mut end }: Range<Vec<u8>>) {
        while let Some((its_start, its_end)) = self.last_up_to(&end)
            && *its_end >= start
        {
            let its_start = its_start.clone();
            end = end.max(its_end.clone());
            self.0.remove(&its_start);
            start = start.min(its_start);
        }
        self.insert(start..end);
    }

    /// Notes that a key has a value now.
    pub(super) fn fill(&mut self, key: &[u8]) {
        let Some((start, end)) = self.last_up_to(key).filter(|(_, end)| key < end.as_slice())
        else {
            return;
        };
        let before = start.clone()..key.to_vec();
        let after = after(key)..end.clone();
        self.0.remove(&before.start);
        self.insert(before);
        self.insert(after);
    }

    fn last_up_to(&self, key: &[u8]) -> Option<(&Vec<u8>, &Vec<u8>)> {
        use std::ops::Bound::{Included, Unbounded};
        self.0.range::<[u8], _>((Unbounded, Included(key))).next_back()
    }

    fn insert(&mut self, gap: Range<Vec<u8>>) {
        if self.0.len() >= GAPS_MAX {
            self.0.clear();
        }
        if !gap.is_empty() {
            self.0.insert(gap.start, gap.end);
        }
    }
}

/// The first key that sorts after this one.
pub(super) fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
