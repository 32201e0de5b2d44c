//! From a request to a stored run.

use std::sync::Arc;

use agtp_agent::hosting::Binding;
use agtp_core::{
    directory::Agent,
    ids::new_id,
    request::{ChunkStream, Granted, Receipt, Reply, SealParts, Source},
    shard::Transaction,
};
use agtp_model::{Digest, Failure, Reason};
use agtp_wire::header;
use serde_json::Value;

use super::{
    Runs,
    recipe::CheckedRecipe,
    rows::{ApprovalTerms, RUNNING, Route, RunRow, RunStatus, RunSummary, id_prefix},
    status, task_rows,
};
use crate::idempotency::KeyUse;

/// What a run does.
pub enum Program {
    /// The steps of a recipe.
    Recipe(CheckedRecipe),
    /// Its endpoint's durable handler.
    Handler,
    /// It waits for its endpoint's approval, and then makes the request.
    Approval(ApprovalTerms),
}

/// A request that has passed all its checks, and is to become a run.
pub struct RunRequest<'a> {
    /// The request.
    pub granted: &'a Granted<'a>,
    /// The agent that answers.
    pub agent: &'a Agent,
    /// Its endpoint.
    pub binding: &'a Binding,
    /// Its valid input.
    pub input: Value,
    /// The hash of the session that it has entered.
    pub session: Option<Digest>,
    /// What it has from its idempotency key.
    pub key_use: KeyUse,
    /// Where its chunks go, if it has asked for a stream.
    pub stream: Option<ChunkStream>,
}

impl RunRequest<'_> {
    /// Whether its caller has asked not to wait, with `Prefer: respond-async`.
    pub(super) fn is_detached(&self) -> bool {
        let preferences =
            self.granted.incoming.header(header::PREFER).unwrap_or_default().split([',', ';']);
        preferences.map(str::trim).any(|wish| wish.eq_ignore_ascii_case("respond-async"))
    }
}

impl Runs {
    /// Stores a run, and returns its first response: its outcome, or a 202.
    pub async fn start(
        self: &Arc<Self>,
        program: Program,
        request: RunRequest<'_>,
        receipt: &mut Receipt,
        parts: &mut SealParts,
    ) -> Result<Reply, Failure> {
        match program {
            Program::Recipe(recipe) => {
                Box::pin(self.start_recipe(recipe, request, receipt, parts)).await
            }
            Program::Handler => self.start_handler(None, request, receipt, parts).await,
            Program::Approval(terms) => {
                self.start_handler(Some(terms), request, receipt, parts).await
            }
        }
    }

    /// The row of a new run, which has no program yet. It takes the request's input.
    pub(super) fn new_row(
        &self,
        request: &mut RunRequest<'_>,
        receipt: &Receipt,
        depth_max: usize,
    ) -> Result<RunRow, Failure> {
        let granted = request.granted;
        let caller = granted.named()?;
        let depth = granted.incoming.source.step().map_or(0, |outer| outer.depth + 1);
        if depth >= depth_max {
            let explanation = format!(
                "runs are nested {depth_max} deep, which is the most that max_synthesis_depth or call_depth allows; flatten them"
            );
            return Err(Failure::new(409, Reason::CallDepthExceeded, explanation));
        }
        let id = match granted.incoming.source.task_message() {
            Some(message) => message.task_id.clone(),
            None => id_prefix(caller.id()) + &new_id(),
        };
        let mut record = receipt.draft();
        record.run_id = Some(id.clone());
        Ok(RunRow {
            id,
            owner: granted.caller_key()?.clone(),
            proof: caller.proof(),
            scope: caller.scope().clone(),
            chain: granted.chain.as_ref().map(ToString::to_string),
            inherited: granted.inherited.to_row(&self.budgets),
            recipe: None,
            handler: None,
            nested: Default::default(),
            input: request.input.take(),
            output_schema: Value::Null,
            record,
            is_enveloped: granted.ids.is_enveloped,
            key: request.key_use.attempt.map(|attempt| (attempt.key, attempt.request)),
            acts: request.binding.contract.acts(),
            depth,
            has_waited: false,
            started_at: self.shard.clock().now(),
        })
    }
}

/// Stores a new run, unless that would pass a limit. Returns its summary.
pub(super) fn store(
    tx: &mut Transaction<'_>,
    run: &RunRow,
    source: &Source,
    route: Option<Route>,
    status: RunStatus,
) -> Result<RunSummary, Failure> {
    let mut summary = RunSummary {
        lineage: run.recipe.as_ref().map(|recipe| recipe.lineage()),
        tenant: tx.view.known(run.agent())?.tenant_id,
        route,
        status,
        parent: run.parent().cloned(),
        is_an_undo: run.is_an_undo(),
        ..RunSummary::new(run.id.clone(), run.owner.clone(), &run.record, run.started_at)
    };
    // Before the lock is taken, since the input may be large.
    tx.put(&RUNNING.key(&run.id), run);
    source.task_message().inspect(|message| task_rows::begin(tx, &mut summary, message));
    status::open(tx, &summary)?;
    Ok(summary)
}

/// The failure of a run that has been open for as long as any may.
pub(super) fn expired(limits: &agtp_core::files::Limits) -> Failure {
    let explanation = format!(
        "a run may last {} seconds; split the work into several runs, or ask the operator to raise run_seconds",
        limits.run_seconds.get()
    );
    Failure::new(408, "run-expired", explanation)
}
