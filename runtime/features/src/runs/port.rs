//! A run's way into the pipeline. Every step is the original caller's request, with its scope.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_agent::hosting::LARGE_ANSWERS;
use agtp_model::{AgentId, Digest, Failure, Schema, SideEffects, json};
use agtp_recipes::{
    Call,
    run::{Attempt, Port, Progress, Settled, Slot, StepRequest},
};
use agtp_storage::Batch;
use agtp_wire::signed::StepNote;
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::targets::{Target, kind_now};
use crate::{
    error::internal,
    escalations,
    governance::Inherited,
    host::Host,
    pipeline::{self, Called, Charge, Hosted, StepOf},
    rows::{self, Key, RunRow, Verdict},
    set_aside::{GIVEN_UP, UnderWay},
};

pub(super) struct RunPort {
    pub(super) host: Arc<Host>,
    pub(super) run: Arc<RunRow>,
    pub(super) inherited: Inherited,
    /// `None` if it is being taken up again, so that any of its calls may have been made before.
    pub(super) fresh: Option<Fresh>,
    /// The slots that have a row.
    pub(super) committed: RefCell<Vec<Slot>>,
    pub(super) under_way: Arc<UnderWay>,
    /// Whether the operator has said that it is to make no more steps, and be undone.
    pub(super) is_given_up: bool,
    outputs: RefCell<Outputs>,
}

/// The memory that a run's outputs take until it halts.
#[derive(Default)]
struct Outputs {
    weight: usize,
    charge: Charge,
    /// Why there was no room for one. The run then fails at its next step.
    refusal: Option<Failure>,
}

/// What holds only while the request that began a run is still waiting for it.
pub(super) struct Fresh {
    pub(super) output_schema: Schema,
    pub(super) waiting: Vec<AgentId>,
    pub(super) deadline: Option<Instant>,
    pub(super) session: Option<Digest>,
    /// For each step, whether it changes anything. Only such calls use their keys.
    pub(super) acts: Vec<bool>,
}

impl RunPort {
    /// A port for a run that is being taken up again.
    pub(super) fn new(
        host: &Arc<Host>,
        run: Arc<RunRow>,
        under_way: &Arc<UnderWay>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            host: Arc::clone(host),
            inherited: Inherited::from_row(host, &run.inherited)?,
            run,
            fresh: None,
            committed: RefCell::default(),
            under_way: Arc::clone(under_way),
            is_given_up: false,
            outputs: RefCell::default(),
        })
    }

    /// A port for the same run, for an actor that replaces this one's.
    pub(super) fn anew(&self) -> Result<Self, Failure> {
        let port = Self::new(&self.host, Arc::clone(&self.run), &self.under_way)?;
        Ok(Self { is_given_up: self.is_given_up, ..port })
    }

    /// What the operator is told of a run that is set aside.
    pub(super) fn details(&self) -> Value {
        json!({"recipe": self.run.recipe.name, "caller": self.run.owner.agent})
    }

    /// The calls that have ended so far.
    pub(super) fn read_progress(&self) -> Result<Progress, Failure> {
        let mut progress = Progress::default();
        let stored =
            self.fresh.is_none().then(|| self.host.store.scan(&rows::progress(&self.run.id), None));
        for row in stored.into_iter().flatten() {
            let (slot, settled): (Slot, Settled) =
                row.and_then(|(_, value)| rows::decode(&value)).map_err(internal)?;
            // They were let in before, so they stay, and count against what comes next.
            let _ = settled.outcome.as_ref().map(|output| self.charge_for(output));
            self.committed.borrow_mut().push(slot);
            progress.0.insert(slot, settled);
        }
        Ok(progress)
    }

    /// Twice its weight, since the run's result or a later step's input is a copy.
    fn charge_for(&self, output: &Value) -> Result<(), Failure> {
        let Outputs { weight, charge, .. } = &mut *self.outputs.borrow_mut();
        *weight += 2 * json::weight(output);
        self.host.budget.pool(self.run.owner.is_proven).grow(charge, *weight)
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
        match self.charge_for(&output) {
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
    async fn clear_to_go_on(&self) -> Result<(), Failure> {
        if self.is_given_up {
            return Err(Failure::new(500, GIVEN_UP, "the host's operator has given this run up"));
        }
        self.outputs.borrow().refusal.clone().map_or(Ok(()), Err)?;
        self.under_way.note().await
    }

    /// Every key that its calls may have used. They last until the run has ended.
    pub(super) fn keys(&self) -> Vec<Key> {
        let steps = self.run.recipe.steps.iter().enumerate();
        let acting =
            steps.filter(|(place, _)| self.fresh.as_ref().is_none_or(|fresh| fresh.acts[*place]));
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

    fn key(&self, slot: Slot, attempt: u32) -> Key {
        Key::lasting(Digest::of_parts(&[
            b"step",
            self.run.id.as_bytes(),
            &rows::slot_bytes(slot),
            &attempt.to_be_bytes(),
        ]))
    }

    /// Whatever has become of the caller or the target since, a call that took effect is found.
    async fn recall(&self, request: &StepRequest, retries: u32) -> Option<Called> {
        for later in request.attempt + 1..=retries {
            if let Some(called) = pipeline::recall(&self.host, self.key(request.slot, later))
                .await
                .filter(|called| called.outcome.is_ok())
            {
                return Some(called);
            }
        }
        pipeline::recall(&self.host, self.key(request.slot, request.attempt)).await
    }

    async fn send(&self, mut request: StepRequest, (place, call): (usize, &Call)) -> Called {
        let (host, run) = (&self.host, &self.run);
        if let Err(failure) = self.check_route(call, &request) {
            return Called::unrecorded(failure);
        }
        if let Some(fields) = request.input.as_object_mut().filter(|_| call.is_approval()) {
            // Its own task, so that no other escalation can pass for this one.
            fields.insert("task_id".to_owned(), format!("{}/{}", run.id, place + 1).into());
        }
        let is_undo = request.slot == Slot::Undo(place)
            || run.record.step.as_ref().is_some_and(|outer| outer.undo);
        let cleared = match request.slot {
            Slot::Undo(_) => self.under_way.note().await,
            _ => self.clear_to_go_on().await,
        };
        if let Err(failure) = cleared {
            return Called::unrecorded(failure);
        }
        if let Some(session) = self.fresh.as_ref().and_then(|fresh| fresh.session)
            && !is_undo
            && let Err(ended) = crate::sessions::check_not_ended(host, session)
        {
            return Called::unrecorded(ended);
        }
        let outer = self.fresh.as_ref().and_then(|fresh| fresh.deadline).filter(|_| !is_undo);
        let own = request.timeout.map(|timeout| host.clock.instant() + timeout);
        let record = &run.record;
        let hosted = Hosted {
            proof: run.proof,
            ceiling: Some(run.scope.clone()),
            via: run.owner.via.clone(),
            waiting: self.fresh.as_ref().map(|fresh| fresh.waiting.clone()).unwrap_or_default(),
            parent_response_id: Some(record.response_id.clone()),
            deadline: outer.into_iter().chain(own).min(),
            chain: run.chain.clone().filter(|_| !is_undo),
            task_id: record.task_id.clone(),
            inherited: if is_undo { self.inherited.for_an_undo() } else { self.inherited.clone() },
            key: Some(self.key(request.slot, request.attempt)),
            step: Some(StepOf {
                note: StepNote::new(run.id.clone(), place + 1, is_undo),
                run: Arc::clone(run),
            }),
            ..Hosted::itself(run.owner.agent)
        };
        let called = hosted.call(host, (&request.method, &request.path), &request.input, None);
        drop(request);
        called.await
    }

    /// A value that spells a neighbouring route must not take the step there.
    fn check_route(&self, call: &Call, request: &StepRequest) -> Result<(), Failure> {
        if call.path == request.path {
            return Ok(());
        }
        let setup = self.host.setup();
        let find = |path| {
            Target::find(&setup, (&call.method, path), &|name| kind_now(&self.host, name)).ok()
        };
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

    /// `None` while nobody has decided.
    fn decision(&self, receipt: &Value) -> Option<Result<Value, Failure>> {
        let row = match self.host.change(|change| {
            escalations::find(change, receipt["escalation_id"].as_str().unwrap_or_default())
        }) {
            Ok(row) => row,
            Err(failure) => return Some(Err(failure)),
        };
        Some(
            match (
                row.as_ref().map_or(Some(Verdict::Expired), |row| row.verdict())?,
                row.map(|row| row.to_json()),
            ) {
                (Verdict::Accepted, Some(decision)) => Ok(decision),
                (Verdict::Rejected, decision) => Err(Failure::new(
                    403,
                    "approval-rejected",
                    "its recipient rejected the escalation",
                )
                .with("escalation", decision)),
                _ => Err(Failure::new(
                    408,
                    "approval-expired",
                    "nobody decided the escalation in time",
                )),
            },
        )
    }
}

impl Port for RunPort {
    fn call(self: Rc<Self>, request: StepRequest) -> LocalBoxFuture<'static, Attempt> {
        Box::pin(async move {
            let (place, call, retries) = match (request.slot, &self.run.recipe.steps) {
                (Slot::Step(place), steps) => {
                    (place, Some(&steps[place].call), steps[place].retries.unwrap_or(0))
                }
                (Slot::Undo(place), steps) => (place, steps[place].undo.as_ref(), 0),
                (Slot::Result, _) => (0, None, 0),
            };
            let slot = request.slot;
            let recalled =
                if self.fresh.is_none() { self.recall(&request, retries).await } else { None };
            let Called { outcome, status, record, side_effects } = match (recalled, call) {
                (Some(called), _) => called,
                (None, Some(call)) => self.send(request, (place, call)).await,
                (None, None) => {
                    Called::unrecorded(internal("a run made a call that its recipe lacks"))
                }
            };
            let record = record.map(|record| (record.agent_id, record.audit_id));
            let (outcome, side_effects) = match outcome {
                Ok(receipt) if call.is_some_and(Call::is_approval) => {
                    (self.decision(&receipt), SideEffects::None)
                }
                // Another composition, which is itself waiting.
                Ok(_) if status == 202 => (None, side_effects),
                Ok(output) => (Some(self.admit(slot, output, side_effects)), side_effects),
                Err(failure) => (Some(Err(failure)), side_effects),
            };
            outcome.map_or(Attempt::Waiting(record), |outcome| {
                Attempt::Settled(Settled { outcome, records: Vec::from_iter(record), side_effects })
            })
        })
    }

    fn has_time_left(&self) -> bool {
        self.fresh
            .as_ref()
            .and_then(|fresh| fresh.deadline)
            .is_none_or(|deadline| self.host.clock.instant() < deadline)
    }

    fn is_idempotent(&self, step: usize) -> bool {
        let step = &self.run.recipe.steps[step];
        let find = || {
            Target::find(&self.host.setup(), (&step.call.method, &step.call.path), &|name| {
                kind_now(&self.host, name)
            })
        };
        step.retries.is_some()
            && find().is_ok_and(|target| target.contract().semantic.is_idempotent)
    }

    /// A store that refuses this refuses all that follows, and the next start goes on from here.
    fn commit(&self, slot: Slot, settled: &Settled) {
        let mut batch = Batch::default();
        rows::put(&mut batch, &rows::progress_slot(&self.run.id, slot), &(slot, settled));
        if self.fresh.is_none() {
            self.under_way.forgive_in(&mut batch);
        }
        let _ = self.host.store.commit(batch);
        self.committed.borrow_mut().push(slot);
    }

    fn accept(self: Rc<Self>, result: Value) -> LocalBoxFuture<'static, Result<Value, Failure>> {
        Box::pin(async move {
            self.clear_to_go_on().await?;
            let stored = || Schema::new(self.run.output_schema.clone()).map_err(internal);
            let schema =
                self.fresh.as_ref().map_or_else(stored, |fresh| Ok(fresh.output_schema.clone()))?;
            LARGE_ANSWERS.run_if(schema.is_slow_for(&result), move || fit(result, &schema)).await
        })
    }

    fn spawn(&self, actor: LocalBoxFuture<'static, ()>) {
        actix_rt::spawn(actor);
    }

    fn sleep(&self, time: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.host.clock.sleep_until(self.host.clock.instant() + time))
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
