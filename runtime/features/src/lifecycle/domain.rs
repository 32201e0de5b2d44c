//! `DEACTIVATE /domains/{domain}`: a registrar suspends the agents that it issued for a domain.

use std::sync::Arc;

use agtp_model::{Failure, Status};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Ask, transition};
use crate::{
    directory::Mark,
    error::internal,
    host::Host,
    lifecycle::Change,
    pipeline::{Exchange, Reply},
    rows,
};

const AGENTS_PER_CALL_MAX: usize = 1000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Input {
    /// The `org_domain` of their Geneses.
    domain: String,
    /// Why, for each event.
    #[schemars(length(max = 1024))]
    reason: Option<String>,
}

/// Whoever holds a key finds only the agents that it has issued.
pub(super) async fn reply(
    host: &Arc<Host>,
    Input { domain, reason }: Input,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Reply, Failure> {
    let issuer = ask.peer.key().unwrap_or(host.registrar.public_key());
    let authorized_by = transition::require_issuer(ask, &issuer, exchange)?;
    let (prefix, mut suspended) = (Mark::active_in(&issuer, &domain).prefix(), Vec::new());
    let active = || host.store.scan(&prefix, None).map(|row| rows::decode(&row?.1));
    for agent in
        active().take(AGENTS_PER_CALL_MAX).collect::<Result<Vec<_>, _>>().map_err(internal)?
    {
        let change = Change {
            wanted: Status::Suspended,
            authorized_by: authorized_by.clone(),
            reason: reason.clone(),
            ..Change::default()
        };
        suspended.extend(transition::apply(host, agent, change).await?.event.map(|_| agent));
    }
    exchange.acts = !suspended.is_empty();
    Ok(Reply::result(
        json!({"domain": domain, "suspended": suspended, "has_more": active().next().is_some()}),
    ))
}
