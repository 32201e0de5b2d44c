//! One atomic change to the rows that agents share: sessions, inboxes, escalations, timers.
//!
//! From its first read or write until it commits it holds the one lock on those rows, so it is never
//! interleaved with another. A turn that touches none of them never takes that lock.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use agtp_model::{AgentId, AuditId, Failure, Timestamp};
use agtp_storage::{Batch, Commit, Entry};
use agtp_wire::signed::Event;
use bytes::Bytes;
use parking_lot::MutexGuard;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    directory::View,
    error::internal,
    host::Host,
    ledger::next_link,
    rows::{self, Expiring},
};

type Consequence = Box<dyn FnOnce(&Arc<Host>)>;

pub(crate) struct Change<'a> {
    pub(crate) host: &'a Arc<Host>,
    /// Use this one: a second view could deadlock.
    pub(crate) view: &'a View<'a>,
    pub(crate) now: Timestamp,
    /// For rows that are not shared, and that nothing in this change reads back.
    pub(crate) batch: Batch,
    writes: BTreeMap<Vec<u8>, Option<Bytes>>,
    consequences: Vec<Consequence>,
    first_timer: Option<Timestamp>,
    /// The next link of each lifecycle stream that it has added to.
    event_links: HashMap<AgentId, (AuditId, u64)>,
    lock: Option<MutexGuard<'a, ()>>,
}

impl Host {
    /// Makes a change that belongs to no response.
    pub(crate) fn change<T>(
        self: &Arc<Self>,
        make: impl FnOnce(&mut Change<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let view = self.directory.view();
        let mut change = Change::new(self, &view);
        let made = make(&mut change)?;
        if !(change.writes.is_empty() && change.consequences.is_empty() && change.batch.is_empty())
        {
            change.commit().map_err(internal)?;
        }
        Ok(made)
    }
}

impl<'a> Change<'a> {
    pub(crate) fn new(host: &'a Arc<Host>, view: &'a View<'a>) -> Self {
        let (batch, writes, consequences) = Default::default();
        let now = host.clock.now();
        host.clock_watch.note(&host.store, now);
        Self {
            host,
            view,
            now,
            batch,
            writes,
            consequences,
            first_timer: None,
            event_links: HashMap::new(),
            lock: None,
        }
    }

    pub(crate) fn get<T: DeserializeOwned>(&mut self, key: &[u8]) -> Result<Option<T>, Failure> {
        self.lock();
        match self.writes.get(key) {
            Some(written) => written.as_deref().map(rows::decode).transpose(),
            None => rows::get(&self.host.store, key),
        }
        .map_err(internal)
    }

    /// The length of a row, which is not read.
    pub(crate) fn value_bytes(&mut self, key: &[u8]) -> Result<Option<usize>, Failure> {
        self.lock();
        match self.writes.get(key) {
            Some(written) => Ok(written.as_ref().map(Bytes::len)),
            None => self.host.store.value_bytes(key).map_err(internal),
        }
    }

    /// The first keys with a prefix, as they were before this change.
    pub(crate) fn keys(
        &mut self,
        prefix: &[u8],
        after: Option<&[u8]>,
        most: usize,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        self.lock();
        self.host
            .store
            .scan_keys(prefix, after)
            .take(most)
            .map(|pair| Ok(pair.map_err(internal)?.0))
            .collect()
    }

    /// Even a write that follows no read takes the lock. Otherwise it could land between another
    /// change's read of the row and its commit, and be undone by that.
    pub(crate) fn put(&mut self, key: &[u8], row: &impl Serialize) {
        self.lock();
        self.writes.insert(key.to_vec(), Some(rows::encode(row)));
    }

    pub(crate) fn delete(&mut self, key: &[u8]) {
        self.lock();
        self.writes.insert(key.to_vec(), None);
    }

    /// Keeps a row until a time, and no longer.
    pub(crate) fn put_until(&mut self, key: &[u8], value: impl Serialize, until: Timestamp) {
        self.put(key, &Expiring { until, value });
        if until < Timestamp::NEVER {
            self.set_timer(until, key);
        }
    }

    pub(crate) fn get_unexpired<T: DeserializeOwned>(
        &mut self,
        key: &[u8],
    ) -> Result<Option<T>, Failure> {
        Ok(self.get::<Expiring<T>>(key)?.filter(|row| row.until > self.now).map(|row| row.value))
    }

    /// Has `timers` look at a row then.
    pub(crate) fn set_timer(&mut self, time: Timestamp, row: &[u8]) {
        self.put(&rows::timer(time, row), &());
        self.first_timer = Some(self.first_timer.map_or(time, |first| first.min(time)));
    }

    pub(crate) fn clear_timer(&mut self, time: Timestamp, row: &[u8]) {
        self.delete(&rows::timer(time, row));
    }

    /// Counts one more of something for an agent, unless it has `most` already.
    pub(crate) fn count_up(
        &mut self,
        what: &str,
        agent: AgentId,
        most: usize,
    ) -> Result<bool, Failure> {
        let key = rows::count(what, agent);
        let count = self.get(&key)?.unwrap_or(0_usize);
        if count < most {
            self.put(&key, &(count + 1));
        }
        Ok(count < most)
    }

    pub(crate) fn count_down(&mut self, what: &str, agent: AgentId) -> Result<(), Failure> {
        let key = rows::count(what, agent);
        match self.get(&key)?.unwrap_or(0_usize) {
            0 | 1 => self.delete(&key),
            count => self.put(&key, &(count - 1)),
        }
        Ok(())
    }

    /// Adds an event that changes no status. Those that do are written while there is no view.
    pub(crate) fn append_event(&mut self, mut event: Event) -> Result<AuditId, Failure> {
        self.lock();
        let (agent, stream) = (event.agent_id, rows::events(event.agent_id));
        let link = self
            .event_links
            .get(&agent)
            .copied()
            .map_or_else(|| next_link(&self.host.store, stream), Ok);
        (event.previous_audit_id, event.sequence) = link.map_err(internal)?;
        let id = AuditId(self.batch.append(Entry::new(
            stream,
            event.sequence,
            self.host.sign_event(&event),
        )));
        self.event_links.insert(agent, (id, event.sequence + 1));
        Ok(id)
    }

    /// Runs once the store shows this change. It must neither wait nor take a view.
    pub(crate) fn then(&mut self, consequence: impl FnOnce(&Arc<Host>) + 'static) {
        self.consequences.push(Box::new(consequence));
    }

    pub(crate) fn discard(&mut self) {
        (self.batch, self.writes, self.consequences, self.first_timer, self.event_links) =
            Default::default();
    }

    pub(crate) fn commit(mut self) -> Result<Commit, agtp_storage::Error> {
        for (key, value) in self.writes {
            match value {
                Some(value) => self.batch.put(&key, value),
                None => self.batch.delete(&key),
            }
        }
        let commit = self.host.store.commit(self.batch)?;
        drop(self.lock);
        self.first_timer.inspect(|time| self.host.timers.ring_by(*time));
        self.consequences.into_iter().for_each(|consequence| consequence(self.host));
        Ok(commit)
    }

    /// For a reader that goes to the store itself.
    pub(crate) fn lock(&mut self) {
        self.lock.get_or_insert_with(|| self.host.shared_rows.lock());
    }
}

#[cfg(test)]
mod tests {
    use crate::TestHost;

    /// Otherwise a timer that has read an expired reply could delete the fresh one put beside it.
    #[test]
    fn a_write_that_follows_no_read_keeps_other_changes_out() {
        let test_host = TestHost::builder().start();
        let host = test_host.host();
        let writes: [fn(&mut super::Change<'_>); 2] =
            [|change| change.put(b"row", &()), |change| change.delete(b"row")];
        for write in writes {
            let is_locked = host.change(|change| {
                write(change);
                Ok(change.lock.is_some())
            });
            assert_eq!(is_locked, Ok(true));
        }
    }
}
