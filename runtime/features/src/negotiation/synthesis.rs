//! Finds the recipe for an endpoint: by a pattern of the operator's, or else by the planner.

use std::{cmp::Reverse, sync::Arc};

use agtp_core::{
    directory::{Agent, Directory},
    request::Audience,
    setup::{RecipeTargets, Setup},
};
use agtp_model::{Authority, Failure, Impact, Lineage, Terms};
use agtp_recipes::{
    Call, Proposal, Recipe, Sketch, Step,
    check::Bound,
    planner::{self, Goal, NoPlan, Tool},
};
use serde_json::{Value, json};

use super::{Negotiation, offers::Offers};

const SIMILAR_MAX: usize = 5;

/// Who is asking, and of whom.
pub(crate) struct Synthesizer<'a> {
    directory: &'a Directory,
    planner_tries: usize,
    setup: Arc<Setup>,
    caller: &'a Authority,
    offers: Offers,
    /// The path of the agent that is asked, unless that is the host. The contract's records go on
    /// its chain, so a plan must end there.
    answerer: Option<String>,
}

/// A definition, and the recipe that keeps it.
pub(super) struct Plan {
    pub(crate) endpoint: Value,
    pub(crate) recipe: Recipe,
    pub(crate) lineage: Option<Lineage>,
}

impl<'a> Synthesizer<'a> {
    pub(crate) fn new(
        negotiation: &'a Negotiation,
        caller: &'a Authority,
        target: Arc<Agent>,
    ) -> Result<Self, Failure> {
        let directory = negotiation.shard.directory();
        let own = directory
            .view()
            .caller(caller.id())?
            .ok_or_else(agtp_core::failures::agent_not_found)?;
        let audience = Audience::of_agent(&own, caller);
        let zone = if audience == Audience::Stranger && own.profile.public_key.is_some() {
            directory.view().host_agent()?
        } else {
            own
        };
        Ok(Self {
            directory,
            planner_tries: negotiation.node.limits().planner_tries.get(),
            setup: directory.setup(),
            caller,
            answerer: (target.id() != directory.host_id())
                .then(|| format!("/agents/{}/", target.profile.name)),
            offers: Offers::around(directory, target, audience, zone.zone(), Vec::new())?,
        })
    }

    /// The last three of the seven checks. Scope comes first, wherever a plan shows what is needed.
    pub(crate) fn for_proposal(&self, mut proposal: Proposal) -> Result<Plan, Failure> {
        self.caller.authorize(&proposal.contract.required_scopes, false)?;
        let method = proposal.contract.method.clone();
        let path = proposal.whole_path();
        let (recipe, lineage) = match self
            .by_pattern((&method, &path), &|name| proposal.contract.input_schema.declares(name))?
        {
            Some(recipe) => (Recipe::clone(&recipe), Some(recipe.lineage())),
            None => (
                self.search(&proposal, &path).map_err(|why| {
                    self.no_plan(why, &method, &path, &proposal.contract.description)
                })?,
                None,
            ),
        };
        let targets = self.find_targets(&recipe)?;
        let bound = targets.bound(&recipe);
        let counter = || definition(&method, &path, Some(&proposal.contract.description), &bound);
        if proposal.leaves_input_open && lineage.is_some() {
            return self.finish(
                Sketch::of(&with_schema(proposal.definition(), bound.input_schema()))
                    .check(&self.setup.catalog)?,
                recipe.clone(),
                lineage,
                &targets,
            );
        }
        let unfit = bound
            .faults(Some(proposal.contract.input_schema.document()))
            .into_iter()
            .map(|(step, cause)| format!("step {}: {cause}", step + 1));
        if let Some(cause) = unfit
            .chain(
                bound
                    .check_output(proposal.contract.output_schema.document())
                    .err()
                    .map(|cause| cause.to_string()),
            )
            .next()
        {
            let explanation = format!(
                "the recipe {} answers this pair, but not with these schemas ({cause})",
                recipe.name
            );
            return Err(
                reject("composition-impossible", explanation).with("counter_proposal", counter())
            );
        }
        proposal.contract.semantic.is_idempotent &=
            bound.endpoints.iter().all(|(endpoint, _)| endpoint.semantic.is_idempotent);
        self.finish(proposal, recipe.clone(), lineage, &targets)
    }

    /// For the gate, which knows only a pair and the fields that came with it. So a plan that no
    /// pattern gives must end with that verb, at a path that shares a word with that path: with
    /// each of its segments, if it changes anything.
    pub(crate) fn for_request(
        &self,
        method: &str,
        path: &str,
        input_schema: &Value,
    ) -> Result<Plan, Failure> {
        let (recipe, lineage) = match self
            .by_pattern((method, path), &|name| input_schema["properties"].get(name).is_some())?
        {
            Some(recipe) => (Recipe::clone(&recipe), Some(recipe.lineage())),
            None => {
                let segments: Vec<_> = agtp_model::Path::split_agent(path)
                    .1
                    .split('/')
                    .filter(|segment| !segment.is_empty())
                    .map(Terms::of)
                    .collect();
                let last = |tool: &Tool<'_>| {
                    let words = Terms::of(tool.contract.path.as_str());
                    let shared =
                        segments.iter().filter(|segment| segment.share_in(&words) > 0.0).count();
                    tool.contract.method == method
                        && shared > 0
                        && (shared == segments.len() || !tool.contract.acts())
                };
                (
                    self.plan(input_schema, &json!({}), Some(&last), None)
                        .map_err(|why| self.no_plan(why, method, path, ""))?,
                    None,
                )
            }
        };
        let targets = self.find_targets(&recipe)?;
        let proposal = Sketch::of(&definition(method, path, None, &targets.bound(&recipe)))
            .check(&self.setup.catalog)?;
        self.finish(proposal, recipe.clone(), lineage, &targets)
    }

    /// A whole definition that this host would approve for the verb, if it can think of one.
    pub(crate) fn counter(
        &self,
        method: &str,
        path: Option<&str>,
        description: &str,
    ) -> Option<Value> {
        let patterned =
            self.setup.recipes.all().filter_map(|loaded| Some((loaded, loaded.pattern.as_ref()?)));
        let mut patterned = patterned
            .filter_map(|(loaded, pattern)| Some((loaded, pattern, path.or(pattern.path())?)));
        let (recipe, method, path) = match patterned.find(|(_, pattern, path)| {
            pattern.matches((method, path), |_| true, &self.setup.catalog)
        }) {
            Some((loaded, _, path)) => {
                (Recipe::clone(&loaded.recipe), method.to_owned(), path.to_owned())
            }
            None => {
                let tool = self
                    .similar(method, path.unwrap_or_default(), description)
                    .into_iter()
                    .next()?;
                let call = Call {
                    method: tool.contract.method.clone(),
                    path: tool.path.clone(),
                    input: json!("$input"),
                };
                let recipe = Recipe {
                    name: String::new(),
                    version: String::new(),
                    description: None,
                    aggregation: Default::default(),
                    steps: vec![Step::of(call)],
                };
                (recipe, tool.contract.method.clone(), tool.path)
            }
        };
        Some(definition(
            &method,
            &path,
            None,
            &self.directory.recipe_targets(&self.setup, &recipe)?.bound(&recipe),
        ))
    }

    fn by_pattern(
        &self,
        pair: (&str, &str),
        has: &dyn Fn(&str) -> bool,
    ) -> Result<Option<Arc<Recipe>>, Failure> {
        let matching = self.setup.recipes.all().filter_map(|loaded| {
            Some((
                loaded
                    .pattern
                    .as_ref()
                    .filter(|pattern| pattern.matches(pair, has, &self.setup.catalog))?
                    .precision(),
                &loaded.recipe,
            ))
        });
        let mut matching: Vec<_> = matching.collect();
        matching.sort_by_key(|(precision, _)| Reverse(*precision));
        match matching[..] {
            [(best, first), (next, second), ..] if best == next => Err(reject(
                "ambiguous",
                format!(
                    "the recipes {} and {} both answer this pair; its operator must tell them apart",
                    first.name, second.name
                ),
            )),
            _ => Ok(matching.first().map(|(_, recipe)| Arc::clone(recipe))),
        }
    }

    fn search(&self, Proposal { contract, .. }: &Proposal, path: &str) -> Result<Recipe, NoPlan> {
        let input = contract.input_schema.document();
        let output = contract.output_schema.document();
        let has_verb = |tool: &Tool<'_>| {
            tool.contract.method == contract.method && (contract.acts() || !tool.contract.acts())
        };
        // With no field to aim at, any endpoint at all would do.
        let has_aim = output["properties"].as_object().is_some_and(|fields| !fields.is_empty());
        let last: Option<&dyn Fn(&Tool<'_>) -> bool> =
            if contract.acts() || !has_aim { Some(&has_verb) } else { None };
        self.plan(input, output, last, Some((&contract.method, path)))
    }

    /// Within the caller's scope if that can be done. Otherwise without it, to say what it lacks.
    fn plan(
        &self,
        input: &Value,
        output: &Value,
        last: Option<&dyn Fn(&Tool<'_>) -> bool>,
        pair: Option<(&str, &str)>,
    ) -> Result<Recipe, NoPlan> {
        let ends_there = |tool: &Tool<'_>| {
            self.answerer.iter().all(|agent| format!("{}/", tool.path).starts_with(agent))
                && last.is_none_or(|last| last(tool))
        };
        let goal = Goal {
            input,
            output,
            last: if self.answerer.is_some() { Some(&ends_there) } else { last },
            steps_max: self.setup.config.policies.max_synthesis_depth.get(),
            budget: self.planner_tries,
        };
        let find = |scope| {
            let mut tools = self.offers.tools(self.directory, &self.setup, scope);
            tools
                .iter_mut()
                .filter(|tool| pair == Some((&tool.contract.method, &tool.path)))
                .for_each(|tool| tool.preference += 1);
            planner::find(&tools, &goal).map(|(_, recipe)| recipe)
        };
        find(Some(self.caller.scope()))
            .or_else(|why| if why == NoPlan::Impossible { find(None) } else { Err(why) })
    }

    fn find_targets(&self, recipe: &Recipe) -> Result<RecipeTargets, Failure> {
        let targets = self.directory.recipe_targets(&self.setup, recipe).ok_or_else(|| {
            reject("composition-impossible", "a step of its recipe has no endpoint now")
        })?;
        self.caller.authorize(&targets.scopes, false)?;
        let most = self.setup.config.policies.max_synthesis_depth.get();
        if recipe.steps.len() > most {
            return Err(reject(
                "composition-impossible",
                format!("its recipe has more steps than max_synthesis_depth, {most}"),
            ));
        }
        Ok(targets)
    }

    /// The definition says what the steps do, whatever the proposer hoped.
    fn finish(
        &self,
        mut proposal: Proposal,
        recipe: Recipe,
        lineage: Option<Lineage>,
        targets: &RecipeTargets,
    ) -> Result<Plan, Failure> {
        let bound = targets.bound(&recipe);
        let path = proposal.whole_path();
        let method = proposal.contract.method.clone();
        let is_safe = agtp_model::Floor::named(&method).is_some_and(agtp_model::Floor::is_safe);
        if bound.acts() && (!proposal.contract.acts() || is_safe) {
            let counter = (!is_safe).then(|| definition(&method, &path, None, &bound));
            return Err(reject(
                "composition-impossible",
                "its recipe changes something, so it cannot be informational",
            )
            .with("counter_proposal", counter));
        }
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        if !self.setup.offers(&method)
            || self.setup.builtins.router().find(&method, &segments).is_some()
        {
            return Err(reject(
                "policy-refused",
                format!(
                    "this host does not allow a contract for {method} at this path; choose another"
                ),
            ));
        }
        // A contract is no way round an endpoint that the operator has declared.
        let declared =
            self.setup.step_endpoint(&method, &path, &|label| self.directory.kind_of(label));
        let declared = declared.ok().map(|endpoint| endpoint.contract().required_scopes.clone());
        let ends_with_it = recipe
            .steps
            .last()
            .is_some_and(|step| step.call.method == method && step.call.path == path);
        if declared.is_some() && lineage.is_none() && !ends_with_it {
            return Err(reject(
                "policy-refused",
                "this endpoint is declared, with other schemas; call it as it is, or choose another path",
            ));
        }
        let declared = declared.unwrap_or_default();
        self.caller.authorize(&declared, false)?;
        let contract = &mut proposal.contract;
        contract.required_scopes = contract
            .required_scopes
            .iter()
            .chain(targets.scopes.iter())
            .chain(declared.iter())
            .cloned()
            .collect();
        contract.semantic.impact = impact_of(&bound);
        Ok(Plan { endpoint: proposal.definition(), recipe: recipe.clone(), lineage })
    }

    fn no_plan(&self, why: NoPlan, method: &str, path: &str, description: &str) -> Failure {
        let failure = match why {
            NoPlan::Ambiguous(plans) => return reject("ambiguous", "two plans are equally good; propose it below one agent, or with more telling fields").with("plans", plans),
            NoPlan::TooHard => reject("composition-impossible", "the search ran out of its budget; propose something smaller"),
            NoPlan::Impossible => reject("composition-impossible", "no chain of endpoints leads from this input to this output; see similar"),
        };
        let line = |tool: &Tool<'_>| json!({"method": tool.contract.method, "path": tool.path, "description": tool.contract.description});
        let similar: Vec<_> = self.similar(method, path, description).iter().map(line).collect();
        self.counter(method, Some(path), description)
            .into_iter()
            .fold(failure.with("similar", similar), |failure, counter| {
                failure.with("counter_proposal", counter)
            })
    }

    /// Those that the caller may use and that share words with what it asked, its verb first.
    fn similar(&self, method: &str, path: &str, description: &str) -> Vec<Tool<'_>> {
        let wanted = Terms::of(&format!(
            "{method} {} {description:.1000}",
            agtp_model::Path::split_agent(path).1
        ));
        let rate = |tool: &Tool<'_>| {
            (
                tool.contract.method == method,
                tool.contract.terms().iter().filter(|term| wanted.contains(term)).count(),
            )
        };
        let tools = self.offers.tools(self.directory, &self.setup, Some(self.caller.scope()));
        let mut rated: Vec<_> = tools
            .into_iter()
            .map(|tool| (rate(&tool), tool))
            .filter(|((_, shared), _)| *shared > 0)
            .collect();
        rated.sort_by_key(|(rating, _)| Reverse(*rating));
        rated.into_iter().take(SIMILAR_MAX).map(|(_, tool)| tool).collect()
    }
}

pub(crate) fn reject(reason: &'static str, explanation: impl ToString) -> Failure {
    Failure::new(463, reason, explanation)
}

/// The endpoint that a recipe makes by itself.
fn definition(method: &str, path: &str, description: Option<&str>, bound: &Bound<'_>) -> Value {
    let Some((last, _)) = bound.endpoints.last() else { return Value::Null };
    let description =
        bound.recipe.description.as_deref().or(description).unwrap_or(&last.description);
    let confidence: f64 =
        bound.endpoints.iter().map(|(endpoint, _)| endpoint.semantic.confidence).product();
    json!({
        "method": method, "path": path, "description": description,
        "semantic": {"intent": description, "actor": "agent", "outcome": last.semantic.outcome, "capability": last.semantic.capability,
            "confidence": confidence, "impact": impact_of(bound),
            "is_idempotent": bound.endpoints.iter().all(|(endpoint, _)| endpoint.semantic.is_idempotent)},
        "input_schema": bound.input_schema(), "output_schema": bound.output_schema(),
    })
}

fn with_schema(mut definition: Value, input_schema: Value) -> Value {
    definition["input_schema"] = input_schema;
    definition
}

fn impact_of(bound: &Bound<'_>) -> Impact {
    let has =
        |impact| bound.endpoints.iter().any(|(endpoint, _)| endpoint.semantic.impact == impact);
    [Impact::Irreversible, Impact::Reversible]
        .into_iter()
        .find(|impact| has(*impact))
        .unwrap_or(Impact::Informational)
}
