//! Tracks who holds each connection, and picks one to close when there are too many.
//!
//! A connection counts against its IP address until it proves a key, and then against that agent.
//! When the table is full, a new connection replaces the oldest one of the address that has the
//! most. So unproven clients cannot lock anyone out.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use agtp_agent::hosting::Clock;
use agtp_core::files::{Limit, Limits};
use agtp_model::AgentId;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::SetOnce;

use crate::pipeline::network_of;

/// File descriptors that are kept free for the store, however many clients connect.
const FILES_RESERVED: u64 = 256;
/// How many connections may have lost their slot and still be closing.
const CLOSING_MAX: usize = 32;
const PAUSE: Duration = Duration::from_millis(2);
const LAST_CALL: Duration = Duration::from_millis(100);

pub(crate) struct ConnectionTable {
    most: usize,
    per_address: usize,
    per_agent: usize,
    table: Mutex<Table>,
    clock: Clock,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Address(IpAddr),
    Agent(AgentId),
    /// These are bounded for each tenant, so none is closed to make room.
    RemoteWorkers,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CloseReason {
    /// Close after answering the requests that have begun.
    Gently,
    /// The same, but also answer one that is on its way.
    AfterLastCall,
    Now,
}

#[derive(Default)]
struct Table {
    entries: HashMap<u64, Entry>,
    /// The entries that have not been told to end.
    held: HashMap<Holder, BTreeSet<u64>>,
    /// For each address: how many connections it holds, and its oldest. The last is evicted first.
    crowds: BTreeSet<(usize, Reverse<u64>)>,
    taken: u64,
    turned_away: u64,
    is_draining: bool,
}

struct Entry {
    holder: Holder,
    has_agent_certificate: bool,
    ending: Arc<SetOnce<CloseReason>>,
}

/// A connection's slot. It is given back on drop, so also after a panic.
pub(crate) struct ConnectionSlot {
    owner: Arc<ConnectionTable>,
    number: u64,
    ending: Arc<SetOnce<CloseReason>>,
    is_proven: AtomicBool,
}

impl ConnectionTable {
    pub(crate) fn new(limits: &Limits, clock: &Clock) -> Arc<Self> {
        let cap = |limit: Option<Limit>| limit.map_or(usize::MAX, Limit::get);
        Arc::new(Self {
            most: limits.connections.get().min(files_for_connections()),
            per_address: cap(limits.unproven_connections_per_address),
            per_agent: cap(limits.connections_per_agent),
            table: Mutex::default(),
            clock: clock.clone(),
        })
    }

    /// Takes a slot for a new connection. `None` if proven callers hold every slot, or the host is
    /// draining.
    pub(crate) fn take(self: &Arc<Self>, address: IpAddr) -> Option<ConnectionSlot> {
        let mut table = self.table.lock();
        let holder = Holder::Address(network_of(address));
        let is_full = table.entries.len() >= self.most;
        let own_oldest = table.oldest_if_at(holder, self.per_address);
        match own_oldest.or(table.crowds.last().map(|(_, oldest)| oldest.0).filter(|_| is_full)) {
            _ if table.is_draining => return None,
            Some(oldest) => table.make_room(oldest, CloseReason::Now),
            None if is_full => {
                table.count_turned_away();
                return None;
            }
            None => {}
        }
        table.taken += 1;
        let number = table.taken;
        let ending = Arc::<SetOnce<_>>::default();
        table.entries.insert(
            number,
            Entry { holder, has_agent_certificate: false, ending: Arc::clone(&ending) },
        );
        table.change(holder, |held| held.insert(number));
        Some(ConnectionSlot { owner: Arc::clone(self), number, ending, is_proven: false.into() })
    }

    /// Waits while too many connections have yet to close, so that files do not run out.
    pub(crate) async fn room(&self) {
        while self.counts().0 >= self.most + CLOSING_MAX {
            self.clock.sleep(PAUSE).await;
        }
    }

    /// Ends the connections that an agent's certificates opened.
    pub(crate) fn revoke(&self, agent: AgentId) {
        let mut table = self.table.lock();
        for number in table.held.get(&Holder::Agent(agent)).cloned().unwrap_or_default() {
            if table.entries.get(&number).is_some_and(|entry| entry.has_agent_certificate) {
                table.end(number, CloseReason::Now);
            }
        }
    }

    /// Has every client open a new connection for its next request.
    pub(crate) fn close_after_last_call(&self) {
        let table = self.table.lock();
        table.entries.values().for_each(|entry| _ = entry.ending.set(CloseReason::AfterLastCall));
    }

    /// Stops accepting connections, and waits until the last one has closed.
    pub(crate) async fn drain(&self) {
        self.table.lock().is_draining = true;
        self.close_after_last_call();
        while self.counts().0 > 0 {
            self.clock.sleep(PAUSE).await;
        }
    }

    /// How many are open, and how many have been turned away.
    pub(crate) fn counts(&self) -> (usize, u64) {
        let table = self.table.lock();
        (table.entries.len(), table.turned_away)
    }
}

impl ConnectionSlot {
    /// Moves the connection from its address's count to this agent's. Only the first call has an
    /// effect.
    pub(crate) fn prove(&self, agent: AgentId, has_agent_certificate: bool) {
        self.give_to(Holder::Agent(agent), self.owner.per_agent, has_agent_certificate);
    }

    /// For a remote worker's connection. The future ends when the worker is to move to another, and
    /// outlives the slot.
    pub(crate) fn give_to_remote_worker(&self) -> impl Future<Output = ()> + use<> {
        self.give_to(Holder::RemoteWorkers, usize::MAX, false);
        let ending = Arc::clone(&self.ending);
        async move { _ = ending.wait().await }
    }

    fn give_to(&self, holder: Holder, most: usize, has_agent_certificate: bool) {
        if self.is_proven.swap(true, Relaxed) {
            return;
        }
        let mut table = self.owner.table.lock();
        let Some(entry) = table.entries.get_mut(&self.number).filter(|_| !self.is_ending()) else {
            return;
        };
        let before @ Holder::Address(_) = entry.holder else { return };
        entry.holder = holder;
        entry.has_agent_certificate = has_agent_certificate;
        if let Some(oldest) = table.oldest_if_at(holder, most) {
            table.make_room(oldest, CloseReason::Gently);
        }
        table.change(before, |held| held.remove(&self.number));
        table.change(holder, |held| held.insert(self.number));
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.ending.initialized()
    }

    pub(crate) async fn ending(&self) -> CloseReason {
        *self.ending.wait().await
    }

    /// Waits until it is to close if it is idle. When the host stops, a request may be on its way, and its
    /// client could not tell whether that had run. So there is a moment more for that.
    pub(crate) async fn last_call(&self) {
        if self.ending().await == CloseReason::AfterLastCall {
            self.owner.clock.sleep(LAST_CALL).await;
        }
    }

    /// Waits until it must close without reading any more.
    pub(crate) async fn lost(&self) {
        if self.ending().await != CloseReason::Now {
            std::future::pending().await
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut table = self.owner.table.lock();
        table.end(self.number, CloseReason::Now);
        table.entries.remove(&self.number);
    }
}

impl Table {
    fn oldest_if_at(&self, holder: Holder, cap: usize) -> Option<u64> {
        self.held.get(&holder).filter(|held| held.len() >= cap)?.first().copied()
    }

    fn make_room(&mut self, number: u64, ending: CloseReason) {
        self.end(number, ending);
        self.count_turned_away();
    }

    fn end(&mut self, number: u64, ending: CloseReason) {
        if let Some(entry) = self.entries.get(&number) {
            // If the connection was already told to close, the first reason stays.
            let _ = entry.ending.set(ending);
            self.change(entry.holder, |held| held.remove(&number));
        }
    }

    fn change(&mut self, holder: Holder, change: impl FnOnce(&mut BTreeSet<u64>) -> bool) {
        let held = self.held.entry(holder).or_default();
        let rank = |held: &BTreeSet<u64>| {
            Some((held.len(), Reverse(*held.first()?)))
                .filter(|_| matches!(holder, Holder::Address(_)))
        };
        rank(held).map(|before| self.crowds.remove(&before));
        change(held);
        self.crowds.extend(rank(held));
        if held.is_empty() {
            self.held.remove(&holder);
        }
    }

    fn count_turned_away(&mut self) {
        self.turned_away += 1;
        if self.turned_away.is_power_of_two() {
            tracing::warn!(turned_away = self.turned_away, "too many connections");
        }
    }
}

/// Raises the process's limit on open files to its maximum, and returns how many of those files
/// connections may use.
fn files_for_connections() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the old limit is what we read back.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    usize::try_from(files.saturating_sub(FILES_RESERVED).max(1)).unwrap_or(usize::MAX)
}
