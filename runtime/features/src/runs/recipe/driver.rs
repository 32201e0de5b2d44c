//! Drives a recipe's actor until it halts, and takes up a stored run that no request is waiting for.

use std::{rc::Rc, sync::Arc};

use agtp_core::{
    ids::new_id,
    request::{Receipt, Reply, SealParts},
    shard::Transaction,
};
use agtp_model::{Failure, Timestamp};
use agtp_recipes::{run, run::Halt};
use agtp_wire::signed::{PriorAction, StepKind};
use serde_json::json;

use super::port::RunPort;
use crate::{
    escalations::{self, EscalationOrigin, NextAction},
    idempotency::{self, KeyGuard},
    runs::{
        Runs,
        conclusion::{Ending, InSeal, accept},
        rows::{RUNNING, RunRow, RunStatus, progress_key},
        runtime::RunGuard,
        status,
    },
};

const RESTARTS_MAX: usize = 3;
const SET_ASIDE: &str = "it keeps crashing, or was under way in three crashes of the host";

impl Runs {
    pub(in crate::runs) async fn resume_recipe(
        self: &Arc<Self>,
        guard: RunGuard,
        key: Option<KeyGuard>,
        is_nested: bool,
    ) {
        let _slot = if is_nested { None } else { self.slots.acquire().await.ok() };
        let Ok(Some((port, halt))) = self.take_up(&guard).await else { return };
        if port.run.has_waited && matches!(halt, Halt::Waiting(_)) {
            // A store that refuses this takes nothing more, and the next start drives the run again.
            let _ = self.shard.transaction(self.pause(&port).1);
            return;
        }
        let respond = async |receipt: &mut _, parts: &mut _| {
            self.respond_to_halt(guard, &port, halt, receipt, parts)
        };
        self.record_late(&port.run, key, respond).await;
    }

    /// Returns the response of a run that has halted, and leaves the rest to that response's seal.
    pub(super) fn respond_to_halt(
        self: &Arc<Self>,
        guard: RunGuard,
        port: &RunPort,
        halt: Halt,
        receipt: &mut Receipt,
        parts: &mut SealParts,
    ) -> Result<Reply, Failure> {
        let (Halt::Waiting(records) | Halt::Ended(run::Ended { records, .. })) = &halt;
        receipt.note_prior_actions(
            records.iter().map(|(agent, id)| PriorAction::new(*agent, *id)).collect(),
        );
        let Halt::Ended(run::Ended { outcome, needs_attention, .. }) = halt else {
            let (status, mut pause) = self.pause(port);
            let then = Box::new(move |tx: &mut Transaction<'_>| {
                let _held = &guard;
                pause(tx)
            });
            return Ok(accept(&port.run.id, status, then, receipt, parts));
        };
        let run = Arc::clone(&port.run);
        let slots = port.committed.borrow().clone();
        let keys = port.keys();
        let not_undone = outcome.as_ref().err().filter(|_| needs_attention).cloned();
        let clean_up = Box::new(move |tx: &mut Transaction<'_>| {
            slots.iter().for_each(|slot| tx.delete(&progress_key(&{ &guard }.id, *slot)));
            keys.iter().for_each(|key| idempotency::forget_key(tx, *key));
            not_undone.iter().for_each(|failure| report_not_undone(tx, &run, failure));
            Ok(())
        });
        let ending = Ending {
            outcome,
            cause: None,
            needs_attention,
            state_keys: Vec::new(),
            on_success: None,
            clean_up,
        };
        self.conclude(&port.run, ending, port.first_request.is_some(), receipt, parts)
    }

    /// The status of a run that has halted short of its end, and the work that stores it. One that
    /// waits for nothing has been set aside.
    fn pause(self: &Arc<Self>, port: &RunPort) -> (RunStatus, InSeal) {
        let waits = port.waits.take();
        let status = match waits.iter().any(|wait| wait.kind == StepKind::Approval) {
            true => RunStatus::WaitingForApproval,
            false if waits.is_empty() => RunStatus::Blocked,
            false => RunStatus::Waiting,
        };
        let runs = Arc::clone(self);
        let id = port.run.id.clone();
        let store = move |tx: &mut Transaction<'_>| match status {
            RunStatus::Blocked => runs.block(tx, &id, SET_ASIDE.to_owned()),
            _ => runs.wait(tx, &id, waits.clone(), Timestamp::NEVER).map(drop),
        };
        (status, Box::new(store))
    }

    /// An actor that crashes is replaced by one that starts from what was committed.
    pub(super) async fn drive(&self, mut port: RunPort) -> Result<(Rc<RunPort>, Halt), Failure> {
        for _ in 0..=RESTARTS_MAX {
            let next = port.successor()?;
            let Ok(progress) = port.read_progress() else { break };
            let driven = Rc::new(std::mem::replace(&mut port, next));
            let recipe = &driven.recipe;
            let input = &driven.run.input;
            if let Some(halt) =
                run::drive(Arc::clone(recipe), input.clone(), progress, Rc::clone(&driven) as _)
                    .await
            {
                return Ok((driven, halt));
            }
        }
        self.shard.transaction(|tx| {
            escalations::ask_operator(tx, port.under_way.work(), port.details());
            Ok(())
        })?;
        Ok((port.into(), Halt::Waiting(Vec::new())))
    }

    /// Drives a stored run, unless it has ended. One that is set aside halts as if it waited.
    async fn take_up(
        self: &Arc<Self>,
        guard: &RunGuard,
    ) -> Result<Option<(Rc<RunPort>, Halt)>, Failure> {
        let under_way = &guard.under_way;
        let Some(run) = self.shard.rows().get(&RUNNING.key(&guard.id))? else { return Ok(None) };
        let mut port = RunPort::new(self, Arc::new(run), under_way)?;
        let must_end = self.shard.transaction(|tx| {
            let Some(mut summary) = status::load_open(tx, &guard.id)? else { return Ok(false) };
            self.set_status(tx, &mut summary, RunStatus::Running);
            summary.has_news = false;
            summary.blocked_reason = None;
            summary.save(tx);
            Ok(summary.cancelled_by.is_some() || summary.expires_at(tx.limits()) <= tx.now)
        })?;
        match escalations::next_action(&self.shard, under_way, port.details())? {
            // The operator need not be asked about a run that is only to be undone, unless that crashes too.
            NextAction::Wait
                if must_end
                    && under_way.work().crashes(self.shard.rows())?
                        < 2 * agtp_core::shard::CRASHES_MAX =>
            {
                self.shard.transaction(|tx| {
                    let question = tx.get(&under_way.work().escalation_key())?;
                    question.map_or(Ok(()), |question| escalations::withdraw(tx, &question))
                })?;
                under_way.set_given_up(true);
                under_way.note().await?;
            }
            NextAction::Wait => return Ok(Some((port.into(), Halt::Waiting(Vec::new())))),
            NextAction::GiveUp => {
                port.is_given_up = true;
                under_way.note().await?;
            }
            // One that only waits for an approval is noted when it goes on, so no crash counts against it.
            NextAction::Run if under_way.work().crashes(self.shard.rows())? == 0 => {}
            NextAction::Run => under_way.note().await?,
        }
        let driven = self.drive(port).await;
        // One that halts short of its end must find the operator's answer again when it goes on.
        if !matches!(driven, Ok((_, Halt::Ended(_)))) {
            under_way.set_given_up(false);
        }
        driven.map(Some)
    }
}

fn report_not_undone(tx: &mut Transaction<'_>, run: &RunRow, failure: &Failure) {
    let context = json!({
        "problem": "a run could not be undone",
        "run_id": run.id,
        "recipe": run.recipe.as_ref().map(|recipe| &recipe.name),
        "caller": run.owner.agent,
        "not_undone": failure.details.get("not_undone"),
    });
    let raised = escalations::alert_operator(tx, new_id(), EscalationOrigin::Host, context);
    tracing::error!(
        run = run.id,
        escalation_failure = raised.err().map(tracing::field::display),
        "a run could not be undone"
    );
}
