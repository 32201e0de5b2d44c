//! The endpoints that a recipe's calls lead to, and all the scope that they need between them.

use std::{collections::BTreeMap, sync::Arc};

use agtp_agent::{Kind, hosting::Work};
use agtp_model::{Catalog, Contract, Cost, Impact, Invalid, Path, Schema, ScopeSet, quote};
use agtp_recipes::{Recipe, Step, check::Bound};
use agtp_wire::Uri;
use serde_json::json;

use super::{
    Setup,
    builtins::StepRule,
    router::{Endpoint, Routes},
};
use crate::files::HOST;

/// With the calls of the compositions that it calls.
const CALLS_MAX: usize = 1024;

/// An agent's endpoints, by its name. The outer `None` means that there is no such agent.
pub type KindOf<'a> = &'a dyn Fn(&str) -> Option<Option<Arc<Kind>>>;

/// The recipes of the compositions that a recipe calls, however deep, by name.
pub type NestedRecipes = BTreeMap<String, Arc<Recipe>>;

/// What a recipe calls, and what that needs.
pub struct RecipeTargets {
    /// For each step: its endpoint, and its undo's.
    pub targets: Vec<(Endpoint, Option<Endpoint>)>,
    /// All the scopes that its steps need.
    pub scopes: ScopeSet,
    /// The recipes that its steps run, at any depth.
    pub nested: NestedRecipes,
    /// Whether it sends a notification, which nobody may do on a caller's behalf.
    pub notifies: bool,
}

struct Walk<'a> {
    setup: &'a Setup,
    kind_of: KindOf<'a>,
    /// The recipes that are waiting for the one in hand.
    outer: Vec<String>,
    /// The versions that an outer run began with.
    pinned: Option<&'a NestedRecipes>,
    nested: NestedRecipes,
    approvals: usize,
    notifies: bool,
    calls: usize,
    scopes: Vec<ScopeSet>,
}

impl RecipeTargets {
    /// Finds the endpoint of every step and undo. Each fault comes with its step, counted from 0.
    pub(crate) fn new(
        setup: &Setup,
        recipe: &Recipe,
        kind_of: KindOf<'_>,
    ) -> Result<Self, Vec<(usize, Invalid)>> {
        Self::within(setup, recipe, None, kind_of)
    }

    /// Finds each step's endpoint, taking nested recipes from `pinned` if that is given. A fault comes with its step's index.
    pub fn within(
        setup: &Setup,
        recipe: &Recipe,
        pinned: Option<&NestedRecipes>,
        kind_of: KindOf<'_>,
    ) -> Result<Self, Vec<(usize, Invalid)>> {
        let mut walk = Walk {
            setup,
            kind_of,
            outer: Vec::new(),
            pinned,
            nested: NestedRecipes::new(),
            approvals: 0,
            notifies: false,
            calls: 0,
            scopes: Vec::new(),
        };
        // A contract's recipe may share its name with one in the file, and is not that one.
        walk.outer.extend(
            setup
                .recipes
                .get(&recipe.name)
                .filter(|own| std::ptr::eq(&***own, recipe))
                .map(|own| own.name.clone()),
        );
        let mut targets = Vec::new();
        let mut faults = Vec::new();
        for (place, step) in recipe.steps.iter().enumerate() {
            let undo = step.undo.as_ref().map(|undo| {
                walk.visit_unless_waiting(
                    undo,
                    Some("an undo cannot wait for an approval or a signal; let it fail, and the operator is told"),
                )
                .map_err(|cause| Invalid::new(format!("its undo: {cause}")))
            });
            // A failure beside it would stay hidden, and not be undone, until somebody decided.
            let is_beside_work = recipe.steps.iter().enumerate().any(|(other, each)| {
                other != place
                    && step.group.is_some()
                    && each.group == step.group
                    && !each.call.is_approval()
                    && each.call.method != "AWAIT"
            });
            let objection = is_beside_work.then_some("a step that waits for an approval or a signal cannot share a group with other work; take it out of the group");
            match (walk.visit_unless_waiting(&step.call, objection), undo.transpose()) {
                (Ok(target), Ok(undo)) => targets.push((target, undo)),
                (target, undo) => faults
                    .extend(target.err().into_iter().chain(undo.err()).map(|cause| (place, cause))),
            }
        }
        let scopes = walk.scopes.iter().flat_map(ScopeSet::iter).cloned().collect();
        if faults.is_empty() {
            Ok(Self { targets, scopes, nested: walk.nested, notifies: walk.notifies })
        } else {
            Err(faults)
        }
    }

    /// The recipe, with the contract of each step.
    pub fn bound<'a>(&'a self, recipe: &'a Recipe) -> Bound<'a> {
        Bound {
            recipe,
            endpoints: self
                .targets
                .iter()
                .map(|(target, undo)| (target.contract(), undo.as_ref().map(Endpoint::contract)))
                .collect(),
        }
    }
}

impl Walk<'_> {
    fn visit_unless_waiting(
        &mut self,
        call: &agtp_recipes::Call,
        objection: Option<&str>,
    ) -> Result<Endpoint, Invalid> {
        let approvals = self.approvals;
        let target = self.visit(&call.method, &call.path, 1)?;
        objection
            .filter(|_| self.approvals > approvals)
            .map_or(Ok(target), |objection| Err(Invalid::new(objection)))
    }

    fn visit(&mut self, method: &str, path: &str, depth: usize) -> Result<Endpoint, Invalid> {
        let setup = self.setup;
        let target = setup.step_endpoint(method, path, self.kind_of)?;
        self.scopes.push(target.contract().required_scopes.clone());
        self.calls += 1;
        if target.contract().requires_governance_token {
            return Err(Invalid::new(format!(
                "{method} {} needs a Governance Token, which no step has; ask for one on the composition instead",
                quote(path)
            )));
        }
        self.approvals += usize::from(target.contract().approval.is_some());
        if let Endpoint::Builtin(builtin) = &target {
            self.approvals += usize::from(matches!(
                builtin.spec.step,
                StepRule::WaitsForApproval | StepRule::WaitsForSignal
            ));
            self.notifies |= builtin.spec.step == StepRule::Notifies;
        }
        let Endpoint::Handler(binding) = &target else { return Ok(target) };
        let Work::Recipe(name) = &binding.work else { return Ok(target) };
        let recipe =
            self.pinned.and_then(|pinned| pinned.get(name).cloned()).or_else(|| setup.recipe(name));
        let recipe = recipe.ok_or_else(|| Invalid::new(format!("there is no recipe {name}")))?;
        self.nested.insert(name.clone(), Arc::clone(&recipe));
        let most = setup.config.policies.max_synthesis_depth.get();
        if self.outer.contains(name) {
            return Err(Invalid::new(format!(
                "{} → {name} is a cycle of recipes; break it",
                self.outer.join(" → ")
            )));
        } else if depth >= most || self.calls > CALLS_MAX {
            return Err(Invalid::new(format!(
                "recipes are nested deeper than max_synthesis_depth, {most}, or make over {CALLS_MAX} calls; flatten them"
            )));
        }
        self.outer.push(recipe.name.clone());
        let inner = recipe
            .calls()
            .try_for_each(|(_, call)| self.visit(&call.method, &call.path, depth + 1).map(drop));
        self.outer.pop();
        inner.map(|()| target)
    }
}

impl Setup {
    /// The endpoint that a recipe's call leads to. A `{name}` segment matches only a parameter.
    pub fn step_endpoint(
        &self,
        method: &str,
        path: &str,
        kind_of: KindOf<'_>,
    ) -> Result<Endpoint, Invalid> {
        let refuse = |cause: &str| Invalid::new(format!("{method} {}: {cause}", quote(path)));
        if !path.starts_with('/') {
            return self.peers_endpoint(path).map_err(|cause| refuse(&cause.to_string()));
        }
        let rewritten = self.rewrite(method, path, false);
        if rewritten.is_disallowed || !self.offers(rewritten.verb) {
            return Err(refuse(
                "the method policy does not allow it; allow that, or change the step",
            ));
        }
        let encoded = rewritten.path.replace('{', "%7B").replace('}', "%7D");
        let parsed = Path::parse(&encoded).map_err(|failure| refuse(&failure.explanation))?;
        let (agent, below) = match parsed.segments() {
            [agents, name, below @ ..] if agents == "agents" && name != HOST => (&**name, below),
            below => (HOST, below),
        };
        if agent.starts_with('{') {
            return Err(refuse("input cannot choose the agent; name it"));
        }
        let kind = kind_of(agent)
            .ok_or_else(|| refuse("there is no such agent; make it, or correct the path"))?;
        let routes =
            Routes { whole: parsed.segments(), below, kind: kind.as_deref(), is_own_work: false };
        let may_be_a_step = |rule| match rule {
            StepRule::Never => false,
            StepRule::Reads | StepRule::Notifies => true,
            StepRule::WaitsForApproval | StepRule::WaitsForSignal => agent == HOST,
        };
        match self.find_endpoint(rewritten.verb, &routes) {
            Some(Endpoint::Builtin(builtin)) if !may_be_a_step(builtin.spec.step) => {
                Err(refuse("this method of the host cannot be a step; name the endpoint itself"))
            }
            Some(endpoint) => Ok(endpoint),
            None => Err(refuse("there is no such endpoint; declare it, or correct the step")),
        }
    }

    fn peers_endpoint(&self, uri: &str) -> Result<Endpoint, Invalid> {
        let uri: Uri = uri.parse()?;
        let peer = uri.host().and_then(|host| self.peers.at(host)).ok_or_else(|| {
            Invalid::new(
                "its host may not be called; add that to [peers] or [reach] domains, or for this host write a path",
            )
        })?;
        match uri.agent().unwrap_or(HOST) {
            agent if agent.starts_with('{') => {
                return Err(Invalid::new("input cannot choose the agent; name it"));
            }
            agent if !peer.declares(agent) => {
                return Err(Invalid::new(format!("add its agent to [peers.{}] agents", peer.name)));
            }
            _ => {}
        }
        let schemas = (Schema::new(json!({"type": "object"}))?, Schema::new(json!(true))?);
        let about = "An endpoint of a peer.";
        let contract = Contract::new(
            ("EXECUTE", "/"),
            about,
            Impact::Irreversible,
            schemas,
            Catalog::standard(),
        );
        let mut contract = contract?;
        contract.input_schema = Schema::new(json!({"type": "object"}))?;
        Ok(Endpoint::Peer(Arc::new(contract)))
    }

    /// The price of an endpoint, with the prices of all the steps that it would make.
    pub fn price_of(&self, method: &str, path: &str, kind_of: KindOf<'_>) -> Result<Cost, Invalid> {
        self.add_up_prices(method, path, kind_of, &mut { CALLS_MAX })
    }

    fn add_up_prices(
        &self,
        method: &str,
        path: &str,
        kind_of: KindOf<'_>,
        calls_left: &mut usize,
    ) -> Result<Cost, Invalid> {
        *calls_left = calls_left
            .checked_sub(1)
            .ok_or_else(|| Invalid::new("its recipes make too many calls to be run"))?;
        let endpoint = self.step_endpoint(method, path, kind_of)?;
        let mut sum = endpoint.contract().price.clone();
        if let Endpoint::Handler(binding) = &endpoint
            && let Work::Recipe(name) = &binding.work
            && let Some(recipe) = self.recipe(name)
        {
            for Step { call, .. } in &recipe.steps {
                sum = sum.plus(&self.add_up_prices(
                    &call.method,
                    &call.path,
                    kind_of,
                    calls_left,
                )?)?;
            }
        }
        Ok(sum)
    }
}
