//! A store that copies a journal which lies elsewhere. One such store leads: it has the journal take each
//! group before its own files do. The others apply what the journal has. So no store ever holds a group
//! that the journal lacks.

use std::{
    borrow::Cow,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    Batch, Entry, Error,
    error::Result,
    live::{ERASURE, Live, Space, Writes, decode, encode},
    queue::Group,
};

const PROGRESS: &[u8] = b"Mprogress";
const GROUP_VERSION: u8 = 1;

/// Takes a leader's groups. Each call returns once the journal is known to be this leader's still.
pub trait Journal: Send {
    /// Makes a group durable. The error says why this store leads no more.
    fn append(&mut self, serial: u64, group: &[u8], has_erasure: bool) -> Result<(), String>;

    /// The same check, with nothing to write.
    fn confirm(&mut self) -> Result<(), String>;
}

/// How much of a journal a store has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The number of the first group that it lacks.
    pub next_serial: u64,
    /// Tells apart the leaders that may have written the group before that.
    pub stamp: i64,
}

/// What a group means, with nothing of how one store keeps it. A version byte goes before it.
#[derive(Serialize, Deserialize)]
struct LogicalGroup<'a> {
    after: Progress,
    writes: Vec<(Cow<'a, serde_bytes::Bytes>, Option<Bytes>)>,
    entries: Vec<Cow<'a, Entry>>,
    has_erasure: bool,
}

/// A store's part in a cluster.
pub(crate) struct Replica {
    is_member: AtomicBool,
    leading: OnceLock<Mutex<(Box<dyn Journal>, Progress)>>,
}

impl Replica {
    pub(crate) fn new(live: &Live) -> Result<Self> {
        Ok(Self { is_member: progress_of(live)?.is_some().into(), leading: OnceLock::new() })
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.leading.get().is_some()
    }

    /// A follower's own write would be in no other store.
    pub(crate) fn check_may_write(&self) -> Result<()> {
        match self.is_member.load(Relaxed) && !self.is_leader() {
            true => Err(Error::InACluster),
            false => Ok(()),
        }
    }

    pub(crate) fn lead(&self, journal: Box<dyn Journal>, progress: Progress) -> Result<()> {
        self.leading.set(Mutex::new((journal, progress))).map_err(|_| Error::InACluster)
    }

    /// The batch that makes a store a member at some point of a journal, or with `None` no member.
    pub(crate) fn set_progress(&self, progress: Option<Progress>) -> Result<Batch> {
        self.is_member.store(progress.is_some(), Relaxed);
        let value = progress.map(|progress| encode(&progress)).transpose()?;
        Ok(Batch { writes: vec![(PROGRESS.to_vec(), value.map(Bytes::from))], ..Batch::default() })
    }

    /// On a leader: has the journal take a group, and adds the new progress to the store's own `writes`.
    pub(crate) fn publish(&self, group: &Group, writes: &mut Writes) -> Result<()> {
        let Some(leading) = self.leading.get() else { return Ok(()) };
        let (journal, progress) = &mut *leading.lock();
        let values = group.writes.iter().filter_map(|(key, value)| {
            let key = key.strip_prefix(&[Space::Values as u8])?;
            Some((Cow::Borrowed(serde_bytes::Bytes::new(key)), value.clone()))
        });
        let logical = LogicalGroup {
            after: Progress { next_serial: progress.next_serial + 1, ..*progress },
            writes: values.collect(),
            entries: group.entries.iter().map(|(entry, _)| Cow::Borrowed(entry)).collect(),
            has_erasure: group.writes.contains_key(ERASURE),
        };
        if logical.writes.is_empty() && logical.entries.is_empty() && !logical.has_erasure {
            return journal.confirm().map_err(Error::Deposed);
        }
        let mut bytes = vec![GROUP_VERSION];
        rmp_serde::encode::write(&mut bytes, &logical).map_err(Error::damaged)?;
        journal
            .append(progress.next_serial, &bytes, logical.has_erasure)
            .map_err(Error::Deposed)?;
        *progress = logical.after;
        writes.insert(PROGRESS.to_vec(), Some(encode(progress)?.into()));
        Ok(())
    }
}

/// As of the last durable group. `None` if the store is in no cluster.
pub(crate) fn progress_of(live: &Live) -> Result<Option<Progress>> {
    live.get_decoded(PROGRESS)
}

/// The batch that applies one of a journal's groups.
pub(crate) fn batch_of(group: &[u8]) -> Result<Batch> {
    let LogicalGroup { after, writes, entries, has_erasure } = match group.split_first() {
        Some((&GROUP_VERSION, rest)) => decode(rest)?,
        Some((&found, _)) if found > GROUP_VERSION => {
            return Err(Error::NewerFormat { found: found.into(), known: GROUP_VERSION.into() });
        }
        _ => return Err(Error::damaged("a group of the journal has no version")),
    };
    let mut batch = Batch::default();
    batch.writes.extend(writes.into_iter().map(|(key, value)| (Space::Values.key(&key), value)));
    entries.into_iter().for_each(|entry| _ = batch.append(entry.into_owned()));
    if has_erasure {
        batch.finish_erasure();
    }
    batch.writes.push((PROGRESS.to_vec(), Some(encode(&after)?.into())));
    Ok(batch)
}
