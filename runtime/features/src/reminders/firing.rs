//! One firing of a reminder: its call goes through the pipeline, and its row moves on with the turn.

use std::{sync::Arc, time::Duration};

use agtp_agent::hosting::Binding;
use agtp_core::{
    directory::Agent,
    error::StoreError,
    failures::internal,
    request::{IdempotencyKey, Inherited, InternalCall, InternalResponse, SealPart, Trigger},
    rows::Rows,
    shard::{BackgroundWork, Transaction, UnderWay},
};
use agtp_model::{AgentId, Digest, Failure, HandlerType, Path, Reason, RetryPolicy, Timestamp};
use agtp_wire::{is_success, signed::ReminderNote};
use serde::Deserialize;
use serde_json::json;

use super::{
    Reminders,
    holding::obstacle,
    rows::{DUE, REMINDERS, ReminderRow},
};
use crate::{escalations, escalations::NextAction, slots::HandlerId};

const TRIES_MAX: u32 = 8;

/// A reminder as it was when it fell due.
struct DueReminder {
    agent: AgentId,
    name: String,
    row: ReminderRow,
    /// How many periods have passed with no firing.
    missed: u64,
}

/// Moves a reminder on in its turn's seal, so that the turn's writes happen once.
struct Firing {
    reminders: Arc<Reminders>,
    due: Arc<DueReminder>,
}

impl SealPart for Firing {
    /// A turn may have cancelled or replaced the reminder while this one waited.
    fn check_before_work(&self) -> Result<(), Failure> {
        match self.due.is_current(self.reminders.shard.rows())? {
            true => Ok(()),
            false => Err(Failure::new(
                409,
                "reminder-superseded",
                "the reminder was cancelled or set anew before it could run",
            )),
        }
    }

    fn check(&self, tx: &mut Transaction<'_>) -> Result<(), Failure> {
        tx.lock();
        self.check_before_work()
    }

    /// A run is not checked, and goes on to its end even if its reminder is set anew meanwhile.
    fn apply(&mut self, tx: &mut Transaction<'_>) -> Result<(), Failure> {
        self.reminders.replace_if_current(tx, &self.due, self.due.next(tx.now))
    }
}

impl Reminders {
    pub(super) async fn fire_if_due(
        self: &Arc<Self>,
        agent: AgentId,
        name: String,
        time: Timestamp,
    ) -> Result<(), Failure> {
        let Some(row) = self.shard.transaction(|tx| take(tx, agent, &name, time))? else {
            return Ok(());
        };
        let endpoint = endpoint_of(&*self.shard.view().known(agent)?, &row);
        self.slots.lock().occupy(agent, endpoint.as_deref().map(HandlerId::of));
        let is_a_run = endpoint.is_some_and(|to| to.contract.handler == HandlerType::Composition);
        let work = BackgroundWork::Reminder {
            agent_id: agent,
            name: name.clone(),
            token: row.token.to_string(),
        };
        let details = json!({"method": row.method, "path": row.path});
        let due = Arc::new(DueReminder::new(agent, name, row, self.shard.clock().now()));
        let under_way = UnderWay::new(&self.shard, work);
        match escalations::next_action(&self.shard, &under_way, details)? {
            NextAction::Run => {
                // Both branches wait until the previous firing is on disk. A run
                // counts its own crashes, and the reminder's key leads to it again.
                match is_a_run {
                    true => self.shard.durable().await?,
                    false => under_way.note().await?,
                }
                self.fire(due).await
            }
            NextAction::GiveUp => {
                self.shard.transaction(|tx| self.replace_if_current(tx, &due, due.next(tx.now)))
            }
            // The operator may have answered just now, and then it stays due.
            NextAction::Wait => {
                self.shard.transaction(|tx| match escalations::is_decided(tx, under_way.work())? {
                    true => Ok(()),
                    false => self.replace_if_current(tx, &due, Some(due.held())),
                })
            }
        }
    }

    async fn fire(self: &Arc<Self>, due: Arc<DueReminder>) -> Result<(), Failure> {
        let ReminderRow { method, path, input, traceparent, .. } = &due.row;
        let key_until =
            self.shard.clock().now().plus(self.node.limits().idempotency_seconds.duration());
        let call = InternalCall {
            trigger: Some(Trigger::Reminder(ReminderNote::new(due.name.clone(), due.missed))),
            seal_part: Some(Box::new(Firing {
                reminders: Arc::clone(self),
                due: Arc::clone(&due),
            })),
            key: Some(due.key(key_until)),
            inherited: Inherited { traceparent: traceparent.clone(), ..Inherited::default() },
            ..InternalCall::itself(due.agent)
        };
        let target = format!("/agents/{}{}", due.agent, path.trim_end_matches('/'));
        let body = if input == "null" { Vec::new() } else { input.clone().into_bytes() };
        let failure = match self.dispatcher.send(call, method, &target, body, None).await {
            // A success has moved the reminder on in its own seal.
            Ok(InternalResponse { response, .. }) if is_success(response.status) => return Ok(()),
            Ok(InternalResponse { response, .. }) => {
                Failure::new(response.status, reason_in(&response.body), "")
            }
            Err(failure) => failure,
        };
        self.shard.transaction(|tx| self.note_failure(tx, &due, &failure))
    }

    /// One that its agent cannot call is held until a setup lets it. A failure that may pass is tried
    /// again after a pause, and any other counts as a firing.
    fn note_failure(
        &self,
        tx: &mut Transaction<'_>,
        due: &DueReminder,
        failure: &Failure,
    ) -> Result<(), Failure> {
        let agent = tx.view.known(due.agent)?;
        if agent.may_serve().and(agent.may_run()).is_err() {
            return Ok(());
        }
        let name = &agent.profile.name;
        if let Some(cause) =
            obstacle(&tx.view.setup(), agent.kind.as_deref(), &agent.profile.grant, &due.row)
        {
            tracing::warn!(agent = %name, reminder = ?due.name, ?cause, "a reminder cannot fire, and waits until it can");
            return self.replace_if_current(tx, due, Some(due.held()));
        }
        // A run may hold the agent for longer than all the tries take, and that is no failure of this turn.
        let most = if failure.is(Reason::AgentOverloaded) { TRIES_MAX - 1 } else { TRIES_MAX };
        let failures = most.min(due.row.failures + 1);
        let tries_again = RetryPolicy::REMINDER.is_worth_retrying(failure) && failures < TRIES_MAX;
        tracing::warn!(agent = %name, reminder = ?due.name, status = failure.status, reason = ?failure.reason, tries_again, "a reminder failed");
        let next = if tries_again {
            let next_try = tx.now.plus(RetryPolicy::REMINDER.pause_after(failures));
            Some(ReminderRow { failures, next_try, ..due.row.clone() })
        } else {
            // One that has no next time waits for a start or a reload, which may raise the limit.
            due.next(tx.now).or_else(|| failure.is(Reason::StateFull).then(|| due.held()))
        };
        self.replace_if_current(tx, due, next)
    }

    /// Does nothing if a turn has cancelled or replaced the reminder.
    fn replace_if_current(
        &self,
        tx: &mut Transaction<'_>,
        due: &DueReminder,
        next: Option<ReminderRow>,
    ) -> Result<(), Failure> {
        tx.lock();
        if due.is_current(tx.committed())? {
            self.replace(tx, due.agent, &due.name, next)?;
        }
        Ok(())
    }
}

impl DueReminder {
    fn new(agent: AgentId, name: String, row: ReminderRow, now: Timestamp) -> Self {
        let missed = row.every_micros.and_then(|period| {
            u64::try_from(now.since(row.due).as_micros()).ok()?.checked_div(period)
        });
        Self { agent, name, row, missed: missed.unwrap_or(0) }
    }

    /// The same at each try of one firing, so that its turn's calls are not made twice.
    fn key(&self, until: Timestamp) -> IdempotencyKey {
        let ReminderRow { token, due, .. } = &self.row;
        let id = Digest::of_parts(&[
            b"reminder",
            &self.agent.0,
            &token.to_be_bytes(),
            &due.unix_micros().to_be_bytes(),
        ]);
        IdempotencyKey { id, until }
    }

    /// What is left of it after this time. It keeps to its period, however late this time was.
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

    fn held(&self) -> ReminderRow {
        ReminderRow { is_held: true, ..self.row.clone() }
    }

    fn is_current(&self, rows: &Rows) -> Result<bool, StoreError> {
        Ok(rows.get(&REMINDERS.key((self.agent, &self.name)))?.as_ref() == Some(&self.row))
    }
}

/// The reminder, if it is as the index said and its agent can run. If not, it leaves the index. An
/// agent's are put back when it is resumed.
fn take(
    tx: &mut Transaction<'_>,
    id: AgentId,
    name: &str,
    time: Timestamp,
) -> Result<Option<ReminderRow>, Failure> {
    let agent = tx.view.known(id)?;
    let row = tx.get(&REMINDERS.key((id, name))).map_err(internal).unwrap_or(None);
    let row = row.filter(|row| {
        !row.is_held
            && row.next_try.unix_micros().max(0) == time.unix_micros()
            && agent.may_serve().and(agent.may_run()).is_ok()
    });
    if row.is_none() {
        tx.delete(&DUE.key((time, id, name)));
    }
    Ok(row)
}

pub(crate) fn endpoint_of(agent: &Agent, row: &ReminderRow) -> Option<Arc<Binding>> {
    let path = Path::parse(&row.path).ok()?;
    Some(Arc::clone(&agent.kind.as_ref()?.router().find(&row.method, path.segments())?.to))
}

/// The rest of a failure may be large, so it is passed over.
fn reason_in(body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct OnlyReason {
        reason: String,
    }
    serde_json::from_slice(body).map(|OnlyReason { reason }| reason).unwrap_or_default()
}
