//! What the writer has done since the store was opened.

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
}
