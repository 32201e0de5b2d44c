//! What a handler reads and writes between its operations. A live stretch is recorded, and a replayed
//! one is answered from that record, so the handler takes the same path again.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use agtp_agent::hosting::{Effects, VERSION_KEY};
use agtp_core::error::StoreError;
use agtp_model::{Digest, Failure, quote};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Halt;

/// What each key or answer counts as against `run_bytes`, beyond its own bytes.
const ITEM_BYTES: usize = 32;

/// All that one stretch has learnt from the host, and the names of what it changed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::runs) struct Seen {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<Bytes, Option<Bytes>>,
    /// By prefix and last key: the next key. Its value is in `values`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    next_keys: BTreeMap<(Bytes, Option<Bytes>), Option<Bytes>>,
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    answers: VecDeque<(Question, Result<Value, Failure>)>,
    /// The hash of each value that it wrote.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    written: BTreeMap<Bytes, Digest>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    reminders: BTreeSet<String>,
}

/// What a handler can ask, beyond its state, whose answer could be another in a replay.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Question {
    Message,
    Reminder,
    BudgetLeft,
}

#[derive(Default)]
pub(super) struct Recorder {
    stretch: Seen,
    /// Whether `stretch` is from the journal.
    pub(super) is_replaying: bool,
    /// The size of a live `stretch`.
    pub(super) bytes: usize,
    /// For each key that the run has read: the hash of the value that it believes the key to have.
    believed: HashMap<Bytes, Digest>,
}

impl Seen {
    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
            && self.next_keys.is_empty()
            && self.answers.is_empty()
            && self.written.is_empty()
            && self.reminders.is_empty()
    }

    /// For a stretch that was committed in several entries.
    pub(super) fn append(&mut self, mut later: Self) {
        later.values.append(&mut self.values);
        self.values = later.values;
        self.next_keys.extend(later.next_keys);
        self.answers.extend(later.answers);
        self.written.extend(later.written);
        self.reminders.extend(later.reminders);
    }
}

impl Recorder {
    /// Begins a stretch: from the journal, or with `None` a live one.
    pub(super) fn begin_stretch(&mut self, stored: Option<Seen>) {
        let ended = std::mem::take(&mut self.stretch);
        self.believe_writes(&ended);
        self.is_replaying = stored.is_some();
        self.stretch = stored.unwrap_or_default();
    }

    /// A key's value. Within one stretch, a key always has the value that it was first read with.
    pub(super) fn get(
        &mut self,
        key: &[u8],
        read: impl FnOnce() -> Result<Option<Bytes>, StoreError>,
    ) -> Result<Option<Bytes>, Halt> {
        let value = match self.stretch.values.get(key) {
            Some(value) => value.clone(),
            // The host reads the version on the handler's behalf, and not always in the same stretch.
            None if self.is_replaying && key == VERSION_KEY => read()?,
            None if self.is_replaying => return Err(changed(format!("reads {}", describe(key)))),
            None => {
                let value = read()?;
                self.bytes += ITEM_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len);
                self.stretch.values.insert(Bytes::copy_from_slice(key), value.clone());
                value
            }
        };
        if key != VERSION_KEY {
            self.believed.insert(Bytes::copy_from_slice(key), hash(value.as_deref()));
        }
        Ok(value)
    }

    /// One step of a scan.
    pub(super) fn next(
        &mut self,
        prefix: &[u8],
        after: Option<&[u8]>,
        read: impl FnOnce() -> Result<Option<(Vec<u8>, Bytes)>, StoreError>,
    ) -> Result<Option<(Vec<u8>, Bytes)>, Halt> {
        let place = (Bytes::copy_from_slice(prefix), after.map(Bytes::copy_from_slice));
        let (key, value) = match self.stretch.next_keys.get(&place) {
            Some(key) => (key.clone(), None),
            None if self.is_replaying => {
                return Err(changed(format!("scans from {}", describe(prefix))));
            }
            None => {
                let (key, value) = read()?.map(|(key, value)| (Bytes::from(key), value)).unzip();
                self.bytes += ITEM_BYTES + prefix.len() + 2 * key.as_ref().map_or(0, Bytes::len);
                self.stretch.next_keys.insert(place, key.clone());
                (key, value)
            }
        };
        let Some(key) = key else { return Ok(None) };
        Ok(self.get(&key, || Ok(value))?.map(|value| (key.to_vec(), value)))
    }

    pub(super) fn answer(
        &mut self,
        question: Question,
        ask: impl FnOnce() -> Result<Value, Failure>,
    ) -> Result<Result<Value, Failure>, Halt> {
        let answers = &mut self.stretch.answers;
        if !self.is_replaying {
            let answer = ask();
            self.bytes += 8 * ITEM_BYTES;
            answers.push_back((question, answer.clone()));
            return Ok(answer);
        }
        let stored = answers
            .iter()
            .position(|(asked, _)| *asked == question)
            .and_then(|place| answers.remove(place));
        stored.map(|(_, answer)| answer).ok_or_else(|| {
            changed(match question {
                Question::Message => "sends a notification or an escalation",
                Question::Reminder => "sets a reminder",
                Question::BudgetLeft => "asks what is left of its budget",
            })
        })
    }

    /// The effects of a replayed stretch are dropped, so any that the first pass lacked would be lost.
    pub(super) fn check_replayed(&self, effects: &Effects) -> Result<(), Halt> {
        match effects.writes.keys().find(|key| !self.stretch.written.contains_key(key.as_slice())) {
            Some(key) => Err(changed(format!("writes {}", describe(key)))),
            None => {
                match effects.reminders.keys().find(|name| !self.stretch.reminders.contains(*name))
                {
                    Some(name) => Err(changed(format!("changes the reminder {}", quote(name)))),
                    None => Ok(()),
                }
            }
        }
    }

    /// Refuses to overwrite a value that another turn has written since this run read it. The run
    /// must hold its agent.
    pub(super) fn check_for_lost_updates(
        &self,
        effects: &Effects,
        read: impl Fn(&[u8]) -> Result<Option<Bytes>, StoreError>,
    ) -> Result<(), Halt> {
        for key in effects.writes.keys() {
            if let Some(believed) = self.believed.get(key.as_slice())
                && *believed != hash(read(key)?.as_deref())
            {
                let explanation = format!(
                    "the run writes {}, which another turn has changed since the run read it; read it again after the wait",
                    describe(key)
                );
                return Err(Failure::new(409, "state-conflict", explanation)
                    .with("key", name_of(key))
                    .into());
            }
        }
        Ok(())
    }

    /// Ends a live stretch that has these effects, and returns it for the journal.
    pub(super) fn take_stretch(&mut self, effects: &Effects) -> Seen {
        let mut seen = std::mem::take(&mut self.stretch);
        seen.written.extend(
            effects
                .writes
                .iter()
                .map(|(key, value)| (Bytes::copy_from_slice(key), hash(value.as_deref()))),
        );
        seen.reminders.extend(effects.reminders.keys().cloned());
        self.believe_writes(&seen);
        self.bytes = 0;
        seen
    }

    fn believe_writes(&mut self, seen: &Seen) {
        for (key, written) in &seen.written {
            self.believed.get_mut(key).into_iter().for_each(|believed| *believed = *written);
        }
    }
}

fn changed(deed: impl std::fmt::Display) -> Halt {
    Halt::Blocked(format!("the handler now {deed} at a point where it did not before"))
}

fn hash(value: Option<&[u8]>) -> Digest {
    value.map_or_else(Digest::default, Digest::of)
}

/// A stored key as its author wrote it. The typed state and the version have no such name.
fn name_of(key: &[u8]) -> Option<String> {
    let name = match key {
        [b'k', name @ ..] => name,
        [b's', rest @ ..] => rest.get(size_of::<Digest>()..)?,
        _ => return None,
    };
    Some(String::from_utf8_lossy(name).into_owned())
}

fn describe(key: &[u8]) -> String {
    match name_of(key) {
        Some(name) => format!("the key {}", quote(&name)),
        None if key == VERSION_KEY => "a new version of the state".to_owned(),
        None => "the typed state".to_owned(),
    }
}
