//! `DISCOVER /tools`: endpoints as a model's tools, each with a name that is its own.

use std::{collections::HashMap, sync::Arc};

use agtp_agent::hosting::{Binding, Work};
use agtp_core::{
    directory::{Agent, Directory, View},
    failures::unnamed,
    files::whole_path,
    request::{Granted, ZoneLimits},
    setup::Setup,
};
use agtp_model::{Authority, Contract, Digest, Failure};
use serde_json::{Value, json};

use crate::governance;

/// The longest that model APIs take.
const NAME_BYTES_MAX: usize = 64;
const AGENT_BYTES_MAX: usize = 48;

/// Whom a list is cut down for.
pub(crate) struct ToolCaller {
    authority: Authority,
    agent: Arc<Agent>,
    zones: ZoneLimits,
}

impl ToolCaller {
    pub(crate) fn of(view: &View<'_>, granted: &Granted<'_>) -> Result<Self, Failure> {
        let (authority, agent) =
            granted.authority.clone().zip(granted.caller.agent.as_ref()).ok_or_else(unnamed)?;
        Ok(Self { authority, agent: Arc::clone(agent), zones: ZoneLimits::of(view, granted)? })
    }

    /// With no other headers than this request has.
    fn may_call(
        &self,
        directory: &Directory,
        setup: &Setup,
        agent: &Agent,
        Binding { contract, work, .. }: &Binding,
    ) -> bool {
        let holds = |needed| self.authority.scope().lacks(needed).is_none();
        let has_tier =
            |least| self.authority.proof().is_proven() && self.agent.trust.trust_tier <= least;
        let needs_principal =
            setup.oauth.as_ref().is_some_and(|oauth| oauth.is_required_for(&contract.method));
        holds(&contract.required_scopes)
            && governance::check_caller_allowed(setup, agent, &self.agent, &self.authority).is_ok()
            && contract.min_trust_tier.is_none_or(has_tier)
            && (self.authority.principal().is_some() || !needs_principal)
            && !contract.requires_governance_token
            && !contract.is_a_purchase()
            && match work {
                Work::Handler(_) => self.zones.check(agent).is_ok(),
                Work::Recipe(_) if self.zones.check_composition(agent).is_err() => false,
                Work::Recipe(name) => setup
                    .recipe(name)
                    .and_then(|recipe| directory.recipe_targets(setup, &recipe))
                    .is_some_and(|steps| self.authority.scope().lacks(&steps.scopes).is_none()),
            }
    }
}

/// An agent's endpoints as tools. With a caller, only those that it may call.
pub(crate) fn tools_of(
    directory: &Directory,
    agent: &Agent,
    setup: &Setup,
    caller: Option<&ToolCaller>,
) -> Vec<Value> {
    // An MCP server's resources are at /resources too.
    let is_an_alias = |contract: &Contract| {
        contract.namespace.as_deref() == Some("mcp") && contract.path.as_str() == "/"
    };
    let public =
        || agent.kind.iter().filter(|_| agent.may_serve().is_ok()).flat_map(|kind| kind.public());
    let bindings = || public().filter(|binding| !is_an_alias(&binding.contract));
    let mut actions = HashMap::<&str, usize>::new();
    bindings().for_each(|binding| *actions.entry(&binding.contract.action).or_default() += 1);
    let is_shown = |binding: &&Binding| {
        setup.offers(&binding.contract.method)
            && caller.is_none_or(|caller| caller.may_call(directory, setup, agent, binding))
    };
    let tool = |Binding { contract, .. }: &Binding| {
        let mut tool = json!(contract);
        tool["agent_id"] = json!(agent.id());
        tool["path"] = whole_path(agent.profile.name.as_str(), contract.path.as_str()).into();
        tool["name"] = name(agent, contract, actions[contract.action.as_str()] == 1).into();
        tool
    };
    bindings().filter(is_shown).map(tool).collect()
}

/// `AGENT__ACTION`, with a hash where that would be ambiguous, too long, or of other characters.
fn name(agent: &Agent, contract: &Contract, is_unique: bool) -> String {
    let own = agent.profile.name.as_str();
    let label = if own.len() > AGENT_BYTES_MAX || own.contains("__") || own.ends_with('_') {
        agent.id().to_string()
    } else {
        own.to_owned()
    };
    let plain = contract.action.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let room = NAME_BYTES_MAX.saturating_sub(label.len() + 2);
    if is_unique && plain == contract.action && plain.len() <= room {
        return format!("{label}__{plain}");
    }
    format!(
        "{label}__{plain:.kept$}_{:.8}",
        Digest::of(format!("{} {}", contract.method, contract.path)),
        kept = room.saturating_sub(9)
    )
}
