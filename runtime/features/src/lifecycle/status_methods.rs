//! The five lifecycle methods: who may call them, and what they answer.

use std::sync::Arc;

use agtp_model::{AgentId, Failure, PublicKey, Status};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Ask, missing, subject};
use crate::{
    deployment::LifecycleAuth,
    directory::Agent,
    error::internal,
    host::Host,
    lifecycle::{Change, Changed, LifecycleStream},
    pipeline::{Certificate, Exchange, Reply},
};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    /// The agent, unless the path names it.
    #[schemars(with = "Option<String>")]
    pub(super) agent_id: Option<AgentId>,
    /// Why, for the event. REVOKE needs one.
    #[schemars(length(max = 1024))]
    pub(super) reason: Option<String>,
    /// Who is acting, for the event.
    #[schemars(length(max = 256))]
    pub(super) actor: Option<String>,
}

/// The other four methods are read as this too; their schema has kept its extra fields out.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DeprecateInput {
    #[serde(flatten)]
    common: Input,
    /// Whom callers should move to.
    #[schemars(with = "Option<String>")]
    successor_agent_id: Option<AgentId>,
    /// When the agent may be retired.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    migration_deadline: Option<agtp_model::Timestamp>,
}

pub(super) async fn reply(
    host: &Arc<Host>,
    wanted: Status,
    input: DeprecateInput,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    let Input { agent_id, reason, actor } = input.common;
    let is_guarded = host.setup().config.audit.lifecycle_auth == LifecycleAuth::GenesisIssuer;
    let agent = subject(host, ask, agent_id, exchange);
    if is_guarded {
        require_certificate(ask)?;
    }
    let agent = agent?;
    let is_by_host = is_by_host(host, ask, &agent);
    let authorized_by = match (require_issuer_or_host(host, ask, &agent, exchange), &ask.caller) {
        (Ok(issuer), _) => issuer,
        (Err(refusal), _) if is_guarded => return Err(refusal),
        (Err(_), Some(caller)) if caller.proof().is_proven() => format!("agent:{}", caller.id()),
        (Err(_), _) => "unproven".to_owned(),
    };
    if agent.id() == host.agent_id {
        return Err(Failure::new(
            422,
            "host-agent",
            "the host's own agent is always active; stop the host instead",
        ));
    }
    if wanted == Status::Retired && reason.as_deref().is_none_or(|reason| reason.trim().is_empty())
    {
        return Err(missing("reason"));
    }

    let change = Change {
        wanted,
        authorized_by,
        is_by_host,
        reason,
        actor,
        successor: input.successor_agent_id,
        migration_deadline: input.migration_deadline,
    };
    let Changed { previous, status, event } = apply(host, agent.id(), change).await?;
    exchange.aim_at(host.directory.view().agent(agent.id())?.as_ref());
    exchange.acts = event.is_some();

    let mut result = json!({"agent_id": agent.id(), "status": status, "previous_status": previous, "noop": event.is_none()});
    if let Some((event_type, audit_id)) = event {
        (result["event_type"], result["audit_id"]) = (json!(event_type), json!(audit_id));
    }
    Ok(Reply::result(result))
}

pub(super) async fn apply(
    host: &Arc<Host>,
    agent: AgentId,
    change: Change,
) -> Result<Changed, Failure> {
    let stream =
        host.admit::<LifecycleStream>(agent, host.limits.waiting_requests_per_agent.get()).await?;
    stream.address.send(change).await.map_err(internal)?
}

/// Whether the host's registrar is asking about an agent that another has issued.
fn is_by_host(host: &Host, ask: &Ask<'_>, agent: &Agent) -> bool {
    let registrar = host.registrar.public_key();
    ask.peer.key() == Some(registrar) && agent.profile.issuer != registrar
}

pub(super) fn require_issuer_or_host(
    host: &Host,
    ask: &Ask<'_>,
    agent: &Agent,
    exchange: &mut Exchange,
) -> Result<String, Failure> {
    let key = if is_by_host(host, ask, agent) {
        host.registrar.public_key()
    } else {
        agent.profile.issuer
    };
    require_issuer(ask, &key, exchange)
}

/// Checks that the client's certificate has `issuer`'s key, and returns how events name it.
pub(super) fn require_issuer(
    ask: &Ask<'_>,
    issuer: &PublicKey,
    exchange: &mut Exchange,
) -> Result<String, Failure> {
    require_certificate(ask)?;
    if ask.peer.key().as_ref() != Some(issuer) {
        let explanation = "the client certificate is not that of the agent's registrar; use the key that issued its Genesis";
        return Err(Failure::new(403, "genesis-issuer-mismatch", explanation)
            .with("mode", LifecycleAuth::GenesisIssuer));
    }
    exchange.record.caller_key = Some(issuer.fingerprint());
    Ok(format!("key:{}", issuer.fingerprint()))
}

fn require_certificate(ask: &Ask<'_>) -> Result<(), Failure> {
    if ask.peer.certificate() == Certificate::Absent {
        let explanation = "only the agent's registrar may do this; present its key in a TLS client certificate (agtp-host call --as registrar)";
        return Err(Failure::new(401, "genesis-issuer-cert-required", explanation)
            .with("mode", LifecycleAuth::GenesisIssuer));
    }
    Ok(())
}
