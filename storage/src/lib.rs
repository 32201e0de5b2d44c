#![doc = include_str!("../README.md")]

mod archiver;
mod batch;
mod entry;
mod error;
mod files;
mod folder;
mod history;
mod live;
mod queue;
mod store;
mod writer;

pub use batch::{Batch, Commit, KEY_BYTES_MAX};
pub use entry::{Entry, EntryId, Head, Stream};
pub use error::Error;
pub use history::{Snapshot, TreeHash};
pub use store::{Durability, Options, Store};

#[cfg(test)]
mod tests;
