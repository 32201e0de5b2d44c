//! Hands notifications to the agents that have a `NOTIFY /` handler: each agent's one at a time,
//! the most urgent first.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    pin::pin,
    sync::Arc,
};

use agtp_model::{AgentId, Digest, Failure, Guarantee, Notification, Urgency};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore};

use super::{give_up, id_at, note_failure, remove};
use crate::{
    change::Change,
    directory::Agent,
    error::internal,
    host::Host,
    pipeline::{FREE_BYTES, Hosted},
    rows::{self, Key, NoticeRow},
    set_aside::{GIVEN_UP, UnderWay, Work},
    slots::{HandlerId, SLOW_AFTER, Slots},
};

/// What the large notifications that are being delivered may weigh together.
const WEIGHT_MAX: u32 = 32 * 1024 * 1024;
/// After so many in a row, other agents get their turn.
const ROUND_MAX: usize = 64;

pub(crate) struct Courier {
    rounds: Mutex<Rounds>,
    ended: Notify,
    memory: Semaphore,
}

impl Default for Courier {
    fn default() -> Self {
        let memory = Semaphore::new(WEIGHT_MAX as usize);
        Self { rounds: Mutex::default(), ended: Notify::new(), memory }
    }
}

#[derive(Default)]
struct Rounds {
    /// Agents that may have mail. Each is in `waiting` or `put_off` too, unless it is busy.
    rung: HashSet<AgentId>,
    waiting: VecDeque<AgentId>,
    /// Agents whose handler was stuck when their turn came.
    put_off: HashMap<HandlerId, VecDeque<AgentId>>,
    slots: Slots,
    will_look_again: bool,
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
        if rounds.rung.insert(agent) && !rounds.slots.is_busy(agent) {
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
            if self.rounds.lock().slots.is_empty() {
                return;
            }
            ended.await;
        }
    }
}

impl Rounds {
    fn start(&mut self, host: &Arc<Host>) {
        if self.is_draining || (self.waiting.is_empty() && self.put_off.is_empty()) {
            return;
        }
        let mut room = self.slots.room();
        let stuck = if self.put_off.is_empty() { HashSet::new() } else { self.slots.stuck() };
        for (_, agents) in self.put_off.iter_mut().filter(|(handler, _)| !stuck.contains(handler)) {
            self.waiting.extend(agents.drain(..agents.len().min(room)));
        }
        self.put_off.retain(|_, agents| !agents.is_empty());
        while room > 0
            && let Some(agent) = self.waiting.pop_front()
        {
            room -= 1;
            self.rung.remove(&agent);
            self.slots.occupy(agent, None);
            host.spawn(move |host| round(host, agent));
        }
        // There is room again once those under way count as slow.
        if !self.waiting.is_empty() && !std::mem::replace(&mut self.will_look_again, true) {
            host.spawn(async |host| {
                tokio::time::sleep(SLOW_AFTER / 4).await;
                let mut rounds = host.courier.rounds.lock();
                rounds.will_look_again = false;
                rounds.start(&host);
            });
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
    let found = host.directory.view().agent(agent).unwrap_or(None);
    let handler = found.as_deref().and_then(Agent::inbox_handler).map(HandlerId::of);
    let stuck =
        handler.filter(|handler| host.courier.rounds.lock().slots.stuck().contains(handler));
    let mut delivered = 0;
    while stuck.is_none() && delivered < ROUND_MAX && begin_next(&host, agent, handler) {
        if deliver_next(&host, agent).await != Ok(true) {
            break;
        }
        delivered += 1;
    }
    let mut rounds = host.courier.rounds.lock();
    rounds.slots.free(agent);
    if let Some(handler) = stuck {
        rounds.rung.insert(agent);
        rounds.put_off.entry(handler).or_default().push_back(agent);
    } else if delivered == ROUND_MAX || rounds.rung.contains(&agent) {
        rounds.rung.insert(agent);
        rounds.waiting.push_back(agent);
    }
    rounds.start(&host);
    host.courier.ended.notify_waiters();
}

/// Returns whether another delivery may begin.
fn begin_next(host: &Host, agent: AgentId, handler: Option<HandlerId>) -> bool {
    let mut rounds = host.courier.rounds.lock();
    rounds.slots.occupy(agent, handler);
    !rounds.is_draining
}

/// Returns whether there may be more to do.
async fn deliver_next(host: &Arc<Host>, agent: AgentId) -> Result<bool, Failure> {
    let Some((id, weight)) = host.change(|change| find_next(change, agent))? else {
        return Ok(false);
    };
    let weight = weight.saturating_sub(FREE_BYTES).min(WEIGHT_MAX as usize) as u32;
    let memory = match weight {
        0 => None,
        _ => Some(host.courier.memory.acquire_many(weight).await.map_err(internal)?),
    };
    let work = Work::Notification { agent_id: agent, notification_id: id.clone() };
    let Some((notification, input)) = host.change(|change| take(change, agent, &id, &work))? else {
        return Ok(true);
    };
    // This also waits for the last delivery, and for the removal of one that is made at most once.
    let under_way = UnderWay::new(host, &work);
    under_way.note().await?;
    let Notification { delivery_guarantee: guarantee, expiry, urgency, .. } = notification;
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
    let called = hosted.call(host, ("NOTIFY", &format!("/agents/{agent}")), &input, None);
    // Encoded, it takes no more memory than it did on the wire, however long its handler takes.
    let only_copy = (guarantee == Guarantee::AtMostOnce).then(|| rows::encode(&notification));
    drop((input, notification));
    let mut called = pin!(called);
    // A handler that hangs must not keep other agents from their large notifications.
    let early = tokio::time::timeout(SLOW_AFTER, &mut called).await;
    drop(memory);
    let called = match early {
        Ok(called) => called,
        Err(_slow) => called.await,
    };
    let Err(failure) = called.outcome else { return Ok(true) };
    host.change(|change| match only_copy {
        Some(notification) => {
            let row = NoticeRow {
                notification: rows::decode(&notification).map_err(internal)?,
                is_shared: false,
                weight: 0,
                failures: 1,
                next_try: None,
            };
            give_up(change, agent, row, &failure.reason)
        }
        // A suspension is no fault of the notification.
        None if change.view.known(agent)?.may_serve().is_err() => Ok(()),
        None => note_failure(change, agent, &id, &failure),
    })?;
    Ok(true)
}

/// The id and the weight of the next notification, if the agent can take one.
fn find_next(change: &mut Change<'_>, id: AgentId) -> Result<Option<(String, usize)>, Failure> {
    let agent =
        change.view.agent(id)?.filter(|agent| agent.may_serve().and(agent.may_run()).is_ok());
    if agent.as_deref().and_then(Agent::inbox_handler).is_none() {
        return Ok(None);
    }
    let mut after = None;
    while let Some(place) = change.keys(&rows::inbox(id), after.as_deref(), 1)?.pop() {
        // One that is unreadable, or has expired, is left to its timer.
        let row = change.get::<NoticeRow>(&rows::notice(id, &id_at(id, &place))).unwrap_or(None);
        if let Some(row) = row.filter(|row| row.notification.expiry > change.now) {
            return Ok(Some((row.notification.notification_id, row.weight)));
        }
        after = Some(place);
    }
    Ok(None)
}

/// A notification, and those of its fields that the handler declares. `None` if it has gone.
fn take(
    change: &mut Change<'_>,
    agent: AgentId,
    id: &str,
    work: &Work,
) -> Result<Option<(Notification, Value)>, Failure> {
    if work.has_crashed_too_often(change)? {
        return super::fail(change, agent, id, GIVEN_UP).map(|()| None);
    }
    let row = change.get::<NoticeRow>(&rows::notice(agent, id))?;
    let recipient = change.view.known(agent)?;
    let Some((row, handler)) = row.zip(recipient.inbox_handler()) else { return Ok(None) };
    let notification = super::with_content(change, row.notification, row.is_shared)?;
    if notification.delivery_guarantee == Guarantee::AtMostOnce {
        remove(change, agent, id)?;
    }
    let mut input = json!(notification);
    if let Some(fields) = input.as_object_mut() {
        fields.retain(|name, _| handler.contract.input_schema.declares(name));
    }
    Ok(Some((notification, input)))
}
