//! Hands notifications to the agents that have a `NOTIFY /` handler: each agent's one at a time,
//! the most urgent first.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use agtp_model::{AgentId, Digest, Failure, Guarantee, Notification, Urgency};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{give_up, id_at, note_failure, remove};
use crate::{
    change::Change,
    directory::Agent,
    error::internal,
    host::Host,
    pipeline::Hosted,
    rows::{self, Key, NoticeRow},
};

/// Agents that may each have one delivery under way.
const BUSY_MAX: usize = 256;
/// After so many in a row, other agents get their turn.
const ROUND_MAX: usize = 64;

#[derive(Default)]
pub(crate) struct Courier {
    rounds: Mutex<Rounds>,
    ended: Notify,
}

#[derive(Default)]
struct Rounds {
    /// Agents that may have mail. Each is in `waiting` too, unless it is busy.
    rung: HashSet<AgentId>,
    waiting: VecDeque<AgentId>,
    busy: HashSet<AgentId>,
    is_draining: bool,
}

/// A notification that a turn is handed.
pub(crate) struct Delivery {
    agent: AgentId,
    pub(crate) id: String,

    pub(crate) is_urgent: bool,
}

impl Delivery {
    /// Takes it out of the inbox with its turn's writes, so that those happen once.
    pub(crate) fn complete(&self, change: &mut Change<'_>) -> Result<(), Failure> {
        remove(change, self.agent, &self.id).map(drop)
    }
}

impl Courier {
    /// Says that an agent may have mail that it can take.
    pub(crate) fn ring(&self, host: &Arc<Host>, agent: AgentId) {
        let mut rounds = self.rounds.lock();
        if rounds.rung.insert(agent) && !rounds.busy.contains(&agent) {
            rounds.waiting.push_back(agent);
        }
        rounds.start(host);
    }

    /// Delivers no more, and waits for what is under way.
    pub(crate) async fn drain(&self) {
        self.rounds.lock().is_draining = true;
        self.idle().await;
    }

    pub(crate) async fn idle(&self) {
        loop {
            let ended = self.ended.notified();
            if self.rounds.lock().busy.is_empty() {
                return;
            }
            ended.await;
        }
    }
}

impl Rounds {
    fn start(&mut self, host: &Arc<Host>) {
        while self.busy.len() < BUSY_MAX
            && !self.is_draining
            && let Some(agent) = self.waiting.pop_front()
        {
            self.rung.remove(&agent);
            self.busy.insert(agent);
            host.spawn(move |host| round(host, agent));
        }
    }
}

/// For a start or a reload, which may have given agents a handler. It reads one key per inbox.
pub(crate) fn ring_all(host: &Arc<Host>) {
    let mut after = None;
    while let Some(Ok((place, _))) = host.store.scan(rows::INBOXES, after.as_deref()).next()
        && let Some(agent) = place[rows::INBOXES.len()..].first_chunk().copied().map(AgentId)
    {
        if host
            .directory
            .view()
            .agent(agent)
            .is_ok_and(|found| found.is_some_and(|found| found.inbox_handler().is_some()))
        {
            host.courier.ring(host, agent);
        }
        after = Some([rows::inbox(agent), vec![u8::MAX]].concat());
    }
}

async fn round(host: Arc<Host>, agent: AgentId) {
    tokio::select! {
        () = host.disk.room() => {}
        _ = host.stopping.wait() => {}
    }
    let mut delivered = 0;
    while delivered < ROUND_MAX
        && !host.courier.rounds.lock().is_draining
        && deliver_next(&host, agent).await == Ok(true)
    {
        delivered += 1;
    }
    // The courier must not run ahead of the disk without bound.
    let has_more = delivered == ROUND_MAX && host.store.barrier().durable().await.is_ok();
    let mut rounds = host.courier.rounds.lock();
    rounds.busy.remove(&agent);
    if has_more || rounds.rung.contains(&agent) {
        rounds.rung.insert(agent);
        rounds.waiting.push_back(agent);
    }
    rounds.start(&host);
    host.courier.ended.notify_waiters();
}

/// Returns whether there may be more to do.
async fn deliver_next(host: &Arc<Host>, agent: AgentId) -> Result<bool, Failure> {
    let Some((notification, input)) = host.change(|change| take_next(change, agent))? else {
        return Ok(false);
    };
    let Notification {
        notification_id: id, delivery_guarantee: guarantee, expiry, urgency, ..
    } = notification.clone();
    if guarantee == Guarantee::AtMostOnce {
        host.store.barrier().durable().await.map_err(internal)?;
    }
    let key =
        Key { id: Digest::of_parts(&[b"notification", &agent.0, id.as_bytes()]), until: expiry };
    let hosted = Hosted {
        key: Some(key).filter(|_| guarantee == Guarantee::ExactlyOnce),
        delivery: Some(Arc::new(Delivery {
            agent,
            id: id.clone(),
            is_urgent: urgency == Urgency::Critical,
        })),
        ..Hosted::itself(agent)
    };
    let Err(failure) =
        hosted.call(host, ("NOTIFY", &format!("/agents/{agent}")), &input, None).await.outcome
    else {
        return Ok(true);
    };
    host.change(|change| match guarantee {
        Guarantee::AtMostOnce => {
            let row = NoticeRow {
                notification,
                is_shared: false,
                weight: 0,
                failures: 1,
                next_try: None,
            };
            give_up(change, agent, row, &failure.reason)
        }
        // A suspension is no fault of the notification.
        _ if change.view.known(agent)?.may_serve().is_err() => Ok(()),
        _ => note_failure(change, agent, &id, &failure),
    })?;
    Ok(true)
}

/// The next notification, and those of its fields that the handler declares.
fn take_next(
    change: &mut Change<'_>,
    id: AgentId,
) -> Result<Option<(Notification, Value)>, Failure> {
    let agent =
        change.view.agent(id)?.filter(|agent| agent.may_serve().and(agent.may_run()).is_ok());
    let Some(handler) = agent.as_deref().and_then(Agent::inbox_handler) else { return Ok(None) };
    let mut after = None;
    while let Some(place) = change.keys(&rows::inbox(id), after.as_deref(), 1)?.pop() {
        // One that is unreadable, or has expired, is left to its timer.
        let row = change.get::<NoticeRow>(&rows::notice(id, &id_at(id, &place))).unwrap_or(None);
        if let Some(NoticeRow { notification, is_shared, .. }) =
            row.filter(|row| row.notification.expiry > change.now)
        {
            let notification = super::with_content(change, notification, is_shared)?;
            if notification.delivery_guarantee == Guarantee::AtMostOnce {
                remove(change, id, &notification.notification_id)?;
            }
            let mut input = json!(notification);
            if let Some(fields) = input.as_object_mut() {
                fields.retain(|name, _| handler.contract.input_schema.declares(name));
            }
            return Ok(Some((notification, input)));
        }
        after = Some(place);
    }
    Ok(None)
}
