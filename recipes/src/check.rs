//! Holds a recipe against the schemas of the endpoints that it calls.

use agtp_model::{Contract, Invalid, quote};
use serde_json::{Map, Value, json};

use crate::{
    Aggregation, Call, Recipe,
    shape::{Shape, type_of},
    wiring::{self, Reference},
};

/// A recipe with the endpoint of each step, and of its undo.
pub struct Bound<'a> {
    /// The recipe.
    pub recipe: &'a Recipe,
    /// One pair per step.
    pub endpoints: Vec<(&'a Contract, Option<&'a Contract>)>,
}

impl Bound<'_> {
    /// Whether a run may change anything.
    pub fn acts(&self) -> bool {
        self.endpoints.iter().any(|(endpoint, _)| endpoint.acts())
    }

    /// Each fault with its step, from 0. Without an input schema, any `$input` passes.
    pub fn faults(&self, input_schema: Option<&Value>) -> Vec<(usize, Invalid)> {
        let input = Shape::of(input_schema.unwrap_or(&Value::Bool(true)));
        let mut faults = Vec::new();
        for (place, (step, (endpoint, undo))) in
            self.recipe.steps.iter().zip(&self.endpoints).enumerate()
        {
            let mut found = self.check_call(&step.call, endpoint, input);
            if let Some((call, endpoint)) = step.undo.as_ref().zip(*undo) {
                found.extend(
                    self.check_call(call, endpoint, input)
                        .into_iter()
                        .map(|fault| format!("its undo: {fault}")),
                );
            }
            if step.call.is_approval()
                && takes_recipient_from(&step.call.input, input_schema.map(Shape::of))
            {
                found.push("it takes recipient from the input, so callers would choose their own approver; name the agent here".to_owned());
            }
            if step.retries > Some(0) && !endpoint.semantic.is_idempotent {
                found.push(
                    "its endpoint is not idempotent, so it cannot be retried; remove retries"
                        .to_owned(),
                );
            }
            faults.extend(found.into_iter().map(|fault| (place, Invalid::new(fault))));
        }
        faults
    }

    /// Refuses an output schema that the result cannot meet.
    pub fn check_output(&self, output_schema: &Value) -> Result<(), Invalid> {
        let wanted = Shape::of(output_schema);
        let made = self.output_schema();
        let made = Shape::of(&made);
        let is_wrapped = !made.allows("object") && wanted.types() == Some(vec!["object"]);
        let given =
            |name| if is_wrapped { (name == "result").then_some(made) } else { made.part(name) };
        let unmet = wanted.required().find(|name| {
            given(name)
                .is_none_or(|given| wanted.field(name).is_some_and(|field| !given.fits(field)))
        });
        match unmet {
            Some(name) => Err(Invalid::new(format!(
                "its result has no field {} of the type that output_schema requires; change one",
                quote(name)
            ))),
            None if !is_wrapped && !made.fits(wanted) => Err(Invalid::new(
                "its result is not of the type that output_schema requires; change one",
            )),
            None => Ok(()),
        }
    }

    /// The input that its references ask for.
    pub fn input_schema(&self) -> Value {
        let mut properties = Map::new();
        let mut required = Vec::new();
        let undos = self
            .recipe
            .steps
            .iter()
            .zip(&self.endpoints)
            .filter_map(|(step, (_, undo))| step.undo.as_ref().zip(*undo));
        for (call, endpoint) in self
            .recipe
            .steps
            .iter()
            .zip(&self.endpoints)
            .map(|(step, (endpoint, _))| (&step.call, *endpoint))
            .chain(undos)
        {
            let wanted = Shape::of(endpoint.input_schema.document());
            let is_whole = call.input == "$input";
            for (name, field) in wanted.fields() {
                let own = Reference::in_value(&call.input[name])
                    .filter(|reference| reference.root == "input" && reference.below.len() == 1);
                if let Some(own) =
                    own.map(|reference| reference.below[0]).or(is_whole.then_some(name))
                {
                    properties.entry(own).or_insert_with(|| field.outline());
                    required.extend(wanted.required().any(|needed| needed == name).then_some(own));
                }
            }
        }
        for reference in self
            .recipe
            .calls()
            .flat_map(|(_, call)| wiring::references(&call.input))
            .filter(|reference| reference.root == "input")
        {
            reference.below.first().map(|name| properties.entry(*name).or_insert(json!({})));
        }
        required.sort_unstable();
        required.dedup();
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    }

    /// What its result will be, in outline.
    pub fn output_schema(&self) -> Value {
        let outputs: Vec<_> =
            (0..self.endpoints.len()).map(|place| self.output_of(place)).collect();
        let last = outputs.len().saturating_sub(1);
        let parts = match self.recipe.aggregation {
            Aggregation::List => return json!({"type": "array"}),
            Aggregation::Last if outputs[last].fields().next().is_none() => {
                return outputs[last].outline();
            }
            Aggregation::Last => last..=last,
            Aggregation::Merge => 0..=last,
        };
        let mut schema = json!({"type": "object", "properties": {}});
        for (step, output) in self.recipe.steps[parts.clone()].iter().zip(&outputs[parts]) {
            output.fields().for_each(|(name, field)| schema["properties"][name] = field.outline());
            if !output.allows("object") {
                schema["properties"][step.capture_as.as_deref().unwrap_or("result")] =
                    output.outline();
            } else if output.fields().next().is_none() {
                schema["additionalProperties"] = json!({});
            }
        }
        schema
    }

    fn output_of(&self, place: usize) -> Shape<'_> {
        Shape::of(self.endpoints[place].0.output_schema.document())
    }

    fn shape_of<'s>(&'s self, reference: &Reference<'_>, input: Shape<'s>) -> Option<Shape<'s>> {
        let root =
            self.recipe.captured_by(reference.root).map_or(input, |place| self.output_of(place));
        reference.below.iter().try_fold(root, |shape, part| shape.part(part))
    }

    fn check_call(&self, call: &Call, endpoint: &Contract, input: Shape<'_>) -> Vec<String> {
        let unprovided = wiring::references(&call.input)
            .into_iter()
            .filter(|reference| self.shape_of(reference, input).is_none());
        let mut faults = Vec::from_iter(unprovided.map(|reference| {
            format!("{} is a field that no schema provides; correct it", quote(reference.text))
        }));
        let wanted = Shape::of(endpoint.input_schema.document());
        let whole =
            Reference::in_value(&call.input).and_then(|reference| self.shape_of(&reference, input));
        // The step's path may call a parameter by another name than its endpoint's does.
        let in_path: Vec<_> = endpoint
            .path
            .captures(below_agent(&call.path))
            .map(|(name, segment)| (name, parameter(segment)))
            .collect();
        let Some(given) = call.input.as_object() else {
            let lacking = wanted
                .required()
                .filter(|name| !in_path.contains(&(*name, None)))
                .filter(|name| whole.is_some_and(|whole| whole.part(name).is_none()));
            faults.extend(lacking.map(|name| {
                format!(
                    "its endpoint needs {}, which the input lacks; give each field",
                    quote(name)
                )
            }));
            return faults;
        };
        for name in
            call.path.split('/').filter_map(parameter).filter(|name| !given.contains_key(*name))
        {
            faults.push(format!("its path needs {{{name}}}; add that to input"));
        }
        for (name, value) in given {
            let theirs = in_path
                .iter()
                .find(|(_, ours)| *ours == Some(name))
                .map_or(name.as_str(), |(theirs, _)| theirs);
            let is_in_path = in_path.iter().any(|(_, ours)| *ours == Some(name));
            match wanted.part(theirs) {
                None if name == "context" && agtp_model::Floor::named(&call.method).is_some() => {}
                None => {
                    faults.push(format!("its endpoint has no input {}; remove it", quote(name)))
                }
                Some(field) if is_in_path && field.allows("string") => {}
                Some(field) => faults.extend(self.mismatch(value, field, input).map(|found| {
                    format!(
                        "{} takes {}, but is given {found}; make the types agree",
                        quote(name),
                        field.types().unwrap_or_default().join(" or ")
                    )
                })),
            }
        }
        let is_given = |name: &&str| {
            given.contains_key(*name)
                || in_path.iter().any(|(theirs, _)| theirs == name)
                || (call.is_approval() && *name == "task_id")
        };
        faults.extend(
            wanted
                .required()
                .filter(|name| !is_given(name))
                .map(|name| format!("its endpoint needs {}; add that to input", quote(name))),
        );
        faults
    }

    /// The type that a template gives, where that cannot be what is wanted.
    fn mismatch(&self, template: &Value, wanted: Shape<'_>, input: Shape<'_>) -> Option<String> {
        if let Some(reference) = Reference::in_value(template) {
            let given = self.shape_of(&reference, input).filter(|given| !given.fits(wanted))?;
            return Some(format!("{} by {}", given.types()?.join(" or "), quote(reference.text)));
        }
        let inner = |(name, value): (&String, &Value)| {
            Some(format!(
                "{} in {}",
                self.mismatch(value, wanted.field(name)?, input)?,
                quote(name)
            ))
        };
        match wanted.allows(type_of(template)) {
            true => template.as_object()?.iter().find_map(inner),
            false => Some(type_of(template).to_owned()),
        }
    }
}

/// An input that is passed on whole can be judged only by its schema.
fn takes_recipient_from(template: &Value, input: Option<Shape<'_>>) -> bool {
    let Some(whole) = Reference::in_value(template) else {
        return Reference::in_value(&template["recipient"]).is_some_and(|own| own.root == "input");
    };
    let mut way = whole.below.iter().copied().chain(["recipient"]);
    whole.root == "input"
        && input.and_then(|input| way.try_fold(input, |shape, part| shape.part(part))).is_some()
}

fn below_agent(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').skip(if path.starts_with("/agents/") { 3 } else { 1 })
}

fn parameter(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}
