//! The transparency log as an auditor sees it: entries, checkpoints and proofs.

mod checkpoint;
mod facts;
mod filter;
mod inclusion;
pub mod merkle;
mod tile;
mod verifier_key;

pub use checkpoint::Checkpoint;
pub use facts::{Facts, Kind};
pub use filter::{Filter, SHORT_RUN_ID_BYTES};
pub use inclusion::InclusionProof;
pub use tile::Tile;
pub use verifier_key::VerifierKey;
