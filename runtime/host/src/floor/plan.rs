//! PLAN, for an agent with no handler of its own: real endpoints that the caller may use, in an
//! order in which each has its inputs. Nothing is run.

use std::sync::Arc;

use agtp_model::{Authority, Contract, Failure, Terms};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    discover::{self, Audience},
    search,
};
use crate::{directory::Agent, error::invalid, host::Host, pipeline::Reply};

const AGENTS_MAX: usize = 200;
const STEPS_MAX: usize = 10;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    /// What should hold afterwards, as text or as a structure.
    #[schemars(extend("type" = ["string", "object", "array"], "maxLength" = 8192))]
    goal: Value,
    /// `max_steps` and `read_only` are applied. The plan names any other as not applied.
    constraints: Option<Value>,
    /// The only verbs to use.
    available_methods: Option<Vec<String>>,
}

struct Candidate<'a> {
    path: String,
    contract: &'a Contract,
    terms: Terms,
}

/// With no agent named, any of the caller's zone may take part.
pub(super) fn reply(
    host: &Host,
    input: &Input,
    (caller, only): (&Authority, Option<Arc<Agent>>),
    viewer: (Audience, &str),
) -> Result<Reply, Failure> {
    let (wanted, setup) = (search::terms_of("goal", &input.goal)?, host.setup());
    let (steps_max, is_read_only, unapplied) = read_constraints(input.constraints.as_ref())?;
    let others = if only.is_none() {
        search::candidates(host, viewer, &wanted, AGENTS_MAX)?.0
    } else {
        Vec::new()
    };
    let first = only.map_or_else(|| host.directory.view().known(host.agent_id), Ok)?;
    let may_use = |contract: &Contract| {
        caller.scope().lacks(&contract.required_scopes).is_none()
            && !(is_read_only && contract.acts())
            && input.available_methods.as_ref().is_none_or(|verbs| {
                verbs.iter().any(|verb| verb.eq_ignore_ascii_case(&contract.method))
            })
    };
    let mut candidates = Vec::new();
    for agent in [&*first].into_iter().chain(&others) {
        for (path, contract) in
            discover::endpoints(agent, &setup).filter(|(_, contract)| may_use(contract))
        {
            let terms = contract
                .terms()
                .into_iter()
                .chain(Terms::of(agent.profile.name.as_str()))
                .collect();
            candidates.push(Candidate { path, contract, terms });
        }
    }
    let mut steps: Vec<&Candidate<'_>> = Vec::new();
    for stage in stages(&input.goal) {
        let mut together: Vec<&Candidate<'_>> = Vec::new();
        for best in stage.iter().filter_map(|clause| best_for(clause, &candidates)) {
            if !steps.iter().chain(&together).any(|step| std::ptr::eq(*step, best)) {
                together.push(best);
            }
        }
        together.truncate(steps_max - steps.len());
        steps.extend(in_order(together));
    }
    if steps.is_empty() {
        return Err(Failure::new(
            422,
            "no-plan",
            "no endpoint that the caller may use has any word of the goal; DISCOVER /methods lists them",
        ));
    }

    let confidence = wanted.share_where(|term| steps.iter().any(|step| step.terms.contains(term)));
    let mut assumptions = Vec::from_iter(
        unapplied.iter().map(|name| format!("The constraint {name} was not applied.")),
    );
    let mut listed = Vec::new();
    for (place, Candidate { path, contract, .. }) in steps.iter().enumerate() {
        let giver = |field: &str| {
            steps[..place]
                .iter()
                .rposition(|earlier| earlier.contract.output_schema.declares(field))
        };
        let sources = contract.input_schema.required().map(|field| {
            (field.to_owned(), giver(field).map_or(json!("caller"), |giver| json!(giver + 1)))
        });
        let sources: Map<_, _> = sources.collect();
        let from_caller = sources.iter().filter(|(_, source)| source.is_string());
        assumptions.extend(
            from_caller.map(|(field, _)| format!("The caller has {field} for step {}.", place + 1)),
        );
        listed.push(json!({"step": place + 1, "method": contract.method, "path": path, "description": contract.description,
            "required_scopes": contract.required_scopes, "impact": contract.semantic.impact, "inputs": sources}));
    }
    Ok(Reply::result(
        json!({"ordered_steps": listed, "estimated_cost": {"calls": steps.len()}, "confidence": confidence,
        "assumptions": assumptions, "technique": "term-overlap"}),
    ))
}

fn read_constraints(given: Option<&Value>) -> Result<(usize, bool, Vec<String>), Failure> {
    let mut rest = match given {
        Some(Value::Object(fields)) => fields.clone(),
        other => {
            return Ok((
                STEPS_MAX,
                false,
                Vec::from_iter(other.map(|text| format!("{:.200}", text.to_string()))),
            ));
        }
    };
    let steps = rest
        .remove("max_steps")
        .map_or(Some(STEPS_MAX), |most| usize::deserialize(most).ok().filter(|most| *most > 0));
    let read_only = rest.remove("read_only").map_or(Some(false), |flag| flag.as_bool());
    let applied = steps.zip(read_only).ok_or_else(|| {
        invalid("constraints: max_steps takes a number from 1, and read_only true or false")
    })?;
    Ok((
        applied.0.min(STEPS_MAX),
        applied.1,
        rest.keys().map(|name| agtp_model::quote(name)).collect(),
    ))
}

/// The parts of a goal that may each take a step, grouped by the order that the goal insists on.
fn stages(goal: &Value) -> Vec<Vec<Terms>> {
    match goal {
        Value::String(text) => {
            let parted =
                text.to_lowercase().replace(" then ", ";").replace(". ", ";").replace(" and ", ",");
            parted
                .split([';', '\n'])
                .map(|stage| stage.split(',').map(Terms::of).collect())
                .collect()
        }
        Value::Array(parts) => parts.iter().flat_map(stages).collect(),
        whole => vec![vec![Terms::of_question(whole)]],
    }
}

/// The one with most of the clause's words. Of equals, one whose verb is among them, and then one
/// that changes nothing.
fn best_for<'c, 'a>(clause: &Terms, candidates: &'c [Candidate<'a>]) -> Option<&'c Candidate<'a>> {
    candidates.iter().rev().filter(|candidate| clause.share_in(&candidate.terms) > 0.0).max_by_key(
        |Candidate { contract, terms, .. }| {
            let names_verb = Terms::of(&contract.method).share_in(clause) > 0.0;
            (
                clause.iter().filter(|term| terms.contains(term)).count(),
                names_verb,
                !contract.acts(),
                std::cmp::Reverse(terms.len()),
            )
        },
    )
}

/// The goal's own order, except that a step waits for one that makes a field which it needs.
fn in_order<'c, 'a>(mut waiting: Vec<&'c Candidate<'a>>) -> Vec<&'c Candidate<'a>> {
    let makes = |step: &Candidate<'_>, field: &str| {
        step.contract.output_schema.declares(field) && !step.contract.input_schema.declares(field)
    };
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let is_ready = |step: &&Candidate<'_>| {
            !step
                .contract
                .input_schema
                .required()
                .any(|field| waiting.iter().any(|other| makes(other, field)))
        };
        ordered.push(waiting.remove(waiting.iter().position(is_ready).unwrap_or(0)));
    }
    ordered
}
