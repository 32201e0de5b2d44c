//! The actors of one kind that are awake, by id.
//!
//! Every request holds a [`Permit`] until it is sealed. An actor is put to sleep only while nobody
//! holds one, under the lock that hands them out. So no message goes to an actor that is stopping,
//! and no id ever has two actors.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use actix::{Actor, Addr};
use parking_lot::RwLock;

/// Keeps an actor awake.
pub struct Permit<A: Actor> {
    awake: Arc<Awake<A>>,
    /// Whether it counts as a request that is waiting for the actor.
    is_counted: bool,
}

/// An actor that is running.
pub struct Awake<A: Actor> {
    /// Where its messages go.
    pub address: Addr<A>,
    was_used: AtomicBool,
    /// How many of its permits do not count as waiting requests.
    uncounted: AtomicUsize,
}

pub(super) struct AwakeTable<K, A: Actor>(RwLock<HashMap<K, Arc<Awake<A>>>>);

/// A table, whatever its kind of actor.
pub(super) trait Sweepable: Send + Sync {
    /// Puts to sleep the actors that nobody has used since the last sweep, until `keep` are left.
    fn sweep(&self, keep: usize);
}

impl<K: Eq + Hash, A: Actor> AwakeTable<K, A> {
    pub(super) fn new() -> Self {
        Self(RwLock::default())
    }

    pub(super) fn permit(&self, id: &K) -> Option<Permit<A>> {
        let table = self.0.read();
        let awake = table.get(id).filter(|awake| awake.address.connected())?;
        awake.was_used.store(true, Relaxed);
        Some(Permit { awake: Arc::clone(awake), is_counted: true })
    }

    pub(super) fn insert(&self, id: K, address: Addr<A>) -> Permit<A> {
        let awake = Arc::new(Awake { address, was_used: true.into(), uncounted: 0.into() });
        self.0.write().insert(id, Arc::clone(&awake));
        Permit { awake, is_counted: true }
    }

    pub(super) fn contains(&self, id: &K) -> bool {
        self.0.read().contains_key(id)
    }

    pub(super) fn len(&self) -> usize {
        self.0.read().len()
    }

    pub(super) fn queue_depths(&self) -> (usize, usize) {
        let table = self.0.read();
        let depths = table.values().map(holders);
        depths.fold((0, 0), |(all, most), depth| (all + depth, most.max(depth)))
    }
}

impl<K: Send + Sync, A: Actor> Sweepable for AwakeTable<K, A> {
    /// An actor stops when its last address is dropped.
    fn sweep(&self, keep: usize) {
        let mut table = self.0.write();
        let mut excess = table.len().saturating_sub(keep);
        table.retain(|_, awake| {
            let sleeps =
                excess > 0 && !awake.was_used.swap(false, Relaxed) && Arc::get_mut(awake).is_some();
            excess -= usize::from(sleeps);
            !sleeps
        });
    }
}

/// How many requests hold a permit. The table's own copy does not count.
fn holders<A: Actor>(awake: &Arc<Awake<A>>) -> usize {
    (Arc::strong_count(awake) - 1).saturating_sub(awake.uncounted.load(Relaxed))
}

impl<A: Actor> Permit<A> {
    /// How many requests are waiting for the actor, this one included.
    pub(super) fn requests_waiting(&self) -> usize {
        holders(&self.awake)
    }

    pub(super) fn uncounted(mut self) -> Self {
        self.awake.uncounted.fetch_add(1, Relaxed);
        self.is_counted = false;
        self
    }
}

impl<A: Actor> std::ops::Deref for Permit<A> {
    type Target = Awake<A>;

    fn deref(&self) -> &Awake<A> {
        &self.awake
    }
}

impl<A: Actor> Drop for Permit<A> {
    fn drop(&mut self) {
        if !self.is_counted {
            self.awake.uncounted.fetch_sub(1, Relaxed);
        }
    }
}
