//! One delivery to somewhere else: a webhook, or an agent of a peer.

use std::time::Duration;

use agtp_core::request::{IdempotencyKey, InternalCall};
use agtp_model::{AgentId, Digest, Failure, Guarantee, Notification};
use serde_json::json;

use super::{
    Inbox,
    content::with_content,
    notifications::{give_up, note_failure, remove},
    rows::{NOTICES, NoticeRow, ToPeer},
};

const ANSWER_TIME_MAX: Duration = Duration::from_secs(15);

impl Inbox {
    pub(super) async fn send_out(&self, mailbox: AgentId, id: &str) -> Result<(), Failure> {
        let taken = self.shard.transaction(|tx| {
            let Some(row) = tx.get(&NOTICES.key((mailbox, id)))? else { return Ok(None) };
            let notification = with_content(tx, row.notification.clone(), row.is_shared)?;
            // A peer takes a repeat only once, so it can be sent one whatever the guarantee.
            let is_only_try =
                notification.delivery_guarantee == Guarantee::AtMostOnce && row.to_peer.is_none();
            if is_only_try {
                remove(tx, mailbox, id)?;
            }
            Ok(Some((NoticeRow { notification, is_shared: false, ..row }, is_only_try)))
        })?;
        let Some((row, is_only_try)) = taken else { return Ok(()) };
        self.shard.durable().await?;
        let outcome = match &row.to_peer {
            Some(to) => self.send_to_peer(to, &row.notification).await,
            None => self.post_to_webhook(mailbox, &row.notification).await,
        };
        self.shard.transaction(|tx| match outcome {
            Ok(()) => remove(tx, mailbox, id),
            Err(failure) if is_only_try => give_up(tx, mailbox, row, &failure.reason),
            Err(failure) => note_failure(tx, mailbox, id, &failure),
        })
    }

    /// It is its sender's call, so it is checked and recorded like any other to a peer.
    async fn send_to_peer(&self, to: &ToPeer, notification: &Notification) -> Result<(), Failure> {
        let Notification { notification_id: id, expiry, .. } = notification;
        let mut call = InternalCall::itself(notification.sender);
        let key = Digest::of_parts(&[b"notification to a peer", id.as_bytes()]);
        call.key = Some(IdempotencyKey { id: key, until: *expiry });
        call.deadline = Some(self.shard.clock().instant() + ANSWER_TIME_MAX);
        call.inherited.zone.clone_from(&to.zone);
        let mut input = json!({
            "content": notification.content, "urgency": notification.urgency,
            "delivery_guarantee": notification.delivery_guarantee, "expiry": expiry,
        });
        if let Some(media_type) = &notification.content_type {
            input["content_type"] = json!(media_type);
        }
        self.dispatcher.call(call, "NOTIFY", &to.uri, &input, None).await.result.map(drop)
    }

    async fn post_to_webhook(
        &self,
        agent: AgentId,
        notification: &Notification,
    ) -> Result<(), Failure> {
        let failed = |status, cause: &str| Failure::new(status, "webhook-failed", cause);
        let name = self.shard.view().known(agent)?.profile.name.clone();
        let setup = self.shard.setup();
        let webhook =
            setup.webhooks.get(&name).ok_or_else(|| failed(503, "it has been removed"))?;
        let mut data = json!(notification);
        data["recipient"] = json!(name);
        let body =
            json!({"type": notification.topic, "timestamp": notification.sent_at, "data": data});
        // The members of a group get one notification, and may share a webhook.
        let id = Digest::of_parts(&[&agent.0, notification.notification_id.as_bytes()]);
        let id = format!("msg_{id:.32}");
        let clock = self.shard.clock();
        let posted =
            clock.timeout(ANSWER_TIME_MAX, webhook.post(&id, body.to_string(), clock.now()));
        let cause = match posted.await {
            Some(Ok(200..300)) => return Ok(()),
            Some(Ok(410)) => return Err(failed(410, "it is gone")),
            Some(Ok(status)) => format!("it answered {status}"),
            Some(Err(cause)) => cause,
            None => "it did not answer in time".to_owned(),
        };
        tracing::warn!(webhook = %name, ?cause, "a webhook has not taken a message");
        Err(failed(503, &cause))
    }
}
