#![doc = include_str!("../README.md")]

mod archiver;
mod batch;
mod compactor;
mod dump;
mod entry;
mod error;
mod files;
mod folder;
mod frozen;
mod history;
mod indexer;
mod labels;
mod live;
mod loader;
mod options;
mod queue;
mod reader;
mod replica;
mod shared;
mod startup;
mod statistics;
mod store;
mod writer;

pub use batch::{Batch, Commit, KEY_BYTES_MAX};
pub use dump::{Dump, DumpPart};
pub use entry::{Entry, EntryId, Head, Stream};
pub use error::Error;
pub use files::free_bytes;
pub use history::{Archive, Moved, Searched, Snapshot, TreeHash};
pub use labels::{Label, Labeller, Labels, Search};
pub use loader::Loader;
pub use options::{Durability, Options};
pub use reader::Reader;
pub use replica::{Journal, Progress};
pub use statistics::{StateSize, Statistics};
pub use store::Store;

#[cfg(test)]
mod tests;
