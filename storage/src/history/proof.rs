//! Roots and proofs of RFC 9162, for the log at any size that it has had.

use std::ops::Range;

use sha2::{Digest, Sha256};

use super::{
    History,
    tree::{self, BLOCK_LEVEL, TreeHash},
};
use crate::{Error, error::Result, live::Live};

/// The log's first entries as a Merkle tree, whose leaves are their ids.
///
/// Every answer takes a number of reads that is logarithmic in its size.
pub struct Snapshot<'a> {
    history: &'a History,
    live: &'a Live,
    size: u64,
}

impl<'a> Snapshot<'a> {
    pub(crate) fn new(history: &'a History, live: &'a Live, size: u64) -> Result<Self> {
        (size <= history.len()).then_some(Self { history, live, size }).ok_or(Error::BeyondTheLog)
    }

    /// Its root hash.
    pub fn root(&self) -> Result<TreeHash> {
        if self.size == 0 { Ok(Sha256::digest([]).into()) } else { self.hash(0..self.size) }
    }

    /// The proof that it has the entry at a position.
    pub fn inclusion(&self, position: u64) -> Result<Vec<TreeHash>> {
        if position >= self.size {
            return Err(Error::BeyondTheLog);
        }
        let (_, mut proof) = self.descend(position, |span| span.end - span.start == 1)?;
        proof.reverse();
        Ok(proof)
    }

    /// The proof that it begins with the tree of an earlier size.
    pub fn consistency(&self, earlier: u64) -> Result<Vec<TreeHash>> {
        if earlier > self.size {
            return Err(Error::BeyondTheLog);
        }
        let Some(last) = earlier.checked_sub(1) else { return Ok(Vec::new()) };
        let (reached, mut proof) = self.descend(last, |span| span.end == earlier)?;
        // A subtree at the left edge is the earlier root, which the verifier has.
        if reached.start > 0 {
            proof.push(self.hash(reached)?);
        }
        proof.reverse();
        Ok(proof)
    }

    /// The hash of a whole subtree: a power of two of leaves, from a multiple of that on.
    pub fn subtree(&self, span: Range<u64>) -> Result<TreeHash> {
        let width = span.end.saturating_sub(span.start);
        let is_one = width.is_power_of_two() && span.start.is_multiple_of(width);
        if is_one && span.end <= self.size { self.hash(span) } else { Err(Error::BeyondTheLog) }
    }

    /// Goes from the root towards a leaf, and returns where it stopped and the siblings it passed.
    fn descend(
        &self,
        leaf: u64,
        is_there: impl Fn(&Range<u64>) -> bool,
    ) -> Result<(Range<u64>, Vec<TreeHash>)> {
        let mut span = 0..self.size;
        let mut siblings = Vec::new();
        while !is_there(&span) {
            let (left, right) = halves(&span);
            let (taken, passed) = if left.contains(&leaf) { (left, right) } else { (right, left) };
            siblings.push(self.hash(passed)?);
            span = taken;
        }
        Ok((span, siblings))
    }

    fn hash(&self, span: Range<u64>) -> Result<TreeHash> {
        let width = span.end - span.start;
        if width.is_power_of_two() && width.ilog2() >= BLOCK_LEVEL {
            self.history.tree.subtree(width.ilog2(), span.start / width)
        } else if width.ilog2() < BLOCK_LEVEL {
            let entries = self.history.entries(span, self.live);
            let leaves = entries.map(|entry| Ok(tree::leaf(&entry?.1.id())));
            Ok(join(&leaves.collect::<Result<Vec<_>>>()?))
        } else {
            let (left, right) = halves(&span);
            Ok(tree::node(&self.hash(left)?, &self.hash(right)?))
        }
    }
}

/// The left one is the largest power of two that leaves something for the right.
fn halves(span: &Range<u64>) -> (Range<u64>, Range<u64>) {
    let middle = span.start + (1 << (span.end - span.start - 1).ilog2());
    (span.start..middle, middle..span.end)
}

fn join(leaves: &[TreeHash]) -> TreeHash {
    if let [only] = leaves {
        return *only;
    }
    let (left, right) = leaves.split_at(1 << (leaves.len() - 1).ilog2());
    tree::node(&join(left), &join(right))
}
