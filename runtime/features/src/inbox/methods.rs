//! NOTIFY, and the reading of inboxes.

use agtp_model::{Failure, Guarantee, Notice};
use serde_json::json;

use super::{
    Ask,
    page::{Cursor, Limit},
};
use crate::{
    governance::ZoneLimits,
    host::{Host, new_id},
    inbox::{self, Recipient, Recipients},
    pipeline::{Answer, Exchange, Reply},
    rows::{self, FailedDelivery, NoticeRow},
};

pub(super) fn send(
    host: &Host,
    mut notice: Notice,
    exchange: &Exchange,
) -> Result<Answer, Failure> {
    let sender = super::refuse_stand_in(exchange).and_then(|()| exchange.owner())?;
    notice.recipient =
        Recipient::as_meant(host, notice.recipient, sender.agent, exchange.http_principal());
    Ok(Answer::at_seal(move |change, exchange| {
        let (host, view) = (change.host, change.view);
        let agents = Recipients::named(host, view, &notice.recipient)?.agents;
        ZoneLimits::of(host, view, exchange)?.check_recipients(host, view, &agents)?;
        let (id, guarantee) = (new_id(), notice.delivery_guarantee);
        let (mut recipients, full) = inbox::send(change, id.clone(), &sender, notice)?;
        if let ([only], false) = (&recipients.agents[..], recipients.is_group) {
            exchange.aim_at(change.view.agent(*only)?.as_ref());
        }
        recipients.agents.retain(|agent| !full.contains(agent));
        Ok(Reply::result(
            json!({"notification_id": id, "status": "queued", "recipients": recipients.agents,
            "inbox_full": full, "delivery_guarantee": guarantee}),
        ))
    }))
}

/// What may be delivered at most once leaves the inbox as it is read.
pub(super) fn list(limit: Limit, ask: &Ask<'_>, exchange: &Exchange) -> Result<Answer, Failure> {
    let (reader, cursor) = (ask.mailbox(exchange)?, Cursor::of(ask.request));
    if ask
        .target
        .as_ref()
        .is_some_and(|target| Some(target.id()) != exchange.record.caller_agent_id)
    {
        return Err(Failure::new(
            403,
            "not-your-inbox",
            "only an agent itself reads its inbox; call as that agent",
        ));
    }
    Ok(Answer::at_seal(move |change, _| {
        cursor.page(change, ("notifications", &rows::inbox(reader)), limit, |change, place| {
            let id = inbox::id_at(reader, place);
            let row = change.get::<NoticeRow>(&rows::notice(reader, &id))?;
            let Some(NoticeRow { notification, is_shared, .. }) =
                row.filter(|row| row.notification.expiry > change.now)
            else {
                return Ok(None);
            };
            let notification = inbox::with_content(change, notification, is_shared)?;
            if notification.delivery_guarantee == Guarantee::AtMostOnce {
                inbox::remove(change, reader, &id)?;
            }
            Ok(Some(json!(notification)))
        })
    }))
}

pub(super) fn list_failed(limit: Limit, cursor: Cursor) -> Answer {
    Answer::at_seal(move |change, _| {
        cursor.page(change, ("failed_deliveries", rows::FAILED), limit, |change, key| {
            let Some(mut failed) = change.get_unexpired::<FailedDelivery>(key)? else {
                return Ok(None);
            };
            let is_shared = std::mem::take(&mut failed.is_shared);
            failed.notification = inbox::with_content(change, failed.notification, is_shared)?;
            Ok(Some(json!(failed)))
        })
    })
}
