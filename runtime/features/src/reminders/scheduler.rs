//! Finds the reminders that are due. It reads only the front of the index, so those that are not due
//! cost no memory.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use agtp_model::{AgentId, Failure, Timestamp};

use super::{
    Reminders,
    firing::endpoint_of,
    rows::{DUE, REMINDERS},
};
use crate::slots::{FRESH_MAX, HandlerId, SLOW_AFTER};

/// How many of one agent's reminders a sweep hands out, to be fired one after another.
const IN_A_ROW_MAX: usize = 256;
/// A sweep that reads more entries than this is followed by a rest of three times its length.
const SWEEP_ENTRIES_FREE: usize = 4 * FRESH_MAX;
/// The system's time may be set, so no sleep trusts it for longer.
const SLEEP_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Sweep {
    /// Of the agents that have none firing.
    due: HashMap<AgentId, Vec<(Timestamp, String)>>,
    /// When the next falls due.
    next: Option<Timestamp>,
    entries: usize,
}

impl Reminders {
    /// Fires reminders from now on, until the shard closes.
    pub(crate) fn start(self: &Arc<Self>) {
        self.shard.spawn_here(Arc::clone(self).schedule());
    }

    /// Fires no more, and waits for those under way.
    pub(crate) async fn drain(&self) {
        self.is_draining.store(true, SeqCst);
        self.wait_until(|| self.slots.lock().is_empty()).await;
    }

    /// Waits until every reminder that was due by `time` has had its turn.
    pub(crate) async fn caught_up(&self, time: Timestamp) {
        let first = || Some(self.shard.rows().keys(DUE.all()).next()?.ok()?.0);
        self.wait_until(|| first().is_none_or(|first| first > time)).await;
    }

    async fn wait_until(&self, holds: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds() {
                return;
            }
            changed.await;
        }
    }

    async fn schedule(self: Arc<Self>) {
        let clock = self.shard.clock();
        loop {
            self.node.disk().wait_for_room().await;
            let changed = self.changed.notified();
            let began = clock.instant();
            let this = Arc::clone(&self);
            let swept = tokio::task::spawn_blocking(move || this.sweep()).await;
            let Sweep { due, next, entries } = swept.ok().and_then(Result::ok).unwrap_or_default();
            for (agent, names) in due {
                let mut slots = self.slots.lock();
                if !self.is_draining.load(SeqCst) {
                    slots.occupy(agent, None);
                    let this = Arc::clone(&self);
                    self.shard.spawn(move || this.fire_in_a_row(agent, names));
                }
            }
            if entries > SWEEP_ENTRIES_FREE {
                // A test's clock may have jumped meanwhile.
                clock.sleep(((clock.instant() - began) * 3).min(SLEEP_MAX)).await;
            }
            let pause = next.map_or(SLEEP_MAX, |next| next.since(clock.now()).min(SLEEP_MAX));
            clock.timeout(pause, changed).await;
        }
    }

    fn sweep(&self) -> Result<Sweep, Failure> {
        let now = self.shard.clock().now();
        let slots = self.slots.lock();
        let busy = slots.agents();
        let room = slots.room();
        let stuck = slots.stuck();
        drop(slots);
        let mut found = Sweep::default();
        for key in self.shard.rows().keys(DUE.all()) {
            let (time, agent, name) = key?;
            if time > now || found.due.len() == room {
                // With no room, there is some again once those under way count as slow.
                found.next = Some(if time > now { time } else { now.plus(SLOW_AFTER / 4) });
                break;
            }
            found.entries += 1;
            let is_stuck = || {
                let row = self.shard.rows().get(&REMINDERS.key((agent, &name))).ok()??;
                let endpoint = endpoint_of(&*self.shard.view().agent(agent).ok()??, &row)?;
                Some(stuck.contains(&HandlerId::of(&endpoint)))
            };
            if !busy.contains(&agent) && (stuck.is_empty() || is_stuck() != Some(true)) {
                let names = found.due.entry(agent).or_default();
                names.extend((names.len() < IN_A_ROW_MAX).then_some((time, name)));
            }
        }
        Ok(found)
    }

    async fn fire_in_a_row(self: Arc<Self>, agent: AgentId, names: Vec<(Timestamp, String)>) {
        for (time, name) in names {
            if self.is_draining.load(SeqCst) || self.node.disk().is_low() {
                break;
            }
            if self.fire_if_due(agent, name, time).await.is_err() {
                self.shard.clock().sleep(SLEEP_MAX).await;
                break;
            }
        }
        self.slots.lock().free(agent);
        self.changed.notify_waiters();
    }
}
