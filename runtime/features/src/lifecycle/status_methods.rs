//! The five lifecycle methods: who may call them, and what they answer.

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    failures::missing,
    files::LifecycleAuth,
    request::{Authorizer, Method, MethodCall, Reply},
    setup::{HOST_OR_AGENT, MethodSpec},
};
use agtp_model::{AgentId, Failure, Impact, Status};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Lifecycle, step::StatusChange, stream::StatusChanged};

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Input")]
pub(crate) struct ChangeInput {
    /// The agent, unless the path names it.
    #[schemars(with = "Option<String>")]
    pub(crate) agent_id: Option<AgentId>,
    /// Why, for the event. REVOKE needs one.
    #[schemars(length(max = 1024))]
    pub(crate) reason: Option<String>,
    /// Who is acting, for the event.
    #[schemars(length(max = 256))]
    pub(crate) actor: Option<String>,
}

/// The other four methods are read as this too; their schema has kept its extra fields out.
#[derive(Deserialize, JsonSchema)]
struct DeprecateInput {
    #[serde(flatten)]
    common: ChangeInput,
    /// Whom callers should move to.
    #[schemars(with = "Option<String>")]
    successor_agent_id: Option<AgentId>,
    /// When the agent may be retired.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    migration_deadline: Option<agtp_model::Timestamp>,
}

/// ACTIVATE: makes an agent active.
pub(crate) fn activate_method() -> Method<Arc<Lifecycle>> {
    let spec = status_spec("ACTIVATE", "Makes an agent active.", Impact::Reversible);
    status_method(spec, Status::Active).with_schema_of::<ChangeInput>()
}

/// DEACTIVATE: suspends an agent.
pub(crate) fn deactivate_method() -> Method<Arc<Lifecycle>> {
    let spec = status_spec("DEACTIVATE", "Suspends an agent.", Impact::Reversible);
    status_method(spec, Status::Suspended).with_schema_of::<ChangeInput>()
}

/// REINSTATE: returns an agent to service.
pub(crate) fn reinstate_method() -> Method<Arc<Lifecycle>> {
    let spec = status_spec("REINSTATE", "Returns an agent to service.", Impact::Reversible);
    status_method(spec, Status::Active).with_schema_of::<ChangeInput>()
}

/// REVOKE: retires an agent for good.
pub(crate) fn revoke_method() -> Method<Arc<Lifecycle>> {
    let spec = status_spec("REVOKE", "Retires an agent for good.", Impact::Irreversible);
    status_method(spec, Status::Retired).with_schema_of::<ChangeInput>()
}

/// DEPRECATE: announces the end of an agent's service.
pub(crate) fn deprecate_method() -> Method<Arc<Lifecycle>> {
    let spec =
        status_spec("DEPRECATE", "Announces the end of an agent's service.", Impact::Reversible);
    status_method(spec, Status::Deprecated)
}

fn status_spec(verb: &'static str, description: &'static str, impact: Impact) -> MethodSpec {
    let spec = MethodSpec::new(verb, HOST_OR_AGENT, description);
    MethodSpec {
        impact,
        is_open: true,
        works_out_of_service: |_| true,
        refuses_delegation: true,
        ..spec
    }
}

fn status_method(spec: MethodSpec, wanted: Status) -> Method<Arc<Lifecycle>> {
    Method::new(spec, async move |lifecycle: &Arc<Lifecycle>, input, call: MethodCall<'_>| {
        lifecycle.change_status(wanted, input, call).await
    })
}

impl Lifecycle {
    async fn change_status(
        &self,
        wanted: Status,
        input: DeprecateInput,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let ChangeInput { agent_id, reason, actor } = input.common;
        let agent = call.subject(&self.shard.view(), agent_id);
        let is_guarded = call.setup.config.audit.lifecycle_auth == LifecycleAuth::GenesisIssuer
            || agent.as_ref().is_ok_and(|agent| agent.tenant_id.is_some() || agent.is_admin);
        if is_guarded && call.administrator.is_none() {
            call.require_certificate()?;
        }
        let agent = agent?;
        let is_by_host = self.is_by_host(&call, &agent);
        let authorized_by = match self.require_power_over(&mut call, &agent) {
            Ok(issuer) => issuer,
            Err(refusal) if is_guarded => return Err(refusal),
            Err(_) => {
                call.proven().map_or(Authorizer::Unproven, |caller| Authorizer::Agent(caller.id()))
            }
        };
        if agent.id() == self.shard.host_id() {
            return Err(Failure::new(
                422,
                "host-agent",
                "the host's own agent is always active; stop the host instead",
            ));
        }
        if wanted == Status::Retired
            && reason.as_deref().is_none_or(|reason| reason.trim().is_empty())
        {
            return Err(missing("reason"));
        }

        let change = StatusChange {
            wanted,
            authorized_by,
            is_by_host,
            reason,
            actor,
            successor: input.successor_agent_id,
            migration_deadline: input.migration_deadline,
        };
        let StatusChanged { previous, status, event } = self.ask(agent.id(), change).await?;
        if let Some(tenant) = agent.tenant.as_ref().filter(|_| agent.is_a_tenant()) {
            match status {
                Status::Suspended | Status::Retired => tenant.activity.end_workers(),
                _ => {
                    self.node
                        .run_blocking(true, &self.runs, {
                            let id = agent.id();
                            move |runs| runs.resume_blocked_of(id)
                        })
                        .await?
                }
            }
        }
        call.receipt.note_target(self.shard.view().agent(agent.id())?.as_ref());
        call.receipt.set_acts(event.is_some());

        let mut result = json!({"agent_id": agent.id(), "status": status, "previous_status": previous, "noop": event.is_none()});
        if let Some((event_type, audit_id)) = event {
            result["event_type"] = json!(event_type);
            result["audit_id"] = json!(audit_id);
        }
        Ok(Reply::result(result))
    }

    /// Refuses all but the agent's own registrar, the host's, and an administrator over the agent. Only
    /// the host's administrators change a tenant itself.
    pub(super) fn require_power_over(
        &self,
        call: &mut MethodCall<'_>,
        agent: &Agent,
    ) -> Result<Authorizer, Failure> {
        if call.administrator.is_some() {
            let power = call.require_admin()?;
            if agent.is_a_tenant() || !power.covers(agent.tenant_id) {
                power.require_host()?;
            }
            return Ok(power.authorized_by);
        }
        let is_by_host = self.is_by_host(call, agent);
        call.require_issuer(if is_by_host {
            self.node.registrar().public_key()
        } else {
            agent.profile.issuer
        })
    }

    /// Whether the host's registrar or an administrator is asking about an agent that another has issued.
    fn is_by_host(&self, call: &MethodCall<'_>, agent: &Agent) -> bool {
        (call.caller.has_own_registrars_key || call.administrator.is_some())
            && agent.profile.issuer != self.node.registrar().public_key()
    }
}
