//! The verifier's side of RFC 9162, with SHA-256. A leaf's data is an Audit-ID's 32 bytes.

use agtp_model::{AuditId, Digest};

/// The hash of the leaf for an entry.
pub fn leaf(id: AuditId) -> Digest {
    Digest::of_parts(&[&[0], &id.0])
}

fn node(left: &[u8], right: &[u8]) -> Digest {
    Digest::of_parts(&[&[1], left, right])
}

/// Works out the root of a log that is read in order, holding one hash per level.
#[derive(Clone, Debug, Default)]
pub struct Frontier {
    size: u64,
    peaks: Vec<Digest>,
}

impl Frontier {
    /// Adds the next leaf.
    pub fn push(&mut self, leaf: Digest) {
        let joined = self.peaks.drain(self.peaks.len() - self.size.trailing_ones() as usize..);
        let peak = joined.rev().fold(leaf, |right, left| node(&left.0, &right.0));
        self.peaks.push(peak);
        self.size += 1;
    }

    /// The root over the leaves so far.
    pub fn root(&self) -> Digest {
        let joined = self.peaks.iter().copied().rev().reduce(|right, left| node(&left.0, &right.0));
        joined.unwrap_or_else(|| Digest::of([]))
    }
}

/// Whether the tree of this size and root has the leaf hash at this position.
#[must_use]
pub fn includes<H: AsRef<[u8]>>(
    (size, root): (u64, &H),
    (position, leaf): (u64, &H),
    proof: &[H],
) -> bool {
    position < size
        && leaf.as_ref().len() == 32
        && climb(position, size - 1, leaf.as_ref(), proof)
            .is_some_and(|(_, whole)| whole == root.as_ref())
}

/// Whether the later tree begins with the earlier one. As in the RFC, an empty tree has no proof.
#[must_use]
pub fn extends<H: AsRef<[u8]>>(
    (size, root): (u64, &H),
    (later_size, later_root): (u64, &H),
    proof: &[H],
) -> bool {
    if size == 0 || size >= later_size {
        return size > 0
            && size == later_size
            && proof.is_empty()
            && root.as_ref() == later_root.as_ref();
    }
    let seeded = if size.is_power_of_two() { Some((root, proof)) } else { proof.split_first() };
    let level = size.trailing_zeros();
    let place = (size - 1) >> level;
    let last = (later_size - 1) >> level;
    seeded
        .and_then(|(seed, proof)| climb(place, last, seed.as_ref(), proof))
        .is_some_and(|(earlier, whole)| earlier == root.as_ref() && whole == later_root.as_ref())
}

/// Goes from a node to the root. Returns the hash of all up to that node, and of the whole tree.
fn climb<H: AsRef<[u8]>>(
    mut place: u64,
    mut last: u64,
    seed: &[u8],
    proof: &[H],
) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut before = seed.to_vec();
    let mut whole = seed.to_vec();
    let mut siblings = proof.iter().map(H::as_ref);
    while last > 0 {
        if place & 1 == 1 {
            let left = siblings.next()?;
            before = node(left, &before).0.into();
            whole = node(left, &whole).0.into();
        } else if place < last {
            whole = node(&whole, siblings.next()?).0.into();
        }
        place >>= 1;
        last >>= 1;
    }
    siblings.next().is_none().then_some((before, whole))
}
