//! An agent that keeps crashing is parked: it takes no turn until an operator restarts it. That is the
//! host's own doing, and no lifecycle status, so it has no event.

use std::sync::Arc;

use agtp_core::{
    request::{Method, MethodCall, NoInput, Reply},
    rows::AGENTS,
    setup::MethodSpec,
    shard::FeatureMessage,
};
use agtp_model::{AgentId, Failure, Impact};
use serde_json::json;

use super::Lifecycle;

/// RESTART: lets a parked agent run again, for an operator.
pub(crate) fn restart_method() -> Method<Arc<Lifecycle>> {
    let spec = MethodSpec::new(
        "RESTART",
        &["/agents/{agent}"],
        "Lets a parked agent run again, for an operator.",
    );
    Method::new(
        MethodSpec {
            impact: Impact::Reversible,
            is_open: true,
            works_out_of_service: |_| true,
            ..spec
        },
        Lifecycle::restart,
    )
}

impl Lifecycle {
    /// Parks an agent or lets it run again, and returns whether that changed anything.
    pub fn set_parked(&self, id: AgentId, is_parked: bool) -> Result<bool, Failure> {
        let mut edit = self.shard.edit_directory();
        let mut row = edit.tx.committed().require(&AGENTS.key(id))?;
        if std::mem::replace(&mut row.standing.is_parked, is_parked) == is_parked {
            return Ok(false);
        }
        if !is_parked {
            self.reminders.resume(&mut edit.tx, id)?;
            edit.tx.send(FeatureMessage::MailArrived(id))?;
        }
        edit.changes.agents.push(row);
        edit.commit()?;
        Ok(true)
    }

    async fn restart(self: &Arc<Self>, _: NoInput, call: MethodCall<'_>) -> Result<Reply, Failure> {
        let agent = call.target_for_operator()?.id();
        let was_parked = self.set_parked(agent, false)?;
        call.receipt.set_acts(was_parked);
        Ok(Reply::result(json!({"agent_id": agent, "was_parked": was_parked})))
    }
}
