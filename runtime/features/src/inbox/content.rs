//! The content of a notification that goes to several agents. It is stored once, and goes when the
//! last inbox or failed delivery that has it lets go.

use agtp_model::{Failure, Notification};

use crate::{change::Change, error::internal, rows};

/// Takes the content out of the notification, and stores it. The caller holds it until it calls
/// [`release`].
pub(super) fn share(change: &mut Change<'_>, notification: &mut Notification) {
    let id = &notification.notification_id;
    change.put(&rows::shared_content(id), &notification.content.take());
    change.put(&rows::shared_content_holders(id), &1_usize);
}

pub(super) fn hold(change: &mut Change<'_>, id: &str) -> Result<(), Failure> {
    let key = rows::shared_content_holders(id);
    let holders = change.get(&key)?.unwrap_or(0_usize);
    change.put(&key, &(holders + 1));
    Ok(())
}

pub(super) fn release(change: &mut Change<'_>, id: &str) -> Result<(), Failure> {
    let key = rows::shared_content_holders(id);
    match change.get(&key)?.unwrap_or(0_usize) {
        0 | 1 => {
            change.delete(&key);
            change.delete(&rows::shared_content(id));
        }
        holders => change.put(&key, &(holders - 1)),
    }
    Ok(())
}

/// The notification as it was sent. Call it before the row that holds the content is removed.
pub(crate) fn with_content(
    change: &mut Change<'_>,
    mut notification: Notification,
    is_shared: bool,
) -> Result<Notification, Failure> {
    if is_shared {
        let content = change.get(&rows::shared_content(&notification.notification_id))?;
        notification.content =
            content.ok_or_else(|| internal("a notification's content is missing"))?;
    }
    Ok(notification)
}
