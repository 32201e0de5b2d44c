//! The endpoints that a recipe's calls lead to, and all the scope that they need between them.

use std::{collections::BTreeMap, sync::Arc};

use agtp_agent::{
    Kind,
    hosting::{Binding, Work},
};
use agtp_model::{Contract, Cost, Invalid, Path, ScopeSet, quote};
use agtp_recipes::{Recipe, check::Bound};

use crate::{
    floor::{Builtin, Builtins, Entry},
    host::Host,
    setup::{HOST, Setup},
};

/// With the calls of the compositions that it calls.
const CALLS_MAX: usize = 1024;

/// An agent's endpoints, by its name. The outer `None` means that there is no such agent.
pub(crate) type KindOf<'a> = &'a dyn Fn(&str) -> Option<Option<Arc<Kind>>>;

/// The recipes of the compositions that a recipe calls, however deep, by name.
pub(crate) type Nested = BTreeMap<String, Arc<Recipe>>;

#[derive(Clone)]
pub(super) enum Target {
    Builtin(&'static Entry),
    Bound(Arc<Binding>),
}

pub(crate) struct Prepared {
    /// For each step: its endpoint, and its undo's.
    pub(super) targets: Vec<(Target, Option<Target>)>,
    pub(crate) scopes: ScopeSet,
    pub(super) nested: Nested,
    /// Whether it sends a notification, which nobody may do on a caller's behalf.
    pub(super) notifies: bool,
}

struct Walk<'a> {
    setup: &'a Setup,
    kind_of: KindOf<'a>,
    /// The recipes that are waiting for the one in hand.
    outer: Vec<&'a str>,
    /// The versions that an outer run began with.
    pinned: Option<&'a Nested>,
    nested: Nested,
    approvals: usize,
    notifies: bool,
    calls: usize,
    scopes: Vec<ScopeSet>,
}

impl Prepared {
    /// Or each fault with its step, from 0.
    pub(crate) fn new(
        setup: &Setup,
        recipe: &Recipe,
        kind_of: KindOf<'_>,
    ) -> Result<Self, Vec<(usize, Invalid)>> {
        Self::within(setup, (recipe, None), kind_of)
    }

    pub(super) fn within(
        setup: &Setup,
        (recipe, pinned): (&Recipe, Option<&Nested>),
        kind_of: KindOf<'_>,
    ) -> Result<Self, Vec<(usize, Invalid)>> {
        let mut walk = Walk {
            setup,
            kind_of,
            outer: Vec::new(),
            pinned,
            nested: Nested::new(),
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
                .map(|own| own.name.as_str()),
        );
        let (mut targets, mut faults) = (Vec::new(), Vec::new());
        for (place, step) in recipe.steps.iter().enumerate() {
            let undo = step.undo.as_ref().map(|undo| {
                walk.visit_unless_waiting(
                    undo,
                    Some("an undo cannot wait for approval; let it fail, and the operator is told"),
                )
                .map_err(|cause| Invalid::new(format!("its undo: {cause}")))
            });
            // A failure beside it would stay hidden, and not be undone, until somebody decided.
            let is_beside_work = recipe.steps.iter().enumerate().any(|(other, each)| {
                other != place
                    && step.group.is_some()
                    && each.group == step.group
                    && !each.call.is_approval()
            });
            let objection = is_beside_work.then_some("a step that waits for approval cannot share a group with other work; take it out of the group");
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

    /// With the agents as they are now.
    pub(crate) fn on(
        host: &Host,
        setup: &Setup,
        recipe: &Recipe,
    ) -> Result<Self, Vec<(usize, Invalid)>> {
        Self::new(setup, recipe, &|name| kind_now(host, name))
    }

    pub(crate) fn bound<'a>(&'a self, recipe: &'a Recipe) -> Bound<'a> {
        Bound {
            recipe,
            endpoints: self
                .targets
                .iter()
                .map(|(target, undo)| (target.contract(), undo.as_ref().map(Target::contract)))
                .collect(),
        }
    }
}

impl Walk<'_> {
    fn visit_unless_waiting(
        &mut self,
        call: &agtp_recipes::Call,
        objection: Option<&str>,
    ) -> Result<Target, Invalid> {
        let approvals = self.approvals;
        let target = self.visit(&call.method, &call.path, 1)?;
        objection
            .filter(|_| self.approvals > approvals)
            .map_or(Ok(target), |objection| Err(Invalid::new(objection)))
    }

    fn visit(&mut self, method: &str, path: &str, depth: usize) -> Result<Target, Invalid> {
        let (setup, target) = (self.setup, Target::find(self.setup, (method, path), self.kind_of)?);
        self.scopes.push(target.contract().required_scopes.clone());
        self.calls += 1;
        if target.contract().requires_governance_token {
            return Err(Invalid::new(format!(
                "{method} {} needs a Governance Token, which no step has; ask for one on the composition instead",
                quote(path)
            )));
        }
        if let Target::Builtin(entry) = &target {
            self.approvals += usize::from(entry.builtin == Builtin::Escalate);
            self.notifies |= entry.builtin == Builtin::Notify;
        }
        let Target::Bound(binding) = &target else { return Ok(target) };
        let Work::Recipe(name) = &binding.work else { return Ok(target) };
        let recipe = self.pinned.and_then(|pinned| pinned.get(name)).or(setup.recipes.get(name));
        let recipe = recipe.ok_or_else(|| Invalid::new(format!("there is no recipe {name}")))?;
        self.nested.insert(name.clone(), Arc::clone(recipe));
        let most = setup.config.policies.max_synthesis_depth.get();
        if self.outer.contains(&name.as_str()) {
            return Err(Invalid::new(format!(
                "{} → {name} is a cycle of recipes; break it",
                self.outer.join(" → ")
            )));
        } else if depth >= most || self.calls > CALLS_MAX {
            return Err(Invalid::new(format!(
                "recipes are nested deeper than max_synthesis_depth, {most}, or make over {CALLS_MAX} calls; flatten them"
            )));
        }
        self.outer.push(&recipe.name);
        let inner = recipe
            .calls()
            .try_for_each(|(_, call)| self.visit(&call.method, &call.path, depth + 1).map(drop));
        self.outer.pop();
        inner.map(|()| target)
    }
}

impl Target {
    /// As the pipeline would route it. A `{name}` segment matches only a parameter.
    pub(super) fn find(
        setup: &Setup,
        (method, path): (&str, &str),
        kind_of: KindOf<'_>,
    ) -> Result<Self, Invalid> {
        let refuse = |cause: &str| Invalid::new(format!("{method} {}: {cause}", quote(path)));
        let dealiased = setup.policy.dealias(method, false);
        let (verb, whole) =
            setup.policy.redirect([method, dealiased], path).unwrap_or((dealiased, path));
        if !setup.offers(verb) || setup.policy.disallows(method) {
            return Err(refuse(
                "the method policy does not allow it; allow that, or change the step",
            ));
        }
        let encoded = whole.replace('{', "%7B").replace('}', "%7D");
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
        let handler = kind
            .as_ref()
            .and_then(|kind| kind.router().find(verb, below))
            .filter(|route| !route.to.is_private);
        let builtin = Builtins::standard()
            .router()
            .find(verb, parsed.segments())
            .filter(|route| !setup.overrides(verb, route.template.as_str()));
        match (builtin.map(|route| &route.to), handler) {
            (Some(entry), Some(route)) if entry.builtin.is_a_default() => {
                Ok(Self::Bound(Arc::clone(&route.to)))
            }
            (Some(entry), _) if entry.builtin.may_be_a_step(agent == HOST) => {
                Ok(Self::Builtin(entry))
            }
            (Some(_), _) => {
                Err(refuse("this method of the host cannot be a step; name the endpoint itself"))
            }
            (None, Some(route)) => Ok(Self::Bound(Arc::clone(&route.to))),
            (None, None) => {
                Err(refuse("there is no such endpoint; declare it, or correct the step"))
            }
        }
    }

    pub(super) fn contract(&self) -> &Contract {
        match self {
            Self::Builtin(entry) => &entry.contract,
            Self::Bound(binding) => &binding.contract,
        }
    }
}

/// The price of the endpoint at this pair, with those of all the steps that it would make.
pub(crate) fn price_of(host: &Host, pair: (&str, &str)) -> Result<Cost, Invalid> {
    fn add_up(
        host: &Host,
        setup: &Setup,
        pair: (&str, &str),
        calls: &mut usize,
    ) -> Result<Cost, Invalid> {
        *calls = calls
            .checked_sub(1)
            .ok_or_else(|| Invalid::new("its recipes make too many calls to be run"))?;
        let target = Target::find(setup, pair, &|name| kind_now(host, name))?;
        let recipe = match &target {
            Target::Bound(binding) if let Work::Recipe(name) = &binding.work => {
                setup.recipes.get(name)
            }
            _ => None,
        };
        recipe.iter().flat_map(|recipe| &recipe.steps).try_fold(
            target.contract().price.clone(),
            |sum, step| {
                sum.plus(&add_up(host, setup, (&step.call.method, &step.call.path), calls)?)
            },
        )
    }
    add_up(host, &host.setup(), pair, &mut { CALLS_MAX })
}

/// The scopes of the endpoint that is declared at this pair, if one is.
pub(crate) fn declared_scopes(host: &Host, setup: &Setup, pair: (&str, &str)) -> Option<ScopeSet> {
    let target = Target::find(setup, pair, &|name| kind_now(host, name)).ok()?;
    Some(target.contract().required_scopes.clone())
}

pub(super) fn kind_now(host: &Host, name: &str) -> Option<Option<Arc<Kind>>> {
    let view = host.directory.view();
    let found = match name.parse() {
        _ if name == HOST => view.agent(host.agent_id),
        Ok(id) => view.agent(id),
        Err(_) => view.named(name),
    };
    Some(found.ok()??.kind.clone())
}
