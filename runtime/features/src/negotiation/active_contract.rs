//! From a request to the contract that it runs under.

use std::sync::Arc;

use agtp_agent::hosting::{Binding, Work};
use agtp_core::{
    failures::unnamed,
    request::{Caller, Captures, ContractNote, Receipt, RequestLine, captures},
    setup::Setup,
};
use agtp_model::{AgentId, Failure, Path, Template};
use agtp_recipes::{Recipe, Sketch, Synthesis};
use agtp_wire::{Request, header};

use super::{
    Negotiation,
    contracts::{contract_not_found, find_contract, holdings},
    rows::{ContractRow, ContractState, HeldContractRow},
};

/// A contract in use, with its schemas compiled.
pub struct ActiveContract {
    note: ContractNote,
    /// Its recipe.
    pub recipe: Arc<Recipe>,
    /// Its endpoint.
    pub binding: Arc<Binding>,
}

/// A request that no declared endpoint answers, or that presents a contract.
pub struct ContractRequest<'a> {
    /// The setup that it was routed with.
    pub setup: &'a Setup,
    /// What it was routed by.
    pub line: &'a RequestLine,
    /// Who sent it.
    pub caller: &'a Caller,
    /// The agent that it is for.
    pub target: AgentId,
}

/// The id of the contract that a request presents.
pub fn presented_contract(request: &Request) -> Option<&str> {
    request.headers.get(header::CONTRACT_SYNTHESIZED).or(request.headers.get(header::SYNTHESIS_ID))
}

impl Negotiation {
    /// The contract that is presented, or else the caller's newest for the request's verb and path, or
    /// else a published one.
    pub fn resolve(
        &self,
        request: &ContractRequest<'_>,
        presented: Option<&str>,
        receipt: &mut Receipt,
    ) -> Result<Option<(Arc<ActiveContract>, Captures)>, Failure> {
        let Some(id) = presented else {
            let held = self.newest_held(request, |held| !held.must_be_presented)?;
            let held = held.map_or_else(|| self.published(request), |own| Ok(Some(own)))?;
            return held.map(|row| self.enter(request, &row, receipt)).transpose();
        };
        let caller = request.caller.key.as_ref().ok_or_else(unnamed)?;
        if id.len() > self.node.limits().id_bytes.get() {
            return Err(contract_not_found());
        }
        let row = find_contract(self.shard.rows(), id)?.ok_or_else(contract_not_found)?;
        let is_own = row.holder.agent == caller.agent && row.holder.is_proven == caller.is_proven;
        if !is_own && !row.is_published {
            let explanation = "another agent holds this contract; negotiate your own";
            return Err(self.attempts.refuse(
                request,
                None,
                "contract-not-yours",
                explanation,
                receipt,
            ));
        }
        self.enter(request, &row, receipt).map(Some)
    }

    pub(super) fn newest_held(
        &self,
        request: &ContractRequest<'_>,
        is_wanted: impl Fn(&HeldContractRow) -> bool,
    ) -> Result<Option<ContractRow>, Failure> {
        let Some(caller) = &request.caller.key else { return Ok(None) };
        self.newest_of(caller.agent, request, |held| {
            held.is_proven == caller.is_proven && is_wanted(held)
        })
    }

    fn published(&self, request: &ContractRequest<'_>) -> Result<Option<ContractRow>, Failure> {
        let has_caller = request.caller.key.is_some();
        self.newest_of(self.shard.host_id(), request, |held| held.is_published && has_caller)
    }

    fn newest_of(
        &self,
        holder: AgentId,
        request: &ContractRequest<'_>,
        is_wanted: impl Fn(&HeldContractRow) -> bool,
    ) -> Result<Option<ContractRow>, Failure> {
        let ContractRequest { setup, line, target, .. } = *request;
        let below = Path::parse(Path::split_agent(&line.path).1)?;
        let fits = |held: &HeldContractRow| {
            held.target == target
                && held.method == line.verb
                && Template::parse(&held.path, &setup.catalog)
                    .is_ok_and(|template| template.matches(below.segments()))
        };
        let rows = self.shard.rows();
        let newest = holdings(rows, holder, self.shard.clock().now())?
            .into_iter()
            .rfind(|held| is_wanted(held) && fits(held));
        Ok(newest.map_or(Ok(None), |held| find_contract(rows, &held.id))?)
    }

    /// Refuses a contract that has ended, or is for another request.
    pub(super) fn enter(
        &self,
        request: &ContractRequest<'_>,
        row: &ContractRow,
        receipt: &mut Receipt,
    ) -> Result<(Arc<ActiveContract>, Captures), Failure> {
        let ContractRequest { setup, line, target, .. } = *request;
        let synthesis = &row.synthesis;
        let state = row.state(self.shard.clock().now());
        let is_usable = state == ContractState::Active
            && synthesis.verbs().all(|verb| setup.catalog.contains(verb));
        let compiled =
            || self.compiled.get_or_insert_with(&synthesis.id, || compile(synthesis, setup)).ok();
        let Some(active) = is_usable.then(compiled).flatten() else {
            let state = if state == ContractState::Active {
                "void under this catalog".to_owned()
            } else {
                state.to_string()
            };
            let explanation = format!("this contract is {state}; negotiate another");
            return Err(self.attempts.refuse(
                request,
                None,
                "contract-revoked",
                explanation,
                receipt,
            ));
        };
        let contract = &active.binding.contract;
        let below = Path::parse(Path::split_agent(&line.path).1)?;
        if row.target != target
            || line.verb != contract.method
            || !contract.path.matches(below.segments())
        {
            let explanation = format!(
                "this contract is for {} {}; send that",
                contract.method,
                synthesis.endpoint["path"].as_str().unwrap_or_default()
            );
            return Err(Failure::new(409, "contract-mismatch", explanation));
        }
        receipt.note_contract(&active.note);
        receipt.set_header(header::CONTRACT_SYNTHESIZED, Some(active.note.id.clone()));
        let captures = captures(&contract.path, below.segments());
        Ok((active, captures))
    }
}

fn compile(synthesis: &Synthesis, setup: &Setup) -> Result<Arc<ActiveContract>, Failure> {
    let binding = Binding {
        contract: Sketch::of(&synthesis.endpoint).check(&setup.catalog)?.contract,
        writes: false,
        timeout: None,
        is_private: false,
        work: Work::Recipe(synthesis.recipe.name.clone()),
    };
    let note = ContractNote {
        id: synthesis.id.clone(),
        hash: Some(synthesis.hash()),
        origin: Some(synthesis.origin.as_str().to_owned()),
    };
    Ok(Arc::new(ActiveContract {
        note,
        recipe: Arc::new(synthesis.recipe.clone()),
        binding: Arc::new(binding),
    }))
}
