//! From a request for a composition to a stored run, and to its first response.

use std::sync::Arc;

use agtp_agent::hosting::Binding;
use agtp_core::{
    ids::new_id,
    request::{Granted, Receipt, Reply, SealParts},
    setup::RecipeTargets,
};
use agtp_model::{Digest, Failure, Invalid, Reason, Timestamp};
use agtp_recipes::Recipe;
use serde_json::Value;

use super::{
    Runs,
    conclusion::conclude,
    port::{FirstRequest, RunPort},
    rows::{RUNNING, RunRow, SUMMARIES, id_prefix},
    runtime::RunGuard,
};
use crate::idempotency::KeyUse;

/// A recipe whose steps all lead somewhere, and which its caller has all the scope for.
pub struct CheckedRecipe {
    recipe: Arc<Recipe>,
    targets: RecipeTargets,
}

/// A request that has passed all its checks, and whose endpoint is a recipe.
pub struct RunRequest<'a> {
    /// The request.
    pub granted: &'a Granted<'a>,
    /// Its endpoint.
    pub binding: &'a Binding,
    /// That endpoint's recipe.
    pub recipe: CheckedRecipe,
    /// Its valid input.
    pub input: Value,
    /// The hash of the session that it has entered.
    pub session: Option<Digest>,
    /// What it has from its idempotency key.
    pub key_use: KeyUse,
}

impl Runs {
    /// Looks through every step and undo of the recipe `name`, and those of the compositions that they
    /// call. A negotiated contract brings its own recipe.
    pub fn check(
        &self,
        granted: &Granted<'_>,
        name: &str,
        of_contract: Option<&Arc<Recipe>>,
    ) -> Result<CheckedRecipe, Failure> {
        let pinned = granted.incoming.source.step().map(|outer| &outer.pinned);
        let recipe = of_contract
            .or(pinned.and_then(|pinned| pinned.get(name)))
            .or(granted.setup.recipes.get(name));
        let recipe = Arc::clone(recipe.ok_or_else(Failure::internal)?);
        let targets = RecipeTargets::within(&granted.setup, &recipe, pinned, &|label| {
            self.shard.directory().kind_of(label)
        })
        .map_err(|faults| cannot_begin(&recipe, &faults))?;
        granted.named()?.authorize(&targets.scopes, false)?;
        if targets.notifies {
            granted.refuse_on_behalf()?;
        }
        Ok(CheckedRecipe { recipe, targets })
    }

    /// Runs a recipe for a request, until it ends or has to wait.
    pub async fn perform(
        self: &Arc<Self>,
        request: RunRequest<'_>,
        receipt: &mut Receipt,
        parts: &mut SealParts,
    ) -> Result<Reply, Failure> {
        let RunRequest {
            granted,
            binding,
            recipe: CheckedRecipe { recipe, targets },
            input,
            session,
            key_use,
        } = request;
        let source = granted.incoming.source;
        let caller = granted.named()?;
        // Its session may have narrowed the caller since the recipe was checked.
        caller.authorize(&targets.scopes, false)?;
        let depth = source.step().map_or(0, |outer| outer.depth + 1);
        if depth >= granted.setup.config.policies.max_synthesis_depth.get() {
            return Err(Failure::new(
                409,
                Reason::CallDepthExceeded,
                "recipes are nested deeper than max_synthesis_depth; flatten them",
            ));
        }
        let id = id_prefix(caller.id()) + &new_id();
        let contract = &binding.contract;
        receipt.note_run(&id);
        receipt.set_acts(contract.acts());
        let run = Arc::new(RunRow {
            id,
            owner: granted.caller_key()?.clone(),
            proof: caller.proof(),
            scope: caller.scope().clone(),
            chain: granted.chain.as_ref().map(ToString::to_string),
            inherited: granted.inherited.to_row(&self.budgets),
            recipe,
            nested: targets.nested,
            input,
            output_schema: contract.output_schema.document().clone(),
            record: receipt.draft(),
            is_enveloped: granted.ids.is_enveloped,
            key: key_use.attempt.map(|attempt| (attempt.key, attempt.request)),
            acts: contract.acts(),
            depth,
            has_waited: false,
            started_at: self.shard.clock().now(),
        });
        let guard = RunGuard::first(self, run.id.clone());
        self.shard.transaction(|tx| {
            guard.under_way.note_in(tx);
            tx.put(&RUNNING.key(&run.id), &run);
            tx.put_until(&SUMMARIES.key(&run.id), &run.summary(), Timestamp::NEVER);
            Ok(())
        })?;
        let own_deadline = binding.timeout.map(|timeout| self.shard.clock().instant() + timeout);
        let mut port = RunPort::new(self, run, &guard.under_way)?;
        port.first_request = Some(FirstRequest {
            output_schema: contract.output_schema.clone(),
            waiting: source.waiting().to_vec(),
            deadline: granted.time_limit.deadline().into_iter().chain(own_deadline).min(),
            session,
            acts: targets.targets.iter().map(|(endpoint, _)| endpoint.contract().acts()).collect(),
        });
        let (port, halt) = self.drive(port).await?;
        conclude(guard, &port, halt, receipt, parts)
    }
}

fn cannot_begin(recipe: &Recipe, faults: &[(usize, Invalid)]) -> Failure {
    let (step, cause) =
        faults.first().map(|(step, cause)| (step + 1, cause.to_string())).unwrap_or_default();
    let explanation =
        format!("step {step} of {} cannot be made, so none was: {cause}", recipe.name);
    Failure::new(422, Reason::CompositionFailed, explanation)
        .with("recipe", &recipe.name)
        .with("failed_step", step)
}
