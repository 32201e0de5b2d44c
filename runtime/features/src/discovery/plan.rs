//! PLAN, for an agent with no handler of its own: real endpoints that the caller may use, in an
//! order in which each has its inputs. Nothing is run.

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    failures::invalid,
    request::{Audience, Method, MethodCall, Reply},
    setup::{HOST_OR_AGENT, MethodSpec, StepRule},
};
use agtp_model::{Authority, Contract, Failure, Terms};
use agtp_recipes::planner::{self, Goal, NoPlan, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Discovery,
    search::{candidates, terms_of},
};
use crate::negotiation::Offers;

const AGENTS_MAX: usize = 200;
const STEPS_MAX: usize = 10;

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// What should hold afterwards: text, or `{input_schema, output_schema, method}`.
    #[schemars(extend("type" = ["string", "object", "array"], "maxLength" = 8192))]
    goal: Value,
    /// `max_steps`, `read_only` and `inputs` are applied. The plan names any other as not applied.
    constraints: Option<Value>,
    /// The only verbs to use.
    available_methods: Option<Vec<String>>,
}

struct Constraints {
    steps_max: usize,
    is_read_only: bool,
    /// The schema of the fields that the caller has, if it has said.
    inputs: Option<Value>,
    unapplied: Vec<String>,
}

/// PLAN: orders endpoints towards a goal, and runs none.
pub(crate) fn plan_method() -> Method<Arc<Discovery>> {
    let spec =
        MethodSpec::new("PLAN", HOST_OR_AGENT, "Orders endpoints towards a goal, and runs none.");
    Method::new(
        MethodSpec { yields_to_handler: true, step: StepRule::Reads, ..spec },
        Discovery::plan,
    )
}

impl Discovery {
    async fn plan(self: &Arc<Self>, input: Input, call: MethodCall<'_>) -> Result<Reply, Failure> {
        let zone = call.zone(&self.shard.view())?;
        let caller = call.named()?.clone();
        let only = call.target.clone();
        let audience = Audience::of(&call);
        let plan = move |this: &Self| this.make_plan(&input, &caller, only, audience, &zone);
        self.node.run_blocking(call.caller.is_proven, self, plan).await
    }

    /// With no agent named, any of the caller's zone may take part.
    fn make_plan(
        &self,
        input: &Input,
        caller: &Authority,
        only: Option<Arc<Agent>>,
        audience: Audience,
        zone: &str,
    ) -> Result<Reply, Failure> {
        let setup = self.shard.setup();
        let constraints = Constraints::read(input.constraints.as_ref())?;
        let wanted = input
            .goal
            .get("output_schema")
            .is_none()
            .then(|| terms_of("goal", &input.goal))
            .transpose()?;
        let offers = match only {
            Some(agent) => Offers::of_one(agent),
            None => {
                let named = wanted
                    .as_ref()
                    .map(|wanted| {
                        candidates(self.shard.directory(), audience, zone, wanted, AGENTS_MAX)
                    })
                    .transpose()?;
                let own = self.shard.view().host_agent()?;
                Offers::around(
                    self.shard.directory(),
                    own,
                    audience,
                    zone,
                    named.unwrap_or_default().0,
                )?
            }
        };
        let mut tools = offers.tools(self.shard.directory(), &setup, Some(caller.scope()));
        tools.retain(|Tool { contract, .. }| {
            !(constraints.is_read_only && contract.acts())
                && input.available_methods.as_ref().is_none_or(|verbs| {
                    verbs.iter().any(|verb| verb.eq_ignore_ascii_case(&contract.method))
                })
        });
        let search = |input: &Value, output: &Value, last: Option<&dyn Fn(&Tool<'_>) -> bool>| {
            planner::find(
                &tools,
                &Goal {
                    input,
                    output,
                    last,
                    steps_max: constraints.steps_max,
                    budget: self.node.limits().planner_tries.get(),
                },
            )
            .map(|(steps, _)| steps)
        };
        let (steps, confidence, technique) = match wanted {
            Some(wanted) => {
                let terms: Vec<Terms> = tools
                    .iter()
                    .map(|tool| {
                        tool.contract
                            .terms()
                            .into_iter()
                            .chain(Terms::of(&tool.path.replacen("/agents/", "", 1)))
                            .collect()
                    })
                    .collect();
                let mut steps = Vec::new();
                for chosen in stages(&input.goal).iter().flat_map(|stage| {
                    in_order(
                        &tools,
                        stage
                            .iter()
                            .filter_map(|clause| best_for(clause, &tools, &terms))
                            .collect(),
                    )
                }) {
                    let is_chosen = |tool: &Tool<'_>| std::ptr::eq(tool, &tools[chosen]);
                    let chain = constraints.inputs.as_ref().and_then(|inputs| {
                        search(
                            &usable(inputs, &tools[chosen], &tools),
                            &json!({}),
                            Some(&is_chosen),
                        )
                        .ok()
                    });
                    for step in chain.unwrap_or(vec![chosen]) {
                        steps.extend(
                            (!steps.contains(&step) && steps.len() < constraints.steps_max)
                                .then_some(step),
                        );
                    }
                }
                let confidence =
                    wanted.share_where(|term| steps.iter().any(|step| terms[*step].contains(term)));
                (steps, confidence, "term-overlap")
            }
            None => {
                let has_verb = |tool: &Tool<'_>| input.goal["method"] == tool.contract.method;
                let given = input
                    .goal
                    .get("input_schema")
                    .or(constraints.inputs.as_ref())
                    .unwrap_or(&Value::Null);
                for schema in [given, &input.goal["output_schema"]]
                    .into_iter()
                    .filter(|schema| !schema.is_null())
                {
                    agtp_model::Schema::from_a_stranger(schema.clone())
                        .map_err(|cause| invalid(format!("goal: {cause}")))?;
                }
                let steps = match search(
                    given,
                    &input.goal["output_schema"],
                    input.goal["method"].is_string().then_some(&has_verb as _),
                ) {
                    Err(NoPlan::Ambiguous(plans)) => {
                        return Err(Failure::new(
                            422,
                            "ambiguous",
                            "two plans are equally good; send PLAN to one agent",
                        )
                        .with("plans", plans));
                    }
                    found => found.unwrap_or_default(),
                };
                let confidence =
                    steps.iter().map(|step| tools[*step].contract.semantic.confidence).product();
                (steps, confidence, "schema-search")
            }
        };
        if steps.is_empty() {
            return Err(Failure::new(
                422,
                "no-plan",
                "no endpoint that the caller may use leads to the goal; DISCOVER /methods lists them",
            ));
        }
        let mut plan = describe(
            &Vec::from_iter(steps.into_iter().map(|step| &tools[step])),
            &constraints.unapplied,
        );
        plan["confidence"] = json!(confidence);
        plan["technique"] = technique.into();
        Ok(Reply::result(plan))
    }
}

/// The caller's fields, less those that only other clauses of the goal could want.
fn usable(inputs: &Value, chosen: &Tool<'_>, tools: &[Tool<'_>]) -> Value {
    let is_useful = |name: &str| {
        tools.iter().any(|tool| {
            (std::ptr::eq(tool, chosen) || !tool.contract.acts())
                && tool.contract.input_schema.declares(name)
        })
    };
    let mut inputs = inputs.clone();
    inputs["properties"]
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|name, _| is_useful(name)));
    inputs
}

fn describe(steps: &[&Tool<'_>], unapplied: &[String]) -> Value {
    let mut assumptions = Vec::from_iter(
        unapplied.iter().map(|name| format!("The constraint {name} was not applied.")),
    );
    let mut listed = Vec::new();
    for (place, Tool { path, contract, .. }) in steps.iter().enumerate() {
        let giver =
            |field: &str| steps[..place].iter().rposition(|earlier| makes(earlier.contract, field));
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
    json!({"ordered_steps": listed, "estimated_cost": {"calls": steps.len()}, "assumptions": assumptions})
}

impl Constraints {
    fn read(given: Option<&Value>) -> Result<Self, Failure> {
        let mut rest = given.and_then(Value::as_object).cloned().unwrap_or_default();
        let steps = rest
            .remove("max_steps")
            .map_or(Some(STEPS_MAX), |most| usize::deserialize(most).ok().filter(|most| *most > 0));
        let read_only = rest.remove("read_only").map_or(Some(false), |flag| flag.as_bool());
        let inputs = rest.remove("inputs").map(Vec::<String>::deserialize).transpose().ok();
        let (Some(steps), Some(is_read_only), Some(inputs)) = (steps, read_only, inputs) else {
            return Err(invalid(
                "constraints: max_steps takes a number from 1, read_only true or false, and inputs a list of names",
            ));
        };
        let inputs = inputs.map(|names| {
            agtp_recipes::schema_of(&names.into_iter().map(|name| (name, Value::Null)).collect())
        });
        let text = given
            .filter(|given| !given.is_object())
            .map(|text| format!("{:.200}", text.to_string()));
        Ok(Self {
            steps_max: steps.min(STEPS_MAX),
            is_read_only,
            inputs,
            unapplied: rest.keys().map(|name| agtp_model::quote(name)).chain(text).collect(),
        })
    }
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
fn best_for(clause: &Terms, tools: &[Tool<'_>], terms: &[Terms]) -> Option<usize> {
    (0..tools.len()).rev().filter(|place| clause.share_in(&terms[*place]) > 0.0).max_by_key(
        |place| {
            let contract = tools[*place].contract;
            let terms = &terms[*place];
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
fn in_order(tools: &[Tool<'_>], mut waiting: Vec<usize>) -> Vec<usize> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let is_ready = |step: &usize| {
            !tools[*step]
                .contract
                .input_schema
                .required()
                .any(|field| waiting.iter().any(|other| makes(tools[*other].contract, field)))
        };
        ordered.push(waiting.remove(waiting.iter().position(is_ready).unwrap_or(0)));
    }
    ordered
}

fn makes(contract: &Contract, field: &str) -> bool {
    contract.output_schema.declares(field) && !contract.input_schema.declares(field)
}
