//! The hash by which one record vouches for a whole stream.

use agtp_model::Digest;
use sha2::{Digest as _, Sha256};

/// The chunks of a stream so far.
///
/// A stream's `result_hash` is the SHA-256 of every body, the last included, each after its
/// length as eight big-endian bytes. With no chunk it is simply that of the one body.
#[derive(Clone, Debug, Default)]
pub struct StreamHash {
    hasher: Sha256,
    count: u64,
}

impl StreamHash {
    /// Adds a chunk's body.
    pub fn add(&mut self, body: &[u8]) {
        self.hasher.update((body.len() as u64).to_be_bytes());
        self.hasher.update(body);
        self.count += 1;
    }

    /// How many chunks there have been, if any.
    pub fn count(&self) -> Option<u64> {
        (self.count > 0).then_some(self.count)
    }

    /// The hash for a stream that ends with this body.
    pub fn result_hash(&self, last: &[u8]) -> Digest {
        if self.count == 0 {
            return Digest::of(last);
        }
        let mut whole = self.clone();
        whole.add(last);
        Digest(whole.hasher.finalize().into())
    }
}
