//! The content of a notification that goes to several agents. It is stored once, and goes when the
//! last inbox or failed delivery that has it lets go.

use agtp_core::{error::StoreError, failures::internal, shard::Transaction};
use agtp_model::{Failure, Notification};

use super::rows::{CONTENT_HOLDERS, SHARED_CONTENT};

/// Takes the content out of the notification, and stores it. The caller holds it until it calls
/// [`release`].
pub(super) fn share(tx: &mut Transaction<'_>, notification: &mut Notification) {
    let id = &notification.notification_id;
    tx.put(&SHARED_CONTENT.key(id), &notification.content.take());
    tx.put(&CONTENT_HOLDERS.key(id), &1);
}

pub(super) fn hold(tx: &mut Transaction<'_>, id: &str) -> Result<(), StoreError> {
    tx.count_up(&CONTENT_HOLDERS.key(id), usize::MAX).map(drop)
}

pub(crate) fn release(tx: &mut Transaction<'_>, id: &str) -> Result<(), StoreError> {
    if tx.count_down(&CONTENT_HOLDERS.key(id))? == 0 {
        tx.delete(&SHARED_CONTENT.key(id));
    }
    Ok(())
}

/// The notification as it was sent. Call it before the row that holds the content is removed.
pub(crate) fn with_content(
    tx: &mut Transaction<'_>,
    mut notification: Notification,
    is_shared: bool,
) -> Result<Notification, Failure> {
    if is_shared {
        let content = tx.get(&SHARED_CONTENT.key(&notification.notification_id))?;
        notification.content =
            content.ok_or_else(|| internal("a notification's content is missing"))?;
    }
    Ok(notification)
}
