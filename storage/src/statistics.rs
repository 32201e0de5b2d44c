//! What the store has done since it was opened, and how large it is.

use std::time::Duration;

/// Totals since the store was opened.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Statistics {
    /// How many batches are durable.
    pub batches: u64,
    /// How many syncs they shared.
    pub syncs: u64,
    /// How long those took, their writes included.
    pub sync_time: Duration,
    /// How many compactions of the whole state have ended.
    pub compactions: u64,
    /// Whether one is due now, and waits for free disk.
    pub lacks_room_to_compact: bool,
    /// How many entries of sealed epochs the index of labels still lacks.
    pub unindexed_entries: u64,
}

/// How large the saved keys and values are. The log's epochs are not counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateSize {
    /// What is current.
    pub live_bytes: u64,
    /// The files, with what has been replaced or removed.
    pub file_bytes: u64,
}
