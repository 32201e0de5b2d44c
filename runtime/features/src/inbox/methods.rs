//! NOTIFY, and the reading of inboxes.

use std::sync::Arc;

use agtp_core::{
    directory::{Recipient, Recipients},
    ids::new_id,
    request::{Answer, Cursor, Method, MethodCall, PageLimit, Reply, ZoneLimits},
    setup::{HOST_OR_AGENT, MethodSpec, SMALL_BODY_BYTES, StepRule},
};
use agtp_model::{Failure, Guarantee, Impact, Notice};
use serde_json::json;

use super::{
    Inbox,
    content::with_content,
    notifications::{remove, send},
    rows::{FAILED, NOTICES, QUEUE},
};

/// NOTIFY: puts a notification in the inbox of an agent or a group.
pub(crate) fn notify_method() -> Method<Arc<Inbox>> {
    let spec = MethodSpec::new(
        "NOTIFY",
        HOST_OR_AGENT,
        "Puts a notification in the inbox of an agent or a group.",
    );
    Method::new(
        MethodSpec {
            impact: Impact::Irreversible,
            agent_parameter: Some("recipient"),
            body_bytes_max: NOTICE_BYTES_MAX,
            step: StepRule::Notifies,
            ..spec
        },
        Inbox::notify,
    )
}

/// QUERY: lists the caller's inbox.
pub(crate) fn notifications_method() -> Method<Arc<Inbox>> {
    let spec = MethodSpec::new(
        "QUERY",
        &["/notifications", "/agents/{agent}/notifications"],
        "Lists the caller's inbox.",
    );
    Method::new(MethodSpec { ignores_pause: true, ..spec }, Inbox::list)
}

/// QUERY: lists undelivered notifications, for an operator.
pub(crate) fn failed_deliveries_method() -> Method<Arc<Inbox>> {
    let spec = MethodSpec::new(
        "QUERY",
        &["/failed-deliveries"],
        "Lists undelivered notifications, for an operator.",
    );
    Method::new(MethodSpec { is_open: true, ..spec }, Inbox::list_failed)
}

/// The largest notification that a proven caller or a turn can send.
pub const NOTICE_BYTES_MAX: usize = 4 * SMALL_BODY_BYTES;

impl Inbox {
    async fn notify(
        self: &Arc<Self>,
        mut notice: Notice,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        call.refuse_on_behalf()?;
        let sender = call.caller_key()?.clone();
        let view = self.shard.view();
        notice.recipient =
            Recipient::as_meant(&view, notice.recipient, sender.agent, call.http_principal());
        // A tenant's recipe reaches only what its tenant may.
        if let Some(author) = call.incoming.source.directed_by() {
            view.peer_recipient(&notice.recipient, author, true)?;
        }
        let zones = ZoneLimits::of(&view, &call)?;
        let zone = call.inherited.zone.clone();
        Ok(Answer::at_commit(move |tx, receipt| {
            if let Some(to) =
                tx.view.peer_recipient(&notice.recipient, sender.agent, sender.is_proven)?
            {
                let id = new_id();
                let receipt = json!({
                    "notification_id": id, "status": "queued", "recipients": [to.uri],
                    "inbox_full": [], "delivery_guarantee": notice.delivery_guarantee,
                });
                super::send_to_peer(tx, id, &sender, notice, (to, zone))?;
                return Ok(Reply::result(receipt));
            }
            zones.check_recipients(
                &tx.view,
                &Recipients::named(&tx.view, &notice.recipient)?.agents,
            )?;
            let id = new_id();
            let guarantee = notice.delivery_guarantee;
            let (mut recipients, full) = send(tx, id.clone(), &sender, notice)?;
            if let ([only], false) = (&recipients.agents[..], recipients.is_group) {
                receipt.note_target(tx.view.agent(*only)?.as_ref());
            }
            recipients.agents.retain(|agent| !full.contains(agent));
            Ok(Reply::result(json!({
                "notification_id": id,
                "status": "queued",
                "recipients": recipients.agents,
                "inbox_full": full,
                "delivery_guarantee": guarantee,
            })))
        }))
    }

    /// What may be delivered at most once leaves the inbox as it is read.
    async fn list(
        self: &Arc<Self>,
        limit: PageLimit,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let reader = call.mailbox()?;
        if call.target.as_ref().is_some_and(|target| Some(target.id()) != call.caller.named) {
            return Err(Failure::new(
                403,
                "not-your-inbox",
                "only an agent itself reads its inbox; call as that agent",
            ));
        }
        let cursor = Cursor::of(&call);
        Ok(Answer::at_commit(move |tx, _| {
            cursor.page(tx, "notifications", QUEUE.under(reader), limit, |tx, (_, _, id)| {
                let row = tx.get(&NOTICES.key((reader, &id)))?;
                let Some(row) = row.filter(|row| row.notification.expiry > tx.now) else {
                    return Ok(None);
                };
                let notification = with_content(tx, row.notification, row.is_shared)?;
                if notification.delivery_guarantee == Guarantee::AtMostOnce {
                    remove(tx, reader, &id)?;
                }
                Ok(Some(json!(notification)))
            })
        }))
    }

    async fn list_failed(
        self: &Arc<Self>,
        limit: PageLimit,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        call.require_operator()?;
        let cursor = Cursor::of(&call);
        Ok(Answer::at_commit(move |tx, _| {
            cursor.page(tx, "failed_deliveries", FAILED.all(), limit, |tx, number| {
                let Some(mut failed) = tx.get_unexpired(&FAILED.key(&number))? else {
                    return Ok(None);
                };
                let is_shared = std::mem::take(&mut failed.is_shared);
                failed.notification = with_content(tx, failed.notification, is_shared)?;
                Ok(Some(json!(failed)))
            })
        }))
    }
}
