//! Decides whose notifications are delivered when. Each agent gets its own one at a time, in rounds,
//! so that no agent's flood holds up another's.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use agtp_agent::hosting::Clock;
use agtp_core::directory::Agent;
use agtp_model::AgentId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Inbox, rows::QUEUE};
use crate::slots::{HandlerId, SLOW_AFTER, Slots};

/// After so many in a row, other agents get their turn.
const ROUND_MAX: usize = 64;

pub(super) struct Courier {
    rounds: Mutex<Rounds>,
    round_ended: Notify,
}

struct Rounds {
    /// Agents that may have mail. Each is in `waiting` or `postponed` too, unless it is busy.
    has_mail: HashSet<AgentId>,
    waiting: VecDeque<AgentId>,
    /// Agents whose handler was stuck when their turn came.
    postponed: HashMap<HandlerId, VecDeque<AgentId>>,
    slots: Slots,
    will_look_again: bool,
    /// False until the host has started, and again once it drains.
    is_delivering: bool,
}

impl Courier {
    pub(super) fn new(clock: &Clock) -> Self {
        let rounds = Rounds {
            has_mail: HashSet::new(),
            waiting: VecDeque::new(),
            postponed: HashMap::new(),
            slots: Slots::new(clock),
            will_look_again: false,
            is_delivering: false,
        };
        Self { rounds: Mutex::new(rounds), round_ended: Notify::new() }
    }
}

impl Inbox {
    /// Begins to deliver. Until then mail only waits, since a restore may still be revoking agents.
    pub(crate) fn start(self: &Arc<Self>) {
        let mut rounds = self.courier.rounds.lock();
        rounds.is_delivering = true;
        self.start_rounds(&mut rounds);
    }

    /// Says that an agent may have mail that it can take.
    pub(crate) fn deliver_to(self: &Arc<Self>, agent: AgentId) {
        let mut rounds = self.courier.rounds.lock();
        if rounds.has_mail.insert(agent) && !rounds.slots.is_busy(agent) {
            rounds.waiting.push_back(agent);
        }
        self.start_rounds(&mut rounds);
    }

    /// For a start or a reload, which may have given agents a handler. It reads one key per inbox.
    pub(crate) fn deliver_to_all(self: &Arc<Self>) {
        let mut after = None;
        while let Some(Ok((agent, ..))) = self.shard.rows().keys(QUEUE.all().after(after)).next() {
            let route = self.shard.view().mail_route(agent).unwrap_or(None);
            if route.is_some() {
                self.deliver_to(agent);
            }
            after = Some((agent, u8::MAX, ""));
        }
    }

    /// Delivers no more, and waits for what is under way.
    pub(crate) async fn drain(&self) {
        self.courier.rounds.lock().is_delivering = false;
        self.idle().await;
    }

    /// Waits until no delivery is under way.
    pub(crate) async fn idle(&self) {
        loop {
            let round_ended = self.courier.round_ended.notified();
            if self.courier.rounds.lock().slots.is_empty() {
                return;
            }
            round_ended.await;
        }
    }

    fn start_rounds(self: &Arc<Self>, rounds: &mut Rounds) {
        if !rounds.is_delivering || (rounds.waiting.is_empty() && rounds.postponed.is_empty()) {
            return;
        }
        let mut room = rounds.slots.room();
        let stuck = if rounds.postponed.is_empty() { HashSet::new() } else { rounds.slots.stuck() };
        for (_, agents) in
            rounds.postponed.iter_mut().filter(|(handler, _)| !stuck.contains(handler))
        {
            rounds.waiting.extend(agents.drain(..agents.len().min(room)));
        }
        rounds.postponed.retain(|_, agents| !agents.is_empty());
        while room > 0
            && let Some(agent) = rounds.waiting.pop_front()
        {
            room -= 1;
            rounds.has_mail.remove(&agent);
            rounds.slots.occupy(agent, None);
            let this = Arc::clone(self);
            self.shard.spawn(move || this.round(agent));
        }
        // There is room again once those under way count as slow.
        if !rounds.waiting.is_empty() && !std::mem::replace(&mut rounds.will_look_again, true) {
            let this = Arc::clone(self);
            self.shard.spawn(async move || {
                this.shard.clock().sleep(SLOW_AFTER / 4).await;
                let mut rounds = this.courier.rounds.lock();
                rounds.will_look_again = false;
                this.start_rounds(&mut rounds);
            });
        }
    }

    async fn round(self: Arc<Self>, agent: AgentId) {
        tokio::select! {
            () = self.node.disk().wait_for_room() => {}
            _ = self.node.stopping().wait() => {}
        }
        let found = self.shard.view().agent(agent).unwrap_or(None);
        let handler = found.as_deref().and_then(Agent::inbox_handler).map(HandlerId::of);
        let stuck =
            handler.filter(|handler| self.courier.rounds.lock().slots.stuck().contains(handler));
        let mut delivered = 0;
        while stuck.is_none() && delivered < ROUND_MAX && self.may_begin_next(agent, handler) {
            if self.deliver_next(agent).await != Ok(true) {
                break;
            }
            delivered += 1;
        }
        let mut rounds = self.courier.rounds.lock();
        rounds.slots.free(agent);
        if let Some(handler) = stuck {
            rounds.has_mail.insert(agent);
            rounds.postponed.entry(handler).or_default().push_back(agent);
        } else if delivered == ROUND_MAX || rounds.has_mail.contains(&agent) {
            rounds.has_mail.insert(agent);
            rounds.waiting.push_back(agent);
        }
        self.start_rounds(&mut rounds);
        self.courier.round_ended.notify_waiters();
    }

    /// Restarts the time of the agent's slot, and returns whether another delivery may begin.
    fn may_begin_next(&self, agent: AgentId, handler: Option<HandlerId>) -> bool {
        let mut rounds = self.courier.rounds.lock();
        rounds.slots.occupy(agent, handler);
        rounds.is_delivering
    }
}
