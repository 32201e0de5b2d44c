//! The one way in which a serving host writes: rows and log entries, committed together or not at all.
//!
//! From its first read or write of a shared table until it commits, a transaction holds the shard's
//! lock, so no other comes between. One that touches no shared table never takes that lock.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use agtp_model::{AgentId, AuditId, Failure, Timestamp};
use agtp_storage::{Batch, Commit, Entry};
use agtp_wire::signed::{Event, Record};
use bytes::Bytes;
use parking_lot::MutexGuard;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Shard, keyring::Keyring, reactions::FeatureMessage, record_notes::RecordNotes, timers::TIMERS,
};
use crate::{
    directory::View,
    error::StoreError,
    files::{EventFormat, Limits},
    rows::{
        AgentRow, Expiring, KeyPart, RowKey, RowRange, Rows, decode, encode, event_stream,
        next_link, record_stream,
    },
};

/// Changes that are not committed yet. Reads of single rows see them.
pub struct Transaction<'a> {
    /// The directory, as it stays until the commit.
    pub view: View<'a>,
    /// When it began.
    pub now: Timestamp,
    shard: &'a Shard,
    staged: Staged,
    lock: Option<MutexGuard<'a, ()>>,
}

#[derive(Default)]
struct Staged {
    /// `None` deletes.
    rows: BTreeMap<Vec<u8>, Option<Bytes>>,
    batch: Batch,
    /// The next link of each lifecycle stream that has been added to.
    event_links: HashMap<AgentId, (AuditId, u64)>,
    /// The agents that it issues: the tenant of each, and whether it is an administrator.
    newcomers: HashMap<AgentId, (Option<AgentId>, bool)>,
    record_notes: RecordNotes,
    first_timer: Option<Timestamp>,
    after_commit: Vec<Box<dyn FnOnce()>>,
}

impl Shard {
    /// Begins a transaction. Dropping it discards it. It has a [`View`], so take no other meanwhile.
    pub fn begin(&self) -> Transaction<'_> {
        Transaction::new(self, self.directory.view())
    }

    /// Runs `work` in a transaction, and commits if it succeeds. It does not wait for the disk.
    pub fn transaction<T>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut tx = self.begin();
        let result = work(&mut tx)?;
        if !tx.is_empty() {
            tx.commit()?;
        }
        Ok(result)
    }
}

impl<'a> Transaction<'a> {
    pub(super) fn new(shard: &'a Shard, view: View<'a>) -> Self {
        Self { view, now: shard.clock().now(), shard, staged: Staged::default(), lock: None }
    }

    /// The host's limits.
    pub fn limits(&self) -> &'a Limits {
        self.shard.node.limits()
    }

    /// How the host names itself in what it signs.
    pub fn server_id(&self) -> &'a str {
        self.shard.node.server_id()
    }

    /// The signing keys. They are not rotated before the commit.
    pub fn keyring(&self) -> Arc<Keyring> {
        self.shard.keyring()
    }

    pub(crate) fn meter(&self) -> &'a crate::node::Meter {
        self.shard.node.meter()
    }

    /// The rows without this transaction's changes. Reading them takes no lock.
    pub fn committed(&self) -> &'a Rows {
        &self.shard.rows
    }

    /// A row's value.
    pub fn get<V: DeserializeOwned>(&mut self, key: &RowKey<V>) -> Result<Option<V>, StoreError> {
        self.lock_if(key.is_shared);
        match self.staged.rows.get(&key.bytes) {
            Some(written) => written.as_deref().map(decode).transpose(),
            None => self.shard.rows.get(key),
        }
    }

    /// A value that has not expired.
    pub fn get_unexpired<V: DeserializeOwned>(
        &mut self,
        key: &RowKey<Expiring<V>>,
    ) -> Result<Option<V>, StoreError> {
        Ok(self.get(key)?.filter(|row| row.until > self.now).map(|row| row.value))
    }

    /// The length of a row's value, which is not read.
    pub fn value_bytes<V>(&mut self, key: &RowKey<V>) -> Result<Option<usize>, StoreError> {
        self.lock_if(key.is_shared);
        match self.staged.rows.get(&key.bytes) {
            Some(written) => Ok(written.as_ref().map(Bytes::len)),
            None => self.shard.rows.value_bytes(key),
        }
    }

    /// The first keys in a range, as they were before this transaction.
    pub fn keys<K: KeyPart, V>(
        &mut self,
        range: RowRange<K, V>,
        most: usize,
    ) -> Result<Vec<K>, StoreError> {
        self.lock_if(range.table.is_shared());
        self.shard.rows.keys(range).take(most).collect()
    }

    /// The keys and values in a range, as they were before this transaction.
    pub fn scan<K: KeyPart, V: DeserializeOwned>(
        &mut self,
        range: RowRange<K, V>,
    ) -> Result<Vec<(K, V)>, StoreError> {
        self.lock_if(range.table.is_shared());
        self.shard.rows.scan(range).collect()
    }

    /// Writes a row.
    pub fn put<V: Serialize>(&mut self, key: &RowKey<V>, value: &V) {
        self.write(key, Some(encode(value)));
    }

    /// Writes a pair from its parts, so that neither need be cloned.
    pub fn put_pair<A: Serialize, B: Serialize>(
        &mut self,
        key: &RowKey<(A, B)>,
        first: &A,
        second: &B,
    ) {
        self.write(key, Some(encode(&(first, second))));
    }

    /// Writes a row that a timer removes at `until`.
    pub fn put_until<V: Serialize>(
        &mut self,
        key: &RowKey<Expiring<V>>,
        value: &V,
        until: Timestamp,
    ) {
        self.write(key, Some(encode(&Expiring { until, value })));
        if until < Timestamp::NEVER {
            self.set_timer(until, key);
        }
    }

    /// Removes a row.
    pub fn delete<V>(&mut self, key: &RowKey<V>) {
        self.write(key, None);
    }

    /// Has the row's feature look at it at this time. See [`Reactions::on_timer`].
    pub fn set_timer<V>(&mut self, time: Timestamp, row: &RowKey<V>) {
        self.put(&TIMERS.key((time, &row.bytes)), &());
        self.staged.first_timer =
            Some(self.staged.first_timer.map_or(time, |first| first.min(time)));
    }

    /// Takes back a timer.
    pub fn clear_timer<V>(&mut self, time: Timestamp, row: &RowKey<V>) {
        self.delete(&TIMERS.key((time, &row.bytes)));
    }

    /// Adds one to a count, unless it is at `most`. Returns whether it did.
    pub fn count_up(&mut self, key: &RowKey<usize>, most: usize) -> Result<bool, StoreError> {
        let count = self.get(key)?.unwrap_or(0);
        if count < most {
            self.put(key, &(count + 1));
        }
        Ok(count < most)
    }

    /// Takes one from a count, and returns what is left. A count of zero has no row.
    pub fn count_down(&mut self, key: &RowKey<usize>) -> Result<usize, StoreError> {
        let left = self.get(key)?.unwrap_or(0).saturating_sub(1);
        match left {
            0 => self.delete(key),
            _ => self.put(key, &left),
        }
        Ok(left)
    }

    /// What the record that commits with it is to say of its work.
    pub fn record_notes(&mut self) -> &mut RecordNotes {
        &mut self.staged.record_notes
    }

    pub(super) fn begin_stream(&mut self, agent: &AgentRow) {
        self.staged.event_links.insert(agent.profile.id, (AuditId::default(), 1));
        self.staged.newcomers.insert(agent.profile.id, (agent.tenant, agent.is_admin));
    }

    pub(super) fn newcomer(&self, agent: AgentId) -> Option<(Option<AgentId>, bool)> {
        self.staged.newcomers.get(&agent).copied()
    }

    pub(super) fn sign_event(&mut self, mut event: Event) -> Result<AuditId, StoreError> {
        self.lock();
        let stream = event_stream(event.agent_id);
        (event.previous_audit_id, event.sequence) =
            match self.staged.event_links.get(&event.agent_id) {
                Some(link) => *link,
                None => next_link(&self.shard.store, stream)?,
            };
        let signer = &self.keyring().signer;
        let signed: Bytes = match self.view.setup().config.audit.mode {
            EventFormat::Jws => event.sign(signer).into(),
            EventFormat::Cose => event.sign_as_cose(signer).into(),
        };
        let id = AuditId(self.staged.batch.append(Entry::new(stream, event.sequence, signed)));
        self.staged.event_links.insert(event.agent_id, (id, event.sequence + 1));
        Ok(id)
    }

    /// Links a record to its agent's chain, and signs it. Only that agent's actor may call this.
    /// Returns its id, and the signed text.
    pub(crate) fn append_record(
        &mut self,
        record: &mut Record,
    ) -> Result<(AuditId, String), StoreError> {
        let stream = record_stream(record.agent_id);
        let (previous, sequence) = next_link(&self.shard.store, stream)?;
        std::mem::take(&mut self.staged.record_notes).write_to(record);
        record.previous_audit_id = previous;
        record.sequence = Some(sequence);
        record.issued_at = self.now;
        let jws = record.sign(&self.keyring().signer);
        let entry = Entry::new(stream, sequence, Bytes::copy_from_slice(jws.as_bytes()));
        Ok((AuditId(self.staged.batch.append(entry)), jws))
    }

    /// Tells another feature, which makes its changes in this same transaction.
    pub fn send(&mut self, message: FeatureMessage) -> Result<(), Failure> {
        self.shard.reactions()?.on_message(self, message)
    }

    /// Runs `action` once this is committed and its locks are released. It must not wait.
    pub fn after_commit(&mut self, action: impl FnOnce() + 'static) {
        self.staged.after_commit.push(Box::new(action));
    }

    /// Takes the lock on shared tables now, for a caller that goes on to read something else.
    pub fn lock(&mut self) {
        self.lock.get_or_insert_with(|| self.shard.shared_rows.lock());
    }

    /// Forgets all that has been staged. The transaction can be used again.
    pub fn discard(&mut self) {
        self.staged = Staged::default();
    }

    /// Hands it to the store, which shows it at once. The returned commit says when it is on disk.
    pub fn commit(self) -> Result<Commit, StoreError> {
        self.commit_and(|_| {})
    }

    /// `publish` runs after the store has taken it, while the view is still held.
    pub(super) fn commit_and(
        self,
        publish: impl FnOnce(&mut View<'a>),
    ) -> Result<Commit, StoreError> {
        let Self { mut view, now, shard, staged, lock } = self;
        let Staged { rows, mut batch, first_timer, after_commit, .. } = staged;
        for (key, value) in rows {
            match value {
                Some(value) => batch.put(&key, value),
                None => batch.delete(&key),
            }
        }
        shard.clock_watch.note(now, &mut batch);
        let commit = shard.store.commit(batch)?;
        publish(&mut view);
        drop(lock);
        drop(view);
        first_timer.inspect(|time| shard.timers.wake_by(*time));
        after_commit.into_iter().for_each(|action| action());
        Ok(commit)
    }

    pub(super) fn batch(&mut self) -> &mut Batch {
        &mut self.staged.batch
    }

    pub(super) fn is_empty(&self) -> bool {
        let Staged { rows, batch, after_commit, .. } = &self.staged;
        rows.is_empty() && batch.is_empty() && after_commit.is_empty()
    }

    /// Even a write that follows no read takes the lock. Otherwise it could land between another
    /// transaction's read of the row and its commit, and be undone by that.
    pub(super) fn write<V>(&mut self, key: &RowKey<V>, value: Option<Bytes>) {
        self.lock_if(key.is_shared);
        self.staged.rows.insert(key.bytes.clone(), value);
    }

    fn lock_if(&mut self, is_shared: bool) {
        if is_shared {
            self.lock();
        }
    }

    /// Whether it has taken the lock on shared tables.
    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }
}
