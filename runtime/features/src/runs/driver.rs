//! Drives a run's actor until it halts, and takes up a stored run that no request is waiting for.

use std::{rc::Rc, sync::Arc};

use agtp_core::request::{LateAnswer, Receipt, SealParts};
use agtp_model::{Cost, Failure};
use agtp_recipes::{run, run::Halt};

use super::{
    Runs,
    conclusion::conclude,
    port::RunPort,
    rows::{RUNNING, RunRow},
    runtime::RunGuard,
};
use crate::{escalations, escalations::NextAction, idempotency::KeyGuard};

const RESTARTS_MAX: usize = 3;

impl Runs {
    /// Nobody is waiting for its response, but that is recorded and kept like any other.
    pub(super) fn resume(self: &Arc<Self>, guard: RunGuard, key: Option<KeyGuard>) {
        let this = Arc::clone(self);
        self.shard.spawn(async move || {
            let Ok(Some((port, halt))) = this.take_up(&guard).await else { return };
            let run = &port.run;
            if run.has_waited && matches!(halt, Halt::Waiting(_)) {
                return;
            }
            let mut receipt =
                Receipt::from_draft(run.record.clone(), run.is_enveloped, run.owner.is_proven);
            receipt.set_acts(run.acts);
            receipt.note_budget(port.inherited.budget.as_ref());
            if run.has_waited {
                // Its 202 has paid the price.
                receipt.note_price(&Cost::default());
            }
            let key = key.or_else(|| {
                Some(KeyGuard::for_resumed_run(&this.idempotency, run.key?, &run.owner, false))
            });
            let mut parts = SealParts::from_iter(key.map(|key| Box::new(key) as _));
            let outcome = conclude(guard, &port, halt, &mut receipt, &mut parts);
            this.dispatcher
                .record(LateAnswer { agent: run.record.agent_id, receipt, parts, outcome })
                .await;
        });
    }

    /// An actor that crashes is replaced by one that starts from what was committed.
    pub(super) async fn drive(&self, mut port: RunPort) -> Result<(Rc<RunPort>, Halt), Failure> {
        for _ in 0..=RESTARTS_MAX {
            let next = port.successor()?;
            let Ok(progress) = port.read_progress() else { break };
            let driven = Rc::new(std::mem::replace(&mut port, next));
            let RunRow { recipe, input, .. } = &*driven.run;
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

    /// Drives a stored run, unless it has ended. One that is set aside halts as if for an approval.
    async fn take_up(
        self: &Arc<Self>,
        guard: &RunGuard,
    ) -> Result<Option<(Rc<RunPort>, Halt)>, Failure> {
        let under_way = &guard.under_way;
        let Some(run) = self.shard.rows().get(&RUNNING.key(&guard.id))? else { return Ok(None) };
        let mut port = RunPort::new(self, Arc::new(run), under_way)?;
        match escalations::next_action(&self.shard, under_way, port.details())? {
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
