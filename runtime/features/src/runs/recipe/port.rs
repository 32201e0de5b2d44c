//! A run's way into the pipeline. Every step is the original caller's request, with its scope.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_agent::hosting::{LARGE_ANSWERS, run_cancelled};
use agtp_core::{
    failures::internal,
    node::Reservation,
    request::{
        CallOutcome, ContractNote, IdempotencyKey, Inherited, InternalCall, StepMaker, StepOf,
    },
    setup::{Endpoint, Setup},
    shard::{GIVEN_UP, UnderWay},
};
use agtp_model::{AgentId, Digest, Failure, Reason, Schema, SideEffects, json};
use agtp_recipes::{
    Call, Recipe,
    run::{Attempt, Port, Progress, Settled, Slot, StepRequest},
};
use agtp_wire::signed::{StepKind, StepNote};
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

use crate::{
    escalations::{self, Verdict},
    runs::{
        Runs,
        rows::{RunKey, RunRow, Wait, progress_key, progress_of, slot_bytes},
        signals,
        start::expired,
    },
    sessions,
};

pub(super) struct RunPort {
    runs: Arc<Runs>,
    pub(super) run: Arc<RunRow>,
    pub(super) recipe: Arc<Recipe>,
    inherited: Inherited,
    /// `None` if it is being taken up again, so that any of its calls may have been made before.
    pub(super) first_request: Option<FirstRequest>,
    /// The slots that have a row.
    pub(super) committed: RefCell<Vec<Slot>>,
    pub(super) under_way: Arc<UnderWay>,
    /// Whether the operator has said that it is to make no more steps, and be undone.
    pub(super) is_given_up: bool,
    /// What the steps that could not end are waiting for.
    pub(super) waits: RefCell<Vec<Wait>>,
    outputs: RefCell<Outputs>,
}

/// The memory that a run's outputs take until it halts.
#[derive(Default)]
struct Outputs {
    weight: usize,
    reservation: Reservation,
    /// Why there was no room for one. The run then fails at its next step.
    refusal: Option<Failure>,
}

/// What holds only while the request that began a run is still waiting for it.
pub(super) struct FirstRequest {
    pub(super) output_schema: Schema,
    pub(super) waiting: Vec<AgentId>,
    pub(super) deadline: Option<Instant>,
    pub(super) session: Option<Digest>,
    /// For each step, whether its call uses its key. Those that only read do not.
    pub(super) uses_key: Vec<bool>,
}

impl RunPort {
    /// A port for a run that is being taken up again.
    pub(super) fn new(
        runs: &Arc<Runs>,
        run: Arc<RunRow>,
        under_way: &Arc<UnderWay>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            runs: Arc::clone(runs),
            inherited: Inherited::from_row(&runs.budgets, runs.shard.rows(), &run.inherited)?,
            recipe: run.recipe.clone().ok_or_else(|| internal("a run has no recipe"))?,
            waits: RefCell::default(),
            run,
            first_request: None,
            committed: RefCell::default(),
            under_way: Arc::clone(under_way),
            is_given_up: false,
            outputs: RefCell::default(),
        })
    }

    /// A port for the same run, for an actor that replaces this one's.
    pub(super) fn successor(&self) -> Result<Self, Failure> {
        let port = Self::new(&self.runs, Arc::clone(&self.run), &self.under_way)?;
        Ok(Self { is_given_up: self.is_given_up, ..port })
    }

    /// What the operator is told of a run that is set aside.
    pub(super) fn details(&self) -> Value {
        json!({"recipe": self.recipe.name, "caller": self.run.owner.agent})
    }

    /// The calls that have ended so far.
    pub(super) fn read_progress(&self) -> Result<Progress, Failure> {
        let mut progress = Progress::default();
        let stored = self
            .first_request
            .is_none()
            .then(|| self.runs.shard.rows().values(progress_of(&self.run.id)));
        for row in stored.into_iter().flatten() {
            let (slot, settled) = row?;
            // They were let in before, so they stay, and count against what comes next.
            let _ = settled.outcome.as_ref().map(|output| self.reserve_for(output));
            self.committed.borrow_mut().push(slot);
            progress.0.insert(slot, settled);
        }
        Ok(progress)
    }

    /// Twice its weight, since the run's result or a later step's input is a copy.
    fn reserve_for(&self, output: &Value) -> Result<(), Failure> {
        let Outputs { weight, reservation, .. } = &mut *self.outputs.borrow_mut();
        *weight += 2 * json::weight(output);
        self.runs.node.memory().pool(self.run.owner.is_proven).grow(reservation, *weight)
    }

    /// An output that there is no room for fails its step, unless the step has done something that
    /// its undo may need the output to take back.
    fn admit(
        &self,
        slot: Slot,
        output: Value,
        side_effects: SideEffects,
    ) -> Result<Value, Failure> {
        if matches!(slot, Slot::Undo(_)) {
            return Ok(Value::Null);
        }
        let before = self.outputs.borrow().weight;
        match self.reserve_for(&output) {
            Err(no_room) if side_effects == SideEffects::None => {
                self.outputs.borrow_mut().weight = before;
                return Err(no_room);
            }
            Err(no_room) => self.outputs.borrow_mut().refusal = Some(no_room),
            Ok(()) => {}
        }
        Ok(output)
    }

    /// Refuses to go on with a run that must be undone, and otherwise notes that it is under way.
    async fn check_may_go_on(&self) -> Result<(), Failure> {
        if self.is_given_up {
            return Err(Failure::new(500, GIVEN_UP, "the host's operator has given this run up"));
        }
        self.check_not_stopped()?;
        self.outputs.borrow().refusal.clone().map_or(Ok(()), Err)?;
        self.under_way.note().await
    }

    /// Refuses a run that has been cancelled, or has lasted too long.
    fn check_not_stopped(&self) -> Result<(), Failure> {
        let limits = self.runs.node.limits();
        match self.runs.summary(&self.run.id)? {
            Some(run) if run.expires_at(limits) <= self.runs.shard.clock().now() => {
                Err(expired(limits))
            }
            Some(run) if run.cancelled_by.is_none() => Ok(()),
            _ => Err(run_cancelled()),
        }
    }

    /// Every key that its calls may have used. They last until the run has ended.
    pub(super) fn keys(&self) -> Vec<IdempotencyKey> {
        let steps = self.recipe.steps.iter().enumerate();
        let acting = steps.filter(|(place, _)| {
            self.first_request.as_ref().is_none_or(|first| first.uses_key[*place])
        });
        let attempts = acting.flat_map(|(place, step)| {
            (0..=step.retries.unwrap_or(0)).map(move |attempt| (Slot::Step(place), attempt))
        });
        let undos: Vec<_> = self
            .committed
            .borrow()
            .iter()
            .filter(|slot| matches!(slot, Slot::Undo(_)))
            .map(|slot| (*slot, 0))
            .collect();
        attempts.chain(undos).map(|(slot, attempt)| self.key(slot, attempt)).collect()
    }

    fn key(&self, slot: Slot, attempt: u32) -> IdempotencyKey {
        IdempotencyKey::lasting(Digest::of_parts(&[
            b"step",
            self.run.id.as_bytes(),
            &slot_bytes(slot),
            &attempt.to_be_bytes(),
        ]))
    }

    /// Whatever has become of the caller or the target since, a call that took effect is found.
    async fn recall(&self, request: &StepRequest, retries: u32) -> Option<CallOutcome> {
        for later in request.attempt + 1..=retries {
            if let Some(called) = self
                .runs
                .idempotency
                .recall(self.key(request.slot, later))
                .await
                .filter(|called| called.result.is_ok())
            {
                return Some(called);
            }
        }
        self.runs.idempotency.recall(self.key(request.slot, request.attempt)).await
    }

    async fn send(&self, mut request: StepRequest, place: usize, call: &Call) -> CallOutcome {
        let run = &self.run;
        if let Err(failure) = self.check_route(call, &request) {
            return CallOutcome::unrecorded(failure);
        }
        if let Some(fields) = request.input.as_object_mut().filter(|_| call.is_approval()) {
            // Its own task, so that no other escalation can pass for this one.
            fields.insert("task_id".to_owned(), format!("{}/{}", run.id, place + 1).into());
        }
        let is_undo = request.slot == Slot::Undo(place)
            || run.record.step.as_ref().is_some_and(|outer| outer.undo);
        let cleared = match request.slot {
            Slot::Undo(_) => self.under_way.note().await,
            _ => self.check_may_go_on().await,
        };
        if let Err(failure) = cleared {
            return CallOutcome::unrecorded(failure);
        }
        // Looked for first, so that waking for something else leaves no record of a refusal.
        if let Some(name) = awaited_signal(&request)
            && matches!(
                self.endpoint(&self.runs.shard.setup(), &call.method, &call.path),
                Some(Endpoint::Builtin(_))
            )
            && matches!(signals::next(self.runs.shard.rows(), RunKey::of(&run.id), &name), Ok(None))
        {
            return CallOutcome::unrecorded(Failure::new(409, Reason::NoSignal, ""));
        }
        if let Some(session) = self.first_request.as_ref().and_then(|first| first.session)
            && !is_undo
            && let Err(ended) = sessions::check_not_ended(self.runs.shard.rows(), session)
        {
            return CallOutcome::unrecorded(ended);
        }
        let outer =
            self.first_request.as_ref().and_then(|first| first.deadline).filter(|_| !is_undo);
        let own = request.timeout.map(|timeout| self.runs.shard.clock().instant() + timeout);
        let record = &run.record;
        let internal_call = InternalCall {
            proof: run.proof,
            ceiling: Some(run.scope.clone()),
            via: run.owner.via.clone(),
            waiting: self
                .first_request
                .as_ref()
                .map(|first| first.waiting.clone())
                .unwrap_or_default(),
            parent_response_id: Some(record.response_id.clone()),
            deadline: outer.into_iter().chain(own).min(),
            chain: run.chain.clone().filter(|_| !is_undo),
            task_id: record.task_id.clone(),
            inherited: if is_undo { self.inherited.for_an_undo() } else { self.inherited.clone() },
            key: Some(self.key(request.slot, request.attempt)),
            step: Some(StepOf {
                note: StepNote::new(run.id.clone(), place + 1, is_undo),
                agent: self.run.agent(),
                maker: StepMaker::Recipe,
                depth: run.depth,
                pinned: run.nested.clone(),
                waits_for_peer: None,
                contract: record.synthesis_id.clone().map(|id| ContractNote {
                    id,
                    hash: record.contract_hash,
                    origin: record.negotiation_origin.clone(),
                }),
            }),
            ..InternalCall::itself(run.owner.agent)
        };
        let called = self.runs.dispatcher.call(
            internal_call,
            &request.method,
            &request.path,
            &request.input,
            None,
        );
        drop(request);
        called.await
    }

    /// A value that spells a neighbouring route must not take the step there.
    fn check_route(&self, call: &Call, request: &StepRequest) -> Result<(), Failure> {
        // A peer's routes are not known here.
        if call.path == request.path || !call.path.starts_with('/') {
            return Ok(());
        }
        let setup = self.runs.shard.setup();
        let find = |path| self.endpoint(&setup, &call.method, path);
        match (find(&call.path), find(&request.path)) {
            (Some(meant), Some(reached)) if std::ptr::eq(meant.contract(), reached.contract()) => {
                Ok(())
            }
            _ => Err(Failure::new(
                422,
                "step-misrouted",
                "a value in the step's path would lead it to another endpoint; give another value",
            )),
        }
    }

    fn endpoint(&self, setup: &Setup, method: &str, path: &str) -> Option<Endpoint> {
        setup.step_endpoint(method, path, &|label| self.runs.shard.directory().kind_of(label)).ok()
    }

    /// Notes what the run that gave this 202 waits for. It fails if that run has been erased.
    fn wait_for_child(&self, accepted: &Value) -> Result<(), Failure> {
        let child = accepted["run_id"].as_str().unwrap_or_default();
        self.runs.summary(child)?.ok_or_else(crate::runs::inspect::not_found)?;
        self.waits.borrow_mut().extend(self.runs.waits_of_child(child)?);
        Ok(())
    }

    /// `None` while nobody has decided.
    fn decision(&self, receipt: &Value) -> Option<Result<Value, Failure>> {
        let id = receipt["escalation_id"].as_str().unwrap_or_default();
        let stopped = self.check_not_stopped();
        let found = self.runs.shard.transaction(|tx| {
            if stopped.is_err() {
                escalations::withdraw(tx, id)?;
            }
            escalations::find(tx, id)
        });
        let row = match stopped.and(found) {
            Ok(row) => row,
            Err(failure) => return Some(Err(failure)),
        };
        if let Some(pending) = row.as_ref().filter(|row| row.verdict().is_none()) {
            let wait = Wait {
                until: Some(pending.deadline),
                escalation_id: Some(id.to_owned()),
                ..Wait::of_kind(StepKind::Approval)
            };
            self.waits.borrow_mut().push(wait);
        }
        Some(
            match (
                row.as_ref().map_or(Some(Verdict::Expired), |row| row.verdict())?,
                row.map(|row| row.to_json()),
            ) {
                (Verdict::Accepted, Some(decision)) => Ok(decision),
                (Verdict::Rejected, decision) => Err(Failure::new(
                    403,
                    Reason::ApprovalRejected,
                    "its recipient rejected the escalation",
                )
                .with("escalation", decision)),
                _ => Err(Failure::new(
                    408,
                    Reason::ApprovalExpired,
                    "nobody decided the escalation in time",
                )),
            },
        )
    }
}

impl Port for RunPort {
    fn call(self: Rc<Self>, request: StepRequest) -> LocalBoxFuture<'static, Attempt> {
        Box::pin(async move {
            let (place, call, retries) = match (request.slot, &self.recipe.steps) {
                (Slot::Step(place), steps) => {
                    (place, Some(&steps[place].call), steps[place].retries.unwrap_or(0))
                }
                (Slot::Undo(place), steps) => (place, steps[place].undo.as_ref(), 0),
                (Slot::Result, _) => (0, None, 0),
            };
            let slot = request.slot;
            let signal = awaited_signal(&request);
            let recalled = if self.first_request.is_none() {
                self.recall(&request, retries).await
            } else {
                None
            };
            let CallOutcome { result, status, record, side_effects } = match (recalled, call) {
                (Some(called), _) => called,
                (None, Some(call)) => self.send(request, place, call).await,
                (None, None) => {
                    CallOutcome::unrecorded(internal("a run made a call that its recipe lacks"))
                }
            };
            let record = record.map(|record| (record.agent_id, record.audit_id));
            let (outcome, side_effects) = match result {
                Ok(receipt) if call.is_some_and(Call::is_approval) => {
                    (self.decision(&receipt), SideEffects::None)
                }
                // Another run, which is itself waiting.
                Ok(accepted) if status == 202 => {
                    (self.wait_for_child(&accepted).err().map(Err), side_effects)
                }
                Err(failure) if failure.is(Reason::NoSignal) => {
                    let wait = Wait { name: signal, ..Wait::of_kind(StepKind::Signal) };
                    self.waits.borrow_mut().push(wait);
                    (None, side_effects)
                }
                Ok(output) => (Some(self.admit(slot, output, side_effects)), side_effects),
                Err(failure) => (Some(Err(failure)), side_effects),
            };
            outcome.map_or(Attempt::Waiting(record), |outcome| {
                Attempt::Settled(Settled { outcome, records: Vec::from_iter(record), side_effects })
            })
        })
    }

    fn has_time_left(&self) -> bool {
        self.first_request
            .as_ref()
            .and_then(|first| first.deadline)
            .is_none_or(|deadline| self.runs.shard.clock().instant() < deadline)
    }

    fn is_idempotent(&self, step: usize) -> bool {
        let step = &self.recipe.steps[step];
        let endpoint =
            || self.endpoint(&self.runs.shard.setup(), &step.call.method, &step.call.path);
        step.retries.is_some()
            && endpoint().is_some_and(|endpoint| endpoint.contract().semantic.is_idempotent)
    }

    /// A store that refuses this refuses all that follows, and the next start goes on from here.
    fn commit(&self, slot: Slot, settled: &Settled) {
        let mut tx = self.runs.shard.begin();
        tx.put_pair(&progress_key(&self.run.id, slot), &slot, settled);
        if self.first_request.is_none() {
            self.under_way.note_progress_in(&mut tx);
        }
        let _ = tx.commit();
        self.committed.borrow_mut().push(slot);
    }

    fn accept(self: Rc<Self>, result: Value) -> LocalBoxFuture<'static, Result<Value, Failure>> {
        Box::pin(async move {
            self.check_may_go_on().await?;
            let stored = || Schema::new(self.run.output_schema.clone()).map_err(internal);
            let schema = self
                .first_request
                .as_ref()
                .map_or_else(stored, |first_request| Ok(first_request.output_schema.clone()))?;
            LARGE_ANSWERS.run_if(schema.is_slow_for(&result), move || fit(result, &schema)).await
        })
    }

    fn spawn(&self, actor: LocalBoxFuture<'static, ()>) {
        self.runs.shard.spawn_here(actor);
    }

    fn sleep(&self, time: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.runs.shard.clock().sleep(time))
    }
}

/// The name of the signal, if the step is `AWAIT /signals/NAME`.
fn awaited_signal(request: &StepRequest) -> Option<String> {
    let path = agtp_model::Path::parse(&request.path).ok().filter(|_| request.method == "AWAIT")?;
    match path.segments() {
        [signals, name] if signals == "signals" => Some(name.to_string()),
        _ => None,
    }
}

/// What is not an object is wrapped if one is wanted, and a closed schema drops other fields.
fn fit(mut result: Value, schema: &Schema) -> Result<Value, Failure> {
    if !result.is_object() && schema.document()["type"] == "object" {
        result = Value::from_iter([("result", result)]);
    }
    if let Some(fields) =
        result.as_object_mut().filter(|_| schema.document()["additionalProperties"] == false)
    {
        fields.retain(|name, _| schema.declares(name));
    }
    schema.validate(&result).map_err(|fault| {
        let explanation = format!("the result breaks the output schema: {}", fault.explanation);
        Failure::new(500, "invalid-output", explanation)
    })?;
    Ok(result)
}
