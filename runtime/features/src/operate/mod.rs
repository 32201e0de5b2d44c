//! What only an operator or the registrar may ask.

use agtp_model::{AgentId, Failure, PublicKey};
use agtp_wire::body::{Document, Format};
use serde_json::json;

use super::{Ask, discover::Audience, missing};
use crate::{
    error::internal,
    host::Host,
    pipeline::{Exchange, Reply, unnamed},
    reminders,
};

/// Refuses all but an operator and the host's registrar.
pub(super) fn require_operator(audience: Audience, ask: &Ask<'_>) -> Result<(), Failure> {
    match (audience, &ask.caller) {
        (Audience::Operator, _) => Ok(()),
        (_, None) => Err(unnamed()),
        (_, Some(_)) => Err(Failure::new(
            403,
            "operator-only",
            "only an operator may do this; call as a proven agent that claims inspect:all",
        )),
    }
}

/// The agent in the path, if an operator is asking.
pub(super) fn subject(audience: Audience, ask: &Ask<'_>) -> Result<AgentId, Failure> {
    require_operator(audience, ask)?;
    ask.target.as_ref().map(|agent| agent.id()).ok_or_else(|| missing("agent"))
}

pub(super) fn reminders(host: &Host, agent: AgentId, format: Format) -> Result<Reply, Failure> {
    Ok(Reply::document(
        &json!(reminders::list(&host.store, agent).map_err(internal)?),
        Document::Plain,
        format,
    ))
}

pub(super) fn restart(
    host: &std::sync::Arc<Host>,
    agent: AgentId,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    exchange.acts = host.directory.set_parked(agent, false).map_err(internal)?;
    host.reminders.look_again();
    host.courier.ring(host, agent);
    Ok(Reply::result(json!({"agent_id": agent, "was_parked": exchange.acts})))
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(super) struct Rotate {
    /// The public half of keys/signing.next.key, in base64url.
    #[schemars(with = "String")]
    public_key: PublicKey,
}

pub(super) async fn rotate_key(
    host: &std::sync::Arc<Host>,
    Rotate { public_key }: Rotate,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    super::transition::require_issuer(ask, &host.registrar.public_key(), exchange)?;
    let refuse = |cause| match cause {
        crate::Error::Refused(cause) => Failure::new(409, "key-not-staged", cause),
        other => internal(other),
    };
    host.work_slowly(true, move |host| host.rotate_key(public_key).map_err(refuse)).await?;
    tracing::info!(key_id = public_key.key_id(), "the signing key was rotated");
    Ok(Reply::result(json!({"key_id": public_key.key_id(), "public_key": public_key})))
}

pub(super) async fn compact(
    host: &std::sync::Arc<Host>,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    super::transition::require_issuer(ask, &host.registrar.public_key(), exchange)?;
    // It may take minutes, so it has a thread of its own, and others wait here without one.
    let _alone = host.compacting.lock().await;
    let host = std::sync::Arc::clone(host);
    let work = move || crate::compaction::compact(&host.store, &host.deployment.data());
    match tokio::task::spawn_blocking(work).await.map_err(internal)? {
        Ok(compacted) => Ok(Reply::result(json!(compacted))),
        Err(cause @ agtp_storage::Error::NoRoomToCompact(_)) => {
            Err(Failure::new(503, "disk-full", cause))
        }
        Err(cause) => Err(internal(cause)),
    }
}
