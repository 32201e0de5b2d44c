//! A recipe, as a file gives it and as a run keeps it.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use agtp_model::{Invalid, Lineage, quote};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Pattern, wiring};

const STEPS_MAX: usize = 64;
const RETRIES_MAX: u32 = 10;

/// A fault, with the step that has it, from 0.
type Fault = (Option<usize>, Invalid);

/// Steps whose references all lead to the input or to earlier steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// What endpoints call it.
    pub name: String,
    /// Opaque text that its author changes with it.
    pub version: String,
    /// What it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// How the steps' outputs make its result.
    #[serde(default)]
    pub aggregation: Aggregation,
    /// At least one.
    pub steps: Vec<Step>,
}

/// How outputs make a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "lowercase", deny_unknown_fields)]
pub enum Aggregation {
    /// The last step's.
    #[default]
    Last,
    /// The fields of all, of which the later win.
    Merge,
    /// All, in order.
    List,
}

/// One call, and what goes with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// What it calls.
    #[serde(flatten)]
    pub call: Call,
    /// The name by which later references reach its output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capture_as: Option<String>,
    /// Neighbours with the same group run together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Its deadline, if less than its endpoint's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
    /// How often it is tried again, if its endpoint is idempotent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// What takes it back when a later step fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Call>,
}

/// A request whose input may hold references.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Its verb.
    pub method: String,
    /// Its whole path. A `{name}` segment is filled from the input.
    pub path: String,
    /// An object, or one reference to an object.
    pub input: Value,
}

/// A `[[recipe]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    name: String,
    version: Option<Value>,
    description: Option<String>,
    pattern: Option<Pattern>,
    #[serde(default)]
    aggregation: Aggregation,
    steps: Vec<DeclaredStep>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeclaredStep {
    method: String,
    path: Option<String>,
    input: Option<Value>,
    #[serde(default)]
    parameters: BTreeMap<String, Parameter>,
    capture_as: Option<String>,
    group: Option<Value>,
    timeout_seconds: Option<f64>,
    retries: Option<u32>,
    undo: Option<DeclaredUndo>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeclaredUndo {
    method: String,
    path: Option<String>,
    input: Option<Value>,
}

/// The reference implementation's way to give one field.
#[derive(Deserialize)]
#[serde(tag = "kind", content = "value", rename_all = "snake_case", deny_unknown_fields)]
enum Parameter {
    Proposal(String),
    Constant(Value),
    PreviousStep(String),
}

impl Declared {
    /// The recipe and its pattern, or all of its faults.
    pub fn read(self) -> Result<(Recipe, Option<Pattern>), Vec<Fault>> {
        let Self { name, version, description, pattern, aggregation, steps } = self;
        let mut faults = Vec::new();
        let is_a_label = |text: &str| (1..=128).contains(&text.len());
        let version = version.map_or("1".to_owned(), text_of);
        if !is_a_label(&name) || !is_a_label(&version) || !(1..=STEPS_MAX).contains(&steps.len()) {
            faults.push((
                None,
                Invalid::new(format!(
                    "give it a name and a version of 1 to 128 bytes, and 1 to {STEPS_MAX} steps"
                )),
            ));
        }
        let read = |(place, step): (usize, DeclaredStep)| {
            if step.input.is_some() && !step.parameters.is_empty() {
                faults.push((
                    Some(place),
                    Invalid::new("it has both input and parameters; keep one"),
                ));
            }
            step.read()
        };
        let recipe = Recipe {
            name,
            version,
            description,
            aggregation,
            steps: steps.into_iter().enumerate().map(read).collect(),
        };
        for stage in recipe.stages() {
            faults.extend(stage.clone().filter_map(|place| {
                Some((Some(place), recipe.check_step(place, stage.start).err()?))
            }));
        }
        if faults.is_empty() { Ok((recipe, pattern)) } else { Err(faults) }
    }
}

impl DeclaredStep {
    fn read(self) -> Step {
        let field = |(name, parameter)| match parameter {
            Parameter::Proposal(field) => (name, json!(format!("$input.{field}"))),
            Parameter::PreviousStep(capture) => (name, json!(format!("${capture}"))),
            Parameter::Constant(value) => (name, wiring::escape(value)),
        };
        let input = self
            .input
            .or_else(|| Some(Value::Object(self.parameters.into_iter().map(field).collect())));
        Step {
            call: Call::read(&self.method, self.path, input),
            capture_as: self.capture_as,
            group: self.group.map(text_of),
            timeout_seconds: self.timeout_seconds,
            retries: self.retries,
            undo: self.undo.map(|undo| Call::read(&undo.method, undo.path, undo.input)),
        }
    }
}

impl Call {
    fn read(method: &str, path: Option<String>, input: Option<Value>) -> Self {
        Self {
            method: method.trim().to_ascii_uppercase(),
            path: path.as_deref().unwrap_or("/").trim().to_owned(),
            input: input.unwrap_or(json!({})),
        }
    }

    /// Whether it asks for a decision, for which the run then waits.
    pub fn is_approval(&self) -> bool {
        self.method == "ESCALATE" && self.path == "/"
    }
}

impl Step {
    /// A step that only calls.
    pub fn of(call: Call) -> Self {
        Self {
            call,
            capture_as: None,
            group: None,
            timeout_seconds: None,
            retries: None,
            undo: None,
        }
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.timeout_seconds?).ok()
    }
}

impl Recipe {
    /// Its name and version.
    pub fn lineage(&self) -> Lineage {
        Lineage::new(self.name.clone(), self.version.clone())
    }

    /// Every call that it may make, undos included, each with its step.
    pub fn calls(&self) -> impl Iterator<Item = (usize, &Call)> {
        self.steps.iter().enumerate().flat_map(|(place, step)| {
            [&step.call].into_iter().chain(&step.undo).map(move |call| (place, call))
        })
    }

    /// The runs of steps that go together.
    pub(crate) fn stages(&self) -> impl Iterator<Item = Range<usize>> {
        let together = self.steps.chunk_by(|a, b| a.group.is_some() && a.group == b.group);
        together
            .scan(0, |start, stage| Some(std::mem::replace(start, *start + stage.len())..*start))
    }

    /// The step whose output has this name.
    pub(crate) fn captured_by(&self, name: &str) -> Option<usize> {
        self.steps.iter().position(|step| step.capture_as.as_deref() == Some(name))
    }

    fn check_step(&self, place: usize, stage_start: usize) -> Result<(), Invalid> {
        let step = &self.steps[place];
        if step.capture_as.as_deref().is_some_and(|name| {
            !wiring::is_a_name(name) || name == "input" || self.captured_by(name) != Some(place)
        }) {
            return Err(Invalid::new(
                "capture_as is taken or is not a name; use letters, digits, - and _, and not input",
            ));
        } else if step.timeout_seconds.is_some_and(|seconds| !(0.001..=86_400.0).contains(&seconds))
        {
            return Err(Invalid::new(
                "timeout_seconds is out of range; give more than 0, and a day at most",
            ));
        } else if step.retries > Some(RETRIES_MAX) {
            return Err(Invalid::new(format!("retries is too high; give {RETRIES_MAX} or less")));
        } else if step.undo.as_ref().is_some_and(Call::is_approval) {
            return Err(Invalid::new(
                "an undo cannot wait for approval; let it fail, and the operator is told",
            ));
        }
        for (call, is_undo) in
            [(&step.call, false)].into_iter().chain(step.undo.iter().map(|undo| (undo, true)))
        {
            if !call.input.is_object() && wiring::Reference::in_value(&call.input).is_none() {
                return Err(Invalid::new(
                    "input is neither a table nor a reference; write it like { id = \"$room.id\" }",
                ));
            }
            let is_known = |root: &str| {
                root == "input"
                    || self
                        .captured_by(root)
                        .is_some_and(|giver| giver < stage_start || (is_undo && giver == place))
            };
            if let Some(stray) = wiring::references(&call.input)
                .into_iter()
                .find(|reference| !is_known(reference.root))
            {
                return Err(Invalid::new(format!(
                    "{} is neither $input nor the capture_as of a step that has ended by then; correct it, or write $$ for a dollar sign",
                    quote(stray.text)
                )));
            }
        }
        Ok(())
    }
}

fn text_of(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
