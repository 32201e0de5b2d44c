//! Reminders as rows: set, replaced and moved on in the same batch as a turn.

mod scheduler;

use std::time::Duration;

use agtp_agent::hosting::{Reminder, ReminderChanges};
use agtp_model::{AgentId, Digest, Failure, Timestamp};
use agtp_storage::{Batch, Error, Store};
pub(crate) use scheduler::{Reminders, run};
use serde::{Deserialize, Serialize};

use crate::{
    error::internal,
    host::Host,
    rows::{self, ReminderRow},
};

/// A reminder, as operators see it. Its input is the agent's own business.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReminderSummary {
    /// Its name.
    pub name: String,
    /// The verb of the endpoint that it calls.
    pub method: String,
    /// The path, below its agent.
    pub path: String,
    /// When it next falls due.
    pub due: Timestamp,
    /// Its period, if it repeats.
    pub every_seconds: Option<f64>,
    /// How often it has failed since it fell due.
    pub failures: u32,
}

/// A reminder that is being fired.
pub(crate) struct Due {
    agent: AgentId,
    pub(crate) name: String,
    row: ReminderRow,
    pub(crate) missed: u64,
}

impl Due {
    fn new(agent: AgentId, name: String, row: ReminderRow, now: Timestamp) -> Self {
        let missed = row.every_micros.and_then(|period| {
            u64::try_from(now.since(row.due).as_micros()).ok()?.checked_div(period)
        });
        Self { agent, name, row, missed: missed.unwrap_or(0) }
    }

    /// A turn may have cancelled or replaced it while it waited for its own.
    pub(crate) fn check_current(&self, store: &Store) -> Result<(), Failure> {
        if rows::get(store, &rows::reminder(self.agent, &self.name)).map_err(internal)?.as_ref()
            == Some(&self.row)
        {
            return Ok(());
        }
        Err(Failure::new(
            409,
            "reminder-superseded",
            "the reminder was cancelled or set anew before it could run",
        ))
    }

    /// The same at each try of one firing, so that its turn's calls are not made twice.
    fn key(&self, host: &Host) -> rows::Key {
        let ReminderRow { token, due, .. } = &self.row;
        let id = Digest::of_parts(&[
            b"reminder",
            &self.agent.0,
            &token.to_be_bytes(),
            &due.unix_micros().to_be_bytes(),
        ]);
        rows::Key { id, until: host.clock.now().plus(host.limits.idempotency_seconds.duration()) }
    }

    /// What is left of it after this time. It keeps to its beat, however late this time was.
    fn next(&self) -> Option<ReminderRow> {
        let due = self
            .row
            .due
            .plus(Duration::from_micros(self.row.every_micros?.saturating_mul(self.missed + 1)));
        Some(ReminderRow { due, next_try: due, failures: 0, traceparent: None, ..self.row.clone() })
    }
}

/// Adds a successful turn's changes to its batch, and moves on the reminder that started it.
pub(crate) fn stage(
    host: &Host,
    agent: AgentId,
    (changes, traceparent): (ReminderChanges, Option<&str>),
    fired: Option<&Due>,
    batch: &mut Batch,
) -> Result<(), Failure> {
    let moved_on = fired
        // A run goes on to its end even if its reminder is set anew meanwhile.
        .filter(|due| !changes.contains_key(&due.name) && due.check_current(&host.store).is_ok())
        .map(|due| (due.name.clone(), due.next()));
    let changes = changes
        .into_iter()
        .map(|(name, reminder)| (name, reminder.map(|reminder| new_row(reminder, traceparent))))
        .chain(moved_on);
    let (before, after) = replace(&host.store, agent, changes, batch).map_err(internal)?;
    let most = host.limits.reminders_per_agent.get();
    if after > most.max(before) {
        return Err(Failure::new(
            409,
            "too-many-reminders",
            format!("the agent would have over {most} reminders; it must cancel some first"),
        ));
    }
    Ok(())
}

/// Makes an agent's reminders fall due again, after a time in which it could not run.
pub(crate) fn resume(store: &Store, agent: AgentId, batch: &mut Batch) -> Result<(), Error> {
    all(store, agent)?
        .iter()
        .for_each(|(name, row)| rows::put(batch, &rows::due(row.next_try, agent, name), &()));
    Ok(())
}

pub(crate) fn clear(store: &Store, agent: AgentId, batch: &mut Batch) -> Result<(), Error> {
    replace(store, agent, all(store, agent)?.into_iter().map(|(name, _)| (name, None)), batch)
        .map(drop)
}

pub(crate) fn count(store: &Store, agent: AgentId) -> Result<usize, Error> {
    Ok(rows::get(store, &rows::reminder_count(agent))?.unwrap_or(0))
}

pub(crate) fn list(store: &Store, agent: AgentId) -> Result<Vec<ReminderSummary>, Error> {
    let summary = |(name, ReminderRow { method, path, due, every_micros, failures, .. })| {
        let every_seconds = every_micros.map(|micros| Duration::from_micros(micros).as_secs_f64());
        ReminderSummary { name, method, path, due, every_seconds, failures }
    };
    Ok(all(store, agent)?.into_iter().map(summary).collect())
}

fn all(store: &Store, agent: AgentId) -> Result<Vec<(String, ReminderRow)>, Error> {
    let prefix = rows::reminder(agent, "");
    let read = |(key, value): (Vec<u8>, bytes::Bytes)| {
        Ok((String::from_utf8_lossy(&key[prefix.len()..]).into_owned(), rows::decode(&value)?))
    };
    store.scan(&prefix, None).map(|pair| read(pair?)).collect()
}

/// Keeps rows, index and count in step. Returns the count before and after.
fn replace(
    store: &Store,
    agent: AgentId,
    changes: impl Iterator<Item = (String, Option<ReminderRow>)>,
    batch: &mut Batch,
) -> Result<(usize, usize), Error> {
    let mut changes = changes.peekable();
    let before = if changes.peek().is_some() { count(store, agent)? } else { 0 };
    let mut after = before;
    for (name, new) in changes {
        let key = rows::reminder(agent, &name);
        if let Some(old) = rows::get::<ReminderRow>(store, &key)? {
            batch.delete(&rows::due(old.next_try, agent, &name));
            batch.delete(&key);
            after = after.saturating_sub(1);
        }
        if let Some(new) = new {
            rows::put(batch, &rows::due(new.next_try, agent, &name), &());
            rows::put(batch, &key, &new);
            after += 1;
        }
    }
    if after != before {
        rows::put(batch, &rows::reminder_count(agent), &after);
    }
    Ok((before, after))
}

fn new_row(
    Reminder { method, path, input, due, every }: Reminder,
    traceparent: Option<&str>,
) -> ReminderRow {
    let every_micros = every.map(|period| period.as_micros().try_into().unwrap_or(u64::MAX));
    ReminderRow {
        token: uuid::Uuid::now_v7().as_u64_pair().1,
        method,
        path,
        input,
        due,
        every_micros,
        next_try: due,
        failures: 0,
        traceparent: traceparent.map(String::from),
    }
}
