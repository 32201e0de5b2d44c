//! Notifications as rows: put in inboxes, retried, and taken out again.

use agtp_core::{
    directory::{PeerRecipient, Recipients, mailbox_prefix},
    error::StoreError,
    failures::invalid,
    request::CallerKey,
    rows::{Expiring, RowKey},
    shard::{FeatureMessage, Shard, TIMERS, Transaction},
};
use agtp_model::{
    AgentId, Failure, Guarantee, Notice, Notification, RetryPolicy, Topic, Urgency, json,
};
use serde_json::Value;

use super::{
    content,
    quota::{count_down_in_mailbox, count_up_in_mailbox},
    rows::{
        COUNTS, FailedDelivery, LAST_FAILED, NOTICES, NoticeRow, ToPeer, failed_key, queue_key,
    },
};

/// Puts a notice in its recipients' inboxes, and returns those of a group that had no room.
pub fn send(
    tx: &mut Transaction<'_>,
    id: String,
    sender: &CallerKey,
    notice: Notice,
) -> Result<(Recipients, Vec<AgentId>), Failure> {
    let recipients = Recipients::named(&tx.view, &notice.recipient)?;
    recipients.check_holders(&tx.view, sender.as_holder().as_ref())?;
    let notification = stamp(tx, id, sender, notice)?;
    let most = tx.limits().notifications_per_agent.get();
    // A flood from strangers, or from those who have proven nothing, leaves room for the rest.
    let is_a_stranger =
        tx.view.caller(sender.agent)?.is_some_and(|agent| agent.home_of_stranger().is_some());
    let most = if sender.is_proven && !is_a_stranger { most } else { most.div_ceil(2) };
    let full = add_to_each(tx, &recipients.mailboxes(), notification, most)?;
    if !recipients.is_group && !full.is_empty() {
        let explanation = "the recipient's inbox is full; try again when it has read some";
        return Err(Failure::new(503, "inbox-full", explanation).retry_after(30));
    }
    Ok((recipients, full))
}

/// Puts a notice in the mail that waits to be sent to a peer.
pub fn send_to_peer(
    tx: &mut Transaction<'_>,
    id: String,
    sender: &CallerKey,
    notice: Notice,
    (PeerRecipient { mailbox, uri }, zone): (PeerRecipient, Option<String>),
) -> Result<(), Failure> {
    let notification = stamp(tx, id, sender, notice)?;
    let most = tx.limits().notifications_per_agent.get();
    if !count_up_in_mailbox(tx, &COUNTS, mailbox, most)? {
        let explanation =
            "too much mail is waiting for that peer; try again when it has taken some";
        return Err(Failure::new(503, "inbox-full", explanation).retry_after(30));
    }
    tx.set_timer(notification.expiry, &NOTICES.key((mailbox, &notification.notification_id)));
    let row = NoticeRow {
        weight: json::weight(&notification.content),
        notification,
        is_shared: false,
        failures: 0,
        next_try: None,
        to_peer: Some(ToPeer { uri, zone }),
    };
    enqueue(tx, mailbox, &row)
}

fn stamp(
    tx: &Transaction<'_>,
    id: String,
    sender: &CallerKey,
    notice: Notice,
) -> Result<Notification, Failure> {
    let latest = tx.now.plus(tx.limits().retention_seconds.duration());
    let expiry = notice.expiry.map_or(latest, |expiry| expiry.moment(tx.now).min(latest));
    if expiry <= tx.now {
        return Err(invalid("expiry has passed; give a later time"));
    }
    let from = (sender.agent, sender.is_proven);
    let mut notification =
        Notification::new((id, Topic::Message), from, notice.content, (tx.now, expiry));
    notification.urgency = notice.urgency;
    notification.delivery_guarantee = notice.delivery_guarantee;
    notification.content_type = notice.content_type;
    Ok(notification)
}

/// A notification that the host itself writes, to be applied once.
pub(crate) fn compose(
    tx: &Transaction<'_>,
    id: String,
    topic: Topic,
    from: (AgentId, bool),
    content: Value,
) -> Notification {
    let expiry = tx.now.plus(tx.limits().retention_seconds.duration());
    let mut notification = Notification::new((id, topic), from, content, (tx.now, expiry));
    notification.delivery_guarantee = Guarantee::ExactlyOnce;
    notification.urgency =
        if topic == Topic::DelegationOutcome { Urgency::Informational } else { Urgency::Critical };
    notification
}

/// Posts what [`compose`] made. Other mail cannot crowd it out: it has as much room again.
pub(crate) fn post(
    tx: &mut Transaction<'_>,
    recipients: &[AgentId],
    notification: Notification,
) -> Result<(), Failure> {
    let most = tx.limits().notifications_per_agent.get() * 2;
    add_to_each(tx, recipients, notification, most).map(drop)
}

/// Takes a notification out of an inbox, if it is there.
pub fn remove(tx: &mut Transaction<'_>, agent: AgentId, id: &str) -> Result<(), Failure> {
    let key = NOTICES.key((agent, id));
    let Some(row) = tx.get(&key)? else { return Ok(()) };
    tx.delete(&key);
    tx.delete(&queue_key(agent, &row.notification));
    [Some(row.notification.expiry), row.next_try]
        .into_iter()
        .flatten()
        .for_each(|time| tx.clear_timer(time, &key));
    if row.is_shared {
        content::release(tx, id)?;
    }
    Ok(count_down_in_mailbox(tx, &COUNTS, agent)?)
}

/// Moves a notification from an inbox to the failed deliveries, if it is there.
pub(crate) fn fail(
    tx: &mut Transaction<'_>,
    agent: AgentId,
    id: &str,
    cause: &str,
) -> Result<(), Failure> {
    if let Some(row) = tx.get(&NOTICES.key((agent, id)))? {
        give_up(tx, agent, row, cause)?;
    }
    remove(tx, agent, id)
}

/// Expires a notification, or queues it again after its pause.
pub(crate) fn expire_or_retry(
    tx: &mut Transaction<'_>,
    agent: AgentId,
    id: &str,
) -> Result<(), Failure> {
    let Some(row) = tx.get(&NOTICES.key((agent, id)))? else { return Ok(()) };
    if row.notification.expiry <= tx.now {
        match row.notification.topic {
            // An escalation that lapses tells its own agent so.
            Topic::Escalation => remove(tx, agent, id)?,
            _ => fail(tx, agent, id, "expired")?,
        }
    } else if row.next_try.is_some_and(|time| time <= tx.now) {
        enqueue(tx, agent, &NoticeRow { next_try: None, ..row })?;
    }
    Ok(())
}

/// After the clock is set back, ends each pause that was counted from a later time.
pub(crate) fn end_pauses_from_the_future(shard: &Shard) -> Result<(), Failure> {
    let latest = shard.clock().now().plus(RetryPolicy::DELIVERY.pause_max);
    for timer in shard.rows().keys(TIMERS.all().after(Some((latest, &[])))) {
        let (time, row) = timer?;
        let Some((agent, id)) = NOTICES.parse(&row) else { continue };
        let key = NOTICES.key((agent, &id));
        shard.transaction(|tx| match tx.get(&key).unwrap_or(None) {
            Some(row) if row.next_try == Some(time) => {
                tx.clear_timer(time, &key);
                enqueue(tx, agent, &NoticeRow { next_try: None, ..row })
            }
            _ => Ok(()),
        })?;
    }
    Ok(())
}

/// Tries again after 1, 2, 4… seconds if that may help, and otherwise gives up.
pub(crate) fn note_failure(
    tx: &mut Transaction<'_>,
    agent: AgentId,
    id: &str,
    failure: &Failure,
) -> Result<(), Failure> {
    let key = NOTICES.key((agent, id));
    let Some(mut row) = tx.get(&key)? else { return Ok(()) };
    // A run may hold the agent for longer than all the tries take, so a turn that never began is not the last.
    let is_only_busy = failure.is(agtp_model::Reason::AgentOverloaded);
    row.failures = row.failures.saturating_add(1);
    if !RetryPolicy::DELIVERY.is_worth_retrying(failure)
        || (row.failures >= tx.limits().delivery_attempts.0.get() && !is_only_busy)
    {
        give_up(tx, agent, row, &failure.reason)?;
        return remove(tx, agent, id);
    }
    let next_try = tx.now.plus(RetryPolicy::DELIVERY.pause_after(row.failures));
    tx.delete(&queue_key(agent, &row.notification));
    tx.put(&key, &NoticeRow { next_try: Some(next_try), ..row });
    tx.set_timer(next_try, &key);
    Ok(())
}

/// Returns the agents whose inboxes had `most` already. For those it is a failed delivery.
fn add_to_each(
    tx: &mut Transaction<'_>,
    agents: &[AgentId],
    mut notification: Notification,
    most: usize,
) -> Result<Vec<AgentId>, Failure> {
    let weight = json::weight(&notification.content);
    let is_shared = agents.len() > 1;
    if is_shared {
        content::share(tx, &mut notification);
    }
    let row =
        NoticeRow { notification, is_shared, weight, failures: 0, next_try: None, to_peer: None };
    let Notification { notification_id: id, expiry, .. } = &row.notification;
    let mut full = Vec::new();
    for &agent in agents {
        if count_up_in_mailbox(tx, &COUNTS, agent, most)? {
            enqueue(tx, agent, &row)?;
            tx.set_timer(*expiry, &NOTICES.key((agent, id)));
            if is_shared {
                content::hold(tx, id)?;
            }
        } else {
            give_up(tx, agent, row.clone(), "inbox-full")?;
            full.push(agent);
        }
    }
    if is_shared {
        content::release(tx, id)?;
    }
    Ok(full)
}

fn enqueue(tx: &mut Transaction<'_>, agent: AgentId, row: &NoticeRow) -> Result<(), Failure> {
    let id = &row.notification.notification_id;
    tx.put(&NOTICES.key((agent, id)), row);
    tx.put(&queue_key(agent, &row.notification), &());
    if tx.view.mail_route(agent)?.is_some() {
        tx.send(FeatureMessage::MailArrived(agent))?;
    }
    Ok(())
}

/// Keeps a notification where the operator can see it. The oldest such makes room.
pub(crate) fn give_up(
    tx: &mut Transaction<'_>,
    recipient: AgentId,
    NoticeRow { notification, is_shared, failures: attempts, to_peer, .. }: NoticeRow,
    cause: &str,
) -> Result<(), Failure> {
    let id = notification.notification_id.clone();
    let recipient = to_peer.map_or_else(|| recipient.to_string(), |to_peer| to_peer.uri);
    tx.after_commit({
        let (id, recipient) = (id.clone(), recipient.clone());
        let cause = cause.to_owned();
        move || {
            tracing::warn!(
                recipient,
                notification = id,
                cause,
                attempts,
                "a notification was not delivered"
            )
        }
    });
    if is_shared {
        content::hold(tx, &id)?;
    }
    let limits = tx.limits();
    let number = tx.get(&LAST_FAILED.key(()))?.unwrap_or(0) + 1;
    let cause = cause.to_owned();
    let failed_at = tx.now;
    let failed = FailedDelivery { recipient, cause, attempts, failed_at, is_shared, notification };
    tx.put(&LAST_FAILED.key(()), &number);
    let until = tx.now.plus(limits.retention_seconds.duration());
    tx.put_until(&failed_key(number), &failed, until);
    let oldest = number.checked_sub(limits.failed_deliveries.0.get().into());
    oldest.map_or(Ok(()), |oldest| expire_failed(tx, &failed_key(oldest)))
}

/// Forgets a failed delivery.
pub(crate) fn expire_failed(
    tx: &mut Transaction<'_>,
    key: &RowKey<Expiring<FailedDelivery>>,
) -> Result<(), Failure> {
    let Some(Expiring { until, value: failed }) = tx.get(key)? else {
        return Ok(());
    };
    tx.delete(key);
    tx.clear_timer(until, key);
    match failed.is_shared {
        true => Ok(content::release(tx, &failed.notification.notification_id)?),
        false => Ok(()),
    }
}

/// Whether a mailbox has this notification.
pub fn has(tx: &mut Transaction<'_>, mailbox: AgentId, id: &str) -> Result<bool, StoreError> {
    Ok(tx.value_bytes(&NOTICES.key((mailbox, id)))?.is_some())
}

/// Empties an agent's inbox, and those of its principals. Their limits bound the work.
pub fn clear(tx: &mut Transaction<'_>, agent: AgentId) -> Result<(), Failure> {
    for range in [NOTICES.under(agent), NOTICES.starting_with(&mailbox_prefix(agent))] {
        for (mailbox, id) in tx.keys(range, usize::MAX)? {
            remove(tx, mailbox, &id)?;
        }
    }
    Ok(())
}

/// Moves all that is in an agent's inbox to its successor's.
pub(crate) fn hand_over(
    tx: &mut Transaction<'_>,
    from: AgentId,
    to: AgentId,
) -> Result<(), Failure> {
    if !tx.keys(NOTICES.starting_with(&mailbox_prefix(from)), 1)?.is_empty() {
        let explanation = "clients of the HTTP gateway have notifications with this agent; wait until those are read or have expired";
        return Err(Failure::new(409, "agent-busy", explanation));
    }
    for (_, id) in tx.keys(NOTICES.under(from), usize::MAX)? {
        let Some(row) = tx.get(&NOTICES.key((from, &id)))? else { continue };
        if row.is_shared {
            content::hold(tx, &id)?;
        }
        remove(tx, from, &id)?;
        count_up_in_mailbox(tx, &COUNTS, to, usize::MAX)?;
        tx.set_timer(row.notification.expiry, &NOTICES.key((to, &id)));
        enqueue(tx, to, &NoticeRow { next_try: None, ..row })?;
    }
    tx.send(FeatureMessage::MailArrived(to))
}
