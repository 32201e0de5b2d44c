//! Reminders as rows: set, replaced and removed, with their index and their count.

use std::time::Duration;

use agtp_agent::hosting::{Reminder, ReminderChanges};
use agtp_core::{error::StoreError, rows::Rows, shard::Transaction};
use agtp_model::{AgentId, Failure, RetryPolicy, Timestamp};
use agtp_storage::Batch;

use super::{
    Reminders,
    rows::{COUNTS, REMINDERS, ReminderRow, index_key},
};

impl Reminders {
    /// Adds a successful turn's reminders to its transaction, unless its agent would have too many.
    pub fn stage(
        &self,
        tx: &mut Transaction<'_>,
        agent: AgentId,
        changes: ReminderChanges,
        traceparent: Option<&str>,
    ) -> Result<(), Failure> {
        if changes.is_empty() {
            return Ok(());
        }
        for (name, reminder) in changes {
            self.replace(
                tx,
                agent,
                &name,
                reminder.map(|reminder| new_row(reminder, traceparent)),
            )?;
        }
        // An agent that is over a limit which has been lowered can still replace what it has.
        let most = tx.limits().reminders_per_agent.get();
        if tx.get(&COUNTS.key(agent))?.unwrap_or(0) > most.max(count(tx.committed(), agent)?) {
            return Err(Failure::new(
                409,
                "too-many-reminders",
                format!("the agent would have over {most} reminders; it must cancel some first"),
            ));
        }
        Ok(())
    }

    /// Makes an agent's reminders fall due again, after a time in which it could not run.
    pub(crate) fn resume(
        &self,
        tx: &mut Transaction<'_>,
        agent: AgentId,
    ) -> Result<(), StoreError> {
        for ((_, name), row) in tx.scan(REMINDERS.under(agent))? {
            tx.put(&index_key(agent, &name, &row), &());
        }
        self.wake_scheduler_after(tx);
        Ok(())
    }

    /// Removes all of an agent's reminders.
    pub(crate) fn clear(&self, tx: &mut Transaction<'_>, agent: AgentId) -> Result<(), StoreError> {
        let keys = tx.keys(REMINDERS.under(agent), usize::MAX)?;
        keys.iter().try_for_each(|(_, name)| self.replace(tx, agent, name, None))
    }

    /// Gives all of an agent's reminders to its successor.
    pub(crate) fn hand_over(
        &self,
        tx: &mut Transaction<'_>,
        from: AgentId,
        to: AgentId,
    ) -> Result<(), StoreError> {
        for ((_, name), row) in tx.scan(REMINDERS.under(from))? {
            self.replace(tx, from, &name, None)?;
            self.replace(tx, to, &name, Some(row))?;
        }
        Ok(())
    }

    /// Moves each reminder that was counted from a later time.
    pub(crate) fn on_clock_set_back(&self) -> Result<(), Failure> {
        for key in self.shard.rows().keys(REMINDERS.all()) {
            let (agent, name) = key?;
            self.shard.transaction(|tx| {
                let row = tx.get(&REMINDERS.key((agent, &name))).unwrap_or(None);
                match row.and_then(|row| rescheduled(row, tx.now)) {
                    Some(moved) => Ok(self.replace(tx, agent, &name, Some(moved))?),
                    None => Ok(()),
                }
            })?;
        }
        Ok(())
    }

    /// Sets or removes one reminder, and keeps the index and the count in step.
    pub(super) fn replace(
        &self,
        tx: &mut Transaction<'_>,
        agent: AgentId,
        name: &str,
        new: Option<ReminderRow>,
    ) -> Result<(), StoreError> {
        let key = REMINDERS.key((agent, name));
        let old = tx.get(&key)?;
        if let Some(old) = &old {
            tx.delete(&index_key(agent, name, old));
            tx.delete(&key);
        }
        if let Some(new) = &new {
            tx.put(&index_key(agent, name, new), &());
            tx.put(&key, new);
        }
        match (old, new) {
            (None, Some(_)) => drop(tx.count_up(&COUNTS.key(agent), usize::MAX)?),
            (Some(_), None) => drop(tx.count_down(&COUNTS.key(agent))?),
            _ => {}
        }
        self.wake_scheduler_after(tx);
        Ok(())
    }
}

/// How many reminders an agent has.
pub fn count(rows: &Rows, agent: AgentId) -> Result<usize, StoreError> {
    Ok(rows.get(&COUNTS.key(agent))?.unwrap_or(0))
}

/// What [`Reminders::resume`] does, for a store that no host is serving.
pub fn resume_at_rest(rows: &Rows, agent: AgentId, batch: &mut Batch) -> Result<(), StoreError> {
    for reminder in rows.scan(REMINDERS.under(agent)) {
        let ((_, name), row) = reminder?;
        index_key(agent, &name, &row).put_in(batch, &());
    }
    Ok(())
}

/// `None` if it is right as it is.
fn rescheduled(mut row: ReminderRow, now: Timestamp) -> Option<ReminderRow> {
    if row.failures > 0 && row.next_try.since(now) > RetryPolicy::REMINDER.pause_max {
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
