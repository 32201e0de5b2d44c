//! A run's way into the pipeline. Every step is the original caller's request, with its scope.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_model::{AgentId, Digest, Failure, Schema, SideEffects};
use agtp_recipes::{
    Call,
    run::{Attempt, Port, Settled, Slot, StepRequest},
};
use agtp_storage::Batch;
use agtp_wire::signed::StepNote;
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::targets::{Target, kind_now};
use crate::{
    error::internal,
    escalations,
    host::Host,
    pipeline::{self, Called, Hosted, StepOf},
    rows::{self, Key, RunRow, Verdict},
};

pub(super) struct RunPort {
    pub(super) host: Arc<Host>,
    pub(super) run: Arc<RunRow>,
    pub(super) inherited: crate::governance::Inherited,
    /// `None` if it is being taken up again, so that any of its calls may have been made before.
    pub(super) fresh: Option<Fresh>,
    /// The slots that have a row.
    pub(super) committed: RefCell<Vec<Slot>>,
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
        hosted.call(host, (&request.method, &request.path), &request.input, None).await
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
                outcome => (Some(outcome), side_effects),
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
        let _ = self.host.store.commit(batch);
        self.committed.borrow_mut().push(slot);
    }

    /// What is not an object is wrapped if one is wanted, and a closed schema drops other fields.
    fn accept(&self, mut result: Value) -> Result<Value, Failure> {
        let stored = || Schema::new(self.run.output_schema.clone()).map_err(internal);
        let schema =
            self.fresh.as_ref().map_or_else(stored, |fresh| Ok(fresh.output_schema.clone()))?;
        if !result.is_object() && schema.document()["type"] == "object" {
            result = json!({"result": result});
        }
        if let Some(fields) =
            result.as_object_mut().filter(|_| schema.document()["additionalProperties"] == false)
        {
            fields.retain(|name, _| schema.declares(name));
        }
        schema.validate(&result).map_err(|fault| {
            Failure::new(
                500,
                "invalid-output",
                format!("the result breaks the output schema: {}", fault.explanation),
            )
        })?;
        Ok(result)
    }

    fn sleep(&self, time: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.host.clock.sleep_until(self.host.clock.instant() + time))
    }
}
