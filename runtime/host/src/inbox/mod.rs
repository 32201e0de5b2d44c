//! Durable inboxes. A notification stays until it is delivered, confirmed or expired.

mod courier;
mod recipients;

use std::time::Duration;

use agtp_model::{AgentId, Failure, Guarantee, Notice, Notification, Topic, Urgency};
pub(crate) use courier::{Courier, Delivery, ring_all};
pub(crate) use recipients::{Recipients, agent_named};
use serde_json::Value;

use crate::{
    change::Change,
    error::{internal, invalid},
    rows::{self, FailedDelivery, NoticeRow, Owner},
};

const COUNTED: &str = "notifications";
const BACKOFF_MAX: Duration = Duration::from_secs(300);

/// Puts a notice in its recipients' inboxes, and returns those of a group that had no room.
pub(crate) fn send(
    change: &mut Change<'_>,
    id: String,
    sender: &Owner,
    notice: Notice,
) -> Result<(Recipients, Vec<AgentId>), Failure> {
    let recipients = Recipients::named(change.host, change.view, &notice.recipient)?;
    let latest = change.now.plus(change.host.limits.retention_seconds.duration());
    let expiry = notice.expiry.map_or(latest, |expiry| expiry.moment(change.now).min(latest));
    if expiry <= change.now {
        return Err(invalid("expiry has passed; give a later time"));
    }
    let from = (sender.agent, sender.is_proven);
    let mut notification =
        Notification::new((id, Topic::Message), from, notice.content, (change.now, expiry));
    (notification.urgency, notification.delivery_guarantee, notification.content_type) =
        (notice.urgency, notice.delivery_guarantee, notice.content_type);
    let (mut full, most) = (Vec::new(), change.host.limits.notifications_per_agent.get());
    // A flood from those who have proven nothing leaves room for those who have.
    let most = if sender.is_proven { most } else { most.div_ceil(2) };
    for &recipient in &recipients.agents {
        if !add(change, recipient, &notification, most)? {
            if !recipients.is_group {
                let explanation = "the recipient's inbox is full; try again when it has read some";
                return Err(Failure::new(503, "inbox-full", explanation).retry_after(30));
            }
            give_up(change, recipient, notification.clone(), ("inbox-full", 0))?;
            full.push(recipient);
        }
    }
    Ok((recipients, full))
}

/// A notification that the host itself writes, to be applied once.
pub(crate) fn compose(
    change: &Change<'_>,
    (id, topic): (String, Topic),
    from: (AgentId, bool),
    content: Value,
) -> Notification {
    let expiry = change.now.plus(change.host.limits.retention_seconds.duration());
    let mut notification = Notification::new((id, topic), from, content, (change.now, expiry));
    notification.delivery_guarantee = Guarantee::ExactlyOnce;
    notification.urgency =
        if topic == Topic::DelegationOutcome { Urgency::Informational } else { Urgency::Critical };
    notification
}

/// Posts what [`compose`] made. Other mail cannot crowd it out: it has as much room again.
pub(crate) fn post(
    change: &mut Change<'_>,
    recipient: AgentId,
    notification: Notification,
) -> Result<(), Failure> {
    match add(
        change,
        recipient,
        &notification,
        change.host.limits.notifications_per_agent.get() * 2,
    )? {
        true => Ok(()),
        false => give_up(change, recipient, notification, ("inbox-full", 0)),
    }
}

/// Takes a notification out of an inbox, if it is there.
pub(crate) fn remove(
    change: &mut Change<'_>,
    agent: AgentId,
    id: &str,
) -> Result<Option<NoticeRow>, Failure> {
    let key = rows::notice(agent, id);
    let Some(row) = change.get::<NoticeRow>(&key)? else { return Ok(None) };
    change.delete(&key);
    change.delete(&rows::inbox_place(agent, row.notification.urgency, id));
    [Some(row.notification.expiry), row.next_try]
        .into_iter()
        .flatten()
        .for_each(|time| change.clear_timer(time, &key));
    change.count_down(COUNTED, agent)?;
    Ok(Some(row))
}

/// The id in one of an inbox's places.
pub(crate) fn id_at(agent: AgentId, place: &[u8]) -> String {
    String::from_utf8_lossy(place.get(rows::inbox(agent).len() + 1..).unwrap_or_default())
        .into_owned()
}

/// Expires a notification, or gives it back its place after a backoff.
pub(crate) fn look_at(change: &mut Change<'_>, key: &[u8]) -> Result<(), Failure> {
    let Some(row) = change.get::<NoticeRow>(key)? else { return Ok(()) };
    let agent = AgentId(
        *key[rows::NOTICES.len()..]
            .first_chunk()
            .ok_or_else(|| internal("a notification's key is malformed"))?,
    );
    if row.notification.expiry <= change.now {
        remove(change, agent, &row.notification.notification_id)?;
        // An escalation that lapses tells its own agent so.
        if row.notification.topic != Topic::Escalation {
            give_up(change, agent, row.notification, ("expired", row.failures))?;
        }
    } else if row.next_try.is_some_and(|time| time <= change.now) {
        enqueue(change, agent, &NoticeRow { next_try: None, ..row })?;
    }
    Ok(())
}

/// Tries again after 1, 2, 4… seconds if that may help, and otherwise gives up.
fn note_failure(
    change: &mut Change<'_>,
    agent: AgentId,
    id: &str,
    failure: &Failure,
) -> Result<(), Failure> {
    let key = rows::notice(agent, id);
    let Some(mut row) = change.get::<NoticeRow>(&key)? else { return Ok(()) };
    row.failures += 1;
    let may_pass = failure.retryable || matches!(failure.status, 401 | 408 | 500..);
    if !may_pass || row.failures >= change.host.limits.delivery_attempts.0.get() {
        remove(change, agent, id)?;
        return give_up(change, agent, row.notification, (&failure.reason, row.failures));
    }
    let next_try = change
        .now
        .plus(Duration::from_secs(2_u64.saturating_pow(row.failures - 1)).min(BACKOFF_MAX));
    change.delete(&rows::inbox_place(agent, row.notification.urgency, id));
    change.put(&key, &NoticeRow { next_try: Some(next_try), ..row });
    change.set_timer(next_try, &key);
    Ok(())
}

fn add(
    change: &mut Change<'_>,
    agent: AgentId,
    notification: &Notification,
    most: usize,
) -> Result<bool, Failure> {
    let has_room = change.count_up(COUNTED, agent, most)?;
    if has_room {
        enqueue(
            change,
            agent,
            &NoticeRow { notification: notification.clone(), failures: 0, next_try: None },
        )?;
        change.set_timer(notification.expiry, &rows::notice(agent, &notification.notification_id));
    }
    Ok(has_room)
}

fn enqueue(change: &mut Change<'_>, agent: AgentId, row: &NoticeRow) -> Result<(), Failure> {
    let Notification { notification_id: id, urgency, .. } = &row.notification;
    change.put(&rows::notice(agent, id), row);
    change.put(&rows::inbox_place(agent, *urgency, id), &());
    if change.view.agent(agent)?.is_some_and(|agent| agent.inbox_handler().is_some()) {
        change.then(move |host| host.courier.ring(host, agent));
    }
    Ok(())
}

/// Keeps a notification where the operator can see it. The oldest such makes room.
pub(crate) fn give_up(
    change: &mut Change<'_>,
    recipient: AgentId,
    notification: Notification,
    (cause, attempts): (&str, u32),
) -> Result<(), Failure> {
    tracing::warn!(%recipient, notification = notification.notification_id, cause, attempts, "a notification was not delivered");
    let (number, limits) =
        (change.get(rows::FAILED_LAST)?.unwrap_or(0_u64) + 1, &change.host.limits);
    let failed = FailedDelivery {
        recipient,
        cause: cause.to_owned(),
        attempts,
        failed_at: change.now,
        notification,
    };
    change.put(rows::FAILED_LAST, &number);
    change.put_until(
        &rows::failed(number),
        failed,
        change.now.plus(limits.retention_seconds.duration()),
    );
    number
        .checked_sub(limits.failed_deliveries.0.get().into())
        .inspect(|oldest| change.delete(&rows::failed(*oldest)));
    Ok(())
}

/// Empties an inbox. Its limit bounds the work.
pub(crate) fn clear(change: &mut Change<'_>, agent: AgentId) -> Result<(), Failure> {
    let prefix = rows::notice(agent, "");
    for key in change.keys(&prefix, None, usize::MAX)? {
        remove(change, agent, &String::from_utf8_lossy(&key[prefix.len()..]))?;
    }
    Ok(())
}
