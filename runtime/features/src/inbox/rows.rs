//! What is stored about notifications.

use agtp_core::rows::{Expiring, RowKey, Table};
use agtp_model::{AgentId, Notification, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// By mailbox and id: a notification that has not been delivered yet.
pub(super) const NOTICES: Table<(AgentId, String), NoticeRow> = Table::shared(b"notice/");
/// By mailbox, urgency and id: nothing. It orders those that can be delivered now.
pub(super) const QUEUE: Table<(AgentId, u8, String), ()> = Table::shared(b"inbox/");
/// How many notifications each mailbox has.
pub(super) const COUNTS: Table<AgentId, usize> = Table::shared(b"count/notifications/");
/// By id: the content of a notification that went to several agents.
pub(super) const SHARED_CONTENT: Table<String, Value> = Table::shared(b"shared-content/");
/// By id: how many inboxes and failed deliveries have that content.
pub(super) const CONTENT_HOLDERS: Table<String, usize> = Table::shared(b"shared-content-holders/");
/// By a number of twenty digits: a notification that was not delivered.
pub(super) const FAILED: Table<String, Expiring<FailedDelivery>> = Table::shared(b"failed/");
/// The number of the newest of those.
pub(super) const LAST_FAILED: Table<(), u64> = Table::shared(b"failed-last");

pub(crate) fn queue_key(mailbox: AgentId, notification: &Notification) -> RowKey<()> {
    QUEUE.key((mailbox, b'0' + notification.urgency as u8, &notification.notification_id))
}

pub(crate) fn failed_key(number: u64) -> RowKey<Expiring<FailedDelivery>> {
    FAILED.key(&format!("{number:020}"))
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct NoticeRow {
    pub(crate) notification: Notification,
    /// Whether its content is in [`SHARED_CONTENT`], and not here.
    #[serde(default)]
    pub(crate) is_shared: bool,
    /// How much memory its content takes once it is read.
    #[serde(default)]
    pub(crate) weight: usize,
    pub(crate) failures: u32,
    /// While it waits for this, it is not in [`QUEUE`].
    pub(crate) next_try: Option<Timestamp>,
    /// Present if it is for an agent of a peer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) to_peer: Option<ToPeer>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ToPeer {
    pub(crate) uri: String,
    /// The zone that its sender's request stated.
    pub(crate) zone: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FailedDelivery {
    /// An Agent-ID, or the URI of a peer's agent.
    pub(crate) recipient: String,
    pub(crate) cause: String,
    pub(crate) attempts: u32,
    pub(crate) failed_at: Timestamp,
    /// As in [`NoticeRow`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_shared: bool,
    pub(crate) notification: Notification,
}
