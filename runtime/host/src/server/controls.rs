//! What the program that runs a host can do to it.

use std::time::Duration;

use agtp_agent::Library;
use agtp_core::error::Error;
use tokio::sync::Mutex;

use super::served_shard::ServedShard;

/// A handle on a running host.
pub struct Controls<'a> {
    served: &'a ServedShard,
    library: &'a Library,
    reloading: Mutex<()>,
}

impl<'a> Controls<'a> {
    pub(super) fn new(served: &'a ServedShard, library: &'a Library) -> Self {
        Self { served, library, reloading: Mutex::default() }
    }

    /// Reads the deployment again. If that has a fault, the old set goes on serving.
    pub async fn reload(&self) -> Result<(), Error> {
        let _one_at_a_time = self.reloading.lock().await;
        self.served.reload(self.library).await
    }

    /// Moves a movable clock, and waits for the work that this makes due.
    pub async fn advance(&self, time: Duration) {
        self.served.advance(time).await;
    }
}
