//! What a run has done, and from that, what it does next.

use std::collections::BTreeMap;

use agtp_model::{AgentId, AuditId, Failure, SideEffects, fill_path};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Aggregation, Call, Recipe, wiring};

/// One of the things that a run does once. Steps count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Slot {
    /// A step's call.
    Step(usize),
    /// The check of the result. It is kept only if it fails.
    Result,
    /// A step's undo.
    Undo(usize),
}

/// How a call ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settled {
    /// Its output, or its failure.
    pub outcome: Result<Value, Failure>,
    /// The record of each attempt.
    pub records: Vec<(AgentId, AuditId)>,
    /// What it has done.
    pub side_effects: SideEffects,
}

/// The calls that have ended.
#[derive(Default)]
pub struct Progress(pub BTreeMap<Slot, Settled>);

pub(super) enum Next {
    Calls(Vec<Slot>),
    Conclude,
    Report,
}

impl Settled {
    pub(super) fn refused(failure: Failure) -> Self {
        Self { outcome: Err(failure), records: Vec::new(), side_effects: SideEffects::None }
    }
}

impl Progress {
    /// A group settles whole before anything is undone. Undos go one at a time, the last step first.
    pub(super) fn next(&self, recipe: &Recipe) -> Next {
        for stage in recipe.stages() {
            let open: Vec<_> =
                stage.clone().map(Slot::Step).filter(|slot| !self.0.contains_key(slot)).collect();
            if !open.is_empty() {
                return Next::Calls(open);
            } else if stage.into_iter().any(|step| self.output(step).is_none()) {
                break;
            }
        }
        if self.first_failure().is_none() {
            return Next::Conclude;
        }
        let is_owed = |step: &usize| {
            recipe.steps[*step].undo.is_some()
                && self.output(*step).is_some()
                && !self.0.contains_key(&Slot::Undo(*step))
        };
        (0..recipe.steps.len())
            .rev()
            .find(is_owed)
            .map_or(Next::Report, |step| Next::Calls(vec![Slot::Undo(step)]))
    }

    pub(super) fn output(&self, step: usize) -> Option<&Value> {
        self.0.get(&Slot::Step(step))?.outcome.as_ref().ok()
    }

    pub(super) fn first_failure(&self) -> Option<(Slot, &Failure)> {
        self.0.iter().find_map(|(slot, settled)| Some((*slot, settled.outcome.as_ref().err()?)))
    }

    /// Steps in their order, and then undos in theirs.
    pub(super) fn records(&self) -> Vec<(AgentId, AuditId)> {
        let steps = self.0.range(..Slot::Result);
        let undos = self.0.range(Slot::Result..).rev();
        steps.chain(undos).flat_map(|(_, settled)| settled.records.iter().copied()).collect()
    }

    /// A call's path and body.
    pub(super) fn fill(
        &self,
        recipe: &Recipe,
        call: &Call,
        input: &Value,
    ) -> Result<(String, Value), Failure> {
        let root = |name: &str| {
            if name == "input" { Some(input) } else { self.output(recipe.captured_by(name)?) }
        };
        let mut body = wiring::fill(&call.input, &root).unwrap_or_default();
        let path = fill_path(&call.path, &mut body)
            .map_err(|cause| Failure::new(422, "invalid-input", cause))?;
        Ok((path, body))
    }

    pub(super) fn aggregate(&self, recipe: &Recipe) -> Value {
        let mut outputs = recipe
            .steps
            .iter()
            .enumerate()
            .filter_map(|(place, step)| Some((step, self.output(place)?)));
        match recipe.aggregation {
            Aggregation::Last => {
                outputs.next_back().map(|(_, output)| output.clone()).unwrap_or_default()
            }
            Aggregation::List => outputs.map(|(_, output)| output.clone()).collect(),
            Aggregation::Merge => {
                let mut merged = Map::new();
                for (step, output) in outputs {
                    match output {
                        Value::Object(fields) => merged.extend(fields.clone()),
                        other => drop(merged.insert(
                            step.capture_as.as_deref().unwrap_or("result").to_owned(),
                            other.clone(),
                        )),
                    }
                }
                merged.into()
            }
        }
    }
}
