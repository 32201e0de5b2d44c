//! Adds to the journal. An entry that has a step record goes through the seal of the run's agent, in
//! one batch with that record and with whatever the entry stands for.

use std::sync::Arc;

use agtp_agent::hosting::{Effects, OperationOutcome, run_cancelled};
use agtp_core::{
    failures::internal,
    request::{LateAnswer, Receipt, Reply, SealPart, SealedRecord, StepSpan},
    rows::RowKey,
    shard::Transaction,
};
use agtp_model::{AgentId, Cost, Failure};
use agtp_wire::signed::{PriorAction, StepKind, StepNote};
use serde_json::Value;
use tokio::sync::oneshot;

use super::Pass;
use crate::{
    escalations, idempotency,
    runs::{
        durable::{
            Event, Halt, KillMoment,
            journal::{Begun, Entry, Stretch, call_key},
        },
        signals::Signal,
        status,
    },
};

type Work = Box<dyn FnOnce(&mut Transaction<'_>) -> Result<(), Failure> + Send + Sync>;

/// An entry, with what its record is to say and what commits with it.
pub(super) struct Commit {
    number: u32,
    kind: StepKind,
    name: Option<String>,
    event: Event,
    /// If this fails, the entry is not written, and the record has its failure.
    pub(super) work: Option<Work>,
    /// This is done whatever the record says.
    then: Option<Work>,
    state_keys: Vec<Vec<u8>>,
    cost: Cost,
    span: Option<StepSpan>,
    call: Option<PriorAction>,
}

struct EntrySeal {
    agent: AgentId,
    key: RowKey<Entry>,
    commit: Commit,
    refusal: Option<Failure>,
    written: Option<oneshot::Sender<Written>>,
}

struct Written {
    entry: Entry,
    bytes: usize,
    refusal: Option<Failure>,
}

impl Commit {
    pub(super) fn of(begun: &Begun, event: Event) -> Self {
        Self::new(begun.number, begun.kind, begun.name.clone(), event)
    }

    fn new(number: u32, kind: StepKind, name: Option<String>, event: Event) -> Self {
        Self {
            number,
            kind,
            name,
            event,
            work: None,
            then: None,
            state_keys: Vec::new(),
            cost: Cost::default(),
            span: None,
            call: None,
        }
    }
}

impl Pass<'_> {
    /// The effects of the live stretch, once the run holds its agent if it must.
    pub(super) async fn take_live_effects(&mut self) -> Result<Effects, Halt> {
        let effects = self
            .cx
            .take_effects()
            .map_err(|cause| Halt::Failed(Failure::internal(), Some(cause.to_string())))?;
        if !effects.writes.is_empty() {
            let agent = self.run.row.agent();
            self.driver.hold_agent(agent).await?;
            let read =
                |key: &[u8]| self.runs.shard.state_value(self.run.request.agent.state_id, key);
            self.port.shared.lock().recorder.check_for_lost_updates(&effects, read)?;
        }
        Ok(effects)
    }

    /// Commits what the handler has done since its last event. Returns false if it has done nothing.
    pub(super) async fn commit_stretch(&mut self) -> Result<bool, Halt> {
        let effects = self.take_live_effects().await?;
        let (stretch, cost, has_streamed, operations) = {
            let mut shared = self.port.shared.lock();
            shared.notified = 0;
            let seen = shared.recorder.take_stretch(&effects);
            let stretch = Stretch {
                now: shared.now,
                seen,
                began: std::mem::take(&mut self.new),
                abandoned: std::mem::take(&mut self.abandoned),
            };
            (
                stretch,
                shared.costs.remove(&None),
                std::mem::take(&mut shared.has_streamed),
                shared.operations,
            )
        };
        if stretch.began.is_empty()
            && stretch.abandoned.is_empty()
            && stretch.seen.is_empty()
            && cost.is_none()
            && !has_streamed
        {
            return Ok(false);
        }
        self.run.check_authority(&self.runs)?;
        // A host that is stopping finishes what it has begun, and the floor leaves room for that.
        tokio::select! {
            biased;
            () = self.runs.node.disk().wait_for_room() => {}
            _ = self.runs.node.stopping().wait() => {}
        }
        self.to_activate.extend(stretch.began.iter().map(|begun| begun.number));
        let event = Event::Stretch(Box::new(stretch));
        if effects.is_empty() && cost.is_none() {
            self.commit_without_a_record(event)?;
        } else {
            let mut commit = Commit::new(operations, StepKind::Writes, None, event);
            commit.cost = cost.unwrap_or_default();
            commit.state_keys.extend(effects.writes.keys().cloned());
            let run = Arc::clone(&self.run);
            let runs = Arc::clone(&self.runs);
            commit.work = Some(Box::new(move |tx| run.stage(&runs, tx, effects)));
            self.commit(commit).await??;
        }
        self.port.check_room(&self.port.shared.lock(), 0).map(|()| true)
    }

    /// Stores the outcome of a settled operation, and hands it to the handler.
    pub(super) async fn end_operation(&mut self, number: u32) -> Result<(), Halt> {
        match self.open.get_mut(&number).and_then(|open| open.outcome.take()) {
            Some(outcome) => self.end_with(number, outcome, None).await,
            None => Ok(()),
        }
    }

    /// No authority is checked here: the work is done, and its outcome must not be lost.
    pub(super) async fn end_with(
        &mut self,
        number: u32,
        outcome: OperationOutcome,
        signal: Option<RowKey<Signal>>,
    ) -> Result<(), Halt> {
        let Some(open) = self.close(number) else { return Ok(()) };
        let begun = open.begun;
        if self.runs.kill_points.take(KillMoment::During, &begun) {
            return Err(Halt::Again);
        }
        let is_cancelled = matches!(outcome, OperationOutcome::Cancelled(_));
        let mut commit = Commit::of(&begun, Event::Ended(number, outcome));
        commit.cost = self.port.shared.lock().costs.remove(&Some(number)).unwrap_or_default();
        commit.span = open.span;
        commit.call = open.record;
        let runs = Arc::clone(&self.runs);
        let id = self.run.row.id.clone();
        // A call that was cancelled may still be under way, so its key stays until the run is forgotten.
        let key = (begun.kind == StepKind::Call && !is_cancelled).then(|| call_key(&id, number));
        let undecided = begun.escalation.clone().filter(|_| is_cancelled);
        let marks_running = !std::mem::replace(&mut self.is_marked_running, true);
        let under_way = std::mem::take(&mut self.driver.has_crashed)
            .then(|| Arc::clone(&self.driver.guard.under_way));
        commit.then = Some(Box::new(move |tx| {
            signal.iter().for_each(|signal| tx.delete(signal));
            key.into_iter().for_each(|key| idempotency::forget_key(tx, key));
            under_way.iter().for_each(|under_way| under_way.note_progress_in(tx));
            if marks_running {
                runs.mark_running(tx, &id)?;
            }
            undecided.map_or(Ok(()), |id| escalations::withdraw(tx, &id))
        }));
        self.lingers_until = None;
        let Entry { at, event: Event::Ended(_, outcome), .. } = self.commit(commit).await?? else {
            return Err(internal("another entry was committed than was sent").into());
        };
        self.driver.losses = 0;
        // A run that was given a worker to itself goes back to a shared one, if that cuts nothing off.
        let is_cleared = self.port.needs_own_process && self.open.len() == self.waiting.len();
        if is_cleared || self.runs.kill_points.take(KillMoment::After, &begun) {
            return Err(Halt::Again);
        }
        self.port.check_room(&self.port.shared.lock(), 0)?;
        if self.writes {
            self.driver.hold_agent(self.run.row.agent()).await?;
        }
        self.deliver_end(number, outcome, at);
        Ok(())
    }

    /// Seals an entry with its step record. The inner error is the refusal of the commit's work.
    pub(super) async fn commit(
        &mut self,
        mut commit: Commit,
    ) -> Result<Result<Entry, Failure>, Halt> {
        let agent = self.run.row.agent();
        let note = StepNote::of_kind(
            self.run.row.id.clone(),
            commit.number as usize,
            commit.kind,
            commit.name.take(),
        );
        let mut receipt = Receipt::for_step(&self.run.row.record, note, commit.span.take());
        let earlier = self.driver.journal.last_record.map(|id| PriorAction::new(agent, id));
        receipt.note_prior_actions(earlier.into_iter().chain(commit.call.take()).collect());
        receipt.note_budget(self.run.request.inherited.budget.as_ref());
        receipt.note_cost(std::mem::take(&mut commit.cost));
        receipt.note_log(self.run.request.log.get());
        receipt.set_acts(commit.kind == StepKind::Writes);
        let outcome = answer_for(&commit.event);
        let (written, is_written) = oneshot::channel();
        let seal = EntrySeal {
            agent,
            key: self.driver.journal.next_key(),
            commit,
            refusal: None,
            written: Some(written),
        };
        if !self
            .runs
            .dispatcher
            .record(LateAnswer { agent, receipt, parts: vec![Box::new(seal)], outcome })
            .await
        {
            return Err(Halt::Suspended);
        }
        let Written { entry, bytes, refusal } = is_written.await.map_err(|_| Halt::Suspended)?;
        self.note_entry(&entry, bytes);
        Ok(refusal.map_or(Ok(entry), Err))
    }

    fn commit_without_a_record(&mut self, event: Event) -> Result<(), Halt> {
        let key = self.driver.journal.next_key();
        let (entry, bytes) = self.runs.shard.transaction(|tx| {
            status::check_not_retired(tx, self.run.row.agent())?;
            let entry = Entry { at: tx.now, record: None, event };
            tx.put(&key, &entry);
            Ok((entry, tx.value_bytes(&key)?.unwrap_or(0)))
        })?;
        self.note_entry(&entry, bytes);
        Ok(())
    }

    fn note_entry(&mut self, entry: &Entry, bytes: usize) {
        let journal = &mut self.driver.journal;
        journal.note(entry, bytes);
        self.port.shared.lock().journal = (journal.length, journal.bytes);
    }
}

/// What a step record has the status and the hash of.
fn answer_for(event: &Event) -> Result<Reply, Failure> {
    let json =
        |value: &Value| Reply::bytes(value.to_string().into(), "application/json".to_owned());
    match event {
        Event::Ended(_, OperationOutcome::Value(value)) => Ok(json(value)),
        Event::Ended(_, OperationOutcome::Raised(raised)) => {
            Err(Failure::new(500, "step-failed", &raised.message))
        }
        Event::Ended(_, OperationOutcome::Failure(failure)) => Err(failure.clone()),
        Event::Ended(_, OperationOutcome::Cancelled(_)) => Err(run_cancelled()),
        Event::Waiting(_) => Ok(json(&Value::Null).status(202)),
        Event::Stretch(_) | Event::Refused => Ok(json(&Value::Null)),
    }
}

impl SealPart for EntrySeal {
    fn state_keys(&self) -> Vec<&[u8]> {
        self.commit.state_keys.iter().map(Vec::as_slice).collect()
    }

    fn apply(&mut self, tx: &mut Transaction<'_>) -> Result<(), Failure> {
        let applied = self.commit.work.take().map_or(Ok(()), |work| work(tx));
        applied.inspect_err(|failure| self.refusal = Some(failure.clone()))
    }

    fn record(
        &mut self,
        tx: &mut Transaction<'_>,
        sealed: &SealedRecord<'_>,
    ) -> Result<(), Failure> {
        let mut refusal = self.refusal.take().or(status::check_not_retired(tx, self.agent).err());
        let event = std::mem::replace(&mut self.commit.event, Event::Refused);
        let event = if refusal.is_some() { Event::Refused } else { event };
        let entry = Entry { at: tx.now, record: Some(sealed.audit_id), event };
        if tx
            .committed()
            .value_bytes(
                &crate::runs::rows::RUNNING
                    .key(sealed.record.run_id.as_deref().unwrap_or_default()),
            )?
            .is_some()
        {
            tx.put(&self.key, &entry);
            self.commit.then.take().map_or(Ok(()), |then| then(tx))?;
        } else {
            refusal = Some(crate::runs::inspect::not_found());
        }
        let bytes = tx.value_bytes(&self.key)?.unwrap_or(0);
        if let Some(written) = self.written.take() {
            // The pass may have ended meanwhile.
            let _ = written.send(Written { entry, bytes, refusal });
        }
        Ok(())
    }
}
