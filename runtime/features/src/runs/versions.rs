//! A tenant's run goes on with the version of the code that it began on, whatever is deployed meanwhile.

use std::sync::Arc;

use agtp_agent::Kind;
use agtp_core::{directory::Agent, shard::Transaction};
use agtp_model::{AgentId, Failure};

use super::{
    Runs,
    rows::{Route, RunStatus, RunSummary, ids_with_status},
    status,
};

impl Runs {
    /// The endpoints among which a run's is, or why they cannot be loaded.
    pub(super) async fn kind_for(
        &self,
        agent: &Agent,
        route: &Route,
    ) -> Result<Option<Arc<Kind>>, String> {
        let Some((tenant, version)) = agent.tenant.clone().zip(route.version) else {
            return Ok(agent.kind.clone());
        };
        let release = match tenant.loaded(version) {
            Some(release) => release,
            None => {
                let shard = Arc::clone(&self.shard);
                let load = move || {
                    let loaded = shard.with_loader(|loader| tenant.version(version, loader));
                    loaded.map_err(|fault| fault.to_string())?
                };
                let loaded =
                    tokio::task::spawn_blocking(load).await.map_err(|cause| cause.to_string())?;
                loaded.map_err(|fault| {
                    format!("its version {version:.12} cannot be loaded: {fault}")
                })?
            }
        };
        Ok(release.programs.of(agent.profile.name.as_str(), agent.kind_name.as_deref()))
    }

    /// For a tenant that is back in service. A run that was blocked for another cause meets that again.
    pub(crate) fn resume_blocked_of(&self, tenant: AgentId) -> Result<(), Failure> {
        for place in ids_with_status(self.shard.rows(), RunStatus::Blocked, None) {
            let id = place?.id;
            self.shard.transaction(|tx| {
                let is_its = |run: &RunSummary| {
                    run.tenant == Some(tenant) && run.status == RunStatus::Blocked
                };
                if let Some(mut run) = status::load_open(tx, &id)?.filter(is_its) {
                    run.blocked_reason = None;
                    self.wake_and_save(tx, run);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// Has a run go on with the version that is in service, which may have mended what blocked it.
pub(super) fn move_to_current(
    tx: &mut Transaction<'_>,
    run: &mut RunSummary,
) -> Result<(), Failure> {
    let current = tx.view.agent(run.agent())?.and_then(|agent| agent.tenant.as_ref()?.row.version);
    let Some(old) = run.pin().filter(|_| current.is_some()) else { return Ok(()) };
    tx.count_down(&old)?;
    run.route.iter_mut().for_each(|route| route.version = current);
    run.pin().map(|pin| tx.count_up(&pin, usize::MAX)).transpose()?;
    Ok(())
}
