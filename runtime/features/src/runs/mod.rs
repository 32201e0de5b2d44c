//! The synthesis runtime: it starts an actor per run, and takes up every run that has not ended,
//! after a restart, a crash or a decision.

mod conclusion;
mod port;
mod targets;

use std::{collections::HashMap, rc::Rc, sync::Arc};

use agtp_agent::hosting::Binding;
use agtp_model::{AgentId, Authority, Failure, Timestamp};
use agtp_recipes::{
    Recipe,
    run::{self, Halt},
};
use agtp_storage::Batch;
pub(crate) use conclusion::Conclusion;
use parking_lot::Mutex;
use serde_json::Value;
pub(crate) use targets::{KindOf, Nested, Prepared, declared_scopes, price_of};

use self::port::{Fresh, RunPort};
use crate::{
    error::internal,
    host::{Host, new_id},
    pipeline::{self, Claim, Exchange, Peer, Reply},
    rows::{self, Expiring, RunRow},
    set_aside::{Course, UnderWay, Work},
    setup::Setup,
};

const RESTARTS_MAX: usize = 3;

/// The runs that have an actor, each with whether something has happened that it must look at.
#[derive(Default)]
pub(crate) struct Runs(Mutex<HashMap<String, bool>>);

/// The right to drive a run. It is held until the run's halt is in the store.
struct Seat {
    host: Arc<Host>,
    id: String,
    /// Taken when this is dropped, so that it has ended before a next driver notes its own.
    under_way: Option<Arc<UnderWay>>,
}

impl Seat {
    fn new(host: &Arc<Host>, id: String) -> Self {
        Self { host: Arc::clone(host), id, under_way: None }
    }

    fn work(&self) -> Work {
        Work::Run { run_id: self.id.clone() }
    }

    fn under_way(&mut self) -> Arc<UnderWay> {
        let work = self.work();
        Arc::clone(self.under_way.get_or_insert_with(|| UnderWay::new(&self.host, &work).into()))
    }
}

/// A recipe that a caller has all the scope for.
pub(crate) struct Ready {
    recipe: Arc<Recipe>,
    prepared: Prepared,
}

impl Ready {
    /// Looks through every step and undo, and those of the compositions that they call.
    pub(crate) fn check(
        host: &Host,
        setup: &Setup,
        (name, peer): (&str, &Peer),
        exchange: &Exchange,
        caller: &Authority,
    ) -> Result<Self, Failure> {
        let pinned =
            peer.hosted().and_then(|hosted| hosted.step.as_ref()).map(|outer| &outer.run.nested);
        let held = exchange.ties.contract.as_ref().map(|held| &held.recipe);
        let recipe =
            held.or(pinned.and_then(|pinned| pinned.get(name))).or(setup.recipes.get(name));
        let recipe = Arc::clone(recipe.ok_or_else(Failure::internal)?);
        let prepared =
            Prepared::within(setup, (&recipe, pinned), &|name| targets::kind_now(host, name))
                .map_err(|faults| {
                    let (step, cause) = faults
                        .into_iter()
                        .next()
                        .map(|(step, cause)| (step + 1, cause.to_string()))
                        .unwrap_or_default();
                    let failure = Failure::new(
                        422,
                        run::FAILED,
                        format!(
                            "step {step} of {} cannot be made, so none was: {cause}",
                            recipe.name
                        ),
                    );
                    failure.with("recipe", &recipe.name).with("failed_step", step)
                })?;
        caller.authorize(&prepared.scopes, false)?;
        if prepared.notifies {
            crate::floor::refuse_stand_in(exchange)?;
        }
        Ok(Self { recipe, prepared })
    }
}

/// What the ids of a caller's runs begin with.
pub(crate) fn id_prefix(caller: AgentId) -> String {
    format!("{caller:.16}-")
}

/// Runs a recipe for a request, until it ends or has to wait.
pub(crate) async fn perform(
    (host, peer): (&Arc<Host>, &Peer),
    (binding, Ready { recipe, prepared }): (&Binding, Ready),
    (caller, input): (Authority, Value),
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    // Its session may have narrowed the caller since.
    caller.authorize(&prepared.scopes, false)?;
    let (id, hosted, contract) =
        (id_prefix(caller.id()) + &new_id(), peer.hosted(), &binding.contract);
    let depth =
        hosted.and_then(|hosted| hosted.step.as_ref()).map_or(0, |outer| outer.run.depth + 1);
    if depth >= host.setup().config.policies.max_synthesis_depth.get() {
        return Err(Failure::new(
            409,
            "call-depth-exceeded",
            "recipes are nested deeper than max_synthesis_depth; flatten them",
        ));
    }
    (exchange.record.run_id, exchange.acts) = (Some(id.clone()), contract.acts());
    let run = Arc::new(RunRow {
        id,
        owner: exchange.owner()?,
        proof: caller.proof(),
        scope: caller.scope().clone(),
        chain: exchange.ties.chain.as_ref().map(|chain| chain.tokens.to_string()),
        inherited: exchange.inherited.to_row(host),
        recipe,
        nested: prepared.nested,
        input,
        output_schema: contract.output_schema.document().clone(),
        record: exchange.record.clone(),
        is_enveloped: exchange.is_enveloped,
        claim: exchange.ties.claim.as_mut().map(Claim::for_a_run),
        acts: exchange.acts,
        depth,
        has_waited: false,
        started_at: host.clock.now(),
    });
    host.runs.0.lock().insert(run.id.clone(), false);
    let mut seat = Seat::new(host, run.id.clone());
    let mut batch = Batch::default();
    seat.under_way().note_in(&mut batch);
    rows::put(&mut batch, &rows::running(&run.id), &run);
    rows::put(
        &mut batch,
        &rows::run(&run.id),
        &Expiring { until: Timestamp::NEVER, value: run.summary() },
    );
    host.store.commit(batch).map_err(internal)?;
    let own = binding.timeout.map(|timeout| host.clock.instant() + timeout);
    let fresh = Fresh {
        output_schema: contract.output_schema.clone(),
        waiting: hosted.map(|hosted| hosted.waiting.clone()).unwrap_or_default(),
        deadline: exchange.deadline.into_iter().chain(own).min(),
        session: exchange.ties.session.as_ref().map(crate::sessions::Entered::hash),
        acts: prepared.targets.iter().map(|(target, _)| target.contract().acts()).collect(),
    };
    let mut port = RunPort::new(host, run, &seat.under_way())?;
    port.fresh = Some(fresh);
    let (port, halt) = drive(port, &seat.work()).await?;
    Conclusion::prepare(seat, &port, halt, exchange)
}

/// Call it once, before any request is taken: a repeat must find its key in use.
pub(crate) fn resume_all(host: &Arc<Host>) -> Result<(), agtp_storage::Error> {
    let mut seats = Vec::new();
    for row in host.store.scan(rows::RUNNING, None) {
        let run: RunRow = rows::decode(&row?.1)?;
        host.runs.0.lock().insert(run.id.clone(), false);
        let claim = if run.has_waited { None } else { Claim::restore(host, &run, true) };
        seats.push((Seat::new(host, run.id), claim));
    }
    seats.into_iter().for_each(|(seat, claim)| host.spawn(move |_| resume(seat, claim)));
    Ok(())
}

/// Has a run look again at what it waits for.
pub(crate) fn wake(host: &Arc<Host>, id: String) {
    let mut runs = host.runs.0.lock();
    if let Some(has_news) = runs.get_mut(&id) {
        *has_news = true;
    } else {
        runs.insert(id.clone(), false);
        drop(runs);
        let seat = Seat::new(host, id);
        host.spawn(move |_| resume(seat, None));
    }
}

/// Nobody is waiting for its response, but that is recorded and kept like any other.
async fn resume(mut seat: Seat, claim: Option<Claim>) {
    let host = Arc::clone(&seat.host);
    let Ok(Some((port, halt))) = take_up(&mut seat).await else { return };
    if port.run.has_waited && matches!(halt, Halt::Waiting(_)) {
        return;
    }
    let mut exchange = Exchange::of_run(&host, &port.run);
    exchange.inherited = port.inherited.clone();
    exchange.ties.claim = claim.or_else(|| Claim::restore(&host, &port.run, false));
    let outcome = Conclusion::prepare(seat, &port, halt, &mut exchange);
    pipeline::record_late(&host, exchange, outcome).await;
}

/// Drives a stored run, unless it has ended. One that is set aside halts as if for an approval.
async fn take_up(seat: &mut Seat) -> Result<Option<(Rc<RunPort>, Halt)>, Failure> {
    let (host, work) = (Arc::clone(&seat.host), seat.work());
    let row = rows::get::<RunRow>(&host.store, &rows::running(&seat.id)).map_err(internal)?;
    let Some(run) = row.map(Arc::new) else { return Ok(None) };
    let mut port = RunPort::new(&host, run, &seat.under_way())?;
    match port.under_way.course(port.details())? {
        Course::Wait => return Ok(Some((port.into(), Halt::Waiting(Vec::new())))),
        Course::GiveUp => {
            port.is_given_up = true;
            port.under_way.note().await?;
        }
        // One that only waits for an approval is noted when it goes on, so no crash counts against it.
        Course::Go if work.crashes(&host.store)? == 0 => {}
        Course::Go => port.under_way.note().await?,
    }
    let driven = drive(port, &work).await;
    if !matches!(driven, Ok((_, Halt::Ended(_)))) {
        seat.under_way().keep_answer();
    }
    driven.map(Some)
}

/// An actor that crashes is replaced by one that starts from what was committed.
async fn drive(mut port: RunPort, work: &Work) -> Result<(Rc<RunPort>, Halt), Failure> {
    for _ in 0..=RESTARTS_MAX {
        let next = port.anew()?;
        let Ok(progress) = port.read_progress() else { break };
        let (run, driven) = (Arc::clone(&port.run), Rc::new(std::mem::replace(&mut port, next)));
        let driving = run::drive(
            Arc::clone(&run.recipe),
            run.input.clone(),
            progress,
            Rc::clone(&driven) as _,
        );
        if let Some(halt) = driving.await {
            return Ok((driven, halt));
        }
    }
    port.host.change(|change| {
        work.ask_operator(change, port.details());
        Ok(())
    })?;
    Ok((port.into(), Halt::Waiting(Vec::new())))
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.under_way.take().inspect(|under_way| under_way.end());
        let has_news = self.host.runs.0.lock().remove(&self.id) == Some(true);
        if has_news && self.host.store.is_open() {
            wake(&self.host, std::mem::take(&mut self.id));
        }
    }
}
