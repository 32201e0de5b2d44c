//! `PURGE /agents/{agent}/state`. The event comes last, so the log never says more than is so. After a
//! crash, ask again.

use std::sync::Arc;

use agtp_core::{
    request::{Method, MethodCall, Reply},
    setup::MethodSpec,
};
use agtp_model::{AgentId, AuditId, Failure, Impact, Status};
use serde_json::json;

use super::{Lifecycle, status_methods::ChangeInput, stream::FinishErasure};
use crate::bodies;

/// PURGE: erases a retired agent's state, for its registrar.
pub(crate) fn purge_method() -> Method<Arc<Lifecycle>> {
    let spec = MethodSpec::new(
        "PURGE",
        &["/agents/{agent}/state"],
        "Erases a retired agent's state, for its registrar.",
    );
    Method::new(
        MethodSpec {
            impact: Impact::Irreversible,
            is_open: true,
            works_out_of_service: |_| true,
            ..spec
        },
        Lifecycle::purge,
    )
}

impl Lifecycle {
    async fn purge(
        self: &Arc<Self>,
        input: ChangeInput,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let agent = call.subject(&self.shard.view(), input.agent_id)?;
        let authorized_by = self.require_power_over(&mut call, &agent)?;
        if agent.standing.status != Status::Retired {
            return Err(Failure::new(
                409,
                "agent-not-retired",
                "only a retired agent's state can be erased; REVOKE it first",
            ));
        }
        let erasure = FinishErasure { authorized_by, reason: input.reason, actor: input.actor };
        let (keys, audit_id) = self.erase(agent.id(), erasure).await?;
        Ok(Reply::result(
            json!({"agent_id": agent.id(), "erased_keys": keys, "audit_id": audit_id}),
        ))
    }

    /// Returns how many keys it had, and the event.
    pub(crate) async fn erase(
        &self,
        agent: AgentId,
        erasure: FinishErasure,
    ) -> Result<(usize, AuditId), Failure> {
        self.node.run_blocking(true, &self.runs, move |runs| runs.erase_runs_of(agent)).await?;
        let erase_bodies = move |shard: &_| bodies::erase_of_agent(shard, agent);
        self.node.run_blocking(true, &self.shard, erase_bodies).await?;
        let keys = self
            .node
            .run_blocking(true, &self.shard, move |shard| Ok(shard.erase_state(agent)?))
            .await?;
        Ok((keys, self.ask(agent, erasure).await?))
    }
}
