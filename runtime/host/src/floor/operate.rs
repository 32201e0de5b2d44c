//! What only an operator may ask of an agent.

use agtp_model::{AgentId, Failure};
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
