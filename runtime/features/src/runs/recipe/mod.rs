//! Runs of recipes: the check before the first step, and the way from a request to its first response.

mod driver;
mod port;

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    request::{Border, Granted, Receipt, Reply, SealParts},
    setup::RecipeTargets,
};
use agtp_model::{Failure, Invalid, Reason};
use agtp_recipes::Recipe;

use self::port::{FirstRequest, RunPort};
use super::{
    Runs,
    conclusion::accept,
    rows::RunStatus,
    runtime::RunGuard,
    start::{RunRequest, store},
};

/// A recipe whose steps all lead somewhere, and which its caller has all the scope for.
pub struct CheckedRecipe {
    recipe: Arc<Recipe>,
    targets: RecipeTargets,
}

impl Runs {
    /// Looks through every step and undo of the recipe `name`, and those of the compositions that they
    /// call. A negotiated contract brings its own recipe.
    pub fn check(
        &self,
        granted: &Granted<'_>,
        agent: &Arc<Agent>,
        name: &str,
        of_contract: Option<&Arc<Recipe>>,
    ) -> Result<CheckedRecipe, Failure> {
        let pinned = granted.incoming.source.step().map(|outer| &outer.pinned);
        let recipe = of_contract.or(pinned.and_then(|pinned| pinned.get(name))).cloned();
        // A tenant's endpoint and its recipe are of one version.
        let of_tenant = || agent.tenant.as_ref()?.release.as_ref().ok()?.recipes.get(name).cloned();
        let recipe = recipe
            .or_else(of_tenant)
            .or_else(|| granted.setup.recipe(name))
            .ok_or_else(Failure::internal)?;
        // Its faults would otherwise tell a tenant what another's agents serve.
        let border = agent.tenant_id.map(|_| Border::of_sender(&self.shard.view(), agent));
        let kind_of = |label: &str| match &border {
            Some(border) => border.kind_of(&self.shard.view(), label),
            None => self.shard.directory().kind_of(label),
        };
        let targets = RecipeTargets::within(&granted.setup, &recipe, pinned, &kind_of)
            .map_err(|faults| cannot_begin(&recipe, &faults))?;
        granted.named()?.authorize(&targets.scopes, false)?;
        if targets.notifies {
            granted.refuse_on_behalf()?;
        }
        Ok(CheckedRecipe { recipe, targets })
    }

    /// Runs a recipe for a request, until it ends or has to wait.
    pub(super) async fn start_recipe(
        self: &Arc<Self>,
        CheckedRecipe { recipe, targets }: CheckedRecipe,
        mut request: RunRequest<'_>,
        receipt: &mut Receipt,
        parts: &mut SealParts,
    ) -> Result<Reply, Failure> {
        let RunRequest { granted, binding, session, .. } = request;
        let source = granted.incoming.source;
        let contract = &binding.contract;
        // Its session may have narrowed the caller since the recipe was checked.
        granted.named()?.authorize(&targets.scopes, false)?;
        let mut run = self.new_row(
            &mut request,
            receipt,
            granted.setup.config.policies.max_synthesis_depth.get(),
        )?;
        run.recipe = Some(recipe);
        run.nested = targets.nested;
        run.output_schema = contract.output_schema.document().clone();
        let is_detached = request.is_detached();
        let status = if is_detached { RunStatus::Queued } else { RunStatus::Running };
        let guard = RunGuard::first(self, run.id.clone());
        self.shard.transaction(|tx| {
            store(tx, &run, source, None, status)?;
            if !is_detached {
                guard.under_way.note_in(tx);
            }
            Ok(())
        })?;
        receipt.note_run(&run.id);
        receipt.set_acts(contract.acts());
        if is_detached {
            let runs = Arc::clone(self);
            // Dropping the guard hands the run to another driver.
            let wake = Box::new(move |tx: &mut agtp_core::shard::Transaction<'_>| {
                runs.wake(tx, &{ &guard }.id)
            });
            return Ok(accept(&run.id, status, wake, receipt, parts));
        }

        let run = Arc::new(run);
        let own_deadline = binding.timeout.map(|timeout| self.shard.clock().instant() + timeout);
        let mut port = RunPort::new(self, run, &guard.under_way)?;
        port.first_request = Some(FirstRequest {
            output_schema: contract.output_schema.clone(),
            waiting: source.waiting().to_vec(),
            deadline: granted.time_limit.deadline().into_iter().chain(own_deadline).min(),
            session,
            uses_key: targets
                .targets
                .iter()
                .map(|(endpoint, _)| endpoint.contract())
                .map(|step| step.acts() || step.may_start_a_run())
                .collect(),
        });
        let (port, halt) = self.drive(port).await?;
        self.respond_to_halt(guard, &port, halt, receipt, parts)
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
