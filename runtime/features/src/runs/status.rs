//! The life of a run as rows: it opens, runs, waits, is woken or cancelled, ends, and is forgotten.
//! Every change of its status goes through here, so that its indexes and its timer follow.

use std::sync::Arc;

use agtp_core::{
    error::StoreError,
    shard::{BackgroundWork, Resource, Transaction},
};
use agtp_model::{AgentId, Failure, Timestamp};
use agtp_wire::signed::StepKind;

use super::{
    Runs, chunks, durable,
    rows::{
        AGENT_COUNTS, BY_AGENT, BY_STATUS, BY_TENANT, CALLER_COUNTS, CHILDREN, RUNNING, RunKey,
        RunStatus, RunSummary, SUMMARIES, TOTAL_COUNT, UNANSWERED, Wait, newest_first,
        progress_key, progress_of,
    },
    runtime::Wake,
    signals, task_rows,
};

const WAITS_SHOWN_MAX: usize = 16;
/// Others wait for the lock meanwhile, so a long run is forgotten over several transactions.
const FORGOTTEN_AT_ONCE_MAX: usize = 256;

pub(super) fn load(tx: &mut Transaction<'_>, id: &str) -> Result<Option<RunSummary>, StoreError> {
    Ok(tx.get(&SUMMARIES.key(id))?.map(|row| row.value))
}

/// The summary of a run that has not ended.
pub(super) fn load_open(
    tx: &mut Transaction<'_>,
    id: &str,
) -> Result<Option<RunSummary>, StoreError> {
    Ok(load(tx, id)?.filter(|summary| summary.end.is_none()))
}

/// Counts and indexes a new run, unless that would pass a limit on open runs.
pub(super) fn open(tx: &mut Transaction<'_>, summary: &RunSummary) -> Result<(), Failure> {
    let limits = tx.limits();
    for (count, most, whose, setting) in [
        (AGENT_COUNTS.key(summary.agent()), limits.runs_per_agent, "agent", "runs_per_agent"),
        (
            CALLER_COUNTS.key((summary.owner.agent, summary.owner.is_proven)),
            limits.runs_per_caller,
            "caller",
            "runs_per_caller",
        ),
        (TOTAL_COUNT.key(()), limits.runs_total, "host", "runs_total"),
    ] {
        if !tx.count_up(&count, most.get())? {
            let explanation = format!(
                "this {whose} has {} open runs; wait until some have ended, cancel some, or ask the operator to raise {setting}",
                most.get()
            );
            return Err(Failure::new(429, "too-many-runs", explanation).retry_after(60));
        }
    }
    tx.count_usage(summary.tenant, Resource::OpenRuns, 1)?;
    summary.pin().map(|pin| tx.count_up(&pin, usize::MAX)).transpose()?;
    index(tx, summary);
    if let Some(parent) = &summary.parent {
        tx.put(&CHILDREN.key((RunKey::of(parent), &summary.id)), &());
    }
    summary.save(tx);
    Ok(())
}

/// Puts a new run in the lists by status, by agent and by tenant.
pub(super) fn index(tx: &mut Transaction<'_>, summary: &RunSummary) {
    let time = newest_first(summary.started_at);
    tx.put(&BY_STATUS.key((summary.status as u8, time, &summary.id)), &());
    tx.put(&BY_AGENT.key((summary.agent(), time, &summary.id)), &());
    summary.tenant.inspect(|tenant| tx.put(&BY_TENANT.key((*tenant, time, &summary.id)), &()));
}

/// Removes what only an open run has.
pub(super) fn close(tx: &mut Transaction<'_>, summary: &RunSummary) -> Result<(), Failure> {
    tx.delete(&RUNNING.key(&summary.id));
    if !summary.has_waited && summary.route.is_some() {
        tx.delete(&UNANSWERED.key(&summary.id));
    }
    tx.count_down(&AGENT_COUNTS.key(summary.agent()))?;
    tx.count_down(&CALLER_COUNTS.key((summary.owner.agent, summary.owner.is_proven)))?;
    tx.count_down(&TOTAL_COUNT.key(()))?;
    tx.count_usage(summary.tenant, Resource::OpenRuns, -1)?;
    summary.pin().map(|pin| tx.count_down(&pin)).transpose()?;
    if let Some(parent) = &summary.parent {
        tx.delete(&CHILDREN.key((RunKey::of(parent), &summary.id)));
    }
    Ok(())
}

/// Whether an agent answers a run that has not ended, or has called one.
pub(crate) fn has_open_runs(tx: &mut Transaction<'_>, agent: AgentId) -> Result<bool, StoreError> {
    Ok(tx.get(&AGENT_COUNTS.key(agent))?.is_some()
        || tx.get(&CALLER_COUNTS.key((agent, true)))?.is_some())
}

/// Nothing more is stored for a retired agent's run, since its runs may be being erased.
pub(super) fn check_not_retired(tx: &Transaction<'_>, agent: AgentId) -> Result<(), Failure> {
    let agent = tx.view.known(agent)?;
    if agent.standing.status == agtp_model::Status::Retired { agent.may_serve() } else { Ok(()) }
}

/// For the timer of a run that has ended.
pub(super) fn forget_if_due(tx: &mut Transaction<'_>, id: &str) -> Result<(), Failure> {
    let key = SUMMARIES.key(id);
    if let Some(row) = tx.get(&key)?.filter(|row| row.until <= tx.now)
        && !forget_some(tx, &row.value)?
    {
        tx.set_timer(tx.now.plus(std::time::Duration::from_millis(1)), &key);
    }
    Ok(())
}

/// Removes some of an ended run's rows, and returns whether that was the last of them.
fn forget_some(tx: &mut Transaction<'_>, summary: &RunSummary) -> Result<bool, Failure> {
    let id = &summary.id;
    let mut room = FORGOTTEN_AT_ONCE_MAX;
    room -= task_rows::forget(tx, summary, room)?;
    if summary.signals.0 > 0 {
        room -= signals::forget(tx, RunKey::of(id), room)?;
    }
    if summary.route.is_some() {
        room -= chunks::forget(tx, RunKey::of(id), room)?;
        room -= durable::forget_journal(tx, id, room)?;
    }
    if room > 0 {
        let time = newest_first(summary.started_at);
        tx.delete(&BY_STATUS.key((summary.status as u8, time, id)));
        tx.delete(&BY_AGENT.key((summary.agent(), time, id)));
        summary.tenant.inspect(|tenant| tx.delete(&BY_TENANT.key((*tenant, time, id))));
        tx.delete(&SUMMARIES.key(id));
    }
    Ok(room > 0)
}

impl RunSummary {
    /// When it fails, if it is still open.
    pub(super) fn expires_at(&self, limits: &agtp_core::files::Limits) -> Timestamp {
        self.started_at.plus(limits.run_seconds.duration())
    }

    /// Whether it waits for somebody else to act, and not only for time to pass.
    pub(super) fn waits_for_others(&self) -> bool {
        self.status == RunStatus::Blocked
            || self.waits.iter().any(|wait| wait.kind != StepKind::Sleep)
    }

    /// For a run that is open.
    pub(super) fn save(&self, tx: &mut Transaction<'_>) {
        tx.put_until(&SUMMARIES.key(&self.id), self, Timestamp::NEVER);
    }

    fn wake_at(&mut self, tx: &mut Transaction<'_>, time: Timestamp) {
        let time = time.min(self.expires_at(tx.limits()));
        tx.set_timer(time, &RUNNING.key(&self.id));
        self.wakes_at = Some(time);
    }
}

impl Runs {
    /// A run as it was last committed.
    pub(super) fn summary(&self, id: &str) -> Result<Option<RunSummary>, StoreError> {
        Ok(self.shard.rows().get(&SUMMARIES.key(id))?.map(|row| row.value))
    }

    /// Whether a run has been cancelled or has lasted too long, so that its calls should end.
    pub(crate) fn is_stopped(&self, id: &str) -> Result<bool, StoreError> {
        let now = self.shard.clock().now();
        Ok(self.summary(id)?.is_none_or(|run| {
            run.cancelled_by.is_some() || run.expires_at(self.node.limits()) <= now
        }))
    }

    /// Moves a run to a status, and takes back any wait. The caller saves the summary.
    pub(super) fn set_status(
        &self,
        tx: &mut Transaction<'_>,
        summary: &mut RunSummary,
        status: RunStatus,
    ) {
        let time = newest_first(summary.started_at);
        tx.delete(&BY_STATUS.key((summary.status as u8, time, &summary.id)));
        tx.put(&BY_STATUS.key((status as u8, time, &summary.id)), &());
        summary.status = status;
        summary.waits.clear();
        task_rows::note_change(tx, summary);
        summary.wakes_at.take().inspect(|time| tx.clear_timer(*time, &RUNNING.key(&summary.id)));
        let watchers = Arc::clone(&self.watchers);
        let id = summary.id.clone();
        tx.after_commit(move || watchers.notify(&id));
    }

    /// Says that a run's code is running. Returns its summary, unless it has been erased.
    pub(super) fn mark_running(
        &self,
        tx: &mut Transaction<'_>,
        id: &str,
    ) -> Result<Option<RunSummary>, Failure> {
        let Some(mut summary) = load_open(tx, id)? else { return Ok(None) };
        if summary.status != RunStatus::Running {
            self.set_status(tx, &mut summary, RunStatus::Running);
            summary.save(tx);
        }
        Ok(Some(summary))
    }

    /// Has a run wait until it is woken, or until `wakes_at`. If it has been woken since it last
    /// looked, it is queued instead, and this returns false.
    pub(super) fn wait(
        &self,
        tx: &mut Transaction<'_>,
        id: &str,
        mut waits: Vec<Wait>,
        wakes_at: Timestamp,
    ) -> Result<bool, Failure> {
        let Some(mut summary) = load_open(tx, id)? else { return Ok(true) };
        let may_wait = !std::mem::take(&mut summary.has_news);
        if may_wait {
            // Approvals first, and sleeps last, so that those which are shown say whom it waits for.
            waits.sort_by_key(|wait| {
                (wait.kind != StepKind::Approval, wait.kind == StepKind::Sleep)
            });
            waits.truncate(WAITS_SHOWN_MAX);
            let status = match waits.first().map(|wait| wait.kind) {
                Some(StepKind::Approval) => RunStatus::WaitingForApproval,
                _ => RunStatus::Waiting,
            };
            self.set_status(tx, &mut summary, status);
            summary.waits = waits;
            summary.wake_at(tx, wakes_at);
            if summary.waits_for_others() {
                self.tell_parent(tx, &summary)?;
            }
        } else {
            self.set_status(tx, &mut summary, RunStatus::Queued);
            self.wake_driver(tx, id);
        }
        summary.save(tx);
        Ok(may_wait)
    }

    /// What a run that has called this one is to say that it waits for.
    pub(super) fn waits_of_child(&self, child: &str) -> Result<Vec<Wait>, StoreError> {
        let mut waits = self.summary(child)?.map(|summary| summary.waits).unwrap_or_default();
        if waits.is_empty() {
            waits.push(Wait::of_kind(StepKind::Call));
        }
        waits.iter_mut().for_each(|wait| wait.run_id = Some(child.to_owned()));
        Ok(waits)
    }

    /// Stops a run until an operator resumes or cancels it.
    pub(super) fn block(
        &self,
        tx: &mut Transaction<'_>,
        id: &str,
        reason: String,
    ) -> Result<(), Failure> {
        let Some(mut summary) = load_open(tx, id)? else { return Ok(()) };
        summary.blocked_reason = Some(reason);
        // A cancel, or the operator's answer about a recipe, may have come just now.
        let has_news = std::mem::take(&mut summary.has_news);
        if has_news && (summary.cancelled_by.is_some() || summary.route.is_none()) {
            self.set_status(tx, &mut summary, RunStatus::Queued);
            self.wake_driver(tx, id);
        } else {
            self.set_status(tx, &mut summary, RunStatus::Blocked);
            summary.wake_at(tx, Timestamp::NEVER);
        }
        summary.save(tx);
        Ok(())
    }

    /// Has a run look again at what it waits for. The wake is stored, so a crash does not lose it.
    pub(crate) fn wake(&self, tx: &mut Transaction<'_>, id: &str) -> Result<(), Failure> {
        let Some(summary) = load_open(tx, id)? else { return Ok(()) };
        if summary.status == RunStatus::WaitingForApproval {
            self.tell_parent(tx, &summary)?;
        }
        self.wake_and_save(tx, summary);
        Ok(())
    }

    /// A run that has called this one shows what this one waits for, and so must look again.
    fn tell_parent(&self, tx: &mut Transaction<'_>, summary: &RunSummary) -> Result<(), Failure> {
        summary
            .parent
            .iter()
            .filter(|_| summary.has_waited)
            .try_for_each(|parent| self.wake(tx, parent))
    }

    pub(super) fn wake_and_save(&self, tx: &mut Transaction<'_>, mut summary: RunSummary) {
        let stays_blocked = summary.route.is_some()
            && summary.blocked_reason.is_some()
            && summary.cancelled_by.is_none()
            && tx.now < summary.expires_at(tx.limits());
        match summary.status {
            RunStatus::Blocked if stays_blocked => return summary.save(tx),
            RunStatus::Queued | RunStatus::Running => summary.has_news = true,
            _ => self.set_status(tx, &mut summary, RunStatus::Queued),
        }
        summary.save(tx);
        self.wake_driver(tx, &summary.id);
    }

    fn wake_driver(&self, tx: &mut Transaction<'_>, id: &str) {
        let runtime = self.runtime.clone();
        let wake = Wake(id.to_owned());
        tx.after_commit(move || runtime.do_send(wake));
    }

    /// Cancels these runs, and the runs that they have called, however deep.
    pub(super) fn cancel(
        &self,
        tx: &mut Transaction<'_>,
        mut ids: Vec<String>,
        by: AgentId,
    ) -> Result<(), Failure> {
        while let Some(id) = ids.pop() {
            if let Some(mut summary) = load_open(tx, &id)?.filter(|run| run.cancelled_by.is_none())
            {
                summary.cancelled_by = Some(by);
                self.wake_and_save(tx, summary);
                ids.extend(cancellable_children(tx, &id)?);
            }
        }
        Ok(())
    }

    /// Removes all runs of a retired agent, open or not, with their inputs, journals and results.
    pub(crate) fn erase_runs_of(&self, agent: AgentId) -> Result<(), Failure> {
        while let Some((_, _, id)) =
            self.shard.rows().keys(BY_AGENT.under(agent)).next().transpose()?
        {
            self.shard.transaction(|tx| {
                let mut summary = tx.committed().require(&SUMMARIES.key(&id))?.value;
                if let Some(open) = load_open(tx, &id)? {
                    summary = open;
                    close(tx, &summary)?;
                    self.set_status(tx, &mut summary, RunStatus::Failed);
                    summary.end = Some((Err(super::inspect::not_found()), Default::default()));
                    tx.put_until(&SUMMARIES.key(&id), &summary, tx.now);
                    for (_, (slot, _)) in tx.scan(progress_of(&id))? {
                        tx.delete(&progress_key(&id, slot));
                    }
                    tx.delete(&BackgroundWork::Run { run_id: id.clone() }.crashes_key());
                    self.wake_driver(tx, &id);
                    summary.parent.iter().try_for_each(|parent| self.wake(tx, parent))?;
                }
                forget_some(tx, &summary).map(drop)
            })?;
        }
        Ok(())
    }
}

/// The open runs that a run has called, other than its undos.
pub(super) fn cancellable_children(
    tx: &mut Transaction<'_>,
    id: &str,
) -> Result<Vec<String>, StoreError> {
    let keys = tx.keys(CHILDREN.under(RunKey::of(id)), usize::MAX)?;
    let mut children = Vec::new();
    for (_, id) in keys {
        children
            .extend(load_open(tx, &id)?.filter(|child| !child.is_an_undo).map(|child| child.id));
    }
    Ok(children)
}
