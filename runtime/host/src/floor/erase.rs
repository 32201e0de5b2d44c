//! `PURGE /agents/{agent}/state`: a retired agent's state goes, and its lifecycle stream says so.

use std::sync::Arc;

use agtp_model::{Failure, Status};
use serde_json::json;

use super::{Ask, subject, transition};
use crate::{
    error::internal,
    host::Host,
    lifecycle::erasure,
    pipeline::{Answer, Exchange, Reply},
};

/// After a crash, ask again.
pub(super) async fn reply(
    host: &Arc<Host>,
    input: transition::Input,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Answer, Failure> {
    let agent = subject(host, ask, input.agent_id, exchange)?;
    let (id, authorized_by) =
        (agent.id(), transition::require_issuer_or_host(host, ask, &agent, exchange)?);
    if agent.standing.status != Status::Retired {
        return Err(Failure::new(
            409,
            "agent-not-retired",
            "only a retired agent's state can be erased; REVOKE it first",
        ));
    }
    let keys = host
        .work_slowly(true, move |host| erasure::remove_state(&host.store, id).map_err(internal))
        .await?;
    let audit_id = erasure::finish(host, id, authorized_by, input.reason, input.actor)?;
    Ok(Reply::result(json!({"agent_id": id, "erased_keys": keys, "audit_id": audit_id})).into())
}
