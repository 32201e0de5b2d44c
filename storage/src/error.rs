//! What can go wrong, each with its remedy.

use std::{io, path::PathBuf, sync::Arc};

/// A failure of the store.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another process holds the folder.
    #[error("the store {} is in use by another host, or by an MCP client's `agtp-host mcp`; stop that, or use another folder", .0.display())]
    InUse(PathBuf),
    /// The folder was written in a format that this version does not know.
    #[error(
        "the store has format {found} and this version reads format {known}; upgrade agtp-host"
    )]
    NewerFormat {
        /// The folder's format.
        found: u32,
        /// The newest format that this version reads.
        known: u32,
    },
    /// Something that was stored is missing or unreadable.
    #[error("the store is damaged ({0}); restore its folder from a copy")]
    Damaged(String),
    /// A file that is derived from the log does not match its checksums.
    #[error("{} is damaged; stop the host and remove that file, which is made again from the log", .0.display())]
    Rebuildable(PathBuf),
    /// The operating system refused a read, write or sync.
    #[error("the store cannot use its disk ({0}); check free space and permissions")]
    Io(Arc<io::Error>),
    /// An append named a sequence number that is not its stream's next.
    #[error("an append named sequence {named}, but the stream's next is {next}")]
    OutOfSequence {
        /// What the append expected.
        named: u64,
        /// What the stream is at.
        next: u64,
    },
    /// A key is longer than [`KEY_BYTES_MAX`](crate::KEY_BYTES_MAX).
    #[error("a key of {0} bytes is longer than the store allows")]
    KeyTooLong(usize),
    /// A proof was asked for that needs more entries than the log has.
    #[error("the log does not reach that far")]
    BeyondTheLog,
    /// A store has one dump at a time.
    #[error("another backup is being taken; wait until it has ended")]
    DumpUnderWay,
    /// More changed during a dump than the store can keep the old values of.
    #[error("over 256 MiB of state changed before it could be copied; try again under less load")]
    DumpOvertaken,
    /// The chunks given to a loader are not those of a dump.
    #[error("the backup is damaged ({0}); use another copy")]
    BadCopy(String),
    /// A folder or file is not this store's archive.
    #[error("{} is damaged, lies inside the store, or is of another host or of a history that a restore undid; keep it, and name another folder", .0.display())]
    WrongArchive(PathBuf),
    /// A compaction writes what is live again before it removes anything.
    #[error("the disk has no room for a second copy of the live state, {} MiB; free that much and 24 MiB more", .0.div_ceil(1024 * 1024))]
    NoRoomToCompact(u64),
    /// Another process saved the store at each try to read it.
    #[error("the running host changed its store too fast for it to be read; try again")]
    Busy,
    /// Only a cluster's leader writes to its store.
    #[error(
        "the store is a cluster's, so only its running nodes change it; start them with [cluster] in the settings, or run `agtp-host cluster leave`"
    )]
    InACluster,
    /// A leader's journal has not taken a group, or another store leads now.
    #[error("this node no longer leads: {0}")]
    Deposed(String),
    /// The store takes no more batches.
    #[error("the store is closed")]
    Closed,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

impl Error {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}
