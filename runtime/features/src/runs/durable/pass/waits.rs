//! Sleeps, approvals and signals. A run that has only waits lets go of its agent, and soon of its memory.

use std::{sync::Arc, time::Duration};

use agtp_agent::hosting::{Operation, OperationOutcome, OutboundMessage};
use agtp_core::request::CallerKey;
use agtp_model::{Failure, Reason, Timestamp};
use agtp_wire::signed::StepKind;
use serde_json::{Value, json};

use super::{Pass, commit::Commit};
use crate::{
    escalations::{self, EscalationOrigin, Verdict},
    runs::{
        durable::{Event, Halt},
        rows::{RunKey, Wait},
        signals,
        start::expired,
    },
};

/// A wait that is over this soon costs less in memory than in a replay.
const LINGER: Duration = Duration::from_secs(2);
/// A long run takes longer to replay, and so stays for longer.
const LINGER_PER_ENTRY: Duration = Duration::from_millis(2);

impl Pass<'_> {
    /// Gives a wait its record, and an approval its escalation, unless an earlier pass has.
    pub(super) async fn begin_wait(&mut self, number: u32) -> Result<(), Halt> {
        let Some(open) = self.open.get(&number) else { return Ok(()) };
        let begun = open.begun.clone();
        if !self.driver.journal.unended.get(&number).is_some_and(|(_, is_set_up)| *is_set_up) {
            let limits = self.runs.node.limits();
            let mut commit = Commit::of(&begun, Event::Waiting(number));
            let mut checked = Ok(());
            match (&open.operation, begun.escalation.clone()) {
                (Operation::Sleep(_), _)
                    if begun.until
                        >= Some(self.run.row.started_at.plus(limits.run_seconds.duration())) =>
                {
                    checked = Err(expired(limits));
                }
                (Operation::Approval(escalation), Some(id)) => {
                    let message = OutboundMessage::Escalation(escalation.clone());
                    checked = self.run.request.check_message(
                        &self.runs.node,
                        &self.runs.shard,
                        &message,
                        &mut 0,
                    );
                    let run = Arc::clone(&self.run);
                    let escalation = escalation.clone();
                    commit.work = Some(Box::new(move |tx| {
                        let origin = EscalationOrigin::Run {
                            run_id: run.row.id.clone(),
                            caller: run.row.owner.clone(),
                        };
                        escalations::raise(
                            tx,
                            id,
                            &CallerKey::in_person(run.row.agent()),
                            origin,
                            escalation,
                            run.request.inherited.zone.clone(),
                        )
                        .map(drop)
                    }));
                }
                _ => {}
            }
            if checked.is_ok() {
                checked = self.commit(commit).await?.map(drop);
            }
            if let Err(failure) = checked {
                self.settle(number, OperationOutcome::Failure(failure));
                return Ok(());
            }
        }
        self.waiting.insert(number);
        // A sleep is left to the timers, so that sleeps which are all overdue end in their order.
        self.to_check.extend((begun.kind != StepKind::Sleep).then_some(number));
        self.set_timer(number, begun.until);
        Ok(())
    }

    /// Ends a wait, if what it waits for has happened.
    pub(super) async fn check_wait(&mut self, number: u32) -> Result<(), Halt> {
        let Some(open) = self.open.get(&number).filter(|_| self.waiting.contains(&number)) else {
            return Ok(());
        };
        if let Some(child) = open.child.clone() {
            return self.check_child(number, &child).await;
        }
        let begun = &open.begun;
        let is_over = begun.until.is_some() && open.due.is_none();
        let outcome = match (begun.kind, &begun.name, &begun.escalation) {
            (StepKind::Signal, Some(name), _) => {
                let next =
                    signals::next(self.runs.shard.rows(), RunKey::of(&self.run.row.id), name)?;
                match next
                    .filter(|(_, signal)| begun.until.is_none_or(|until| signal.sent_at <= until))
                {
                    // Taken at once, so that no other wait finds the same signal.
                    Some((key, signal)) => {
                        return self
                            .end_with(number, OperationOutcome::Value(signal.content), Some(key))
                            .await;
                    }
                    None if is_over => {
                        let explanation = format!("{begun} did not come in time");
                        OperationOutcome::Failure(
                            Failure::new(408, Reason::SignalTimedOut, explanation)
                                .with("signal", name),
                        )
                    }
                    None => return Ok(()),
                }
            }
            (StepKind::Approval, _, Some(id)) => match self.decision(id)? {
                Some(outcome) => outcome,
                None => return Ok(()),
            },
            _ if is_over => OperationOutcome::Value(Value::Null),
            _ => return Ok(()),
        };
        self.settle(number, outcome);
        Ok(())
    }

    /// `None` while nobody has decided.
    fn decision(&self, id: &str) -> Result<Option<OperationOutcome>, Failure> {
        let (row, now) =
            self.runs.shard.transaction(|tx| Ok((escalations::find(tx, id)?, tx.now)))?;
        // A decision that has been forgotten, while the run was blocked, counts as none in time.
        let Some(row) = row else {
            return Ok(Some(OperationOutcome::Failure(
                agtp_agent::Decision::new(id.to_owned(), now).refusal(),
            )));
        };
        Ok(row.decision_for_handler().map(|decision| match row.verdict() {
            Some(Verdict::Accepted) => OperationOutcome::Value(json!(decision)),
            _ => OperationOutcome::Failure(decision.refusal()),
        }))
    }

    pub(super) fn withdraw_abandoned(&mut self) -> Result<(), Halt> {
        for id in self.to_withdraw.drain(..) {
            self.runs.shard.transaction(|tx| escalations::withdraw(tx, &id))?;
        }
        Ok(())
    }

    /// For a run that has only waits. It frees the agent and stores the status. It returns until when
    /// the pass stays in memory, or `None` if the run was woken meanwhile and must look again.
    pub(super) fn wait(&mut self, wakes_at: Timestamp) -> Result<Option<Timestamp>, Halt> {
        let now = self.runs.node.clock().now();
        if self.lingers_until.is_none() {
            self.run.check_authority(&self.runs)?;
            let waits = self.describe_waits()?;
            let only_sleeps = waits.iter().all(|wait| wait.kind == StepKind::Sleep);
            self.is_marked_running = false;
            if !self
                .runs
                .shard
                .transaction(|tx| self.runs.wait(tx, &self.run.row.id, waits, wakes_at))?
            {
                return self.take_news().map(|()| None);
            }
            self.driver.hold = None;
            self.has_waited |= !only_sleeps || self.run.row.parent().is_some();
            let until = now.plus(LINGER + LINGER_PER_ENTRY * self.driver.journal.length);
            self.lingers_until = Some(if only_sleeps && wakes_at > until { now } else { until });
        }
        self.lingers_until.filter(|until| *until > now).map(Some).ok_or(Halt::Suspended)
    }

    fn describe_waits(&self) -> Result<Vec<Wait>, Halt> {
        let mut waits = Vec::new();
        for open in self.open.values() {
            let begun = &open.begun;
            match &open.child {
                Some(child) => waits.extend(self.runs.waits_of_child(child)?),
                None => waits.push(Wait {
                    name: begun.name.clone(),
                    until: begun.until,
                    escalation_id: begun.escalation.clone(),
                    ..Wait::of_kind(begun.kind)
                }),
            }
        }
        Ok(waits)
    }
}
