//! Reminders as rows: set, replaced and moved on in the same batch as a turn.

mod holding;
mod scheduler;

use std::{collections::BTreeMap, time::Duration};

use agtp_agent::hosting::{Reminder, ReminderChanges};
use agtp_model::{AgentId, Digest, Failure, Timestamp};
use agtp_storage::{Batch, Error, Store};
pub(crate) use holding::{Obstacles, obstacle, release, review_held};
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
    /// Whether it has fallen due, and waits for its endpoint or for the operator.
    #[serde(default)]
    pub held: bool,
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
    fn next(&self, now: Timestamp) -> Option<ReminderRow> {
        let period = Duration::from_micros(self.row.every_micros?);
        let passed = Duration::from_micros(self.row.every_micros?.saturating_mul(self.missed + 1));
        // It is more than a period ahead only if the clock has been set back.
        let due = self.row.due.plus(passed).min(now.plus(period));
        Some(ReminderRow {
            due,
            next_try: due,
            failures: 0,
            traceparent: None,
            counted_from: Some(now),
            ..self.row.clone()
        })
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
    // A run goes on to its end even if its reminder is set anew meanwhile.
    let fired = fired.filter(|due| due.check_current(&host.store).is_ok());
    let mut changes: BTreeMap<_, _> = changes
        .into_iter()
        .map(|(name, reminder)| (name, reminder.map(|reminder| new_row(reminder, traceparent))))
        .collect();
    if let Some(due) = fired {
        let (name, next) = (due.name.clone(), due.next(host.clock.now()));
        if due.agent == agent {
            changes.entry(name).or_insert(next);
        } else {
            // The method policy has redirected it.
            replace(&host.store, due.agent, [(name, next)].into_iter(), batch).map_err(internal)?;
        }
    }
    let changes = changes.into_iter();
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
        .filter(|(_, row)| !row.is_held)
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
    let summary =
        |(name, ReminderRow { method, path, due, every_micros, failures, is_held, .. })| {
            let every_seconds =
                every_micros.map(|micros| Duration::from_micros(micros).as_secs_f64());
            ReminderSummary { name, method, path, due, every_seconds, failures, held: is_held }
        };
    Ok(all(store, agent)?.into_iter().map(summary).collect())
}

/// After the clock is set back, moves each reminder that was counted from a later time.
pub(crate) fn count_anew(host: &Host) -> Result<(), Error> {
    for found in host.store.scan_keys(rows::REMINDERS, None) {
        let (key, _) = found?;
        let Some((agent, name)) = rows::agent_and_name(&key[rows::REMINDERS.len()..]) else {
            continue;
        };
        let _view = host.directory.view();
        let _changing = host.reminders.change();
        let row = rows::get::<ReminderRow>(&host.store, &key).unwrap_or(None);
        if let Some(moved) = row.and_then(|row| counted_anew(row, host.clock.now())) {
            let mut batch = Batch::default();
            replace(&host.store, agent, [(name.to_owned(), Some(moved))].into_iter(), &mut batch)?;
            host.store.commit(batch)?;
        }
    }
    Ok(())
}

/// `None` if it is right as it is.
fn counted_anew(mut row: ReminderRow, now: Timestamp) -> Option<ReminderRow> {
    if row.failures > 0 && row.next_try.since(now) > scheduler::PAUSE_MAX {
        // It has been tried, so its key must stay the same, and that follows from `due`.
        return Some(ReminderRow { next_try: now, ..row });
    }
    let delay = row.due.since(row.counted_from.filter(|from| *from > now)?);
    let ahead = row.due.since(now).as_micros() as u64;
    row.due = match row.every_micros.filter(|period| delay.as_micros() <= u128::from(*period)) {
        Some(period) => now.plus(Duration::from_micros(ahead.checked_rem(period)?)),
        None => now.plus(delay),
    };
    Some(ReminderRow { next_try: row.due, counted_from: Some(now), ..row })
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
            batch.delete(&place(agent, &name, &old));
            batch.delete(&key);
            after = after.saturating_sub(1);
        }
        if let Some(new) = new {
            rows::put(batch, &place(agent, &name, &new), &());
            rows::put(batch, &key, &new);
            after += 1;
        }
    }
    if after != before {
        rows::put(batch, &rows::reminder_count(agent), &after);
    }
    Ok((before, after))
}

/// Its key in the index of due times, or among the held.
fn place(agent: AgentId, name: &str, row: &ReminderRow) -> Vec<u8> {
    if row.is_held { rows::held(agent, name) } else { rows::due(row.next_try, agent, name) }
}

fn new_row(
    Reminder { method, path, input, due, counted_from, every }: Reminder,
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
        counted_from,
        is_held: false,
    }
}
