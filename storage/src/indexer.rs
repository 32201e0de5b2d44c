//! The thread that adds sealed epochs to the index of labels, those of an old store too.

use std::{sync::mpsc::Receiver, time::Duration};

use crate::{Error, archiver::Pace, error::Result, shared::Shared};

/// With no new epoch, a full disk is looked at again after this long.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Runs until the archiver stops. Searches only get slower without it, so it never fails the store.
pub(crate) fn run(shared: &Shared, sealed: &Receiver<()>) -> Result<()> {
    loop {
        let mut pace = Pace::new();
        let before_each_block = || {
            if shared.history.unlabelled_epochs() == 1 {
                pace.rest_if_due();
            }
            if shared.is_ending() { Err(Error::Closed) } else { Ok(()) }
        };
        match shared.history.label_next_epoch(before_each_block) {
            Ok(true) => continue,
            Ok(false) => {}
            Err(Error::Closed) => return Ok(()),
            Err(cause) => tracing::warn!(%cause, "the search index could not be extended"),
        }
        if sealed.recv_timeout(RETRY_AFTER) == Err(std::sync::mpsc::RecvTimeoutError::Disconnected)
        {
            return Ok(());
        }
    }
}
