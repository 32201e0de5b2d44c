//! The driver of a durable handler's run. It gets the agent, makes one pass after another until the run
//! ends or waits, and has the end sealed.

use std::{sync::Arc, time::Duration};

use agtp_agent::{
    Kind,
    hosting::{Binding, Effects, Handler, Hold, Work, run_cancelled},
};
use agtp_core::{
    directory::Agent,
    failures::internal,
    node::Reservation,
    request::{HoldRequest, Inherited, Receipt, Reply, SealParts},
    setup::SetupDigests,
    shard::{CRASHES_MAX, Transaction},
};
use agtp_model::{Authority, Cost, Failure, SideEffects, Status, json};
use agtp_wire::signed::PriorAction;
use serde_json::Value;

use super::{Halt, Journal, approval, pass};
use crate::{
    delegation::Chain,
    effects::HandlerRequest,
    escalations,
    runs::{
        Runs,
        conclusion::{Ending, InSeal},
        inspect::not_found,
        rows::{HandlerRow, RUNNING, Route, RunRow, RunSummary},
        runtime::RunGuard,
        start::expired,
    },
    sessions,
    standing::InService,
};

/// After losing so many workers in a row, a run gets one to itself, to see whether it is the cause.
const SHARED_LOSSES_MAX: u32 = 2;
const PAUSE: Duration = Duration::from_secs(1);

/// A run that is in memory, with its authority.
pub(super) struct LoadedRun {
    /// Without its input.
    pub(super) row: RunRow,
    pub(super) handler: HandlerRow,
    pub(super) request: HandlerRequest,
    pub(super) standing: InService,
    pub(super) is_an_approval: bool,
    setup: SetupDigests,
    _input: Reservation,
}

/// The code of a run, as the setup has it now.
pub(super) struct Code {
    pub(super) handler: Handler,
    /// `None` for a run that only waits for its endpoint's approval.
    pub(super) binding: Option<Arc<Binding>>,
}

/// What lasts from one pass to the next.
pub(super) struct Driver {
    pub(super) runs: Arc<Runs>,
    pub(super) guard: RunGuard,
    pub(super) hold: Option<Hold>,
    pub(super) journal: Journal,
    /// What has been spent and has no record yet.
    pub(super) cost: Cost,
    /// How many workers it has lost since an operation last ended.
    pub(super) losses: u32,
    /// Whether crashes of the host are counted against it.
    pub(super) has_crashed: bool,
    run: Option<Arc<LoadedRun>>,
}

/// The end of a run, on its way to the response that will carry it.
pub(super) struct HandlerEnd {
    ending: Ending,
    records: u64,
    last_record: Option<PriorAction>,
    cost: Cost,
    log: Option<Arc<agtp_core::request::HandlerLog>>,
    setup: Option<SetupDigests>,
}

impl Runs {
    /// Puts a run in line for its agent, if it is one that holds its agent through its steps.
    pub(in crate::runs) async fn line_up(&self, summary: &RunSummary) -> Option<HoldRequest> {
        let route = summary.route.as_ref().filter(|route| route.approval.is_none())?;
        let agent = self.shard.view().known(summary.agent()).ok()?;
        let kind = self.kind_for(&agent, route).await.ok()?;
        find_binding(kind.as_deref(), route)
            .filter(|binding| binding.writes && !binding.contract.is_concurrent)?;
        self.dispatcher.ask_for_hold(agent.id()).await.ok()
    }

    /// `is_new` says that the run has been accepted just now.
    pub(in crate::runs) async fn drive_handler(
        self: Arc<Self>,
        guard: RunGuard,
        summary: RunSummary,
        place: Option<HoldRequest>,
        is_new: bool,
    ) {
        let journal = Journal::at_start(&guard.id);
        let mut driver = Driver {
            runs: self,
            guard,
            hold: None,
            journal,
            cost: Cost::default(),
            losses: 0,
            has_crashed: false,
            run: None,
        };
        let Err(halt) = driver.drive(summary, place, is_new).await;
        if let Err(failure) = Box::pin(driver.finish(halt)).await {
            tracing::error!(%failure, "the halt of a run could not be stored");
        }
    }
}

impl Driver {
    async fn drive(
        &mut self,
        summary: RunSummary,
        place: Option<HoldRequest>,
        is_new: bool,
    ) -> Result<std::convert::Infallible, Halt> {
        let runs = Arc::clone(&self.runs);
        let clock = runs.node.clock();
        let route = summary.route.as_ref().ok_or_else(|| internal("a run has no handler"))?;
        if summary.expires_at(runs.node.limits()) <= clock.now() {
            return Err(expired(runs.node.limits()).into());
        } else if let Some(reason) = &summary.blocked_reason {
            return Err(Halt::Blocked(reason.clone()));
        }
        self.wait_for_agent(&summary, place).await?;
        let mut slot = runs.slots.try_acquire().ok();
        if slot.is_none() && summary.parent.is_none() {
            // The runs that have the slots may need this agent before they can end.
            self.hold = None;
            slot = self.in_line(runs.slots.acquire()).await?.ok();
            self.wait_for_agent(&summary, None).await?;
        }
        let _slot = slot;
        self.in_line(runs.node.disk().wait_for_room()).await?;
        self.note_under_way(is_new).await?;
        loop {
            self.end_if_cancelled_early()?;
            let Some((run, input)) = self.load(is_new).await? else {
                self.in_line(clock.sleep(PAUSE)).await?;
                continue;
            };
            run.check_authority(&runs)?;
            let code = run.code(&runs, route).await?;
            self.run = Some(Arc::clone(&run));
            self.journal = Journal::at_start(&run.row.id);
            let needs_own_process = self.losses >= SHARED_LOSSES_MAX;
            match Box::pin(pass::run(self, run, code, input, needs_own_process)).await {
                Halt::Again => {}
                Halt::NoWorker
                    if runs.summary(&summary.id)?.is_some_and(|run| run.cancelled_by.is_some()) =>
                {
                    return Err(Halt::Failed(
                        run_cancelled(),
                        Some("no worker could run its clean-up".to_owned()),
                    ));
                }
                Halt::NoWorker => self.in_line(clock.sleep(PAUSE)).await?,
                Halt::WorkerLost(cause) => {
                    self.losses += 1;
                    tracing::warn!(run = self.guard.id, ?cause, "a run has lost its worker");
                    if self.losses >= SHARED_LOSSES_MAX + CRASHES_MAX {
                        return Err(Halt::Blocked(
                            "it was under way in three crashes of a worker that had it alone"
                                .to_owned(),
                        ));
                    }
                }
                halt => return Err(halt),
            }
        }
    }

    /// Takes the agent, if this is a run that keeps it. `place` is its place in line, if it has one yet.
    async fn wait_for_agent(
        &mut self,
        summary: &RunSummary,
        place: Option<HoldRequest>,
    ) -> Result<(), Halt> {
        let place = match place {
            None => self.runs.line_up(summary).await,
            place => place,
        };
        if let Some(place) = place {
            self.hold = Some(self.in_line(place).await?.map_err(internal)?);
        }
        Ok(())
    }

    /// Waits for something that the run needs before its code can run.
    async fn in_line<T>(&self, wait: impl Future<Output = T>) -> Result<T, Halt> {
        let mut wait = std::pin::pin!(wait);
        loop {
            tokio::select! {
                biased;
                _ = self.runs.node.stopping().wait() => return Err(Halt::Suspended),
                done = &mut wait => return Ok(done),
                () = std::future::ready(()) => self.end_if_cancelled_early()?,
            }
            tokio::select! {
                done = &mut wait => return Ok(done),
                _ = self.runs.node.stopping().wait() => {}
                () = self.guard.news() => {}
            }
        }
    }

    /// A run that has stored nothing has nothing to clean up, so its handler need not hear of a cancel.
    fn end_if_cancelled_early(&self) -> Result<(), Halt> {
        let summary = self.runs.summary(&self.guard.id)?.ok_or(Halt::Suspended)?;
        if summary.cancelled_by.is_some() && Journal::is_empty(self.runs.shard.rows(), &summary.id)?
        {
            return Err(run_cancelled().into());
        }
        Ok(())
    }

    /// From here on, a crash of the host counts against the run.
    async fn note_under_way(&mut self, is_new: bool) -> Result<(), Halt> {
        let under_way = &self.guard.under_way;
        if is_new {
            return Ok(self.runs.shard.transaction(|tx| {
                under_way.note_in(tx);
                Ok(())
            })?);
        }
        let crashes = under_way.work().crashes(self.runs.shard.rows())?;
        self.has_crashed = crashes > 0;
        under_way.note().await?;
        if crashes >= CRASHES_MAX {
            return Err(Halt::Blocked("it was under way in three crashes of the host".to_owned()));
        }
        Ok(())
    }

    /// The run and its input, or `None` while there is no room for that input.
    async fn load(&mut self, is_new: bool) -> Result<Option<(Arc<LoadedRun>, Value)>, Halt> {
        self.run = None;
        let Runs { node, shard, budgets, .. } = &*self.runs;
        let mut row = shard.rows().get(&RUNNING.key(&self.guard.id))?.ok_or(Halt::Suspended)?;
        let input = row.input.take();
        let mut reservation = Reservation::default();
        if node
            .memory()
            .pool(row.owner.is_proven)
            .grow(&mut reservation, json::weight(&input))
            .is_err()
        {
            return Ok(None);
        }
        let mut handler = row.handler.take().ok_or_else(|| internal("a run has no handler"))?;
        // Nobody is held up by a run that has answered, or whose caller was lost with the last process.
        if row.has_waited || !(is_new || row.parent().is_some()) {
            handler.waiting.clear();
        }
        let chain = match row.chain.as_ref().filter(|_| !row.is_an_undo()) {
            Some(tokens) => match Box::pin(Chain::verify(shard, tokens.parse()?)).await {
                Err(failure) if failure.retryable => return Ok(None),
                verified => Some(verified?),
            },
            None => None,
        };
        let inherited = Inherited::from_row(budgets, shard.rows(), &row.inherited)?;
        let caller =
            Authority::new(row.owner.agent, row.proof, row.scope.clone(), Some(row.scope.clone()))?;
        let request = HandlerRequest {
            agent: shard.view().known(row.agent())?,
            caller: caller.for_principal(inherited.principal.as_deref()),
            caller_key: row.owner.clone(),
            response_id: row.record.response_id.clone(),
            task_id: row.record.task_id.clone(),
            chain: row.chain.clone(),
            inherited,
            log: Default::default(),
        };
        let standing = InService {
            caller: Some(row.owner.agent),
            via: row.owner.via.clone(),
            target: row.agent(),
            chain,
        };
        let route = self.runs.summary(&row.id)?.and_then(|summary| summary.route);
        let version = route.as_ref().and_then(|route| route.version);
        let is_an_approval = route.is_some_and(|route| route.approval.is_some());
        // Its records name the code of this pass, which may not be the code that it began on.
        let current = request.agent.setup;
        let setup = SetupDigests { version: version.or(current.version), ..current };
        setup.write_to(&mut row.record);
        let run = LoadedRun {
            row,
            handler,
            request,
            standing,
            is_an_approval,
            setup,
            _input: reservation,
        };
        Ok(Some((Arc::new(run), input)))
    }

    /// Stores why the run has stopped.
    async fn finish(self, halt: Halt) -> Result<(), Failure> {
        let runs = Arc::clone(&self.runs);
        let id = self.guard.id.clone();
        let Some(summary) = runs.summary(&id)?.filter(|summary| summary.end.is_none()) else {
            return Ok(());
        };
        let mut last_stretch = None;
        let (outcome, cause) = match halt {
            Halt::Returned(output, effects) => {
                last_stretch = self.run.clone().map(|run| (run, effects));
                (Ok(output), None)
            }
            Halt::Failed(failure, cause) => (Err(failure), cause),
            Halt::Blocked(reason) if summary.cancelled_by.is_some() => {
                (Err(run_cancelled()), Some(reason))
            }
            Halt::Blocked(reason) => {
                tracing::error!(
                    run = id,
                    ?reason,
                    "a run is blocked until an operator resumes or cancels it"
                );
                return runs.shard.transaction(|tx| runs.block(tx, &id, reason));
            }
            Halt::Suspended | Halt::Again | Halt::NoWorker | Halt::WorkerLost(_) => return Ok(()),
        };
        let end = self.into_end(&summary, outcome, cause, last_stretch)?;
        let Some(end) = runs.first_responses.hand_over(&id, end).await else { return Ok(()) };
        let mut run = runs.shard.rows().get(&RUNNING.key(&id))?.ok_or_else(not_found)?;
        run.input.take();
        let respond =
            async |receipt: &mut _, parts: &mut _| end.respond(&runs, &run, false, receipt, parts);
        runs.record_late(&run, None, respond).await;
        Ok(())
    }

    fn into_end(
        self,
        summary: &RunSummary,
        outcome: Result<Value, Failure>,
        cause: Option<String>,
        last_stretch: Option<(Arc<LoadedRun>, Effects)>,
    ) -> Result<Box<HandlerEnd>, Failure> {
        let Self { runs, guard, hold, mut journal, cost, run, .. } = self;
        let setup = run.as_ref().map(|run| run.setup);
        let log = run.and_then(|run| run.request.log.get().cloned());
        while journal.read_next(runs.shard.rows())?.is_some() {}
        // The failure of an approved request says for itself what stands.
        let is_an_approval = summary.route.as_ref().is_some_and(|route| route.approval.is_some());
        let has_acted = journal.has_acted && !is_an_approval;
        let explain = move |mut failure: Failure| {
            // The same request would only find this run again.
            failure.retryable = false;
            failure.details.remove("retry_after");
            if has_acted {
                failure.side_effects = SideEffects::Committed;
            }
            failure
        };
        let state_keys =
            last_stretch.iter().flat_map(|(_, effects)| effects.writes.keys().cloned()).collect();
        let on_success = last_stretch.map(|(run, mut effects)| -> InSeal {
            let runs = Arc::clone(&runs);
            Box::new(move |tx| run.stage(&runs, tx, std::mem::take(&mut effects)).map_err(explain))
        });
        let undecided =
            Vec::from_iter(journal.unended.into_values().filter_map(|(begun, _)| begun.escalation));
        let clean_up = Box::new(move |tx: &mut Transaction<'_>| {
            let _held = (&guard, &hold);
            undecided.iter().try_for_each(|id| escalations::withdraw(tx, id))
        });
        let ending = Ending {
            outcome: outcome.map_err(explain),
            cause,
            needs_attention: false,
            state_keys,
            on_success,
            clean_up,
        };
        let last_record = journal.last_record.map(|id| PriorAction::new(summary.agent(), id));
        Ok(Box::new(HandlerEnd { ending, records: journal.records, last_record, cost, log, setup }))
    }
}

impl HandlerEnd {
    pub(super) fn respond(
        self,
        runs: &Arc<Runs>,
        run: &RunRow,
        has_a_reader: bool,
        receipt: &mut Receipt,
        parts: &mut SealParts,
    ) -> Result<Reply, Failure> {
        receipt.note_run_end(self.records);
        receipt.note_prior_actions(Vec::from_iter(self.last_record));
        receipt.note_cost(self.cost);
        self.setup.into_iter().for_each(|setup| receipt.note_setup(setup));
        receipt.note_log(self.log.as_ref());
        runs.conclude(run, self.ending, has_a_reader, receipt, parts)
    }
}

impl LoadedRun {
    /// Made before each operation. An agent that is suspended or parked may come back, so its runs are
    /// only blocked. A recipe's undo goes on whatever has become of its parties.
    pub(super) fn check_authority(&self, runs: &Runs) -> Result<(), Halt> {
        if self.row.is_an_undo() {
            return Ok(());
        }
        let now = runs.node.clock().now();
        let limits = runs.node.limits();
        let view = runs.shard.view();
        let agent = view.known(self.row.agent())?;
        let Agent { profile, standing, .. } = &*agent;
        if standing.status == Status::Suspended
            || (standing.is_parked && standing.status != Status::Retired)
        {
            return Err(Halt::Blocked(format!(
                "its agent {} is suspended or parked",
                profile.name
            )));
        } else if self.row.started_at.plus(limits.run_seconds.duration()) <= now {
            return Err(expired(limits).into());
        }
        self.standing.check(&view, now)?;
        // Spending nothing fails only if the budget has expired.
        self.request
            .inherited
            .budget
            .iter()
            .try_for_each(|budget| Ok(budget.spend(&Cost::default(), now)?))
    }

    /// Adds a stretch's effects to a seal, if the run still has its authority.
    pub(super) fn stage(
        &self,
        runs: &Runs,
        tx: &mut Transaction<'_>,
        effects: Effects,
    ) -> Result<(), Failure> {
        if !self.row.is_an_undo() {
            self.standing.check(&tx.view, tx.now)?;
        }
        if let Some(session) = self.handler.session {
            let space = agtp_core::shard::session_key_space(session);
            if effects.writes.keys().any(|key| key.starts_with(&space)) {
                tx.lock();
                sessions::check_still_open(tx.committed(), session)?;
            }
        }
        self.request.stage(tx, &runs.reminders, effects)
    }

    async fn code(&self, runs: &Runs, route: &Route) -> Result<Code, Halt> {
        if let Some(terms) = &route.approval {
            let is_the_hosts = self.row.agent() == runs.shard.host_id();
            return Ok(Code {
                handler: approval::handler(self, route, terms, is_the_hosts),
                binding: None,
            });
        }
        let kind = runs.kind_for(&self.request.agent, route).await.map_err(Halt::Blocked)?;
        match find_binding(kind.as_deref(), route).map(|binding| (binding, &binding.work)) {
            Some((binding, Work::Handler(handler))) if binding.contract.is_durable => {
                Ok(Code { handler: Arc::clone(handler), binding: Some(Arc::clone(binding)) })
            }
            _ => Err(Halt::Blocked(format!(
                "its agent no longer has the durable endpoint {} {}",
                route.method, route.path
            ))),
        }
    }
}

fn find_binding<'a>(kind: Option<&'a Kind>, route: &Route) -> Option<&'a Arc<Binding>> {
    let mut routes = kind?.router().routes().iter();
    routes
        .find(|own| own.method == route.method && own.template.as_str() == route.path)
        .map(|own| &own.to)
}
