//! Searches endpoints for a chain whose schemas lead from an input to an output.
//!
//! Fields are joined by name and type. The search goes by length, so the first plans that it meets
//! are the shortest, and it never guesses: only the last step may act, and only with the verb that
//! was asked for.

use std::collections::{BTreeSet, HashSet};

use agtp_model::Contract;
use serde_json::{Map, Value, json};

use crate::{Aggregation, Call, Recipe, Step, shape::Shape};

/// An endpoint that a plan may use.
pub struct Tool<'a> {
    /// Its whole path.
    pub path: String,
    /// What it promises.
    pub contract: &'a Contract,
    /// Of two plans that are otherwise equal, the one with more of this wins.
    pub preference: usize,
}

/// What a plan must do.
pub struct Goal<'a> {
    /// The schema of what there is.
    pub input: &'a Value,
    /// The schema of what is wanted: its required fields, or with none, all of them.
    pub output: &'a Value,
    /// Which tools it may end with. With `None` any that only reads will do.
    pub last: Option<&'a dyn Fn(&Tool<'_>) -> bool>,
    /// The most steps.
    pub steps_max: usize,
    /// How many tools it may try in all.
    pub budget: usize,
}

/// Why there is no plan.
#[derive(Debug, PartialEq, Eq)]
pub enum NoPlan {
    /// No chain leads there.
    Impossible,
    /// The budget ran out first.
    TooHard,
    /// Each of these lists of steps is as good as the other.
    Ambiguous([Vec<String>; 2]),
}

struct Search<'s, 'a> {
    tools: &'s [Tool<'a>],
    input: Shape<'s>,
    wanted: Vec<(&'s str, Shape<'s>)>,
}

/// The shortest plan, as the places of its tools and as a recipe.
pub fn find(tools: &[Tool<'_>], goal: &Goal<'_>) -> Result<(Vec<usize>, Recipe), NoPlan> {
    let output = Shape::of(goal.output);
    let is_wanted = |name: &str| {
        output.required().next().is_none() || output.required().any(|needed| needed == name)
    };
    let listed = output
        .fields()
        .map(|(name, _)| name)
        .chain(output.required())
        .filter(|name| is_wanted(name))
        .collect::<BTreeSet<_>>();
    let wanted = listed
        .into_iter()
        .map(|name| (name, output.field(name).unwrap_or(Shape::of(&Value::Bool(true)))))
        .collect();
    let search = Search { tools, input: Shape::of(goal.input), wanted };
    let gives_wanted = |tool: &Tool<'_>| {
        !tool.contract.acts()
            && search.wanted.iter().any(|(name, _)| tool.contract.output_schema.declares(name))
    };
    let lasts: Vec<_> = (0..tools.len())
        .filter(|place| {
            goal.last.map_or_else(|| gives_wanted(&tools[*place]), |last| last(&tools[*place]))
        })
        .collect();
    let readers = search.relevant(&lasts);
    let mut budget = goal.budget;
    let mut level = vec![Vec::<usize>::new()];
    for _ in 0..goal.steps_max {
        let mut plans = Vec::new();
        let mut longer = Vec::new();
        let mut seen = HashSet::new();
        let mut is_new = |steps: &[usize], is_whole| {
            seen.insert((steps.iter().copied().collect::<BTreeSet<_>>(), is_whole))
        };
        for earlier in &level {
            budget = budget.checked_sub(lasts.len() + readers.len()).ok_or(NoPlan::TooHard)?;
            let can_follow =
                |place: &&usize| !earlier.contains(place) && search.can_run(earlier, **place);
            let with = |place: &usize| [&earlier[..], &[*place]].concat();
            plans.extend(
                lasts
                    .iter()
                    .filter(can_follow)
                    .map(with)
                    .filter(|plan| search.is_whole(plan) && is_new(plan, true)),
            );
            longer.extend(
                readers
                    .iter()
                    .filter(can_follow)
                    .filter(|place| search.adds_to(earlier, **place))
                    .map(with)
                    .filter(|steps| is_new(steps, false)),
            );
        }
        plans.sort_by_key(|plan| std::cmp::Reverse(search.merit(plan)));
        match &plans[..] {
            [] => level = longer,
            [best, rival, ..] if search.merit(best) == search.merit(rival) => {
                let lines = |plan: &Vec<usize>| {
                    plan.iter()
                        .map(|place| {
                            format!("{} {}", tools[*place].contract.method, tools[*place].path)
                        })
                        .collect()
                };
                return Err(NoPlan::Ambiguous([lines(best), lines(rival)]));
            }
            [best, ..] => return Ok((best.clone(), search.recipe(best))),
        }
    }
    Err(NoPlan::Impossible)
}

impl<'s> Search<'s, '_> {
    fn input_of(&self, tool: usize) -> Shape<'s> {
        Shape::of(self.tools[tool].contract.input_schema.document())
    }

    fn output_of(&self, tool: usize) -> Shape<'s> {
        Shape::of(self.tools[tool].contract.output_schema.document())
    }

    /// The reading tools that give something which the goal or another such tool may need.
    fn relevant(&self, lasts: &[usize]) -> Vec<usize> {
        let mut needed: HashSet<_> = self
            .wanted
            .iter()
            .map(|(name, _)| *name)
            .chain(lasts.iter().flat_map(|last| self.input_of(*last).required()))
            .collect();
        let mut others =
            Vec::from_iter((0..self.tools.len()).filter(|tool| !self.tools[*tool].contract.acts()));
        let mut readers = Vec::new();
        loop {
            let found: Vec<_> = others
                .extract_if(.., |tool| {
                    self.output_of(*tool).fields().any(|(name, _)| needed.contains(name))
                })
                .collect();
            if found.is_empty() {
                return readers;
            }
            needed.extend(found.iter().flat_map(|tool| self.input_of(*tool).required()));
            readers.extend(found);
        }
    }

    /// Where a field would come from: the caller's input, or else the last step that gives it.
    fn source(&self, earlier: &[usize], name: &str, wanted: Shape<'_>) -> Option<String> {
        if let Some(given) = self.input.field(name) {
            return Some(format!("$input.{name}"))
                .filter(|_| given.fits(wanted) && !name.contains('.'));
        }
        Some(format!("$step{}.{name}", self.giver(earlier, name, wanted)? + 1))
            .filter(|_| !name.contains('.'))
    }

    fn giver(&self, steps: &[usize], name: &str, wanted: Shape<'_>) -> Option<usize> {
        let (place, given) = steps
            .iter()
            .enumerate()
            .rev()
            .find_map(|(place, tool)| Some((place, self.output_of(*tool).field(name)?)))?;
        given.fits(wanted).then_some(place)
    }

    fn can_run(&self, earlier: &[usize], tool: usize) -> bool {
        let input = self.input_of(tool);
        input.required().all(|name| {
            input.field(name).is_some_and(|wanted| self.source(earlier, name, wanted).is_some())
        })
    }

    fn adds_to(&self, earlier: &[usize], tool: usize) -> bool {
        self.output_of(tool)
            .fields()
            .any(|(name, shape)| self.giver(earlier, name, shape).is_none())
    }

    /// An action must be given all of the input: a field that it dropped may have been a condition.
    fn is_whole(&self, plan: &[usize]) -> bool {
        let acts = plan.last().is_some_and(|last| self.tools[*last].contract.acts());
        self.wanted.iter().all(|(name, wanted)| self.giver(plan, name, *wanted).is_some())
            && !(acts && self.inputs_used(plan) < self.input.fields().count())
    }

    fn inputs_used(&self, plan: &[usize]) -> usize {
        let is_used = |(name, given): &(&str, Shape<'_>)| {
            plan.iter().any(|tool| {
                self.input_of(*tool).field(name).is_some_and(|wanted| given.fits(wanted))
            })
        };
        self.input.fields().filter(is_used).count()
    }

    fn merit(&self, plan: &[usize]) -> (usize, usize) {
        (self.inputs_used(plan), plan.iter().map(|tool| self.tools[*tool].preference).sum())
    }

    /// An optional field is filled only by the caller, and never by a step.
    fn recipe(&self, plan: &[usize]) -> Recipe {
        let step = |(place, tool): (usize, &usize)| {
            let wanted = self.input_of(*tool);
            let is_filled = |name: &str| {
                self.input.field(name).is_some() || wanted.required().any(|needed| needed == name)
            };
            let wire = |(name, field)| {
                Some((String::from(name), json!(self.source(&plan[..place], name, field)?)))
            };
            let input: Map<_, _> =
                wanted.fields().filter(|(name, _)| is_filled(name)).filter_map(wire).collect();
            let Tool { path, contract, .. } = &self.tools[*tool];
            Step {
                capture_as: Some(format!("step{}", place + 1)),
                ..Step::of(Call {
                    method: contract.method.clone(),
                    path: path.clone(),
                    input: input.into(),
                })
            }
        };
        let is_last_enough = self
            .wanted
            .iter()
            .all(|(name, wanted)| self.giver(plan, name, *wanted) == Some(plan.len() - 1));
        Recipe {
            name: "synthesized".to_owned(),
            version: "1".to_owned(),
            description: None,
            aggregation: if is_last_enough { Aggregation::Last } else { Aggregation::Merge },
            steps: plan.iter().enumerate().map(step).collect(),
        }
    }
}
