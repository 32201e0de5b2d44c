//! A run's journal: what its handler saw and began, and how each operation ended, in that order.

use std::collections::BTreeMap;

use agtp_agent::hosting::OperationOutcome;
use agtp_core::{
    error::StoreError,
    request::IdempotencyKey,
    rows::{RowKey, Rows, Table},
    shard::Transaction,
};
use agtp_model::{AuditId, Digest, Timestamp, quote};
use agtp_wire::signed::StepKind;
use serde::{Deserialize, Serialize};

use super::recorder::Seen;
use crate::{idempotency, runs::rows::RunKey};

/// By run and place, from 0.
const JOURNAL: Table<(RunKey, u32), Entry> = Table::single_writer(b"run-journal/");

#[derive(Serialize, Deserialize)]
pub(in crate::runs) struct Entry {
    pub(in crate::runs) at: Timestamp,
    /// The step record that was committed with it.
    pub(in crate::runs) record: Option<AuditId>,
    pub(in crate::runs) event: Event,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::runs) enum Event {
    /// The handler has run until it had to wait, and its effects are committed.
    Stretch(Box<Stretch>),
    /// The wait with this number has been set up.
    Waiting(u32),
    /// The operation with this number has ended. The handler hears of it next.
    Ended(u32, OperationOutcome),
    /// A commit was refused. Only its record stands.
    Refused,
}

#[derive(Serialize, Deserialize)]
pub(in crate::runs) struct Stretch {
    /// The time that the handler was told.
    pub(super) now: Timestamp,
    pub(super) seen: Seen,
    pub(in crate::runs) began: Vec<Begun>,
    /// The operations that the handler has stopped waiting for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(in crate::runs) abandoned: Vec<u32>,
}

/// An operation that the handler has begun.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::runs) struct Begun {
    pub(in crate::runs) number: u32,
    pub(in crate::runs) kind: StepKind,
    pub(in crate::runs) name: Option<String>,
    /// The hash of a call's input, or of what an approval asks. A replay must have the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) fingerprint: Option<Digest>,
    /// When a wait ends by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) escalation: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_at_most_once: bool,
}

/// A journal, as far as it has been read or written.
pub(in crate::runs) struct Journal {
    run: RunKey,
    pub(super) length: u32,
    pub(super) bytes: usize,
    /// How many step records there are, and the last of them.
    pub(super) records: u64,
    pub(super) last_record: Option<AuditId>,
    /// The operations that have not ended, and whether each is a wait that has been set up.
    pub(super) unended: BTreeMap<u32, (Begun, bool)>,
    /// Whether any step, call or commit may have changed something.
    pub(super) has_acted: bool,
}

impl Journal {
    pub(in crate::runs) fn at_start(id: &str) -> Self {
        Self {
            run: RunKey::of(id),
            length: 0,
            bytes: 0,
            records: 0,
            last_record: None,
            unended: BTreeMap::new(),
            has_acted: false,
        }
    }

    pub(super) fn is_empty(rows: &Rows, id: &str) -> Result<bool, StoreError> {
        Ok(rows.value_bytes(&Self::at_start(id).next_key())?.is_none())
    }

    pub(super) fn next_key(&self) -> RowKey<Entry> {
        JOURNAL.key((self.run, self.length))
    }

    pub(in crate::runs) fn read_next(&mut self, rows: &Rows) -> Result<Option<Entry>, StoreError> {
        let key = self.next_key();
        let Some(entry) = rows.get(&key)? else { return Ok(None) };
        self.note(&entry, rows.value_bytes(&key)?.unwrap_or(0));
        Ok(Some(entry))
    }

    /// Moves past an entry that has been read or committed.
    pub(super) fn note(&mut self, entry: &Entry, bytes: usize) {
        self.length += 1;
        self.bytes += bytes;
        self.records += u64::from(entry.record.is_some());
        self.last_record = entry.record.or(self.last_record);
        match &entry.event {
            Event::Stretch(stretch) => {
                let acts = |begun: &Begun| matches!(begun.kind, StepKind::Step | StepKind::Call);
                self.has_acted |= entry.record.is_some() || stretch.began.iter().any(acts);
                self.unended.extend(
                    stretch.began.iter().map(|begun| (begun.number, (begun.clone(), false))),
                );
            }
            Event::Waiting(number) => self
                .unended
                .get_mut(number)
                .into_iter()
                .for_each(|(_, is_set_up)| *is_set_up = true),
            Event::Ended(number, _) => drop(self.unended.remove(number)),
            Event::Refused => {}
        }
    }
}

impl Begun {
    /// Whether a replay has asked for the same operation.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.kind == other.kind && self.name == other.name && self.fingerprint == other.fingerprint
    }
}

impl std::fmt::Display for Begun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the {}", self.kind)?;
        self.name.iter().try_for_each(|name| write!(f, " {}", quote(name)))
    }
}

/// The key that makes one of a run's calls take effect once. It lasts until the call's end is stored.
pub(super) fn call_key(id: &str, number: u32) -> IdempotencyKey {
    IdempotencyKey::lasting(Digest::of_parts(&[b"operation", id.as_bytes(), &number.to_be_bytes()]))
}

/// Removes up to `most` of a run's entries, with the keys of calls that never ended. Returns how many.
pub(in crate::runs) fn forget_journal(
    tx: &mut Transaction<'_>,
    id: &str,
    most: usize,
) -> Result<usize, StoreError> {
    let keys = tx.keys(JOURNAL.under(RunKey::of(id)), most)?;
    for key in keys.iter().map(|key| JOURNAL.key(*key)) {
        if let Some(Entry { event: Event::Stretch(stretch), .. }) = tx.get(&key)? {
            let calls = stretch.began.iter().filter(|begun| begun.kind == StepKind::Call);
            calls.for_each(|call| idempotency::forget_key(tx, call_key(id, call.number)));
        }
        tx.delete(&key);
    }
    Ok(keys.len())
}
