//! Durable inboxes. A notification stays until it is delivered, confirmed or expired.

mod content;
mod courier;
pub(crate) mod mailbox;
mod recipients;

use std::{sync::Arc, time::Duration};

use agtp_model::{AgentId, Failure, Guarantee, Notice, Notification, Topic, Urgency, json};
pub(crate) use content::with_content;
pub(crate) use courier::{Courier, Delivery, ring_all};
pub(crate) use recipients::{Recipient, Recipients};
use serde_json::Value;

use crate::{
    change::Change,
    error::{internal, invalid},
    host::Host,
    rows::{self, Expiring, FailedDelivery, NoticeRow, Owner},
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
    let most = change.host.limits.notifications_per_agent.get();
    // A flood from those who have proven nothing leaves room for those who have.
    let most = if sender.is_proven { most } else { most.div_ceil(2) };
    let full = add_to_each(change, &recipients.mailboxes(), notification, most)?;
    if !recipients.is_group && !full.is_empty() {
        let explanation = "the recipient's inbox is full; try again when it has read some";
        return Err(Failure::new(503, "inbox-full", explanation).retry_after(30));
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
    recipients: &[AgentId],
    notification: Notification,
) -> Result<(), Failure> {
    let most = change.host.limits.notifications_per_agent.get() * 2;
    add_to_each(change, recipients, notification, most).map(drop)
}

/// Takes a notification out of an inbox, if it is there.
pub(crate) fn remove(change: &mut Change<'_>, agent: AgentId, id: &str) -> Result<(), Failure> {
    let key = rows::notice(agent, id);
    let Some(row) = change.get::<NoticeRow>(&key)? else { return Ok(()) };
    change.delete(&key);
    change.delete(&rows::inbox_place(agent, row.notification.urgency, id));
    [Some(row.notification.expiry), row.next_try]
        .into_iter()
        .flatten()
        .for_each(|time| change.clear_timer(time, &key));
    if row.is_shared {
        content::release(change, id)?;
    }
    mailbox::count_down(change, COUNTED, agent)
}

/// Moves a notification from an inbox to the failed deliveries, if it is there.
pub(crate) fn fail(
    change: &mut Change<'_>,
    agent: AgentId,
    id: &str,
    cause: &str,
) -> Result<(), Failure> {
    if let Some(row) = change.get(&rows::notice(agent, id))? {
        give_up(change, agent, row, cause)?;
    }
    remove(change, agent, id)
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
        let id = &row.notification.notification_id;
        match row.notification.topic {
            // An escalation that lapses tells its own agent so.
            Topic::Escalation => remove(change, agent, id)?,
            _ => fail(change, agent, id, "expired")?,
        }
    } else if row.next_try.is_some_and(|time| time <= change.now) {
        enqueue(change, agent, &NoticeRow { next_try: None, ..row })?;
    }
    Ok(())
}

/// After the clock is set back, ends each pause that was counted from a later time.
pub(crate) fn count_anew(host: &Arc<Host>) -> Result<(), Failure> {
    let latest = host.clock.now().plus(BACKOFF_MAX);
    for found in host.store.scan_keys(rows::TIMERS, Some(&rows::timer(latest, &[]))) {
        let (timer, _) = found.map_err(internal)?;
        let Some((time, key)) = rows::read_timer(&timer) else { continue };
        let Some((agent, _)) = key.strip_prefix(rows::NOTICES).and_then(rows::agent_and_name)
        else {
            continue;
        };
        host.change(|change| match change.get::<NoticeRow>(key).unwrap_or(None) {
            Some(row) if row.next_try == Some(time) => {
                change.clear_timer(time, key);
                enqueue(change, agent, &NoticeRow { next_try: None, ..row })
            }
            _ => Ok(()),
        })?;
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
        give_up(change, agent, row, &failure.reason)?;
        return remove(change, agent, id);
    }
    let next_try = change
        .now
        .plus(Duration::from_secs(2_u64.saturating_pow(row.failures - 1)).min(BACKOFF_MAX));
    change.delete(&rows::inbox_place(agent, row.notification.urgency, id));
    change.put(&key, &NoticeRow { next_try: Some(next_try), ..row });
    change.set_timer(next_try, &key);
    Ok(())
}

/// Returns the agents whose inboxes had `most` already. For those it is a failed delivery.
fn add_to_each(
    change: &mut Change<'_>,
    agents: &[AgentId],
    mut notification: Notification,
    most: usize,
) -> Result<Vec<AgentId>, Failure> {
    let weight = json::weight(&notification.content);
    let is_shared = agents.len() > 1;
    if is_shared {
        content::share(change, &mut notification);
    }
    let row = NoticeRow { notification, is_shared, weight, failures: 0, next_try: None };
    let Notification { notification_id: id, expiry, .. } = &row.notification;
    let mut full = Vec::new();
    for &agent in agents {
        if mailbox::count_up(change, COUNTED, agent, most)? {
            enqueue(change, agent, &row)?;
            change.set_timer(*expiry, &rows::notice(agent, id));
            if is_shared {
                content::hold(change, id)?;
            }
        } else {
            give_up(change, agent, row.clone(), "inbox-full")?;
            full.push(agent);
        }
    }
    if is_shared {
        content::release(change, id)?;
    }
    Ok(full)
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
fn give_up(
    change: &mut Change<'_>,
    recipient: AgentId,
    NoticeRow { notification, is_shared, failures: attempts, .. }: NoticeRow,
    cause: &str,
) -> Result<(), Failure> {
    let id = notification.notification_id.clone();
    change.then({
        let (id, cause) = (id.clone(), cause.to_owned());
        move |_| tracing::warn!(%recipient, notification = id, cause, attempts, "a notification was not delivered")
    });
    if is_shared {
        content::hold(change, &id)?;
    }
    let limits = &change.host.limits;
    let number = change.get(rows::FAILED_LAST)?.unwrap_or(0_u64) + 1;
    let cause = cause.to_owned();
    let failed_at = change.now;
    let failed = FailedDelivery { recipient, cause, attempts, failed_at, is_shared, notification };
    change.put(rows::FAILED_LAST, &number);
    let until = change.now.plus(limits.retention_seconds.duration());
    change.put_until(&rows::failed(number), failed, until);
    let oldest = number.checked_sub(limits.failed_deliveries.0.get().into());
    oldest.map_or(Ok(()), |oldest| expire_failed(change, &rows::failed(oldest)))
}

/// Forgets a failed delivery.
pub(crate) fn expire_failed(change: &mut Change<'_>, key: &[u8]) -> Result<(), Failure> {
    let Some(Expiring { until, value: failed }) = change.get::<Expiring<FailedDelivery>>(key)?
    else {
        return Ok(());
    };
    change.delete(key);
    change.clear_timer(until, key);
    match failed.is_shared {
        true => content::release(change, &failed.notification.notification_id),
        false => Ok(()),
    }
}

/// Empties an agent's inbox, and those of its principals. Their limits bound the work.
pub(crate) fn clear(change: &mut Change<'_>, agent: AgentId) -> Result<(), Failure> {
    for prefix in [&agent.0[..], &mailbox::prefix(agent)] {
        for key in change.keys(&[rows::NOTICES, prefix].concat(), None, usize::MAX)? {
            if let Some((mailbox, id)) = rows::agent_and_name(&key[rows::NOTICES.len()..]) {
                remove(change, mailbox, id)?;
            }
        }
    }
    Ok(())
}
