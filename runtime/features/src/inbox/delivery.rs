//! One delivery: a notification goes to its agent's `NOTIFY /` handler, through the pipeline.

use agtp_core::{
    directory::MailRoute,
    failures::internal,
    node::FREE_BYTES,
    request::{IdempotencyKey, InternalCall, SealPart, Trigger},
    rows::{decode, encode},
    shard::{BackgroundWork, GIVEN_UP, Transaction, UnderWay},
};
use agtp_model::{AgentId, Digest, Failure, Guarantee, Notification, Urgency};
use serde_json::{Value, json};

use super::{
    DELIVERY_WEIGHT_MAX, Inbox,
    content::with_content,
    notifications::{fail, give_up, note_failure, remove},
    rows::{NOTICES, NoticeRow, QUEUE},
};
use crate::slots::SLOW_AFTER;

/// Takes a notification out of its inbox with its turn's writes, so that those happen once.
struct Delivery {
    agent: AgentId,
    id: String,
}

impl SealPart for Delivery {
    fn apply(&mut self, tx: &mut Transaction<'_>) -> Result<(), Failure> {
        remove(tx, self.agent, &self.id)
    }
}

impl Inbox {
    /// Delivers an agent's most urgent notification. Returns whether there may be more to do.
    pub(super) async fn deliver_next(&self, agent: AgentId) -> Result<bool, Failure> {
        let Some((route, id, weight)) = self.shard.transaction(|tx| find_next(tx, agent))? else {
            return Ok(false);
        };
        let memory =
            match weight.saturating_sub(FREE_BYTES).min(DELIVERY_WEIGHT_MAX as usize) as u32 {
                0 => None,
                weight => Some(self.delivery_memory.acquire_many(weight).await.map_err(internal)?),
            };
        if route != MailRoute::Handler {
            return self.send_out(agent, &id).await.map(|()| true);
        }
        let work = BackgroundWork::Notification { agent_id: agent, notification_id: id.clone() };
        let Some((notification, input)) =
            self.shard.transaction(|tx| take(tx, agent, &id, &work))?
        else {
            return Ok(true);
        };
        // This also waits for the last delivery, and for the removal of one that is made at most once.
        let under_way = UnderWay::new(&self.shard, work);
        under_way.note().await?;
        let mut outcome = self.dispatcher.call(
            call_for(agent, &notification),
            "NOTIFY",
            &format!("/agents/{agent}"),
            &input,
            None,
        );
        // Encoded, it takes no more memory than it did on the wire, however long its handler takes.
        let only_copy = (notification.delivery_guarantee == Guarantee::AtMostOnce)
            .then(|| encode(&notification));
        drop(input);
        drop(notification);
        // A handler that hangs must not keep other agents from their large notifications.
        let early = self.shard.clock().timeout(SLOW_AFTER, &mut outcome).await;
        drop(memory);
        let outcome = match early {
            Some(outcome) => outcome,
            None => outcome.await,
        };
        let Err(failure) = outcome.result else { return Ok(true) };
        self.shard.transaction(|tx| match only_copy {
            Some(notification) => {
                let notification = decode(&notification)?;
                let row = NoticeRow {
                    notification,
                    is_shared: false,
                    weight: 0,
                    failures: 1,
                    next_try: None,
                    to_peer: None,
                };
                give_up(tx, agent, row, &failure.reason)
            }
            // A suspension is no fault of the notification.
            None if tx.view.known(agent)?.may_serve().is_err() => Ok(()),
            None => note_failure(tx, agent, &id, &failure),
        })?;
        Ok(true)
    }
}

fn call_for(agent: AgentId, notification: &Notification) -> InternalCall {
    let id = &notification.notification_id;
    let key = IdempotencyKey {
        id: Digest::of_parts(&[b"notification", &agent.0, id.as_bytes()]),
        until: notification.expiry,
    };
    InternalCall {
        key: (notification.delivery_guarantee == Guarantee::ExactlyOnce).then_some(key),
        trigger: Some(Trigger::Notification {
            id: id.clone(),
            is_urgent: notification.urgency == Urgency::Critical,
        }),
        seal_part: Some(Box::new(Delivery { agent, id: id.clone() })),
        ..InternalCall::itself(agent)
    }
}

/// The route, the id and the weight of the next notification, if the agent can take one.
fn find_next(
    tx: &mut Transaction<'_>,
    id: AgentId,
) -> Result<Option<(MailRoute, String, usize)>, Failure> {
    let is_ready = tx.view.agent(id)?.is_none_or(|it| it.may_serve().and(it.may_run()).is_ok());
    let Some(route) = tx.view.mail_route(id)?.filter(|_| is_ready) else { return Ok(None) };
    tx.lock();
    for queued in tx.committed().keys(QUEUE.under(id)) {
        let (_, _, notification_id) = queued?;
        // One that is unreadable, or has expired, is left to its timer.
        let row = tx.get(&NOTICES.key((id, &notification_id))).unwrap_or(None);
        if let Some(row) = row.filter(|row| row.notification.expiry > tx.now) {
            return Ok(Some((route, notification_id, row.weight)));
        }
    }
    Ok(None)
}

/// A notification, and those of its fields that the handler takes. `None` if it has gone.
fn take(
    tx: &mut Transaction<'_>,
    agent: AgentId,
    id: &str,
    work: &BackgroundWork,
) -> Result<Option<(Notification, Value)>, Failure> {
    if work.has_crashed_too_often(tx)? {
        return fail(tx, agent, id, GIVEN_UP).map(|()| None);
    }
    let row = tx.get(&NOTICES.key((agent, id)))?;
    let recipient = tx.view.known(agent)?;
    let Some((row, handler)) = row.zip(recipient.inbox_handler()) else { return Ok(None) };
    let notification = with_content(tx, row.notification, row.is_shared)?;
    if notification.delivery_guarantee == Guarantee::AtMostOnce {
        remove(tx, agent, id)?;
    }
    let mut input = json!(notification);
    if let Some(fields) = input.as_object_mut() {
        fields.retain(|name, _| handler.contract.input_schema.takes(name));
    }
    Ok(Some((notification, input)))
}
