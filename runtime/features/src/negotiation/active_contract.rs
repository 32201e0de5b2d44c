//! From a request to the contract that it runs under.

use std::sync::Arc;

use agtp_agent::hosting::{Binding, Work};
use agtp_model::{AgentId, Digest, Failure, Path, Template};
use agtp_recipes::{Origin, Recipe, Sketch};
use agtp_wire::{Request, header};
use quick_cache::sync::Cache;
use serde_json::Value;

use super::{attempts::refuse, contracts};
use crate::{
    host::Host,
    pipeline::{Destination, Exchange},
    rows::{ContractRow, Holding},
    setup::Setup,
};

const COMPILED_MAX: usize = 1024;

/// The contracts in use, with their schemas compiled.
pub(crate) struct Compiled(Cache<String, Arc<Held>>);

impl Default for Compiled {
    fn default() -> Self {
        Self(Cache::new(COMPILED_MAX))
    }
}

pub(crate) struct Held {
    id: String,
    hash: Digest,
    origin: Origin,
    pub(crate) recipe: Arc<Recipe>,
    binding: Arc<Binding>,
}

/// The id of the contract that a request presents.
pub(crate) fn presented(request: &Request) -> Option<&str> {
    request.headers.get(header::CONTRACT_SYNTHESIZED).or(request.headers.get(header::SYNTHESIS_ID))
}

/// The contract that is presented, or else the caller's newest for the request's pair.
pub(crate) fn resolve(
    host: &Host,
    setup: &Setup,
    (request, target): (&Request, AgentId),
    exchange: &mut Exchange,
) -> Result<Option<Destination>, Failure> {
    let Some(id) = presented(request) else {
        let held = for_pair(host, target, exchange, |held| !held.must_be_presented)?;
        return held.map(|row| enter(host, setup, (&row, target), exchange)).transpose();
    };
    let caller = exchange.owner()?;
    let row = Some(id)
        .filter(|id| id.len() <= host.limits.id_bytes.get())
        .map(|id| contracts::find(host, id))
        .transpose()?;
    let row = row.flatten().ok_or_else(contracts::not_found)?;
    if (row.holder.agent, row.holder.is_proven) != (caller.agent, caller.is_proven) {
        return Err(refuse(
            host,
            exchange,
            (
                "contract-not-yours",
                "another agent holds this contract; negotiate your own".to_owned(),
            ),
            Value::Null,
        ));
    }
    enter(host, setup, (&row, target), exchange).map(Some)
}

pub(super) fn for_pair(
    host: &Host,
    target: AgentId,
    exchange: &Exchange,
    is_wanted: impl Fn(&Holding) -> bool,
) -> Result<Option<ContractRow>, Failure> {
    let (Some(caller), Some(method), Some(path)) =
        (&exchange.ties.owner, &exchange.record.method, &exchange.record.path)
    else {
        return Ok(None);
    };
    let (below, setup) = (Path::parse(Path::split_agent(path).1)?, host.setup());
    let fits = |held: &Holding| {
        (held.is_proven, held.target, &held.method) == (caller.is_proven, target, method)
            && Template::parse(&held.path, &setup.catalog)
                .is_ok_and(|template| template.matches(below.segments()))
    };
    let newest = contracts::holdings(host, caller.agent)?
        .into_iter()
        .rfind(|held| is_wanted(held) && fits(held));
    newest.map_or(Ok(None), |held| contracts::find(host, &held.id))
}

pub(super) fn enter(
    host: &Host,
    setup: &Setup,
    (row, target): (&ContractRow, AgentId),
    exchange: &mut Exchange,
) -> Result<Destination, Failure> {
    let (synthesis, state) = (&row.synthesis, row.state(host.clock.now()));
    let compile = || {
        let contract = Sketch::of(&synthesis.endpoint).check(&setup.catalog)?.contract;
        let binding = Binding {
            contract,
            writes: false,
            timeout: None,
            is_private: false,
            work: Work::Recipe(synthesis.recipe.name.clone()),
        };
        let (id, recipe) = (synthesis.id.clone(), Arc::new(synthesis.recipe.clone()));
        Ok::<_, Failure>(Arc::new(Held {
            id,
            hash: synthesis.hash(),
            origin: synthesis.origin,
            recipe,
            binding: Arc::new(binding),
        }))
    };
    let is_alive = state == "active" && synthesis.verbs().all(|verb| setup.catalog.contains(verb));
    let Some(held) =
        is_alive.then(|| host.compiled.0.get_or_insert_with(&synthesis.id, compile).ok()).flatten()
    else {
        let state = if state == "active" { "void under this catalog" } else { state };
        return Err(refuse(
            host,
            exchange,
            ("contract-revoked", format!("this contract is {state}; negotiate another")),
            Value::Null,
        ));
    };
    let (contract, path) =
        (&held.binding.contract, exchange.record.path.clone().unwrap_or_default());
    let below = Path::parse(Path::split_agent(&path).1)?;
    if row.target != target
        || exchange.record.method.as_ref() != Some(&contract.method)
        || !contract.path.matches(below.segments())
    {
        let explanation = format!(
            "this contract is for {} {}; send that",
            contract.method,
            synthesis.endpoint["path"].as_str().unwrap_or_default()
        );
        return Err(Failure::new(409, "contract-mismatch", explanation));
    }
    let captures = contract
        .path
        .captures(below.segments())
        .map(|(name, text)| (name.to_owned(), text.to_string()))
        .collect();
    let record = &mut exchange.record;
    (record.synthesis_id, record.contract_hash) = (Some(held.id.clone()), Some(held.hash));
    record.negotiation_origin = Some(held.origin.as_str().to_owned());
    exchange.warn(header::CONTRACT_SYNTHESIZED, Some(held.id.clone()));
    Ok(Destination::Handler(
        Arc::clone(&exchange.ties.contract.insert(Arc::clone(&held)).binding),
        captures,
    ))
}
